"""Support vector machines."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from emx_cgen.ir import (
    FLOAT32,
    INT32,
    Expr,
    Op,
    Tensor,
    absolute,
    call,
    clamp,
    compute,
    equal,
    nest,
    reduce_over,
    require,
    require_equal,
    select,
    sum_over,
)
from emx_cgen.ir.build import learned
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import fixed, require_choice
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.lookup import compact_table, index_at
from emx_cgen.ops.ml.linear import column_vectors, feature_rows, linear_scores, with_offsets
from emx_cgen.ops.ml.scores import best_label, both_classes, class_labels, require_onnx_semantics, transformed
from emx_cgen.ops.registry import ML, op

_LEAST_PROBABILITY = 1e-7
_MOST_ROUNDS = 100
_TOLERANCE = 0.005


def _kernel(x: Tensor, vectors: Tensor, kernel_type: str, kernel_params: list[float] | None) -> Tensor:
    """The kernel function of each row of `x` and each column of `vectors`."""
    require_choice(kernel_type, "kernel_type", ["LINEAR", "POLY", "RBF", "SIGMOID"])
    require(not kernel_params or len(kernel_params) == 3, "kernel_params must hold gamma, coef0 and degree")
    width, coef0, degree = kernel_params or (0.0, 0.0, 0.0)
    gamma = learned(width, FLOAT32)[()]  # scikit-learn takes it from the data
    rows = feature_rows(x)
    if kernel_type == "RBF":
        depth = require_equal(rows.shape[1], vectors.shape[0], "the numbers of features")

        def element(row: Expr, vector: Expr) -> Expr:
            # Expanding the square into a matrix product would cancel most digits for nearby points.
            distance = sum_over([depth], lambda k: call(Op.POW, rows[row, k] - vectors[k, vector], 2), FLOAT32)
            return call(Op.EXP, -gamma * distance)

        return compute((rows.shape[0], vectors.shape[1]), element)
    dots = matrix_product(rows, vectors)
    if kernel_type == "POLY":
        return elementwise(lambda dot: call(Op.POW, gamma * dot + coef0, degree), dots)
    return elementwise(lambda dot: call(Op.TANH, gamma * dot + coef0), dots) if kernel_type == "SIGMOID" else dots


@op("SVMRegressor", domain=ML)
def svm_regressor(
    x: Tensor,
    *,
    node: NodeContext,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    coefficients: list[float] | None = None,
    kernel_params: list[float] | None = None,
    rho: list[float] | None = None,
    support_vectors: list[float] | None = None,
) -> Tensor:
    if n_supports:
        x = _kernel(x, column_vectors(support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params)
    scores = linear_scores(x, coefficients, (rho or [])[:1], 1)
    if one_class:
        scores = elementwise(lambda score: select(score > 0, 1.0, -1.0), scores)
    skipped = post_transform != "NONE" and node.follows_onnxruntime("whether post_transform applies to SVMRegressor")
    return transformed(scores, "NONE" if skipped else post_transform)


def _decisions(kernels: Tensor, coefficients: Tensor, sizes: list[int]) -> Tensor:
    """A value for each pair of classes, from the support vectors of those two. It is positive if the first wins."""
    pairs = compact_table(np.array(list(combinations(range(len(sizes)), 2))), "pairs")
    starts, counts = compact_table(np.cumsum([0, *sizes]), "starts"), compact_table(sizes, "counts")
    if len(sizes) == 2:
        return matrix_product(kernels, coefficients)

    def element(row: Expr, pair: Expr) -> Expr:
        def share(own: Expr, column: Expr) -> Expr:
            start, count = index_at(starts, own), index_at(counts, own)
            return sum_over([count], lambda k: kernels[row, start + k] * coefficients[start + k, column], FLOAT32)

        first, second = index_at(pairs, pair, 0), index_at(pairs, pair, 1)
        return share(first, second - 1) + share(second, first)

    return compute((kernels.shape[0], pairs.shape[0]), element)


def _pair(a: Expr, b: Expr, count: int) -> Expr:
    """The number of the pair of two classes; a valid one even if they are the same."""
    first, second = call(Op.MIN, a, b), call(Op.MAX, a, b)
    return clamp(first * (2 * count - first - 1) // 2 + second - first - 1, 0, count * (count - 1) // 2 - 1)


def _coupled(wins: Tensor, count: int) -> Tensor:
    """Class probabilities from those of each pair, by the second method of Wu, Lin and Weng (2004)."""

    def beats(row: Expr, a: Expr, b: Expr) -> Expr:
        chance = wins[row, _pair(a, b, count)]
        return select(equal(a, b), 0, select(a < b, chance, 1 - chance))

    def entry(row: Expr, a: Expr, b: Expr) -> Expr:
        diagonal = reduce_over(Op.ADD, [count], lambda k: call(Op.POW, beats(row, k, a), 2))
        return select(equal(a, b), diagonal, -beats(row, a, b) * beats(row, b, a))

    with nest() as n:
        p = n.tensor(FLOAT32, (wins.shape[0], count), "probabilities")
        q, qp = n.tensor(FLOAT32, (count, count), "q"), n.tensor(FLOAT32, [count], "qp")
        with n.loop(wins.shape[0], "row") as row:
            with n.loop(count, "a") as a:
                n.store(p, (row, a), 1 / count)
                with n.loop(count, "b") as b:
                    n.store(q, (a, b), entry(row, a, b))
            rounds = n.variable(0, "rounds")
            with n.repeat_while(rounds < _MOST_ROUNDS):
                n.increase(rounds)
                with n.loop(count, "a") as a:
                    n.store(qp, a, reduce_over(Op.ADD, [count], lambda k: q[a, k] * p[row, k]))
                pqp = n.variable(reduce_over(Op.ADD, [count], lambda k: p[row, k] * qp[k]), "pqp")
                with n.when(reduce_over(Op.MAX, [count], lambda k: absolute(qp[k] - pqp)) < _TOLERANCE / count):
                    n.leave()
                with n.loop(count, "a") as a:
                    step = n.let((pqp - qp[a]) / q[a, a], "step")
                    n.store(p, (row, a), p[row, a] + step)
                    n.assign(pqp, (pqp + step * (step * q[a, a] + 2 * qp[a])) / (1 + step) / (1 + step))
                    with n.loop(count, "b") as b:
                        n.store(qp, b, (qp[b] + step * q[a, b]) / (1 + step))
                        n.store(p, (row, b), p[row, b] / (1 + step))
    return p


@op("SVMClassifier", domain=ML)
def svm_classifier(
    x: Tensor,
    *,
    node: NodeContext,
    kernel_type: str,
    post_transform: str,
    coefficients: list[float] | None = None,
    kernel_params: list[float] | None = None,
    prob_a: list[float] | None = None,
    prob_b: list[float] | None = None,
    rho: list[float] | None = None,
    support_vectors: list[float] | None = None,
    vectors_per_class: list[int] | None = None,
    **attributes: Any,
) -> list[Tensor]:
    labels, sizes = class_labels(attributes), vectors_per_class or []
    count = fixed(labels.size, "the number of classes")
    if not any(sizes):
        if count == 2:
            require_onnx_semantics(node, "the label that a two-class SVMClassifier without support vectors gives")
        scores = linear_scores(x, coefficients, (rho or [])[:1] * count, count)
        return [best_label(scores, labels), transformed(scores, post_transform)]
    require(len(sizes) == count > 1 and min(sizes) >= 0, "vectors_per_class needs a count for each of the classes")
    kernels = _kernel(x, column_vectors(support_vectors, sum(sizes), "support_vectors"), kernel_type, kernel_params)
    weights = column_vectors(coefficients, count - 1, "coefficients")
    require_equal(weights.shape[0], sum(sizes), "the numbers of coefficients and of support vectors")
    decisions = with_offsets(_decisions(kernels, weights, sizes), rho, "rho")

    def votes(row: Expr, own: Expr) -> Expr:
        def wins(other: Expr) -> Expr:
            return ~equal(own, other) & equal(decisions[row, _pair(own, other, count)] > 0, own < other)

        return reduce_over(Op.ADD, [count], wins, INT32)

    label = best_label(compute((decisions.shape[0], count), votes), labels)
    if prob_a or prob_b:
        require(
            len(prob_a or ()) == len(prob_b or ()) == decisions.shape[1], "prob_a and prob_b do not fit the classes"
        )

        def chance(decision: Expr, a: Expr, b: Expr) -> Expr:
            return clamp(1 / (1 + call(Op.EXP, decision * a + b)), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)

        pairwise = elementwise(chance, decisions, learned(prob_a, FLOAT32), learned(prob_b, FLOAT32))
        return [label, transformed(_coupled(pairwise, count), post_transform)]
    if count == 2:
        return [label, both_classes(decisions, post_transform, post_transform != "NONE", node)]
    return [label, transformed(decisions, post_transform)]
