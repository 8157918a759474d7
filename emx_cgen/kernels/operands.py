"""A contraction as rows times columns, with its left operand laid out so that every row is a few contiguous runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from emx_cgen.ir import DType, Expr, Extent, Index, Shape, Tensor, all_of, as_expr, cast, compute, guard
from emx_cgen.ir.build import laid_out, spatial_names
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.expr import loop_index
from emx_cgen.ir.index import ceil_div, ravel, round_up, unravel
from emx_cgen.ir.scalar import maximum, within
from emx_cgen.ir.tensor import Load
from emx_cgen.kernels.tiling import Grid

_SHORT_RUN = 10  # rows; a shorter run fills tiles only if 4 or 6 divides it


@dataclass(frozen=True)
class Product:
    """out[outer, row, column] = the sum over taps and k < run of source[start(outer, row, tap) + k] * weight."""

    grid: Grid
    taps: Shape
    run: Extent  # a multiple of the kernel's group; past the real depth the weights are 0
    source: Tensor
    start: Callable[[Index, Index, Index], Expr]
    weight: Callable[[Index, Index, Expr, Expr], Expr]  # takes outer, tap, k and column

    @property
    def outer(self) -> Shape:
        return self.grid.outer

    @property
    def rows(self) -> Shape:
        return self.grid.rows

    @property
    def columns(self) -> Extent:
        return self.grid.columns


def run_of(node: Contraction) -> Extent:
    """How many terms of a sum lie next to each other in the source."""
    if isinstance(node, Convolution):
        return node.w.shape[1] * (node.w.shape[-1] if node.groups == 1 and node.dilations[-1] == 1 else 1)
    return node.x.shape[-1]


def as_product(node: Contraction, source_type: DType, group: int, spans_axes: bool = False) -> Product:
    """Describes a contraction as a matrix product.

    With `spans_axes`, a tile's rows run on across a short last axis, which costs a division for each row.
    """
    if isinstance(node, Convolution):
        return _convolution(node, source_type, group, spans_axes)
    return _matrix_product(node, source_type, group)


def _matrix_product(node: Contraction, source_type: DType, group: int) -> Product:
    x, w = node.x, node.w
    *leading, depth = x.shape
    run = round_up(depth, group)
    source = laid_out(compute((*leading, run), lambda *i: guard(i[-1] < depth, cast(x[i], source_type), 0)))
    source.name = f"{x.name or 'input'}_rows"
    batched, axes = w.rank - 2, tuple(range(len(leading)))
    grid = Grid(node.out.shape, joined=axes[batched:], batched=axes[:batched])
    return Product(
        grid,
        (),
        run,
        source,
        start=lambda outer, row, _: (ravel(outer, grid.outer) * grid.rows[0] + row[0]) * run,
        weight=lambda outer, _, k, column: guard(k < depth, w[(*outer[:-1], k, column)], 0),
    )


def padded_source(node: Convolution, dtype: DType, spare: int = 0) -> Tensor:
    """The input, channels last, with the border that the windows reach into, and `spare` more columns."""
    x, kernel = node.x, node.w.shape[2:]
    reach = [
        (count - 1) * stride + (taps - 1) * dilation + 1
        for count, taps, stride, dilation in zip(node.out.shape[2:], kernel, node.strides, node.dilations)
    ]
    reach[-1] += spare
    extents = [maximum(needed, extent + pad) for needed, extent, pad in zip(reach, x.shape[2:], node.pads)]

    def element(*i: Expr) -> Expr:
        place = [position - pad for position, pad in zip(i[1:-1], node.pads)]
        inside = all_of(map(within, place, x.shape[2:]))
        return guard(inside, cast(x[(i[0], i[-1], *place)], dtype), cast(node.x_zero, dtype))

    shape = (x.shape[0], *extents, node.w.shape[1] * node.groups)
    source = compute(shape, element, names=("n", *spatial_names(len(extents)), "c"))
    source.name = f"{x.name or 'input'}_padded"
    return laid_out(source)


def window_position(node: Convolution, pixel: Sequence[Extent], tap: Sequence[Extent]) -> Index:
    """Returns the position of a window's tap in the padded source."""
    return tuple(as_expr(p * s + t * d) for p, t, s, d in zip(pixel, tap, node.strides, node.dilations))


def footprint_in(source: Tensor, node: Contraction, spare: int = 0) -> Load:
    """`TiledPlan.footprint`, for a product's source. A run that is rounded up reads up to `spare` more columns."""
    depth = loop_index("k", source.shape[-1])
    if not isinstance(node, Convolution):
        return source.element((*node.axes[:-1], depth))
    *pixel, column = window_position(node, node.axes[2:], [loop_index("tap", taps) for taps in node.w.shape[2:]])
    return source.element((node.axes[0], *pixel, column + loop_index("spare", spare + 1), depth))


def pixel_axes(node: Convolution) -> tuple[int, ...]:
    """The batch and the spatial axes of the result."""
    return node.channels_last[:-1]


def set_channels_last(node: Convolution) -> None:
    node.out.order = node.out.order or node.channels_last


def _first_joined(pixels: Shape) -> int:
    """The first of the axes that make one run of rows. Those after it are fixed, and too short to fill tiles."""
    first, length = len(pixels) - 1, pixels[-1]
    while first and isinstance(length, int) and length < _SHORT_RUN and length % 4 and length % 6:
        first, length = first - 1, length * pixels[first - 1]
    return first


def _convolution(node: Convolution, source_type: DType, group: int, spans_axes: bool) -> Product:
    w, out = node.w, node.out
    features, channels, *kernel = (int(as_expr(extent).value) for extent in w.shape)
    columns = features // node.groups
    # The taps along the last axis lie next to each other, and so make one long run.
    joined = node.groups == 1 and node.dilations[-1] == 1
    depth = channels * (kernel[-1] if joined else 1)
    run = round_up(depth, group)
    source = padded_source(node, source_type, int(as_expr(ceil_div(run - depth, channels * node.groups)).value))
    set_channels_last(node)
    pixels = (out.shape[0], *out.shape[2:])
    # Without borders or strides, each pixel's window starts where the pixel is, and all pixels make one run.
    flat = source.shape[:-1] == pixels and set(node.strides) == {1}
    split = 0 if flat else _first_joined(pixels) if spans_axes else len(pixels) - 1

    def start(outer: Index, row: Index, tap: Index) -> Expr:
        if flat:
            return row[0] * source.shape[-1] + outer[0] * channels
        batch, *pixel = (*row[:-1], *unravel(row[-1], pixels[split:]))
        return ravel((batch, *window_position(node, pixel, (*tap, 0)), outer[0] * channels), source.shape)

    def weight(outer: Index, tap: Index, k: Expr, column: Expr) -> Expr:
        within_run = (k % channels, *tap, k // channels) if joined else (k, *tap)
        return guard(k < depth, w[(outer[0] * columns + column, *within_run)], 0)

    axes = pixel_axes(node)
    grid = Grid(out.shape, joined=axes[split:], leading=axes[:split], groups=node.groups)
    return Product(grid, tuple(kernel[:-1] if joined else kernel), run, source, start, weight)
