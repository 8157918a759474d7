"""The one product framework: the walk over a contraction's result in tiles, which every kernel shares.

A kernel sees the result as rows times columns. It says how many of each a tile takes, and writes the code of one tile.
The walk supplies the loops, keeps tiles inside a region, and handles the edges.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from emx_cgen.ir.build import spatial_names
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.expr import Expr, Extent, Index, Shape, Var, as_expr, as_extent
from emx_cgen.ir.extents import typical
from emx_cgen.ir.index import ceil_div, product, ravel, unravel
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.plans import Plan, Region
from emx_cgen.ir.scalar import maximum, minimum
from emx_cgen.ir.tensor import Load
from emx_cgen.kernels.tiles import Band, PanelLoop, Tile, Tiling


@dataclass(frozen=True)
class Grid:
    """Sorts the axes of a result. The one that is not listed holds the columns, in `groups` equal parts."""

    shape: Shape
    joined: tuple[int, ...]  # taken as one run of rows, across which tiles lie
    leading: tuple[int, ...] = ()  # further axes of rows, each with a loop of its own
    batched: tuple[int, ...] = ()  # each index has weights of its own, as each group has
    groups: int = 1

    @property
    def column_axis(self) -> int:
        (axis,) = set(range(len(self.shape))).difference(self.joined, self.leading, self.batched)
        return axis

    def extents(self, axes: Sequence[int]) -> Shape:
        return tuple(self.shape[axis] for axis in axes)

    @property
    def outer(self) -> Shape:
        return (*self.extents(self.batched), self.groups)

    @property
    def rows(self) -> Shape:
        return (*self.extents(self.leading), product(self.extents(self.joined)))

    @property
    def columns(self) -> Extent:
        """Returns the columns of one group."""
        return as_extent(self.shape[self.column_axis] // self.groups)

    def place(self, outer: Index, row: Index, column: Extent) -> Index:
        """The index in the result."""
        along = (*outer[:-1], *row[:-1], *unravel(row[-1], self.extents(self.joined)))
        index = dict(zip((*self.batched, *self.leading, *self.joined), along))
        index[self.column_axis] = outer[-1] * self.columns + column
        return tuple(index[axis] for axis in range(len(self.shape)))


@dataclass(frozen=True)
class Rows:
    """The rows of one tile."""

    outer: Index
    leading: Index
    number: Expr  # the tile's position among those that pass over a panel in turn
    first: Expr
    stop: Extent  # where the run ends within the region
    may_overhang: bool
    region: Region | None
    part: Expr  # which part of the sum is computed

    def __getitem__(self, offset: Extent) -> Index:
        """An index into `Grid.rows`. Past the end of the run, the last row repeats."""
        row = self.first + offset
        return (*self.leading, minimum(row, self.stop - 1) if self.may_overhang else row)


@dataclass(frozen=True)
class _RowLoop:
    name: str
    start: Extent
    length: Extent
    step: int = 1

    @property
    def steps(self) -> Extent:
        return ceil_div(self.length, self.step)


@dataclass(eq=False)
class TiledPlan(Plan):
    """The plan of a contraction that is computed in the tiles that `tiling` describes.

    The last tile of a run moves back to be a whole one, and so stores some results twice. It never moves out of its
    region: if the run is shorter than a tile, the last row repeats instead.
    """

    product: Contraction
    grid: Grid
    tiling: Tiling

    @property
    def tile(self) -> Tile:
        return self.tiling.tile

    @property
    def height(self) -> int:
        return self.tiling.height

    @property
    def width(self) -> int:
        return self.tiling.width

    @abstractmethod
    def begin_rows(self, n: NestBuilder, rows: Rows) -> Callable[[Expr], None]:
        """Writes what a tile's rows need once. The function that it returns computes and stores one panel of them."""

    def begin_panel(
        self, n: NestBuilder, outer: Index, panel: Expr
    ) -> Callable[[NestBuilder, Rows], Callable[[Expr], None]]:
        """Writes what a panel needs once, if its loop is outermost. It returns what then serves as `begin_rows`."""
        return self.begin_rows

    @property
    def moves_last_tile(self) -> bool:
        return True

    @property
    def least_rows(self) -> int:
        """The fewest rows worth giving a thread; fewer still cost a whole tile."""
        return self.height

    @property
    def cuts(self) -> dict[int, int]:
        grid = self.grid
        columns = self.width if grid.groups == 1 else int(as_expr(grid.columns).value)
        return {axis: columns if axis == grid.column_axis else 1 for axis in range(len(grid.shape))}

    @property
    def bound(self) -> dict[Var, Extent | None]:
        return {**self.product.loops, self.product.total: None}

    def expressions(self) -> list[Expr]:
        return self.product.expressions()

    def footprint(self) -> Load | None:
        """A load that ranges over all that the element at `product.axes` needs of the first operand.

        A region then forms no address outside its own rows of that. None keeps the plan out of chains and overlaps.
        """
        return None

    def tiles_in(self, axis: int, length: int) -> int:
        """Returns a count that is in proportion to the work of a region along the outermost axis of rows that is longer
        than 1.
        """
        if axis not in self.grid.joined:
            return length
        return -(-length // self.cuts[axis] * self._run_within(axis) // self.height)

    def _run_within(self, axis: int) -> int:
        joined = self.grid.joined
        return typical(product(self.grid.extents(joined[joined.index(axis) + 1 :])))

    def rows_ahead(self, axis: int) -> int | None:
        """How far along that axis a store may be ahead of the earliest row that still reads, if that is bounded."""
        grid = self.grid
        if grid.groups > 1 or grid.batched or self.cuts[axis] > 1 or self.tiling.panel_loop is PanelLoop.OUTERMOST:
            return None
        if axis in grid.leading:
            return 0
        if self.tiling.panel_loop is not PanelLoop.INNERMOST:
            return None
        inner = self._run_within(axis)
        return 0 if inner % self.height == 0 else -(-(self.height - 1) // inner)

    @property
    def tiles_in_a_pass(self) -> Shape:
        """The most that pass over a panel in turn, for each loop over rows."""
        *leading, run = self.grid.rows
        steps = (*leading, ceil_div(run, self.height))
        return (self.tiling.band.most, *steps[self.tiling.band.level + 1 :]) if self.tiling.band else steps

    def describe(self) -> str:
        return str(self.tiling)

    def _loops_outside_panels(self, corners: int) -> tuple[int, Band | None]:
        """Returns how many loops over rows lie outside the panels, and the band of the next one.

        A region adds `corners` loops that break the run.
        """
        leading, band = len(self.grid.leading), self.tiling.band
        if self.tiling.panel_loop is not PanelLoop.OUTERMOST:
            return (leading if self.tiling.panel_loop is PanelLoop.AROUND_RUN else leading + corners + 1), None
        if band and band.level == leading:
            return leading + corners, band
        if corners and self.tiling.parts > 1:  # a broken run takes more tiles than `tiles_in_a_pass` allows for
            return leading + corners, None
        return band.level if band else 0, band

    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        grid = self.grid
        spans = [region if region and region.axis == axis else Region(axis, 0, e) for axis, e in enumerate(grid.shape)]
        columns = spans[grid.column_axis]
        # The joined axes that lie outside the region's own axis break the run, so each gets a loop.
        cut = grid.joined.index(region.axis) if region and region.axis in grid.joined else 0
        inner, span = product(grid.extents(grid.joined[cut + 1 :])), spans[grid.joined[cut]]
        length = as_expr(span.length * inner)
        names = ("n", *spatial_names(len(grid.leading)))
        row_loops = [
            *(_RowLoop(name, spans[axis].start, spans[axis].length) for axis, name in zip(grid.leading, names)),
            *(_RowLoop(f"i{axis}", 0, grid.shape[axis]) for axis in grid.joined[:cut]),
            _RowLoop("row", 0, length, self.height),
        ]
        outside, band = self._loops_outside_panels(cut)
        with ExitStack() as loops:

            def over(loop: _RowLoop) -> Expr:
                return loops.enter_context(n.loop(loop.start + loop.length, loop.name, loop.start, loop.step))

            def over_columns(step: Extent, name: str) -> Expr:
                return loops.enter_context(n.loop(ceil_div(columns.stop, step), name, start=columns.start // step))

            def over_panels() -> Expr:
                if grid.groups == 1:
                    return over_columns(self.width, "panel")
                return loops.enter_context(n.loop(ceil_div(grid.columns, self.width), "panel"))

            batch = [
                over(_RowLoop(f"g{axis}" if grid.batched[1:] else "g", spans[axis].start, spans[axis].length))
                for axis in grid.batched
            ]
            outer = (*batch, over_columns(grid.columns, "g") if grid.groups > 1 else as_expr(0))
            indices, inside = list(map(over, row_loops[:outside])), row_loops[outside:]
            if band:
                inside[0] = loops.enter_context(_in_bands(n, inside[0], band.most))
            panel = over_panels() if inside else None
            is_outermost = panel is not None and self.tiling.panel_loop is PanelLoop.OUTERMOST
            begin_rows = self.begin_panel(n, outer, panel) if panel is not None and is_outermost else self.begin_rows
            part = loops.enter_context(n.loop(self.tiling.parts, "part"))
            indices += map(over, inside)
            steps = [(index - loop.start) // loop.step for index, loop in zip(indices[outside:], inside)]
            leading, (*corner, offset) = tuple(indices[: len(grid.leading)]), indices[len(grid.leading) :]
            start = ravel((*corner, span.start), grid.extents(grid.joined[: cut + 1])) * inner
            moves = self.height == 1 or (self.moves_last_tile and length.lo >= self.height)
            first = start + (minimum(offset, length - self.height) if moves and self.height > 1 else offset)
            first = n.let(first, "first") if first.args else first
            number = as_expr(ravel(steps, [loop.steps for loop in inside]))
            rows = Rows(outer, leading, number, first, as_extent(start + length), not moves, region, part)
            begin_rows(n, rows)(over_panels() if panel is None else panel)


@contextmanager
def _in_bands(n: NestBuilder, loop: _RowLoop, most: int) -> Iterator[_RowLoop]:
    """Yields one band of a loop. Bands are about equal, and have at most so many steps."""
    count = as_expr(ceil_div(loop.steps, most))
    if count.hi <= 1:
        yield loop
        return
    size = n.let(minimum(ceil_div(loop.steps, maximum(count, 1)), most) * loop.step, "size")
    with n.loop(count, "band") as band:
        yield replace(loop, start=loop.start + band * size, length=minimum(loop.length - band * size, size))
