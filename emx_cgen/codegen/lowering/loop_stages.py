"""The stages that apply a pass of loops/ to each function."""

from __future__ import annotations

from emx_cgen.codegen.lowering.comments import describe_node
from emx_cgen.codegen.lowering.pinning import inexact_vector_helper
from emx_cgen.codegen.module import Module
from emx_cgen.ir.chains import Chain
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Map
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.statements import expressions_in
from emx_cgen.loops.arranging import arranged
from emx_cgen.loops.flattening import flatten_expressions
from emx_cgen.loops.pacing import HOOK, Pacer
from emx_cgen.loops.parallel import with_parallel_loops
from emx_cgen.loops.unswitching import unswitched
from emx_cgen.loops.vectorizing import vectorize
from emx_cgen.options import Options
from emx_cgen.targets import Target


def arrange_loops(module: Module) -> None:
    for function in module.functions:
        if isinstance(function.layers[0], Map):
            function.body = arranged(function.body, function.band_extent)
        if module.signature.is_updatable:
            function.body = unswitched(function.body)
        exprs = expressions_in(function.body)
        if any(not variable.is_local for expr in exprs for variable in expr.variables):
            function.guarded = tuple(exprs)


def vectorize_functions(module: Module, target: Target, numerics: Numerics) -> None:
    for function in module.functions if target.lanes else ():
        body, function.scalar_reason = vectorize(function.body, target.lanes, numerics)
        if numerics.reproducible and (name := inexact_vector_helper(body)):
            function.scalar_reason = f"{name} is not known to give the bits of the scalar form"
        else:
            function.body = body


def flatten_functions(module: Module) -> None:
    for function in module.functions:
        function.body = flatten_expressions(function.body)
        function.settle_parameters()


def share_among_threads(module: Module, options: Options) -> None:
    """Kernels have done so already, when they wrote their loops."""
    for function in module.functions if options.parallel else ():
        if isinstance(function.layers[0], Map):
            function.body = with_parallel_loops(function.body)


def pace_watchdog(module: Module, options: Options) -> None:
    if not (most := options.watchdog):
        return
    chains = (step for step in module.memory.steps if isinstance(step, Chain))
    turns = {node: bands.beat.count for chain in chains for node, bands in zip(chain.body, chain.bands)}
    longest = []
    for function in module.functions:
        pacer = Pacer(most, function.body, max(typical(node.macs) / turns.get(node, 1) for node in function.layers))
        function.body = pacer.body
        longest.append((pacer.longest_call, function.layers[0]))
    module.entry = Pacer(most, module.entry).body
    work, node = max(longest, key=lambda entry: entry[0], default=(0, None))
    if node and work > most:
        module.graph.warnings.append(
            f"up to about {work:,.0f} operations pass between two calls of {HOOK}, not {most:,}: "
            f"the inner loop of {describe_node(node)} cannot be divided"
        )
