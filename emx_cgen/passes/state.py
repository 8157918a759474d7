"""Writing the next state over the present one, so that there is one copy of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from emx_cgen.ir.build import axes_for, building, mutable_tensor
from emx_cgen.ir.expr import Expr, Extent, Role, as_expr, derived_in, loop_index
from emx_cgen.ir.extents import run_time_extent
from emx_cgen.ir.graph import (
    Assignment,
    Branch,
    Check,
    Copy,
    Graph,
    Map,
    Node,
    SetExtent,
    State,
    StateTensor,
    walk_nodes,
)
from emx_cgen.ir.index import offset_of, row_major_strides
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.rewrite import at_index, tensors_in, written_out
from emx_cgen.ir.statements import Store, expressions_in, walk_statements
from emx_cgen.ir.tensor import Alias, Formula, Load, Sharing, Storage, Tensor, dense_tensor
from emx_cgen.ops.common import replaced
from emx_cgen.passes.in_place import can_overwrite, overwrite

_MOST_COPIES = 8  # between a concatenation and the output that it becomes


def append_to_state(graph: Graph, numerics: Numerics) -> None:
    """Where the next state is the present one with more at its end, stores only that, and reads the whole in place.

    What is stored lies past the present extent, where nothing reads. So it is valid wherever the bound has been
    checked, and a call that fails later has changed nothing that counts.
    """
    state = graph.state
    if not state:
        return
    writers = {node.out: node for node in graph.nodes if isinstance(node, Map)}
    for branch in (node for node in graph.nodes if isinstance(node, Branch)):
        with building(numerics):
            _spare_copies_in(branch, writers, state)
    if not _checks_bound_first(graph, state):
        return
    replacements: dict[Node, list[Node]] = {}
    for tensor in state.tensors:
        axes = [axis for axis, extent in enumerate(tensor.old.shape) if extent in state.extents]
        if len(axes) != 1 or tensor.new not in writers:
            continue
        node = _behind_copies(writers[tensor.new], writers)
        if node not in replacements and _starts_with(node, tensor.old, axes[0]):
            with building(numerics):
                replacements[node] = _appending(node, tensor, axes[0])
            replacements.setdefault(writers[tensor.new], [])
            tensor.new = tensor.memory
    graph.nodes[:] = [new for node in graph.nodes for new in replacements.get(node, [node])]


def _spare_copies_in(branch: Branch, writers: dict[Tensor, Map], state: State) -> None:
    """A side of the branch that keeps a state, or appends to it, does so in place and leaves nothing to copy."""
    for tensor in state.tensors:
        if tensor.new not in writers or not tensor.new.rank:
            continue
        first = _behind_copies(writers[tensor.new], writers)
        if not isinstance(load := first.body, Load) or load.args != first.axes or load.tensor.shape != first.out.shape:
            continue
        sides = [(b, n) for b in branch.blocks() for n in b if isinstance(n, Copy) and n.target is load.tensor]
        if [block for block, _ in sides] != branch.blocks():
            continue
        left = [(block, copy) for block, copy in sides if not _stores_in_place(block, copy, tensor, state)]
        if not left:
            tensor.new = tensor.memory
        elif len(left) == 1:
            tensor.new = _result_of_one_side(*left[0])


def _result_of_one_side(block: list[Node], copy: Copy) -> Tensor:
    """A tensor that holds the source of `copy` if the block has run. Otherwise it is empty, as extents start at 0."""
    source = copy.source
    axis = next((axis for axis, extent in enumerate(source.shape) if extent != 1), 0)
    count = run_time_extent("count_to_keep", source.shape[axis])
    result = mutable_tensor(source.dtype, replaced(source.shape, axis, count), copy.target.name)
    nodes = [SetExtent(as_expr(source.shape[axis]), count), Copy(result, source)]
    for node in nodes:
        node.stand_in_for(copy)
    block[block.index(copy) : block.index(copy)] = nodes
    return result


def _stores_in_place(block: list[Node], copy: Copy, tensor: StateTensor, state: State) -> bool:
    """Whether the source of the copy is the present state, or that with more at its end, which is then stored."""
    writers = {node.out: node for node in block if isinstance(node, Map)}
    if copy.source not in writers:
        return False
    node = _behind_copies(writers[copy.source], writers)
    if node.out.shape != tensor.old.shape or node.body is not tensor.old[node.axes]:
        axes = [axis for axis, extent in enumerate(tensor.old.shape) if extent in state.extents]
        if len(axes) != 1 or not _starts_with(node, tensor.old, axes[0]):
            return False
        position, fits = block.index(node), as_expr(node.out.shape[axes[0]]) <= tensor.memory.shape[axes[0]]
        if not any(isinstance(check, Check) and check.value is fits for check in block[:position]):
            return False
        block[position : position + 1] = _appending(node, tensor, axes[0])
    return True


def _checks_bound_first(graph: Graph, state: State) -> bool:
    """Moves the check of the bounds ahead of all work, if the dims and the present extents decide it."""
    if not (check := state.check):
        return False
    operands = check.value.variables.union(*(derived.definition.variables for derived in derived_in([check.value])))
    if check.value.reads or any(v.role is not Role.DIM and v.definition is v for v in operands - {*state.extents}):
        return False
    nodes = graph.nodes
    start = next(n for n, node in enumerate(nodes) if isinstance(node, SetExtent) and node.extent is state.extents[-1])
    nodes.remove(check)
    for node in walk_nodes(nodes[start + 1 :]):
        if node.after is check:
            node.after = check.after
    check.after = nodes[start].after
    check.serial = check.after.serial if check.after else 0
    for node in walk_nodes(nodes[start + 1 :]):
        if node.after is check.after:
            node.after = check
    nodes.insert(start + 1, check)
    return True


def _behind_copies(node: Map, writers: dict[Tensor, Map]) -> Map:
    while isinstance(body := node.body, Load) and body.args == node.axes and body.tensor.shape == node.out.shape:
        if body.tensor not in writers:
            break
        node = writers[body.tensor]
    return node


def _starts_with(node: Map, old: Tensor, axis: int) -> bool:
    others = [(a, b) for position, (a, b) in enumerate(zip(old.shape, node.out.shape)) if position != axis]
    if node.out.is_pinned or any(a != b for a, b in others) or as_expr(node.out.shape[axis] - old.shape[axis]).lo < 0:
        return False
    index = replaced(node.axes, axis, loop_index("i", old.shape[axis]))
    value: Expr | None = node.at(index)
    for _ in range(_MOST_COPIES):
        if value is None or value is old[index]:
            break
        value = written_out(value)
    return value is old[index]


def _appending(node: Map, tensor: StateTensor, axis: int) -> list[Node]:
    start, memory = tensor.old.shape[axis], tensor.memory
    shape = replaced(node.out.shape, axis, node.out.shape[axis] - start)
    part, axes = _part(memory, shape, replaced([0] * memory.rank, axis, start)), axes_for(shape)
    store = Map(part, axes, at_index(node.body, node.axes, replaced(axes, axis, axes[axis] + start)))
    store.stand_in_for(node)
    node.body = memory[node.axes]
    node.out.definition = Formula(node.axes, node.body)
    return [store, node]


def _part(memory: Tensor, shape: Sequence[Extent], start: Sequence[Extent]) -> Tensor:
    part = dense_tensor(memory.dtype, shape, memory.name, Storage.KEPT)
    part.alias = Alias(Sharing.PART, memory, offset_of(start, memory.strides), memory.strides)
    return part


def update_state(graph: Graph, numerics: Numerics) -> None:
    """Computes the next state in the state's own memory where that is safe, and else copies it there when it is."""
    if not graph.state:
        return
    timeline = _Timeline(graph.nodes, graph.state)
    copies: defaultdict[int, list[Node]] = defaultdict(list)
    for tensor in graph.state.tensors:
        holder = tensor.memory
        if tensor.new is holder or tensor.new.size == 0:
            continue
        for version in timeline.versions(tensor.new) if tensor.new.shape == holder.shape else ():
            if timeline.takes_over(version, holder, is_final=version is tensor.new):
                holder = version
        if holder is not tensor.new:
            with building(numerics):
                axes = axes_for(tensor.new.shape)
            copy = Map(_part(tensor.memory, tensor.new.shape, [0] * len(axes)), axes, tensor.new[axes])
            position = max(timeline.last_use[holder], timeline.last_write[tensor.new], timeline.checked)
            # A shape that had to be compared with the state's is known to fit only after the last check.
            position = position if tensor.old.shape == tensor.new.shape else len(graph.nodes) - 1
            copy.rely_on(graph.nodes[position].after)
            copies[position].append(copy)
    graph.nodes[:] = [new for position, node in enumerate(graph.nodes) for new in (node, *copies[position])]
    graph.nodes[:] = [node for node in graph.nodes if not isinstance(node, Assignment) or node.body]


def _is_contiguous(x: Tensor) -> bool:
    return all(n == 1 or own == dense for n, own, dense in zip(x.shape, x.strides, row_major_strides(x.shape)))


class _Timeline:
    """When the memory of each root is used, as positions among the graph's outermost nodes."""

    def __init__(self, nodes: list[Node], state: State) -> None:
        self._nodes = nodes
        self.checked = nodes.index(state.check) if state.check else -1
        self.last_use: defaultdict[Tensor, int] = defaultdict(lambda: -1)
        self.last_write: dict[Tensor, int] = {}
        self._first_write: dict[Tensor, int] = {}
        for position, outer in enumerate(nodes):
            for node in walk_nodes([outer]):
                self.last_use.update((tensor.root, position) for tensor in node.tensors())
                for tensor in node.writes():
                    self._first_write.setdefault(tensor.root, position)
                    self.last_write[tensor.root] = position

    def versions(self, new: Tensor) -> list[Tensor]:
        """The results of the assignments that lead to `new`, earliest first."""
        chain = [new]
        while isinstance(node := self._nodes[self._first_write[chain[-1]]], Assignment):
            base = node.base.root
            if base.is_pinned or base not in self._first_write or base is chain[-1]:
                break
            chain.append(base)
        return chain[::-1]

    def takes_over(self, version: Tensor, holder: Tensor, is_final: bool) -> bool:
        """Puts `version` in the memory of `holder`, if nothing reads an element of that after it is overwritten."""
        start = self._first_write[version]
        node = self._nodes[start]
        if start < self.checked or self.last_use[holder] > start:
            return False
        if version.dtype is not holder.dtype or version.size != holder.size:
            return False
        reads_holder = self.last_use[holder] == start
        if reads_holder:
            if not isinstance(node, Map | Assignment) or not can_overwrite(node, holder):
                return False
        elif not is_final:
            return False
        version.storage = Storage.SCRATCH
        overwrite(node if reads_holder else None, version, holder)
        if isinstance(node, Assignment) and reads_holder:
            self._assign_within(node, start, holder)
        return True

    def _assign_within(self, outer: Assignment, end: int, holder: Tensor) -> None:
        """`s[i][j] = x` is exported as: take s[i], assign within it, and store it back. This assigns in `s` itself.

        Valid if the slice is contiguous and goes back where it was, and nothing else uses `s` in between.
        """
        (store,) = (statement for statement in walk_statements(outer.body) if isinstance(statement, Store))
        if not isinstance(store.value, Load) or (result := store.value.tensor).root not in self._first_write:
            return
        chain = self.versions(result.root)
        starts = [self._first_write[version] for version in chain]
        nodes = [node for node in map(self._nodes.__getitem__, starts) if isinstance(node, Assignment)]
        if len(nodes) < len(chain) or result.root.is_pinned or not _is_contiguous(result):
            return
        base = nodes[0].base
        offset = base.locate([0] * base.rank)
        is_whole = all(x.size == base.size for x in (result, *chain, *(node.out for node in nodes)))
        if not (is_whole and base.lies_in(holder) and _is_contiguous(base)):
            return
        if not offset.is_const or store.element.position - offset is not store.value.position:
            return
        between = walk_nodes(self._nodes[starts[0] + 1 : end])
        used = [*tensors_in(*expressions_in(nodes[0].body[1:])), *(x for node in between for x in node.tensors())]
        is_last = all(self.last_use[version] == until for version, until in zip(chain, [*starts[1:], end]))
        if starts[0] < self.checked or not is_last or any(x.lies_in(holder) for x in used):
            return
        if all(can_overwrite(node, version) for node, version in zip(nodes[1:], chain)):
            for node, version in zip(nodes, chain):
                overwrite(node, version, holder, offset)
            outer.body.clear()
