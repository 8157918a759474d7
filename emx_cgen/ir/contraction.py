"""Matrix products and convolutions. They keep their structure until a kernel is chosen for them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from emx_cgen.ir.build import compute, decoded_value
from emx_cgen.ir.deferring import fixed_shape, in_slices
from emx_cgen.ir.dtypes import INT8, INT16, INT32, UINT8, UINT16, Array, DType
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Extent, Index, Shape, Var, as_expr
from emx_cgen.ir.graph import Node
from emx_cgen.ir.index import product
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import moving, replace, tensors_in
from emx_cgen.ir.scalar import all_of, cast, guard, reduce_over, within
from emx_cgen.ir.tensor import Decoding, Tensor

FEW_WEIGHTS = 64  # as floats they take less room than the code that would decode them


def is_symmetric(codes: DType, zeros: Array | None, is_per_channel: bool) -> bool:
    """Whether the quantiser's scheme, and not luck, puts the zero points in the middle of 8-bit codes.

    Then the codes less their zero points fit int8 after any training. One unsigned zero point of 128 may be luck.
    """
    if zeros is None:
        return codes is INT8
    return (
        bool((zeros == 0).all()) if codes is INT8 else codes is UINT8 and is_per_channel and bool((zeros == 128).all())
    )


@dataclass(frozen=True)
class Coding:
    """Weights that are stored as codes: weight[i] = (code[i] - zeros[i // block]) * scales[i // block].

    Codes are integers, or else 16-bit floats that stand for themselves. They, the scales and the zero points are
    deferred constants, which only the kernel's packing evaluates.
    """

    scales: Tensor  # with a single element if all blocks agree
    zeros: Tensor  # likewise
    block: tuple[int, ...]  # for each axis of the weights, how many neighbours share a scale
    dtype: DType  # the type that the weights are rounded to
    bits: int  # the width of a code: 2, 4, 8 or 16. Under 8, codes are unsigned.
    allows_int8_input: bool = False

    def decoded(self, code: Expr, zero: Expr, scale: Expr) -> Expr:
        return cast(code if code.dtype.is_float else decoded_value(Decoding(code, zero, scale)), self.dtype)


@dataclass(eq=False)
class Contraction(Node):
    """out[axes] = epilogue, in which the variable `total` stands for the sum of (x - x_zero) * w."""

    out: Tensor
    axes: Index
    total: Var
    epilogue: Expr
    x: Tensor
    w: Tensor
    x_zero: Expr  # one value for all of x, in the accumulator's wide type; 0 for floats
    coding: Coding | None = field(default=None, kw_only=True)  # if there is one, `w` holds codes
    is_only_an_output: bool = field(default=False, kw_only=True)  # nothing reads `out` but its copy to the caller
    shares_weights: bool = field(default=False, kw_only=True)  # a product with other rows has the same large `w`

    @property
    def accumulator(self) -> DType:
        return self.total.dtype

    @property
    def is_channels_first(self) -> bool:
        """Whether `out` is laid out with its last axis innermost, and that is not the axis of the channels."""
        last = self.out.rank - 1
        return self.channel_axis != last and self.out.order is not None and self.out.order[-1] == last

    @property
    def loops(self) -> dict[Var, Extent]:
        return moving(self.axes, self.out.shape)

    @property
    def channel_axis(self) -> int:
        """The axis of `out` that picks a column of weights."""
        raise NotImplementedError

    @property
    def weight_channel_axis(self) -> int:
        """The same axis, in `w`."""
        raise NotImplementedError

    @property
    def depth(self) -> Shape:
        """The extents that are summed over."""
        raise NotImplementedError

    def term(self, index: Index, k: Index) -> Expr:
        raise NotImplementedError

    def weight(self, index: Index) -> Expr:
        """Returns a weight's real value, decoded if it is stored as a code."""
        if not (coding := self.coding):
            return self.w[index]
        block = [i // size for i, size in zip(index, coding.block)]
        return coding.decoded(self.w[index], coding.zeros[block], coding.scales[block])

    def weight_values(self) -> Iterator[Array]:
        """The real values of constant weights, some channels at a time."""
        if self.coding:
            yield from in_slices(fixed_shape(self.w.shape), self.weight_channel_axis, lambda *i: self.weight(i))
        elif (values := constant_value(self.w)) is not None:
            yield values

    @property
    def multiplications(self) -> Extent:
        return product((*self.out.shape, *self.depth))

    def finish(self, total: Expr, index: Sequence[Extent]) -> Expr:
        """The value to store at `index`, given its sum."""
        return replace(self.epilogue, {**moving(self.axes, index), self.total: total})

    def plain_body(self, index: Index) -> Expr:
        """The whole computation of one element, as the body of a map."""
        return self.finish(reduce_over(Op.ADD, self.depth, lambda *k: self.term(index, k), self.accumulator), index)

    def with_signed_input(self) -> Self:
        """The same sums, with unsigned codes and their zero point moved down by half their range."""
        if self.x.dtype not in (UINT8, UINT16):
            return self
        x, half = self.x, 2 ** (self.x.dtype.bits - 1)
        moved = compute(x.shape, lambda *i: cast(x[i], INT32) - half, INT8 if x.dtype is UINT8 else INT16)
        return dataclasses.replace(self, x=moved, x_zero=self.x_zero - half)

    def expressions(self) -> list[Expr]:
        return [self.epilogue, self.x_zero]

    def reads(self) -> list[Tensor]:
        coding = (self.coding.scales, self.coding.zeros) if self.coding else ()
        return list(dict.fromkeys([self.x, self.w, *coding, *tensors_in(*self.expressions())]))

    def writes(self) -> list[Tensor]:
        return [self.out]

    def _product(self, x: Expr, w: Expr) -> Expr:
        wide = self.accumulator.wide
        return (cast(x, wide) if self.x_zero == 0 else cast(x, wide) - self.x_zero) * cast(w, wide)


@dataclass(eq=False)
class MatMul(Contraction):
    """x is [batch..., M, K]. w is [K, N], or [batch..., K, N] with the same batch extents."""

    @property
    def channel_axis(self) -> int:
        return self.out.rank - 1

    @property
    def weight_channel_axis(self) -> int:
        return self.w.rank - 1

    @property
    def depth(self) -> Shape:
        return self.x.shape[-1:]

    def term(self, index: Index, k: Index) -> Expr:
        batch = index[:-2] if self.w.rank > 2 else ()
        return self._product(self.x[(*index[:-1], *k)], self.weight((*batch, *k, index[-1])))


@dataclass(eq=False)
class Convolution(Contraction):
    """x is [N, C, spatial...] and w is [O, C / groups, kernel...]. Padding adds nothing to the sum."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Shape  # before each spatial axis; what comes after follows from the output's shape
    groups: int

    @property
    def channel_axis(self) -> int:
        return 1

    @property
    def weight_channel_axis(self) -> int:
        return 0

    @property
    def depth(self) -> Shape:
        return (*self.w.shape[2:], self.w.shape[1])

    @property
    def channels_last(self) -> tuple[int, ...]:
        """The memory order in which kernels read `x` and write `out`."""
        return (0, *range(2, self.out.rank), 1)

    def term(self, index: Index, k: Index) -> Expr:
        batch, feature, *place = index
        *tap, channel = k
        source = [
            as_expr(p * stride + t * dilation - pad)
            for p, t, stride, dilation, pad in zip(place, tap, self.strides, self.dilations, self.pads)
        ]
        group = feature // (self.w.shape[0] // self.groups) if self.groups > 1 else 0
        x = self.x[(batch, group * self.w.shape[1] + channel, *source)]
        inside = all_of(map(within, source, self.x.shape[2:]))
        return guard(inside, self._product(x, self.weight((feature, channel, *tap))), 0)
