"""Tensors: a type and a shape, what is known of their contents, where they are stored, and reads of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir.dtypes import INDEX, POINTER, Array, DType
from emx_cgen.ir.expr import Expr, Extent, Index, Shape, Span, as_expr, as_extent, blank, const, describe, next_serial
from emx_cgen.ir.index import offset_of, product, ravel, strides_in_order
from emx_cgen.ir.operations import Op
from emx_cgen.limits import MAX_ELEMENTS, MAX_EXTENT, MAX_RANK

_ONE_SUBSCRIPT = (Expr, int, np.integer)


class Storage(StrEnum):
    INPUT = auto()  # the caller's memory, row-major, and only read
    OUTPUT = auto()  # the caller's memory, row-major
    WEIGHT = auto()  # constant data in the program or its weight file
    SCRATCH = auto()  # in the workspace. Passes may fuse it away, choose its layout, or make it an alias.
    SNAPSHOT = auto()  # in the workspace, row-major: a copy that a later write to its source must not change
    STATE = auto()  # in the workspace, row-major, and written more than once: a loop's state or a branch's result
    KEPT = auto()  # the caller's memory, row-major, which lasts from one call to the next
    STACK = auto()  # a small array inside one nest


class Sharing(StrEnum):
    """How an alias uses the memory of its base."""

    VIEW = auto()  # it reads what was written there, and nothing writes through it
    PART = auto()  # it is written there, in place of a copy into the base
    REUSE = auto()  # it overwrites a base that nothing reads afterwards


@dataclass(frozen=True)
class Alias:
    """Element `index` of the tensor lies `offset + index · strides` elements into the memory of `base`."""

    sharing: Sharing
    base: Tensor
    offset: Extent
    strides: Shape


@dataclass(frozen=True)
class FoldingCost:
    steps: float  # operations on elements, along the longest chain of maps that lead to it
    stored: float  # elements of the model's own constants that it rests on


@dataclass(frozen=True)
class Decoding:
    """A real number as (code - zero) * scale."""

    code: Expr
    zero: Expr
    scale: Expr
    allows_int8_input: bool = False  # the model lets a product with it round its other operand to 8 bits


@dataclass(frozen=True, eq=False)
class Formula:
    """tensor[axes] = body, as an operator wrote it. Fusion changes the graph's maps, and never this."""

    axes: Index
    body: Expr
    cost: FoldingCost | None = None  # if it can be computed at compile time
    decoding: Decoding | None = None  # the parts of the body, if the operator dequantises
    scales: tuple[str, ...] = ()  # the scales in words, as in `Node.scales`
    softmax_of: Tensor | None = None  # the operand, if it is a Softmax operator along the last axis
    rounds_each_step: bool = False  # whether that Softmax rounds after each step


@dataclass(eq=False, repr=False)
class Tensor:
    dtype: DType
    shape: Shape
    name: str = ""
    role: str = ""  # names it as a parameter, where `name` would keep equal functions apart

    storage: Storage = Storage.SCRATCH
    order: tuple[int, ...] | None = None  # axes from outermost in memory to innermost; None leaves the choice open
    alias: Alias | None = None  # None if it has memory of its own

    data: Array | None = None  # the contents, where they are stored at compile time
    definition: Formula | None = None
    items: tuple[Expr, ...] | None = None  # a small tensor's elements in row-major order, for shape arithmetic
    is_learned: bool = False  # under --updatable: another weight file may hold other values, so the C must read them

    serial: int = field(default_factory=next_serial)

    def __post_init__(self) -> None:
        self.shape = tuple(map(as_extent, self.shape))
        fixed = [extent for extent in self.shape if isinstance(extent, int)]
        if any(extent < 0 for extent in fixed):
            raise InvalidModelError(f"a tensor would have the negative shape {format_shape(self.shape)}")
        if len(self.shape) > MAX_RANK:
            raise UnsupportedError(f"a tensor of rank {len(self.shape)} is past the limit of {MAX_RANK}")
        if any(extent > MAX_EXTENT for extent in fixed) or math.prod(fixed) > MAX_ELEMENTS:
            raise UnsupportedError(
                f"a tensor of shape {format_shape(self.shape)} is past the limit of "
                f"{MAX_EXTENT:,} along an axis and {MAX_ELEMENTS:,} elements in all"
            )
        if any(isinstance(extent, Expr) and (extent.reads or extent.dtype is not INDEX) for extent in self.shape):
            raise TypeError("an extent that comes from data must go through define_extent")

    def __repr__(self) -> str:
        return f"{self.dtype}{format_shape(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Extent:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(extent, int) for extent in self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether `constant_value` can give its contents."""
        return self.data is not None or (self.definition is not None and self.definition.cost is not None)

    @property
    def is_pinned(self) -> bool:
        """Whether it must be written to row-major memory of its own."""
        return self.storage in (Storage.OUTPUT, Storage.SNAPSHOT, Storage.STATE, Storage.KEPT)

    @property
    def strides(self) -> Shape:
        return self.alias.strides if self.alias else strides_in_order(self.shape, self.order)

    @property
    def root(self) -> Tensor:
        """The tensor that owns the memory."""
        tensor = self
        while tensor.alias:
            tensor = tensor.alias.base
        return tensor

    def lies_in(self, other: Tensor) -> bool:
        """Whether it is `other`, or an alias of it at any remove."""
        tensor = self
        while tensor is not other and tensor.alias:
            tensor = tensor.alias.base
        return tensor is other

    def locate(self, index: Sequence[Extent]) -> Expr:
        """Returns where an element is, counted in elements from the start of `root`."""
        offset, tensor = offset_of(index, self.strides), self
        while tensor.alias:
            offset, tensor = offset + tensor.alias.offset, tensor.alias.base
        return offset

    def __getitem__(self, index: Extent | Sequence[Extent]) -> Expr:
        """Reads an element. The index must be in range wherever the result is used."""
        subscripts = self._subscripts(index)
        if 0 in self.shape:
            return blank(self.dtype)  # nothing can reach it
        known = (self.data is not None and not self.is_learned) or self.items is not None
        if known and all(i.is_const and 0 <= i.value < as_expr(n).lo for i, n in zip(subscripts, self.shape)):
            if self.data is not None:
                return const(self.data[tuple(i.value for i in subscripts)], self.dtype)
            if self.items is not None:
                return self.items[int(ravel(subscripts, self.shape).value)]
        return Load.of(self, subscripts)

    def address(self, index: Extent | Sequence[Extent] | None = None) -> Address:
        """A pointer to an element, the first by default, for a C helper. Only tensors of a fixed `order` have one."""
        if self.order is None:
            raise TypeError("take the address of row_major(tensor), whose layout is fixed")
        return Address.of(self, self._subscripts([0] * self.rank if index is None else index))

    def element(self, index: Extent | Sequence[Extent]) -> Load:
        """Returns a load even where a subscript would give a constant, so that a store may name it and a kernel may
        read on from there.
        """
        return Load.of(self, self._subscripts(index))

    def flat(self, offset: Extent) -> Load:
        """Reads a row-major tensor as one long row. It must be among the `operands` of a kernel's plan."""
        assert self.order == tuple(range(self.rank))
        return Load.of(self, (*[const(0)] * (self.rank - 1), as_expr(offset)))

    def _subscripts(self, index: Extent | Sequence[Extent]) -> tuple[Expr, ...]:
        subscripts = [as_expr(index)] if isinstance(index, _ONE_SUBSCRIPT) else list(map(as_expr, index))
        if len(subscripts) != len(self.shape):
            raise InvalidModelError(f"an operand is {self}, where rank {len(subscripts)} is needed")
        for axis, extent in enumerate(self.shape):
            if subscripts[axis].dtype is not INDEX:
                raise TypeError("a subscript that comes from data must go through to_index")
            if extent == 1:
                subscripts[axis] = const(0)
        return tuple(subscripts)


class Access(Expr):
    """Names the element of `tensor` whose subscripts are the operands."""

    __slots__ = _details = ("tensor",)
    __match_args__ = ("tensor", "args")
    tensor: Tensor

    def _set_up(self, op: Op, args: Index, dtype: DType, span: Span | None) -> None:
        super()._set_up(op, args, dtype, span)
        self.reads = True

    @property
    def position(self) -> Expr:
        """Counted in elements from the start of the memory that holds the tensor."""
        return self.tensor.locate(self.args)

    def _sort_label(self) -> str:
        return f"{self.tensor.serial:020}"


class Load(Access):
    """The value of an element, or with a vector type, of the elements that start there."""

    __slots__ = ()

    @classmethod
    def of(cls, tensor: Tensor, index: Index, dtype: DType | None = None) -> Load:
        return cls._intern(Op.LOAD, index, dtype or tensor.dtype, None, tensor)

    def _described(self, operands: list[str]) -> str:
        return f"{self.tensor.name}[{', '.join(operands)}]"


class Address(Access):
    __slots__ = ()

    @classmethod
    def of(cls, tensor: Tensor, index: Index) -> Address:
        return cls._intern(Op.ADDRESS, index, POINTER, None, tensor)


def as_load(expr: Expr) -> Load:
    """Asserts that the place which a store writes is still a load after a substitution in its subscripts."""
    assert isinstance(expr, Load), f"{expr} names no element"
    return expr


def dense_tensor(dtype: DType, shape: Sequence[Extent], name: str = "", storage: Storage = Storage.SCRATCH) -> Tensor:
    """Makes a tensor that lies in memory in row-major order."""
    return Tensor(dtype, tuple(shape), name, storage=storage, order=tuple(range(len(shape))))


def format_shape(shape: Sequence[Extent | str]) -> str:
    return f"[{', '.join(map(describe, shape))}]"
