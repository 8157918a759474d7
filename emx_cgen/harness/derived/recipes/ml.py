"""The operators of ai.onnx.ml, and TfIdfVectorizer."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from emx_cgen.harness.derived.elements import Array, array_of
from emx_cgen.harness.derived.seeds import Seed, edge, f32, f64, plain, reals, text, variant

_ML = "ai.onnx.ml."
_ROWS = f64([[1, -2, 3], [4, 0, -1], [-3, 2, 2], [0, 5, 1]])
_NUMBERS = ("float32", "float64", "int64", "int32")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_BRANCHES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def seeds() -> Iterator[Seed]:
    for family in (_features, _categories, _maps, _linear, _trees, _ensembles, _text):
        yield from family()


def _weights(count: int, scale: float = 1.0) -> list[float]:
    return [round(scale * value, 3) for value in reals((count,)).tolist()]


def _transformed(scores: Array, transform: str) -> Any:
    if transform == "PROBIT":
        return np.vectorize(NormalDist().inv_cdf)(scores)
    if transform == "LOGISTIC":
        return 1 / (1 + np.exp(-scores))
    powers = np.exp(scores)  # no score is 0, so the two kinds of softmax are one
    return scores if transform == "NONE" else powers / powers.sum(1, keepdims=True)


def _features() -> Iterator[Seed]:
    yield plain(_ML + "Binarizer", _ROWS, threshold=1.0)
    yield variant(_ML + "Binarizer", _ROWS)
    yield plain(_ML + "Scaler", _ROWS, offset=[1.0, -0.5, 2.0], scale=[0.5, 2.0, -1.5])
    yield variant(_ML + "Scaler", _ROWS, offset=[1.5], scale=[0.25])
    yield plain(_ML + "Normalizer", _ROWS, norm="L2")
    yield variant(_ML + "Normalizer", _ROWS, norm="L1")
    yield variant(_ML + "Normalizer", np.abs(_ROWS), norm="MAX")
    yield edge(_ML + "Normalizer", _ROWS, norm="MAX")
    joined = plain(_ML + "FeatureVectorizer", _ROWS, _ROWS[:, :2], inputdimensions=[3, 2])
    yield joined.but(formula=lambda a, b: np.hstack([a, b]).astype(np.float64))
    for name in _NUMBERS:
        rows, fills = array_of(name, _ROWS), [7, 8, 9]
        kind = "float" if "float" in name else "int64"
        how = {f"imputed_value_{kind}s": array_of(name, fills), f"replaced_value_{kind}": 2}
        yield plain(_ML + "Imputer", rows, **how).giving(array_of(name, np.where(_ROWS == 2, fills, _ROWS)))
    missing = edge(_ML + "Imputer", f32([[1, np.nan]]), imputed_value_floats=[5.0], replaced_value_float=np.nan)
    yield missing.giving(f32([[1, 5]]))


def _categories() -> Iterator[Seed]:
    words, numbers, hot = text(["b", "é", "x", "a"]), np.array([2, 3, 9, 1]), f32(np.eye(4)[[1, 2, 3, 0], :3])
    for name in _NUMBERS:
        yield plain(_ML + "OneHotEncoder", array_of(name, numbers), cats_int64s=[1, 2, 3], zeros=1).giving(hot)
    yield plain(_ML + "OneHotEncoder", words, cats_strings=["a", "b", "é"]).giving(hot)
    yield variant(_ML + "OneHotEncoder", words[:2], cats_strings=["a", "b", "é"], zeros=0).giving(hot[:2])
    table = {"cats_strings": ["a", "b", "é"], "cats_int64s": [1, 2, 3]}
    yield plain(_ML + "CategoryMapper", words, default_int64=9, **table).giving(numbers)
    yield plain(_ML + "CategoryMapper", numbers, default_string="x", **table).giving(words)
    classes = {"classes_strings": ["z", "a", "b", "é"]}
    yield plain(_ML + "LabelEncoder", words, default_int64=9, **classes).at(1).giving(numbers)
    yield plain(_ML + "LabelEncoder", numbers, default_string="x", **classes).at(1).giving(words)
    sides = {"string": words, "int64": numbers, "float": f32(numbers / 2)}
    for key, keys in sides.items():
        for value, values in sides.items():
            known = [0, 1, 3]
            how = {
                f"keys_{key}s": keys[known],
                f"values_{value}s": values[known],
                f"default_{value}": values.tolist()[2],
            }
            kind = plain if value == ("string" if key == "int64" else "int64") else variant
            yield kind(_ML + "LabelEncoder", keys, **how).but(versions=(2, 4)).giving(values)
    for name in ("float64", "int16", "int32"):
        keys = array_of(name, numbers)
        how = {"keys_tensor": keys[[0, 1, 3]], "values_tensor": -keys[[0, 1, 3]], "default_tensor": -keys[2:3]}
        yield plain(_ML + "LabelEncoder", keys, **how).giving(-keys)


def _maps() -> Iterator[Seed]:
    for name in ("float32", "float64", "int64"):
        a, b = array_of(name, [4, -2])
        want = array_of(name, [-2, 0, 4])
        yield plain(_ML + "DictVectorizer", {"c": a, "a": b}, string_vocabulary=["a", "b", "c"]).giving(want)
        if name != "int64":
            yield variant(_ML + "DictVectorizer", {7: a, 9: b}, int64_vocabulary=[9, 8, 7]).giving(want)
    scores = f32(_ROWS[:2])
    for kind, key, labels in ((plain, "int64s", [5, 1, 3]), (variant, "strings", ["b", "a", "é"])):
        rows: list[dict[Any, Any]] = [dict(zip(labels, row)) for row in scores]
        yield kind(_ML + "ZipMap", scores, **{f"classlabels_{key}": labels}).giving(rows)


def _linear() -> Iterator[Seed]:
    # Scores between 0 and 1, which PROBIT needs.
    line = {"coefficients": _weights(9, 0.02), "intercepts": [0.5, 0.45, 0.55]}
    yield plain(_ML + "LinearRegressor", _ROWS, targets=3, **line)
    yield plain(_ML + "LinearClassifier", _ROWS, classlabels_ints=[5, 1, 3], **line).but(outputs="yy")
    scores = _ROWS @ f32(line["coefficients"]).reshape(3, 3).T + line["intercepts"]
    for transform in _TRANSFORMS:
        seed = variant(_ML + "LinearRegressor", _ROWS, targets=3, post_transform=transform, **line)
        yield seed.giving(_transformed(scores, transform))
        how = {"classlabels_strings": ["b", "a", "c"], "multi_class": 1, "post_transform": transform}
        seed = variant(_ML + "LinearClassifier", _ROWS, **how, **line).but(outputs="yy")
        yield seed.giving(text(["b", "a", "c"])[scores.argmax(1)], _transformed(scores, transform))
    silent = {"coefficients": [0.0] * 3 + _weights(6, 0.25), "intercepts": [0.0, 0.5, 0.25]}  # the first score is 0
    seed = edge(_ML + "LinearClassifier", _ROWS, classlabels_ints=[5, 1, 3], post_transform="SOFTMAX_ZERO", **silent)
    yield seed.but(outputs="yy")
    vectors = {"support_vectors": _weights(12, 0.5), "kernel_params": [0.125, 0.5, 2.0]}
    regressor = {"coefficients": _weights(4), "n_supports": 4, "rho": [0.25], **vectors}
    classifier = {"coefficients": _weights(8), "vectors_per_class": [1, 2, 1], "rho": _weights(3, 0.25), **vectors}
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        kind = plain if kernel == "RBF" else variant
        yield kind(_ML + "SVMRegressor", _ROWS, kernel_type=kernel, **regressor)
        seed = kind(_ML + "SVMClassifier", _ROWS, kernel_type=kernel, classlabels_ints=[5, 1, 3], **classifier)
        yield seed.but(outputs="yy")
    # The text does not say what one_class=1 does to the result.
    yield variant(_ML + "SVMRegressor", _ROWS, kernel_type="RBF", one_class=0, post_transform="NONE", **regressor)
    named = {"classlabels_strings": ["b", "a", "c"], "kernel_type": "RBF", **classifier}
    yield variant(_ML + "SVMClassifier", _ROWS, prob_a=[-1.5] * 3, prob_b=_weights(3, 0.1), **named).but(outputs="yy")
    distances = ((_ROWS[:, None] - f32(vectors["support_vectors"]).reshape(4, 3)) ** 2).sum(2)
    scores = np.exp(-0.125 * distances) @ f32(regressor["coefficients"])[:, None] + 0.25
    for transform in _TRANSFORMS[:4]:
        yield variant(_ML + "SVMClassifier", _ROWS, post_transform=transform, **named).but(outputs="yy")
        seed = variant(_ML + "SVMRegressor", _ROWS, kernel_type="RBF", post_transform=transform, **regressor)
        yield seed.giving(_transformed(scores, transform))


def _forest(prefix: str, branch: str = "BRANCH_LEQ", as_tensors: bool = False) -> dict[str, Any]:
    """Two trees with a vote for each of three targets in each leaf. Some rows lie on the thresholds."""
    leaves = [(0, 1), (0, 3), (0, 4), (1, 1), (1, 2)]
    numbers = {
        "nodes_values": [1.0, 0.0, 2.0, 0.0, 0.0, 2.0, 0.0, 0.0],
        "nodes_hitrates": [1.0] * 8,
        f"{prefix}_weights": [abs(weight) for weight in _weights(15, 0.2)],
        "base_values": [0.0625, 0.0, 0.125],
    }
    return {
        "nodes_treeids": [0] * 5 + [1] * 3,
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_featureids": [0, 0, 1, 0, 0, 2, 0, 0],
        "nodes_modes": [branch, "LEAF", branch, "LEAF", "LEAF", branch, "LEAF", "LEAF"],
        "nodes_truenodeids": [2, 0, 3, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [1, 0, 4, 0, 0, 2, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 1, 0, 0],
        f"{prefix}_treeids": [tree for tree, _ in leaves for _ in range(3)],
        f"{prefix}_nodeids": [node for _, node in leaves for _ in range(3)],
        f"{prefix}_ids": [0, 1, 2] * 5,
        **({f"{key}_as_tensor": f32(values) for key, values in numbers.items()} if as_tensors else numbers),
    }


def _votes(prefix: str, transform: str = "NONE") -> Any:
    def formula(x: Array) -> Any:
        forest = _forest(prefix)
        leaves = f32(forest[f"{prefix}_weights"]).reshape(5, 3)
        first, second = np.where(x[:, 0] <= 1, np.where(x[:, 1] <= 2, 1, 2), 0), np.where(x[:, 2] <= 2, 3, 4)
        scores = leaves[first] + leaves[second] + forest["base_values"]
        labels, scores = np.array([5, 1, 3])[scores.argmax(1)], _transformed(scores, transform)
        return scores if prefix == "target" else (labels, scores)

    return formula


def _trees() -> Iterator[Seed]:
    holes: Array = np.where(_ROWS > 2, np.nan, _ROWS)
    for name, prefix, outputs, how in (
        ("TreeEnsembleRegressor", "target", "y", {"n_targets": 3}),
        ("TreeEnsembleClassifier", "class", "yy", {"classlabels_int64s": [5, 1, 3]}),
    ):
        for seed in (
            plain(_ML + name, _ROWS, **_forest(prefix), **how),
            edge(_ML + name, holes, **_forest(prefix), **how),
            variant(_ML + name, _ROWS, **_forest(prefix, as_tensors=True), **how).but(
                formula=_votes(prefix), label="as_tensors"
            ),
            *(variant(_ML + name, _ROWS, **_forest(prefix, branch), **how).testing(branch) for branch in _BRANCHES[1:]),
        ):
            yield seed.but(outputs=outputs)
        for transform in _TRANSFORMS:
            seed = variant(_ML + name, _ROWS, **_forest(prefix), post_transform=transform, **how)
            yield seed.but(outputs=outputs, formula=_votes(prefix, transform))
    named = variant(_ML + "TreeEnsembleClassifier", _ROWS, **_forest("class"), classlabels_strings=["b", "a", "c"])
    yield named.but(outputs="yy", label="string_labels")
    for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
        yield variant(
            _ML + "TreeEnsembleRegressor", _ROWS, **_forest("target"), n_targets=3, aggregate_function=aggregate
        )


def _ensemble_scores(mode: int, aggregate_function: int = 1, post_transform: int = 0) -> Any:
    """Scores the three trees below, of which the first two vote for target 0 and the last for target 1."""
    holds = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)[mode]
    a, b, c = _ROWS.T
    first = np.where(holds(a, 1), np.where(holds(b, 2), 0.25, 0.375), 0.125)
    targets = [first, np.where(holds(c, 2), 0.5, 0.0625)], [np.where(holds(b, 0), 0.75, 0.1875)]
    aggregate: Any = (lambda votes, axis: np.sum(votes, axis) / 3, np.sum, np.min, np.max)[aggregate_function]
    return _transformed(np.stack([aggregate(votes, 0) for votes in targets], 1), _TRANSFORMS[post_transform])


def _ensembles() -> Iterator[Seed]:
    for name in ("float32", "float64", "float16"):
        for kind, mode, how in (
            (plain, 0, {}),
            *((variant, mode, {"aggregate_function": mode % 4}) for mode in range(1, 6)),
            *((variant, 0, {"post_transform": transform}) for transform in range(5)),
        ):
            yield (
                kind(
                    _ML + "TreeEnsemble",
                    array_of(name, _ROWS),
                    n_targets=2,
                    tree_roots=[0, 2, 3],
                    nodes_featureids=[0, 1, 2, 1],
                    nodes_splits=array_of(name, [1, 2, 2, 0]),
                    nodes_hitrates=array_of(name, [1] * 4),
                    nodes_missing_value_tracks_true=[0] * 4,
                    nodes_modes=np.full(4, mode, np.uint8),
                    nodes_trueleafs=[0, 1, 1, 1],
                    nodes_truenodeids=[1, 1, 3, 5],
                    nodes_falseleafs=[1, 1, 1, 1],
                    nodes_falsenodeids=[0, 2, 4, 6],
                    leaf_targetids=[0, 0, 0, 0, 0, 1, 1],
                    leaf_weights=array_of(name, [0.125, 0.25, 0.375, 0.5, 0.0625, 0.75, 0.1875]),
                    **how,
                )
                .testing(_BRANCHES[mode])
                .giving(_ensemble_scores(mode, **how))
            )


def _text() -> Iterator[Seed]:
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1, "ngram_counts": [0, 2]}
    tokens, pool = [[1, 2, 1, 3, 2], [3, 3, 1, 1, 2]], [1, 3, 1, 2, 3, 1]
    for name in ("int32", "int64", "string"):
        words = name == "string"
        data = text([[f"w{token}" for token in row] for row in tokens]) if words else array_of(name, tokens)
        known = {"pool_strings": [f"w{token}" for token in pool]} if words else {"pool_int64s": pool}
        yield plain("TfIdfVectorizer", data, mode="TF", ngram_indexes=[2, 0, 1, 3], **grams, **known)
        for mode in ("IDF", "TFIDF"):
            weighted = {"weights": [0.5, 2.0, 3.0, 0.25], "ngram_indexes": [0, 1, 2, 3]}
            yield variant("TfIdfVectorizer", data, mode=mode, **weighted, **grams, **known)
