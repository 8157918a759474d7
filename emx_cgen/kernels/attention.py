"""Attention in one pass over the keys, with an online softmax.

A row is one query of one head. The rows of all heads that share their keys go together. After each block of keys,
a row holds the weighted mean of the values so far. A plain sum of them could overflow where the result does not.

A model of float16 rounds each probability, which needs the whole row's total first. So there the rows of one chunk keep
all their scores, and the values get a second pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from emx_cgen.ir import (
    FLOAT16,
    FLOAT32,
    INDEX,
    INT32,
    Expr,
    Extent,
    Index,
    NestBuilder,
    Op,
    Tensor,
    as_expr,
    call,
    cast,
    ceil_div,
    clamp,
    const,
    constant,
    equal,
    minimum,
    reduce_over,
    select,
)
from emx_cgen.ir.attention import Attention
from emx_cgen.ir.build import add_node
from emx_cgen.ir.expr import Var
from emx_cgen.ir.index import stride_along
from emx_cgen.ir.plans import Plan, Region
from emx_cgen.ir.rewrite import at_index, moving, replace, rewrite
from emx_cgen.ir.scalar import helper
from emx_cgen.ir.statements import Unroll
from emx_cgen.ir.vectors import Infix, address_of, vector_call, widened_load
from emx_cgen.kernels.accumulators import each_cell, zeroed_tile
from emx_cgen.kernels.online_softmax import OnlineSoftmax
from emx_cgen.kernels.products import add_outer_product
from emx_cgen.kernels.registry import Kernel, Tier, register
from emx_cgen.kernels.tiles import Tile, even_rows
from emx_cgen.targets import Feature, Target

_BLOCK = 128  # keys that are scored at a time
_PACKED_HEIGHT, _DIRECT_HEIGHT = 6, 4
_MOST_DIRECT_TILES, _MOST_DIRECT_ROWS = 4, 8  # past either, packing pays
_KEYS_AHEAD = 16
_FEWEST_KEYS, _WIDEST_HEAD = 64, 256  # beyond these, two products were measured to be faster

Values = Callable[[Extent, Expr, Expr], Expr]  # from a panel of features, a key and a vector of that panel, to a load


@dataclass(frozen=True)
class AttentionTiling:
    """The tiles for few rows, which read keys and values where they lie, and for many, which pack them first."""

    direct: Tile
    direct_rows: int  # the most that take the direct way
    packed: Tile
    chunk_rows: int  # the most that go through the packed keys together
    prefetch_bytes: int

    def __str__(self) -> str:
        direct, packed = (f"tiles of {tile.rows} x {tile.columns}" for tile in (self.direct, self.packed))
        ways = f"{direct} up to {self.direct_rows} rows, else {packed} in chunks of {self.chunk_rows}"
        return f"blocks of {_BLOCK} keys, {ways}"


def _group(node: Attention) -> int:
    """How many heads share their keys."""
    heads, shared = node.q.shape[1], node.k.shape[1]
    return 1 if heads == shared else _number(heads // shared)


def _choose_tiling(node: Attention, target: Target) -> AttentionTiling:
    rows = as_expr(node.q.shape[2] * _group(node))
    # If the rows are not fixed, the direct tile is made for one query, as in decoding.
    low = even_rows(_number(rows) if rows.is_const else _group(node), _DIRECT_HEIGHT)
    most = min(_PACKED_HEIGHT, (target.registers - 3) // 2)
    tall = even_rows(_number(rows), most) if rows.is_const else most
    features = target.caches.first_level_bytes // 64  # for each row of a tile, so that a chunk's queries stay cached
    return AttentionTiling(
        Tile(low, min((target.registers - 1) // (low + 1), 8), target.lanes),
        min(low * _MOST_DIRECT_TILES, _MOST_DIRECT_ROWS),
        Tile(tall, 4 if target.registers > 16 else 2, target.lanes),
        tall * max(features // max(_number(node.q.shape[3]), 64), 1),
        target.caches.line_bytes,
    )


def _accepts(node: Attention, target: Target) -> bool:
    """Float16 operands are taken only where the sums stay float32, as they do in a pattern of two products."""
    types = {node.q.dtype, node.k.dtype, node.v.dtype, node.softmax.dtype}
    if types not in ({FLOAT32}, {FLOAT16}) or node.out.dtype is not FLOAT32:
        return False
    if 0 in (*node.score_shape, *node.k.shape, *node.v.shape) or as_expr(node.k.shape[2]).hi < _FEWEST_KEYS:
        return False
    sizes = node.q.shape[3], node.v.shape[3]
    return all(isinstance(size, int) and size % target.lanes == 0 and size <= _WIDEST_HEAD for size in sizes)


def _plan(node: Attention, target: Target) -> None:
    node.out.order = node.out.order or (0, 2, 1, 3)  # the order in which the heads are joined afterwards
    offsets = constant(range(_BLOCK), INT32, "key_offsets")
    offsets.role = "offsets"
    add_node(_FusedAttention(node.out, (), node, _choose_tiling(node, target), offsets))


@dataclass(eq=False)
class _FusedAttention(Plan):
    """It has no `operands`, since it takes any layout."""

    attention: Attention
    tiling: AttentionTiling
    offsets: Tensor  # 0, 1, 2, ... along a block

    @property
    def group(self) -> int:
        return _group(self.attention)

    @property
    def cuts(self) -> dict[int, int]:
        return {0: 1, 1: self.group}

    @property
    def bound(self) -> dict[Var, Extent | None]:
        return {**moving(self.attention.axes, self.attention.score_shape), self.attention.dot: None}

    def expressions(self) -> list[Expr]:
        return self.attention.expressions()

    def reads(self) -> list[Tensor]:
        return self.attention.reads()

    def describe(self) -> str:
        return str(self.tiling)

    def for_level(self, level: Target) -> Plan:
        fits = _accepts(self.attention, level)
        return self.with_fields(tiling=_choose_tiling(self.attention, level)) if fits else self

    def emit(self, n: NestBuilder, region: Region | None = None) -> None:
        node, shape = self.attention, self.out.shape
        batch, heads = (region if region and region.axis == a else Region(a, 0, shape[a]) for a in (0, 1))
        rows = as_expr(shape[2] * self.group)
        is_direct = (rows <= self.tiling.direct_rows) & (node.k.strides[3] == 1 and node.v.strides[3] == 1)
        with (
            n.loop(batch.stop, "n", start=batch.start) as sequence,
            n.loop(heads.stop // self.group, "head", start=heads.start // self.group) as shared,
        ):
            head = _Head(n, self, sequence, shared, rows)
            if is_direct == 1:
                head.attend_directly()
            elif is_direct == 0:
                head.attend_packed()
            else:
                with n.when(is_direct):
                    head.attend_directly()
                with n.otherwise():
                    head.attend_packed()


@dataclass(frozen=True)
class _Chunk:
    """Scratch space for the rows that go through the keys together."""

    queries: Tensor
    scores: Tensor  # one block's dot products, which become the weights of its values
    means: Tensor
    running: OnlineSoftmax | None  # None for float16
    kept: Tensor  # the share of the earlier blocks in the new mean


class _Head:
    """Writes the loops for one head of the keys, in one sequence."""

    def __init__(self, n: NestBuilder, plan: _FusedAttention, sequence: Expr, shared: Expr, rows: Expr) -> None:
        self._n, self._plan, self._node, self._lanes = n, plan, plan.attention, plan.tiling.direct.lanes
        self._sequence, self._shared, self._rows = sequence, shared, rows
        self._keys = as_expr(self._node.k.shape[2])
        self._depth, self._width = _number(self._node.q.shape[3]), _number(self._node.v.shape[3])
        self._is_narrow = self._node.softmax.dtype is FLOAT16

    def attend_directly(self) -> None:
        """Handles few rows. Keys and values are read where they lie, with the lanes along their features."""
        n, lanes, node, at = self._n, self._lanes, self._node, (self._sequence, self._shared)
        tiling = self._plan.tiling
        tile, height, size = tiling.direct, tiling.direct.rows, node.k.dtype.numpy.itemsize

        def dots(chunk: _Chunk, first: Expr, count: Expr, filled: Expr) -> None:
            with n.loop(filled, "row", step=height) as row, n.loop(count, "key") as key:
                sums = zeroed_tile(n, Tile(height, 1, lanes), FLOAT32, True)
                # A cache comes from main memory. The values are needed next, and the keys a few rows on.
                for x, ahead, length in ((node.v, 0, self._width), (node.k, _KEYS_AHEAD, self._depth)):
                    start = address_of(x.element((*at, first + key, 0)))
                    for line in range(0, length * size, tiling.prefetch_bytes):
                        n.call("emx_prefetch", start, ahead * x.strides[2] * size + line)
                with n.loop(self._depth, "d", step=lanes, unroll=Unroll.FULLY) as d:
                    features = widened_load(node.k.element((*at, first + key, d)), lanes)
                    if node.key_scale != 1:
                        features = Infix.of(Op.MUL, features, const(node.key_scale))
                        if self._is_narrow:
                            features = vector_call("round_to_float16", features.dtype, features)
                    features = n.let(features, "features")
                    with n.loop(height, "r", unroll=Unroll.FULLY) as r:
                        _add_product(
                            n, sums, (r, 0), widened_load(chunk.queries.element((row + r, d)), lanes), features
                        )
                with n.loop(height, "r", unroll=Unroll.FULLY) as r:
                    n.store(chunk.scores, (row + r, key), helper(f"emx_add_lanes_x{lanes}", FLOAT32, sums[r, 0]))

        def values(panel: Extent, key: Expr, b: Expr) -> Expr:
            return node.v.element((*at, key, panel * tile.columns + b * lanes))

        self._attend(tile, min(self._rows.hi, tiling.direct_rows), dots, values)

    def attend_packed(self) -> None:
        """Handles many rows. The head's keys and values are first laid out in panels, as for a matrix product."""
        n, lanes, tile = self._n, self._lanes, self._plan.tiling.packed
        keys, values = self._packed_keys(tile.columns), self._packed_values(tile.columns)

        def dots(chunk: _Chunk, first: Expr, count: Expr, filled: Expr) -> None:
            with n.loop(ceil_div(count, tile.columns), "panel") as panel, n.loop(filled, "row", step=tile.rows) as row:
                sums = self._tile_product(
                    tile,
                    self._depth,
                    lambda r, d: chunk.queries[row + r, d],
                    lambda d, b: keys.element((first // tile.columns + panel, d, b * lanes)),
                )
                with each_cell(n, tile, sums) as (r, b):
                    n.store_vector(chunk.scores, (row + r, panel * tile.columns + b * lanes), sums[r, b])

        most = min(self._rows.hi, self._plan.tiling.chunk_rows)
        self._attend(tile, most, dots, lambda panel, key, b: values.element((panel, key, b * lanes)))

    def _packed_keys(self, width: int) -> Tensor:
        """The last key repeats to fill its panel."""
        n, packed = self._n, self._n.tensor(FLOAT32, (ceil_div(self._keys, width), self._depth, width), "keys")
        whole = self._keys // width
        with (
            n.loop(whole, "panel") as panel,
            n.loop(width, "column", step=self._lanes) as column,
            n.loop(self._depth, "d") as d,
            n.loop(self._lanes, "lane", independent=True) as lane,
        ):
            n.store(packed, (panel, d, column + lane), self._key(panel * width + column + lane, d))
        with n.when(self._keys % width > 0), n.loop(width, "column") as column:
            key = n.let(minimum(whole * width + column, self._keys - 1), "key")
            with n.loop(self._depth, "d") as d:
                n.store(packed, (whole, d, column), self._key(key, d))
        return packed

    def _key(self, key: Expr, d: Expr) -> Expr:
        element, scale = cast(self._node.k[self._sequence, self._shared, key, d], FLOAT32), self._node.key_scale
        return element if scale == 1 else self._rounded(element * scale)

    def _rounded(self, value: Expr) -> Expr:
        return cast(cast(value, self._node.softmax.dtype), FLOAT32)

    def _packed_values(self, width: int) -> Tensor:
        """A spare row keeps the panels from starting in the same set of the cache."""
        n, packed = self._n, self._n.tensor(FLOAT32, (ceil_div(self._width, width), self._keys + 1, width), "values")
        with (
            n.loop(self._keys, "key") as key,
            n.loop(self._width, "feature", step=self._lanes) as feature,
            n.loop(self._lanes, "lane", independent=True) as lane,
        ):
            value = self._node.v[self._sequence, self._shared, key, feature + lane]
            n.store(packed, (feature // width, key, feature % width + lane), cast(value, FLOAT32))
        return packed

    def _place(self, row: Expr) -> Index:
        """The sequence, the head and the query. Past the end, the last row repeats."""
        row, group = self._n.let(minimum(row, self._rows - 1), "place"), self._plan.group
        return (
            self._sequence,
            self._shared * group + self._n.let(row % group, "member"),
            self._n.let(row // group, "query"),
        )

    def _attend(
        self, tile: Tile, most_rows: float, dots: Callable[[_Chunk, Expr, Expr, Expr], None], values: Values
    ) -> None:
        n, size = self._n, math.ceil(most_rows / tile.rows) * tile.rows
        chunk = _Chunk(
            n.scratch(FLOAT32, (size, self._depth), "queries"),
            n.scratch(FLOAT32, (size, _BLOCK), "scores"),
            n.scratch(FLOAT32, (size, self._width), "means"),
            None if self._is_narrow else OnlineSoftmax(n, size, self._lanes),
            n.scratch(FLOAT32, (size,), "kept"),
        )
        with n.loop(self._rows, "chunk", step=size) as start:
            real = n.let(minimum(self._rows - start, size), "rows")
            filled = n.let(as_expr(ceil_div(real, tile.rows)) * tile.rows, "filled")
            with n.loop(filled, "row") as row:
                self._begin_row(chunk, row, self._place(start + row))
            if not (running := chunk.running):
                held = n.tensor(FLOAT32, (size, self._keys), "probabilities")
                with self._blocks() as (first, count):
                    dots(chunk, first, count, filled)
                    with n.loop(real, "row") as row:
                        self._score(chunk, row, self._place(start + row), first, count)
                        with n.loop(count, "key", independent=True) as key:
                            n.store(held, (row, first + key), chunk.scores[row, key])
                with n.loop(real, "row") as row:
                    self._normalise(held, row)
                with self._blocks() as (first, count):
                    with n.loop(real, "row") as row, n.loop(count, "key", independent=True) as key:
                        n.store(chunk.scores, (row, key), held[row, first + key])
                    self._add_block(chunk, values, tile, first, count, filled)
            else:
                with self._blocks() as (first, count):
                    dots(chunk, first, count, filled)
                    with n.loop(real, "row") as row:  # what the other rows of the last tile compute is never used
                        self._score(chunk, row, self._place(start + row), first, count)
                    running.weigh(chunk.scores, real, self._padded(count), chunk.kept)
                    self._add_block(chunk, values, tile, first, count, filled)
            with n.loop(real, "row") as row:
                self._end_row(chunk, row, self._place(start + row))

    @contextmanager
    def _blocks(self) -> Iterator[tuple[Expr, Expr]]:
        """The first key of each, and its count of keys."""
        with self._n.loop(self._keys, "first", step=_BLOCK) as first:
            yield first, self._n.let(minimum(self._keys - first, _BLOCK), "count")

    def _begin_row(self, chunk: _Chunk, row: Expr, place: Index) -> None:
        n, node = self._n, self._node
        with n.loop(self._depth, "d", independent=True) as d:
            n.store(chunk.queries, (row, d), cast(node.q[(*place, d)], FLOAT32))
        with n.loop(self._width, "feature", independent=True) as feature:
            n.store(chunk.means, (row, feature), 0)
        n.store(chunk.kept, row, int(self._is_narrow))
        if not (running := chunk.running):
            return
        running.begin(row, -math.inf if node.sink is None else at_index(node.sink, node.axes, (*place, 0)))

    def _score(self, chunk: _Chunk, row: Expr, place: Index, first: Expr, count: Expr) -> None:
        n = self._n
        with n.loop(count, "key", independent=True) as key:
            score = cast(self._node.score_at(chunk.scores[row, key], (*place, first + key)), FLOAT32)
            n.store(chunk.scores, (row, key), _with_lane_comparisons(score, key, self._plan.offsets))
        with n.loop(self._padded(count), "key", start=count) as key:
            n.store(chunk.scores, (row, key), -math.inf)

    def _padded(self, count: Expr) -> Expr:
        return as_expr(ceil_div(count, self._lanes)) * self._lanes

    def _normalise(self, scores: Tensor, row: Expr) -> None:
        """A whole row's softmax, with each rounding of the operator's own formula in `ops/nn/softmax.py`."""
        n, rule, keys = self._n, self._node.softmax, self._keys

        def step(value: Expr) -> Expr:
            return self._rounded(value) if rule.rounds_each_step else value

        peak = n.let(reduce_over(Op.MAX, [keys], lambda key: scores[row, key]), "peak")
        with n.loop(keys, "key", independent=True) as key:
            n.store(scores, (row, key), step(call(Op.EXP, step(scores[row, key] - peak))))
        exact = n.let(reduce_over(Op.ADD, [keys], lambda key: scores[row, key]), "exact")
        total = n.let(select(step(exact) < math.inf, step(exact), exact), "total")
        with n.loop(keys, "key", independent=True) as key:
            share = self._rounded(scores[row, key] / total)
            n.store(scores, (row, key), select(call(Op.ISNAN, share), 0, share) if rule.zeroes_nan else share)

    def _add_block(self, chunk: _Chunk, values: Values, tile: Tile, first: Expr, count: Expr, filled: Expr) -> None:
        whole, rest = divmod(self._width // self._lanes, tile.blocks)
        add_values = partial(self._add_values, chunk, values, tile, first, count, filled)
        if whole:
            with self._n.loop(whole, "panel") as panel:
                add_values(panel, tile.blocks)
        if rest:
            add_values(const(whole), rest)

    def _add_values(
        self,
        chunk: _Chunk,
        values: Values,
        tile: Tile,
        first: Expr,
        count: Expr,
        filled: Expr,
        panel: Expr,
        blocks: int,
    ) -> None:
        n, lanes, part = self._n, self._lanes, Tile(tile.rows, blocks, tile.lanes)
        with n.loop(filled, "row", step=tile.rows) as row:
            sums = self._tile_product(
                part, count, lambda r, key: chunk.scores[row + r, key], lambda key, b: values(panel, first + key, b)
            )
            with each_cell(n, part, sums) as (r, b):
                at = (row + r, panel * tile.columns + b * lanes)
                earlier = Infix.of(Op.MUL, widened_load(chunk.means.element(at), lanes), chunk.kept[row + r])
                n.store_vector(chunk.means, at, Infix.of(Op.ADD, sums[r, b], earlier))

    def _end_row(self, chunk: _Chunk, row: Expr, place: Index) -> None:
        n, node = self._n, self._node
        has_no_mean = const(False)
        if running := chunk.running:
            has_no_mean = equal(running.peaks[row], -math.inf) & (self._keys > 0) & (not node.softmax.may_be_masked)
        if running and node.softmax.zeroes_nan:
            # One NaN spoils all of a row's probabilities, so all count as 0. An infinite value still gives NaN.
            with n.when(call(Op.ISNAN, running.totals[row])), n.loop(self._width, "feature") as feature:
                at = self._sequence, self._shared
                total = reduce_over(Op.ADD, [self._keys], lambda key: node.v[(*at, key, feature)] * 0)
                n.store(chunk.means, (row, feature), total)
        with n.loop(self._width, "feature", independent=True) as feature:
            n.store(node.out, (*place, feature), select(has_no_mean, math.nan, chunk.means[row, feature]))

    def _tile_product(
        self, tile: Tile, depth: Extent, left: Callable[[Expr, Expr], Expr], right: Callable[[Expr, Expr], Expr]
    ) -> Tensor:
        n, sums = self._n, zeroed_tile(self._n, tile, FLOAT32, True)
        with n.loop(depth, "k", unroll=Unroll.NEVER) as k:
            add_outer_product(n, sums, lambda r: left(r, k), lambda b: widened_load(right(k, b), tile.lanes))
        return sums


def _number(extent: Extent) -> int:
    return int(as_expr(extent).value)


def _add_product(n: NestBuilder, sums: Tensor, cell: tuple[Extent, Extent], a: Expr, b: Expr) -> None:
    n.store(sums, cell, Infix.of(Op.ADD, sums[cell], Infix.of(Op.MUL, a, b, sums.dtype)))


def _with_lane_comparisons(score: Expr, key: Expr, offsets: Tensor) -> Expr:
    """Indices have no vector form, so a limit on the key, as in a causal mask, becomes one on `offsets`."""

    def convert(test: Expr) -> Expr | None:
        if test.op not in (Op.LESS, Op.LESS_EQUAL) or test.args[0].dtype is not INDEX or key not in test.variables:
            return None
        difference = test.args[0] - test.args[1] - int(test.op is Op.LESS_EQUAL)  # negative while it holds
        slope, rest = stride_along(difference, key), replace(difference, {key: 0})
        if slope == 1:
            return offsets[key] < cast(clamp(-rest, 0, _BLOCK), INT32)
        return offsets[key] > cast(clamp(rest, -1, _BLOCK), INT32) if slope == -1 else None

    return rewrite(score, convert)


_VECTOR = frozenset({Feature.VECTOR})
register(Kernel("vector attention", (FLOAT32,), _accepts, _plan, _VECTOR, Tier.VECTOR, regroups=True, takes=Attention))
