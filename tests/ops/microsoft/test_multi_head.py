from functools import partial

import numpy as np
import pytest
from numerics_support import Nodes, Weight, assert_within_a_step
from onnx import TensorProto
from support import floats, run_onnxruntime

import emx_cgen
from emx_cgen import CompileError, backend
from emx_cgen.errors import StatusError

MULTI_HEAD, DECODER = "MultiHeadAttention", "DecoderMaskedMultiHeadAttention"


def two_headed(op_type):
    nodes = Nodes()
    return nodes, partial(nodes.add, op_type, domain="com.microsoft", num_heads=2)


def i32(*values):
    return np.array(values, np.int32)


def qkv(batch, queries, keys, value_width=8):
    return floats(batch, queries, 8), floats(batch, keys, 8, seed=1), floats(batch, keys, value_width, seed=2)


def split(batch, keys):
    return floats(batch, 2, keys, 4, seed=3), floats(batch, 2, keys, 4, seed=4)


def mask(*shape):
    return (floats(*shape) > -0.5).astype(np.int32)


def beams(sequences, width, length):
    return np.random.default_rng(0).integers(0, width, (sequences, width, length), np.int32)


def assert_like_onnxruntime(nodes, **options):
    model = nodes.model
    for output in model.graph.output:  # onnxruntime cannot infer the type of the scores
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    assert_within_a_step(nodes.run(**options), run_onnxruntime(model, nodes.inputs))


def test_masks_and_biases():
    nodes, add = two_headed(MULTI_HEAD)
    add(*qkv(2, 3, 5, 12), floats(28), i32(5, 2), scale=0.3, dims=["N", "L", 8])
    add(*qkv(2, 3, 5), None, mask(2, 5), floats(1, 2, 3, 5), mask_filter_value=-2.0)
    add(*qkv(2, 3, 3), None, mask(2, 3, 3) | np.eye(3, dtype="i"), floats(2, 1, 3, 3), unidirectional=1)
    add(*qkv(2, 3, 3), None, i32(3, 1, 0, 3, 6, 0, 3, 6))
    add(*qkv(2, 3, 5), unidirectional=1)
    add(*qkv(2, 1, 5), unidirectional=1)
    add(floats(2, 3, 8), *split(2, 5), floats(24), outputs=3)
    assert_like_onnxruntime(nodes)


def test_past_and_scores():
    nodes, add = two_headed(MULTI_HEAD)
    add(*qkv(2, 3, 3), floats(24), mask(2, 7), None, *split(2, 4), outputs=3, unidirectional=1)
    add(*qkv(2, 2, 2), None, mask(2, 3), floats(1, 1, 2, 3), *split(2, 1), outputs=4)
    add(*qkv(1, 2, 2), None, None, None, *split(1, 1), outputs=4, unidirectional=1)
    add(*qkv(1, 2, 2), None, None, None, *split(1, 6), i32(3), outputs=3, unidirectional=1)
    add(*qkv(4, 1, 1), floats(24), None, None, *split(4, 6), i32(3), beams(2, 2, 6), outputs=3)
    assert_like_onnxruntime(nodes, sanitize=True)


def test_one_step_of_a_decoder():
    nodes, add = two_headed(DECODER)
    shared = {"past_present_share_buffer": 1, "outputs": 3}
    add(*qkv(2, 1, 1), mask(2, 4), floats(1, 2, 1, 4), *split(2, 6), i32(3), None, None, floats(24), **shared)
    add(*qkv(6, 1, 1), None, None, *split(6, 6), i32(5), i32(3), beams(2, 3, 6), scale=0.2, **shared)
    search = *split(2, 6), Weight(i32(3)), i32(2), beams(1, 2, 6)
    add(*qkv(2, 1, 1), mask(2, 4), floats(1, 2, 1, 4), *search, **shared | {"outputs": 4}, output_qk=1)
    add(floats(2, 1, 8), *split(2, 5), mask(2, 5), mask_filter_value=-3.0)
    assert_like_onnxruntime(nodes, sanitize=True)


def test_a_full_buffer_and_an_unknown_beam_give_a_status():
    nodes, add = two_headed(DECODER)
    add(*qkv(2, 1, 1), None, None, *split(2, 4), i32(3), i32(2), beams(1, 2, 4), past_present_share_buffer=1)
    compiled, (filled, _, indirection) = backend.prepare(nodes.model), list(nodes.inputs)[-3:]
    for wrong, status in ({filled: i32(4)}, "status 5"), ({indirection: beams(1, 2, 4) + 2}, "status 1"):
        with pytest.raises(StatusError, match=status):
            compiled.run(nodes.inputs | wrong)


def test_a_past_without_a_present_is_attended_to_with_a_warning():
    (nodes, add), (whole, add_whole) = two_headed(MULTI_HEAD), two_headed(MULTI_HEAD)
    add(*qkv(1, 2, 2), None, None, None, *split(1, 2))
    add_whole(*qkv(1, 2, 2), None, None, None, *split(1, 2), outputs=3)
    assert "no present outputs" in " ".join(emx_cgen.compile(nodes.model).report.warnings)
    assert_within_a_step(nodes.run(), whole.run_onnxruntime()[:1])


SEARCH = *split(2, 6), i32(3), beams(1, 2, 6)


@pytest.mark.parametrize(
    ("op_type", "operands", "message"),
    [
        (MULTI_HEAD, [floats(1, 2, 2, 3, 4)], "packed"),
        (MULTI_HEAD, [floats(1, 2, 8), floats(1, 2, 2, 2, 4)], "packed"),
        (MULTI_HEAD, [*qkv(1, 1, 1), None, None, None, split(1, 2)[0]], "given together"),
        (MULTI_HEAD, [*qkv(2, 2, 2), None, None, None, *SEARCH], "one query at a time"),
        (MULTI_HEAD, [*qkv(2, 1, 1), None, None, floats(2, 2, 1, 4), *SEARCH], "a batch of 1"),
        (DECODER, [floats(1, 1, 24)], "packed"),
        (DECODER, qkv(1, 2, 2), "length of the query"),
        (DECODER, [*qkv(1, 1, 1), None, None, *split(1, 2)], "past_present_share_buffer"),
    ],
)
def test_refusals(op_type, operands, message):
    _, add = two_headed(op_type)
    with pytest.raises(CompileError, match=message):
        emx_cgen.compile(add(*operands).model)
