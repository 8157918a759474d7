"""TfIdfVectorizer. The pool becomes a trie, so the work does not grow with its size."""

from __future__ import annotations

from typing import Any

import numpy as np

from emx_cgen.ir import (
    FLOAT32,
    INT64,
    STRING,
    Tensor,
    cast,
    constant,
    equal,
    filled,
    guard,
    minimum,
    nest,
    require,
    select,
)
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import require_choice, require_rank
from emx_cgen.ops.lookup import MISSING, Dictionary, index_at, numbers_of
from emx_cgen.ops.registry import op


def _grams(pool: list[Any], starts: list[int]) -> list[list[Any]]:
    grams = []
    for size, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)]), 1):
        require(0 <= start <= end <= len(pool) and (end - start) % size == 0, "ngram_counts does not fit the pool")
        grams += [pool[first : first + size] for first in range(start, end, size)]
    return grams


@op("TfIdfVectorizer")
def vectorize(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None = None,
    pool_strings: list[str] | None = None,
    weights: list[float] | None = None,
) -> Tensor:
    require_choice(mode, "mode", ["TF", "IDF", "TFIDF"])
    require_rank(x, "X", 1, 2)
    require(1 <= min_gram_length <= max_gram_length and max_skip_count >= 0, "the lengths or skips are out of range")
    pool: list[Any] = (pool_strings if x.dtype is STRING else pool_int64s) or []
    grams = _grams(pool, ngram_counts)
    require(bool(grams), f"it has no pool for an input of type {x.dtype}")
    require(len(grams) == len(ngram_indexes) and min(ngram_indexes) >= 0, "ngram_indexes does not fit the pool")
    require(not weights or len(weights) == len(grams), "weights does not fit the pool")

    tokens = {token: number for number, token in enumerate(dict.fromkeys(pool))}
    edges: dict[int, int] = {}  # from a node and a token to the next node; the root is 0
    ends: dict[int, int] = {}
    for number, gram in enumerate(grams):
        if min_gram_length <= len(gram) <= max_gram_length:
            reached = 0
            for token in gram:
                reached = edges.setdefault(reached * len(tokens) + tokens[token], len(edges) + 1)
            ends[reached] = number
    rows, length, width = x.shape[:-1], x.shape[-1], max(ngram_indexes) + 1
    if not ends or length == 0:
        return filled((*rows, width), 0, FLOAT32)
    columns, scales = np.full(len(edges) + 1, MISSING, np.int32), np.ones(len(edges) + 1, np.float32)
    columns[list(ends)] = [ngram_indexes[number] for number in ends.values()]
    if weights and mode != "TF":
        scales[list(ends)] = [weights[number] for number in ends.values()]
    column_of, scale_of = constant(columns, name="columns"), constant(scales, name="weights")
    known, longest = numbers_of(x if x.dtype is STRING else converted(x, INT64), tokens), len(ngram_counts)

    with nest() as n:
        out = n.fill(n.tensor(FLOAT32, (*rows, width)), 0)
        distances = minimum(min(max_skip_count + 1, 2**28) if longest > 1 else 1, length)
        with n.loops(rows, "row") as row, n.loop(distances, "skip") as skip, n.loop(length, "start") as start:
            node, position = n.variable(0, "node"), n.variable(start, "position")
            with n.repeat_while(guard(position < length, known[*row, position] >= 0, False)):
                edge = cast(node, INT64) * len(tokens) + cast(known[*row, position], INT64)
                n.assign(node, Dictionary(edges, INT64).find(n, edge))
                with n.when(node < 0):
                    n.leave()
                column = n.let(index_at(column_of, node), "column")
                with n.when((column >= 0) & (equal(skip, 0) | (position > start))):  # a 1-gram counts once
                    scale = scale_of[node] if (scales != 1).any() else cast(1, FLOAT32)
                    n.store(out, (*row, column), select(mode == "IDF", scale, out[*row, column] + scale))
                n.increase(position, skip + 1)
    return out
