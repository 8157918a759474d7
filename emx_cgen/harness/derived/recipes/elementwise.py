"""Operators that work element by element."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emx_cgen.harness.derived.elements import FLOATS, INTEGERS, SIGNED, array_of, limits
from emx_cgen.harness.derived.seeds import Seed, between, edge, f32, f64, i32, large, plain, reals, text, variant, whole

INF, NAN = np.inf, np.nan
_SPECIALS = [0.0, -0.0, INF, -INF, NAN, 1.0, -1.0]
_DOMAINS = {
    **dict.fromkeys(("Acos", "Asin", "Atanh"), (-0.95, 0.95)),
    **dict.fromkeys(("Log", "Sqrt"), (0.05, 9.0)),
    "Acosh": (1.1, 9.0),
    "Log1p": (-0.9, 4.0),
    "Tan": (-1.3, 1.3),
}
# IEEE 754 or the operator's formula says what they make of infinities and NaN.
_TOTAL = (
    *("Abs", "Neg", "Ceil", "Floor", "Round", "Reciprocal", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "Sigmoid"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "IsNaN", "IsInf"),
)
_KEEP_SIGNED_ZEROS = ("Neg", "Round", "Ceil", "Floor")  # their text says what becomes of -0
_ACTIVATIONS = (
    *("Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "HardSigmoid", "HardSwish", "Softplus"),
    *("Softsign", "Mish", "Gelu", "Swish", "Sign", "Shrink"),
)
_WIDE = ("float32", "float64")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_COMPARISONS = ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")
_BITWISE = ("BitwiseAnd", "BitwiseOr", "BitwiseXor")
_BROADCASTS = (((2, 1, 3), (4, 1)), ((), (2, 3)), ((2, 3), ()), ((), ()), ((0, 3), (1, 3)))


def seeds() -> Iterator[Seed]:
    for family in (_unary, _activations, _binary, _old_broadcasts, _extreme_integers, _bits, _others):
        yield from family()


def _unary() -> Iterator[Seed]:
    for name in (*_TOTAL, *_ACTIVATIONS):
        low, high = _DOMAINS.get(name, (-4.0, 4.0))
        tests = name.startswith("Is")
        yield plain(name, f64([1.5, INF, NAN, -INF, 0, -2]) if tests else between(low, high, 3, 7))
        if tests:  # some of the 8-bit floats have no infinity
            yield plain(name, f64([1.5, NAN, 0, -2]))
        yield edge(name, between(low, high))
        yield edge(name, (2, 0))
        if name in _TOTAL:
            yield edge(name, _SPECIALS).but(signed_zeros=name in _KEEP_SIGNED_ZEROS)
    for name in ("Exp", "Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Log", "Sqrt", "Relu", "HardSwish"):
        yield large(name, between(0.01 if name in _DOMAINS else -9, 9, 3, 67))
    for name in ("Sigmoid", "Tanh", "Erf", "Softplus", "Softsign", "Gelu", "Swish", "Mish", "Elu", "HardSigmoid"):
        yield edge(name, [-1000.0, -100.0, -20.0, 0.0, 0.25, 0.5, 1.0, 2.0, 20.0, 100.0, 1000.0]).testing(
            "far_from_zero"
        )
    for name in ("Softplus", "Mish"):  # as far as their function bodies stay finite
        yield edge(name, [-1000.0, -100.0, -20.0, 20.0, 80.0]).but(types=_WIDE, label="far_from_zero")
    yield edge("Exp", [-1000.0, -80.0, -20.0, 20.0, 80.0, 88.5]).but(types=_WIDE, label="far_from_zero")
    for name in ("Expm1", "Log1p"):
        yield edge(name, [1e-3, -1e-3, 1e-4, -2e-4]).testing("near_zero")
    for name in ("Round", "Floor", "Ceil"):
        yield edge(name, [0.5, 1.5, 2.5, -0.5, -1.5, -2.5, -0.25, 3.0, 127.5, 1024.0]).testing("halves")
        yield edge(name, [0.49999997, 8388607.5, 8388609.0, -3e9, 1e30]).but(types=_WIDE, label="near_the_last_digit")
    yield variant("IsInf", _SPECIALS, detect_negative=0, detect_positive=0)


def _activations() -> Iterator[Seed]:
    x = between(-4, 4, 3, 5)
    yield variant("LeakyRelu", x, alpha=1.5)
    yield variant("LeakyRelu", x, alpha=-0.5)
    yield variant("Elu", x, alpha=0.25)
    yield variant("Celu", x, alpha=0.5)
    yield variant("Selu", x, alpha=0.75, gamma=1.5)
    yield variant("Selu", x).at(1)
    yield variant("Gelu", x, approximate="none")
    yield variant("Swish", x, alpha=0.5)
    yield variant("HardSigmoid", x, alpha=-0.375, beta=0.25)
    yield variant("Shrink", [-5.0, -3.0, -2.0, 0.0, 1.0, 2.0, 3.0, 6.0], lambd=2.0, bias=1.0)
    yield edge("ThresholdedRelu", [0.5, 1.0, 1.5, -2.0]).testing("on_the_threshold")
    yield edge("ThresholdedRelu", [-2.0, -1.5, -1.0, 0.0], alpha=-1.5)
    for name in ("Relu", "LeakyRelu", "Sign", "Elu", "HardSigmoid"):
        yield edge(name, [INF, -INF, 0.0, -0.0, 1.0])
    yield plain("PRelu", (3, 5), (3, 5))
    yield variant("PRelu", (2, 3, 2, 3), (3, 1, 1))
    yield variant("PRelu", (2, 3, 2, 3), (3,))
    yield variant("PRelu", (2, 3), (1,))
    by_channel = variant("PRelu", (2, 3, 2, 4), (3,)).at(1, 6)
    yield by_channel.but(formula=lambda x, slope: np.where(x < 0, x * slope[:, None, None], x))
    yield plain("Clip", x, -1.0, 2.0).but(types=(*FLOATS, *SIGNED))
    yield plain("Clip", x, 2.0, 4.0).but(types=[name for name in INTEGERS if name not in SIGNED])
    yield variant("Clip", x, None, 1.0)
    yield variant("Clip", x, 1.0)
    yield variant("Clip", x)
    yield edge("Clip", x, 3.0, 1.0).testing("min_above_max")
    yield edge("Clip", [INF, -INF, 0.5], -1.0, 1.0)


def _binary() -> Iterator[Seed]:
    a, b = f64([[7, 12, 5, 9], [3, 8, 11, 6]]), f64([[2, 5, 5, 4], [1, 3, 7, 6]])
    left, right = np.meshgrid(_SPECIALS, _SPECIALS)
    for name in (*_ARITHMETIC, *_COMPARISONS, "Max", "Min", "Sum", "Mean"):
        if name in _COMPARISONS:
            yield plain(name, [1.0, -2.0, 3.0, 0.0, -5.0, 4.0], [1.0, 3.0, -4.0, 0.0, -5.0, 0.0])
        else:
            yield plain(name, (3, 7), (3, 7)).but(types=(*FLOATS, *SIGNED))
            yield plain(name, a, b).but(types=[name for name in INTEGERS if name not in SIGNED])
        for first, second in _BROADCASTS:  # the first is the larger, so that no unsigned difference wraps
            yield edge(name, 6 + np.rint(2 * reals(first)), np.rint(np.abs(reals(second))))
        if name not in ("Max", "Min"):  # their text says nothing of NaN
            yield edge(name, left, right)
    for name in ("Max", "Min", "Sum", "Mean"):
        yield variant(name, (2, 3))
        yield variant(name, (2, 3), (2, 3), (2, 3), (2, 3))
        yield variant(name, (2, 1, 3), (4, 1), (3,))
    for name in ("Max", "Min"):
        yield edge(name, [INF, -INF, 1.0, -INF], [2.0, 3.0, INF, -INF])
    for name in ("Add", "Mul", "Div", "Max"):
        yield large(name, (2, 5, 37), (5, 1))
    yield plain("Equal", text(["a", "ab", "", "é"]), text(["a", "a", "", "e"]))
    yield edge("Equal", text([["a"], ["b"]]), text(["b", "a", "ba"]))
    for name in ("And", "Or", "Xor"):
        yield plain(name, [False, True, False, True], [False, False, True, True])
        for first, second in _BROADCASTS:
            yield edge(name, reals(first) > 0, reals(second, 1) > 0)
    yield edge("Not", True)
    yield edge("Not", np.zeros((0, 2), bool))
    yield plain("Pow", between(0.5, 3, 3, 5), (3, 5)).but(types=FLOATS)
    yield plain("Pow", [2.0, -3.0, 5.0, 7.0, 0.0], [5.0, 3.0, 0.0, 2.0, 4.0]).but(types=SIGNED)
    for exponent in (2.0, 3.0, 0.5, -0.5, -1.0, 1.0, 0.0, -2.0):
        yield edge("Pow", between(0.5, 3, 5), exponent).but(types=FLOATS, label=f"exponent={exponent:g}")
    # Not 0 ** 0, 1 ** NaN or NaN ** 0, which are conventions of C that the text does not take up.
    yield edge("Pow", [-2.0, -2.0, 0.0, INF, 2.0, NAN, -8.0], [3.0, 2.0, -1.0, -1.0, NAN, 2.0, 0.5])
    for name in INTEGERS:
        yield variant("Pow", [-2.0, 3.0, 1.0], array_of(name, [3, 2, 0])).but(
            types=("float32", "int32"), label=f"{name}_exponent"
        )
    for name, exponents in (("int32", [19, 19, 11]), ("int64", [33, 33, 18]), ("int64", [39, 39, 22])):
        yield edge("Pow", array_of(name, [3, -3, 7]), array_of(name, exponents)).testing(
            f"exactly_3_to_the_{exponents[0]}"
        )
    signs = f64([7, -7, 7, -7, 6, -6, 0, 2]), f64([3, 3, -3, -3, 3, 3, -5, 5])
    yield plain("Mod", *signs).but(types=INTEGERS)
    yield plain("Mod", signs[0] * 0.75, signs[1], fmod=1).but(types=FLOATS)
    yield edge("Mod", *signs, fmod=1).testing("signs")
    yield edge("Mod", *signs).but(types=FLOATS, label="signs")
    yield edge("Mod", left, right)
    yield edge("Mod", left, right, fmod=1)
    yield edge("Mod", [0.0, -0.0, 0.0, -0.0], [2.0, 2.0, -2.0, -2.0]).but(types=FLOATS, signed_zeros=True)
    yield edge("Div", *signs).testing("signs")
    for divisor in (4.0, -2.0, 3.0):
        yield edge("Div", [-9.0, -8.0, -1.0, 0.0, 7.0], divisor).testing(f"by={divisor:g}")
        yield edge("Mod", [-9.0, -8.0, -1.0, 0.0, 7.0], divisor).but(types=INTEGERS, label=f"by={divisor:g}")


def _old_broadcasts() -> Iterator[Seed]:
    """Yields seeds for the rule before opset 7, where the second operand lined up with the first from `axis` on."""
    functions: dict[str, Any] = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Div": np.divide,
        "Pow": np.power,
        "Equal": np.equal,
        "Greater": np.greater,
        "Less": np.less,
        "And": np.logical_and,
        "Or": np.logical_or,
        "Xor": np.logical_xor,
    }
    for name, function in functions.items():
        a, b = np.rint(between(0.6, 3.4, 2, 3, 3)), f64([1, 3, 2])
        operands = (a > 1.5, b > 1.5) if name in ("And", "Or", "Xor") else (a, b)
        versions = (1, 6) if name in _ARITHMETIC else (1,)
        yield variant(name, *operands, broadcast=1).at(*versions).but(formula=function)
        aligned = variant(name, *operands, broadcast=1, axis=1).at(*versions)
        yield aligned.but(formula=lambda x, y, function=function: function(x, y[:, None]))


def _extreme_integers() -> Iterator[Seed]:
    for name in INTEGERS:
        low, high = limits(name)
        root, minus = int(high**0.5) - 1, -1 if low else 1
        ends = [low, low + 1, high // 2, high // 2 + 1, high - 1, high]
        for operator, *operands in (
            ("Add", [high - 1, low, high // 2], [1, high, high // 2]),
            ("Sub", [high, low + 1, high], [high - 1, 1, 1]),
            ("Mul", [root, high, low // 2, high // 3], [root, 1, 2, 3]),
            ("Div", [high, high, low, high - 1, low + 1], [3, high - 1, 7, high, minus]),
            ("Mod", [high, high - 1, low, low + 1, high], [7, high, 5, minus, high // 2 + 1]),
            *((operator, [[end] for end in ends], ends) for operator in (*_COMPARISONS, "Max", "Min")),
            *((operator, ends[1:]) for operator in ("Abs", "Neg")),
            *((operator, ends) for operator in ("Sign", "Relu")),
        ):
            yield edge(str(operator), *(array_of(name, operand) for operand in operands)).testing("extremes")
        clip = edge("Clip", array_of(name, ends), array_of(name, low + 1), array_of(name, high - 1))
        yield clip.testing("extremes").giving(array_of(name, [low + 1, *ends[1:-1], high - 1]))


def _bits() -> Iterator[Seed]:
    for name in INTEGERS:
        low, high = limits(name)
        bits = (high - low).bit_length()
        values = array_of(name, [low, high, 0, 1, high // 3, low // 5, high // 2 + 1])
        for operator in _BITWISE:
            yield plain(operator, values[:, None], values)
        yield plain("BitwiseNot", values).giving(array_of(name, [low + high - item for item in values.tolist()]))
        for direction in ("LEFT", "RIGHT"):
            yield plain("BitShift", whole(name, 0, 15, 6), whole(name, 0, 3, 6), direction=direction)
            yield edge("BitShift", values[:, None], array_of(name, [0, 1, bits - 1]), direction=direction).testing(
                "extremes"
            )
            beyond = array_of(name, [bits, bits + 1, high, low or 64])
            yield edge("BitShift", values[:, None], beyond, direction=direction).testing("beyond_the_width")


def _others() -> Iterator[Seed]:
    yield edge("Identity", _SPECIALS).but(signed_zeros=True)
    yield edge("Where", [True, False] * 3 + [True], _SPECIALS, _SPECIALS[::-1]).but(signed_zeros=True)
    yield plain("Dropout", (2, 5))
    yield variant("Dropout", (2, 5), f32(0.25))
    yield variant("Dropout", (2, 5), f32(0.25), False, seed=3).but(outputs="yy")
    yield variant("Dropout", (2, 5), f32(0.0), True).but(outputs="yy")
    yield variant("Dropout", (2, 5)).at(10).but(outputs="yy")
    yield plain("Range", 1.0, 10.0, 3.0)
    yield edge("Range", 9.0, -2.0, -4.0)
    yield edge("Range", 5.0, 5.0, 1.0)
    yield edge("Range", 5.0, 2.0, 1.0)
    yield edge("Range", 0.5, 2.125, 0.25).but(types=FLOATS)
    yield variant("Range", 2.0, 8.0, 2.0, stash_type=1)
    yield edge("Range", 2**40, 2**40 + 7, 3).giving(np.array([2**40, 2**40 + 3, 2**40 + 6]))
    yield edge("Range", i32(2**31 - 5), i32(2**31 - 1), i32(3)).giving(i32([2**31 - 5, 2**31 - 2]))
    yield edge("StringConcat", text([["a"], [""]]), text(["é", "", "日本"]))
    yield variant(
        "StringNormalizer", text(["The", "cat", "the"]), locale="en_US.UTF-8", case_change_action="NONE"
    ).giving(text(["The", "cat", "the"]))
