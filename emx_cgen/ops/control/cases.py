"""Values whose rank a run-time condition decides.

Rank is static, so such a value is an `Either`: one tensor for each case. A node that reads it is built once for each,
under a C branch on the condition. Its results become one tensor again as soon as their shapes agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from emx_cgen.errors import InvalidModelError, NeedsFixedExtentError
from emx_cgen.ir import Expr, Extent, Shape, Status, Tensor, as_expr, as_extent, compute, pick, ravel, require, select
from emx_cgen.ir.build import add_node, built_nodes, copy_into, mutable_tensor, region, set_extent
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.graph import Branch, Check, Node
from emx_cgen.ir.rewrite import moving
from emx_cgen.ir.rewrite import replace as substitute
from emx_cgen.ir.tensor import Load
from emx_cgen.ir.values import Either, MapRows, in_words
from emx_cgen.limits import MAX_CASE_NESTING, MAX_CASES
from emx_cgen.ops.common import elements
from emx_cgen.ops.control.facts import Facts, normal_form
from emx_cgen.ops.control.slots import Joiner, assign, form_of, new_slot
from emx_cgen.ops.movement import reshaped

Builder = Callable[[list[Any]], Sequence[Any]]


def way_to_one_rank(condition: Expr) -> str:
    """Pinning helps only where the dims alone decide the rank."""
    if is_run_time(condition):
        return "give each Squeeze its axes, and the branches of each If one rank"
    return "give each Squeeze its axes, or pin the dimensions with --input-dim"


class _UndecidedError(Exception):
    def __init__(self, test: Expr) -> None:
        self.test = test


@dataclass
class Side:
    """The nodes of one side of a branch, and a value that they give."""

    nodes: list[Node]
    value: Any


Join = Callable[[Expr, Side, Side, str], Any]


@dataclass
class _Job:
    builder: Builder
    label: str
    needs_one_rank: bool
    cases: int = 0
    is_split: bool = False


class Cases:
    def __init__(self, warnings: list[str]) -> None:
        self.facts = Facts()
        self._warnings = warnings
        self._jobs: list[_Job] = []

    def decide(self, test: Expr) -> bool:
        """Returns the value of a test to a builder.

        If it is open, the builder is left, and called again for each value.
        """
        verdict = self.facts.verdict(test)
        if verdict is None:
            raise _UndecidedError(test)
        return verdict

    def resolved(self, value: Any) -> Any:
        while isinstance(value, Either) and (verdict := self.facts.verdict(value.condition)) is not None:
            value = value.side(verdict)
        return value

    def each(self, value: Any, path: tuple[Expr, ...] = ()) -> Iterator[tuple[tuple[Expr, ...], Any]]:
        """Yields each case of a value, after its conditions. They are among the facts until the next is asked for."""
        if not isinstance(value := self.resolved(value), Either):
            yield path, value
            return
        for holds in (True, False):
            with self.facts.assuming(value.condition, holds):
                yield from self.each(value.side(holds), (*path, value.condition if holds else ~value.condition))

    def build(self, builder: Builder, operands: Sequence[Any], label: str, needs_one_rank: bool = False) -> list[Any]:
        """Calls the builder for each case of the operands. `needs_one_rank` spares it those in which they differ."""
        self._jobs.append(job := _Job(builder, label, needs_one_rank))
        try:
            return self._build(job, operands)
        finally:
            self._jobs.pop()

    def _build(self, job: _Job, operands: Sequence[Any]) -> list[Any]:
        operands = [self.resolved(x) for x in operands]
        if job.is_split and job.needs_one_rank:
            require(len({x.rank for x in operands if isinstance(x, Tensor)}) < 2, "the inputs differ in rank")
        test = next((x.condition for x in operands if isinstance(x, Either)), None)
        if test is None:
            start = len(built_nodes())
            try:
                job.cases += 1
                results = list(job.builder(operands))
            except _UndecidedError as undecided:
                job.cases -= 1
                test = undecided.test
            else:
                self._require_possible(built_nodes()[start:])
                return results
        job.is_split = True
        way_out = way_to_one_rank(test)
        if job.cases >= MAX_CASES:
            raise NeedsFixedExtentError(f"its ranks are open in more than the limit of {MAX_CASES} ways", way_out)
        if sum(outer.is_split for outer in self._jobs) > MAX_CASE_NESTING:
            raise NeedsFixedExtentError(f"open ranks nest past the limit of {MAX_CASE_NESTING} subgraphs", way_out)
        return self.fork(test, [partial(self._build, job, operands)] * 2, job.label, self._merged)

    def _require_possible(self, nodes: Sequence[Node]) -> None:
        for node in nodes if self.facts else ():
            if not isinstance(node, Check) or node.status is not Status.SHAPE_MISMATCH:
                continue
            if self.facts.verdict(node.value) is False:
                raise InvalidModelError(node.reason)

    def fork(
        self,
        test: Expr,
        sides: Sequence[Callable[[], Sequence[Any]]],
        label: str,
        join: Join,
        on_loss: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """The results of the first side if `test` holds, and else those of the second."""
        test, same = normal_form(test)
        if (verdict := self.facts.verdict(test)) is not None:
            return list(sides[verdict != same]())
        built: dict[bool, Side] = {}
        errors: dict[bool, InvalidModelError] = {}
        for holds in (True, False):
            warned = len(self._warnings)
            try:
                with self.facts.assuming(test, holds), region() as nodes:
                    built[holds] = Side(nodes, sides[holds != same]())
            except InvalidModelError as error:
                errors[holds] = error
                del self._warnings[warned:]
        if not built:
            raise errors[False]
        if errors:  # exporters guard code with the very condition that makes its shapes fit
            ((holds, side),) = built.items()
            case = "in one branch" if test.reads else f"if {in_words(~test if holds else test)}"
            self._warn(f"{label}: it cannot run {case}, so the model then fails: {errors[not holds]}")
            require(test if holds else ~test, f"it cannot run {case}")
            self.facts.learn(test, holds)
            on_loss()
            for node in side.nodes:
                add_node(node)
            return list(side.value)
        then, otherwise = built[True], built[False]
        results = [
            None if a is None or b is None else join(test, Side(then.nodes, a), Side(otherwise.nodes, b), f"result{k}")
            for k, (a, b) in enumerate(zip(then.value, otherwise.value))
        ]
        if then.nodes or otherwise.nodes:
            add_node(Branch(test, then.nodes, otherwise.nodes))
            _join_last_branches(built_nodes(), len(built_nodes()) - 1)
        return results

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.append(text)

    def _merged(self, test: Expr, then: Side, otherwise: Side, name: str) -> Any:
        """Joins the two sides into one tensor if no shape or known element is lost, and else into an `Either`."""
        a, b = then.value, otherwise.value
        if a is b:
            return a
        if isinstance(a, Tensor) and isinstance(b, Tensor) and (a.dtype, a.rank) == (b.dtype, b.rank):
            if is_known(a) and is_known(b):  # shape arithmetic
                if a.shape == b.shape and b.items and self._agree(test, elements(a), b.items):
                    return compute(b.shape, lambda *i: pick(ravel(i, b.shape), b.items or ()), b.dtype)
            elif self._agree(test, a.shape, b.shape):
                with self.facts.assuming(test, True):
                    sources = self._sources(a)
                with self.facts.assuming(test, False):
                    common = [x for x in self._sources(b) if x in sources]
                return reshaped(common[0], b.shape) if common else self._one(test, then, otherwise, name)
            elif test.reads:
                return self._one(test, then, otherwise, name)
        return Either(test, a, b)

    def _sources(self, x: Tensor) -> list[Tensor]:
        """The tensor, and those of which it is only a reshape."""
        found, simplified = [x], self.facts.simplified
        while (node := x.definition) and isinstance(node.body, Load):
            source = node.body.tensor
            still = {axis: 0 for axis, extent in moving(node.axes, x.shape).items() if simplified(extent) == 1}
            shift = substitute(ravel(node.body.args, source.shape) - ravel(node.axes, x.shape), still)
            if simplified(shift) != 0 or simplified(source.size) != simplified(x.size):
                break
            found.append(x := source)
        return found

    def _agree(self, test: Expr, then: Sequence[Extent], otherwise: Sequence[Extent]) -> bool:
        """Whether the values of the second side serve for the first too, as `n` does for 1 where `n == 1`."""
        with self.facts.assuming(test, True):
            return all(self.facts.simplified(a) == self.facts.simplified(b) for a, b in zip(then, otherwise))

    def joined(self, value: Any, what: str) -> Any:
        """Returns one value for all cases, which must be of one rank."""
        if not isinstance(value := self.resolved(value), Either):
            return value
        if len({x.rank for _, x in self.each(value) if isinstance(x, Tensor)}) > 1:
            raise NeedsFixedExtentError(
                f"{what} is {value}, but its rank must be fixed", way_to_one_rank(value.condition)
            )
        sides = [lambda side=side: [self.joined(side, what)] for side in (value.then, value.otherwise)]
        return self.fork(value.condition, sides, what, in_one_slot if value.is_branch else self._one)[0]

    def _one(self, test: Expr, then: Side, otherwise: Side, name: str) -> Any:
        a, b = then.value, otherwise.value
        if isinstance(a, MapRows) and isinstance(b, MapRows) and a.keys == b.keys:
            rows = self._one(test, Side(then.nodes, a.values), Side(otherwise.nodes, b.values), name)
            return replace(b, values=rows)
        if not isinstance(a, Tensor) or not isinstance(b, Tensor) or a.dtype is not b.dtype:
            return in_one_slot(test, then, otherwise, name)
        shape: Shape = ()
        own: list[int] = []
        for axis, (x, y) in enumerate(zip(a.shape, b.shape)):
            if self._agree(test, [x], [y]):
                shape += (y,)
            elif not any(map(is_run_time, (test, x, y))):
                shape += (as_extent(select(test, x, y)),)
            else:
                shape += (Joiner().extent(f"{name}_dim{axis}", x, y),)
                own.append(axis)
        slot = mutable_tensor(a.dtype, shape, name)
        for side in (then, otherwise):
            with region() as ending:
                for axis in own:
                    set_extent(as_expr(shape[axis]), side.value.shape[axis])
                copy_into(slot, side.value)
            side.nodes += ending
        return slot


def in_one_slot(test: Expr, then: Side, otherwise: Side, name: str) -> Any:
    """Each extent in which the sides differ becomes a run-time extent."""
    slot = new_slot(Joiner().join(name, form_of(then.value), form_of(otherwise.value)), name)
    for side in (then, otherwise):
        with region() as ending:
            assign([slot], [side.value])
        side.nodes += ending
    return slot


def is_known(x: Tensor) -> bool:
    """Whether its elements follow from constants and extents."""
    return x.is_constant or (x.items is not None and not any(item.reads for item in x.items))


def _join_last_branches(nodes: list[Node], position: int) -> None:
    """Makes one branch of two in a row on the same test, so that the passes can fuse a chain of nodes in it."""
    if not 0 < position < len(nodes):
        return
    first, second = nodes[position - 1 : position + 1]
    if isinstance(first, Branch) and isinstance(second, Branch) and first.value is second.value:
        del nodes[position]
        first.rely_on(second.after)
        for block, more in zip(first.blocks(), second.blocks()):
            seam = len(block)
            block += more
            _join_last_branches(block, seam)
