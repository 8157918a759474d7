"""GroupQueryAttention's cache: where a call's keys and values go, and how they are quantised."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from emx_cgen.ir import (
    FLOAT32,
    INT8,
    UINT8,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    as_expr,
    as_extent,
    blank,
    cast,
    ceil_div,
    clamp,
    compute,
    const,
    define_extent,
    equal,
    guard,
    maximum,
    minimum,
    reduce_over,
    require,
    require_equal,
    to_index,
    unravel,
    within,
)
from emx_cgen.ops.common import replaced
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.movement import concatenated, sliced
from emx_cgen.ops.quantized.linear import quantize

PerSequence = Callable[[Expr], Expr]


def warn_of_unwritten_present(past: Tensor | None, node: NodeContext) -> None:
    if past and past.shape[2] != 0 and not (node.wants(1) and node.wants(2)):
        node.warn(
            "it has a past but no present outputs; onnxruntime needs those to attend to the past, and will differ"
        )


@dataclass(frozen=True)
class Lengths:
    """What a node is told about its sequences."""

    batch: Extent
    steps: Extent  # the number of queries, with their padding
    new: Extent  # the number of new keys
    past: Extent
    total: Expr  # total_sequence_length
    last: Tensor  # seqlens_k
    counts: Tensor | None  # query_seqlens

    def end(self, n: Expr) -> Expr:
        """How many tokens a sequence has after the call."""
        return to_index(self.last[unravel(n, self.last.shape)]) + 1

    def count(self, n: Expr) -> Expr:
        """How many of them are new."""
        return to_index(self.counts[n]) if self.counts else minimum(self.steps, self.end(n))

    def start(self, n: Expr) -> Expr:
        return self.end(n) - self.count(n)

    @property
    def is_first_prompt(self) -> Expr:
        return const(False) if self.counts else equal(self.total, self.steps)

    def require_of_each(self, condition: PerSequence, reason: str) -> None:
        require(reduce_over(Op.AND, [self.batch], condition), reason, Status.INVALID_VALUE)

    def check(self) -> None:
        reason = "seqlens_k is negative, or not below total_sequence_length"
        self.require_of_each(lambda n: within(self.end(n), self.total + 1), reason)
        if self.counts:
            reason = "query_seqlens is negative, or more than the new or the total length"
            self.require_of_each(lambda n: within(self.count(n), minimum(self.steps, self.end(n)) + 1), reason)
        else:
            reason = "seqlens_k leaves out new tokens, which only a first prompt may"
            self.require_of_each(lambda n: self.is_first_prompt | (self.end(n) >= self.steps), reason)


def _zero(_: Expr) -> Expr:
    return const(0)


def _rows(length: Extent, like: Tensor, element: Callable[[Expr, Expr, Expr, Expr], Expr]) -> Tensor:
    return compute(replaced(like.shape, 2, length), element)


def _inserted(past: Tensor, new: Tensor, length: Extent, start: PerSequence, count: PerSequence) -> Tensor:
    """Builds, for each sequence: `start` rows of the past, `count` new rows, and zeros."""

    def element(n: Expr, head: Expr, key: Expr, j: Expr) -> Expr:
        step = key - start(n)
        return guard(step < 0, past[n, head, key, j], guard(step < count(n), new[n, head, step, j], blank(new.dtype)))

    return _rows(length, new, element)


@dataclass(frozen=True)
class Cache:
    """`update` takes the past and the new rows, and gives the present and the rows that are attended to."""

    update: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    start: PerSequence  # the position of the first query
    evicted: PerSequence = _zero  # the position of the first row that is attended to


def full_cache(lengths: Lengths, declared: int | None) -> Cache:
    """The present's shape must be chosen now, though the total length may come at run time.

    It is a buffer as long as the past if the total or the `declared` length says so. Otherwise it grows.
    """
    past, total = lengths.past, lengths.total
    adds_keys = lengths.new != 0 or lengths.steps == 0 or lengths.counts is not None
    if adds_keys:
        require_equal(lengths.new, lengths.steps, "the lengths of key and of query")
    length = used = as_extent(past + lengths.new)
    is_buffer = not adds_keys or (past != 0 and (declared == past or (total <= past) == 1))
    if is_buffer:
        fits = (total >= lengths.steps) & (total <= past)
        require(fits, "total_sequence_length is not between the new and the past length")
        length, used = past, define_extent(total, past, "keys")
    else:
        reason = "total_sequence_length is not the past length plus the new one; for a buffer, pin both dimensions"
        require(equal(total, length), reason)
    lengths.check()
    may_be_ragged = past != 0 and isinstance(lengths.batch, int) and lengths.batch > 1
    if not (is_buffer or lengths.counts or may_be_ragged):
        reason = "seqlens_k is not at the end of the past; for sequences of unequal length, pin the batch"
        lengths.require_of_each(lambda n: equal(past, 0) | equal(lengths.end(n), length), reason)
        return Cache(lambda old, new: (present := concatenated([old, new], 2), present), lambda _: as_expr(past))
    lengths.require_of_each(lambda n: lengths.start(n) <= past, "seqlens_k counts more old tokens than the past has")

    def update(old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        stored = lengths.count if lengths.counts else lambda _: as_expr(lengths.new)
        present = _inserted(old, new, length, lengths.start if adds_keys else lengths.end, stored)
        return present, present if used == length else sliced(present, 2, 0, used)

    return Cache(update, lengths.start)


def windowed_cache(lengths: Lengths, window: int) -> Cache:
    """It holds at least the last `window` tokens. When it is full, all older ones leave at once."""
    room = lengths.past
    require(window > 0, "sliding_window_cache needs a local_window_size above 0")
    require(as_expr(room) >= to_index(window), "the past is shorter than local_window_size")
    require_equal(lengths.new, lengths.steps, "the lengths of key and of query")
    lengths.check()
    stride = maximum(room - to_index(window) + 1, 1)

    def evicted_of(tokens: Expr) -> Expr:
        return as_expr(ceil_div(maximum(tokens - room, 0), stride)) * stride

    def evicted(n: Expr) -> Expr:
        return evicted_of(lengths.start(n))

    def update(old: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
        staged = _inserted(old, new, room + lengths.steps, lambda n: lengths.start(n) - evicted(n), lengths.count)

        def element(n: Expr, head: Expr, key: Expr, j: Expr) -> Expr:
            position = evicted_of(lengths.end(n)) + key
            return guard(position < lengths.end(n), staged[n, head, position - evicted(n), j], blank(new.dtype))

        return _rows(room, new, element), staged

    return Cache(update, lengths.start, evicted)


@dataclass(frozen=True)
class CacheCodes:
    """Symmetric codes: int8, or 4 bits plus 8, two to a byte with the first in the lower half."""

    bits: int
    scales: Tensor  # one, or one for each head and feature

    def _scale(self, head: Expr, j: Expr, size: Extent) -> Expr:
        return cast(self.scales[unravel(head * size + j if self.scales.size != 1 else 0, self.scales.shape)], FLOAT32)

    def encoded(self, x: Tensor) -> Tensor:
        size = x.shape[3]

        def code(n: Expr, head: Expr, step: Expr, j: Expr) -> Expr:
            return quantize(cast(x[n, head, step, j], FLOAT32), self._scale(head, j, size), 0, INT8)

        def byte(n: Expr, head: Expr, step: Expr, j: Expr) -> Expr:
            low, high = (cast(clamp(code(n, head, step, 2 * j + half), -8, 7) + 8, UINT8) for half in (0, 1))
            return low | (high << 4)

        if self.bits == 8:
            return compute(x.shape, code)
        require(equal(size % 2, 0), "a cache of 4 bits needs an even head size")
        return compute((*x.shape[:3], size // 2), byte)

    def decoded(self, codes: Tensor) -> Tensor:
        size = codes.shape[3] * (8 // self.bits)

        def element(n: Expr, head: Expr, key: Expr, j: Expr) -> Expr:
            if self.bits == 8:
                value = cast(codes[n, head, key, j], FLOAT32)
            else:
                value = cast((codes[n, head, key, j // 2] >> cast(j % 2 * 4, UINT8)) & 15, FLOAT32) - 8
            return value * self._scale(head, j, size)

        return compute((*codes.shape[:3], size), element)
