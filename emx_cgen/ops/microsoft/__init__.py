"""What onnxruntime runs beyond the standard: com.microsoft, and ONNX's old experimental operators."""
