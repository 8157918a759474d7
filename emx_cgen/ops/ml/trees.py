"""The tree ensemble operators."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import FLOAT32, FLOAT64, Op, Tensor, constant, require, select
from emx_cgen.ops.broadcasting import added, converted, elementwise
from emx_cgen.ops.common import fixed, require_choice, required_constant
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.ml.category_tests import Test, Votes
from emx_cgen.ops.ml.forest import Forest
from emx_cgen.ops.ml.scores import (
    TRANSFORMS,
    as_rows,
    best_label,
    both_classes,
    class_labels,
    label_above,
    regression,
    require_onnx_semantics,
    transformed,
)
from emx_cgen.ops.movement import sliced
from emx_cgen.ops.registry import ML, op

# In the order in which TreeEnsemble numbers them.
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

Attributes = Mapping[str, Any]
Trees = tuple[Sequence[Hashable], dict[Hashable, Test], dict[Hashable, Votes]]


def _list(attributes: Attributes, name: str) -> list[Any]:
    value = attributes.get(f"{name}_as_tensor") or attributes.get(name) or []
    return list(required_constant(value, name).ravel().tolist() if isinstance(value, Tensor) else value)


def _records(attributes: Attributes, stem: str, *fields: str) -> list[tuple[Any, ...]]:
    lists = [_list(attributes, f"{stem}_{field}") for field in fields]
    if stem == "nodes":
        lists.append(_list(attributes, "nodes_missing_value_tracks_true") or [0] * len(lists[0]))
    if len(set(map(len, lists))) > 1:
        raise InvalidModelError(f"the attributes {stem}_* differ in length")
    return list(zip(*lists))


def _numbered(number: Any, name: str, choices: Sequence[str]) -> str:
    require_choice(number, name, range(len(choices)))
    return choices[int(number)]


def _trees_by_id(attributes: Attributes, stem: str) -> Trees:
    votes: defaultdict[Hashable, list[tuple[int, float]]] = defaultdict(list)
    for tree, own, target, weight in _records(attributes, stem, "treeids", "nodeids", "ids", "weights"):
        votes[tree, own].append((target, weight))
    tests: dict[Hashable, Test] = {}
    leaves: dict[Hashable, Votes] = {}
    fields = ("treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids")
    records = _records(attributes, "nodes", *fields)
    for mode in sorted({record[2] for record in records}):
        require_choice(mode, "a node's mode", ["LEAF", *(f"BRANCH_{known}" for known in _MODES[:-1])])
    for tree, own, mode, feature, value, yes, no, missing in records:
        if mode == "LEAF":
            leaves[tree, own] = tuple(votes[tree, own])
        else:
            tests[tree, own] = Test(mode.removeprefix("BRANCH_"), feature, [value], (tree, yes), (tree, no), missing)
    require(len(tests.keys() | leaves.keys()) == len(records), "a tree has two nodes of one id")
    children = {child for test in tests.values() for child in (test.if_true, test.if_false)}
    roots: dict[int, Hashable] = {}
    branching = {tree for tree, _, mode, *_ in records if mode != "LEAF"}
    for tree, own, mode, *_ in records:
        if (tree, own) not in children and (mode != "LEAF" or tree not in branching):
            roots.setdefault(tree, (tree, own))
    require(len(roots) == len({record[0] for record in records}), "a tree has a cycle")
    return list(roots.values()), tests, leaves


def _scores(x: Tensor, trees: Trees, targets: int, aggregate: str, base: list[float], node: NodeContext) -> Tensor:
    require_choice(aggregate, "aggregate_function", _AGGREGATES)
    require(targets > 0, "n_targets must be positive")
    require(len(base) in (0, 1, targets), f"base_values has {len(base)} entries for {targets} targets")
    roots, tests, leaves = trees
    unequal = {key: test for key, test in tests.items() if test.mode == "NEQ" and not test.nan_is_true}
    if unequal and node.follows_onnxruntime():
        tests = tests | {key: test._replace(nan_is_true=True) for key, test in unequal.items()}
    dtype = FLOAT64 if x.dtype is FLOAT64 else FLOAT32
    combine = Op[aggregate] if aggregate in ("MIN", "MAX") else Op.ADD
    forest = Forest(roots, tests, leaves, dtype, may_use_masks=bool(node.target.lanes))
    scores = forest.scores(converted(as_rows(x), dtype), targets, combine)
    if aggregate == "AVERAGE":
        scores = elementwise(lambda total: total / max(len(roots), 1), scores)
    return added(scores, constant(base, dtype, "base")) if base else scores


def _certain_targets(leaves: Mapping[Any, Votes]) -> set[int]:
    """The targets that always get a vote, because every leaf of some tree votes for them."""
    by_tree: dict[int, set[int]] = {}
    for (tree, _), votes in leaves.items():
        targets = {target for target, _ in votes}
        by_tree[tree] = by_tree.get(tree, targets) & targets
    return {target for targets in by_tree.values() for target in targets}


def _voted_only(scores: Tensor, x: Tensor, trees: Trees, node: NodeContext) -> Tensor:
    """The scores, with minus infinity for each class that none of a row's leaves votes for."""
    roots, tests, leaves = trees
    ones = {key: tuple((target, 1.0) for target, _ in votes) for key, votes in leaves.items()}
    counts = _scores(x, (roots, tests, ones), fixed(scores.shape[1], "the number of classes"), "SUM", [], node)
    return elementwise(lambda score, count: select(count > 0, score, -math.inf), scores, counts)


@op("TreeEnsembleRegressor", domain=ML)
def regressor(
    x: Tensor, *, node: NodeContext, aggregate_function: str, post_transform: str, n_targets: int = 1, **attributes: Any
) -> Tensor:
    trees, base = _trees_by_id(attributes, "target"), _list(attributes, "base_values")
    if n_targets > 1 and any(base) and len(_certain_targets(trees[2])) < n_targets:
        require_onnx_semantics(node, "whether a target that gets no vote keeps its base value")
    roots, tests, leaves = trees
    votes_twice = n_targets == 1 and any(len(votes) > 1 for votes in leaves.values())
    if votes_twice and node.follows_onnxruntime("whether a leaf votes more than once for a single target"):
        trees = roots, tests, {key: votes[:1] for key, votes in leaves.items()}
    return regression(_scores(x, trees, n_targets, aggregate_function, base, node), post_transform, node)


@op("TreeEnsembleClassifier", domain=ML)
def classifier(x: Tensor, *, node: NodeContext, post_transform: str, **attributes: Any) -> list[Tensor]:
    labels, trees, base = class_labels(attributes), _trees_by_id(attributes, "class"), _list(attributes, "base_values")
    count, voted = fixed(labels.size, "the number of classes"), set(_list(attributes, "class_ids"))
    weights = _list(attributes, "class_weights")
    if count == 2 and (voted != {0} or len(base) > 1):
        require_onnx_semantics(node, "a two-class ensemble that has more than one score for class 0")
    if count == 1:
        require_onnx_semantics(node, "the label of an ensemble with one class")
    if count != 2 or len(voted) != 1:
        ranked = scores = _scores(x, trees, count, "SUM", base, node)
        # A class without a vote scores 0, which can win only if some weight is not positive.
        may_win_unvoted = not base and len(_certain_targets(trees[2])) < count and min(weights, default=1) <= 0
        if count > 2 and may_win_unvoted and node.follows_onnxruntime("whether a class that got no vote can win"):
            ranked = _voted_only(scores, x, trees, node)
        return [best_label(ranked, labels), transformed(scores, post_transform)]
    if any(base) and not _certain_targets(trees[2]):
        require_onnx_semantics(node, "whether a class that gets no vote keeps its base value")
    # Exporters give two classes one score, that of the second, whichever id its votes carry.
    own = min(voted)
    score = sliced(_scores(x, trees, own + 1, "SUM", base[: own + 1], node), 1, own, 1)
    positive = min(weights) >= 0
    at_half = positive and (
        post_transform in ("NONE", "PROBIT") or node.follows_onnxruntime("the label when no leaf's weight is negative")
    )
    return [label_above(score, 0.5 if at_half else 0, labels), both_classes(score, post_transform, positive, node)]


@op("TreeEnsemble", since=5, domain=ML)
def ensemble(
    x: Tensor,
    *,
    node: NodeContext,
    aggregate_function: int,
    post_transform: int,
    tree_roots: list[int],
    n_targets: int = 1,
    **attributes: Any,
) -> Tensor:
    sets: list[list[float]] = [[]]
    for value in _list(attributes, "membership_values"):
        if value == value:
            sets[-1].append(value)
        else:
            sets.append([])
    members = iter(sets)
    tests: dict[Hashable, Test] = {}
    fields = ("modes", "featureids", "splits", "truenodeids", "trueleafs", "falsenodeids", "falseleafs")
    for own, record in enumerate(_records(attributes, "nodes", *fields)):
        number, feature, split, yes, yes_is_leaf, no, no_is_leaf, missing = record
        mode = _numbered(number, "a node's mode", _MODES)
        values = next(members, None) if mode == "MEMBER" else [split]
        if values is None:
            raise InvalidModelError("membership_values has fewer sets than there are BRANCH_MEMBER nodes")
        sides = ("leaf", yes) if yes_is_leaf else yes, ("leaf", no) if no_is_leaf else no
        tests[own] = Test(mode, feature, values, *sides, missing)
    votes = _records(attributes, "leaf", "targetids", "weights")
    leaves: dict[Hashable, Votes] = {("leaf", own): (vote,) for own, vote in enumerate(votes)}
    aggregate = _numbered(aggregate_function, "aggregate_function", _AGGREGATES)
    scores = _scores(x, (tree_roots, tests, leaves), n_targets, aggregate, [], node)
    if post_transform in (1, 2) and node.follows_onnxruntime("which of post_transform 1 and 2 is SOFTMAX"):
        post_transform = 3 - post_transform
    return regression(scores, _numbered(post_transform, "post_transform", TRANSFORMS), node, x.dtype)
