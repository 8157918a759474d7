"""The com.microsoft operators that onnxruntime's quantiser and optimiser write."""
