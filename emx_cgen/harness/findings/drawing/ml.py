"""ai.onnx.ml pipelines: steps on the features, then trees, a linear model or a support vector machine."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
from onnx import helper

from emx_cgen.harness.findings.drawing.growing import Drawn, Guide
from emx_cgen.harness.findings.drawing.models import make_model

_Step = tuple[str, dict[str, Any]]  # an operator with its attributes
FEATURES = 4
MODES = ("LEQ", "LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


def quarters(chance: Random, count: int) -> list[float]:
    """Few values, so that features meet thresholds and scores tie."""
    return [chance.randint(-6, 6) / 4 for _ in range(count)]


def reals(chance: Random, count: int) -> list[float]:
    return [chance.gauss(0, 1) for _ in range(count)]


def transform(chance: Random) -> str:
    return chance.choice(["NONE", "NONE", "LOGISTIC", "SOFTMAX"])


def feature_step(chance: Random) -> _Step:
    scales = [chance.choice([0.5, 2.0, -1.0]) for _ in range(FEATURES)]
    steps: list[_Step] = [
        ("Scaler", {"offset": quarters(chance, FEATURES), "scale": scales}),
        ("Imputer", {"imputed_value_floats": quarters(chance, FEATURES), "replaced_value_float": np.nan}),
        ("Imputer", {"imputed_value_floats": quarters(chance, 1), "replaced_value_float": 0.0}),
    ]
    return chance.choice(steps)


def trees(chance: Random) -> _Step:
    is_classifier, targets = chance.random() < 0.5, chance.randint(1, 4)
    targets += is_classifier
    modes = chance.sample(MODES, chance.choice([1, 1, 4]))
    nodes: list[Any] = []
    votes: list[Any] = []
    voted: Sequence[int] = chance.choice([range(targets), range(targets), [0]])

    def add_node(tree: int, first: int, depth: int) -> int:
        place = len(nodes)
        nodes.append(None)
        if depth == 0 or chance.random() < 0.2:
            chosen = chance.sample(voted, chance.choice([1, len(voted)]))
            votes.extend((tree, place - first, target, *quarters(chance, 1)) for target in chosen)
            test: tuple[Any, ...] = (0, 0.0, "LEAF", 0, 0, 0)
        else:
            children = add_node(tree, first, depth - 1), add_node(tree, first, depth - 1)
            mode = f"BRANCH_{chance.choice(modes)}"
            test = (chance.randrange(FEATURES), *quarters(chance, 1), mode, *children, chance.randint(0, 1))
        nodes[place] = (tree, place - first, *test)
        return place - first

    for tree in range(chance.choice([1, 2, 5, 20])):
        add_node(tree, len(nodes), chance.randint(1, 5))
    fields = "treeids nodeids featureids values modes truenodeids falsenodeids missing_value_tracks_true"
    attributes: dict[str, Any] = {f"nodes_{field}": column for field, column in zip(fields.split(), zip(*nodes))}
    stem = "class" if is_classifier else "target"
    attributes |= dict(zip((f"{stem}_{field}" for field in ("treeids", "nodeids", "ids", "weights")), zip(*votes)))
    attributes |= {"post_transform": transform(chance)}
    attributes |= {"base_values": quarters(chance, targets)} if chance.random() < 0.3 else {}
    if is_classifier:
        return "TreeEnsembleClassifier", attributes | labels(chance, targets, "classlabels_int64s")
    aggregate = chance.choice(["SUM", "SUM", "AVERAGE", "MIN", "MAX"])
    return "TreeEnsembleRegressor", attributes | {"n_targets": targets, "aggregate_function": aggregate}


def labels(chance: Random, count: int, name_for_numbers: str) -> dict[str, Any]:
    if chance.random() < 0.3:
        return {"classlabels_strings": ["cat", "é", "", "dog", "*/"][:count]}
    return {name_for_numbers: chance.choice([list(range(count)), chance.sample(range(-3, 50), count)])}


def linear(chance: Random) -> _Step:
    rows = chance.randint(1, 4)
    attributes: dict[str, Any] = {
        "coefficients": quarters(chance, rows * FEATURES),
        "intercepts": quarters(chance, rows),
    }
    attributes["post_transform"] = transform(chance)
    if chance.random() < 0.3:
        return "LinearRegressor", attributes | {"targets": rows}
    return "LinearClassifier", attributes | labels(chance, max(rows, 2), "classlabels_ints")


def support_vectors(chance: Random) -> _Step:
    classes = chance.randint(1, 4)
    counts = [chance.randint(1, 3) for _ in range(classes)]
    attributes: dict[str, Any] = {
        "kernel_type": chance.choice(["LINEAR", "POLY", "RBF", "SIGMOID"]),
        "kernel_params": [0.25, 0.5, chance.choice([2.0, 3.0])],
        "support_vectors": reals(chance, sum(counts) * FEATURES),
        "coefficients": reals(chance, sum(counts) * max(classes - 1, 1)),
        "rho": reals(chance, max(classes * (classes - 1) // 2, 1)),
    }
    if classes == 1:
        return "SVMRegressor", attributes | {"n_supports": counts[0], "one_class": chance.randint(0, 1)}
    return "SVMClassifier", attributes | {"vectors_per_class": counts} | labels(chance, classes, "classlabels_ints")


def pipeline(chance: Random, guide: Guide) -> Drawn:
    predictor = chance.choice([trees, trees, trees, linear, support_vectors])
    steps, nodes = [*(feature_step(chance) for _ in range(chance.randint(0, 2))), predictor(chance)], []
    for n, (op, attributes) in enumerate(steps):
        outputs = [f"t{n + 1}", *["scores"] * ("Classifier" in op)]
        nodes.append(helper.make_node(op, [f"t{n}"], outputs, domain="ai.onnx.ml", **attributes))
    rare = [np.nan, np.inf, -np.inf, -0.0] * (predictor is trees)
    feeds = [
        {
            "t0": np.array(chance.choices(quarters(chance, 30) + rare, k=rows * FEATURES), np.float32).reshape(
                rows, FEATURES
            )
        }
        for rows in (1, 70)
    ]
    model = make_model(nodes, feeds[0], nodes[-1].output, {}, dims={"t0": ["N", FEATURES]})
    return Drawn.of(model, feeds, rtol=1e-4, atol=1e-5, noise=1e-5, may_refuse="--semantics onnx")
