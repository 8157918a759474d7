"""A chain of scales and shifts after a contraction, such as a bias and a BatchNorm, becomes one step.

A float product's scale goes into its weights. An integer product keeps one multiplication, which also does the
requantisation's division.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from emx_cgen.ir.build import building, compute
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT32, FLOAT64
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, const, walk
from emx_cgen.ir.graph import Graph, Node, replace_nodes
from emx_cgen.ir.rewrite import reads_only_constants, replace, rewrite
from emx_cgen.ir.scalar import call, cast, maximum, minimum
from emx_cgen.options import Options


@dataclass(frozen=True)
class _Affine:
    """total * scale + shift, worked out in float64."""

    scale: Expr
    shift: Expr
    steps: int = 0


def simplify_epilogues(graph: Graph, options: Options) -> None:
    def simplify(node: Node) -> list[Node]:
        if not isinstance(node, Contraction) or node.out.size == 0:
            return [node]
        with building(options, node.origins) as nodes:
            if node.accumulator.is_integer:
                node.epilogue = rewrite(node.epilogue, _clamp_once)
            _collapse_chain(node)
        return [*nodes, node]

    replace_nodes(graph.nodes, simplify)


def _clamp_once(expr: Expr) -> Expr | None:
    """Moves a Relu or a Clip from before the quantiser's division into the quantiser's own bounds."""
    if expr.op != "round_clamp":
        return None
    value, lo, hi = expr.args
    value, scale = value.args if value.op == "div" else (value, const(1, value.dtype))
    if not (scale.is_const and 0 < scale.value < np.inf):
        return None
    while value.op in ("max", "min") and value.args[1].is_const and np.isfinite(value.args[1].value):
        bound = minimum(maximum(call("rint", value.args[1] / scale), lo), hi)
        lo, hi = (bound, hi) if value.op == "max" else (lo, bound)
        value = value.args[0]
    return call("round_clamp", value / scale, lo, hi)


def _collapse_chain(node: Contraction) -> None:
    channel = node.axes[node.channel_axis]
    start = cast(node.total, FLOAT32)
    chain = {start: _Affine(const(1, FLOAT64), const(0, FLOAT64))}
    for expr in walk(node.epilogue):
        if (step := _next_step(expr, chain, channel)) is not None:
            chain[expr] = step
    last = max(chain, key=lambda expr: chain[expr].steps)
    affine, columns = chain[last], node.out.shape[node.channel_axis]
    if affine.scale == 1 or node.total in replace(node.epilogue, {last: const(0.0)}).variables:
        return
    scale, shift = (
        compute((columns if channel in part.variables else 1,), lambda n, e=part: replace(e, {channel: n}), FLOAT32)
        for part in (affine.scale, affine.shift)
    )
    if not all((values := constant_value(part)) is not None and np.isfinite(values).all() for part in (scale, shift)):
        return
    w, scaled = node.w, start * scale[channel]
    if node.accumulator is FLOAT32 and w.dtype is FLOAT32 and w.is_constant:
        node.w, scaled = compute(w.shape, lambda *i: w[i] * scale[i[node.weight_channel_axis]]), start
    node.epilogue = replace(node.epilogue, {last: scaled if affine.shift == 0 else scaled + shift[channel]})


def _next_step(expr: Expr, chain: dict[Expr, _Affine], channel: Expr) -> _Affine | None:
    if expr.op not in ("add", "sub", "mul", "div") or expr.dtype is not FLOAT32:
        return None
    a, b = expr.args
    if b in chain and expr.op in ("add", "mul"):
        a, b = b, a
    if a not in chain or not b.variables <= {channel} or not reads_only_constants(b):
        return None
    known, operand = chain[a], cast(b, FLOAT64)
    scale = known.scale if expr.op in ("add", "sub") else call(expr.op, known.scale, operand)
    unshifted = known.shift == 0 and expr.op in ("mul", "div")
    return _Affine(scale, known.shift if unshifted else call(expr.op, known.shift, operand), known.steps + 1)
