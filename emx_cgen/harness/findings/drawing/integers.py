"""Integer arithmetic that may wrap, on positions, extents and data. Its result serves as an index or as a shape."""

from random import Random
from typing import Any

import numpy as np
from onnx import helper

from emx_cgen.harness.findings.drawing.growing import Drawn, Guide
from emx_cgen.harness.findings.drawing.models import floats, parse_model

SMALL = (1, 2, 3, 5, 7, 16, 100, 127)
LARGE = (1000, 46341, 65536, 1000003, 2**29, 2**30 + 3, 2**31 - 1, 2**31, 2**32 + 5, 3000000019, 2**61 + 1, 2**63 - 1)
DETOURS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
# {x} is the latest value, {y} any value or a constant, {c} a constant, {d} a divisor, {T} their type and {U} another.
# `#` makes a name unique. Each defines `r#`.
STEPS = (
    *["r# = Mul({x}, {c})"] * 4,
    *(f"r# = {op}({{x}}, {{y}})" for op in ("Add", "Add", "Sub", "Mul", "Min", "Max", "BitwiseAnd", "BitwiseXor")),
    *(f"r# = {op}({{x}}, {{d}})" for op in ("Div", "Div", "Div", "Mod", "Mod")),
    *(f"r# = {op}({{x}})" for op in ("Neg", "Abs", "Sign")),
    "r# = Sub({y}, {x})",
    "t# = Mul({x}, {d})  r# = Div(t#, {d})",
    "t# = Mul({x}, {d})  r# = Mod(t#, {d})",
    "t# = Add({x}, {c})  u# = Greater(t#, {x})  r# = Where(u#, {x}, {y})",
    "t# = Less({x}, {y})  r# = Where(t#, {c}, {x})",
    *["t# = Cast<to = {U}>({x})  r# = Cast<to = {T}>(t#)"] * 2,
    "t# = Cast<to = 12>({x})  u# = Mul(t#, t#)  v# = Sub(t#, u#)  r# = Cast<to = {T}>(v#)",
    't# = Cast<to = 13>({x})  u# = BitShift<direction = "RIGHT">(t#, three)  r# = Cast<to = {T}>(u#)',
    # onnxruntime takes the remainder of int64 in floats.
    "t# = Cast<to = 6>({x})  u# = Mod<fmod = 1>(t#, eleven)  r# = Cast<to = {T}>(u#)",
)
# `i` is the result modulo 7, `wide` the same in int64, and `m` the result modulo the dynamic extent.
INDEX_USES = (
    "y = Gather(table, i)",
    "y = Gather(x, m)",
    "y = GatherElements(table, i)",
    "j = Unsqueeze(wide, one)  y = GatherND(table, j)",
    "j = Sub(i, seven)  y = Gather(table, j)",
    "t = Gather(table, i)  u = Gather(x, m)  y = Mul(t, u)",
    't = Gather(x, m)  y = ScatterElements<reduction = "max">(table, i, t)',
    "pair = Slice(table, zero, two)  depth = Cast<to = 7>(seven)  y = OneHot(wide, depth, pair)",
    "y = Identity(r)",
)
SHAPE_USES = (
    "j = Cast<to = 7>(r)  y = Slice(x, zero, j)",
    "j = Cast<to = 7>(r)  y = Slice(x, j, end)",
    "y = Slice(x, i, r)",
    "j = Cast<to = 7>(m)  y = Slice(x, j, end)",
    "y = Tile(table, wide)",
    "y = Gather(x, m)",
    "j = Concat<axis = 0>(wide, one)  y = Pad(x, j)",
    "j = Concat<axis = 0>(wide, one)  y = Expand(table, j)",
)
WEIGHTS = {
    "table": floats(7),
    **{name: np.array([value]) for name, value in {"zero": 0, "one": 1, "two": 2, "end": 2**62}.items()},
    "three": np.uint64(3),
    "eleven": np.int32(11),
}


def index_arithmetic(chance: Random, guide: Guide) -> Drawn:
    dtype: Any = chance.choice([np.int32, np.int64])
    is_shape = chance.random() < 0.4
    weights, code = {**WEIGHTS, "seven": dtype(7)}, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def constant(value: int) -> str:
        weights[name := f"c{len(weights)}"] = dtype(value)
        return name

    def number(may_be_negative: float) -> str:
        size = chance.choice([n for n in chance.choice([SMALL, LARGE]) if 1 < n <= np.iinfo(dtype).max])
        return constant(-size if chance.random() < may_be_negative else size)

    lines = [f"shape = Shape(x)  n = Cast<to = {code}>(shape)  count = Squeeze(n)"]
    if not is_shape:
        limit = chance.choice(["count", "count", constant(20), constant(4097)])
        lines.append(f"positions = Range({constant(chance.choice([0, 0, -3]))}, {limit}, {constant(1)})")
    values = [*["k"] * (chance.random() < 0.25), "n", *["positions"] * (not is_shape)]
    for step in range(chance.randint(1, 5)):
        other = helper.np_dtype_to_tensor_dtype(np.dtype(chance.choice(DETOURS)))
        operands = {"x": values[-1], "y": chance.choice([*values, number(0.3)]), "c": number(0.2), "d": number(0.1)}
        lines.append(chance.choice(STEPS).format(**operands, T=code, U=other).replace("#", str(step)))
        values.append(f"r{step}")
    lines.append(f"r = Identity({values[-1]})  i = Mod(r, seven)  m = Mod(r, n)  wide = Cast<to = 7>(i)")
    body = "\n".join([*lines, chance.choice(SHAPE_USES if is_shape else INDEX_USES)])
    outputs = chance.choice(["y", "y", "y, r"])
    model = parse_model(f"g (float[N] x, {dtype.__name__}[1] k) => ({outputs}) {{ {body} }}", weights=weights)
    data = (0, 3, -5, np.iinfo(dtype).max, np.iinfo(dtype).min, 2**30)
    feeds = [{"x": floats(n), "k": np.array([chance.choice(data)], dtype)} for n in (1, 6, 3000, 70001)]
    return Drawn.of(model, feeds, may_refuse="CAPACITY_EXCEEDED" * is_shape)
