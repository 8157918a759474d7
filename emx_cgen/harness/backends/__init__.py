"""Other runtimes and programs behind onnx's Backend interface."""
