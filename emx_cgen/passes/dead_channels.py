"""Channels that are constant, or that nothing reads, are not computed.

A filter of zeros gives a constant channel, and whatever works channel by channel keeps it constant, though padding
may make it differ from place to place. The next product that mixes channels takes what they add as a bias, with a value
for each kind of place. A channel that meets only weights of 0 goes too.

Integer results keep their bits. Among floats, a weight of 0 no longer turns an infinity into NaN.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from emx_cgen.ir.build import axes_for, building, compute, constant
from emx_cgen.ir.contraction import Contraction, Convolution
from emx_cgen.ir.deferring import deferred, fixed_shape, values_of
from emx_cgen.ir.dtypes import INT32, Array, DType
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Index, Var, loop_index, walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Graph, Map, walk_nodes
from emx_cgen.ir.lifting import to_index
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import loads_in, moving, replace, tensors_in
from emx_cgen.ir.scalar import guard
from emx_cgen.ir.tensor import Storage, Tensor
from emx_cgen.passes.channel_use import ChannelUse, with_known_operands
from emx_cgen.targets import Feature, Target

_LEAST_SHARE = 8  # unless one channel in so many goes, the bias could cost what is saved


@dataclass(eq=False)
class _Channels:
    axis: int
    is_constant: Array  # a mask, as is the next
    kept: Array
    values: Array | None = None  # right in the constant channels. An axis that is not fixed has length 1.
    uses: list[tuple[int, ChannelUse]] = field(default_factory=list)  # how it is computed, from each first channel on


def remove_dead_channels(graph: Graph, target: Target, numerics: Numerics) -> None:
    products = [node for node in graph.nodes if isinstance(node, Contraction) and _is_understood(node, numerics)]
    if not numerics.may_use_values or not any(map(_has_zeros, products)):
        return
    with building(numerics):
        analysis = _Analysis(graph, set(products))
        analysis.find_kept(max(target.lanes, 8 if Feature.HELIUM in target.features else 4))
        analysis.narrow()


def _is_depthwise(node: Contraction) -> bool:
    return isinstance(node, Convolution) and node.groups > 1 and node.w.shape[:2] == (node.groups, 1)


def _is_understood(node: Contraction, numerics: Numerics) -> bool:
    mixes_all = node.groups == 1 if isinstance(node, Convolution) else node.w.rank == 2
    is_plain = node.w.is_constant and node.coding is None and node.w.size != 0 and node.out.size != 0
    may_change = node.accumulator.is_integer or numerics.allows_noise
    return is_plain and may_change and (mixes_all or _is_depthwise(node))


def _filters(node: Contraction) -> Array:
    """The weights as [result's channel, input's channel, taps...]."""
    values = values_of(node.w)
    return values if isinstance(node, Convolution) else values.T


def _used(node: Contraction) -> Array:
    """Whether each channel of the result has a weight for each channel of the input."""
    w = _filters(node)
    return np.asarray((w != 0).reshape(*w.shape[:2], -1).any(2))


def _has_zeros(node: Contraction) -> bool:
    """Whether a filter or an input channel has only zeros. Large weights are computed only if their edges have one."""
    w, rest = node.w, [0] * (node.w.rank - 2)
    rows, columns, *_ = fixed_shape(w.shape)
    edges = deferred([rows], lambda i: w[(i, 0, *rest)]), deferred([columns], lambda i: w[(0, i, *rest)])
    if all(values_of(edge).all() for edge in edges):
        return False
    used = _used(node)
    return not (used.any(0).all() and used.any(1).all())


def _input_axis(node: Contraction) -> int:
    return 1 if isinstance(node, Convolution) else node.x.rank - 1


def _fixed_extents(tensor: Tensor) -> list[int]:
    return [extent if isinstance(extent, int) else 1 for extent in tensor.shape]


def _sums(node: Contraction, x: Array, channels: Array) -> Array:
    """What the input channels in a mask add to each sum. Integers stay exact in float64."""
    x, w = x.astype(np.float64) - node.x_zero.value, _filters(node).astype(np.float64)
    if not isinstance(node, Convolution):
        return np.asarray(x[..., channels] @ w[:, channels].T)
    shape = _fixed_extents(node.out)
    geometry = list(zip(shape[2:], node.strides, node.dilations))
    after = [count * stride + taps * dilation for (count, stride, dilation), taps in zip(geometry, w.shape[2:])]
    x, sums = np.pad(x[:, channels], [(0, 0), (0, 0), *zip(map(typical, node.pads), after)]), np.zeros(shape)
    for tap in np.ndindex(w.shape[2:]):
        places = (slice(t * d, t * d + count * s, s) for t, (count, s, d) in zip(tap, geometry))
        window, weights = x[:, :, *places], w[:, :, *tap]
        if _is_depthwise(node):
            sums[:, channels] += np.einsum("nc...,c->nc...", window, weights[channels, 0])
        else:
            sums += np.einsum("nc...,oc->no...", window, weights[:, channels], optimize=True)
    return sums


def _by_kind_of_place(values: Array, axes: Index, channel_axis: int, dtype: DType) -> Expr:
    """Reads `values[axes]` from a table that holds equal rows and equal columns once, with the channels last."""
    index = []
    for axis in (axis for axis in range(values.ndim) if axis != channel_axis):
        values, kinds = np.unique(values, axis=axis, return_inverse=True)
        places = constant(kinds.ravel(), INT32, "places")
        places.role = places.name
        index.append(to_index(places[axes[axis]]))
    bias = constant(np.ascontiguousarray(np.moveaxis(values, channel_axis, -1)), dtype, "dead_channels")
    bias.role = bias.name
    return bias[(*index, axes[channel_axis])]


class _Analysis:
    def __init__(self, graph: Graph, products: set[Contraction]) -> None:
        self._of: dict[Tensor, _Channels] = {}
        self._nodes: list[Map | Contraction] = []
        self._links: list[tuple[Array, Array, Array]] = []  # two masks that agree, the second at those positions
        for node in graph.nodes:
            if isinstance(node, Contraction) and node in products:
                self._add_product(node)
            elif not (isinstance(node, Map) and self._add_map(node)):
                self._keep_all(*(tensor for inner in walk_nodes([node]) for tensor in inner.reads()))
        self._keep_all(*graph.output_tensors, *(state.new for state in (graph.state.tensors if graph.state else ())))

    def _keep_all(self, *tensors: Tensor) -> None:
        for tensor in filter(self._of.__contains__, tensors):
            self._of[tensor].kept[:] = True

    def _input_of(self, node: Contraction) -> _Channels | None:
        x = self._of.get(node.x)
        return x if x and x.axis == _input_axis(node) else None

    def _constant_inputs(self, node: Contraction) -> Array:
        x, is_placed = self._input_of(node), True
        if isinstance(node, Convolution) and not all(isinstance(e, int) for e in (*node.x.shape[2:], *node.pads)):
            is_pointwise = set(node.w.shape[2:]) == set(node.strides) == {1} and set(node.pads) == {0}
            is_placed = is_pointwise and node.out.shape[2:] == node.x.shape[2:]
        if x and is_placed and node.x_zero.is_const and np.isfinite(_filters(node)).all():
            return x.is_constant
        return np.zeros(typical(node.x.shape[_input_axis(node)]), bool)

    def _add_product(self, node: Contraction) -> None:
        x, fixed, used = self._input_of(node), self._constant_inputs(node), _used(node)
        is_constant = np.asarray(fixed | ~used[:, 0] if _is_depthwise(node) else ~used[:, ~fixed].any(1))
        channel = node.axes[node.channel_axis]
        channel = channel if isinstance(channel, Var) else loop_index("c", 1)
        out = self._track(node, node.channel_axis, [(0, self._use(node.epilogue, channel, len(used)))], is_constant)
        self._keep_all(*tensors_in(node.x_zero), *([] if x else [node.x]))
        if _is_depthwise(node):
            self._links.append((out.kept, x.kept if x else np.ones_like(out.kept), np.arange(len(used))))
        if out.is_constant.any():
            known = x.values if x and fixed.any() else None
            sums = np.zeros(_fixed_extents(node.out)) if known is None else _sums(node, known, fixed)
            self._evaluate(node, replace(node.epilogue, {node.total: constant(sums, node.accumulator)[node.axes]}))

    def _add_map(self, node: Map) -> bool:
        loads = (load for load in loads_in(node.body) if load.tensor in self._of)
        subscripts = (load.args[self._of[load.tensor].axis] for load in loads)
        channel = next((v for i in subscripts for v in node.loops if i.variables == {v} and not i.reads), None)
        if channel is None or not isinstance(count := node.loops[channel], int) or node.out.size == 0:
            return False
        tests = (expr.args[0] for expr in walk(node.body) if expr.op is Op.GUARD)  # a Concat has those
        cuts = {t.args[1].value for t in tests if t.op is Op.LESS and t.args[0] is channel and t.args[1].is_const}
        uses = []
        for start, stop in itertools.pairwise([0, *sorted(cut for cut in cuts if 0 < cut < count), count]):
            index = loop_index(channel.name, stop - start)
            uses.append((start, self._use(replace(node.body, {channel: index + start}), index, stop - start)))
        if self._track(node, node.axes.index(channel), uses, np.ones(count, bool)).is_constant.any():
            self._evaluate(node, node.body)
        return True

    def _use(self, body: Expr, index: Var, length: int) -> ChannelUse:
        axes = {tensor: self._of[tensor].axis for tensor in tensors_in(body) if tensor in self._of}
        return ChannelUse.of(body, index, length, axes)

    def _track(
        self, node: Map | Contraction, axis: int, uses: list[tuple[int, ChannelUse]], is_constant: Array
    ) -> _Channels:
        kept = np.full(len(is_constant), node.out.storage is not Storage.SCRATCH)
        for start, use in uses:
            own = slice(start, start + use.length)
            self._keep_all(*use.others)
            kept[own] |= use.is_rigid or (isinstance(node, Map) and not use.follows)
            is_constant[own] &= not use.others
            for load, (_, channels) in use.follows.items():
                is_constant[own] &= self._of[load.tensor].is_constant[channels]
                self._links.append((kept[own], self._of[load.tensor].kept, channels))
        self._nodes.append(node)
        out = self._of[node.out] = _Channels(axis, is_constant, kept, uses=uses)
        return out

    def _evaluate(self, node: Map | Contraction, body: Expr) -> None:
        """An axis that is not fixed stays a variable, so a body that depends on it has no values."""
        out, operands = self._of[node.out], filter(self._of.__contains__, tensors_in(body))
        known = {x: constant(self._of[x].values, x.dtype) for x in operands if self._of[x].values is not None}
        body, fixed = with_known_operands(body, known), [v for v, e in node.loops.items() if isinstance(e, int)]

        def element(*index: Expr) -> Expr:
            return replace(body, {axis: i for axis, i in moving(node.axes, index).items() if axis in fixed})

        is_number = node.out.dtype.is_float or node.out.dtype.is_integer
        out.values = constant_value(compute(_fixed_extents(node.out), element, node.out.dtype)) if is_number else None
        if out.values is None:
            out.is_constant[:] = False
        else:
            by_channel = np.moveaxis(out.values, out.axis, 0).reshape(len(out.kept), -1)
            out.is_constant &= np.isfinite(by_channel.astype(np.float64)).all(1)

    def find_kept(self, multiple: int) -> None:
        """Keeps what the results need, and then as many more as fill whole vectors."""
        mixing = [node for node in self._nodes if isinstance(node, Contraction) and not _is_depthwise(node)]
        needs = [
            (self._of[node.out].kept, x.kept, _used(node) & ~self._constant_inputs(node))
            for node in mixing
            if (x := self._input_of(node))
        ]
        self._spread(needs)
        for node in mixing[::-1] * 2:  # a sum of two results ties their channels, which may undo the first round
            if self._round_up(node, multiple):
                self._spread(needs)

    def _round_up(self, node: Contraction, multiple: int) -> bool:
        out = self._of[node.out]
        count, wanted = len(out.kept), max(-(-out.kept.sum() // multiple), 1) * multiple
        wanted = wanted if (count - wanted) * _LEAST_SHARE >= count else count
        # A constant channel needs no further input.
        spare = sorted(np.flatnonzero(~out.kept), key=lambda channel: not out.is_constant[channel])
        added = spare[: wanted - out.kept.sum()]
        out.kept[added] = True
        return bool(added)

    def _spread(self, needs: list[tuple[Array, Array, Array]]) -> None:
        count = -1
        while count < (count := sum(int(channels.kept.sum()) for channels in self._of.values())):
            for result, operand, used in reversed(needs):
                operand[used[result].any(0)] = True
            for result, operand, positions in (*reversed(self._links), *self._links):
                operand[positions[result]] = True
                result[operand[positions]] = True

    def narrow(self) -> None:
        narrow: dict[Tensor, Tensor] = {}
        for node in self._nodes:
            old, out = node.out, self._of[node.out]
            shape = (*old.shape[: out.axis], int(out.kept.sum()), *old.shape[out.axis + 1 :])
            channel = node.axes[out.axis] if out.kept.all() else axes_for(shape)[out.axis]
            axes = (*node.axes[: out.axis], channel, *node.axes[out.axis + 1 :])
            if isinstance(node, Contraction):
                self._narrow_product(node, axes, narrow)
            elif not out.kept.all():
                node.body = _narrowed_body(out, channel, narrow)
            if not out.kept.all():
                narrow[old] = Tensor(old.dtype, shape, old.name, old.role, order=old.order)
                node.out, node.axes = narrow[old], axes

    def _narrow_product(self, node: Contraction, axes: Index, narrow: dict[Tensor, Tensor]) -> None:
        out, x = self._of[node.out], self._input_of(node) if node.x in narrow else None
        if out.kept.all() and not x:
            return
        w, epilogue = _filters(node)[out.kept], _narrowed_body(out, axes[out.axis], narrow)
        if isinstance(node, Convolution) and _is_depthwise(node):
            node.groups = len(w)
        elif x:
            w, gone = w[:, x.kept], self._constant_inputs(node) & ~x.kept
            sums = _sums(node, x.values, gone) if x.values is not None and gone.any() else None
            if sums is not None and (bias := sums.compress(out.kept, out.axis)).any():
                total = node.total + _by_kind_of_place(bias, axes, out.axis, node.accumulator)
                epilogue = replace(epilogue, {node.total: total})
        node.w = constant(np.ascontiguousarray(w if isinstance(node, Convolution) else w.T), node.w.dtype, node.w.name)
        node.x, node.epilogue = narrow.get(node.x, node.x), epilogue


def _narrowed_body(out: _Channels, channel: Expr, narrow: dict[Tensor, Tensor]) -> Expr:
    parts = []
    for start, use in out.uses:
        first, kept = int(out.kept[:start].sum()), out.kept[start : start + use.length]
        parts.append((first + int(kept.sum()), use.narrowed(kept, channel - first, narrow)))
    return reduce(lambda later, part: guard(channel < part[0], part[1], later), reversed(parts), parts[-1][1])
