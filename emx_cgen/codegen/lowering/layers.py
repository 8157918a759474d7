"""Each map and nest as a C function. Functions that come out the same are emitted once."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from emx_cgen.codegen.code_size import function_bytes
from emx_cgen.codegen.lowering.comments import UNREMARKABLE, as_indexed, describe_node, scale_lines
from emx_cgen.codegen.lowering.flattening import flatten_expressions
from emx_cgen.codegen.lowering.loops import Loop, band_loops, loops_for
from emx_cgen.codegen.lowering.parallel import with_parallel_loops
from emx_cgen.codegen.lowering.small_ints import fits_small_ints
from emx_cgen.codegen.lowering.vectorizing import vectorize
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.printing.statements import (
    INDENT,
    Invoke,
    StatementPrinter,
    call_lines,
    comment_lines,
    function_text,
)
from emx_cgen.codegen.printing.vetting import unvetted_vector_helper
from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import Expr, Sum, Var, as_expr, const, variable
from emx_cgen.ir.graph import Check, Map, Nest, Node, Overlap
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.plans import Region
from emx_cgen.ir.rewrite import loads_in, replace, rewrite, tensors_in
from emx_cgen.ir.tensor import Access, Address, Load, Tensor, as_load
from emx_cgen.limits import MAX_EXTENT
from emx_cgen.options import Options
from emx_cgen.targets import Target

_NAMED_OPERATORS = 3
_MOST_FIXED_STARTS = 8  # maps that have their start in one buffer written into their function


class Buffers:
    """Turns each tensor's subscripts into one offset in the flat buffer that holds it."""

    def __init__(self) -> None:
        self.roots: dict[Tensor, Tensor] = {}
        self.window_starts: dict[Tensor, Var] = {}  # of a root that is only partly in memory, the first element there
        self._buffers: dict[Tensor, Tensor] = {}

    def of(self, tensor: Tensor) -> Tensor:
        root = tensor.root
        if root not in self._buffers:
            self._buffers[root] = Tensor(root.dtype, (_buffer_length(root),), root.name, order=(0,))
            self.roots[self._buffers[root]] = root
        return self._buffers[root]

    def flatten(self, expr: Expr) -> Expr:
        def flat(inner: Expr) -> Expr | None:
            if not isinstance(inner, Access) or inner.tensor in self.roots:
                return None
            buffer, at = self.of(inner.tensor), (inner.position - self.window_starts.get(inner.tensor.root, 0),)
            return Load.of(buffer, at, inner.dtype) if isinstance(inner, Load) else Address.of(buffer, at)

        return rewrite(expr, flat, only=lambda inner: inner.reads)


def _buffer_length(root: Tensor) -> int:
    """The extent of a flat buffer: at least 2, because any subscript of an axis of 1 simplifies to 0."""
    return int(min(max(as_expr(root.size).hi, 2), MAX_EXTENT))


def lanes_for_maps(target: Target, options: Options) -> int:
    return target.lanes if options.optimize else 0


def _snake_case(text: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", text.replace("MatMul", "Matmul")).lower()


def _purpose(node: Node) -> str:
    operators = list(dict.fromkeys(origin.op_type for origin in node.origins))
    operators = [name for name in operators if name not in UNREMARKABLE] or operators
    name = "_".join(map(_snake_case, operators[:_NAMED_OPERATORS])) or "copy"
    if isinstance(node, Map) and node.is_staging:
        return f"{_snake_case(operators[0])}_operand" if operators else name
    return f"check_{name}" if isinstance(node, Check) else name


@dataclass
class _Function:
    name: str
    about: list[str]  # of the first layer that calls it
    scales: list[str]  # unless its layers differ in them
    head: list[str]
    body: list[str]

    @property
    def text(self) -> str:
        return function_text([*comment_lines("\n".join([*self.about, *self.scales])), *self.head], self.body)


class Layers:
    def __init__(self, namer: Namer, macro_prefix: str, target: Target, options: Options) -> None:
        self.code_bytes = 0  # an estimate
        self.fit_small_ints = True
        self.buffers = Buffers()
        self.externs: dict[str, str] = {}
        self.scalar_reasons: dict[Node, str] = {}  # of the layers that have no vectors, on a target that has
        self.traced_steps: dict[Node, int] = {}
        self.overlapping: dict[Node, Overlap] = {}
        self._namer, self._macro_prefix = namer, macro_prefix
        self._lanes, self._numerics = lanes_for_maps(target, options), Numerics.of(options)
        self._is_parallel = options.parallel
        self._restrict = "restrict " if options.restrict_arrays else ""
        self._starts: Counter[Tensor] = Counter()
        self._emitted: dict[tuple[str, ...], _Function] = {}

    @property
    def definitions(self) -> list[str]:
        return [function.text for function in self._emitted.values()]

    def invoke(
        self, node: Map | Nest | Check, band: Region | None = None, passed: Mapping[Var, Expr] | None = None
    ) -> tuple[Invoke, list[Expr]]:
        """The call, and the expressions that the function computes. `passed` become parameters, with those values."""
        starts = dict(passed or {})
        body = self._statements(node, band, starts)
        computed = st.expressions_in(body)
        body = flatten_expressions(self._vectorized(node, body))
        body = with_parallel_loops(body) if self._is_parallel and isinstance(node, Map) else body
        self.fit_small_ints = self.fit_small_ints and fits_small_ints(body)
        arrays, written = {array.tensor for array in st.arrays_in(body)}, st.written_in(body)
        buffers = sorted((b for b in tensors_in(*st.expressions_in(body)) if b not in arrays), key=written.__contains__)
        used = {variable for expr in st.expressions_in(body) for variable in expr.variables} if starts else ()
        scalars, may_fail = [*st.free_extents(body), *(start for start in starts if start in used)], st.may_fail(body)

        namer = Namer()
        names: dict[Expr | Tensor, str] = {scalar: namer.fresh(scalar.name, "dim") for scalar in scalars}
        parameters = [f"ptrdiff_t {name}" for name in names.values()]
        for buffer in buffers:
            root = self.buffers.roots[buffer]
            role = "out" if buffer in written else "weights" if root.is_constant else "in"
            names[buffer] = namer.fresh(root.role or role)
            constness = "" if buffer in written else "const "
            overlap = self.overlapping.get(node)
            restrict = "" if overlap and root in (overlap.result, overlap.operand) else self._restrict
            parameters.append(f"{constness}{buffer.dtype.c_type} *{restrict}{names[buffer]}")
        lines = StatementPrinter(names, namer, self._macro_prefix, self.externs).block(body)
        if may_fail:
            lines.append(f"{INDENT}return {self._macro_prefix}_OK;")

        key = (*parameters, *lines)
        if key not in self._emitted:
            name = self._namer.fresh(f"layer{len(self._emitted) + 1}_{_purpose(node)}")
            head = call_lines(f"EMX_LAYER {'int' if may_fail else 'void'} {name}", parameters or ["void"], "")
            about = _summary(node, {self.buffers.roots[buffer]: names[buffer] for buffer in buffers})
            self._emitted[key] = _Function(name, about, scale_lines(node), head, lines)
            self.code_bytes += function_bytes(body)
        function = self._emitted[key]
        if function.scales != scale_lines(node):
            function.scales = ["Several layers share it. Each call states the scales and zero points of its own."]
        arguments: tuple[Expr | Tensor, ...] = (*(starts.get(scalar, scalar) for scalar in scalars), *buffers)
        return Invoke(function.name, arguments, may_fail, self.traced_steps.get(node), tuple(written)), computed

    def _vectorized(self, node: Node, body: list[st.Statement]) -> list[st.Statement]:
        obstacles: list[str] = []
        vectors = vectorize(body, self._lanes, obstacles) if self._lanes else body
        if self._numerics.reproducible and (name := unvetted_vector_helper(vectors)):
            vectors, obstacles = body, [f"{name} is not known to give the bits of the scalar form"]
        if obstacles:
            self.scalar_reasons[node] = obstacles[0]
        return vectors

    def _statements(self, node: Map | Nest | Check, band: Region | None, starts: dict[Var, Expr]) -> list[st.Statement]:
        flatten = self.buffers.flatten
        if isinstance(node, Check):
            return [st.If(~flatten(node.value), [st.Fail(node.status)])]
        if isinstance(node, Nest):
            return st.map_expressions(node.body, flatten, self.buffers.of)
        loops = [Loop(axis, extent) for axis, extent in node.loops.items()]
        element, value = as_load(flatten(Load.of(node.out, node.axes))), flatten(node.body)
        if band:
            (row,) = node.axes[band.axis].variables
            return band_loops(loops, row, band, element, value)
        moved = dict(self._with_start_passed_in([element, *loads_in(value)], starts))
        return loops_for(loops, as_load(moved.get(element, element)), replace(value, moved) if moved else value)

    def _with_start_passed_in(self, accesses: list[Access], starts: dict[Var, Expr]) -> Iterator[tuple[Expr, Expr]]:
        """The parts of a wide Split or Concat differ only in where they start. With that passed in, they share code.

        Yields each access that changes, and what it becomes. `starts` receives the new parameters and their values.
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
                    starts[start] = const(offset)
                    yield from ((access, access.with_args([access.args[0] - offset + start])) for access in own)


def _summary(node: Map | Nest | Check, parameters: dict[Tensor, str]) -> list[str]:
    """`parameters` are the names of the tensors that own memory."""
    if isinstance(node, Check):
        return [f"{describe_node(node)}: fails if {node.reason}"]
    position = {root: n for n, root in enumerate(parameters)}
    tensors = sorted((x for x in dict.fromkeys(node.tensors()) if x.root in position), key=lambda x: position[x.root])
    shapes = dict.fromkeys(f"{parameters[tensor.root]}: {as_indexed(tensor)}" for tensor in tensors)
    return [describe_node(node), *([f"Kernel: {node.kernel}"] if node.kernel else []), *shapes]
