"""Values whose rank a size or the data decides. One build serves every size."""

import itertools
import re

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import InvalidModelError, NeedsFixedExtentError, StatusError, UnsupportedError
from emx_cgen.ir import Status

WEIGHTS = {"zero": 0, "one": 1, "two": 2, "last": -1, "yes": True, "nought": np.float32(0)}
WEIGHTS |= {"at0": [0], "at1": [1], "at2": [2], "rest": [-1], "four": [4], "rows": [-1, 4], "w": floats(4, 3)}
SIZES = (0, 1, 2, 3)


def model_of(text):
    return parse_model(text, weights=WEIGHTS)


def check(text, feeds, fails=lambda inputs: False, **options):
    """Where `fails` says so the C gives a status, and everywhere else what onnxruntime gives."""
    model = model_of(text)
    emx_cgen.compile(model)  # the backend would get around a refusal, by compiling for each size
    compiled = backend.prepare(model, strict_warnings=True, **{"sanitize": True, "target": "generic", **options})
    for inputs in feeds:
        if fails(inputs):
            with pytest.raises(StatusError) as raised:
                compiled.run(inputs)
            assert raised.value.status == Status.SHAPE_MISMATCH
        else:
            assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs))


def of_sizes(*shape):
    """Inputs with every size for each axis given as None."""
    return [{"x": floats(*sizes)} for sizes in itertools.product(*(SIZES if n is None else [n] for n in shape))]


def squeeze_if(result, source, axis):
    """What PyTorch writes for squeeze(dim)."""
    return f"""{result}_s = Shape({source}) {result}_n = Gather({result}_s, at{axis})
        {result}_c = Equal({result}_n, at1)
        {result} = If({result}_c) <then_branch = a () => (p) {{ p = Squeeze({source}, at{axis}) }},
                                   else_branch = b () => (q) {{ q = Identity({source}) }}> """


def in_loop(nodes, initial="x", trips="two"):
    return f"Loop({trips}, yes, {initial}) <body = f (int64 i, bool c, h) => (d, v) {{ d = Identity(c) {nodes} }}>"


AFTER_SQUEEZE = {
    "an output": "y = Sigmoid(s)",
    "a reshape": "t = Relu(s) y = Reshape(t, rows)",
    "broadcasting": "y = Add(s, x_rows)",
    "a product": "t = MatMul(s, w) y = Softmax(t)",
    "Gemm": "y = Gemm(s, w)",
    "a new first axis": "y = Unsqueeze(s, at0)",
    "a new second axis": "t = Unsqueeze(s, at1) y = Transpose(t)",
    "a gather": "t = Gather<axis = -1>(s, two) y = Unsqueeze(t, rest)",
    "a sum along the first axis": "t = ReduceSum(s, at0) y = Reshape(t, rest)",
    "a concatenation": "t = Neg(s) y = Concat<axis = 0>(s, t)",
    "its shape": "y = Shape(s)",
    "a shape made from its own": """n = Shape(s) m = Gather(n, rest) k = Concat<axis = 0>(rest, m) y = Reshape(s, k)""",
    "its shape for another tensor": "n = Shape(s) y = Reshape<allowzero = 1>(x, n)",
    "a second squeeze": "t = Unsqueeze(s, at0) u = Squeeze(t) v = Squeeze(x) y = Mul(u, v)",
    "a test of its rank": """n = Shape(s) r = Size(n) c = Equal(r, one)
        y = If(c) <then_branch = a () => (p) { p = Unsqueeze(s, at0) }, else_branch = b () => (q) { q = Neg(s) }>""",
    "a loop that starts from it": "y = " + in_loop("v = Add(h, h)", "s"),
    "a loop that reads it": "y = " + in_loop("v = Add(h, s)", "x_rows"),
    "a loop whose state it becomes": "y = " + in_loop("t = Squeeze(h) v = Neg(t)"),
    "a loop that gathers it": """y = Loop(two, yes) <body = f (int64 i, bool c) => (d, v) {
        d = Identity(c) v = Squeeze(x) }>""",
    "a sequence": "q = SequenceConstruct(s, x) y = SequenceAt(q, zero)",
}


@pytest.mark.slow
@pytest.mark.parametrize("nodes", AFTER_SQUEEZE.values(), ids=AFTER_SQUEEZE)
def test_squeeze_without_axes_on_a_dynamic_batch(nodes):
    text = f"g (float[N,1,4] x) => (y) {{ x_rows = Squeeze(x, at1) s = Squeeze(x) {nodes} }}"
    check(text, of_sizes(None, 1, 4)["Reshape(s, k)" in nodes :])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"target": "native"}, {"optimize": False}], ids=str)
def test_several_dynamic_axes(options):
    text = """g (float[A,B,C] x) => (y, z, n) {
        s = Squeeze(x) y = Exp(s) t = Transpose(y) z = Reshape(t, rest) n = Shape(t) }"""
    check(text, of_sizes(None, None, None), **options)


HITS = [{"x": np.float32(hits)} for hits in ([0, 0, 0, 0], [0, 2, 0, 0], [1, 0, 3, 0], [4, 3, 2, 1], [0, 0, 0, 7])]
AFTER_DETECTION = {
    "an output": "y = Gather(w, s)",
    "a reshape": "t = Gather(x, s) y = Reshape(t, rest)",
    "a sum": "t = Gather(w, s) y = ReduceSum<keepdims = 0>(t)",
    "a size": "y = Size(s)",
    "a second detection": """t = Gather(x, s) f = Reshape(t, rest) k = Cast<to = 1>(two) m = Greater(f, k)
        n = NonZero(m) u = Squeeze(n) v = Gather(f, u) y = Reshape(v, rest)""",
    "two detections that meet": """k = Cast<to = 1>(two) m = Greater(x, k) n = NonZero(m) u = Squeeze(n)
        e = Unsqueeze(u, rest) v = Add(e, s) y = Reshape(v, rest)""",
    "a branch": """c = Greater(total, nought) t = If(c) <
        then_branch = a () => (p) { r = Squeeze(found) p = Gather(x, r) }, else_branch = b () => (q) { q = Neg(x) }>
        y = Reshape(t, rest)""",
    "a loop's state": "t = "
    + in_loop(
        "f = Reshape(h, rest) k = Cast<to = 1>(i) m = Greater(f, k) u = Compress(f, m) v = Squeeze(u)", "x", "two"
    )
    + " y = Reshape(t, rest)",
}


@pytest.mark.parametrize("nodes", AFTER_DETECTION.values(), ids=AFTER_DETECTION)
def test_squeeze_without_axes_on_a_count_of_data(nodes):
    start = "total = ReduceSum(x) found = NonZero(x) column = Transpose(found) s = Squeeze(column)"
    check(f"g (float[4] x) => (y) {{ {start} {nodes} }}", HITS)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceSum<keepdims = 0>(t)",
        "y = MatMul(t, w)",
        squeeze_if("u", "t", 0) + "y = Tanh(u)",
        squeeze_if("u", "x", 0) + "v = Mul(u, u) s = ReduceSum(v, rest) k = ReduceSum<keepdims = 0>(s) y = Add(t, k)",
    ],
    ids=["a sum", "a product", "a second one", "two that meet"],
)
def test_the_if_that_pytorch_writes_for_squeeze(nodes):
    check(f"g (float[N,T,4] x) => (y) {{ {squeeze_if('t', 'x', 1)} {nodes} }}", of_sizes(None, None, 4))


def test_a_case_that_later_nodes_reject_gives_a_status():
    text = "g (float[N,1,3] x) => (y) { s = Squeeze(x) y = Concat<axis = 0>(s, w) }"
    check(text, of_sizes(None, 1, 3), fails=lambda inputs: len(inputs["x"]) == 1)
    assert "cannot run if N is 1" in emx_cgen.compile(model_of(text)).report.warnings[0]


def test_only_the_squeezed_case_may_fit():
    text = "g (float[N,4] x) => (y) { s = Squeeze(x) y = Transpose<perm = [0]>(s) }"
    check(text, of_sizes(None, 4), fails=lambda inputs: len(inputs["x"]) != 1)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Transpose<perm = [0]>(s) z = Transpose<perm = [1, 0]>(s)",
        "y = Transpose<perm = [1, 0]>(s) z = Reshape(x, four)",
        "r = ReduceSum(x, at0) y = Concat<axis = 1>(s, r) z = Neg(x)",
    ],
)
def test_a_model_that_fits_no_case_is_refused(nodes):
    with pytest.raises(InvalidModelError):
        emx_cgen.compile(model_of(f"g (float[N,4] x) => (y, z) {{ s = Squeeze(x) {nodes} }}"))


SUMMED = "g (float[N,4] x) => ({}) {{ s = Squeeze(x) y = ReduceSum<keepdims = 0>(s, at0) }}"


@pytest.mark.parametrize(("output", "takes_one"), [("float[4] y", False), ("float y", True)])
def test_the_declared_rank_settles_an_output(output, takes_one):
    check(SUMMED.format(output), of_sizes(None, 4), fails=lambda inputs: (len(inputs["x"]) == 1) != takes_one)


def test_an_output_that_nothing_settles_is_refused_with_the_way_out():
    model = model_of(SUMMED.format("y"))
    with pytest.raises(NeedsFixedExtentError, match=r"declare one of those.*--input-dim"):
        emx_cgen.compile(model)
    emx_cgen.compile(model, input_dims=["N=1"])


def test_the_c_interface_is_that_of_the_case_which_keeps_its_axes():
    model = model_of("g (float[N,1,4] x) => (float[4] y, z) { y = Squeeze(x) t = Neg(y) z = Reshape(t, rows) }")
    compilation = emx_cgen.compile(model)
    header = " ".join(compilation.files["model.h"].split())
    assert re.search(r"int N, const float x\S* N\]\[1\]\[4\], float y\S* N\]\[4\], float z\S* N\]\[4\]\)", header)
    assert "If N is 1, the same elements have the shape [4]" in header
    assert not compilation.report.warnings


@pytest.mark.parametrize(
    "layers",
    [
        "t = MatMul(s, w) u = Add(bias, t) v = Softmax(u) y = MatMul(v, back)",
        """q = QuantizeLinear(s, step) d = DequantizeLinear(q, step) real = DequantizeLinear(codes, step)
        t = Gemm(d, real) r = QuantizeLinear(t, step) y = DequantizeLinear(r, step)""",
    ],
    ids=["float", "quantised"],
)
def test_weights_are_not_stored_once_for_each_case(layers):
    weights = {"w": floats(64, 48), "back": floats(48, 40), "bias": floats(48), "at1": [1], "step": np.float32(0.5)}
    weights["codes"] = np.int8(weights["w"] * 9)

    def weight_bytes(squeeze, target):
        model = parse_model(f"g (float[N,1,64] x) => (y) {{ s = {squeeze} {layers} }}", weights=weights)
        return emx_cgen.compile(model, target=target).report.weight_bytes

    for target in ("generic", "native", "cortex-m4"):
        assert weight_bytes("Squeeze(x)", target) == weight_bytes("Squeeze(x, at1)", target)


def test_many_detections_may_be_concatenated():
    parts = [f"m{k} = Greater(x, nought) n{k} = NonZero(m{k}) s{k} = Squeeze(n{k})" for k in range(12)]
    nodes = f"{' '.join(parts)} y = Concat<axis = 0>({', '.join(f's{k}' for k in range(12))})"
    check(f"g (float[4] x) => (y) {{ {nodes} }}", HITS, fails=lambda inputs: np.count_nonzero(inputs["x"]) == 1)


def test_too_many_cases_are_refused():
    with pytest.raises(NeedsFixedExtentError, match="limit of 64"):
        emx_cgen.compile(model_of("g (float[A,B,C,D,E,F,G,H,I,J,K,L] x) => (y) { y = Squeeze(x) }"))


ACCUMULATE = "row = Gather(x, i) v = Add(h, row)"


def test_state_gains_its_rank_in_the_first_iteration():
    check(f"g (float[N,4] x) => (y) {{ y = {in_loop(ACCUMULATE, 'nought')} }}", of_sizes(None, 4)[2:])


def test_state_keeps_its_first_rank_if_the_loop_never_runs():
    start = f"s = Shape(x) n = Gather(s, zero) t = {in_loop(ACCUMULATE, 'nought', 'n')}"
    check(f"g (float[N,K] x) => (y, r) {{ {start} y = Reshape(t, rest) r = Shape(t) }}", of_sizes(None, None))
    declared = f"g (float[N,4] x) => (float[4] t) {{ {start} }}"
    check(declared, of_sizes(None, 4), fails=lambda inputs: len(inputs["x"]) == 0)
    with pytest.raises(NeedsFixedExtentError, match="declare"):
        emx_cgen.compile(model_of(declared.replace("float[4] t", "t")))


def test_states_gain_their_ranks_one_after_the_other():
    text = """g (float[5,4] x, int64 m) => (y, z, seen) {
        a, b, seen = Loop(m, yes, nought, nought) <body = f (int64 i, bool c, p, q) => (d, u, v, s) {
            row = Gather(x, i) u = Add(p, row) v = Sub(q, p) t = Shape(q) s = Size(t) d = Less(i, two) }>
        y = Reshape(a, rest) z = Reshape(b, rest) }"""
    check(text, [{"x": floats(5, 4), "m": np.array(m)} for m in (1, 2, 3, 5)])


def test_state_gains_its_rank_in_nested_loops():
    inner = "Loop(two, yes, h) <body = k (int64 j, bool e, r) => (e2, t) { e2 = Identity(e) t = Add(r, x) }>"
    check(f"g (float[N,4] x) => (y) {{ y = {in_loop(f'v = {inner}', 'nought')} }}", of_sizes(None, 4))


def test_state_that_gains_an_axis_each_time_is_refused():
    with pytest.raises(UnsupportedError, match="limit of 3 ranks"):
        emx_cgen.compile(model_of(f"g (float[2] x) => (y) {{ y = {in_loop('v = Unsqueeze(h, at0)')} }}"))
