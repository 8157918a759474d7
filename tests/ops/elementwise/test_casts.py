import ml_dtypes
import numpy as np
import pytest
from numerics_support import Nodes, assert_identical, onnx_type

from emx_cgen import CompileError
from emx_cgen.ir.dtypes import ELEMENT_TYPES, FLOAT8E8M0

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NARROW = [dtype for dtype in ELEMENT_TYPES if dtype.is_float and dtype.bits < 32]
ROUNDED = [dtype for dtype in NARROW if dtype is not FLOAT8E8M0]
E8M0 = FLOAT8E8M0.numpy
either_way = pytest.mark.parametrize("folded", [False, True], ids=["run time", "folded"])


def every_code(dtype):
    return np.arange(2**dtype.bits).astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy)


def boundaries(dtype):
    """Every value, every tie, the float32 on each side of those, and the ends of float32."""
    values = every_code(dtype).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    values = np.append(values, 2 * values[-1] - values[-2])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e-45, 3.4e38, np.inf, np.nan]], dtype="f")
    points = np.concatenate([points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(np.inf))])
    return np.concatenate([points, -points])


def saturated(values, dtype):
    largest = float(ml_dtypes.finfo(dtype.numpy).max)
    return np.clip(values, -largest, largest) if dtype.bits == 8 else values


@either_way
def test_every_code_widens_and_every_boundary_narrows_as_in_ml_dtypes(folded):
    nodes, want = Nodes(28, folded), []
    for dtype in NARROW:
        nodes.add("Cast", every_code(dtype), to=1)
        want.append(every_code(dtype).astype(np.float32))
    for dtype in ROUNDED:
        for saturate in (0, 1)[: 1 + (dtype.bits == 8)]:
            x = boundaries(dtype)
            nodes.add("Cast", x, to=dtype.onnx, saturate=saturate)
            want.append((saturated(x, dtype) if saturate else x).astype(dtype.numpy))
    for got, expected in zip(nodes.run(large_weight_threshold=1024), want, strict=True):
        assert_identical(got, expected)


def test_arithmetic_rounds_to_a_power_of_two_as_ml_dtypes_does():
    x = boundaries(FLOAT8E8M0)
    a, b = np.meshgrid(every_code(FLOAT8E8M0)[[0, 1, 2, 126, 127, 128, 253, 254, 255]], every_code(FLOAT8E8M0))
    nodes = Nodes(28).add("Add", a, b).add("Sub", a, b).add("Cast", x[x >= 2.0**-126], to=24, round_mode="nearest")
    total, difference, nearest = nodes.run()
    assert_identical(total, (a.astype("f") + b.astype("f")).astype(E8M0))
    assert_identical(difference, (a.astype("f") - b.astype("f")).astype(E8M0))
    assert_identical(nearest, np.minimum(x[x >= 2.0**-126], 2.0**127).astype(E8M0))


@either_way
def test_round_modes_of_e8m0(folded):
    least, nan = 2.0**-127, np.nan
    x = np.array([0, least / 4, least, 1.25 * least, 1.5 * least, 1, 1.25, 1.5, 2.0**127, 3e38, np.inf, nan], "f")
    exponents = {
        ("up", 1): [-127, -127, -127, -126, -126, 0, 1, 1, 127, 127, 127, nan],
        ("down", 1): [-127, -127, -127, -127, -127, 0, 0, 0, 127, 127, 127, nan],
        ("nearest", 0): [nan, nan, -127, -127, -126, 0, 0, 1, 127, nan, nan, nan],
    }
    nodes = Nodes(28, folded)
    for mode, saturate in exponents:
        nodes.add("Cast", x, to=24, round_mode=mode, saturate=saturate)
    for got, want in zip(nodes.run(), exponents.values(), strict=True):
        np.testing.assert_array_equal(np.log2(got.astype(np.float64)), want)


@either_way
def test_wide_types_are_rounded_once(folded):
    bfloat16 = ml_dtypes.bfloat16
    tie = 2**60 + 2**52
    cases = [
        (np.array([1 + 2**-11 + 2**-40, 1 + 2**-11, 1e300, -1e-300]), np.float16, [1 + 2**-10, 1, np.inf, -0.0]),
        (np.array([1 + 2**-8 + 2**-40, 1 + 3 * 2**-8 - 2**-40, np.nan]), bfloat16, [1 + 2**-7, 1 + 2**-7, np.nan]),
        (np.array([2**30 + 2**22 + 1], np.int32), bfloat16, [2.0**30 + 2**23]),
        (
            np.array([tie + 1, tie, -tie - 1, -tie + 1, 3]),
            bfloat16,
            np.array([129, 128, -129, -128, 3 / 2**53]) * 2**53,
        ),
        (np.array([8 * tie + 1], np.uint64), bfloat16, [129 * 2.0**56]),
        (np.array([1 + 2**-40, 2**40 + 1]), E8M0, [2.0, 2.0**41]),
    ]
    nodes = Nodes(28, folded)
    for x, dtype, _ in cases:
        nodes.add("Cast", x, to=onnx_type(dtype))
    for got, (_, dtype, want) in zip(nodes.run(), cases, strict=True):
        assert_identical(got, np.array(want).astype(dtype))


@either_way
def test_integer_results_are_defined_everywhere(folded):
    x = np.array([np.nan, np.inf, -np.inf, 7.9, -8.9, 300, -0.5], "f")
    whole = np.array([200, -9, 8, 7], np.int32)
    cases = [
        (x, np.int8, [0, 127, -128, 7, -8, 127, 0]),
        (x, np.uint64, [0, 2**64 - 1, 0, 7, 0, 300, 0]),
        (x, ml_dtypes.int4, [0, 0, 0, 7, -8, 0, 0]),
        (x, np.bool_, [True] * 7),
        (whole, np.int8, [-56, -9, 8, 7]),
        (whole, ml_dtypes.int4, [-8, 7, -8, 7]),
        (whole, ml_dtypes.uint2, [0, 3, 0, 3]),
    ]
    nodes = Nodes(28, folded)
    for values, dtype, _ in cases:
        nodes.add("Cast", values, to=onnx_type(dtype))
    assert [got.tolist() for got in nodes.run(sanitize=True)] == [want for *_, want in cases]


@pytest.mark.slow
def test_every_pair_of_number_types_converts():
    numbers = [dtype for dtype in ELEMENT_TYPES if dtype.kind != "string"]
    nodes = Nodes(28)
    for source in numbers:
        for target in numbers:
            nodes.add("Cast", np.ones(2, "f").astype(source.numpy), to=target.onnx)
    got = nodes.run(target="generic")
    assert [y.dtype for y in got] == [target.numpy for target in numbers] * len(numbers)
    assert all(y.astype("f").tolist() == [1, 1] for y in got)


@either_way
def test_bit_cast_keeps_the_bits(folded):
    nibbles = np.arange(16, dtype=np.uint8)
    signed, tiny = (nibbles.astype(np.int8) ^ 8) - 8, nibbles.view(ml_dtypes.float4_e2m1fn)
    cases = [
        (np.array([1, -2], "f"), np.array([0x3F800000, 0xC0000000], np.uint32)),
        (np.array([-1, 56], np.int8), np.array([255, 56], np.uint8).view(ml_dtypes.float8_e5m2)),
        (signed.astype(ml_dtypes.int4), tiny),
        (tiny, signed.astype(ml_dtypes.int4)),
        (signed.astype(ml_dtypes.int4), nibbles.astype(ml_dtypes.uint4)),
        (np.array([True, False]), np.array([1, 0], np.int8)),
    ]
    nodes = Nodes(26, folded)
    for x, want in cases:
        nodes.add("BitCast", x, to=onnx_type(want.dtype))
    for got, (_, want) in zip(nodes.run(), cases, strict=True):
        np.testing.assert_array_equal(got.astype("d"), want.astype("d"))


def test_text_saturates_on_its_way_to_float8():
    nodes = Nodes().add("Cast", np.array(["1e9", "-0.26"], object), to=17).add("Cast", np.array([12, -3]), to=8)
    small, text = nodes.run()
    assert (small.astype("f").tolist(), text.tolist()) == ([448, -0.25], ["12", "-3"])


def test_cast_of_opset_1_names_its_type():
    assert_identical(Nodes(1).add("Cast", np.array([1.5], "f"), to="INT32").run()[0], np.array([1], np.int32))


@pytest.mark.parametrize(
    ("opset", "op_type", "attributes", "message"),
    [
        (1, "Cast", {"to": "REAL"}, "names no element type"),
        (28, "Cast", {"to": 24, "round_mode": "odd"}, "round_mode"),
        (26, "BitCast", {"to": 7}, "one width"),
    ],
)
def test_bad_casts_are_refused(opset, op_type, attributes, message):
    with pytest.raises(CompileError, match=message):
        Nodes(opset).add(op_type, np.ones(2, "f"), **attributes).run()
