"""The conformance harness: judges any ONNX backend, gates on the difference, and publishes the result.

Nothing is imported here, so that `verify` can use the comparison without paying for pytest.
"""
