"""Operators whose attributes or operands name a type: casts, quantisation, and those that make tensors."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from emx_cgen.harness.derived.elements import (
    CODES,
    FLOATS,
    INTEGERS,
    TYPES,
    Array,
    array_of,
    dtype_of,
    float_info,
    is_integer,
    is_real,
    limits,
    name_of,
    palette,
)
from emx_cgen.harness.derived.seeds import Seed, between, edge, f32, i32, large, plain, text, variant, whole

_EXPONENT = "float8_e8m0fnu"
_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_NUMBERS = tuple(name for name in TYPES if name != "string")
_EVERY_VERSION = range(1, 1000)  # for a seed that would otherwise be kept for the newest
_BYTES = ("uint8", "int8")


def seeds() -> Iterator[Seed]:
    for family in (_casts, _cast_edges, _quantisers, _integer_products, _constants, _generators, _images):
        yield from family()


def _range_of(name: str) -> tuple[float, float]:
    if is_real(name):
        return float(float_info(dtype_of(name)).min), float(float_info(dtype_of(name)).max)
    return (0, 1) if name == "bool" else limits(name)


def _converted(values: Array, target: str) -> Array:
    """Integers wrap, and floats within range truncate or round to nearest even."""
    if target == "bool":
        return np.asarray(values.astype(np.float64) != 0)
    if not is_integer(target):
        return array_of(target, values.astype(np.float64))
    low, high = limits(target)
    items = values.tolist() if name_of(values) in INTEGERS else values.astype(np.float64).tolist()
    return array_of(target, [(int(item) - low) % (high - low + 1) + low for item in items])


def _cast(kind: Any, values: Array, target: str, result: Array | None = None, **how: Any) -> Iterator[Seed]:
    want, label = _converted(values, target) if result is None else result, how.pop("label", "")
    yield kind("Cast", values, to=CODES[target], **how).testing(label).giving(want)
    if kind is not variant or target in ("float16", "int64", "bool", "string", "float8_e5m2", "int4") or how:
        yield (
            kind("CastLike", values, palette(target)[:1], **how)
            .testing(f"{label}+like={target}".lstrip("+"))
            .giving(want)
        )


def _shared_values(source: str, target: str) -> Array:
    """Values of the source type whose cast the specification defines, even if that rounds."""
    if _EXPONENT in (source, target):
        candidates = [1, 2, 4, 0.5, 64]
    else:
        candidates = [0, 1, -1, 2, -2, 3, 6, -6, 100, -100, 0.5, -1.5, 2.75, 1.3, 0.1, 5000]
    lows, highs = zip(_range_of(source), _range_of(target) if target != "bool" else (-1e9, 1e9))
    fitting = [value for value in candidates if max(lows) <= value <= min(highs)]
    # The specification does not say how a fraction becomes an integer, but all backends truncate for the wide types.
    keeps_fractions = is_real(source) and (not is_integer(target) or target in INTEGERS)
    return array_of(source, [value for value in fitting if keeps_fractions or value == int(value)])


def _casts() -> Iterator[Seed]:
    for source in _NUMBERS:
        first = "float64" if source == "float32" else "float32"
        yield from _cast(plain, _shared_values(source, first), first)
        for target in (name for name in _NUMBERS if name != first):
            yield from _cast(variant, _shared_values(source, target), target)
        if source in INTEGERS:
            values = array_of(source, [0, 7, *limits(source)])
            yield from _cast(edge, values, "string", text([str(item) for item in values.tolist()]))
            yield from _cast(edge, text([str(item) for item in values.tolist()]), source, values)
    yield from _cast(plain, text(["3.25", "1000", "-1e-2", "1E3"]), "float32", f32([3.25, 1000, -1e-2, 1e3]))
    yield from _cast(edge, text(["+INF", "inf", "-INF", "NaN"]), "float64", np.array([1, 1, -1, np.nan]) * np.inf)
    for name in _NUMBERS:
        values = palette(name)[:7]
        twin = {1: "uint8", 2: "int16", 4: "uint32", 8: "int64"}[values.itemsize]
        if name in (*FLOATS, *INTEGERS, *_FLOAT8, _EXPONENT, "bool"):
            yield plain("BitCast", values, to=CODES[twin]).giving(values.view(twin))
        elif other := {"int4": "uint4", "int2": "uint2", "uint2": "int2", "uint4": "int4"}.get(name):
            yield plain("BitCast", values, to=CODES[other]).giving(_converted(values, other))
        elif name == "float4_e2m1fn":
            yield plain("BitCast", values, to=CODES["uint4"]).giving(values.view(dtype_of("uint4")))


def _cast_edges() -> Iterator[Seed]:
    for source in INTEGERS:
        low, high = limits(source)
        values = array_of(source, [low, high, high // 2 + 1, high // 3, min(high, 256), low // 3])
        for target in ("int8", "uint16", "int32", "uint64", "bool", "float32", "float64", "float16"):
            yield from _cast(edge, values, target, label="extremes")
    for source in FLOATS:
        specials = array_of(source, [0.0, -0.0, np.inf, -np.inf, np.nan, *_range_of(source), 0.25])
        for target in (*FLOATS, "bool"):
            yield from (seed.but(signed_zeros=True) for seed in _cast(edge, specials, target))
    ties = f32([1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 65519, 65520, 2**-24, 2**-25, 3 * 2**-25])
    for target in ("float16", "bfloat16"):
        yield from _cast(edge, ties, target, label="ties")
    yield from _cast(edge, f32([2**31, 2**32 - 256, 0.99]), "uint32")
    yield from _cast(edge, f32([2**63, 2**40, 1.5]), "uint64")
    for target in _FLOAT8:
        values, largest = f32([1e6, -1e6, np.nan, 1.0625, 1.1875, 1.125, 2**-10]), _range_of(target)[1]
        clipped = array_of(target, np.clip(values, -largest, largest))
        for seed in (*_cast(edge, values, target, clipped, saturate=1), *_cast(edge, values, target, saturate=0)):
            yield seed.but(versions=_EVERY_VERSION)
    for mode, want in (("up", [2, 2, 4, 0.5]), ("down", [1, 1, 4, 0.25]), ("nearest", [1, 2, 4, 0.25])):
        yield from _cast(edge, f32([1.25, 1.5, 4, 0.3]), _EXPONENT, array_of(_EXPONENT, want), round_mode=mode)


def _spread(values: Array, like: Array, attributes: dict[str, int]) -> Array:
    """A scale or a zero point, for each element."""
    wide, axis = values.astype(np.float64), attributes.get("axis", 1) % like.ndim
    if block := attributes.get("block_size"):
        return wide.repeat(block, axis).take(range(like.shape[axis]), axis)
    return wide.reshape([-1 if index == axis else 1 for index in range(like.ndim)])


def _quantisers() -> Iterator[Seed]:
    for name in _NUMBERS:
        if name in ("bool", *FLOATS, _EXPONENT):
            continue
        low, high = _range_of(name)
        steps = np.array([[0, 0.5, 1.5, -0.5, -1.5], [2.5, -2.5, 0.75, -1.25, 5], [1e5, -1e5, 1, -1, 3.25]])
        zeros = array_of(name, [1, 0, 1] * 2 if is_integer(name) and name != "int32" else [0] * 6)
        for kind, scale, zero, how in (
            (plain, f32(0.5), zeros[0], {}),
            (variant, f32([0.5, 2, 0.125]), zeros[:3], {"axis": 0}),
            (variant, f32([[0.5, 2], [4, 1], [0.25, 8]]), zeros.reshape(3, 2), {"axis": -1, "block_size": 3}),
        ):
            scales, offsets = _spread(scale, steps, how), _spread(np.asarray(zero), steps, how)
            codes = array_of(name, np.clip((np.rint(steps) if is_integer(name) else steps) + offsets, low, high))
            yield kind("QuantizeLinear", f32(steps * scales), scale, zero, **how).but(types=[name]).giving(codes)
            values = f32((codes.astype(np.float64) - offsets) * scales)
            yield kind("DequantizeLinear", codes, scale, zero, **how).giving(values)
        codes = array_of(name, [0, 1, max(low, -2), min(high, 96)])
        values = codes.astype(np.float64) / 4
        yield variant("DequantizeLinear", codes, f32(0.25)).giving(f32(values))
        for key in ("saturate", "precision"):
            seed = variant("QuantizeLinear", f32(values), f32(0.25), output_dtype=CODES[name], **{key: 1})
            yield seed.but(types=[name]).giving(codes)
        if name in _FLOAT8:
            seed = edge("QuantizeLinear", f32([1e6, -1e6, 3]), f32(1), zeros[0], saturate=0)
            yield seed.but(types=[name], versions=_EVERY_VERSION).giving(array_of(name, [1e6, -1e6, 3]))
        for half in ("float16", "bfloat16") if name in _BYTES else ():
            scale, halves = array_of(half, 0.25), array_of(half, values)
            yield variant("DequantizeLinear", codes, scale).giving(halves)
            yield variant("DequantizeLinear", codes, f32(0.25), output_dtype=CODES[half]).giving(halves)
            yield variant("QuantizeLinear", halves, scale, codes[0]).but(types=[name]).giving(codes)
    for x in (f32([-3, 9, 600]), i32([-3, 7, 900])):
        yield variant("QuantizeLinear", x, f32(2)).but(types=["uint8"]).giving(array_of("uint8", [0, 4, 255]))
    yield edge("DynamicQuantizeLinear", f32(between(1, 5, 7))).but(outputs="yyy", label="positive")
    yield edge("DynamicQuantizeLinear", f32(between(-5, -1, 7))).but(outputs="yyy", label="negative")


def _integer_products() -> Iterator[Seed]:
    """Weights have 7 bits, since on some CPUs onnxruntime saturates a pair of larger products."""

    def codes(name: str, *shape: int) -> Array:
        return whole(name, *limits(name), *shape)

    def weights(name: str, *shape: int) -> Array:
        return whole(name, -63 if name == "int8" else 0, 63, *shape)

    for name in _BYTES:
        zero, middle = array_of(name, 3), array_of(name, 117 if name == "uint8" else -11)
        other = "int8" if name == "uint8" else "uint8"
        yield plain("MatMulInteger", codes(name, 3, 5), weights(name, 5, 4), middle, zero)
        yield variant("MatMulInteger", codes(name, 2, 3, 5), weights(other, 5, 2))
        by_column = variant("MatMulInteger", codes(name, 3, 5), weights(name, 5, 4), middle, weights(name, 4))
        yield by_column.testing("per_column")
        yield large("MatMulInteger", codes(name, 7, 37), weights("int8", 37, 19), middle)
        image, kernel = codes(name, 1, 4, 5, 5), weights(name, 4, 2, 3, 2)
        window = {"group": 2, "kernel_shape": [3, 2], "dilations": [1, 2], "strides": [2, 1], "pads": [1, 0, 2, 1]}
        yield plain("ConvInteger", image[:, :2], kernel, middle, zero)
        yield variant("ConvInteger", image, kernel, middle, **window)
        x, y = (f32(0.021), middle), (f32(0.37), middle)
        yield plain("QLinearConv", image[:, :2], *x, kernel, f32(0.043), zero, *y)
        each = f32(between(0.02, 0.05, 4)), weights(name, 4) // 8
        yield variant("QLinearConv", image, *x, kernel, *each, *y, whole("int32", -3000, 3000, 4), **window)
        for padding in ("SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"):
            yield variant("ConvInteger", image[:, :2], kernel, auto_pad=padding)
            yield variant("QLinearConv", image[:, :2], *x, kernel, f32(0.043), zero, *y, auto_pad=padding)
        yield plain("QLinearMatMul", codes(name, 3, 5), *x, weights(name, 5, 4), f32(0.043), zero, *y)
        fine = f32(0.031), middle
        yield edge("QLinearMatMul", codes(name, 3, 5), *x, weights(name, 5, 4), f32(0.043), zero, *fine).testing(
            "saturates"
        )
        w = f32(0.011), np.int8(0)
        spread = {"dilations": [2, 3], "strides": [1, 2], "pads": [2, 1, 0, 3]}
        yield large("ConvInteger", codes(name, 1, 7, 7, 8), weights("int8", 18, 7, 3, 2), middle, **spread)
        for seed in (
            large("QLinearMatMul", codes(name, 1, 21), *x, weights("int8", 21, 75), *w, *y),
            large("QLinearConv", codes(name, 2, 8, 6, 7), *x, weights("int8", 70, 4, 3, 2), *w, *y, group=2, **spread),
            large(
                "QLinearConv", codes(name, 1, 72, 5, 6), *x, weights("int8", 72, 1, 3, 2), *w, *y, group=72, **spread
            ),
            large("QLinearMatMul", codes(name, 5, 37), *x, weights("int8", 37, 19), *w, *y),
            large("QLinearConv", codes(name, 1, 5, 6, 7), *x, weights("int8", 7, 5, 3, 3), *w, *y, pads=[1] * 4),
            large("QLinearConv", codes(name, 1, 6, 7, 7), *x, weights("int8", 6, 1, 3, 3), *w, *y, group=6),
            large("QLinearConv", codes(name, 1, 19, 3, 5), *x, weights("int8", 9, 19, 1, 1), *w, *y),
        ):
            yield seed.but(steps_off=1)
    for name in _FLOAT8:  # whole numbers, and a result that the type holds, so that nothing is rounded
        a, b, scale = array_of(name, [[1, 2, -1], [0, 3, 2]]), array_of(name, [[1, 2], [1, -1], [2, 1]]), f32(0.5)
        ends = scale, array_of(name, 0)
        want = array_of(name, a.astype(np.float64) @ b.astype(np.float64) / 2)
        yield plain("QLinearMatMul", a, *ends, b, *ends, *ends).giving(want)


def _constants() -> Iterator[Seed]:
    for name in TYPES:
        values = palette(name)[:9].reshape(3, 3)
        yield plain("Constant", value=values).but(types=[name]).giving(values)
        one = values[0, :1]
        yield plain("ConstantOfShape", [3, 3], value=one).but(types=[name]).giving(np.tile(one, (3, 3)))
    for name in FLOATS:
        specials = array_of(name, [np.nan, np.inf, -np.inf, -0.0])
        yield edge("Constant", value=specials).but(types=[name], signed_zeros=True).giving(specials)
    for kind, values in (("float", f32([1.5, -0.1])), ("int", np.array([-(2**63), 7])), ("string", text(["é", ""]))):
        for key, value in ((f"value_{kind}", values[:1].reshape(())), (f"value_{kind}s", values)):
            seed = variant("Constant", **{key: value.tolist()})
            yield seed.but(types=[name_of(values)], versions=_EVERY_VERSION).giving(value)
    tensors = numpy_helper.from_array(f32([2, 3]), "values"), numpy_helper.from_array(np.array([1, 5]), "indices")
    sparse = variant("Constant", sparse_value=helper.make_sparse_tensor(*tensors, [2, 3]))
    yield sparse.but(types=["float32"]).giving(f32([[0, 2, 0], [0, 0, 3]]))
    yield variant("ConstantOfShape", [2, 3]).but(types=["float32"]).giving(np.zeros((2, 3), np.float32))
    for shape in ([], [2, 0]):
        seed = edge("ConstantOfShape", np.array(shape, np.int64), value=f32([2.5]))
        yield seed.but(types=["float32"]).giving(np.full(shape, 2.5, np.float32))
    for name in (*FLOATS, *INTEGERS, "bool"):
        like = palette(name)[:12].reshape(3, 4)
        yield plain("EyeLike", like).giving(array_of(name, np.eye(3, 4)))
        if name == "float32":
            yield variant("EyeLike", like, k=-1, dtype=CODES["int64"]).giving(np.eye(3, 4, -1, np.int64))
            yield edge("EyeLike", like, k=5).giving(np.zeros((3, 4), np.float32))


def _generators() -> Iterator[Seed]:
    """The specification defines no random stream, so the random operators get distributions of one outcome."""
    for name in FLOATS:
        made = {"shape": [2, 3], "dtype": CODES[name], "seed": 1.0}
        threes = array_of(name, np.full((2, 3), 3))
        yield plain("RandomNormal", mean=3.0, scale=1e-30, **made).but(types=[name]).giving(threes)
        yield plain("RandomUniform", low=3.0, high=3.0, **made).but(types=[name]).giving(threes)
        certain = array_of(name, [[0, 1, 1], [1, 0, 0]])
        yield plain("Bernoulli", certain).giving(certain)
        yield variant("Bernoulli", certain, dtype=CODES["int32"], seed=1.0).giving(i32(certain))
        logits = array_of(name, [[-np.inf, 0, -np.inf], [-np.inf, -np.inf, 2]])
        yield plain("Multinomial", logits).giving(i32([[1], [2]]))
        many = variant("Multinomial", logits, sample_size=3, dtype=CODES["int64"], seed=1.0)
        yield many.giving(np.array([[1] * 3, [2] * 3]))
        for window, terms in (("Hann", (0.5, 0.5)), ("Hamming", (0.54, 0.46)), ("Blackman", (0.42, 0.5, 0.08))):
            for kind, size, how in ((plain, np.int64(9), {}), (variant, i32(8), {"periodic": 0})):
                seed = kind(f"{window}Window", size, output_datatype=CODES[name], **how).but(types=[name])
                yield seed.giving(_cosines(name, terms, int(size), int(size) - len(how)))
                if window == "Hamming":
                    yield seed.at(17).giving(_cosines(name, (25 / 46, 21 / 46), int(size), int(size) - len(how)))
        edges = f32(0), f32(4096)
        yield plain("MelWeightMatrix", 4, 32, 8192, *edges, output_datatype=CODES[name]).but(types=[name])
    for name in TYPES:
        like = palette(name)[:6].reshape(2, 3)
        threes = array_of(name if name in FLOATS else "float32", np.full((2, 3), 3))
        chosen = {} if name in FLOATS else {"dtype": CODES["float32"], "seed": 1.0}
        yield plain("RandomNormalLike", like, mean=3.0, scale=1e-30, **chosen).giving(threes)
        yield plain("RandomUniformLike", like, low=3.0, high=3.0, **chosen).giving(threes)


def _images() -> Iterator[Seed]:
    """Yields images in the formats that hold their pixels as they are."""

    def file(*parts: bytes) -> Array:
        return np.frombuffer(b"".join(parts), np.uint8)

    pixels = whole("uint8", 0, 255, 2, 3, 3)
    colour, grey = file(b"P6 3 2 255\n", pixels.tobytes()), file(b"P5 3 2 255\n", pixels[..., 0].tobytes())
    rows = [row.tobytes().ljust(12, b"\0") for row in pixels[::-1, :, ::-1]]  # bottom up, blue first, and padded
    bitmap = file(struct.pack("<2sI4xIIiiHH24x", b"BM", 78, 54, 40, 3, 2, 1, 24), *rows)
    yield plain("ImageDecoder", colour).giving(pixels)
    yield variant("ImageDecoder", bitmap, pixel_format="RGB").giving(pixels)
    yield variant("ImageDecoder", colour, pixel_format="BGR").giving(pixels[..., ::-1])
    yield variant("ImageDecoder", grey, pixel_format="Grayscale").giving(pixels[..., :1])


def _cosines(name: str, terms: tuple[float, ...], size: int, period: int) -> Array:
    angles = 2 * np.pi * np.arange(size) / period
    return array_of(name, sum((-1) ** k * term * np.cos(k * angles) for k, term in enumerate(terms)))
