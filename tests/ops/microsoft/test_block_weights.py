from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numerics_support import Nodes, Weight, assert_within_a_step, codes
from support import floats

import emx_cgen
from emx_cgen import CompileError

U8 = np.uint8


def nodes_of(op_type):
    nodes = Nodes()
    return nodes, partial(nodes.add, op_type, domain="com.microsoft", block_size=16)


def nibbles(dtype, *shape):
    return Weight((codes(U8, *shape) % 16).astype("b") - (8 if dtype is ml_dtypes.int4 else 0), dtype)


def test_gather_of_integers():
    (nodes, add), picks = nodes_of("GatherBlockQuantized"), np.array([[4, -5, 0], [5, -6, 2**62]])
    for bits in (2, 4, 8):
        data, scales = Weight(codes(U8, 5, 5 * bits)), Weight(floats(5, 3))
        add(data, picks, scales, bits=bits)
        add(data, picks[0].astype("i"), scales, Weight(codes(U8, 5, -(-3 * bits // 8))), bits=bits)
    add(Weight(codes(U8, 5, 2, 24)), picks, Weight(floats(5, 2, 3)), Weight(codes(U8, 5, 2, 2)), quantize_axis=-1)
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        data = nibbles(dtype, 3, 21, 5)
        add(data, np.array(2), Weight(floats(3, 2, 5), "e"))
        add(data, picks, Weight(floats(3, 2, 5)), nibbles(dtype, 3, 2, 5), gather_axis=-1)
        add(data, np.array([20, 3]), Weight(floats(3, 2, 5)), nibbles(dtype, 3, 2, 5), gather_axis=1)
    assert_within_a_step(nodes.run(sanitize=True), nodes.run_onnxruntime())


def test_gather_of_narrow_floats():
    (nodes, add), picks = nodes_of("GatherBlockQuantized"), np.array([3, -1, 7])
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float4_e2m1fn):
        data = Weight(floats(4, 20) * 2, dtype)
        add(data, picks, Weight(floats(4, 2)))
        add(data, picks, Weight(floats(1, 1)), block_size=0)
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_matmul_bnb4():
    nodes, add = nodes_of("MatMulBnb4")
    weights, sizes = (Weight(codes(U8, 74)), Weight(floats(10))), {"K": 21, "N": 7}
    for kind in (0, 1):
        add(floats(2, 3, 21), *weights, quant_type=kind, dims=["N", 3, 21], **sizes)
    add(floats(21), *(weight.value for weight in weights), quant_type=1, **sizes)
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_every_bnb4_code():
    nodes, add = nodes_of("MatMulBnb4")
    for kind in (0, 1):
        add(np.ones((1, 1), "f"), Weight(np.arange(8) * 0x22 + 1, U8), Weight([1], "f"), K=1, N=16, quant_type=kind)
    np.testing.assert_allclose(nodes.run(), nodes.run_onnxruntime(), rtol=2e-7)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("GatherBlockQuantized", (codes(U8, 2, 8), np.array([0]), floats(2, 1)), {"block_size": 24}, "power of 2"),
        ("GatherBlockQuantized", (codes(U8, 2, 8), np.array([0]), floats(2, 2)), {}, "extents of scales"),
        ("GatherBlockQuantized", (codes(U8, 2, 8), np.array([0]), floats(1, 16)), {"quantize_axis": 0}, "last axis"),
        ("GatherBlockQuantized", (floats(2, 8), np.array([0]), floats(2, 1)), {}, "holds no codes"),
        ("MatMulBnb4", (floats(1, 4), codes(U8, 7), floats(1)), {"K": 4, "N": 4, "quant_type": 0}, "4 x 4 codes"),
        ("MatMulBnb4", (floats(1, 4), codes(U8, 8), floats(1)), {"K": 4, "N": 4, "quant_type": 2}, "quant_type"),
        ("MatMulBnb4", (floats(1, 1), U8([0]), floats(1)), {"K": 1, "N": 1, "quant_type": 0, "transB": 0}, "transB"),
    ],
)
def test_refusals(op_type, operands, attributes, message):
    _, add = nodes_of(op_type)
    with pytest.raises(CompileError, match=message):
        emx_cgen.compile(add(*operands, **attributes).model)
