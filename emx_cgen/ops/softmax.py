"""Softmax and its relatives."""

from __future__ import annotations

from emx_cgen.ir import Expr, Tensor, call, cast, compute, equal, reduce_over, sum_over, to_index
from emx_cgen.ops.common import axis_of, replaced
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.reductions import position_of_extreme
from emx_cgen.ops.registry import op
from emx_cgen.ops.reshaping import flatten, reshaped


def softmax(x: Tensor, axis: int, logarithm: bool = False) -> Tensor:
    def element(*i: Expr) -> Expr:
        extents = [x.shape[axis]]
        peak = reduce_over("max", extents, lambda k: x[replaced(i, axis, k)])
        total = sum_over(extents, lambda k: call("exp", x[replaced(i, axis, k)] - peak), x.dtype)
        return x[i] - peak - call("log", total) if logarithm else call("exp", x[i] - peak) / total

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
