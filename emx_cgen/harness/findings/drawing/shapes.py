"""Random arithmetic on dynamic extents and on data, fed to the operators that take a shape, an offset or a count.

Each model runs at many sizes, 0 among them.
"""

import itertools
from random import Random

import numpy as np

from emx_cgen.harness.findings.drawing.growing import Drawn, Guide
from emx_cgen.harness.findings.drawing.models import floats, parse_model

CONSTANTS = {
    **{f"c{value}".replace("-", "m"): np.array([value]) for value in (-3, -2, -1, 0, 1, 2, 3, 4, 7, 20)},
    **{f"f{tenths}": np.array([tenths / 10], np.float32) for tenths in (5, 7, 15)},
    "table": floats(24),
}
# {0} and {1} are numbers, {d} is one that is not 0, {f} a float; `#` makes a name unique. Each defines `r#`.
STEPS = (
    *(f"r# = {op}({{0}}, {{1}})" for op in ("Add", "Add", "Sub", "Sub", "Mul", "Min", "Max")),
    *(f"r# = {op}({{0}}, {{d}})" for op in ("Div", "Div", "Mod", "Mod<fmod = 1>")),
    *(f"r# = {op}({{0}})" for op in ("Neg", "Abs", "Sign")),
    "p# = Max({1}, c1)  r# = Div({0}, p#)",
    "p# = Max({1}, c1)  r# = Mod({0}, p#)",
    *(f"t# = {op}({{0}}, {{1}})  r# = Where(t#, {{d}}, {{0}})" for op in ("Less", "Equal", "GreaterOrEqual")),
    "t# = Greater({0}, {1})  r# = Cast<to = 7>(t#)",
    *(f"t# = Cast<to = {to}>({{0}})  r# = Cast<to = 7>(t#)" for to in (2, 6)),
    *(
        f"a# = Cast<to = 1>({{0}})  b# = Mul(a#, {{f}})  t# = {op}(b#)  r# = Cast<to = 7>(t#)"
        for op in ("Floor", "Ceil", "Identity")
    ),
    *(f"t# = Concat<axis = 0>({{0}}, {{1}})  r# = Reduce{op}(t#)" for op in ("Prod", "Sum", "Max")),
    "t# = Slice(x, {0}, {1}, c1)  r# = Shape<start = 1>(t#)",
)
# `a` and `b` are any numbers, `p` and `q` the same held between 0 and 7.
USES = (
    "y = Slice(x, a, b, c1)",
    "y = Slice(x, a, b, c0, c2)",
    "y = Slice(x, a, b, c1, cm1)",
    "y = Slice(table, a, b, c0, cm2)",
    "s = Add(p, c1)  y = Slice(x, a, b, c1, s)",
    "i = Squeeze(p)  j = Squeeze(q)  s = Squeeze(c2)  y = Range(i, j, s)",
    "i = Squeeze(p)  j = Squeeze(q)  s = Squeeze(cm1)  r = Range(i, j, s)  y = Gather(table, r)",
    "y = Gather<axis = 1>(x, a)",
    "y = Gather(table, a)",
    "s = Concat<axis = 0>(p, q)  y = Tile(x, s)",
    "s = Concat<axis = 0>(p, q)  y = ConstantOfShape<value = float[1] {2}>(s)",
    "s = Concat<axis = 0>(p, c1, c1)  y = Expand(x, s)",
    "s = Concat<axis = 0>(p, c0, c1, q)  y = Pad(x, s)",
    's = Concat<axis = 0>(c0, p, c0, q)  y = Pad<mode = "edge">(x, s)',
    "n = Max(p, c1)  s = Concat<axis = 0>(n, cm1)  t = Reshape(x, s)  y = Transpose(t)",
    "rest = Sub(w, p)  s = Concat<axis = 0>(p, rest)  y, z = Split<axis = 1>(x, s)",
    "y, z = TopK(x, p)",
    "n = Min(a, c3)  m = Max(n, cm2)  s = Concat<axis = 0>(c0, m, c1, q)  y = Pad(x, s)",
    's = Concat<axis = 0>(c0, p, c0, q)  y = Pad<mode = "wrap">(x, s)',
    "n = Add(p, c1)  m = Add(q, c1)  s = Concat<axis = 0>(n, m)  y = Resize(x, , , s)",
    'n = Add(p, c1)  s = Concat<axis = 0>(h, n)  y = Resize<mode = "linear">(x, , , s)',
    "n = Add(p, c1)  m = Add(q, c1)  s = Concat<axis = 0>(n, m)  y = CenterCropPad(x, s)",
    "n = Add(p, c1)  pair = Slice(table, c0, c2)  y = OneHot(a, n, pair)",
    "t = Slice(x, a, b, c1)  u = Transpose(t)  y = MatMul(t, u)",
    "t = Slice(x, a, b, c0)  y = Softmax<axis = 0>(t)",
    "t = Slice(x, a, b, c1)  u = Unsqueeze(t, c0)  y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 0]>(u)",
    "t = Greater(x, f5)  u = NonZero(t)  y = Slice(u, a, b, c1)",
    """t = Less(a, b)  y = If<then_branch = one () => (u) { u = Slice(x, a, b, c1) },
        else_branch = other () => (v) { v = Slice(x, b, a, c0) }>(t)""",
    """n = Squeeze(p)  y = Loop<body = turn (int64 i, bool go, u) => (again, v) {
        again = Identity(go)  v = Mul(u, f15) }>(n, , x)""",
    "i = Squeeze(a)  y = Trilu(x, i)",
    "t = Slice(x, a, b, c1)  u = Concat<axis = 1>(t, x)  y = ReduceSum(u, c1)",
)


def shape_arithmetic(chance: Random, guide: Guide) -> Drawn:
    lines, numbers = ["h = Shape<end = 1>(x)  w = Shape<start = 1>(x)"], ["h", "w", *["k"] * (chance.random() < 0.3)]
    small = [name for name in CONSTANTS if name.startswith("c")]
    for step in range(chance.randint(1, 6)):
        operands = [chance.choice(numbers[-2:]), chance.choice(chance.choice([numbers, small]))]
        chance.shuffle(operands)
        divisor, factor = chance.choice(["cm2", "c2", "c3", "c4"]), chance.choice(["f5", "f7", "f15"])
        lines.append(chance.choice(STEPS).format(*operands, d=divisor, f=factor).replace("#", str(step)))
        numbers.append(f"r{step}")
    a, b = chance.sample([numbers[-1], chance.choice(numbers + small)], 2)
    lines.append(f"a = Identity({a})  b = Identity({b})  p = Clip(a, least, most)  q = Clip(b, least, most)")
    body = "\n".join([*lines, chance.choice(USES)])
    weights = {**CONSTANTS, "least": np.int64(0), "most": np.int64(7)}
    model = parse_model(f"g (float[H, W] x, int64[1] k) => (y, a) {{ {body} }}", weights=weights)
    shapes = itertools.product((0, 1, 2, 5), (0, 1, 2, 3, 6, 11))
    feeds = [{"x": floats(*shape), "k": np.array([chance.randint(-4, 9)])} for shape in shapes]
    return Drawn.of(model, feeds, rtol=1e-4, atol=1e-5, largest=1e6)
