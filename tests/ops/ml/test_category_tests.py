"""Categorical splits, as exporters write them: a chain of equality tests, each with its own copy of one subtree."""

from collections import defaultdict

import numpy as np
import pytest
from onnx import helper
from support import make_model, run_compiled

import emx_cgen
from emx_cgen.ops.ml import category_tests

FEATURES, CATEGORIES = 4, 70  # the first two features are categorical, with more categories than two words hold


def random_tree(random, depth, most):
    """A leaf's weight, or (mode, feature, value, nan_is_true, if_true, if_false)."""
    if not depth:
        return float(random.integers(1, 1000))
    yes, tree = random_tree(random, depth - 1, most), random_tree(random, depth - 1, most)
    if (feature := int(random.integers(FEATURES))) >= 2:
        return "LT", feature, float(random.integers(CATEGORIES)), random.random() < 0.5, yes, tree
    for member in random.choice(CATEGORIES, random.integers(1, most), replace=False):
        value, nan_is_member, odd = member / 2 - 1, random.random() < 0.1, random.integers(12)
        if odd == 0:
            tree = "NEQ", feature, value, not nan_is_member, tree, yes
        else:  # now and then another feature or another subtree breaks the chain
            tree = "EQ", feature ^ (odd == 1), value, nan_is_member, 7.0 if odd == 2 else yes, tree
    return tree


def walked(tree, row):
    while isinstance(tree, tuple):
        mode, feature, value, nan_is_true, yes, no = tree
        x = row[feature]
        tree = (
            yes
            if (nan_is_true if np.isnan(x) else {"LT": x < value, "EQ": x == value, "NEQ": x != value}[mode])
            else no
        )
    return tree


def forest_model(trees, x):
    lists = defaultdict(list)

    def add(number, tree):
        """Returns the node's id."""
        is_leaf = not isinstance(tree, tuple)
        mode, feature, value, nan_is_true, *sides = ("", 0, 0.0, False) if is_leaf else tree
        yes, no = [add(number, side) for side in sides] or (0, 0)
        own = len(lists["nodes_nodeids"])
        fields = {"treeids": number, "nodeids": own, "featureids": int(feature), "values": float(value)}
        fields |= {"modes": "LEAF" if is_leaf else f"BRANCH_{mode}", "truenodeids": yes, "falsenodeids": no}
        for name, item in (fields | {"missing_value_tracks_true": int(nan_is_true)}).items():
            lists[f"nodes_{name}"].append(item)
        for name, item in ({"treeids": number, "nodeids": own, "ids": 0, "weights": tree} if is_leaf else {}).items():
            lists[f"target_{name}"].append(item)
        return own

    for number, tree in enumerate(trees):
        add(number, tree)
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **lists)
    return make_model([node], {"x": x})


@pytest.mark.parametrize("target", ["native", "generic"])
def test_sets_give_what_the_chains_give(target):
    random = np.random.default_rng(0)
    trees = [random_tree(random, 3, 12) for _ in range(10)] + [random_tree(random, 1, 60) for _ in range(8)]
    values = [*np.arange(-4, CATEGORIES + 4) / 2, -0.0, 0.25, np.inf, *[np.nan] * 6]
    x = random.choice(values, (500, FEATURES)).astype(np.float32)
    (got,) = run_compiled(forest_model(trees, x), [x], target=target, sanitize=True)
    np.testing.assert_array_equal(got[:, 0], [sum(walked(tree, row) for tree in trees) for row in x])


def test_the_copies_of_a_subtree_are_stored_once():
    subtree = 1.0
    for threshold in range(50):
        subtree = "LT", 2, threshold, False, float(threshold), subtree
    tree = 2.0
    for member in range(20):
        tree = "EQ", 0, member, False, subtree, tree
    x = np.zeros((1, FEATURES), np.float32)
    one, chain = (emx_cgen.compile(forest_model([t], x), target="x86-64-v3").report for t in (subtree, tree))
    assert chain.weight_bytes < 2 * one.weight_bytes


def test_only_the_first_test_of_a_chain_gathers_the_members():
    count = 2000
    tests = {n: category_tests.Test("EQ", 0, [float(n)], "in", n + 1, False) for n in range(count)}
    sets = category_tests.with_sets(tests, {"in": ((0, 1.0),), count: ()})
    assert (len(sets[0].values), sets[0].if_false) == (count, count)
    assert sum(len(test.values) for test in sets.values()) < 2 * count
