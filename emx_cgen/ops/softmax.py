"""Softmax and its relatives."""

from __future__ import annotations

import math
from collections.abc import Callable

from emx_cgen.ir import Expr, Tensor, call, cast, compute, equal, maximum, reduce_over, select, sum_over, to_index
from emx_cgen.ops.common import axis_of, replaced
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.reductions import position_of_extreme
from emx_cgen.ops.registry import op
from emx_cgen.ops.reshaping import flatten, reshaped


def softmax(x: Tensor, axis: int, logarithm: bool = False, may_be_masked: bool = False) -> Tensor:
    """With `may_be_masked`, a row that is all minus infinity gives zeros in place of NaN."""

    def element(*i: Expr) -> Expr:
        def total_of(term: Callable[[Expr], Expr]) -> Expr:
            return sum_over([x.shape[axis]], lambda k: term(x[replaced(i, axis, k)] - peak), x.dtype)

        peak = reduce_over("max", [x.shape[axis]], lambda k: x[replaced(i, axis, k)])
        if logarithm:  # the greatest element's term, 1, stays out of the sum, where it would swallow the small ones
            ties = total_of(lambda gap: select(equal(gap, 0), 1.0, 0.0)) - 1
            return x[i] - peak - call("log1p", total_of(lambda gap: select(equal(gap, 0), 0, call("exp", gap))) + ties)
        if may_be_masked:
            peak = select(equal(peak, -math.inf), 0, peak)
        total = total_of(lambda gap: call("exp", gap))
        return call("exp", x[i] - peak) / (maximum(total, 1) if may_be_masked else total)

    return compute(x.shape, element, x.dtype)


def hardmax(x: Tensor, axis: int) -> Tensor:
    first = position_of_extreme(x, axis, "max")
    return compute(x.shape, lambda *i: cast(equal(to_index(first[replaced(i, axis, 0)]), i[axis]), x.dtype))


@op("Softmax", "LogSoftmax", "Hardmax", since=13)
def along_axis(x: Tensor, *, node: NodeContext, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    return hardmax(x, axis) if node.op_type == "Hardmax" else softmax(x, axis, node.op_type == "LogSoftmax")


@op("Softmax", "LogSoftmax", "Hardmax")
def from_axis_on(x: Tensor, *, node: NodeContext, axis: int) -> Tensor:
    """Before opset 13 they treat all axes from `axis` on as one."""
    return reshaped(along_axis(flatten(x, axis=axis), node=node, axis=1), x.shape)
