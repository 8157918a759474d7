"""A dilated convolution with one row of results, as in a streaming model, copies only the rows that it reads."""

from __future__ import annotations

from dataclasses import replace

from emx_cgen.ir.build import building, compute
from emx_cgen.ir.contraction import Convolution
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, Map, Node, replace_nodes, walk_nodes
from emx_cgen.ir.numerics import Numerics


def thin_dilated_inputs(graph: Graph, numerics: Numerics) -> None:
    """Valid where all taps lie inside the input. A convolution's result is left alone, as it needs no copy."""
    uncopied = {node.out for node in walk_nodes(graph.nodes) if isinstance(node, Convolution)}

    def thinned(node: Node) -> list[Node]:
        if not isinstance(node, Convolution) or node.x in uncopied or not (node.x.is_static and node.w.is_static):
            return [node]
        x, shape, steps = node.x, list(node.x.shape), [1] * node.x.rank
        for axis, (dilation, pad) in enumerate(zip(node.dilations, node.pads), 2):
            taps = typical(node.w.shape[axis])
            if (
                node.out.shape[axis] == 1
                and pad == 0
                and dilation > 1
                and 0 < (taps - 1) * dilation < typical(shape[axis])
            ):
                shape[axis], steps[axis] = taps, dilation
        if set(steps) == {1}:
            return [node]
        with building(numerics, node) as nodes:
            rows = compute(shape, lambda *i: x[[position * step for position, step in zip(i, steps)]])
        rows.name = x.name
        for staging in nodes:
            assert isinstance(staging, Map)
            staging.is_staging = True
        dilations = tuple(dilation // step for dilation, step in zip(node.dilations, steps[2:]))
        return [*nodes, replace(node, x=rows, dilations=dilations)]

    replace_nodes(graph.nodes, thinned)
