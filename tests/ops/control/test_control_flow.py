"""If, Loop, Scan, sequences and optionals, against onnxruntime and under sanitizers."""

import numpy as np
import pytest
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import InvalidModelError, RunError, StatusError, UnsupportedError
from emx_cgen.ir import Status

WEIGHTS = {"zero": 0, "one": 1, "last": -1, "zeros": [0], "ones": [1], "half": np.float32(0.5), "yes": True}


def model_of(text, opset=21):
    return parse_model(text, opset, WEIGHTS)


def feed(**values):
    return {name: v if v is None or isinstance(v, list) else np.asarray(v) for name, v in values.items()}


def check(text, *feeds, opset=21, **options):
    model = model_of(text, opset)
    for extra in ({"sanitize": True}, {"optimize": False}):
        prepared = backend.prepare(model, strict_warnings=True, **extra, **options)
        for inputs in feeds:
            assert_close(list(prepared.run(inputs)), run_onnxruntime(model, inputs))


def status_of(text, inputs, **options):
    with pytest.raises(StatusError) as raised:
        backend.prepare(model_of(text), **options).run(inputs)
    return raised.value.status


def test_branches_differ_in_extents_and_kinds():
    text = """g (bool c, float[N,3] x) => (float[?,?] y, seq(float[]) s, optional(float[?,3]) o) {
        t, s, o = If (c) <
            then_branch = a () => (float[?,?] p, seq(float[]) q, optional(float[?,3]) r) {
                p = Transpose(x) q = SequenceConstruct(x, p) r = Optional(x) },
            else_branch = b () => (float[?,?] p, seq(float[]) q, optional(float[?,3]) r) {
                p = Concat<axis=0>(x, x) q = SequenceEmpty() r = Optional<type=float[?,3]>() }>
        y = Relu(t) }"""
    check(text, *(feed(c=c, x=floats(n, 3)) for c in (True, False) for n in (0, 2, 5)))


def test_branches_differ_in_rank():
    text = """g (bool c, float[3] x) => (float[2,3] y) {
        t = If (c) <then_branch = a () => (p) { p = Unsqueeze(x, zeros) }, else_branch = b () => (p) { p = Neg(x) }>
        u = Exp(t)
        base = Constant<value = float[2,1] {1, 2}>()
        y = Add(u, base) }"""
    check(text, feed(c=True, x=floats(3)), feed(c=False, x=floats(3)))


def test_invalid_branch_fails_only_when_taken():
    text = """g (bool c, float[2,3] x) => (float[2,3] y) {
        y = If (c) <then_branch = a () => (p) { p = MatMul(x, x) }, else_branch = b () => (p) { p = Neg(x) }> }"""
    x = floats(2, 3)
    assert_close(list(backend.prepare(model_of(text), strict_warnings=True).run(feed(c=False, x=x))), [-x])
    assert status_of(text, feed(c=True, x=x)) == Status.SHAPE_MISMATCH


def test_state_is_assigned_all_at_once():
    text = """g (int64 m, float[N] a, float[M] b) => (float[?] y, float[?] z, float[?] w) {
        y, z, w = Loop (m, yes, a, b) <body = f (int64 i, bool c, float[?] p, float[?] q) => (bool d, u, v, s) {
            d = Identity(c) u = Identity(q) v = Add(p, half) s = ReduceSum<keepdims=0>(p) }> }"""
    check(text, *(feed(m=m, a=floats(2), b=floats(5)) for m in (1, 2, 7)))


GROWING = """g (int64 m, float[N,2] x) => (float[?,2] y, float[?,2] z) {
    y, z = Loop (m, yes, x, x) <body = f (int64 i, bool c, float[?,2] p, float[?,2] q) => (bool d, u, v) {
        d = Identity(c) row = ReduceSum(p, zeros) u = Concat<axis=0>(p, row) v = Concat<axis=0>(q, q) }> }"""


def test_state_grows():
    check(GROWING, *(feed(m=m, x=floats(n, 2)) for m, n in ((-1, 1), (0, 3), (3, 1), (5, 2))))


def test_stated_bound_holds():
    assert status_of(GROWING, feed(m=9, x=floats(1, 2)), max_extent=8, sanitize=True) == Status.CAPACITY_EXCEEDED
    assert status_of(GROWING, feed(m=1, x=floats(5, 2)), input_dims=["N<=4"]) == Status.CAPACITY_EXCEEDED


def test_while_loop_with_data_dependent_state():
    text = """g (float[6] x) => (float[?] y, int64[?] sizes) {
        y, sizes = Loop ("", yes, x) <body = f (int64 i, bool c, float[?] p) => (bool d, u, n) {
            least = ReduceMin(p) keep = Greater(p, least) u = Compress(p, keep) n = Size(u) d = Greater(n, one) }> }"""
    check(text, feed(x=floats(6)), feed(x=np.float32([1, 1, 2, 2, 3, 3])))


def test_nested_loops_capture_outer_values():
    text = """g (float[N,4] x, float[4,4] w) => (float[4] y, float[?,4] z) {
        shape = Shape(x) n = Gather(shape, zero) start = ReduceSum<keepdims=0>(w, zeros)
        y, z = Loop (n, yes, start) <body = f (int64 i, bool c, float[4] h) => (bool d, next, shown) {
            d = Identity(c) row = Gather(x, i)
            next = Loop (i, yes, h) <body = k (int64 j, bool e, float[4] s) => (bool e2, t) {
                e2 = Identity(e) early = Less(j, one)
                t = If (early) <
                    then_branch = a () => (p) { p = Add(s, row) },
                    else_branch = b () => (p) { m = MatMul(s, w) p = Tanh(m) }> }>
            shown = Mul(h, next) }> }"""
    check(text, *(feed(x=floats(n, 4), w=floats(4, 4)) for n in (1, 5)))


def test_attention_over_a_growing_cache():
    text = """g (float[2,P,4] k, float[T,2,1,4] xs) => (float[2,?,4] y, float[?,2,1,4] z) {
        s = Shape(xs) n = Gather(s, zero)
        y, z = Loop (n, yes, k) <body = f (int64 i, bool c, float[2,?,4] p) => (bool d, u, v) {
            d = Identity(c) q = Gather(xs, i) u = Concat<axis=1>(p, q) t = Transpose<perm=[0,2,1]>(u)
            a = MatMul(q, t) w = Softmax(a) v = MatMul(w, u) }> }"""
    check(text, *(feed(k=floats(2, p, 4), xs=floats(n, 2, 1, 4)) for p, n in ((0, 3), (5, 20))))


def test_body_ends_a_loop_without_condition_only_for_onnxruntime():
    text = """g (int64 m, float x) => (float y) {
        y = Loop (m, "", x) <body = f (int64 i, bool c, float p) => (bool d, q) { d = Less(i, one) q = Add(p, p) }> }"""
    inputs = feed(m=4, x=np.float32(1))
    check(text, inputs, semantics="onnxruntime")
    assert backend.prepare(model_of(text)).run(inputs)[0] == 16


def test_scan_axes_and_directions():
    text = """g (float[2] s, float[2,T] a, float[T,2] b) => (float[2] y, float[2,T] u, float[T,2] v) {
        y, u, v = Scan (s, a, b) <num_scan_inputs=2, scan_input_axes=[-1,0], scan_input_directions=[1,0],
            scan_output_axes=[1,0], scan_output_directions=[0,1],
            body = f (float[2] h, float[2] p, float[2] q) => (float[2] n, float[2] o1, float[2] o2) {
                m = Mul(h, p) n = Add(m, q) o1 = Identity(n) o2 = Neg(h) }> }"""
    check(text, *(feed(s=floats(2), a=floats(2, t), b=floats(t, 2)) for t in (1, 4)))


def test_scan_8_with_lengths():
    text = """g (int64[3] n, float[3,2] s, float[3,4,2] x) => (float[3,2] y, float[3,4,2] z) {
        y, z = Scan (n, s, x) <num_scan_inputs=1, directions=[1],
            body = f (float[2] h, float[2] p) => (float[2] a, float[2] b) { a = Sub(p, h) b = Identity(a) }> }"""
    inputs = feed(n=np.array([4, 1, 3]), s=floats(3, 2), x=floats(3, 4, 2))
    check(text, inputs, opset=8)
    with pytest.raises(StatusError):
        backend.prepare(model_of(text, 8), sanitize=True).run({**inputs, "n": np.array([5, 1, 1])})


def test_sequence_grows_under_a_condition():
    text = """g (float[5,2] x, int64 m) => (seq(float[]) s, float[?,2] y) {
        e = SequenceEmpty()
        s = Loop (m, yes, e) <body = f (int64 i, bool c, seq(float[]) p) => (bool d, seq(float[]) q) {
            d = Identity(c) end = Add(i, ones) part = Slice(x, zeros, end) skip = Equal(i, one)
            q = If (skip) <then_branch = a () => (seq(float[]) r) { r = Identity(p) },
                           else_branch = b () => (seq(float[]) r) { r = SequenceInsert(p, part, zero) }> }>
        y = ConcatFromSequence<axis=0>(s) }"""
    check(text, *(feed(x=floats(5, 2), m=m) for m in (1, 4, 40)))


EDITS = """g (seq(float[?,2]) s, float[3,2] x, int64 p) => (seq(float[]) a, seq(float[]) b, float[?,2] c, int64 n,
    seq(float[]) d, float[?,2] e, seq(float[]) m) {
    a = SequenceInsert(s, x, p) b = SequenceErase(s, p) c = SequenceAt(s, p) n = SequenceLength(a)
    d = SequenceErase(a) e = ConcatFromSequence<axis=-2>(a)
    m = SequenceMap (s, x) <body = f (float[?,2] u, float[3,2] v) => (float[?,3] w) { w = Gemm<transB=1>(u, v) }> }"""


def test_sequence_operators_at_run_time_positions():
    items = [floats(4, 2), floats(0, 2), floats(1, 2)]
    check(EDITS, *(feed(s=items, x=floats(3, 2), p=p) for p in range(-3, 3)), feed(s=items[:1], x=floats(3, 2), p=0))
    for p in (3, -4, 2**62):
        assert status_of(EDITS, feed(s=items, x=floats(3, 2), p=p), sanitize=True) == Status.INDEX_OUT_OF_RANGE


def test_sequence_inputs_are_checked_and_can_be_bounded():
    prepared = backend.prepare(model_of(EDITS))
    for wrong in (floats(2, 2), [floats(2, 2).astype(np.float64)], [floats(2, 3)], [floats(2)]):
        with pytest.raises(RunError):
            prepared.run(feed(s=wrong, x=floats(3, 2), p=0))
    assert (
        "MODEL_WORKSPACE_BYTES" in emx_cgen.compile(model_of(EDITS), input_dims=["s:0<=4", "s:1<=8"]).files["model.h"]
    )


@pytest.mark.parametrize("rows", ["7", "N"])
def test_split_and_join(rows):
    text = f"""g (float[2,{rows}] x, int64 k, int64[K] sizes) => (seq(float[]) a, seq(float[]) b, seq(float[]) c,
        seq(float[]) d, seq(float[]) e, float[?,?] f, float[?,?] h, float[?,?,?] j, float[?,?] l) {{
        three = Constant<value_int=3>()
        a = SplitToSequence<axis=1, keepdims=0>(x) b = SplitToSequence<axis=-1>(x) c = SplitToSequence<axis=1>(x, three)
        d = SplitToSequence<axis=1>(x, k) e = SplitToSequence<axis=1>(x, sizes)
        f = ConcatFromSequence<axis=0>(b) h = ConcatFromSequence<axis=1>(d)
        j = ConcatFromSequence<axis=-1, new_axis=1>(b) l = SequenceAt(c, last) }}"""
    check(text, *(feed(x=floats(2, 7), k=k, sizes=np.array(sizes)) for k, sizes in ((2, [1, 2, 4]), (9, [3, 4]))))


def test_static_sequence_leaves_no_trace():
    text = """g (float[2] x, float[3,1] w) => (float[3,2] y) {
        s = SequenceConstruct(x, x) t = SequenceInsert(s, w, one) u = SequenceErase(t, zero)
        a = SequenceAt(u, zero) b = SequenceAt(u, last) y = Add(a, b) }"""
    check(text, feed(x=floats(2), w=floats(3, 1)))
    assert not emx_cgen.compile(model_of(text)).program.plan.buffers


def test_items_of_undeclared_rank():
    prepared = backend.prepare(model_of("g (seq(float[]) s) => (seq(float[]) t) { t = Identity(s) }"), sanitize=True)
    for items in ([], [floats(2, 3), np.array(1, np.float32), floats(0), floats(4)], [floats(1, 2, 1, 2, 1, 2)]):
        assert_close(prepared.run([items])[0], items)


def test_optional_input():
    text = """g (optional(float[N]) o, float[2] x) => (float[?] y, optional(float[N]) same) {
        has = OptionalHasElement(o) same = Identity(o)
        y = If (has) <then_branch = a () => (p) { p = OptionalGetElement(o) }, else_branch = b () => (p) { p = Neg(x) }>
    }"""
    check(text, feed(o=floats(5), x=floats(2)), feed(o=None, x=floats(2)))
    unguarded = "g (optional(float[2]) o) => (float[2] y) { y = OptionalGetElement(o) }"
    assert status_of(unguarded, [None]) == Status.INVALID_VALUE


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("y = SequenceAt(x, zero)", InvalidModelError, "sequence"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, one)", InvalidModelError, "out of range"),
        ("s = SequenceConstruct(x) y = SequenceInsert(s, one)", InvalidModelError, "cannot hold"),
        ("y = SplitToSequence(x, zero)", InvalidModelError, "not positive"),
        ('y = Loop("", "", x) <body = f (i, c, p) => (c, p) {}>', UnsupportedError, "never ends"),
        ("y = Loop(one, yes, x) <body = f (i, c, p) => (c) {}>", InvalidModelError, "outputs"),
        ("y = Loop(one, yes, x) <body = f (i, c, p) => (c, i) {}>", InvalidModelError, "int64"),
        ("y = Loop(one, yes, x) <body = f (i, c, p) => (c, q) { q = Unsqueeze(p, zeros) }>", UnsupportedError, "rank"),
        ("y = Scan(x) <num_scan_inputs=2, body = f (p) => (p) {}>", InvalidModelError, "num_scan_inputs"),
    ],
)
def test_refusals(nodes, error, message):
    with pytest.raises(error, match=message):
        emx_cgen.compile(model_of(f"g (float[2] x) => (y) {{ {nodes} }}"))


def test_sequence_map_over_known_items_of_different_ranks():
    text = """g (float[2,3] a, float[N] b) => (seq(float[]) y) {
        items = SequenceConstruct(a, b)
        y = SequenceMap (items, half) <body = f (float[] item, float h) => (float[] scaled) { scaled = Mul(item, h) }>
    }"""
    check(text, feed(a=floats(2, 3), b=floats(4)))


def test_sequence_map_over_nothing():
    text = """g () => (seq(float[]) y) {
        items = SequenceEmpty()
        y = SequenceMap (items) <body = f (float[] item) => (float[] negated) { negated = Neg(item) }>
    }"""
    check(text, {})


def test_an_item_of_open_rank_is_held_to_the_declared_one():
    text = "g (seq(float[]) s, int64 at) => (float[?,?] y) { y = SequenceAt(s, at) }"
    items = [floats(3), floats(2, 4), floats(1, 2, 2), np.ones((), np.float32)]
    check(text, feed(s=items, at=1))
    for at in (0, 2, 3):
        assert status_of(text, feed(s=items, at=at)) == Status.SHAPE_MISMATCH


def test_an_output_takes_the_branch_of_its_declared_rank():
    text = """g (bool c, float[3] x) => (float[1,3] y) {
        y = If (c) <
            then_branch = a () => (float[] p) { p = Neg(x) },
            else_branch = b () => (float[] q) { q = Unsqueeze(x, zeros) }>
    }"""
    check(text, feed(c=False, x=floats(3)))
    assert status_of(text, feed(c=True, x=floats(3))) == Status.SHAPE_MISMATCH


def test_max_extent_bounds_what_a_loop_that_may_stop_gathers():
    text = """g (int64 stop) => (int64[?] y) {
        many = Constant <value_int = 1000000> ()
        y = Loop (many, yes) <
            body = f (int64 i, bool c) => (bool more, int64 seen) { more = Less(i, stop) seen = Identity(i) }>
    }"""
    check(text, feed(stop=3), max_extent=4)
    assert status_of(text, feed(stop=4), max_extent=4) == Status.CAPACITY_EXCEEDED
    assert emx_cgen.compile(model_of(text), max_extent=4).report.workspace_bytes < 1000


@pytest.mark.slow
def test_a_trip_count_past_the_limit_of_indices_gives_a_status_and_not_fewer_trips():
    text = """g (int64 trips, int64 stop) => (int64 y) {
        y = Loop (trips, yes, zero) <
            body = f (int64 i, bool c, int64 n) => (bool more, int64 m) { m = Add(n, one) more = Less(m, stop) }>
    }"""
    check(text, feed(trips=2**40, stop=5))
    assert status_of(text, feed(trips=2**29 + 3, stop=2**40)) == Status.CAPACITY_EXCEEDED


def test_an_output_that_is_always_absent():
    model = parse_model("g (float[2] x) => (y, z) { y = Optional<type = float[2]>() z = Neg(x) }")
    assert run_compiled(model, [floats(2)])[0] is None
    assert emx_cgen.load(model).run([floats(2)])[0] is None
