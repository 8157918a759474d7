"""Trees whose leaves leave some classes or targets without a vote, or give one several."""

import numpy as np
import pytest
from onnx import helper
from support import assert_matches_onnxruntime, make_model, run_compiled

import emx_cgen
from emx_cgen.errors import UnsupportedError

X = {"x": np.float32([[-1], [1]])}


def stump(votes, classes=0, **attributes):
    """`votes` are (leaf, target, weight), where leaf 1 is for the first row of X and leaf 2 for the second."""
    leaves, targets, weights = zip(*votes)
    stem = "class" if classes else "target"
    lists = {"treeids": [0] * len(votes), "nodeids": leaves, "ids": targets, "weights": [*map(float, weights)]}
    attributes |= {f"{stem}_{name}": values for name, values in lists.items()}
    attributes |= {"classlabels_int64s": [4, 5, 6][:classes]} if classes else {"n_targets": 1}
    node = helper.make_node(
        "TreeEnsembleClassifier" if classes else "TreeEnsembleRegressor",
        ["x"],
        ["y", "z"] if classes else ["y"],
        domain="ai.onnx.ml",
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_values=[0.0, 0.0, 0.0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        **attributes,
    )
    return make_model([node], X, node.output)


def warns(model):
    return any("--semantics" in warning for warning in emx_cgen.compile(model).report.warnings)


@pytest.mark.parametrize(
    ("model", "as_specified"),
    [
        (stump([(1, 0, -1), (1, 1, -0.5), (2, 2, 1)], 3), [6, 6]),
        (stump([(1, 1, 0), (2, 2, 1)], 3), [4, 6]),
        (stump([(1, 0, -2), (1, 0, 5), (2, 0, 1)]), [3, 1]),
    ],
    ids=["negative votes", "a vote of 0", "two votes for one target"],
)
def test_each_setting_follows_its_own_side(model, as_specified):
    assert warns(model) and run_compiled(model, X)[0].ravel().tolist() == as_specified
    assert_matches_onnxruntime(model, X, semantics="onnxruntime", target="generic")


@pytest.mark.parametrize(
    "model",
    [stump([(1, 1, 0.5), (2, 2, 1)], 3), stump([(1, 0, -1), (2, 2, 1)], 3, base_values=[0.0, 0.0, 0.0])],
    ids=["positive votes", "base values"],
)
def test_there_is_no_warning_where_the_two_agree(model):
    assert not warns(model)
    assert_matches_onnxruntime(model, X)


@pytest.mark.parametrize(
    "model",
    [stump([(1, 0, -1), (2, 0, 1)], 1), stump([(1, 0, 0.3)], 2, base_values=[0.4])],
    ids=["one class", "a base value without a vote"],
)
def test_what_is_not_reproduced_is_refused(model):
    assert not warns(model)  # there is no other side to choose
    with pytest.raises(UnsupportedError, match="--semantics onnx"):
        emx_cgen.compile(model, semantics="onnxruntime")
