"""Attention as one node, so that a kernel can take it whole."""

from __future__ import annotations

from dataclasses import dataclass

from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Expr, Extent, Index, Shape, Var
from emx_cgen.ir.graph import Node
from emx_cgen.ir.index import product
from emx_cgen.ir.rewrite import moving, replace, tensors_in
from emx_cgen.ir.tensor import Tensor


@dataclass(frozen=True)
class SoftmaxRule:
    dtype: DType  # the type that the scores and the probabilities are rounded to
    may_be_masked: bool = False  # a row that is all minus infinity gives zeros, and not NaN
    rounds_each_step: bool = False
    zeroes_nan: bool = False  # a probability that is NaN counts as 0, whatever made it so


@dataclass(eq=False)
class Attention(Node):
    """out = softmax(score) times v, with the softmax along the keys.

    Tensors are [batch, head, position, feature]. If `k` and `v` have fewer heads, neighbours in `q` share one.
    `key_scale` and `zeroes_nan` occur only in a pattern that was recognised for the fused kernel. If that is of
    float16, `dot` and `out` are still float32, as the sums of its products were.
    """

    out: Tensor
    q: Tensor
    k: Tensor
    v: Tensor
    axes: Index  # batch, head of `q`, query and key
    dot: Var  # stands for the product of that query and that key, in the type of `q`
    score: Expr  # a function of `axes` and `dot` that scales, caps and masks
    softmax: SoftmaxRule
    sink: Expr | None = None  # the head's score of one more key, whose value is 0
    key_scale: float = 1.0  # multiplies each element of `k` before the product, which rounds it to its type

    @property
    def score_shape(self) -> Shape:
        return (*self.q.shape[:3], self.k.shape[2])

    @property
    def multiplications(self) -> Extent:
        return product(self.score_shape) * (self.q.shape[3] + self.v.shape[3])

    def score_at(self, dot: Expr, index: Index) -> Expr:
        return replace(self.score, {**moving(self.axes, index), self.dot: dot})

    def expressions(self) -> list[Expr]:
        return [self.score] if self.sink is None else [self.score, self.sink]

    def reads(self) -> list[Tensor]:
        return list(dict.fromkeys([self.q, self.k, self.v, *tensors_in(*self.expressions())]))

    def writes(self) -> list[Tensor]:
        return [self.out]
