"""Where each tensor's elements lie. A map's result follows its operand's layout, and copies become views."""

from __future__ import annotations

from collections import Counter

from emx_cgen.ir.expr import Expr, Extent, as_expr
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Check, Graph, Map, Node, replace_nodes, walk_nodes
from emx_cgen.ir.index import linear, stride_along
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.plans import Plan
from emx_cgen.ir.rewrite import loads_in
from emx_cgen.ir.tensor import Address, Alias, Load, Sharing, Tensor
from emx_cgen.passes.concatenation import place_operands
from emx_cgen.passes.sampled_images import copies_for_sampling


def choose_layouts(graph: Graph, lanes: int, numerics: Numerics) -> None:
    layouts = _Layouts(graph)

    def place(node: Node) -> list[Node]:
        copies = copies_for_sampling(node, lanes, numerics) if isinstance(node, Map) else []
        return [placed for each in (*copies, node) for placed in layouts.place(each)]

    replace_nodes(graph.nodes, place)


class _Layouts:
    def __init__(self, graph: Graph) -> None:
        nodes = list(walk_nodes(graph.nodes))
        loads = loads_in(*(expr for node in nodes for expr in node.expressions()))
        # C helpers, vector loads and kernels count on the strides of what they read.
        self._rigid = {load.tensor for load in loads if isinstance(load, Address) or load.dtype.lanes > 1}
        self._rigid.update(tensor for node in nodes if isinstance(node, Plan) for tensor in node.operands)
        self._checks: dict[Tensor, Check | None] = {}  # the checks of the copies that became aliases, for their readers
        self._mentions = Counter(origin for node in nodes for origin in node.origins)
        self._writers: dict[Tensor, Node] = {}
        self._movable: set[Tensor] = set()  # written, and with nothing yet that counts on where its elements are

    def place(self, node: Node) -> list[Node]:
        for tensor in node.reads() if self._checks else ():
            node.rely_on(self._checks.get(tensor))
        if isinstance(node, Map):
            body = node.body
            if isinstance(body, Load) and (_becomes_view(node, body) or _takes_over_source(node, body, self._writers)):
                self._movable.discard(body.tensor)
                return self._drop(node, body.tensor.root)
            if node.out.order is None:
                node.out.order = _inherited_order(node)
            if placed := place_operands(node, self._movable):
                self._rigid.add(node.out)
                if sum(tensor.size for tensor in placed) == node.out.size:
                    self._writers[node.out] = self._writers[placed[-1]]
                    return self._drop(node, node.out)
        self._writers.update((tensor, node) for tensor in node.writes())
        self._movable.update(tensor for tensor in node.writes() if not tensor.is_pinned and tensor not in self._rigid)
        return [node]

    def _drop(self, node: Map, memory: Tensor) -> list[Node]:
        """An ONNX node that is left with no code joins the origins of the node that writes its memory."""
        if node.after:
            self._checks[node.out] = node.after
        self._mentions.subtract(node.origins)
        node.origins = tuple(origin for origin in node.origins if not self._mentions[origin])
        if memory in self._writers:
            self._writers[memory].absorb(node)
        return []


def _source_strides(node: Map, load: Load) -> tuple[Expr, list[Extent]] | None:
    """The offset and the strides at which a pure copy reads its operand's memory."""
    if (position := load.position).reads:
        return None
    strides = [0 if axis.is_const else stride_along(position, axis) for axis in node.axes]
    even = [stride for stride in strides if stride is not None]
    if len(even) < len(strides):
        return None
    offset = linear([(position, 1), *((axis * stride, -1) for axis, stride in zip(node.axes, even))])
    return (offset, even) if offset.variables.isdisjoint(node.axes) else None


def _same_strides(tensor: Tensor, strides: list[Extent]) -> bool:
    return all(extent == 1 or own == other for extent, own, other in zip(tensor.shape, tensor.strides, strides))


def _becomes_view(node: Map, load: Load) -> bool:
    out, source = node.out, _source_strides(node, load)
    if source is None or out.is_pinned:
        return False
    offset, strides = source
    if out.order is not None and not _same_strides(out, strides):
        return False
    out.alias = Alias(Sharing.VIEW, load.tensor.root, offset, tuple(strides) if out.order is None else out.strides)
    return True


def _takes_over_source(node: Map, load: Load, written: dict[Tensor, Node]) -> bool:
    """A result that is only copied to an output is written there in the first place."""
    source = _source_strides(node, load)
    if source is None or source[0] != 0 or not _same_strides(node.out, source[1]):
        return False
    root = load.tensor.root
    if root not in written or root.is_pinned or root.size != node.out.size:
        return False
    root.alias = Alias(Sharing.PART, node.out, 0, root.strides)
    written[node.out] = written[root]
    return True


def _inherited_order(node: Map) -> tuple[int, ...]:
    """The order in which the largest operand is read straight through."""
    loads = [load for load in loads_in(node.body) if not load.tensor.is_constant]
    candidates = [load for load in loads if load.variables.issuperset(node.loops)]
    if not candidates:
        return tuple(range(node.out.rank))
    load = max(candidates, key=lambda load: typical(load.tensor.size))
    strides = [_magnitude(stride) for stride in load.tensor.strides]

    def stride_of(axis: Expr) -> int:
        return max((stride for i, stride in zip(load.args, strides) if axis in i.variables), default=0)

    return tuple(sorted(range(node.out.rank), key=lambda position: -stride_of(node.axes[position])))


def _magnitude(stride: Extent) -> int:
    return typical(-stride if as_expr(stride).hi <= 0 else stride)
