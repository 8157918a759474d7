"""The room that is made for run-time extents which nothing in the model bounds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from emx_cgen.errors import Caveat
from emx_cgen.ir import Expr, Extent, Op, Tensor, minimum, product
from emx_cgen.ir.expr import Reduce, Sum, as_extent, walk
from emx_cgen.ir.extents import capacity_of, is_run_time
from emx_cgen.ir.graph import Origin
from emx_cgen.ir.tensor import Load
from emx_cgen.limits import MAX_EXTENT

_FOR_EACH_TERM, _MOST_FOR_A_SUM = 8, 4096  # a sound of speech takes some three frames, and 4,096 are 47 seconds
_MOST_FORMULAS = 12  # between a length and the sum that it comes from


@dataclass
class Room:
    """An assumed capacity limits an extent's range, and so can decide a condition that the data should decide.

    This records the signs of that during one import, for the importer to start again with more room.
    """

    capacity: int
    stated: int | None = None  # --max-extent
    floor: int = 0  # no hint in the model makes less room than this
    least_assumed: int | None = None  # None while nothing rests on an assumption
    threshold: int = 0  # the largest number that the model compares a run-time extent or a loop's counter with
    lost_branches: int = 0  # the branches of If that cannot run
    guesses: dict[Origin, list[Caveat]] = field(default_factory=dict)  # the nodes that it limits, and their warnings
    assumed: list[Extent] = field(default_factory=list)

    def assume(self, hint: int | None = None) -> int:
        capacity = max(self.stated or hint or self.capacity, self.floor)
        self.least_assumed = min(self.least_assumed or capacity, capacity)
        self.assumed.append(capacity)
        return capacity

    def assume_for_sum(self, length: Expr) -> Extent:
        """The room for a length that may add up durations or counts, and then grows with their number."""
        least = self.assume()
        if self.stated or least >= _MOST_FOR_A_SUM or (terms := _summed_terms(length)) is None:
            return least
        self.assumed.append(capacity := as_extent(minimum(least + _FOR_EACH_TERM * terms, _MOST_FOR_A_SUM)))
        return capacity

    @property
    def is_below_threshold(self) -> bool:
        return self.least_assumed is not None and self.least_assumed <= self.threshold

    def note_comparison(self, operands: Iterable[Tensor]) -> None:
        """Notes the numbers that a node compares a run-time extent with."""
        tensors = list(operands)
        items = [item for x in tensors for item in x.items or ()]
        if any(is_run_time(item) and not item.reads for item in items):
            fixed = [x.data for x in tensors if x.data is not None and x.data.size <= len(items)]
            self._note([*_numbers_in(items), *(float(number) for data in fixed for number in data.flat)])

    def note_loop_condition(self, test: Expr) -> None:
        orderings = [
            part for part in walk(test) if part.op in (Op.LESS, Op.LESS_EQUAL) and part.args[0].dtype.is_integer
        ]
        self._note(side.value for ordering in orderings for side in ordering.args if side.is_const)

    def _note(self, numbers: Iterable[float]) -> None:
        # Exporters write the largest integer for "no limit".
        self.threshold = int(max([self.threshold, *(abs(n) for n in numbers if abs(n) < MAX_EXTENT // 64)]))


def _numbers_in(exprs: Iterable[Expr]) -> list[float]:
    parts = list(walk(*exprs))
    return [*(part.value for part in parts if part.is_const), *(part.offset for part in parts if isinstance(part, Sum))]


def _summed_terms(length: Expr) -> Extent | None:
    """The number of terms of the nearest sum that a value rests on."""
    bodies = [length]
    for _ in range(_MOST_FORMULAS):
        parts = list(walk(*bodies))
        for part in parts:
            if isinstance(part, Reduce) and part.combiner is Op.ADD:
                return capacity_of(product(part.args[1:]))
        bodies = [part.tensor.definition.body for part in parts if isinstance(part, Load) and part.tensor.definition]
    return None
