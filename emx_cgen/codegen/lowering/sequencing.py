"""The stage `sequence`, which writes the body of NAME_run: the graph's nodes as calls, checks and control flow."""

from __future__ import annotations

from emx_cgen.codegen.lowering.comments import describe_node, scale_lines
from emx_cgen.codegen.lowering.extent_code import ExtentCode
from emx_cgen.codegen.lowering.widening import converted
from emx_cgen.codegen.module import Module
from emx_cgen.ir import graph as g
from emx_cgen.ir import statements as st
from emx_cgen.ir.chains import Chain
from emx_cgen.ir.dtypes import BOOL, INT32
from emx_cgen.ir.expr import Expr, Role, as_expr, const, loop_index
from emx_cgen.ir.functions import ReportExtent
from emx_cgen.ir.scalar import helper
from emx_cgen.loops.flattening import flatten_expressions


def sequence_steps(module: Module) -> None:
    extents = module.extents = ExtentCode(module.signature.dims)
    body = _Sequencer(module).block(module.graph.nodes)
    for parameter in module.signature.outputs:
        for axis, name in parameter.extent_names.items():
            extent = as_expr(parameter.tensor.shape[axis])
            body += [*extents.before_narrow([extent]), ReportExtent(name, converted(extent, INT32))]
    assigned = (v for v in st.free_extents(body) if v.role is not Role.DIM and v.definition is v)
    module.entry = flatten_expressions([*(st.Declare(extent, const(0), True) for extent in assigned), *body])


class _Sequencer:
    def __init__(self, module: Module) -> None:
        self._steps = {step: number for number, step in enumerate(module.memory.steps)}
        self._module, self._buffers, self._extents = module, module.buffers, module.extents

    def block(self, nodes: list[g.Node]) -> list[st.Statement]:
        return [statement for node in nodes for statement in self._statements(node)]

    def _region(self, nodes: list[g.Node]) -> list[st.Statement]:
        with self._extents.region():
            return self.block(nodes)

    def _evaluated(self, value: Expr) -> tuple[list[st.Statement], Expr]:
        return self._extents.evaluated(self._buffers.flatten(value))

    def _described(self, node: g.Node) -> str:
        return describe_node(node, self._module.signature.is_updatable)

    def _about(self, node: g.Node, text: str = "") -> st.Comment:
        text = text or "\n".join([self._described(node), *scale_lines(node)])
        return st.Comment(f"Step {self._steps[node]}: {text}", self._steps[node])

    def _before_call(self, node: g.Node) -> list[st.Statement]:
        call = self._module.calls[node]
        return self._extents.before_narrow([*call.function.guarded, *call.expressions()])

    def _chain(self, chain: Chain) -> list[st.Statement]:
        tick = self._module.ticks[chain]
        slides: list[st.Statement] = []
        for root, window in chain.windows.items():
            if window.kept and window.beat.count:
                memory, width = self._buffers.of(root), root.dtype.numpy.itemsize
                slide = helper("emx_slide", BOOL, memory.address(), by=window.step * width, kept=window.kept * width)
                slides.append(st.If(window.beat.falls_on(tick), [st.Call(slide, (memory,))]))
        before: list[st.Statement] = []
        body = [st.Comment("Each window keeps the rows that are still needed."), *slides] if slides else []
        for node, bands in zip(chain.body, chain.bands):
            before += self._before_call(node)
            body += [self._about(node), st.If(bands.beat.falls_on(tick), [self._module.calls[node]])]
        step = self._steps[chain]
        about = self._about(chain, f"steps {step + 1} to {step + len(chain.body)} take turns, a band of rows each")
        return [about, *before, st.For(tick, const(0), const(chain.ticks), 1, body, st.Unroll.NEVER)]

    def _statements(self, node: g.Node) -> list[st.Statement]:
        buffers, extents, about = self._buffers, self._extents, self._about(node)
        if node in self._module.calls:
            return [about, *self._before_call(node), self._module.calls[node]]
        match node:
            case g.Check(value, status, reason):
                before, fails = self._evaluated(~value)
                about = self._about(node, f"{self._described(node)}: fails if {reason}")
                return [about, *before, st.If(fails, [st.Fail(status)])]
            case Chain():
                return self._chain(node)
            case g.SetExtent(value, extent):
                return extents.assignment(extent, buffers.flatten(value))
            case g.Branch(value, then, otherwise):
                before, holds = self._evaluated(value)
                return [about, *before, st.If(holds, self._region(then), self._region(otherwise))]
            case g.Repeat(body):
                extents.forget(inner.extent for inner in g.walk_nodes(body) if isinstance(inner, g.SetExtent))
                return [about, st.While(const(True), self._region(body))]
            case g.Exit(value):
                before, holds = self._evaluated(value)
                return [*before, st.If(holds, [st.Break()])]
            case g.Copy(target, source, offset) if source.size != 0:
                i = loop_index("i", source.size)
                store = st.Store(buffers.of(target).element(offset + i), buffers.of(source)[i])
                loop = st.For(i, const(0), as_expr(source.size), 1, [store])
                return [*extents.before_narrow(st.expressions_in([loop])), loop]
            case g.Copy():
                return []
        raise TypeError(f"cannot lower {node}")
