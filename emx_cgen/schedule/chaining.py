"""Writing a stretch of nodes as a chain."""

from __future__ import annotations

from dataclasses import replace

from emx_cgen.ir.chains import Bands, Chain
from emx_cgen.ir.expr import Expr, Reduce, const
from emx_cgen.ir.frames import Frames
from emx_cgen.ir.graph import Map, Nest, Node
from emx_cgen.ir.index import ravel
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import moving
from emx_cgen.ir.rewrite import replace as substitute
from emx_cgen.ir.scalar import call, equal, identity_of
from emx_cgen.ir.sums import BLOCK, end_block, is_long
from emx_cgen.ir.tensor import dense_tensor
from emx_cgen.kernels.planning import loops_of
from emx_cgen.options import Options
from emx_cgen.schedule.stretches import ChainPlan


def chained(plan: ChainPlan, options: Options) -> list[Node]:
    """The chain, and after it the map that finishes its global pooling, if it has one."""
    chain = Chain([], [], plan.windows, overlap=plan.overlap)
    finishing: list[Node] = []
    for position, beat in plan.beats.items():
        sweep = plan.timing.run.sweeps[position]
        node, bands = sweep.node, Bands(sweep.axis, sweep.extent, plan.timing.rows[position], beat)
        chain.bands.append(bands)
        chain.rely_on(node.after)
        if isinstance(node, Frames):
            chain.body.append(node.within(bands.region))
        elif not isinstance(node, Map):
            chain.body.append(loops_of(node, options, bands.region))
        elif sweep.reduction is None:
            chain.body.append(node)
        else:
            nest, result = _accumulating(node, sweep.reduction, bands)
            chain.body.append(nest)
            finishing.append(replace(node, body=substitute(node.body, {sweep.reduction: result}), macs=0))
    return [chain, *finishing]


def _accumulating(node: Map, reduction: Reduce, bands: Bands) -> tuple[Nest, Expr]:
    """Adds a band's terms to the totals, in the order in which the whole reduction takes them.

    The expression gives the reduction's value after the last band.
    """
    totals = dense_tensor(reduction.dtype, node.out.shape, "totals")
    n, region = NestBuilder(), bands.region
    is_blocked = reduction.combiner is Op.ADD and is_long(totals.dtype, reduction.extents)
    partial = dense_tensor(totals.dtype, totals.shape, "partial") if is_blocked else totals
    with n.when(equal(bands.number, 0)):
        for sums in dict.fromkeys((totals, partial)):
            n.fill(sums, const(identity_of(reduction.combiner, totals.dtype), totals.dtype))
    with n.loop(region.stop, "row", start=region.start) as row, n.loops(reduction.extents[1:], "k") as inner:
        with n.loops(totals.shape) as index:
            term = substitute(reduction.term, moving((*node.axes, *reduction.axes), (*index, row, *inner)))
            n.store(partial, index, call(reduction.combiner, partial[index], term))
        if is_blocked:
            count = ravel((row, *inner), reduction.extents) + 1
            with n.when(equal(count % BLOCK, 0)), n.loops(totals.shape) as index:
                n.body += end_block(totals[index], partial[index])
    nest = Nest(n.body)
    nest.stand_in_for(node)
    return nest, totals[node.axes] + partial[node.axes] if is_blocked else totals[node.axes]
