"""Softmax and its relatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from emx_cgen.ir import (
    FLOAT16,
    DType,
    Expr,
    Op,
    Tensor,
    absolute,
    call,
    cast,
    compute,
    equal,
    maximum,
    reduce_over,
    select,
    sum_over,
    to_index,
)
from emx_cgen.ops.common import axis_of, replaced
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import reshaped
from emx_cgen.ops.registry import op
from emx_cgen.ops.tensor.reductions import position_of_extreme
from emx_cgen.ops.tensor.reshaping import flatten


def softmax(x: Tensor, axis: int, may_be_masked: bool = False, stepwise: bool = False) -> Tensor:
    """Computes Softmax. With `may_be_masked`, a row that is all minus infinity gives zeros in place of NaN."""

    def step(value: Expr) -> Expr:
        return cast(cast(value, x.dtype), value.dtype) if stepwise else value

    def element(*i: Expr) -> Expr:
        peak = reduce_over(Op.MAX, [x.shape[axis]], lambda k: x[replaced(i, axis, k)])
        shift = select(equal(peak, -math.inf), 0, peak) if may_be_masked else peak

        def term(k: Expr) -> Expr:
            return step(call(Op.EXP, step(x[replaced(i, axis, k)] - shift)))

        total = sum_over([x.shape[axis]], term, x.dtype)
        total = select(step(total) < math.inf, step(total), total)
        return term(i[axis]) / (maximum(total, 1) if may_be_masked else total)

    return compute(x.shape, element, x.dtype)


def rounds_each_step(dtype: DType, node: NodeContext) -> bool:
    """Whether each step is rounded to float16, as in the function body that ONNX gives for Softmax."""
    return dtype is FLOAT16 and not node.follows_practice


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The greatest element's term, 1, stays out of the sum, where it would swallow the small ones."""

    def element(*i: Expr) -> Expr:
        peak = reduce_over(Op.MAX, [x.shape[axis]], lambda k: x[replaced(i, axis, k)])

        def total_of(term: Callable[[Expr], Expr]) -> Expr:
            return sum_over([x.shape[axis]], lambda k: term(x[replaced(i, axis, k)]), x.dtype)

        def decay(value: Expr) -> Expr:
            """No gap is positive, and an exponential that is seen not to pass 1 has a shorter form in vectors."""
            gap = value - peak
            return select(equal(gap, 0), 0, call(Op.EXP, -absolute(gap)))

        ties = total_of(lambda value: select(equal(value, peak), 1.0, 0.0)) - 1
        return x[i] - peak - call(Op.LOG1P, total_of(decay) + ties)

    return compute(x.shape, element, x.dtype)


def hardmax(x: Tensor, axis: int) -> Tensor:
    first = position_of_extreme(x, axis, Op.MAX)
    return compute(x.shape, lambda *i: cast(equal(to_index(first[replaced(i, axis, 0)]), i[axis]), x.dtype))


@op("Softmax", "LogSoftmax", "Hardmax", since=13)
def along_axis(x: Tensor, *, node: NodeContext, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    if node.op_type == "Softmax":
        stepwise = rounds_each_step(x.dtype, node)
        y = softmax(x, axis, stepwise=stepwise)
        if y.definition and axis == x.rank - 1:
            y.definition = replace(y.definition, softmax_of=x, rounds_each_step=stepwise)
        return y
    return hardmax(x, axis) if node.op_type == "Hardmax" else log_softmax(x, axis)


@op("Softmax", "LogSoftmax", "Hardmax")
def from_axis_on(x: Tensor, *, node: NodeContext, axis: int) -> Tensor:
    """Applies the rule before opset 13, where all axes from `axis` on count as one."""
    return reshaped(along_axis(flatten(x, axis=axis), node=node, axis=1), x.shape)
