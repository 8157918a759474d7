"""The loops of a register tile's sums. Those that are long go in blocks, as `ir/sums.py` describes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager

from emx_cgen.ir import DType, Expr, Extent, Index, NestBuilder, Shape, Tensor, equal
from emx_cgen.ir import statements as st
from emx_cgen.ir.sums import added, divided_axis, end_block, in_blocks, is_long, steps_before
from emx_cgen.kernels.accumulators import each_cell, zeroed_tile
from emx_cgen.kernels.tiles import Tile


class TileSums:
    """The accumulators of a tile, for sums over `extents`. Add terms to `sums`, and take the results from `finish`."""

    def __init__(self, n: NestBuilder, tile: Tile, dtype: DType, is_vector: bool, extents: Shape) -> None:
        self._n, self._tile, self._extents = n, tile, extents
        self.sums = zeroed_tile(n, tile, dtype, is_vector)
        self._totals = zeroed_tile(n, tile, dtype, is_vector, "totals") if is_long(dtype, extents) else None

    @property
    def state(self) -> list[Tensor]:
        """Returns all that a sum must keep if it is interrupted."""
        return [self.sums, self._totals] if self._totals else [self.sums]

    @contextmanager
    def steps(
        self,
        unroll: st.Unroll = st.Unroll.NEVER,
        unroll_taps: st.Unroll | None = None,
        spans: Mapping[int, tuple[Extent, Extent]] | None = None,
    ) -> Iterator[Index]:
        """A loop for each extent: the taps, and last the run. `spans` gives some axes another start and stop."""
        last, (divided, size) = len(self._extents) - 1, divided_axis(self._extents)
        index: list[Expr] = []
        with ExitStack() as loops:
            for axis, extent in enumerate(self._extents):
                start, stop = (spans or {}).get(axis, (0, extent))
                name, hint = ("k", unroll) if axis == last else (f"tap{axis}" if last > 1 else "tap", unroll_taps)
                loop = self._n.loop(stop, name, start, unroll=hint)
                if axis == divided:
                    loop = self.in_blocks(loop, steps_before(index, self._extents), size)
                index.append(loops.enter_context(loop))
            yield tuple(index)

    @contextmanager
    def in_blocks(self, loop: AbstractContextManager[Expr], done: Extent, size: int) -> Iterator[Expr]:
        """Enters a loop of the sum. A block has `size` of its steps, and `done` of them came before this pass."""
        body = self._n.body
        with loop as index:
            yield index
        if not (totals := self._totals):
            return
        ending = NestBuilder()
        with each_cell(ending, self._tile, totals) as cell:
            ending.body += end_block(totals[cell], self.sums[cell])
        if isinstance(written := body[-1], st.For) and written.index is index:
            body[-1] = in_blocks(written, done, size, ending.body)
        else:  # a single step is written without a loop
            body.append(st.If(equal((done + index + 1) % size, 0), ending.body))

    def finish(self) -> Tensor:
        if self._totals:
            with each_cell(self._n, self._tile, self.sums) as cell:
                self._n.store(self.sums, cell, added(self._totals[cell], self.sums[cell]))
        return self.sums
