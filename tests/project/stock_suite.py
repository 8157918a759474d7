"""onnx's own runner, given nothing but the backend, as the ONNX Backend Scoreboard runs it.

It repeats the conformance suite, so it runs only when named: pytest tests/project/stock_suite.py -n auto
"""

import onnx.backend.test

from emx_cgen import backend

runner = onnx.backend.test.BackendTest(backend, __name__)
runner.exclude("_cuda")
runner.xfail("test_bernoulli")  # the random stream that they expect is not specified
runner.xfail("test_loop16_seq_none")  # the runner cannot compare a rank-0 tensor in a sequence
globals().update(runner.test_cases)
