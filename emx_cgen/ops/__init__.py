"""The ONNX operators, a family a module, each built from the primitives of `emx_cgen.ir`."""
