"""`pytest conformance -n auto`: the official ONNX cases, compiled to C and held to `expectations/`."""

from emx_cgen.harness.plugin import conformance_suite

pytest_addoption = conformance_suite(__file__, backend="emx_cgen.backend", target="native")
