"""Scales, shifts and steps after a product of small whole numbers, which is exact in any order."""

from random import Random
from typing import Any

import numpy as np

from emx_cgen.harness.findings.drawing.growing import Drawn, Guide
from emx_cgen.harness.findings.drawing.models import parse_model

# The nodes that make `p` from `x` and `w`; the shapes of those two, and of a constant for each channel.
PRODUCTS: tuple[Any, ...] = (
    ("p = MatMul(x, w)", (40, 5), (5, 9), (9,)),
    ("p = MatMul(w, x)", (6, 33), (4, 6), (4, 1)),
    ("p = Gemm<transB = 1, alpha = 0.5>(x, w)", (30, 4), (17, 4), (17,)),
    ("p = Conv<pads = [1, 1]>(x, w)", (2, 3, 20), (5, 3, 3), (5, 1)),
    ("p = Conv<group = 8>(x, w)", (1, 8, 7, 7), (8, 1, 3, 3), (8, 1, 1)),
    ("p = Conv<pads = [1, 1, 1, 1]>(x, w)", (1, 16, 8, 8), (16, 16, 3, 3), (16, 1, 1)),
    ("p = ConvTranspose<strides = [2]>(x, w)", (1, 3, 12), (3, 4, 3), (4, 1)),
    (
        "a = Cast<to = 3>(x)  b = Cast<to = 3>(w)  s = MatMulInteger(a, b)  p = Cast<to = 1>(s)",
        *((40, 5), (5, 9), (9,)),
    ),
)
ORDINARY = (2, 3, 7, 10, 41, 49, 0.1, 0.5, 1 / 3, -6, -1)
# Each is a list of operators with their constants. None is a constant to be drawn.
LINKS: tuple[list[Any], ...] = (
    *([(op, None)] for op in ("Mul", "Mul", "Div", "Div", "Div", "Add", "Sub", "Max", "Min")),
    *([(op,)] for op in ("Relu", "Neg", "Abs", "Identity")),
    [("Add", 1.5 * 2**23), ("Sub", 1.5 * 2**23)],
    [("Sub", 2.0**24), ("Add", 2.0**24)],
    [("Mul", 1e30), ("Mul", 1e-30)],
    [("Mul", 1e-25), ("Mul", 1e25), ("Mul", 1e25), ("Div", 1e25)],
    [("Div", 1e36), ("Mul", 1e36)],
    [("Mul", 1e37), ("Min", 1e38), ("Max", -1e38), ("Div", 1e37)],
)
STEPS = (
    *(f"y = {op}(t)" for op in ("Floor", "Ceil", "Round", "Sign")),
    *(f"y = {op}(t, one)" for op in ("Equal", "Greater", "LessOrEqual", "Mod<fmod = 1>")),
    "y = Cast<to = 6>(t)",
    "y = Cast<to = 9>(t)",
    "y = ArgMax<axis = 1>(t)",
    "u = Transpose(t)  v = Flatten(u)  y = Floor(v)",
    "u = ReduceMax(t, last)  y = Cast<to = 7>(u)",
)


def chain_after_product(chance: Random, guide: Guide) -> Drawn:
    numbers = np.random.default_rng(chance.getrandbits(32))
    product, x_shape, w_shape, channels = chance.choice(PRODUCTS)
    weights: dict[str, Any] = {
        "w": numbers.integers(-4, 5, w_shape).astype(np.float32),
        "one": np.float32(1),
        "last": np.array([-1]),
    }
    lines, latest = [product], "p"
    for op, *constants in (step for _ in range(chance.randint(1, 4)) for step in chance.choice(LINKS)):
        operands, name = [latest], f"t{len(lines)}"
        for value in constants:
            weights[f"c{name}"] = np.float32(value or numbers.choice(ORDINARY, chance.choice([(), channels])))
            operands.append(f"c{name}")
        lines.append(f"{name} = {op}({', '.join(operands)})")
        latest = name
    has_step = chance.random() < 0.6
    lines += [f"t = Identity({latest})", chance.choice(STEPS) if has_step else "y = Identity(t)"]
    declared = [chance.choice(["N", x_shape[0]]) if "(w, x)" not in product else x_shape[0], *x_shape[1:]]
    text = f"g (float[{', '.join(map(str, declared))}] x) => (y) {{ {'  '.join(lines)} }}"
    feeds = [{"x": numbers.integers(-most, most + 1, x_shape).astype(np.float32)} for most in (1, 9)]
    return Drawn.of(parse_model(text, weights=weights), feeds, noise=0 if has_step else 1e-5, largest=2**30)
