"""The ONNX operators, built from the primitives of `emx_cgen.ir`.

Each folder holds a family of operators. The modules beside them are the support that all families share.
"""
