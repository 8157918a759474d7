"""QONNX's operators, against its specification's formulas in numpy."""

import itertools
from functools import partial

import numpy as np
import pytest
from numerics_support import Nodes, Weight
from onnx.helper import make_node
from support import assert_close, floats, make_model, run_compiled

import emx_cgen

DOMAIN = "qonnx.custom_op.general"
F = np.float32
ROUNDINGS = {"ROUND": np.rint, "CEIL": np.ceil, "floor": np.floor}
SCALES, ZEROS = F([[0.1], [0.25], [0.037]]), F([[0], [3], [-2]])
# Every code and every tie, as nearly as float32 holds them.
X = np.hstack([np.arange(-40, 41, dtype=F) / 2 * SCALES, floats(3, 12), np.tile(F([np.inf, -np.inf, np.nan]), (3, 1))])


def clipped(x, bits, signed, narrow):
    least, most = (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    return np.clip(x, F(least), F(most))


def quantized(x, scale, zero, bits, signed=1, narrow=0, rounded=np.rint):
    return (rounded(clipped(x / scale + zero, bits, signed, narrow)) - zero) * scale


def test_the_specification_s_table_of_roundings():
    x = F([5.5, 2.5, 1.6, 1.1, 1, 0.49999997, 0])
    positive = {
        "ROUND": [6, 2, 2, 1, 1, 0, 0],
        "HALF_EVEN": [6, 2, 2, 1, 1, 0, 0],
        "CEIL": [6, 3, 2, 2, 1, 1, 0],
        "FLOOR": [5, 2, 1, 1, 1, 0, 0],
        "UP": [6, 3, 2, 2, 1, 1, 0],
        "DOWN": [5, 2, 1, 1, 1, 0, 0],
        "HALF_UP": [6, 3, 2, 1, 1, 0, 0],
        "half_down": [5, 2, 2, 1, 1, 0, 0],
    }
    nodes, want = Nodes(), []
    for mode, row in positive.items():
        nodes.add("IntQuant", [x, -x], Weight(1, F), Weight(0, F), Weight(8, "i"), rounding_mode=mode, domain=DOMAIN)
        want.append(F([row, -F(positive[{"CEIL": "FLOOR", "FLOOR": "CEIL"}.get(mode, mode)])]))
    assert_close(nodes.run(), want, 0, 0)


@pytest.mark.parametrize(("folded", "operand"), [(False, Weight), (False, np.asarray), (True, Weight)])
def test_results_are_exact(folded, operand):
    nodes, want = Nodes(folded=folded), []
    add, grid = partial(nodes.add, domain=DOMAIN), (operand(SCALES), operand(ZEROS))
    add("Quant", X, *grid, Weight([[2], [3], [32]], F))
    want.append(quantized(X, SCALES, ZEROS, np.array([[2], [3], [32]])))
    add("Quant", X, *grid, Weight(1, F), signed=0)
    want.append(quantized(X, SCALES, ZEROS, 1, signed=0))
    add("BipolarQuant", X, grid[0])
    want.append(np.where(X >= 0, SCALES, -SCALES))
    codes = np.rint(X / SCALES + ZEROS)
    for mode, rounded in [(None, np.floor), *ROUNDINGS.items()]:
        add("Trunc", X, *grid, Weight(8, "i"), Weight(6, F), rounding_mode=mode)
        want.append((rounded(codes / 4) - ZEROS) * SCALES)
    forms = zip(itertools.product((0, 1), (0, 1)), itertools.cycle(ROUNDINGS), (2, 4.2, 0.5, 7))
    for (signed, narrow), mode, ratio in forms:
        attributes, rounded = {"signed": signed, "narrow": narrow, "rounding_mode": mode}, ROUNDINGS[mode]
        add("Quant", X, *grid, Weight(4, F), **attributes)
        want.append(quantized(X, SCALES, ZEROS, 4, signed, narrow, rounded))
        add("Trunc", X, *grid, Weight(8, F), operand(SCALES * F(ratio)), Weight(3, F), **attributes)
        power = F(2 ** round(np.log2(ratio)))
        want.append((rounded(clipped(codes / power, 3, signed, narrow)) - ZEROS / power) * (SCALES * F(ratio)))
    assert_close(nodes.run(), want, 0, 0)


@pytest.mark.parametrize("narrow", [0, 1])
def test_one_signed_bit_is_bipolar(narrow):
    x, widths = F([[0.3, 0, -0.1, -9]] * 2), Weight([[1], [3]], F)
    nodes = Nodes().add("Quant", x, Weight(0.5, F), Weight(0, F), widths, narrow=narrow, domain=DOMAIN)
    nodes.add("Quant", x[0], Weight(0.5, F), Weight(1, F), Weight(1, F), narrow=narrow, domain=DOMAIN)
    assert_close(nodes.run(), [F([[0.5, 0.5, -0.5, -0.5], [0.5, 0, 0, narrow / 2 - 2]]), F([0, 0, 0, -1])], 0, 0)


def test_a_layer_in_the_earlier_domains_which_the_model_does_not_import():
    x, w = floats(5, 16), floats(16, 8)
    nodes = [
        make_node("Quant", ["x", "s", "z", "b"], ["a"], domain="onnx.brevitas"),
        make_node("BipolarQuant", ["w", "s"], ["k"], domain="finn.custom_op.general"),
        make_node("MatMul", ["a", "k"], ["p"]),
        make_node("Quant", ["p", "t", "z", "b"], ["y"], domain="onnx.brevitas", signed=0),
    ]
    s, t = F(0.25), F(0.375)
    model = make_model(nodes, {"x": x}, weights={"w": w, "s": s, "t": t, "z": F(0), "b": F(4)})
    for entry in [entry for entry in model.opset_import if entry.domain]:
        model.opset_import.remove(entry)
    want = quantized(quantized(x, s, 0, 4) @ np.where(w >= 0, s, -s), t, 0, 4, signed=0)
    assert_close(run_compiled(model, [x]), [want], 0, 0)


@pytest.mark.parametrize(
    ("op_type", "widths", "attributes", "complaint"),
    [
        ("Quant", [F(4)], {}, "must be a constant"),
        ("Quant", [Weight(2.5, F)], {}, "whole number"),
        ("Quant", [Weight(0, F)], {}, "whole number"),
        ("Quant", [Weight(4, F)], {"rounding_mode": "STOCHASTIC"}, "rounding_mode is 'STOCHASTIC'"),
        ("Trunc", [Weight(8, F), Weight(4, F)], {"narrow": 1}, "version 2"),
    ],
)
def test_refusals(op_type, widths, attributes, complaint):
    with pytest.raises(emx_cgen.CompileError, match=complaint):
        emx_cgen.compile(Nodes().add(op_type, X, SCALES, ZEROS, *widths, domain=DOMAIN, **attributes).model)
