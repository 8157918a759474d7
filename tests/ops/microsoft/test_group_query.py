import numpy as np
import pytest
from numerics_support import Nodes, Weight, codes
from onnx import TensorProto, helper
from support import assert_close, floats, make_model, run_onnxruntime

import emx_cgen
from emx_cgen import CompileError, backend
from emx_cgen.errors import StatusError

HEADS, SHARED, SIZE = 4, 2, 16
OPTIONAL = ("cos", "sin", "positions", "bias", "sink", "k_scale", "v_scale", "q_norm", "k_norm", "counts")


def i32(*values):
    return np.array(values, np.int32)


def tables(pairs=SIZE // 2, rows=24, dtype="f"):
    angles = floats(rows, pairs)
    return {"cos": Weight(np.cos(angles), dtype), "sin": Weight(np.sin(angles), dtype), "do_rotary": 1}


def add(nodes, steps, past, ends, total=None, packed=False, new=None, dtype="f", old=None, outputs=3, **options):
    """`ends` has each sequence's length after the call. `total` is a constant, unless it is given as an array."""
    batch, new = len(ends), steps if new is None else new
    shapes = [(steps, HEADS * SIZE), (new, SHARED * SIZE), (new, SHARED * SIZE)]
    qkv = [floats(batch, *shape, seed=seed).astype(dtype) for seed, shape in enumerate(shapes)]
    if packed:
        qkv = [np.concatenate(qkv, 2), None, None]
    if old is None:
        old = [None if past is None else floats(batch, SHARED, past, SIZE, seed=n).astype(dtype) for n in (3, 4)]
    total = total if isinstance(total, np.ndarray) else Weight(i32(total or max(ends)))
    operands = [*qkv, *old, i32(*ends) - 1, total, *(options.pop(name, None) for name in OPTIONAL)]
    options = {"num_heads": HEADS, "kv_num_heads": SHARED, **options}
    return nodes.add("GroupQueryAttention", *operands, outputs=outputs, domain="com.microsoft", **options)


def assert_like_onnxruntime(nodes, valid=None, tolerance=2e-5, **options):
    """`valid` maps the number of an output to the index of the part that is specified."""
    got, want = nodes.run(**options), nodes.run_onnxruntime()
    for number, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), number
        part = (valid or {}).get(number, ...)
        np.testing.assert_allclose(ours[part], theirs[part], tolerance, tolerance, err_msg=f"output {number}")


def below(counts, extent):
    return np.arange(extent) < np.array(counts)[:, None]


def rows_below(counts, extent):
    return np.repeat(below(counts, extent)[:, None], SHARED, 1)


def test_forms_of_the_cache():
    nodes = Nodes()
    add(nodes, 3, None, [3, 2], packed=True)
    add(nodes, 2, 3, [5], total=i32(5))
    add(nodes, 1, 4, [5, 2], **tables())
    add(nodes, 3, 6, [2, 3], **tables())
    add(nodes, 1, 6, [2, 4])
    add(nodes, 2, 6, [6], **tables())
    add(nodes, 1, 6, [4, 3], new=0, **tables())
    assert_like_onnxruntime(nodes, sanitize=True)


def test_options_of_the_scores():
    nodes = Nodes()
    add(nodes, 3, 2, [5], local_window_size=2, scale=0.4, softcap=1.5, bias=floats(1, HEADS, 3, 5), smooth_softmax=1)
    add(nodes, 3, 0, [3, 2], causal=0, sink=floats(HEADS), bias=floats(2, 1, 3, 3))
    add(nodes, 1, 6, [2, 4], outputs=4, qk_output=1, softcap=2.0, bias=floats(1, 1, 1, 4))
    add(nodes, 3, 2, [5], outputs=4, qk_output=2, local_window_size=2, sink=floats(HEADS))
    add(nodes, 2, 0, [2, 2], positions=np.array([[5, 1], [7, 2]]), rotary_interleaved=1, **tables())
    add(nodes, 2, 1, [3], positions=np.array([[9, 4]]), packed=True, **tables())
    assert_like_onnxruntime(nodes)


def test_partly_rotated_heads():
    qkv, rotary = floats(1, 3, 3 * 32), tables()
    operands = qkv, None, None, None, None, i32(2), i32(3), rotary["cos"], rotary["sin"]
    attributes = {"domain": "com.microsoft", "num_heads": 1, "kv_num_heads": 1, "do_rotary": 1}
    assert_like_onnxruntime(Nodes().add("GroupQueryAttention", *operands, outputs=3, **attributes))


def test_float16():
    nodes = add(Nodes(), 2, 3, [5], dtype="e", sink=floats(HEADS).astype("e"), **tables(dtype="e"))
    assert_like_onnxruntime(nodes, tolerance=4e-3)


def test_padded_chunks():
    nodes, counts, ends = Nodes(), [3, 1, 0], [4, 5, 2]
    add(nodes, 3, 8, ends, total=8, counts=i32(*counts), local_window_size=3, **tables())
    add(nodes, 3, 4, ends, total=7, counts=i32(*counts), positions=np.arange(9).reshape(3, 3)[::-1].copy(), **tables())
    valid = [below(counts, 3), *[rows_below(ends, 8)] * 2, below(counts, 3), *[rows_below(ends, 7)] * 2]
    assert_like_onnxruntime(nodes, dict(enumerate(valid)), sanitize=True)


def test_windowed_cache():
    nodes, window = Nodes(), {"sliding_window_cache": 1, "local_window_size": 3}
    add(nodes, 1, 5, [2, 5, 6, 9, 10], bias=floats(1, 1, 1, 10), **window, **tables())
    add(nodes, 7, 5, [20], **window)
    add(nodes, 3, 3, [7, 2, 4], total=9, counts=i32(2, 2, 0), **window)
    valid = {6: below([2, 2, 0], 3)}
    valid |= dict.fromkeys((1, 2), rows_below([2, 5, 3, 3, 4], 5)) | dict.fromkeys((7, 8), rows_below([3, 2, 3], 3))
    assert_like_onnxruntime(nodes, valid, sanitize=True)


def test_quantised_cache():
    nodes = Nodes()
    for bits, dtype, kind, shape in (
        (8, np.int8, "PER_CHANNEL", (1, SHARED, 1, SIZE)),
        (4, np.uint8, "PER_TENSOR", (1,)),
    ):
        scales = [Weight((np.abs(floats(*shape, seed=n)) + 1) / 2**bits) for n in (0, 1)]
        coding = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
        for steps, ends in (2, [5]), (1, [2, 3]):
            old = [codes(dtype, len(ends), SHARED, 3, SIZE * bits // 8, seed=n) for n in (0, 1)]
            add(nodes, steps, 3, ends, old=old, k_scale=scales[0], v_scale=scales[1], **coding, **tables())
    assert_like_onnxruntime(nodes)


def exported_layer():
    """As onnxruntime-genai's builder writes it: the lengths come from a mask, and even the head size is open."""
    node = helper.make_node
    operands = ["qkv", "", "", "past_key", "past_value", "last", "total", "cos", "sin"]
    attributes = {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1}
    nodes = [
        node("ReduceSum", ["mask", "axes"], ["count"]),
        node("Sub", ["count", "axes"], ["last64"]),
        node("Cast", ["last64"], ["last"], to=TensorProto.INT32),
        node("Shape", ["mask"], ["shape"]),
        node("Gather", ["shape", "one"], ["total64"]),
        node("Cast", ["total64"], ["total"], to=TensorProto.INT32),
        node("GroupQueryAttention", operands, ["y", "present_key", "present_value"], **attributes),
    ]
    weights = {"axes": np.array([1]), "one": np.array(1)} | {name: tables()[name].value for name in ("cos", "sin")}
    dims = {"qkv": ["batch", "steps", (HEADS + 2 * SHARED) * SIZE], "mask": ["batch", "total_length"]}
    dims |= dict.fromkeys(("past_key", "past_value"), ("batch", SHARED, "past", "size"))
    return make_model(nodes, layer_inputs(1, 1, 1), nodes[-1].output, weights, dims=dims)


def layer_inputs(batch, steps, past):
    old = {name: floats(batch, SHARED, past, SIZE, seed=n) for n, name in enumerate(("past_key", "past_value"))}
    return {
        "qkv": floats(batch, steps, (HEADS + 2 * SHARED) * SIZE),
        "mask": np.ones((batch, past + steps), "q"),
        **old,
    }


def test_exported_layer_with_dynamic_dimensions():
    model = exported_layer()
    compiled = backend.prepare(model, strict_warnings=True)
    padded, ragged = layer_inputs(2, 5, 0), layer_inputs(2, 1, 5)
    padded["mask"][1, 3:] = ragged["mask"][1, 3:] = 0
    for inputs in layer_inputs(1, 19, 0), layer_inputs(2, 1, 19), layer_inputs(1, 3, 21), padded:
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs))
    short_mask = layer_inputs(1, 1, 5) | {"mask": np.ones((1, 3), "q")}
    for inputs, status in (ragged, "status 5"), (short_mask, "status 3"), (layer_inputs(1, 1, 24), "status 1"):
        with pytest.raises(StatusError, match=status):
            compiled.run(inputs)


def test_exported_layer_with_its_cache_as_state():
    model, dims = exported_layer(), ["batch=1", "steps<=5", f"size={SIZE}", "past<=4096", "total_length<=4096"]
    options = {"state": "past_*=present_*", "input_dim": dims}
    session, cache = emx_cgen.load(model, **options), [np.zeros((1, SHARED, 0, SIZE), "f")] * 2
    for steps in (5, 1, 1, 3):
        inputs = layer_inputs(1, steps, cache[0].shape[2]) | {"past_key": cache[0], "past_value": cache[1]}
        want, *cache = run_onnxruntime(model, inputs)
        assert_close(session.run({name: inputs[name] for name in ("qkv", "mask")}), [want])
    # One head's keys and values are packed for a prompt, but the cache is never copied whole.
    assert emx_cgen.compile(model, target="x86-64-v3", **options).report.workspace_bytes < 3 * 4096 * SIZE * 4


def test_a_buffer_is_told_by_the_declared_shape():
    nodes = add(Nodes(), 1, 6, [2, 4], total=i32(4))
    model = nodes.model
    model.graph.output[1].CopyFrom(helper.make_tensor_value_info("y1", TensorProto.FLOAT, (2, SHARED, 6, SIZE)))
    compiled = backend.prepare(model, sanitize=True)
    assert_close(list(compiled.run(nodes.inputs)), run_onnxruntime(model, nodes.inputs))
    last, total = list(nodes.inputs)[-2:]
    for wrong in {last: i32(1, 4)}, {last: i32(-1, 3)}, {last: i32(1, 6), total: i32(7)}, {total: i32(-1)}:
        with pytest.raises(StatusError, match=r"status 5|status 3"):
            compiled.run(nodes.inputs | wrong)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q_norm": floats(SIZE), "k_norm": floats(SIZE)}, "q_norm_weight"),
        ({"sliding_window_cache": 1, "local_window_size": 2, "outputs": 4, "qk_output": 1}, "output_qk"),
        ({"sliding_window_cache": 1, "local_window_size": 4}, "shorter than local_window_size"),
        ({"old": [codes(np.uint8, 1, SHARED, 3, SIZE)] * 2}, "a quantised cache must be"),
        ({"k_quant_type": "PER_TENSOR"}, "needs k_scale"),
        ({"do_rotary": 1}, "needs cos_cache"),
        ({"total": 9}, "not the past length plus the new one"),
        ({"bias": floats(1, 1, 1, 3)}, "attention_bias is shorter"),
        ({"num_heads": 3}, "does not divide"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(CompileError, match=message):
        emx_cgen.compile(add(Nodes(), 1, 3, [4], **options).model)
