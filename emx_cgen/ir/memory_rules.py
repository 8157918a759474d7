"""The verifier's rules for storage: where a tensor may be placed, and who may share memory with whom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from emx_cgen.ir.chains import Chain
from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.graph import Assignment, Graph, Map, Node, walk_nodes
from emx_cgen.ir.rewrite import loads_in
from emx_cgen.ir.tensor import Sharing, Storage, Tensor

_MOST_LISTED = 2**16  # elements of a base whose parts are compared one by one
_READ_ONLY = (Storage.INPUT, Storage.WEIGHT)

Fault = tuple[Node | None, str]


def memory_faults(graph: Graph) -> Iterator[Fault]:
    nodes = list(walk_nodes(graph.nodes))
    for storage, tensors in ((Storage.INPUT, graph.input_tensors), (Storage.OUTPUT, graph.output_tensors)):
        yield from ((None, f"{x.name!r} is not stored as an {storage}") for x in tensors if x.storage is not storage)
    users: dict[Tensor, Node] = {}
    for node in nodes:
        for tensor in node.tensors():
            seen = {tensor}
            while users.setdefault(tensor, node) is node and tensor.alias:
                if (tensor := tensor.alias.base) in seen:
                    yield None, f"{tensor.name!r} is an alias of itself"
                    return
                seen.add(tensor)
    yield from ((node, f"{x.name!r} {fault}") for x, node in users.items() if (fault := _placement_fault(x)))
    yield from ((node, f"{x.name!r} {fault}") for node in nodes for x in node.writes() if (fault := _write_fault(x)))
    yield from _overlapping_parts(users)
    yield from _early_reuses(nodes)
    yield from _escaping_windows(nodes)


def _escaping_windows(nodes: Sequence[Node]) -> Iterator[Fault]:
    homes = {root: node for node in nodes if isinstance(node, Chain) for root in node.windows}
    for node in nodes if homes else ():
        for root in (tensor.root for tensor in node.tensors()):
            if root in homes and node not in homes[root].body:
                yield node, f"{root.name!r} is used outside the chain that holds a window of it"


def _placement_fault(tensor: Tensor) -> str | None:
    if tensor.order is not None and sorted(tensor.order) != list(range(tensor.rank)):
        return f"has the order {tensor.order}, which does not list each axis once"
    if tensor.storage is Storage.WEIGHT and (tensor.data is None or tensor.data.shape != tensor.shape):
        return "is a weight without data of its shape"
    if tensor.storage not in (Storage.SCRATCH, Storage.KEPT) and (
        tensor.alias or tensor.order != tuple(range(tensor.rank))
    ):
        is_plain_weight = tensor.storage is Storage.WEIGHT and tensor.order is None and not tensor.alias
        return None if is_plain_weight else f"is {tensor.storage}, and must have row-major memory of its own"
    if not (alias := tensor.alias):
        return None
    if alias.base.dtype is not tensor.dtype or len(alias.strides) != tensor.rank:
        return f"is {tensor}, which does not go with its strides and its base, {alias.base}"
    reaches = [as_expr(stride * (extent - 1)) for stride, extent in zip(alias.strides, tensor.shape)]
    first = as_expr(alias.offset + sum(reach for reach in reaches if reach.hi < 0))
    last = as_expr(alias.offset + sum(reach for reach in reaches if reach.lo > 0))
    is_outside = first.hi < 0 or last.lo >= as_expr(tensor.root.size).hi
    return "lies outside its base" if is_outside and as_expr(tensor.size).lo > 0 else None


def _write_fault(tensor: Tensor) -> str | None:
    while tensor.alias and tensor.alias.sharing is not Sharing.VIEW:
        tensor = tensor.alias.base
    if tensor.alias:
        return "is written through a view"
    return f"is written, in {tensor.storage} memory" if tensor.storage in _READ_ONLY else None


def _positions(part: Tensor) -> Array | None:
    """Returns the positions of a tensor's elements in its base, if they are fixed."""
    assert part.alias is not None
    numbers = [n for n in (part.alias.offset, *part.shape, *part.strides) if isinstance(n, int)]
    if len(numbers) <= 2 * part.rank:
        return None
    steps = np.ix_(*(np.arange(n) * stride for n, stride in zip(numbers[1:], numbers[1 + part.rank :])))
    return np.ravel(sum(steps, np.array(numbers[0])))


def _overlapping_parts(users: dict[Tensor, Node]) -> Iterator[Fault]:
    parts: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in users:
        if tensor.alias and tensor.alias.sharing is Sharing.PART and as_expr(tensor.alias.base.size).hi <= _MOST_LISTED:
            parts[tensor.alias.base].append(tensor)
    for base, inside in parts.items():
        taken = [positions for part in inside if (positions := _positions(part)) is not None]
        if taken and np.unique(every := np.concatenate(taken)).size < every.size:
            yield users[inside[-1]], f"the parts of {base.name!r} overlap"


def _early_reuses(nodes: Sequence[Node]) -> Iterator[Fault]:
    """A map may overwrite only what it reads element by element, and what no later node reads."""
    holders: dict[Tensor, Tensor] = {}  # the tensor whose values each overwritten root now holds
    for node in nodes:
        written = node.writes()
        for tensor in (tensor for tensor in node.reads() if tensor not in written):
            if (holder := holders.get(tensor.root)) and not tensor.lies_in(holder):
                yield node, f"{tensor.name!r} is read after {holder.name!r} has overwritten it"
        if isinstance(node, Map) and node.out.alias and node.out.alias.sharing is Sharing.REUSE:
            root, target = node.out.root, node.out.locate(node.axes)
            if any(load.position is not target for load in loads_in(node.body) if load.tensor.root is root):
                yield node, "it overwrites elements that it has yet to read"
            holders[root] = node.out
        for tensor in node.writes() if isinstance(node, Assignment) else ():
            if tensor.alias and tensor.alias.sharing is Sharing.REUSE and tensor.size == tensor.root.size:
                holders[tensor.root] = tensor
