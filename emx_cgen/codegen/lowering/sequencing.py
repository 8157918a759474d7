"""The body of NAME_run: the graph's nodes as calls, checks and control flow."""

from __future__ import annotations

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.lowering.comments import describe_node, scale_lines
from emx_cgen.codegen.lowering.extent_code import ExtentCode
from emx_cgen.codegen.lowering.flattening import flatten_expressions
from emx_cgen.codegen.lowering.layers import Layers
from emx_cgen.codegen.lowering.widening import converted
from emx_cgen.codegen.printing.statements import ReportExtent
from emx_cgen.ir import graph as g
from emx_cgen.ir import statements as st
from emx_cgen.ir.chains import Chain
from emx_cgen.ir.dtypes import BOOL, INT32
from emx_cgen.ir.expr import Expr, Role, Var, as_expr, const, loop_index, variable
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import helper


def run_statements(
    nodes: list[g.Node], steps: list[g.Node], layers: Layers, extents: ExtentCode, signature: Signature
) -> list[st.Statement]:
    """The result is flattened, so that it names only the buffers that the C will really use."""
    body = _Sequencer(steps, layers, extents).block(nodes)
    for parameter in signature.outputs:
        for axis, name in parameter.extent_names.items():
            extent = as_expr(parameter.tensor.shape[axis])
            body += [*extents.before_narrow([extent]), ReportExtent(name, converted(extent, INT32))]
    assigned = (v for v in st.free_extents(body) if v.role is not Role.DIM and v.definition is v)
    return flatten_expressions([*(st.Declare(extent, const(0), True) for extent in assigned), *body])


class _Sequencer:
    def __init__(self, steps: list[g.Node], layers: Layers, extents: ExtentCode) -> None:
        self._steps = {step: number for number, step in enumerate(steps)}
        self._layers, self._extents = layers, extents

    def block(self, nodes: list[g.Node]) -> list[st.Statement]:
        return [statement for node in nodes for statement in self._statements(node)]

    def _region(self, nodes: list[g.Node]) -> list[st.Statement]:
        with self._extents.region():
            return self.block(nodes)

    def _evaluated(self, value: Expr) -> tuple[list[st.Statement], Expr]:
        return self._extents.evaluated(self._layers.buffers.flatten(value))

    def _about(self, node: g.Node) -> st.Comment:
        return st.Comment("\n".join([f"Step {self._steps[node]}: {describe_node(node)}", *scale_lines(node)]))

    def _chain(self, chain: Chain) -> list[st.Statement]:
        buffers, tick = self._layers.buffers, loop_index("tick", chain.ticks)
        starts: dict[Var, Expr] = {}
        slides: list[st.Statement] = []
        for root, window in chain.windows.items():
            start = window.start_at(tick)
            buffers.window_starts[root] = variable("held_from", span=start.span)
            starts[buffers.window_starts[root]] = start
            if window.kept and window.beat.count:
                memory, width = buffers.of(root), root.dtype.numpy.itemsize
                slide = helper("emx_slide", BOOL, memory.address(), by=window.step * width, kept=window.kept * width)
                slides.append(st.If(window.beat.falls_on(tick), [st.Call(slide, (memory,))]))
        before: list[st.Statement] = []
        body = [st.Comment("Each window keeps the rows that are still needed."), *slides] if slides else []
        for node, bands in zip(chain.body, chain.bands):
            assert isinstance(node, g.Map | g.Nest)
            call, computed = self._layers.invoke(
                node, bands.region, {bands.number: bands.beat.number_at(tick), **starts}
            )
            before += self._extents.before_narrow([*computed, *call.expressions()])
            body += [self._about(node), st.If(bands.beat.falls_on(tick), [call])]
        step = self._steps[chain]
        about = st.Comment(f"Step {step}: steps {step + 1} to {step + len(chain.body)} take turns, a band of rows each")
        return [about, *before, st.For(tick, const(0), const(chain.ticks), 1, body, st.Unroll.NEVER)]

    def _statements(self, node: g.Node) -> list[st.Statement]:
        buffers, extents = self._layers.buffers, self._extents
        about = self._about(node)
        match node:
            case g.Check(value, status, reason) if not value.contains(Op.REDUCE):
                before, fails = self._evaluated(~value)
                return [
                    st.Comment(f"Step {self._steps[node]}: {describe_node(node)}: fails if {reason}"),
                    *before,
                    st.If(fails, [st.Fail(status)]),
                ]
            case g.Map() | g.Nest() | g.Check():
                call, computed = self._layers.invoke(node)
                return [about, *extents.before_narrow([*computed, *call.expressions()]), call]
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
