"""The loop IR: the statements of one C function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any

from emx_cgen.ir.expr import Expr, Helper, Var
from emx_cgen.ir.tensor import Load, Tensor


class Unroll(Enum):
    """What a loop asks of the C compiler."""

    FULLY = auto()
    NEVER = auto()
    AS_VECTOR = auto()


class Status(IntEnum):
    """What the generated entry points return."""

    OK = 0
    INDEX_OUT_OF_RANGE = 1
    CAPACITY_EXCEEDED = 2
    SHAPE_MISMATCH = 3
    WEIGHTS_NOT_LOADED = 4
    INVALID_VALUE = 5
    BUSY = 6
    NEEDS_RESET = 7


@dataclass
class Statement:
    def expressions(self) -> list[Expr]:
        """Returns the statement's own expressions, without those of the statements inside it."""
        return [value for value in vars(self).values() if isinstance(value, Expr)]

    def blocks(self) -> tuple[list[Statement], ...]:
        return ()


@dataclass
class For(Statement):
    index: Var
    start: Expr
    stop: Expr
    step: int = 1
    body: list[Statement] = field(default_factory=list)
    unroll: Unroll | None = None
    independent: bool = False  # no iteration reads or writes what another writes
    is_parallel: bool = False  # threads share its iterations
    repeatable: bool = False  # an iteration that runs twice stores the same again

    def blocks(self) -> tuple[list[Statement], ...]:
        return (self.body,)


@dataclass
class While(Statement):
    condition: Expr
    body: list[Statement] = field(default_factory=list)

    def blocks(self) -> tuple[list[Statement], ...]:
        return (self.body,)


@dataclass
class If(Statement):
    condition: Expr
    then: list[Statement] = field(default_factory=list)
    otherwise: list[Statement] = field(default_factory=list)

    def blocks(self) -> tuple[list[Statement], ...]:
        return self.then, self.otherwise


@dataclass
class Declare(Statement):
    variable: Var
    value: Expr
    mutable: bool = False


@dataclass
class DeclareArray(Statement):
    """A small tensor on the stack."""

    tensor: Tensor
    size: int


@dataclass
class Assign(Statement):
    variable: Var
    value: Expr


@dataclass
class Store(Statement):
    element: Load  # the place that is written
    value: Expr


@dataclass
class Call(Statement):
    """A C helper, called for what it does to the tensors in `writes`. `result` is declared to hold its value."""

    call: Helper
    writes: tuple[Tensor, ...] = ()
    result: Var | None = None


@dataclass
class Fail(Statement):
    status: Status
    passed_on: Expr | None = None  # a status from the user's C, which is returned in its place


@dataclass
class Break(Statement):
    pass


@dataclass
class DefaultModes(Statement):
    """Floats round to nearest and keep subnormal numbers until the block ends, whatever the caller has set."""


@dataclass
class Comment(Statement):
    text: str
    step: int | None = None  # the step of the memory plan whose code starts here


def walk_statements(body: Sequence[Statement]) -> Iterator[Statement]:
    pending = list(body[::-1])
    while pending:
        yield (statement := pending.pop())
        for block in statement.blocks()[::-1]:
            pending += block[::-1]


def expressions_in(body: Sequence[Statement]) -> list[Expr]:
    return [expr for statement in walk_statements(body) for expr in statement.expressions()]


def free_extents(body: Sequence[Statement]) -> list[Var]:
    """The dims and run-time extents that it names, oldest first."""
    variables = {variable for expr in expressions_in(body) for variable in expr.variables}
    return sorted((v for v in variables if not v.is_local), key=lambda v: v.serial)


def arrays_in(body: Sequence[Statement]) -> list[DeclareArray]:
    return [statement for statement in walk_statements(body) if isinstance(statement, DeclareArray)]


def may_fail(body: Sequence[Statement]) -> bool:
    return any(isinstance(statement, Fail) for statement in walk_statements(body))


def written_in(body: Sequence[Statement]) -> list[Tensor]:
    written: list[Tensor] = []
    for statement in walk_statements(body):
        if isinstance(statement, Store):
            written.append(statement.element.tensor)
        elif isinstance(statement, Call):
            written += statement.writes
    return list(dict.fromkeys(written))


def map_expressions(
    body: Sequence[Statement], change: Callable[[Expr], Expr], rename: Callable[[Tensor], Tensor] = lambda same: same
) -> list[Statement]:
    """`rename` applies to the tensors that statements name outside their expressions."""

    def changed(value: object) -> Any:
        if isinstance(value, Expr):
            return change(value)
        if isinstance(value, Tensor | tuple):
            return rename(value) if isinstance(value, Tensor) else tuple(map(changed, value))
        return map_expressions(value, change, rename) if isinstance(value, list) else value

    return [type(old)(*map(changed, vars(old).values())) for old in body]
