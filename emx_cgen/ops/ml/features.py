"""Scaling, filling in, picking and joining numeric features."""

from __future__ import annotations

import math
from typing import Any

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Expr,
    Op,
    Tensor,
    absolute,
    as_float,
    call,
    cast,
    compute,
    equal,
    is_nan,
    product,
    reduce_over,
    require,
    require_equal,
    select,
    sum_over,
    to_index,
)
from emx_cgen.ir.build import learned
from emx_cgen.ops.broadcasting import converted, elementwise
from emx_cgen.ops.common import require_below, require_choice, require_rank
from emx_cgen.ops.ml.scores import as_rows
from emx_cgen.ops.movement import concatenated, padded, raveled, reshaped
from emx_cgen.ops.registry import ML, op


def _real(x: Tensor) -> Tensor:
    return x if x.dtype is FLOAT64 else converted(x, FLOAT32)


def _per_feature(values: list[Any] | None, name: str, x: Tensor, dtype: DType) -> Tensor:
    if not values:
        raise InvalidModelError(f"attribute {name!r} is missing")
    if len(values) > 1:
        require_rank(x, "X", 1, -1)
        require_equal(x.shape[-1], len(values), f"the number of features and the length of {name}")
    return learned(values if len(values) > 1 else values[0], dtype, name)


@op("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: list[float] | None = None, scale: list[float] | None = None) -> Tensor:
    offsets, scales = _per_feature(offset or [0], "offset", x, FLOAT32), _per_feature(scale or [1], "scale", x, FLOAT32)
    return elementwise(lambda value, o, s: (value - o) * s, _real(x), offsets, scales, dtype=FLOAT32)


@op("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return elementwise(lambda value: as_float(value) > threshold, x)


@op("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: list[float] | None = None,
    imputed_value_int64s: list[int] | None = None,
) -> Tensor:
    if x.dtype.is_float:
        imputed = _per_feature(imputed_value_floats, "imputed_value_floats", x, x.dtype)
    else:
        imputed = converted(_per_feature(imputed_value_int64s, "imputed_value_int64s", x, INT64), x.dtype)

    def is_missing(value: Expr) -> Expr:
        if not x.dtype.is_float:
            return equal(cast(value, INT64), replaced_value_int64)
        return is_nan(value) if math.isnan(replaced_value_float) else equal(value, replaced_value_float)

    return elementwise(lambda value, new: select(is_missing(value), new, value), x, imputed)


@op("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    require_choice(norm, "norm", ["MAX", "L1", "L2"])
    require_rank(x, "X", 1, 2)
    real, features = _real(x), x.shape[-1:]

    def element(*i: Expr) -> Expr:
        row = i[:-1]
        if norm == "MAX":
            divisor = reduce_over(Op.MAX, features, lambda k: real[*row, k])
        elif norm == "L1":
            divisor = sum_over(features, lambda k: absolute(real[*row, k]), real.dtype)
        else:
            divisor = call(Op.SQRT, sum_over(features, lambda k: real[*row, k] * real[*row, k], real.dtype))
        return real[i] / select(equal(divisor, 0), 1, divisor)

    return compute(x.shape, element, FLOAT32)


@op("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Tensor, positions: Tensor) -> Tensor:
    require_rank(x, "X", 1, -1)
    rows, flat = (as_rows(x) if x.rank == 1 else x), raveled(positions)
    require_below(flat, x.shape[-1], "an index is out of range")
    return compute((*rows.shape[:-1], flat.size), lambda *i: rows[*i[:-1], to_index(flat[i[-1]])])


@op("FeatureVectorizer", domain=ML)
def join_features(*inputs: Tensor, inputdimensions: list[int] | None = None) -> Tensor:
    parts = [
        converted(as_rows(x) if x.rank < 2 else reshaped(x, (x.shape[0], product(x.shape[1:]))), FLOAT32)
        for x in inputs
    ]
    if inputdimensions:
        require(len(inputdimensions) == len(parts), "inputdimensions needs an entry for each input")
        parts = [padded(x, [0, 0], (x.shape[0], width)) for x, width in zip(parts, inputdimensions)]
    return concatenated(parts, 1)
