"""com.microsoft's CausalConvWithState."""

import numpy as np
import pytest
from numerics_support import Nodes, Weight
from support import assert_close, floats

import emx_cgen


def add(nodes, length=5, taps=4, bias=True, past=True, **attributes):
    history = (taps - 1) * attributes.get("dilation", 1)
    shapes = [(2, n, 2, 3) if attributes.get("channels_last") else (2, 6, n) for n in (length, history)]
    x, state = (floats(*shape, seed=n) for n, shape in enumerate(shapes))
    operands = (x, Weight(floats(6, 1, taps)), Weight(floats(6)) if bias else None, state if past else None)
    dims = [2, "n", 2, 3] if attributes.get("channels_last") else [2, 6, f"n{length}"]
    return nodes.add("CausalConvWithState", *operands, outputs=2, domain="com.microsoft", dims=dims, **attributes)


@pytest.mark.parametrize("target", ["generic", "native"])
def test_it_matches_onnxruntime(target):
    nodes = add(Nodes(), activation="silu")
    add(nodes, length=1, activation="swish", bias=False)
    add(nodes, length=2, past=False)
    add(nodes, taps=1)
    add(nodes, taps=3, dilation=3)
    add(nodes, channels_last=1, dilation=2)
    add(nodes, channels_last=1, past=False)
    assert_close(nodes.run(target=target, sanitize=True), nodes.run_onnxruntime())


def test_a_stream_gives_what_one_call_gives():
    nodes = add(Nodes(), length=9, activation="silu")
    (_, x), (past, state) = nodes.inputs.items()
    state[:] = 0
    session = emx_cgen.load(nodes.model, state=[f"{past}={nodes.outputs[1]}"])
    pieces = [session.run([np.ascontiguousarray(piece)])[0] for piece in np.split(x, [1, 6, 7], axis=2)]
    assert_close([np.concatenate(pieces, axis=2)], nodes.run_onnxruntime()[:1])


@pytest.mark.parametrize(
    "attributes", [{"ndim": 2}, {"state_window": 2}, {"input_channels": 2}, {"activation": "relu"}]
)
def test_other_forms_are_refused(attributes):
    with pytest.raises(emx_cgen.CompileError, match=r"CUDA|activation"):
        emx_cgen.compile(add(Nodes(), **attributes).model)
