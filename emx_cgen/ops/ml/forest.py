"""Decision trees as tables that are walked without a branch.

Every test becomes `column <= threshold`, where a column is a feature or its negation, and the two outcomes lie side by
side. A step is then `node = child[node] + (row[column[node]] <= threshold[node])`. A leaf has a NaN threshold and is
its own child, so several trees walk in lockstep and hide each other's memory latency.

A set of categories is a search by such tests. Where RAM is no concern, each row gets words with a bit for its category
instead, and a step also takes the second outcome if the row's word has a bit of the node's mask.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    INDEX,
    UINT32,
    DType,
    Expr,
    NestBuilder,
    Op,
    Tensor,
    accumulator_for,
    any_of,
    as_expr,
    call,
    cast,
    compute,
    constant,
    equal,
    is_nan,
    minimum,
    nest,
    not_equal,
    reduce_over,
    require,
    select,
)
from emx_cgen.ir.expr import Var
from emx_cgen.ops.lookup import compact_table, index_at
from emx_cgen.ops.ml.category_tests import Test, Votes, with_sets

_LANES = 8
_ROWS_AT_ONCE = 64  # a group of trees stays in the cache for this many rows
_SHALLOW = 10  # deeper trees are seldom full, so their walk also ends once every lane is at a leaf
_NEUTRAL = {Op.ADD: 0.0, Op.MIN: math.inf, Op.MAX: -math.inf}
_MOST_TESTS_FOR_A_SET = 50
_PAGE = 31  # categories in a word; its last bit is for NaN


class _Entry(NamedTuple):
    column: tuple[int, bool] = (0, False)  # a feature, and whether it is negated
    threshold: float = math.nan
    child: int = -1
    depth: int = 0
    votes: Votes = ()
    word: int = 0
    mask: int = 0


class Forest:
    def __init__(
        self,
        roots: Sequence[Hashable],
        tests: Mapping[Hashable, Test],
        leaves: Mapping[Hashable, Votes],
        dtype: DType,
        may_use_masks: bool = False,
    ) -> None:
        self._dtype, self._number = dtype, dtype.numpy.type
        tests = with_sets(tests, leaves)
        # Masks lengthen every step, so a forest with few sets does without.
        searches = sum(test.mode == "MEMBER" for test in tests.values())
        self._uses_masks = may_use_masks and searches * _MOST_TESTS_FOR_A_SET >= len(tests)
        # Each feature's categories, with their numbers.
        self._categories: defaultdict[int, dict[float, int]] = defaultdict(dict)
        self._words: dict[tuple[int, int], int] = {}  # by their feature, and their page of its categories
        self._table: list[_Entry] = []
        done = {key: _Entry(votes=votes) for key, votes in leaves.items()}
        with np.errstate(all="ignore"):
            tops = [self._tree(root, tests, done) for root in roots]
        self._lanes = math.ceil(len(tops) / math.ceil(len(tops) / _LANES)) if tops else 1
        tops += [_Entry()] * (-len(tops) % self._lanes if tops else 1)
        self._first_root = len(self._table)
        self._table += tops
        self._depths = np.array([top.depth for top in tops]).reshape(-1, self._lanes).max(axis=1)

    def _tree(self, root: Hashable, tests: Mapping[Hashable, Test], done: dict[Hashable, _Entry]) -> _Entry:
        path = {} if root in done else {root: None}
        while path:
            key = next(reversed(path))
            if key not in tests:
                raise InvalidModelError(f"a tree refers to the node {key}, which does not exist")
            test = tests[key]
            waiting = test.if_false if test.if_true in done else test.if_true
            if waiting in path:
                raise InvalidModelError(f"a tree has a cycle through the node {key}")
            if waiting in done:
                done[path.popitem()[0]] = self._lowered(test, done[test.if_true], done[test.if_false])
            else:
                path[waiting] = None
        return done[root]

    def _split(self, column: tuple[int, bool], limit: float, strict: bool, below: _Entry, rest: _Entry) -> _Entry:
        """`below` is for values up to the limit, or under it if `strict`. NaN goes with the rest."""
        threshold = float(self._number(limit))
        if strict and limit == 0:
            # The next float down is subnormal, which a program linked with -ffast-math takes for 0.
            at_most_zero = self._split((column[0], not column[1]), 0, False, rest, below)
            return self._split(column, 0, False, at_most_zero, rest)
        if threshold > limit or (strict and threshold == limit):
            lower = np.nextafter(self._number(threshold), self._number(-math.inf))
            threshold = math.nan if threshold == -math.inf else float(lower)
        self._table += [rest, below]
        return _Entry(column, threshold, len(self._table) - 2, 1 + max(below.depth, rest.depth))

    def _lowered(self, test: Test, yes: _Entry, no: _Entry) -> _Entry:
        plain, for_nan = (test.feature, False), yes if test.nan_is_true else no
        if test.mode == "MEMBER":
            if self._uses_masks:
                return self._masked(test, yes, no)
            entry = self._membership(plain, list(test.values), yes, no)
            return entry if for_nan is no else self._split(plain, math.inf, False, entry, for_nan)
        (limit,), strict = test.values, test.mode in ("LT", "GTE")
        if limit != limit:
            return self._split(plain, math.inf, False, no, for_nan)
        low, high = (yes, no) if test.mode in ("LEQ", "LT") else (no, yes)
        if for_nan is high:
            return self._split(plain, limit, strict, low, high)
        return self._split((test.feature, True), -limit, not strict, high, low)

    def _masked(self, test: Test, inside: _Entry, outside: _Entry) -> _Entry:
        """Makes one step for each word that holds some of the members."""
        numbers, masks = self._categories[test.feature], defaultdict[int, int](int)
        for member in test.values:
            if float(self._number(member)) == member:
                page, bit = divmod(numbers.setdefault(member, len(numbers)), _PAGE)
                masks[page] |= 1 << bit
        if test.nan_is_true:
            masks[min(masks, default=0)] |= 1 << _PAGE
        for page, mask in masks.items():
            word = self._words.setdefault((test.feature, page), len(self._words))
            self._table += [outside, inside]
            depth = 1 + max(inside.depth, outside.depth)
            outside = _Entry((test.feature, False), math.nan, len(self._table) - 2, depth, word=word, mask=mask)
        return outside

    def _category_words(self, x: Tensor) -> Tensor:
        listed = {feature: list(numbers) for feature, numbers in self._categories.items()}
        pages = [listed[feature][page * _PAGE : (page + 1) * _PAGE] for feature, page in self._words]
        longest = max(*map(len, pages), 1)
        members = constant([page + [math.nan] * (longest - len(page)) for page in pages], self._dtype, "categories")
        bits = constant([1 << bit for bit in range(longest)], UINT32, "bits")
        features = compact_table([feature for feature, _ in self._words], "features")

        def element(row: Expr, word: Expr) -> Expr:
            value = x[row, index_at(features, word)]
            found = reduce_over(Op.ADD, [longest], lambda k: cast(equal(value, members[word, k]), UINT32) * bits[k])
            return found | (cast(is_nan(value), UINT32) << _PAGE)

        return compute((x.shape[0], len(pages)), element)

    def _membership(self, column: tuple[int, bool], members: list[float], inside: _Entry, outside: _Entry) -> _Entry:
        if not members:
            return outside
        middle = len(members) // 2
        under = self._membership(column, members[:middle], inside, outside)
        over = self._membership(column, members[middle + 1 :], inside, outside)
        up_to_middle = self._split(column, members[middle], True, under, inside)
        return self._split(column, members[middle], False, up_to_middle, over)

    def _columns(self, x: Tensor) -> tuple[Tensor, list[int]]:
        """The matrix that the tests read, and each entry's column in it."""
        used = sorted({entry.column for entry in self._table})
        fits = used[0][0] >= 0 and as_expr(x.shape[1]) > used[-1][0]
        require(fits, f"the trees read features {used[0][0]} to {used[-1][0]}, but X is {x}")
        if not any(negated for _, negated in used):
            return x, [entry.column[0] for entry in self._table]
        features = compact_table([feature for feature, _ in used], "features")
        signs = constant([-1 if negated else 1 for _, negated in used], self._dtype, "signs")
        matrix = compute((x.shape[0], len(used)), lambda row, k: x[row, index_at(features, k)] * signs[k])
        numbers = {column: number for number, column in enumerate(used)}
        return matrix, [numbers[entry.column] for entry in self._table]

    def scores(self, x: Tensor, targets: int, combine: Op) -> Tensor:
        """Combines the votes of each row's leaves with add, min or max. A target without a vote gets 0."""
        matrix, numbers = self._columns(x)
        columns = compact_table(numbers, "columns")
        thresholds = constant([entry.threshold for entry in self._table], self._dtype, "thresholds")
        children = compact_table([own if e.child < 0 else e.child for own, e in enumerate(self._table)], "children")
        depths, rows = compact_table(self._depths, "depths"), x.shape[0]
        ballots = _Ballots([entry.votes for entry in self._table], targets, combine, self._dtype)
        if self._words:
            words, places = self._category_words(x), compact_table([entry.word for entry in self._table], "words")
            masks = constant([entry.mask for entry in self._table], UINT32, "masks")

        def walk(n: NestBuilder, row: Expr, group: Expr) -> list[Var]:
            nodes = [n.variable(self._first_root + group * self._lanes + k, f"node{k}") for k in range(self._lanes)]
            if not self._depths.any():
                return nodes
            steps = n.variable(index_at(depths, group), "steps")
            with n.repeat_while(steps > 0):
                n.assign(steps, steps - 1)
                if self._depths.max() > _SHALLOW:
                    with n.when(~any_of(not_equal(index_at(children, node), node) for node in nodes)):
                        n.leave()
                for node in nodes:
                    below = matrix[row, index_at(columns, node)] <= thresholds[node]
                    step = cast(below, INDEX)
                    if self._words:
                        step += cast(not_equal(words[row, index_at(places, node)] & masks[node], 0), INDEX)
                    n.assign(node, index_at(children, node) + step)
            return nodes

        with nest() as n:
            out = n.fill(n.tensor(accumulator_for(self._dtype), (rows, targets), "scores"), _NEUTRAL[combine])
            with (
                n.loop(rows, "block", step=_ROWS_AT_ONCE) as block,
                n.loop(len(self._depths), "group") as group,
                n.loop(minimum(block + _ROWS_AT_ONCE, rows), "row", start=block) as row,
            ):
                ballots.count(n, out, row, walk(n, row, group))
        if combine is Op.ADD:
            return out
        return compute(out.shape, lambda *i: select(equal(out[i], _NEUTRAL[combine]), 0, out[i]))


class _Ballots:
    """The leaves' votes: one weight and its target for each node, or where leaves vote more often, shared rows."""

    def __init__(self, votes: list[Votes], targets: int, combine: Op, dtype: DType) -> None:
        voted = {target for own in set(votes) for target, _ in own}
        require(all(0 <= target < targets for target in voted), "a leaf's target is out of range")
        self._combine, self._targets = combine, targets
        self._is_single = all(len(own) <= 1 for own in votes)
        if self._is_single:
            places, weights = zip(*(own[0] if own else (0, _NEUTRAL[combine]) for own in votes))
            self._weights, self._places = constant(weights, dtype, "weights"), compact_table(places, "targets")
            return
        distinct = {own: number for number, own in enumerate(dict.fromkeys(votes))}
        table = np.full((len(distinct), targets), _NEUTRAL[combine])
        merge = {Op.ADD: np.add, Op.MIN: np.minimum, Op.MAX: np.maximum}[combine]
        for row, own in zip(table, distinct):
            for target, weight in own:
                row[target] = merge(row[target], weight)
        self._weights = constant(table, dtype, "weights")
        self._places = compact_table([distinct[own] for own in votes], "leaves")

    def count(self, n: NestBuilder, out: Tensor, row: Expr, nodes: Sequence[Expr]) -> None:
        def add(target: Expr, weights: list[Expr]) -> None:
            total = out[row, target]
            for weight in weights:
                total = call(self._combine, total, weight)
            n.store(out, (row, target), total)

        if not self._is_single:
            leaves = [n.let(index_at(self._places, node), "leaf") for node in nodes]
            with n.loop(self._targets, "target") as target:
                add(target, [self._weights[leaf, target] for leaf in leaves])
        elif self._targets == 1:
            add(as_expr(0), [self._weights[node] for node in nodes])
        else:
            for node in nodes:
                add(index_at(self._places, node), [self._weights[node]])
