"""Linear models."""

from __future__ import annotations

from typing import Any

import numpy as np

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import FLOAT32, Tensor, require_equal
from emx_cgen.ir.build import learned
from emx_cgen.ops.broadcasting import added, converted
from emx_cgen.ops.common import fixed
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.ml.scores import as_rows, best_label, both_classes, class_labels, label_above, regression, transformed
from emx_cgen.ops.registry import ML, op


def column_vectors(values: list[float] | None, count: int, name: str) -> Tensor:
    """An attribute that lists `count` vectors one after another, as the columns of a matrix."""
    if not values or count < 1 or len(values) % count:
        raise InvalidModelError(f"{name} has {len(values or ())} values, which do not make {count} vectors")
    return learned(np.ascontiguousarray(np.reshape(values, (count, -1)).T), FLOAT32, name)


def feature_rows(x: Tensor) -> Tensor:
    return converted(as_rows(x), FLOAT32)


def with_offsets(scores: Tensor, offsets: list[float] | None, name: str) -> Tensor:
    if not offsets:
        return scores
    require_equal(len(offsets), scores.shape[1], f"the length of {name} and the number of scores")
    return added(scores, learned(offsets, FLOAT32, name))


def linear_scores(x: Tensor, coefficients: list[float] | None, intercepts: list[float] | None, count: int) -> Tensor:
    return with_offsets(
        matrix_product(feature_rows(x), column_vectors(coefficients, count, "coefficients")), intercepts, "intercepts"
    )


@op("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor,
    *,
    node: NodeContext,
    targets: int,
    post_transform: str,
    coefficients: list[float] | None = None,
    intercepts: list[float] | None = None,
) -> Tensor:
    return regression(linear_scores(x, coefficients, intercepts, targets), post_transform, node)


@op("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    node: NodeContext,
    coefficients: list[float],
    post_transform: str,
    intercepts: list[float] | None = None,
    **attributes: Any,
) -> list[Tensor]:
    labels = class_labels(attributes)
    count = len(intercepts or ()) or len(coefficients) // max(fixed(as_rows(x).shape[1], "the number of features"), 1)
    scores = linear_scores(x, coefficients, intercepts, count)
    if count == 1 and labels.size == 2:
        complement = post_transform != "LOGISTIC" and node.follows_practice
        return [label_above(scores, 0, labels), both_classes(scores, post_transform, complement, node)]
    require_equal(count, labels.size, "the numbers of scores and of labels")
    return [best_label(scores, labels), transformed(scores, post_transform)]
