"""`--output`."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_compiled

import emx_cgen
from emx_cgen.errors import OptionError

W, BIAS = floats(8, 20), floats(20)


def head(shape="B, T, 8", opset=21):
    text = (
        f"g (float[{shape}] x) => (logits, other) {{ h = Tanh(x) p = MatMul(h, w) logits = Add(p, b) other = No(x) }}"
    )
    return parse_model(text, opset, {"w": W, "b": BIAS})


@pytest.mark.parametrize("opset", [9, 11, 21])
def test_slices_mean_what_they_mean_in_numpy(opset):
    x = floats(2, 5, 8)
    logits = np.tanh(x) @ W + BIAS
    wanted = {"h": np.tanh(x), "logits[:, -1:]": logits[:, -1:], "logits[0]": logits[0], "h[...]": np.tanh(x)}
    wanted |= {"logits [ -1, 1:-1 , 3 ] ": logits[-1, 1:-1, 3]}
    if opset > 9:
        wanted |= {"logits[..., ::-3]": logits[..., ::-3], "p[1, ..., -2]": (logits - BIAS)[1, ..., -2]}
    assert_close(run_compiled(head(opset=opset), [x], output=list(wanted)), list(wanted.values()))


@pytest.mark.parametrize(
    ("subscript", "rows"), [(np.s_[:, -1:], 2), (np.s_[:, -1], 2), (np.s_[1, 3], 1), (np.s_[:, ::2], 6)]
)
def test_a_product_computes_only_the_rows_that_are_read(subscript, rows):
    parts = [str(s) if isinstance(s, int) else f"{s.start or ''}::{s.step or ''}" for s in subscript]
    output, x = f"logits[{', '.join(parts)}]", floats(2, 5, 8)
    compilation = emx_cgen.compile(head("2, 5, 8"), output=output)
    assert compilation.report.macs == rows * W.size
    assert "float *logits)" in compilation.files["model.h"]
    assert_close(run_compiled(head(), [x], output=output), [(np.tanh(x) @ W + BIAS)[subscript]])


def test_a_product_that_is_also_read_whole_stays_whole():
    assert emx_cgen.compile(head("2, 5, 8"), output=["logits[:, -1]", "logits"]).report.macs == 10 * W.size


def test_the_last_position_takes_no_room_for_the_others():
    report = emx_cgen.compile(head("1, T, 8"), output="logits[:, -1:]", input_dim="T<=1000").report
    assert report.macs <= W.size and report.workspace_bytes < 1000


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("logit", "names no tensor of the model; its outputs are 'logits', 'other'"),
        ("logits[:, -1:", "names no tensor"),
        ("logits[a]", "'a' is no subscript"),
        ("logits[::0]", "no subscript"),
        ("logits[..., ...]", "no subscript"),
        ("logits[]", "no subscript"),
    ],
)
def test_a_bad_specification_is_explained(output, words):
    with pytest.raises(OptionError, match=words):
        emx_cgen.compile(head(), output=output)


@pytest.mark.parametrize("shape", ["N", "5"])
def test_reversed_slices_reach_past_the_axis_as_in_numpy(shape):
    model, ends = parse_model(f"g (float[{shape}] x) => (y) {{ y = Neg(x) }}"), (None, -9, -5, -1, 0, 3, 9)
    slices = [slice(start, stop, step) for start in ends for stop, step in ((None, -1), (-9, -2), (1, -1))]
    session = emx_cgen.load(model, output=[f"y[{s.start}:{s.stop}:{s.step}]".replace("None", "") for s in slices])
    for x in map(floats, (5, 0, 1) if shape == "N" else (5,)):
        assert_close(session.run([x]), [-x[s] for s in slices])


def test_slices_of_one_tensor_are_named_by_their_specifications():
    session = emx_cgen.load(head(), output=["logits[0]", "logits", "logits[1]", "h[0]"])
    assert session.output_names == ["logits[0]", "logits", "logits[1]", "h"]


def test_an_extern_operator_may_be_among_the_dropped_nodes():
    assert not emx_cgen.compile(head(), output="h", extern="MatMul").report.macs
    with pytest.raises(OptionError, match="--extern names 'Relu'"):
        emx_cgen.compile(head(), output="h", extern="Relu")
