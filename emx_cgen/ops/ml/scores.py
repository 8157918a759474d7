"""What the classifiers and regressors share: their attributes, and the way from scores to outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import (
    FLOAT32,
    INT64,
    STRING,
    DType,
    Expr,
    Op,
    Tensor,
    absolute,
    call,
    compute,
    constant,
    equal,
    reduce_over,
    require,
    select,
    sum_over,
)
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.common import require_choice, require_rank, required_constant
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.elementwise.activations import sigmoid
from emx_cgen.ops.movement import reshaped
from emx_cgen.ops.nn.softmax import softmax

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # as TreeEnsemble numbers them
_LIST_TYPES = {"ints": INT64, "int64s": INT64, "floats": FLOAT32, "strings": STRING}
_NEGLIGIBLE = 1e-7
_WINITZKI = 0.147


def given_list(attributes: Mapping[str, Any], stem: str) -> tuple[list[Any], DType]:
    """The one list that is given among `stem_ints`, `stem_strings`, `stem_tensor` and their like."""
    names = [name for name, value in attributes.items() if name.startswith(f"{stem}_") and value]
    require(len(names) == 1, f"exactly one of the attributes {stem}_* must be given")
    value = attributes[names[0]]
    if isinstance(value, Tensor):
        return required_constant(value, names[0]).ravel().tolist(), value.dtype
    return list(value), _LIST_TYPES[names[0].rpartition("_")[2]]


def class_labels(attributes: Mapping[str, Any]) -> Tensor:
    return constant(*given_list(attributes, "classlabels"), "labels")


def as_rows(x: Tensor) -> Tensor:
    require_rank(x, "X", 0, 2)
    return x if x.rank == 2 else reshaped(x, (1, x.size))


def require_onnx_semantics(node: NodeContext, disagreement: str) -> None:
    """Refuses --semantics onnxruntime, for a case in which its results are not reproduced."""
    if node.follows_onnxruntime():
        raise UnsupportedError(f"onnxruntime cannot be followed on {disagreement}", "use --semantics onnx")


def _probit(p: Expr) -> Expr:
    """Winitzki's approximation, good to three digits, whose values onnx and onnxruntime both give."""
    x = 2 * p - 1
    log = call(Op.LOG, (1 - x) * (1 + x))
    middle = 2 / (math.pi * _WINITZKI) + log / 2
    root = call(Op.SQRT, middle * middle - log / _WINITZKI)
    return call(Op.COPYSIGN, call(Op.SQRT, 2 * (root - middle)), x)


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    def element(row: Expr, column: Expr) -> Expr:
        peak = reduce_over(Op.MAX, scores.shape[1:], lambda k: scores[row, k])

        def weight(k: Expr) -> Expr:
            return select(absolute(scores[row, k]) > _NEGLIGIBLE, call(Op.EXP, scores[row, k] - peak), 0)

        total = sum_over(scores.shape[1:], weight, scores.dtype)
        return select(total > 0, weight(column) / total, 0.5)

    return compute(scores.shape, element, scores.dtype)


def transformed(scores: Tensor, transform: str, dtype: DType = FLOAT32) -> Tensor:
    require_choice(transform, "post_transform", TRANSFORMS)
    if transform == "SOFTMAX":
        scores = softmax(scores, 1)
    elif transform == "SOFTMAX_ZERO":
        scores = _softmax_of_nonzero(scores)
    elif transform != "NONE":
        scores = elementwise(_probit if transform == "PROBIT" else sigmoid, scores)
    return converted(scores, dtype)


def regression(scores: Tensor, transform: str, node: NodeContext, dtype: DType = FLOAT32) -> Tensor:
    doubtful = scores.shape[1] == 1 and transform in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    skipped = doubtful and node.follows_onnxruntime("whether post_transform applies to a single target")
    return transformed(scores, "NONE" if skipped else transform, dtype)


def both_classes(score: Tensor, transform: str, is_probability: bool, node: NodeContext) -> Tensor:
    """Two columns of results, from a score for the second class alone."""
    if transform == "PROBIT":
        require_onnx_semantics(node, "how PROBIT applies to the one score of two classes")
    elif transform.startswith("SOFTMAX") and node.follows_onnxruntime("whether softmax applies to a single score"):
        transform = "NONE"
    whole = transform == "PROBIT" or (transform == "NONE" and is_probability)

    def element(row: Expr, column: Expr) -> Expr:
        return select(equal(column, 1), score[row, 0], 1 - score[row, 0] if whole else -score[row, 0])

    return transformed(compute((score.shape[0], 2), element), transform)


def label_above(score: Tensor, threshold: float, labels: Tensor, column: int = 0) -> Tensor:
    return compute(score.shape[:1], lambda row: select(score[row, column] > threshold, labels[1], labels[0]))


def best_label(scores: Tensor, labels: Tensor) -> Tensor:
    """The label of each row's first highest score."""
    count = scores.shape[1]
    peaks = compute(scores.shape[:1], lambda row: reduce_over(Op.MAX, [count], lambda k: scores[row, k]))

    def element(row: Expr) -> Expr:
        first = reduce_over(Op.MIN, [count], lambda k: select(scores[row, k] < peaks[row], count - 1, k))
        return labels[first]

    return compute(scores.shape[:1], element)
