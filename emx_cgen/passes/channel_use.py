"""How an expression uses the channels of its operands, and the same expression with some channels left out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from emx_cgen.ir.build import compute, constant
from emx_cgen.ir.deferring import values_of
from emx_cgen.ir.dtypes import INT32, INT64, Array
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Helper, Var, blank, variable
from emx_cgen.ir.extents import typical
from emx_cgen.ir.rewrite import loads_in, replace, rewrite
from emx_cgen.ir.scalar import cast
from emx_cgen.ir.tensor import Load, Tensor


@dataclass(frozen=True)
class ChannelUse:
    """`body` for `length` neighbouring channels of a result, which `index` counts."""

    body: Expr
    index: Var
    length: int
    # The operands that it reads one channel at a time, each with its axis of channels and the channel for each index.
    follows: dict[Load, tuple[int, Array]]
    tables: dict[Load, tuple[int, Array]]  # the same for constants
    others: list[Tensor]  # the operands that it reads in any other way
    is_rigid: bool  # it depends on the index in another way too, so no channel can go
    run: int = 1  # after a Flatten, how many neighbours come from one channel

    @classmethod
    def of(cls, body: Expr, index: Var, length: int, channel_axes: Mapping[Tensor, int]) -> ChannelUse:
        follows: dict[Load, tuple[int, Array]] = {}
        tables: dict[Load, tuple[int, Array]] = {}
        run, loads = 1, [load for load in loads_in(body) if isinstance(load, Load)]
        moving = [load for load in loads if any(index in i.variables and not i.reads for i in load.args)]
        for load in moving:
            along = {axis: _values(i, index, length) for axis, i in enumerate(load.args) if index in i.variables}
            known = {axis: values for axis, values in along.items() if values is not None}
            if len(known) < len(along):
                continue
            if load.tensor.is_constant and len(known) == 1:
                tables[load] = known.popitem()
            elif (axis := channel_axes.get(load.tensor, -1)) in known:
                count = typical(load.tensor.shape[axis])
                found = _run_of(known, axis, count)
                if found and (length == count or len(moving) == 1):
                    follows[load], run = (axis, known[axis]), found
        rest = replace(body, {load: variable("operand", load.dtype) for load in (*follows, *tables)})
        others = [load.tensor for load in loads if load not in follows and not load.tensor.is_constant]
        return cls(body, index, length, follows, tables, others, index in rest.variables, run)

    def narrowed(self, kept: Array, index: Expr, narrow: Mapping[Tensor, Tensor]) -> Expr:
        """The body for the channels in the mask `kept`, which `index` counts."""
        if kept.all():
            return replace(self.body, {self.index: index})
        new: dict[Expr, Expr] = {}
        for load, (axis, positions) in self.tables.items():
            values = values_of(load.tensor).take(positions[kept], axis, mode="clip")
            table = constant(values, load.dtype, load.tensor.name)
            table.role, new[load] = load.tensor.role, table[(*load.args[:axis], index, *load.args[axis + 1 :])]
        for load, (axis, _) in self.follows.items():
            before, after = (typical(tensor.shape[axis]) for tensor in (load.tensor, narrow[load.tensor]))
            in_first = index // (self.run * after) * (self.run * before) + index % self.run
            subscripts = [replace(i, {self.index: in_first}) for i in load.args]
            subscripts[axis] = index // self.run if kept.sum() == self.run * after else index // self.run % after
            new[load] = narrow[load.tensor][subscripts]
        return replace(self.body, new)


def _values(subscript: Expr, index: Var, length: int) -> Array | None:
    if subscript.reads or subscript.variables != {index}:
        return None
    return constant_value(compute([length], lambda i: replace(subscript, {index: i}), INT64))


def _run_of(subscripts: dict[int, Array], axis: int, count: int) -> int | None:
    """How many neighbours share a channel, if the channels come in turn and no other subscript changes with them."""
    channels = subscripts[axis]
    run = int(np.argmax(channels != 0))
    if not run or len(channels) % (run * count) or (channels != np.arange(len(channels)) // run % count).any():
        return None
    others = (values.reshape(-1, count, run) for other, values in subscripts.items() if other != axis)
    return run if all((values == values[:, :1]).all() for values in others) else None


def with_known_operands(body: Expr, known: Mapping[Tensor, Tensor]) -> Expr:
    """The body in a form that folds, over constants that stand for its operands. Any other operand counts as 0."""

    def rule(expr: Expr) -> Expr | None:
        if isinstance(expr, Load) and not expr.tensor.is_constant:
            return known[expr.tensor][expr.args] if expr.tensor in known else blank(expr.dtype)
        if isinstance(expr, Helper) and expr.name in ("emx_multiply_add", "emx_requantize"):
            x, multiplier, offset, *shift = (cast(arg, INT64) for arg in expr.args)
            return cast((x * multiplier + offset) >> shift[0], INT32) if shift else x * multiplier + offset
        return None

    return rewrite(body, rule)
