"""The com.microsoft operators that exporters write, as opposed to onnxruntime's own tools."""

import itertools
from functools import partial

import numpy as np
import pytest
from numerics_support import Nodes, Weight, codes
from support import assert_close, floats

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import StatusError

IMAGES = floats(2, 2, 4, 5)
BOXES = np.float32(
    [[0, 0, 1, 1], [0.1, 0.3, 0.8, 0.6], [0.9, 1, 0.2, 0], [-0.3, 0.5, 0.5, 1.4], [0.5, 0.125, 0.5, 0.625]]
)
OWNERS = np.int32([0, 1, 1, 0, 1])


def contrib_nodes(**keywords):
    nodes = Nodes(**keywords)
    return nodes, partial(nodes.add, domain="com.microsoft")


@pytest.mark.slow
@pytest.mark.parametrize("operand", [Weight, np.asarray], ids=["constant", "run time"])
def test_forerunners_of_standard_operators(operand):
    nodes, add = contrib_nodes()
    for axis in (0, 2, -1, -3):
        add("ExpandDims", floats(2, 3), operand(axis, "i"))
    add("GatherND", IMAGES, operand([[[1, -1]], [[0, 1]]], "i"))
    add("GatherND", np.array([["a", "b"], ["c", "d"]], object), operand([[1, 0]]))
    add("Pad", floats(3, 4), operand([[1, 0, 2, -1]]))
    add("Pad", floats(3, 4), operand([1, 0, 0, 2]), operand([1.5], "f"))
    for mode in ("reflect", "edge", "wrap"):
        add("Pad", floats(3, 4), operand([1, 2, 0, 1]), mode=mode)
    for dtype in "hiqfd":
        add("Range", operand(2, dtype), operand(7, dtype))
    add("Range", operand([9], "f"), operand([1], "f"), operand([-2.5], "f"))
    add("Range", operand(3), operand(1))
    add("Trilu", floats(2, 3, 4))
    for upper, k in itertools.product((0, 1), (-1, 2)):
        add("Trilu", codes(np.int64, 4, 3), operand(k), upper=upper)
    add("Unique", operand([2, np.nan, 0, 1, -0.0, np.nan, 2, 2], "f"), outputs=3)
    x, w = floats(1, 4, 3, 2), Weight(floats(4, 2, 3, 2))
    transposed = partial(add, "ConvTransposeWithDynamicPads", x, w, operand([1, 0, 2, 1]))
    transposed(floats(2), kernel_shape=[3, 2])
    transposed(group=2, strides=[2, 3], dilations=[2, 1], output_padding=[1, 2])
    for auto_pad in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        transposed(auto_pad=auto_pad, strides=[2, 1])
    add("ConvTransposeWithDynamicPads", floats(2, 1, 4), floats(1, 2, 3), operand([0, 2]))
    assert_close(nodes.run(sanitize=True), nodes.run_onnxruntime())


def test_sampling_and_windows():
    (nodes, add), grid = contrib_nodes(), floats(2, 3, 3, 2)
    add("GridSample", IMAGES, grid)
    for number, form in enumerate(itertools.product(("bilinear", "nearest", "bicubic"), ("border", "reflection"))):
        add("GridSample", IMAGES, grid, mode=form[0], padding_mode=form[1], align_corners=int(number % 3 == 0))
    for mode, size in itertools.product((None, "nearest"), ([3, 4], [1, 7], [7, 1])):
        add("CropAndResize", IMAGES, BOXES, OWNERS, Weight(size, "i"), mode=mode, extrapolation_value=-7.0)
    add("CropAndResize", IMAGES, BOXES, OWNERS, np.int32([2, 3]), dims=["N", "C", "H", "W"])
    add("CropAndResize", IMAGES, np.float32([[np.nan, 0, 1, 1e30]]), OWNERS[:1], Weight([2, 2], "i"))
    add("UnfoldTensor", IMAGES, size=2)
    add("UnfoldTensor", IMAGES, size=3, dim=-1, step=2, dims=["N", "C", "H", "W"])
    add("UnfoldTensor", codes(np.int64, 7, 2), size=2, dim=0, step=3)
    add("UnfoldTensor", IMAGES, size=4, dim=2, step=99)
    assert_close(nodes.run(sanitize=True, semantics="onnxruntime"), nodes.run_onnxruntime())


@pytest.mark.parametrize("folded", [False, True])
def test_matrices_and_hashes(folded):
    nodes, add = contrib_nodes(folded=folded)
    for dtype, metric in itertools.product("fd", ("euclidean", "sqeuclidean")):
        add("CDist", floats(3, 19).astype(dtype), floats(4, 19).astype(dtype), metric=metric)
    add("Inverse", floats(2, 3, 5, 5).astype("d"), dims=["N", 3, "M", "M"])
    add("Inverse", np.float32([[0, 2, 0], [1e-20, 0, 1], [4, 0, 1]]))  # needs pivoting
    add("Inverse", np.float16([[0, 2], [4, 1]]))
    add("Inverse", np.float32([[4]]))
    add("MatMulInteger16", codes(np.int16, 2, 3, 9) // 4, Weight(codes(np.int16, 9, 5) // 4))
    add("MatMulInteger16", np.int16([[-32768, 32767]]), np.int16([[32767], [-32768]]))
    texts = np.array(["", "a", "ab", "abc", "abcd", "naïve café", "x" * 63], object)
    for x in (texts, floats(2, 3), floats(3).astype("d"), *(codes(np.dtype(t).type, 5) for t in "iIqQ")):
        add("MurmurHash3", x)
        add("MurmurHash3", x, positive=0, seed=-42)
    assert_close(nodes.run(sanitize=True), nodes.run_onnxruntime())


def test_distances_of_close_rows_do_not_cancel():
    nodes, add = contrib_nodes()
    add("CDist", np.float32([[4096, 4096]]), np.float32([[4096, 4096.5], [4096, 4096]]))
    assert_close(nodes.run(), [np.float32([[0.25, 0]])], 0, 0)


def test_mixture_of_experts():
    (nodes, add), (theirs, add_theirs) = contrib_nodes(), contrib_nodes()
    x, logits, ties = floats(2, 3, 4), floats(6, 5), np.float32([[1, 1, 1, 1, 1], [0, 2, 2, 2, 1]] * 3)
    w1, b1, w2, b2 = floats(5, 6, 4), floats(5, 6), floats(5, 4, 6), floats(5, 4)
    fused, fused_bias = floats(5, 12, 4), floats(5, 12)

    def both(*operands, **attributes):
        add("MoE", *operands, **attributes)
        add_theirs("MoE", *operands, **attributes)

    both(x.reshape(6, 4), logits, w1, None, w2, dims=["T", 4])
    both(x, ties, w1, b1, w2, b2, k=2)
    both(x, logits, floats(5, 4, 4), None, floats(5, 4, 4, seed=1), k=5)
    both(x, logits, w1.reshape(5, 4, 6), b1, w2.reshape(5, 6, 4), b2)
    for k, activation in enumerate(("gelu", "silu", "identity"), 1):
        weights = map(Weight, (w1, b1, w2, b2))
        both(x, logits, *weights, k=k, activation_type=activation, normalize_routing_weights=k % 2)
    both(x, logits, fused, None, w2, activation_type="swiglu", swiglu_fusion=1)
    gated = {"activation_type": "swiglu", "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 1.5, "k": 2}
    # onnxruntime's CPU provider runs only the interleaved layout, so it gets the same weights in that one.
    gate, linear = ((fused[:, part::2], fused_bias[:, part::2]) for part in range(2))
    add("MoE", x, logits, *gate, w2, b2, *linear, **gated)
    add("MoE", x, logits, fused, fused_bias, w2, b2, swiglu_fusion=1, **gated)
    add("MoE", x, logits, *map(np.hstack, zip(gate, linear)), w2, b2, swiglu_fusion=2, **gated)
    for _ in range(3):
        add_theirs("MoE", x, logits, fused, fused_bias, w2, b2, swiglu_fusion=1, **gated)
    assert_close(nodes.run(sanitize=True), theirs.run_onnxruntime())


def test_bad_operands_at_run_time_give_a_status():
    nodes, add = contrib_nodes()
    add("CropAndResize", Weight(IMAGES), Weight(BOXES), OWNERS, np.int32([2, 2]))
    add("ConvTransposeWithDynamicPads", Weight(floats(1, 1, 3)), Weight(floats(1, 1, 2)), np.int64([1, 1]))
    prepared = backend.prepare(nodes.model, sanitize=True, max_extent=8)
    good = list(nodes.inputs.values())
    assert_close(list(prepared.run(good)), nodes.run_onnxruntime())
    for position, bad in [(0, OWNERS + 1), (0, -OWNERS), (1, np.int32([0, 2])), (2, np.int64([-1, 0])), (2, [3, 2])]:
        with pytest.raises(StatusError):
            prepared.run([*good[:position], np.asarray(bad), *good[position + 1 :]])


EXPERTS = (floats(3, 4), floats(3, 2), floats(2, 6, 4), None, floats(2, 4, 6))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "complaint"),
    [
        ("CDist", [floats(2, 3)] * 2, {"metric": "cosine"}, "'cosine' is not supported"),
        ("CDist", [floats(2, 3), floats(2, 4)], {}, "widths"),
        ("CDist", [floats(2, 3), floats(2, 3).astype("d")], {}, "of one type"),
        ("Inverse", [floats(2, 3)], {}, "extents of a matrix"),
        ("MatMulInteger16", [codes(np.uint16, 2, 2)] * 2, {}, "only int16"),
        ("MurmurHash3", [codes(np.int8, 2)], {}, "32 or 64 bits"),
        ("UnfoldTensor", [floats(3)], {"size": 4}, "more than the axis holds"),
        ("UnfoldTensor", [floats(3)], {"size": 1, "step": 0}, "positive"),
        ("Unique", [floats(2, 2)], {}, "rank 1"),
        ("GridSample", [IMAGES, floats(2, 1, 1, 2)], {"mode": "area"}, "mode is 'area'"),
        ("CropAndResize", [IMAGES, BOXES, OWNERS, np.int32([1, 1])], {"mode": "cubic"}, "mode is 'cubic'"),
        ("ConvTransposeWithDynamicPads", [floats(1, 1, 2)] * 2, {}, "input pads is missing"),
        ("MoE", EXPERTS, {"k": 3}, "k is 3"),
        ("MoE", EXPERTS, {"use_sparse_mixer": 1}, "use_sparse_mixer is not supported"),
        ("MoE", EXPERTS, {"swiglu_limit_after_activation": 1}, "after_activation is not supported"),
        ("MoE", EXPERTS, {"activation_type": "geglu"}, "'geglu' is not supported"),
        ("MoE", EXPERTS, {"activation_type": "swiglu"}, "needs fc3"),
        ("MoE", [*EXPERTS, None, floats(2, 6, 4)], {"activation_type": "silu"}, "fc3 without"),
    ],
)
def test_refusals(op_type, operands, attributes, complaint):
    nodes, add = contrib_nodes()
    add(op_type, *operands, **attributes)
    with pytest.raises(emx_cgen.CompileError, match=complaint):
        emx_cgen.compile(nodes.model)
