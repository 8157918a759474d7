"""Extents that follow from others are computed once, so the C grows with the model and no faster."""

import numpy as np
import pytest
from c_support import SANITIZERS, run_main, write_model
from onnx import helper
from support import assert_close, assert_matches_onnxruntime, floats, make_model, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import UnsupportedError

WEIGHTS = {
    "k": np.float32([[[0.25, 0.5, 0.25]]]),
    **{name: np.array(value) for name, value in {"one": [1], "last": [-1], "axis": [2], "far": [2**62]}.items()},
    "pads": np.array([0, 0, 2, 0, 0, 1]),
    "scales": np.float32([1, 1, 0.99]),
    "level": np.float32(-0.5),
    "turns": np.array(3),
}
# Each makes {y} from {x}; `#` makes a name unique.
STEPS = {
    "conv": "{y} = Conv({x}, k)",
    "pool": "{y} = MaxPool<kernel_shape = [2]>({x})",
    "slice": "{y} = Slice({x}, one, last, axis)",
    "reflect": '{y} = Pad<mode = "reflect">({x}, pads)',
    "resize": "{y} = Resize({x}, , scales)",
    "residual": "a# = Conv({x}, k)  b# = Slice({x}, one, last, axis)  {y} = Add(a#, b#)",
    "shape": "s# = Shape<start = 2>({x})  e# = Sub(s#, one)  u# = Slice({x}, one, e#, axis)  {y} = Tanh(u#)",
}
COUNTED = "flat = Reshape(x, last)  keep = Greater(flat, level)  t0 = Compress<axis = 2>(x, keep)"


def chain(step, depth, start="t0 = Identity(x)"):
    steps = [STEPS[step].format(x=f"t{n}", y=f"t{n + 1}").replace("#", str(n)) for n in range(depth)]
    return parse_model(f"g (float[1, 1, W] x) => (t{depth}) {{ {start}  {'  '.join(steps)} }}", weights=WEIGHTS)


def c_size(model):
    return len(emx_cgen.compile(model).files["model.c"])


def assert_matches_at(model, feeds, **options):
    compiled = backend.prepare(model, strict_warnings=True, semantics="onnxruntime", **options)
    for inputs in feeds:
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs))


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_a_chain_on_a_dynamic_axis_grows_linearly_and_is_right(step):
    deep = chain(step, 40)
    assert c_size(deep) < 4 * c_size(chain(step, 10))
    assert_matches_at(deep, [{"x": floats(1, 1, width)} for width in (81, 130)])


def test_a_chain_on_a_counted_axis_is_right():
    assert_matches_at(chain("residual", 30, COUNTED), [{"x": floats(1, 1, width)} for width in (120, 200)])


@pytest.mark.slow
def test_a_chain_deeper_than_pythons_stack_compiles():
    assert c_size(chain("slice", 1100)) < 1100 * 1000


def test_a_derived_extent_follows_the_state_of_a_loop():
    text = """g (float[1, 1, W] x) => (y) {
        before = Conv(x, k)
        state = Loop<body = turn (int64 i, bool go, old) => (again, new) {
            again = Identity(go)  a = Conv(old, k)  new = Conv(a, k) }>(turns, , before)
        y = Conv(state, k) }"""
    assert_matches_at(parse_model(text, weights=WEIGHTS), [{"x": floats(1, 1, width)} for width in (17, 30)])


def test_a_derived_extent_of_one_branch_is_computed_again_after_it():
    text = f"""g (float[1, 1, W] x, bool c) => (y, z) {{ {COUNTED}
        y = If<then_branch = a () => (u) {{ u = Conv(t0, k) }}, else_branch = b () => (v) {{ v = Neg(t0) }}>(c)
        z = Conv(t0, k) }}"""
    feeds = [{"x": floats(1, 1, 20), "c": np.array(c)} for c in (True, False)]
    assert_matches_at(parse_model(text, weights=WEIGHTS), feeds)


def test_an_extent_that_doubles_without_end_is_refused():
    steps = "  ".join(f"t{n + 1} = Concat<axis = 0>(t{n}, t{n})" for n in range(300))
    with pytest.raises(UnsupportedError, match="past the limit"):
        emx_cgen.compile(parse_model(f"g (float[N] t0) => (t300) {{ {steps} }}"))


def test_twenty_dynamic_axes():
    """At the size by which passes compare tensors, their product is past every limit."""
    names = ", ".join(f"d{axis}" for axis in range(20))
    model = parse_model(f"g (float[{names}] x) => (y) {{ y = Softmax(x) }}")
    assert_matches_at(model, [{"x": floats(2, *[1] * 17, 2, 3)}], target="generic")


@pytest.mark.slow
def test_twelve_padded_dynamic_axes():
    names = ", ".join(f"d{axis}" for axis in range(12))
    model = parse_model(
        f"g (float[{names}] x) => (y) {{ p = Pad(x, pads)  y = Softmax(p) }}", 21, {"pads": [1, 0] * 12}
    )
    assert c_size(model) < 100_000
    assert_matches_at(model, [{"x": floats(*[1] * 10, 2, 3)}])


def split_and_joined(parts, dims):
    pieces, results = ([f"{name}{n}" for n in range(parts)] for name in "pq")
    nodes = [helper.make_node("Split", ["x"], pieces, axis=1, num_outputs=parts)]
    nodes += [helper.make_node("Softmax", [piece], [result]) for piece, result in zip(pieces, results)]
    nodes += [helper.make_node("Sum", results, ["y"])]
    return make_model(nodes, {"x": floats(3, 2 * parts)}, dims={"x": dims})


@pytest.mark.slow
@pytest.mark.parametrize("dims", [["B", 80], ["B", "W"]], ids=str)
def test_a_wide_split(dims):
    assert_matches_at(split_and_joined(40, dims), [{"x": floats(batch, 80)} for batch in (1, 3)])


@pytest.mark.slow
@pytest.mark.parametrize("batch", [3, "B"])
def test_hundreds_of_tensors_that_are_live_at_once_do_not_overlap(batch):
    names = [f"t{n}" for n in range(300)]
    nodes = [helper.make_node("Softmax", [a], [b], axis=n % 2) for n, (a, b) in enumerate(zip(["x", *names], names))]
    nodes += [helper.make_node("Mul", [a, b], [f"p{a}"]) for a, b in zip(names, reversed(names))]
    nodes += [helper.make_node("Sum", [f"p{name}" for name in names], ["y"])]
    inputs = {"x": floats(3, 5)}
    assert_matches_at(make_model(nodes, inputs, dims={"x": [batch, 5]}), [inputs])


def test_many_dimensions_grow_linearly(tmp_path):
    def joined(count):
        inputs = {f"x{n}": floats(n % 3) for n in range(count)}
        nodes = [helper.make_node("Concat", list(inputs), ["y"], axis=0)]
        return make_model(nodes, inputs, dims={name: [f"d{name}"] for name in inputs}), inputs

    assert c_size(joined(400)[0]) < 12 * c_size(joined(40)[0])
    model, inputs = joined(40)
    assert_matches_at(model, [inputs])
    write_model(tmp_path, model)
    dims = ", ".join(["2"] * 40)
    run_main(tmp_path, f'#include "model.c"\nint main(void) {{ EXPECT(MODEL_Y_ELEMENTS({dims}) == 80); return 0; }}')


def test_the_header_sizes_the_output_of_a_deep_chain(tmp_path):
    write_model(tmp_path, chain("conv", 22), model_name="deep")
    write_model(tmp_path, chain("slice", 30), model_name="cut")
    source = """#include "deep.h"
#include "cut.h"
static float y[DEEP_T22_ELEMENTS(50)];
int main(void) {
    EXPECT(sizeof y == 6 * sizeof y[0]);
    EXPECT(CUT_T30_ELEMENTS(100) == 40 && CUT_T30_ELEMENTS(7) == 0 && CUT_T30_ELEMENTS(-1) == 0);
    return 0;
}"""
    run_main(tmp_path, source, "deep.c", "cut.c")


def test_the_bounds_in_the_prototype_do_not_overflow(tmp_path):
    text = """g (float[N, M] x) => (y, z) {
        m = Shape<start = 1>(x)  p = Mul(m, big)  e = Div(p, other)  y = Slice(x, zero, e, one)
        flat = Reshape(x, last)  z = Unsqueeze(flat, zero) }"""
    weights = {"big": [1_000_000], "other": [3_000_007], "zero": [0], "one": [1], "last": [-1]}
    write_model(tmp_path, parse_model(text, weights=weights))
    source = """#include "model.c"
static float x[3000], y[MODEL_Y_ELEMENTS(1, 3000)], z[3000];
int main(void) {
    EXPECT(sizeof y == 999 * sizeof y[0]);
    EXPECT(model(1, 3000, (void *)x, (void *)y, (void *)z) == MODEL_OK);
    for (volatile int huge = 500000000; huge > 0; huge = 0) {
        EXPECT(model(huge, huge, (void *)x, (void *)y, (void *)z) == MODEL_CAPACITY_EXCEEDED);
    }
    return 0;
}"""
    run_main(tmp_path, source, *SANITIZERS)


@pytest.mark.parametrize("target", ["generic", "native"])
def test_the_parts_of_a_wide_split_share_a_function(target):
    pieces, results = (", ".join(f"{name}{n}" for n in range(30)) for name in "pq")
    nodes = " ".join(f"q{n} = Softmax(p{n})" for n in range(30))
    model = parse_model(
        f"""g (float[B, 150] x) => (y) {{
            {pieces} = Split<axis = 1, num_outputs = 30>(x)  {nodes}  y = Concat<axis = 1>({results}) }}"""
    )
    assert emx_cgen.compile(model, target=target).files["model.c"].count("EMX_LAYER void") < 20
    assert_matches_onnxruntime(model, {"x": floats(3, 150)}, target=target, sanitize=True)
