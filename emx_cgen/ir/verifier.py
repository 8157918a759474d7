"""What must hold of the graph after every stage. A violation is a fault of the compiler, never of the model."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from emx_cgen.ir import graph as g
from emx_cgen.ir import statements as st
from emx_cgen.ir.attention import Attention
from emx_cgen.ir.chains import Chain
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import BOOL, INDEX
from emx_cgen.ir.expr import Expr, Extent, Reduce, Role, Sum, Var, as_expr, derived_in, walk
from emx_cgen.ir.functions import Function, Invoke
from emx_cgen.ir.memory_rules import memory_faults
from emx_cgen.ir.operations import Op
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.printer import format_functions, format_node
from emx_cgen.ir.rewrite import tensors_in
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.ir.tensor import Access, Load, Sharing, Storage, Tensor

Conditions = tuple[tuple[Expr, bool], ...]


class InvalidIRError(AssertionError):
    pass


def verify(graph: g.Graph, stage: str = "") -> None:
    """Checks definition before use, bound variables, types, checks, placements and aliasing."""
    verifier = _Verifier(graph, f" after the stage {stage}" * bool(stage))
    for verifier.node, fault in memory_faults(graph):
        verifier.expect(False, fault)
    verifier.block(graph.nodes)
    for tensor in graph.output_tensors:
        verifier.expect(verifier.is_defined(tensor), f"nothing writes the output {tensor.name!r}")


def verify_functions(graph: g.Graph, functions: Iterable[Function], calls: Iterable[Invoke], stage: str = "") -> None:
    """Checks that each function names only its parameters and what it declares, and that its calls fit it."""
    verifier = _Verifier(graph, f" after the stage {stage}" * bool(stage))
    for function in functions:
        verifier.function = function
        verifier.statements(function.body, set(function.scalars), in_loop=False)
        named = (x for x in tensors_in(*st.expressions_in(function.body)) if x.storage is not Storage.STACK)
        verifier.expect(set(named) <= set(function.buffers), "a buffer is no parameter")
        is_constant = (x.root.storage in (Storage.INPUT, Storage.WEIGHT) for x in st.written_in(function.body))
        verifier.expect(not any(is_constant), "an input or a weight is written")
    for call in calls:
        verifier.function, pairs = call.function, zip(call.function.parameters, call.arguments)
        verifier.expect(all(own.dtype is given.dtype for own, given in pairs), f"step {call.step} passes another type")


def _subjects(test: Expr) -> list[Var | Tensor]:
    operands = (variable for derived in derived_in([test]) for variable in derived.definition.variables)
    return [*test.variables, *operands, *tensors_in(test)]


def _type_fault(expr: Expr) -> str | None:
    types = [arg.dtype for arg in expr.args]
    match expr:
        case Access(tensor) if len(types) != tensor.rank or set(types) - {INDEX}:
            return f"{tensor} needs {tensor.rank} indices as subscripts"
        case Load(tensor) if expr.dtype is not tensor.dtype and expr.dtype.lanes == 1:
            return f"{tensor} is read as {expr.dtype}"
        case Sum() | Expr(Op.PRODUCT) if {expr.dtype, *types} != {INDEX}:
            return "a polynomial is not of indices"
        case Reduce() if types[0] is not expr.dtype or set(types[1:]) != {INDEX}:
            return f"a reduction to {expr.dtype} has operands of {types}"
        case Expr(Op.SELECT | Op.GUARD) if types != [BOOL, expr.dtype, expr.dtype]:
            return f"a choice of {expr.dtype} has operands of {types}"
    if function := SCALAR_FUNCTIONS.get(expr.op):
        fits = len(types) == function.arity and len(set(types)) == 1 and types[0].kind in function.kinds
        if not fits or expr.dtype is not (function.result or types[0]):
            return f"{expr.op} of {types} does not give {expr.dtype}"
    return None


class _Verifier:
    def __init__(self, graph: g.Graph, when: str) -> None:
        self.node: g.Node | None = None
        self.function: Function | None = None
        self._when = when
        self._written: set[Tensor] = set()  # anywhere so far
        # What has been written or has run, with the conditions of the branches that it was in, if those have ended.
        self._visible: ChainMap[Tensor | g.Check, Conditions] = ChainMap()
        self._path: ChainMap[Expr, bool] = ChainMap()  # the conditions of the enclosing branches
        self._tested: ChainMap[Var | Tensor, None] = ChainMap()  # what those and the checks so far rest on
        self._known: set[Var] = set(graph.dims)  # extents that are passed in or set, and those derived from them
        self._known.update(node.extent for node in g.walk_nodes(graph.nodes) if isinstance(node, g.SetExtent))
        self._typed: set[Expr] = set()
        self._loops = 0

    def expect(self, holds: object, fault: str) -> None:
        if not holds:
            where = f"\n{format_node(self.node)}" if self.node else ""
            where += f"\n{format_functions([self.function])}" if self.function else ""
            raise InvalidIRError(f"the IR is invalid{self._when}: {fault}{where}")

    def is_defined(self, tensor: Tensor) -> bool:
        # Which path has written a state is known only at run time.
        if tensor.root.storage is Storage.KEPT:
            return True
        if tensor.storage in (Storage.INPUT, Storage.STATE) or tensor.is_constant or tensor.size == 0:
            return True
        if tensor in self._visible:
            return all(self._may_be_known(*condition) for condition in self._visible[tensor])
        return bool(tensor.alias and tensor.alias.sharing is Sharing.VIEW and self.is_defined(tensor.alias.base))

    def _may_be_known(self, test: Expr, holds: bool) -> bool:
        """A value of open rank is written in one branch, and read behind a later test that implies the same."""
        return self._path.get(test, holds) == holds and any(subject in self._tested for subject in _subjects(test))

    @contextmanager
    def _inside(self, node: g.Node, is_first_block: bool) -> Iterator[None]:
        outer = self._visible, self._path, self._tested
        self._visible, self._path, self._tested = outer[0].new_child(), outer[1].new_child(), outer[2].new_child()
        if isinstance(node, g.Branch):
            self._path[node.value] = is_first_block
            self._tested.update(dict.fromkeys(_subjects(node.value)))
        self._loops += isinstance(node, g.Repeat)
        yield
        self._loops -= isinstance(node, g.Repeat)
        inner = self._visible.maps[0]
        self._visible, self._path, self._tested = outer
        if isinstance(node, g.Branch):
            for item, conditions in inner.items():
                self._visible.setdefault(item, (*conditions, (node.value, is_first_block)))

    def block(self, nodes: Sequence[g.Node]) -> None:
        for node in nodes:
            self.node, written = node, node.writes()
            self.expect(node.after is None or node.after in self._visible, "the check that it waits for has not run")
            for tensor in node.reads():
                self.expect(
                    tensor in written or self.is_defined(tensor), f"{tensor.name!r} is read before it is written"
                )
                self._extents(tensor.shape)
            self._node(node)
            for tensor in written:
                is_new = tensor.storage is Storage.STATE or tensor not in self._written
                self.expect(is_new or isinstance(node, g.Amendment), f"{tensor.name!r} is written twice")
                self._extents(tensor.shape)
                self._written.add(tensor)
                self._mark_written(tensor)
            if isinstance(node, g.Check):
                self._visible[node] = ()
                self._tested.update(dict.fromkeys(_subjects(node.value)))
            for position, block in enumerate(node.blocks()):
                with nullcontext() if isinstance(node, Chain) else self._inside(node, position == 0):
                    self.block(block)
        self.node = None

    def _mark_written(self, tensor: Tensor) -> None:
        self._visible[tensor] = ()
        while tensor.alias:
            self._visible[tensor := tensor.alias.base] = ()

    def _node(self, node: g.Node) -> None:
        match node:
            case g.Map(out, axes, body):
                self._element(out, axes, body, node.loops)
            case Contraction():
                self._element(node.out, node.axes, node.epilogue, [*node.loops, node.total])
                self._expression(node.x_zero, ())
                self.expect(node.coding is None or node.w.is_constant, "coded weights are no constant")
            case Attention(out, q, k, v, axes, dot):
                self.expect({out.rank, q.rank, k.rank, v.rank} == {4}, "an operand of attention is not of rank 4")
                for expr in node.expressions():
                    self._expression(expr, [*axes, dot])
            case Plan():
                self.expect(all(tensor.order is not None for tensor in node.operands), "an operand has no fixed layout")
                for expr in node.expressions():
                    self._expression(expr, node.bound)
            case Chain():
                self._known.update(bands.number for bands in node.bands)
                self.expect(len(node.bands) == len(node.body), "a node of the chain has no bands")
            case g.Nest(body):
                self.statements(body, set(), in_loop=False)
            case g.Evaluation(value):
                self._expression(value, ())
                self.expect(value.dtype is (INDEX if isinstance(node, g.SetExtent) else BOOL), f"it is {value.dtype}")
                self.expect(self._loops or not isinstance(node, g.Exit), "there is no loop to leave")
            case g.Copy(target, source, offset):
                self._extents([offset])
                self.expect(
                    target.storage is Storage.STATE and source.is_pinned, "it is no copy of a snapshot to state"
                )
                self.expect(target.dtype is source.dtype, f"{source} is copied to {target}")

    def _element(self, out: Tensor, axes: Sequence[Expr], value: Expr, bound: Iterable[Expr]) -> None:
        self.expect(len(axes) == out.rank, f"{out} is written with {len(axes)} indices")
        self.expect(value.dtype is out.dtype, f"{value.dtype} is stored in {out}")
        self._expression(value, bound)

    def _extents(self, extents: Iterable[Extent]) -> None:
        for extent in extents:
            if not isinstance(extent, int):
                self._expression(as_expr(extent), ())

    def _expression(self, root: Expr, bound: Iterable[Expr]) -> None:
        free = root.variables.difference(bound, self._known)
        derived = derived_in(free, self._known.__contains__)
        self._known.update(derived)
        for variable in free.union(*(inner.definition.variables for inner in derived)) - self._known:
            # A run-time extent that nothing sets is 0, as that of a result which no branch has.
            self.expect(variable.role is Role.EXTENT, f"the variable {variable.name!r} is not bound")
        for expr in walk(root):
            if expr not in self._typed:
                self._typed.add(expr)
                self.expect((fault := _type_fault(expr)) is None, f"{fault}, in {expr}" if fault else "")

    def statements(self, body: Sequence[st.Statement], outer: set[Var | Tensor], in_loop: bool) -> None:
        scope = set(outer)
        for statement in body:
            declared = self._declared_by(statement)
            variables = [item for item in scope if isinstance(item, Var)]
            for expr in statement.expressions():
                if expr is not declared:
                    self._expression(expr, variables)
                    arrays = (load.tensor for load in walk(expr, only_reads=True) if isinstance(load, Access))
                    self.expect(
                        all(t in scope for t in arrays if t.storage is Storage.STACK), "an array is not in scope"
                    )
            match statement:
                case st.Declare(target, value) | st.Assign(target, value) | st.Store(target, value):
                    self.expect(target.dtype is value.dtype, f"{value.dtype} is stored in {target}, a {target.dtype}")
                case st.If(condition) | st.While(condition):
                    self.expect(condition.dtype is BOOL, f"a condition is {condition.dtype}")
                case st.Break():
                    self.expect(in_loop, "there is no loop to break out of")
            inner = scope if declared is None else scope | {declared}
            for block in statement.blocks():
                self.statements(block, inner, in_loop or isinstance(statement, st.While))
            scope = scope if isinstance(statement, st.For) else inner

    @staticmethod
    def _declared_by(statement: st.Statement) -> Var | Tensor | None:
        match statement:
            case st.For(item) | st.Declare(item) | st.DeclareArray(item) | st.Call(result=Var() as item):
                return item
        return None
