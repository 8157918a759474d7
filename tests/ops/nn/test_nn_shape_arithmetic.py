"""Shape arithmetic as exporters write it. It must become expressions of the dimensions, which need no stated bound."""

import re

import numpy as np
import pytest
from nn_support import f32, i64
from support import assert_close, floats, parse_model, run_onnxruntime

import emx_cgen
from emx_cgen import backend

PRELUDE = """
    shape = Shape(x)
    h = Gather(shape, two)
    w = Gather(shape, three)
    hs = Unsqueeze(h, l0)
    ws = Unsqueeze(w, l0)
    lead = Slice(shape, l0, l2)
"""
CONSTANTS = {
    **{name: np.int64(value) for value, name in enumerate(("zero", "one", "two", "three"))},
    **{f"l{value}": i64(value) for value in range(5)},
    "hundred": i64(100),
    "last": i64(-1),
    "lowest": i64(-(2**63) + 1),
    "highest": i64(2**63 - 1),
    "pairs": i64(-1, 2),
    "ratio": f32(1.5),
    "table": floats(64),
}
CHAINS = {
    "past plus one": "n = Add(w, one)  r = Range(w, n, one)  y = Gather(table, r)",
    "positions": "n = Add(w, h)  r = Range(h, n, one)  p = Gather(table, r)  y = Add(x, p)",
    "table cut to length": "p = Slice(table, l0, ws)  y = Mul(x, p)",
    "halves": "a = Div(hs, l2)  b = Sub(hs, a)  s = Concat<axis = 0>(a, b)  y, z = Split<axis = 2>(x, s)",
    "chunk": "up = Add(ws, l1)  half = Div(up, l2)  y = Slice(x, half, ws, l3)",
    "to the end": "both = Concat<axis = 3>(x, x)  rest = Slice(both, l1, highest, l3)  y = Relu(rest)",
    "product": "n = ReduceProd(lead)  m = Mul(hs, ws)  s = Concat<axis = 0>(n, m)  y = Reshape(x, s)",
    "size": "n = Size(x)  m = Div(n, w)  ms = Unsqueeze(m, l0)  s = Concat<axis = 0>(last, ms)  y = Reshape(x, s)",
    "doubled": "a = Mul(hs, l2)  b = Mul(ws, l2)  s = Concat<axis = 0>(lead, a, b)  y = Resize(x, , , s)",
    "scaled in floats": """
        hw = Slice(shape, l2, l4)  real = Cast<to = 1>(hw)  scaled = Mul(real, ratio)  whole = Floor(scaled)
        sizes = Cast<to = 7>(whole)  s = Concat<axis = 0>(lead, sizes)  y = Resize<mode = "linear">(x, , , s)""",
    "expand with -1": """
        wanted = Concat<axis = 0>(hs, last, last, last, ws)  rank = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)  keep = Mul(ones, last)  same = Equal(wanted, keep)
        s = Where(same, ones, wanted)  y = Expand(x, s)""",
    "pad to a multiple": """
        over = Mod(ws, l4)  short = Sub(l4, over)  missing = Mod(short, l4)  given = Concat<axis = 0>(l0, missing)
        count = Shape(given)  eight = Mul(l4, l2)  others = Sub(eight, count)
        zeros = ConstantOfShape<value = int64[1] {0}>(others)  all = Concat<axis = 0>(given, zeros)
        rows = Reshape(all, pairs)  flipped = Slice(rows, last, lowest, l0, last)  sides = Transpose(flipped)
        pads = Reshape(sides, last)  wide = Pad(x, pads)  s = Concat<axis = 0>(lead, hs, last, l4)
        y = Reshape(wide, s)""",
    "range from NonZero": """
        ones = ConstantOfShape<value = int64[1] {1}>(ws)  found = NonZero(ones)  r = Squeeze(found, l0)
        p = Gather(table, r)  y = Add(x, p)""",
    "windows that fit": "room = Sub(ws, l3)  steps = Div(room, l2)  n = Add(steps, l1)  y = Slice(x, l0, n, l3)",
    "scaled plus one": """
        real = Cast<to = 1>(ws)  scaled = Div(real, ratio)  whole = Cast<to = 7>(scaled)  n = Add(whole, l1)
        y = Slice(x, l0, n, l3)""",
    "wrapped in a byte": """
        many = Mul(ws, hundred)  byte = Cast<to = 2>(many)  n = Cast<to = 7>(byte)  y = Slice(table, l0, n)""",
    "negative divisor": "back = Div(ws, last)  n = Add(back, l4)  y = Slice(x, l0, n, l3)",
    "through int32": """
        narrow = Cast<to = 6>(shape)  tail = Slice(narrow, l2, l4)  least = ReduceMin(tail)  side = Cast<to = 7>(least)
        s = Concat<axis = 0>(l1, l1, l1, side)  y = Tile(x, s)""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_folds_and_serves_every_size(name):
    model = parse_model(f"g (float[N, 2, H, W] x) => (y) {{ {PRELUDE} {CHAINS[name]} }}", weights=CONSTANTS)
    compilation = emx_cgen.compile(model)
    assert not compilation.report.warnings
    assert not re.search(r"int64_t \*const", compilation.files["model.c"]) or "Gather(table" in CHAINS[name]
    compiled = backend.prepare(model, strict_warnings=True)
    for shape in ((1, 2, 4, 8), (3, 2, 5, 3), (2, 2, 2, 1)):
        inputs = {"x": floats(*shape)}
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs))


def test_scales_of_dynamic_length_ask_for_it_to_be_pinned():
    model = parse_model("g (float[1,1,2,2] x, float[N] s) => (y) { y = Resize(x, , s) }")
    with pytest.raises(emx_cgen.CompileError, match="pin it with --input-dim"):
        emx_cgen.compile(model)
