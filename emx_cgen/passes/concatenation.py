"""A tensor that is concatenated or padded is written inside the result in the first place."""

from __future__ import annotations

from collections.abc import Iterator

from emx_cgen.ir.expr import Expr, Index, Role, const, loop_index
from emx_cgen.ir.graph import Map
from emx_cgen.ir.index import linear, offset_of
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import replace
from emx_cgen.ir.scalar import all_of, within
from emx_cgen.ir.tensor import Alias, Load, Sharing, Tensor


def place_operands(node: Map, movable: set[Tensor]) -> list[Tensor]:
    """Places what it can of the `movable` tensors inside `node.out`, and returns those.

    The map is left as it is. Where it now copies an element onto itself, its loops come out empty.
    """
    placed = []
    for load in _alternatives(node.body) if node.body.op is Op.GUARD else ():
        source = load.tensor
        if source in movable and (placement := _placement(node, load)):
            source.alias = placement
            movable.discard(source)
            placed.append(source)
    return placed


def _alternatives(body: Expr) -> Iterator[Load]:
    if body.op is Op.GUARD:
        for side in body.args[1:]:
            yield from _alternatives(side)
    elif isinstance(body, Load):
        yield body


def _placement(node: Map, load: Load) -> Alias | None:
    source, out = load.tensor, node.out
    own = tuple(const(0) if extent == 1 else loop_index("i", extent) for extent in source.shape)
    index = _destination(node, load, own)
    if index is None or node.at(index) is not source[own] or all_of(map(within, index, out.shape)) != 1:
        return None
    position = offset_of(index, out.strides)
    offset = replace(position, {axis: 0 for axis in own if not axis.is_const})
    strides = [
        0 if axis.is_const else next(stride for i, stride in zip(index, out.strides) if axis in i.variables)
        for axis in own
    ]
    if any(old == 1 != new and extent != 1 for old, new, extent in zip(source.strides, strides, source.shape)):
        return None  # whoever writes it counts on that axis being contiguous
    # A run-time extent may not be set yet when the source is written.
    known = all(variable.role is Role.DIM for variable in position.variables.difference(own))
    return Alias(Sharing.PART, out, offset, tuple(strides)) if known and not offset.reads else None


def _destination(node: Map, load: Expr, own: Index) -> Index | None:
    """The index of the result that reads the operand at `own`, where each subscript is one axis, shifted."""
    found: dict[Expr, Expr] = {}
    for subscript, position in zip(load.args, own):
        axes = subscript.variables.intersection(node.axes)
        if len(axes) == 1:
            (axis,) = axes
            shift = linear(((subscript, 1), (axis, -1)))
            if axis in shift.variables:
                return None
            found[axis] = position - shift
    if not found.keys() >= node.loops.keys():
        return None
    return tuple(found.get(axis, axis) for axis in node.axes)
