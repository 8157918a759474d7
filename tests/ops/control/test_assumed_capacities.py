"""The room that the compiler assumes for an extent decides no condition, and nested loops do not multiply the work."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen.errors import StatusError, UnsupportedError
from emx_cgen.frontend.importer import Importer
from emx_cgen.ir import Status
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions

WEIGHTS = {"zero": 0, "one": 1, "two": 2, "yes": True, "k40": 40, "k10": 10, "k7": 7, "f40": np.float32(40)}
WEIGHTS |= {"w": floats(40, 2), "nought": np.float32(0)}


def model_of(text):
    return parse_model(text, weights=WEIGHTS)


def built(model, **options):
    """Unlike the backend, this does not make more room when the first proves too small."""
    compilation = emx_cgen.compile(model, **options)
    return Executable(compilation.program, compilation.target, BuildOptions(strict_warnings=True))


def check(text, *feeds, **options):
    model = model_of(text)
    executable = built(model, **options)
    for inputs in feeds:
        assert_close(executable.run(list(inputs.values())), run_onnxruntime(model, inputs))


def growing(condition, growth="Concat<axis = 0>(h, x)"):
    return f"""g (float[1] x) => (y, seen) {{ y, seen = Loop("", yes, x) <body = f (int64 i, bool c, h) => (d, v, n) {{
        v = {growth} n = Size(v) {condition} }}> }}"""


@pytest.mark.parametrize(
    "condition",
    [
        "d = Less(n, k40)",
        "t = Equal(n, k40) d = Not(t)",
        "t = Sub(k40, n) d = Cast<to = 9>(t)",
        "t = Div(n, k10) d = Less(t, k7)",
        "t = Cast<to = 1>(n) d = Greater(f40, t)",
        "t = Less(n, k40) s = ReduceSum<keepdims = 0>(v) u = Less(s, f40) d = And(t, u)",
        "d = Less(i, k40)",
    ],
)
def test_a_loop_has_room_for_the_length_at_which_it_stops(condition):
    check(growing(condition), {"x": np.float32([0.25])})


def test_a_value_that_doubles_has_room_to_pass_its_limit():
    check(growing("d = Less(n, k40)", "Concat<axis = 0>(h, h)"), {"x": floats(1)})


def test_a_stated_bound_within_which_the_loop_cannot_end_is_refused():
    with pytest.raises(UnsupportedError, match=r"cannot end.*larger --max-extent"):
        emx_cgen.compile(model_of(growing("d = Less(n, k40)")), max_extent=8)


def test_a_loop_that_no_room_would_end_is_refused():
    with pytest.raises(UnsupportedError, match="never ends"):
        emx_cgen.compile(model_of(growing("d = Greater(n, zero)")))


def branch(then):
    return f"If(c) <then_branch = a () => (p) {{ p = {then} }}, else_branch = b () => (q) {{ q = Abs(t) }}>"


@pytest.mark.parametrize(
    "choice",
    [
        "c = Greater(n, k40) y = " + branch("Neg(t)"),
        "c = Less(n, k40) y = Where(c, t, nought)",
        "c = Greater(n, two) y = " + branch("MatMul(t, w)"),
    ],
    ids=["If", "Where", "a branch that needs the room"],
)
def test_both_sides_of_a_condition_on_an_extent_can_be_reached(choice):
    text = f"g (float[1] x, int64[1] k) => (z) {{ t = Tile(x, k) n = Size(t) {choice} z = Identity(y) }}"
    sizes = (2, 40) if "MatMul" in choice else (2, 40, 41)
    check(text, *({"x": floats(1), "k": np.array([k])} for k in sizes))


def test_a_threshold_does_not_make_room_past_all_reason():
    text = """g (float[1,1,1,1] x, int64[4] k) => (y) {
        t = Tile(x, k) s = Shape(t) big = Constant<value_int = 5000>() c = Less(s, big) y = Cast<to = 7>(c) }"""
    model = model_of(text)
    assert emx_cgen.compile(model).report.workspace_bytes < 2**20
    with pytest.raises(StatusError) as raised:
        built(model).run([floats(1, 1, 1, 1), np.array([6000, 1, 1, 1])])
    assert raised.value.status == Status.CAPACITY_EXCEEDED


def nest(depth, level, innermost):
    """`level` builds v{k} from h{k}; {inner} stands for the next loop's nodes, which build v{j} from h{j}."""
    nodes = innermost
    for k in range(1, depth + 1):
        nodes = level.replace("{inner}", nodes).replace("{k}", str(k)).replace("{j}", str(k - 1))
    return f"g (float[3] x, int64 m) => (v{depth}) {{ h{depth} = Identity(x) {nodes} }}"


BODY = "<body = f (int64 i{k}, bool c{k}, h{j}) => (d{k}, v{j}) { d{k} = Identity(c{k}) {inner} }>"
APPEND = "v0 = Concat<axis = 0>(h0, x)"
NESTS = {
    "a growing tensor": ("v{k} = Loop(m, yes, h{k}) " + BODY, APPEND),
    "under conditions": (
        "t{k} = Greater(m, zero) v{k} = If(t{k}) <then_branch = a () => (p{k}) { p{k} = Loop(m, yes, h{k}) "
        + BODY
        + " }, else_branch = b () => (q{k}) { q{k} = Neg(h{k}) }>",
        APPEND,
    ),
    "sums that start as scalars": (
        """s{k} = Loop(two, yes, nought) <body = f (int64 i{k}, bool c{k}, a{k}) => (d{k}, b{k}) {
            d{k} = Identity(c{k}) h{j} = Neg(h{k}) {inner} b{k} = Add(a{k}, v{j}) }> v{k} = Identity(s{k})""",
        "v0 = Add(h0, x)",
    ),
    "sequences that start empty": (
        """e{k} = SequenceEmpty() s{k} = Loop(m, yes, e{k}) <body = f (int64 i{k}, bool c{k}, seq(float[]) a{k}) =>
            (d{k}, seq(float[]) b{k}) { d{k} = Identity(c{k}) h{j} = Neg(h{k}) {inner}
            b{k} = SequenceInsert(a{k}, v{j}) }>
        v{k} = SequenceAt(s{k}, zero)""",
        "v0 = Add(h0, x)",
    ),
}


@pytest.mark.parametrize("family", NESTS)
def test_nested_loops_are_right(family):
    check(nest(6, *NESTS[family]), *({"x": floats(3), "m": np.array(m)} for m in (1, 2)))


SCANS = ("v{k} = Scan(h{k}, x) <num_scan_inputs = 1, body = f (h{j}, r{k}) => (v{j}) { {inner} }>", APPEND)


@pytest.mark.parametrize("family", [*NESTS.values(), SCANS], ids=[*NESTS, "Scan"])
def test_the_work_on_nested_loops_is_at_most_quadratic(family, monkeypatch):
    run_node, calls = Importer.run_node, []
    monkeypatch.setattr(Importer, "run_node", lambda *args: calls.append(1) or run_node(*args))

    def work(depth):
        calls.clear()
        emx_cgen.compile(model_of(nest(depth, *family)))
        return len(calls)

    assert work(10) < 5 * work(5)
