"""The ONNX values that are not tensors. Each is made of tensors, so no pass and no printer ever meets one."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Expr, Extent, Shape, as_expr, as_extent, const
from emx_cgen.ir.lifting import to_index
from emx_cgen.ir.operations import Op
from emx_cgen.ir.tensor import Tensor

NO_AXIS = -1  # in a table of shapes, the extent of an axis that an item of lower rank lacks


@dataclass(frozen=True)
class ItemForm:
    """What the items of a sequence have in common. With no `ranks`, there never is an item."""

    bounds: Shape = ()  # in terms of dims alone
    varying: frozenset[int] = frozenset()  # the axes along which an item may fall short of the bound
    ranks: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Stack:
    """Items in one tensor, each padded to the same bounds."""

    form: ItemForm
    data: Tensor  # [length, *bounds]
    shapes: Tensor | None = None  # int64 [length, rank], if any axis varies

    @property
    def length(self) -> Extent:
        return self.data.shape[0]

    @property
    def tensors(self) -> list[Tensor]:
        return [self.data, self.shapes] if self.shapes else [self.data]

    def extent(self, position: Extent, axis: int) -> Expr:
        if axis >= len(self.form.bounds):
            return const(NO_AXIS)
        if self.shapes and axis in self.form.varying:
            return to_index(self.shapes[position, axis])
        return as_expr(self.form.bounds[axis])


@dataclass(frozen=True, repr=False)
class SequenceValue:
    """The items of `stack`, then those of `tail`. Keeping the two apart lets a loop append in place."""

    dtype: DType
    stack: Stack | None = None
    tail: tuple[Tensor, ...] = ()

    def __repr__(self) -> str:
        return f"sequence of {self.length} {self.dtype} tensors"

    @property
    def length(self) -> Extent:
        return as_extent((self.stack.length if self.stack else 0) + len(self.tail))

    def appended(self, item: Tensor) -> SequenceValue:
        return SequenceValue(self.dtype, self.stack, (*self.tail, item))


@dataclass(frozen=True, repr=False)
class OptionalValue:
    present: Tensor  # a bool scalar
    payload: Value | None  # None if it is never present

    def __repr__(self) -> str:
        return f"optional {self.payload or 'nothing'}"


@dataclass(frozen=True, repr=False)
class MapValue:
    keys: Tensor
    values: Tensor

    def __repr__(self) -> str:
        return f"map from {self.keys.dtype} to {self.values.dtype}"


@dataclass(frozen=True, repr=False)
class MapRows:
    """A sequence of maps that all have the same fixed keys."""

    keys: tuple[int | str, ...]
    values: Tensor  # [length, len(keys)]

    def __repr__(self) -> str:
        return f"sequence of maps, {self.values}"


@dataclass(frozen=True, repr=False)
class Either:
    """A value whose shape or rank a condition decides. Only the side that it names has been computed."""

    condition: Expr
    then: Value
    otherwise: Value
    is_branch: bool = False  # it is the result of an If, whose differing extents are run-time extents in the C API

    def __repr__(self) -> str:
        return f"{self.then} or {self.otherwise}"

    def side(self, holds: bool) -> Value:
        return self.then if holds else self.otherwise


def in_words(condition: Expr) -> str:
    """Describes an `Either` for messages and comments."""
    word = {Op.EQUAL: "is", Op.NOT_EQUAL: "is not", Op.AND: "and"}.get(condition.op)
    return f" {word} ".join(map(in_words, condition.args)) if word else str(condition)


Value = Tensor | SequenceValue | OptionalValue | MapValue | MapRows | Either


class PortKind(Enum):
    TENSOR = auto()
    SEQUENCE = auto()  # the items, then their shapes if those vary
    MAP = auto()  # the keys, then the values
    ROWS = auto()  # a sequence of maps with fixed keys, as one table


@dataclass(frozen=True)
class PortLayout:
    """How a port's tensors form its value: an optional's flag comes first, then those of the `kind`."""

    kind: PortKind
    is_optional: bool = False
    keys: tuple[int | str, ...] = ()  # the key of each column of the rows

    def describe(self) -> str:
        """Describes the layout for the header."""
        lacking = f"({NO_AXIS} for an axis that one lacks)"
        parts = {
            PortKind.TENSOR: "a tensor",
            PortKind.SEQUENCE: f"a sequence: its items, and if they vary, their shapes {lacking}",
            PortKind.MAP: "a map: its keys, then its values",
            PortKind.ROWS: f"a map in each row; the columns have the keys {', '.join(map(repr, self.keys))}",
        }
        flag = "a flag that says whether it is present, then " if self.is_optional else ""
        return flag + parts[self.kind]
