"""Tensors: a type and a shape, and what is known of their contents and their place in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir.dtypes import INDEX, POINTER, Array, DType
from emx_cgen.ir.expr import Expr, Extent, Shape, as_expr, as_extent, blank, const, describe, make, next_serial
from emx_cgen.ir.index import offset_of, product, ravel, row_major_strides
from emx_cgen.limits import MAX_ELEMENTS, MAX_EXTENT, MAX_RANK

if TYPE_CHECKING:
    from emx_cgen.ir.graph import Map


@dataclass(frozen=True)
class Placement:
    """A tensor that lives inside another one's memory."""

    base: Tensor
    offset: Extent
    strides: Shape


@dataclass(eq=False, repr=False)
class Tensor:
    dtype: DType
    shape: Shape
    name: str = ""
    data: Array | None = None  # the contents, where they are known at compile time
    definition: Map | None = None  # the map it was built as; passes leave this as it was
    is_constant: bool = False  # `constant_value` can give its contents
    items: tuple[Expr, ...] | None = None  # a small tensor's elements in row-major order, for shape arithmetic
    order: tuple[int, ...] | None = None  # axes from outermost in memory to innermost; None leaves the choice open
    placement: Placement | None = None
    is_pinned: bool = False  # it has row-major memory that nothing else shares
    role: str = ""  # names it as a parameter, where `name` would keep equal functions apart
    is_read_flat: bool = False  # a kernel counts on its strides
    is_mutable: bool = False  # it is written more than once, as a loop's state is
    serial: int = field(default_factory=next_serial)

    def __post_init__(self) -> None:
        self.shape = tuple(map(as_extent, self.shape))
        fixed = [extent for extent in self.shape if isinstance(extent, int)]
        if any(extent < 0 for extent in fixed):
            raise InvalidModelError(f"a tensor would have the negative shape {format_shape(self.shape)}")
        if len(self.shape) > MAX_RANK:
            raise UnsupportedError(f"a tensor of rank {len(self.shape)} is past the limit of {MAX_RANK}")
        if any(extent > MAX_EXTENT for extent in fixed) or as_expr(product(fixed)).hi > MAX_ELEMENTS:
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
    def strides(self) -> Shape:
        if self.placement:
            return self.placement.strides
        order = self.order or range(self.rank)
        strides = dict(zip(order, row_major_strides([self.shape[axis] for axis in order])))
        return tuple(strides[axis] for axis in range(self.rank))

    @property
    def root(self) -> Tensor:
        """The tensor that owns the memory."""
        tensor = self
        while tensor.placement:
            tensor = tensor.placement.base
        return tensor

    def locate(self, index: Sequence[Extent]) -> Expr:
        """Where an element is, counted in elements from the start of `root`."""
        offset, tensor = offset_of(index, self.strides), self
        while tensor.placement:
            offset, tensor = offset + tensor.placement.offset, tensor.placement.base
        return offset

    def __getitem__(self, index: Extent | Sequence[Extent]) -> Expr:
        """Reads an element. The index must be in range wherever the result is used."""
        subscripts = self._subscripts(index)
        if 0 in self.shape:
            return blank(self.dtype)  # nothing can reach it
        known = self.data is not None or self.items is not None
        if known and all(i.is_const and 0 <= i.value < as_expr(n).lo for i, n in zip(subscripts, self.shape)):
            if self.data is not None:
                return const(self.data[tuple(i.value for i in subscripts)], self.dtype)
            if self.items is not None:
                return self.items[int(ravel(subscripts, self.shape).value)]
        return make("load", subscripts, self.dtype, self)

    def address(self, index: Extent | Sequence[Extent] | None = None) -> Expr:
        """A pointer to an element, the first by default, for a C helper. Only tensors of a fixed `order` have one."""
        if self.order is None:
            raise TypeError("take the address of row_major(tensor), whose layout is fixed")
        return make("address", self._subscripts([0] * self.rank if index is None else index), POINTER, self)

    def element(self, index: Sequence[Extent]) -> Expr:
        """Like a subscript, but always a load: a kernel may read on from there."""
        return make("load", self._subscripts(index), self.dtype, self)

    def flat(self, offset: Extent) -> Expr:
        """Reads a row-major tensor as one long row."""
        assert self.order == tuple(range(self.rank))
        self.is_read_flat = True
        return make("load", (*[const(0)] * (self.rank - 1), as_expr(offset)), self.dtype, self)

    def _subscripts(self, index: Extent | Sequence[Extent]) -> tuple[Expr, ...]:
        subscripts = tuple(map(as_expr, index)) if isinstance(index, Sequence) else (as_expr(index),)
        if len(subscripts) != self.rank:
            raise InvalidModelError(f"an operand is {self}, where rank {len(subscripts)} is needed")
        if any(i.dtype is not INDEX for i in subscripts):
            raise TypeError("a subscript that comes from data must go through to_index")
        return tuple(const(0) if extent == 1 else i for i, extent in zip(subscripts, self.shape))


def dense_tensor(dtype: DType, shape: Sequence[Extent], name: str = "", **facts: Any) -> Tensor:
    """One that lies in memory in row-major order."""
    return Tensor(dtype, tuple(shape), name, order=tuple(range(len(shape))), **facts)


def format_shape(shape: Sequence[Extent | str]) -> str:
    return f"[{', '.join(map(describe, shape))}]"
