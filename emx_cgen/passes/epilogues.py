"""A chain of scales and shifts after a contraction, such as a bias and a BatchNorm, becomes one step.

A float product's scale goes into its weights. An integer product keeps one multiplication, which also does the
requantisation's division. `regrouping` says when that moves the result by rounding noise only.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from emx_cgen.ir.build import building, compute, region
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT32, FLOAT64, DType
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, const, walk
from emx_cgen.ir.graph import Graph, Node, replace_nodes
from emx_cgen.ir.numerics import Numerics, Sensitivity
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import reads_only_constants, replace, rewrite, tensors_in
from emx_cgen.ir.scalar import call, cast, maximum, minimum
from emx_cgen.ir.tensor import Tensor
from emx_cgen.passes.regrouping import combined_scale, fits_into_weights, has_exact_ties, weight_sizes
from emx_cgen.passes.sensitivity import Sensitivities


@dataclass(frozen=True)
class _Affine:
    """total * scale + shift, worked out in float64."""

    scale: Expr
    shift: Expr
    steps: tuple[tuple[Op, Expr], ...] = ()  # each operation that it stands for, and its constant


def simplify_epilogues(graph: Graph, numerics: Numerics) -> None:
    if not numerics.may_use_values:
        return
    sensitivities = Sensitivities(graph)

    def simplify(node: Node) -> list[Node]:
        if not isinstance(node, Contraction) or node.out.size == 0:
            return [node]
        with building(numerics, node) as nodes:
            if node.accumulator.is_integer:
                node.epilogue = rewrite(node.epilogue, _clamp_once)
            _collapse_chain(node, numerics, sensitivities)
        return [*nodes, node]

    replace_nodes(graph.nodes, simplify)


def _clamp_once(expr: Expr) -> Expr | None:
    """Moves a Relu or a Clip from before the quantiser's division into the quantiser's own bounds."""
    if expr.op is not Op.ROUND_CLAMP:
        return None
    value, lo, hi = expr.args
    value, scale = value.args if value.op is Op.DIV else (value, const(1, value.dtype))
    if not (scale.is_const and 0 < scale.value < np.inf):
        return None
    if any(tensor.dtype.is_float and not tensor.is_constant for tensor in tensors_in(value)):
        return None  # a NaN passes a Relu, and must get the least code, not the Relu's bound
    while value.op in (Op.MAX, Op.MIN) and value.args[1].is_const and np.isfinite(value.args[1].value):
        bound = minimum(maximum(call(Op.RINT, value.args[1] / scale), lo), hi)
        lo, hi = (bound, hi) if value.op is Op.MAX else (lo, bound)
        value = value.args[0]
    return call(Op.ROUND_CLAMP, value / scale, lo, hi)


def _collapse_chain(node: Contraction, numerics: Numerics, sensitivities: Sensitivities) -> None:
    channel = node.axes[node.channel_axis]
    start = cast(node.total, FLOAT32)
    chain = {start: _Affine(const(1, FLOAT64), const(0, FLOAT64))}
    for expr in walk(node.epilogue):
        if (step := _next_step(expr, chain, channel)) is not None:
            chain[expr] = step
    # The chain must carry every use of the sum, so it ends before a fork such as that of x * Sigmoid(1.7 * x).
    ends = sorted(chain, key=lambda expr: -len(chain[expr].steps))
    last = next((end for end in ends if node.total not in replace(node.epilogue, {end: const(0.0)}).variables), start)
    affine, columns = chain[last], node.out.shape[node.channel_axis]
    if affine.scale == 1:
        return

    def for_each_channel(part: Expr, dtype: DType = FLOAT32) -> Tensor:
        return compute((columns if channel in part.variables else 1,), lambda n: replace(part, {channel: n}), dtype)

    with region():
        known = [(op, constant_value(for_each_channel(operand, FLOAT64))) for op, operand in affine.steps]
    steps = [(op, values) for op, values in known if values is not None]
    sensitivity = sensitivities.of(node)
    if len(steps) < len(known) or not numerics.may_regroup(sensitivity):
        return
    if sensitivity is Sensitivity.QUANTIZED and has_exact_ties(steps):
        return
    weights = weight_sizes(node)
    if (factors := combined_scale(steps, weights)) is None:
        return
    scale, shift = for_each_channel(affine.scale), for_each_channel(affine.shift)
    w, scaled = node.w, start * scale[channel]
    if node.accumulator is FLOAT32 and w.dtype is FLOAT32 and w.is_constant and fits_into_weights(factors, weights):
        node.w, scaled = compute(w.shape, lambda *i: w[i] * scale[i[node.weight_channel_axis]]), start
    node.epilogue = replace(node.epilogue, {last: scaled if affine.shift == 0 else scaled + shift[channel]})


def _next_step(expr: Expr, chain: dict[Expr, _Affine], channel: Expr) -> _Affine | None:
    if expr.op not in (Op.ADD, Op.SUB, Op.MUL, Op.DIV) or expr.dtype is not FLOAT32:
        return None
    a, b = expr.args
    if b in chain and expr.op in (Op.ADD, Op.MUL):
        a, b = b, a
    if a not in chain or not b.variables <= {channel} or not reads_only_constants(b):
        return None
    known, operand = chain[a], cast(b, FLOAT64)
    scale = known.scale if expr.op in (Op.ADD, Op.SUB) else call(expr.op, known.scale, operand)
    unshifted = known.shift == 0 and expr.op in (Op.MUL, Op.DIV)
    shift = known.shift if unshifted else call(expr.op, known.shift, operand)
    return _Affine(scale, shift, (*known.steps, (expr.op, b)))
