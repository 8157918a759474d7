"""Fourier transforms, window functions and the mel filter bank."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from emx_cgen.ir import (
    FLOAT64,
    DType,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    as_expr,
    call,
    cast,
    compute,
    define_extent,
    dtype_from_onnx,
    equal,
    guard,
    held,
    maximum,
    nest,
    product,
    require,
    require_equal,
    select,
)
from emx_cgen.ir.build import add_node, state_measure
from emx_cgen.ir.expr import as_extent, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.frames import Frames
from emx_cgen.ir.graph import Measure, Nest
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.rewrite import is_costly, loads_in, replace, written_out
from emx_cgen.ir.tensor import Storage
from emx_cgen.ops.common import fixed, for_axis, index_of, require_choice, require_rank, run_time_axes, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import raveled, reshaped, unsqueezed
from emx_cgen.ops.registry import op
from emx_cgen.ops.spectral.fixed_fourier import Complex, FixedTransform, radices_of
from emx_cgen.ops.spectral.fourier import roots_of_unity, transform

_LARGEST_SAMPLE = 120  # operations
_COSINE_SUMS = {"HannWindow": (0.5, -0.5), "BlackmanWindow": (0.42, -0.5, 0.08)}


def _positive(operand: Tensor | Extent, what: str) -> Expr:
    value = as_expr(held(index_of(operand), what) if isinstance(operand, Tensor) else operand)
    require(value > 0, f"{what} must be positive", Status.INVALID_VALUE)
    return maximum(value, 1)


def _parts(x: Tensor) -> int:
    parts = fixed(x.shape[-1], "the last extent of the signal")
    require_choice(parts, "the last extent of the signal", (1, 2))
    return parts


def _transform(
    sample: Callable[[Expr, Expr, Expr, int], Expr | float],
    length: Extent,
    layout: tuple[Extent, Extent, Extent, int],
    result: Tensor,
    numerics: Numerics,
    is_real: bool,
    inverse: bool = False,
) -> Tensor:
    """Transforms `sample(outer, t, inner, part)` along t. `layout` views `result` as [outer, bin, inner, part]."""
    outers, bins, inners, parts = layout
    state_measure(Measure.TRANSFORM, length)
    work = numerics.transform_type(result.dtype, inverse)
    if numerics.allows_noise and radices_of(length := as_extent(length)):
        return _fixed_transform(sample, typical(length), layout, result, work, is_real and not inverse, inverse)
    roots = roots_of_unity(length, work, inverse, numerics.has_doubles)
    with nest() as n:
        out = n.tensor(result.dtype, (result.size,))
        data = n.tensor(work, (2, length, 2), "signal")
        with n.loop(outers, "outer") as outer, n.loop(inners, "inner") as inner:
            with n.loop(length, "t") as t:
                for part in range(2):
                    n.store(data, (0, t, part), sample(outer, t, inner, part))
            side = transform(n, roots, data)
            with n.loop(bins, "k") as k, n.loop(parts, "part") as p:
                value = data[side, k, p] / cast(length, work) if inverse else data[side, k, p]
                n.store(out, ((outer * bins + k) * inners + inner) * parts + p, value)
    return reshaped(out, result.shape)


def _fixed_transform(
    sample: Callable[[Expr, Expr, Expr, int], Expr | float],
    length: int,
    layout: tuple[Extent, Extent, Extent, int],
    result: Tensor,
    work: DType,
    is_real: bool,
    inverse: bool,
) -> Tensor:
    (outers, bins, inners, parts), n = layout, NestBuilder()
    out, fourier = n.tensor(result.dtype, (result.size,)), FixedTransform(n, work, 1 if inverse else -1)
    with n.loop(outers, "outer") as outer, n.loop(inners, "inner") as inner:

        def read(t: Expr, part: int = 0) -> Expr:
            return cast(sample(outer, t, inner, part), work)

        def put(k: Expr, value: Complex) -> None:
            for part in range(parts):
                scaled = value[part] / cast(length, work) if inverse else value[part]
                n.store(out, ((outer * bins + k) * inners + inner) * parts + part, scaled)

        def put_both(k: Expr, value: Complex) -> None:
            put(k, value)
            with n.when((k > 0) & (2 * k < length) & (length - k < bins)):
                put(length - k, (value[0], -value[1]))

        if is_real and length % 2 == 0:
            fourier.of_real(read, length, put if bins == length // 2 + 1 else put_both)
        else:
            spectrum = fourier.of_complex(lambda t: (read(t), read(t, 1)), length)
            with n.loop(bins, "k") as k:
                put(k, (spectrum[k, 0], spectrum[k, 1]))
    add_node(Nest(n.body) if outer.is_const else Frames(n.body, out))
    return reshaped(out, result.shape)


def _from_inputs(element: Expr) -> Expr:
    """Pads and scales a sample of the model's input as it is read, so that no second signal is stored."""
    direct = element
    while steps := {x: y for x in loads_in(direct) if not x.tensor.is_constant and (y := written_out(x)) is not None}:
        direct = replace(direct, steps)
        if direct.tree_size > _LARGEST_SAMPLE or any(map(is_costly, walk(direct))):
            return element
    loads = loads_in(direct)
    is_plain = all(x.tensor.is_constant or x.tensor.storage is Storage.INPUT for x in loads)
    return direct if is_plain and not any(i.reads for x in loads for i in x.args) else element


@op("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    named_axis: Tensor | None = None,
    *,
    node: NodeContext,
    inverse: int,
    onesided: int,
    axis: int = -2,
) -> Tensor:
    require_rank(x, "the signal", 2, -1)
    parts, to_real = _parts(x), bool(onesided and inverse)
    require(
        not onesided or parts == 1 + to_real, f"a one-sided transform needs {'complex' if inverse else 'real'} input"
    )
    (along,) = run_time_axes([index_of(named_axis) if named_axis else axis], x.rank)
    require(along < x.rank - 1, "the last axis holds the parts of a number, and is no signal", Status.INVALID_VALUE)
    extents = list(enumerate(x.shape[:-1]))
    given = reduce(lambda found, item: select(equal(along, item[0]), item[1], found), extents[1:], as_expr(x.shape[0]))
    wanted = _positive(dft_length or (2 * (given - 1) if to_real else given), "dft_length")
    bins = wanted // 2 + 1 if onesided and not inverse else wanted
    shape = node.shape([*(for_axis(a, [along], [bins], extent) for a, extent in extents), 2 - to_real])
    length = define_extent(wanted, 2 * reduce(maximum, shape), "length")
    outers = held(product([select(a < along, extent, 1) for a, extent in extents]), "outers")
    inners = held(product([select(a > along, extent, 1) for a, extent in extents]), "inners")
    flat = raveled(x)

    def sample(outer: Expr, t: Expr, inner: Expr, part: int) -> Expr | float:
        if part >= parts:
            return 0.0
        mirrored = (2 * t > length) & to_real
        source = select(mirrored, length - t, t)
        value = cast(flat[((outer * given + source) * inners + inner) * parts + part], x.dtype.wide)
        return guard(source < given, select(mirrored & (part == 1), -value, value), 0)

    layout = (outers, bins, inners, 2 - to_real)
    return _transform(sample, length, layout, Tensor(x.dtype, shape), node.numerics, parts == 1, bool(inverse))


@op("STFT")
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    node: NodeContext,
    onesided: int,
) -> Tensor:
    x = unsqueezed(x, x.rank) if x.rank == 2 else x  # PyTorch leaves out the last axis of a real signal
    require_rank(x, "the signal", 3)
    parts, step = _parts(x), _positive(frame_step, "frame_step")
    wanted = _positive(frame_length or x.shape[1], "frame_length")
    if window:
        require_rank(window, "the window", 1)
        if frame_length:
            require_equal(wanted, window.shape[0], "frame_length and the length of the window")
        wanted = _positive(window.shape[0], "the length of the window")
    require(wanted <= x.shape[1], "a frame is longer than the signal")
    length = define_extent(wanted, x.shape[1], "length")
    frames = maximum(x.shape[1] - wanted, 0) // step + 1
    shape = node.shape([x.shape[0], frames, wanted // 2 + 1 if onesided else wanted, 2])
    work = node.numerics.transform_type(x.dtype, inverse=False)

    def sample(outer: Expr, t: Expr, _: Expr, part: int) -> Expr | float:
        if part >= parts:
            return 0.0
        count = maximum(shape[1], 1)
        element = x[outer // count, outer % count * step + t, part]
        value = cast(_from_inputs(element) if node.numerics.allows_noise else element, work)
        return value * window[t] if window else value

    layout = (product(shape[:2]), shape[2], 1, 2)
    return _transform(sample, length, layout, Tensor(x.dtype, shape), node.numerics, parts == 1)


def _number_type(code: int) -> DType:
    dtype = dtype_from_onnx(code)
    require(dtype.is_float or dtype.is_integer, f"output_datatype is {dtype}, but must be a number type")
    return dtype


@op("HannWindow", "HammingWindow", "BlackmanWindow")
def cosine_window(
    size: Tensor,
    *,
    node: NodeContext,
    periodic: int,
    output_datatype: int,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Tensor:
    (length,) = node.shape([index_of(size)])
    offset, *factors = _COSINE_SUMS.get(node.op_type, (alpha, -beta))

    def element(i: Expr) -> Expr:
        angle = cast(i, FLOAT64) * (2 * math.pi) / cast(length if periodic else length - 1, FLOAT64)
        terms = [factor * call(Op.COS, angle * harmonic) for harmonic, factor in enumerate(factors, 1)]
        return sum(terms[1:], terms[0] + offset)

    return compute((length,), element, _number_type(output_datatype))


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge: Tensor,
    upper_edge: Tensor,
    *,
    node: NodeContext,
    output_datatype: int,
) -> Tensor:
    length, rate = _positive(dft_length, "dft_length"), cast(_positive(sample_rate, "sample_rate"), FLOAT64)
    shape = node.shape([length // 2 + 1, index_of(bands)])
    low, high = (call(Op.LOG10, 1 + cast(scalar_of(edge), FLOAT64) / 700) for edge in (lower_edge, upper_edge))
    step = (high - low) / cast(shape[1] + 2, FLOAT64)

    def corner_bin(i: Expr) -> Expr:
        hertz = 700 * (call(Op.POW, 10.0, low + cast(i, FLOAT64) * step) - 1)
        return call(Op.FLOOR, cast(length + 1, FLOAT64) * hertz / rate)

    corners = compute((shape[1] + 2,), corner_bin)

    def weight(row: Expr, band: Expr) -> Expr:
        here, (left, peak, right) = cast(row, FLOAT64), (corners[band + k] for k in range(3))
        slope = select(here < peak, (here - left) / (peak - left), (right - here) / (right - peak))
        return select(equal(here, peak), 1, select((here > left) & (here < right), slope, 0))

    return compute(shape, weight, _number_type(output_datatype))
