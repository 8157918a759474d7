"""A large dense layer whose dynamic rows turn out to be one, and which then reads several panels at once."""

import pytest
from firmware_support import require_target
from numerics_support import Nodes, Weight, assert_identical
from support import assert_close, floats

from emx_cgen import backend


@pytest.mark.slow
@pytest.mark.parametrize(("target", "reproducible"), [("native", False), ("native", True), ("aarch64", False)])
def test_one_row_has_the_bits_that_it_has_among_others(target, reproducible):
    require_target(target)
    nodes, shapes = Nodes(), [(2048, 64), (1100, 129), (1000, 136), (900, 151), (700, 201), (33, 4099)]
    for depth, columns in shapes:
        weights = Weight(floats(depth, columns) / 32), Weight(floats(columns))
        nodes.add("Gemm", floats(3, depth), *weights, dims=["N", depth])
    options = {"reproducible": reproducible, "sanitize": target == "native" and not reproducible}
    compiled = backend.prepare(nodes.model, target=target, strict_warnings=True, **options)
    several = list(compiled.run(nodes.inputs))
    assert_close(several, nodes.run_onnxruntime())
    for rows in 0, 1:
        for got, want in zip(compiled.run({name: x[:rows] for name, x in nodes.inputs.items()}), several, strict=True):
            assert_identical(got, want[:rows])
