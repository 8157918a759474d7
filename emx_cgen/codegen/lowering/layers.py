"""The stage `outline`: each map and nest becomes a function over flat buffers, and equal layers share one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from emx_cgen.codegen.lowering.structure import Structure
from emx_cgen.codegen.module import Module
from emx_cgen.ir import statements as st
from emx_cgen.ir.chains import Bands, Chain
from emx_cgen.ir.expr import Expr, Sum, Var, const, loop_index, variable
from emx_cgen.ir.functions import Function, Invoke
from emx_cgen.ir.graph import Check, Map, Nest, Node
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import loads_in, replace
from emx_cgen.ir.tensor import Access, Load, Storage, Tensor, as_load
from emx_cgen.loops.arranging import plain_loops

_MOST_FIXED_STARTS = 8  # maps that have their start in one buffer written into their function


def outline_layers(module: Module) -> None:
    outliner = _Outliner(module)
    turns: dict[Node, tuple[Bands, dict[Var, Expr]]] = {}
    for step, node in enumerate(module.memory.steps):
        if isinstance(node, Chain):
            tick = module.ticks[node] = loop_index("tick", node.ticks)
            starts: dict[Var, Expr] = {}
            for root, window in node.windows.items():
                held_from = module.buffers.window_starts[root] = variable("held_from", span=window.start_at(tick).span)
                starts[held_from] = window.start_at(tick)
            for member, bands in zip(node.body, node.bands):
                turns[member] = bands, {bands.number: bands.beat.number_at(tick), **starts}
        elif isinstance(node, Map | Nest) or (isinstance(node, Check) and node.value.contains(Op.REDUCE)):
            module.calls[node] = outliner.call(node, step, *turns.get(node, (None, {})))


class _Outliner:
    def __init__(self, module: Module) -> None:
        self._module, self._buffers = module, module.buffers
        self._starts: Counter[Tensor] = Counter()
        self._known: dict[Hashable, tuple[Function, list[Expr | Tensor]]] = {}

    def call(self, node: Map | Nest | Check, step: int, bands: Bands | None, passed: dict[Var, Expr]) -> Invoke:
        """The variables in `passed` become parameters, with those values."""
        buffers, body = self._buffers, self._statements(node, bands, passed)
        overlap = self._module.memory.overlapping.get(node)
        overlapping = (overlap.result, overlap.operand) if overlap else ()
        band_extent = bands.extent if bands and isinstance(node, Map) else 0
        structure = Structure(buffers)
        key = structure.key([isinstance(node, Map), band_extent, body, overlapping])
        scalars = [scalar for scalar in passed if scalar in structure.variables]
        arguments = [buffers.of(root) for root in structure.roots if root.storage is not Storage.STACK]
        key = key, structure.key(scalars), tuple(structure.parts)
        if key not in self._known:
            flat = body if isinstance(node, Map) else st.map_expressions(body, buffers.flatten, buffers.of)
            self._module.functions.append(Function([], flat, scalars, arguments, overlapping, band_extent))
            self._known[key] = self._module.functions[-1], [*scalars, *arguments]
        function, parameters = self._known[key]
        function.layers.append(node)
        return Invoke(function, step, dict(zip(parameters, [*map(passed.__getitem__, scalars), *arguments])))

    def _statements(self, node: Map | Nest | Check, bands: Bands | None, passed: dict[Var, Expr]) -> list[st.Statement]:
        """Returns the layer's statements.

        Only a map's are flattened here, since that is costly for a nest, and needless if an equal nest already has a
        function.
        """
        if isinstance(node, Check):
            return [st.If(~node.value, [st.Fail(node.status)])]
        if isinstance(node, Nest):
            return node.body
        element, value = as_load(self._buffers.flatten(Load.of(node.out, node.axes))), self._buffers.flatten(node.body)
        if not bands and (moved := dict(self._with_start_passed_in([element, *loads_in(value)], passed))):
            element, value = as_load(moved.get(element, element)), replace(value, moved)
        return plain_loops(node, st.Store(element, value), bands.region if bands else None)

    def _with_start_passed_in(self, accesses: list[Access], passed: dict[Var, Expr]) -> Iterator[tuple[Expr, Expr]]:
        """The parts of a wide Split or Concat differ only in where they start. With that passed in, they share code.

        Yields each access that changes, and what it becomes. `passed` receives the new parameters and their values.
        """
        by_tensor: defaultdict[Tensor, list[Access]] = defaultdict(list)
        for access in accesses:
            by_tensor[access.tensor].append(access)
        for tensor, own in by_tensor.items():
            offset, *others = {access.args[0].offset if isinstance(access.args[0], Sum) else 0 for access in own}
            if offset > 0 and not others:
                self._starts[tensor] += 1
                if self._starts[tensor] > _MOST_FIXED_STARTS:
                    start = variable("start", span=(0, offset))
                    passed[start] = const(offset)
                    yield from ((access, access.with_args([access.args[0] - offset + start])) for access in own)
