"""Encoding categories and labels."""

from __future__ import annotations

from typing import Any

from emx_cgen.ir import FLOAT32, INT64, STRING, DType, Status, Tensor, compute, constant, equal, require
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import require_each, required_constant
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.lookup import index_at, positions_in
from emx_cgen.ops.ml.scores import given_list
from emx_cgen.ops.registry import ML, op


def _translated(x: Tensor, keys: list[Any], values: list[Any], default: Any, dtype: DType) -> Tensor:
    """Maps each element by its key. If a key is listed twice, its last value counts."""
    require(len(keys) == len(values), f"it has {len(keys)} keys, but {len(values)} values")
    table, positions = constant([default, *values], dtype, "values"), positions_in(x, keys)
    return compute(x.shape, lambda *i: table[index_at(positions, *i) + 1])


@op("CategoryMapper", domain=ML)
def map_categories(
    x: Tensor,
    *,
    default_int64: int,
    default_string: str,
    cats_int64s: list[int] | None = None,
    cats_strings: list[str] | None = None,
) -> Tensor:
    if x.dtype is STRING:
        return _translated(x, cats_strings or [], cats_int64s or [], default_int64, INT64)
    return _translated(converted(x, INT64), cats_int64s or [], cats_strings or [], default_string, STRING)


@op("LabelEncoder", domain=ML)
def encode_classes(x: Tensor, *, classes_strings: list[str] | None = None, **defaults: Any) -> Tensor:
    require(x.dtype is STRING or x.dtype.is_integer, f"X cannot be of type {x.dtype}")
    numbers = list(range(len(classes_strings or [])))
    return map_categories(x, cats_int64s=numbers, cats_strings=classes_strings, **defaults)


@op("LabelEncoder", since=2, domain=ML)
def encode_labels(x: Tensor, *, node: NodeContext, **attributes: Any) -> Tensor:
    (keys, key_type), (values, dtype) = given_list(attributes, "keys"), given_list(attributes, "values")
    require(key_type.kind == x.dtype.kind, f"its keys are of type {key_type}, but X is {x}")
    default = attributes["default_" + ("string" if dtype is STRING else "float" if dtype.is_float else "int64")]
    if tensor := attributes.get("default_tensor"):
        require(tensor.size == 1 and tensor.dtype.kind == dtype.kind, f"default_tensor must be one {dtype}")
        default = required_constant(tensor, "default_tensor").item()
    require(not dtype.is_integer or dtype.holds(default, default), f"the default is no {dtype}")
    require(len(keys) == len(values), f"it has {len(keys)} keys, but {len(values)} values")
    pairs = list(zip(keys, values))
    repeats = len(set(keys)) < len(keys)
    if repeats and (node.follows_practice if node.opset < 4 else node.follows_onnxruntime("a repeated key's value")):
        pairs.reverse()
    if node.opset < 4 and any(key != key for key in keys) and node.follows_onnxruntime():
        pairs = [(key, value) for key, value in pairs if key == key]
    common = x if x.dtype.bits >= key_type.bits else converted(x, key_type)
    return _translated(common, [key for key, _ in pairs], [value for _, value in pairs], default, dtype)


@op("OneHotEncoder", domain=ML)
def one_hot(x: Tensor, *, zeros: int, **attributes: Any) -> Tensor:
    categories, dtype = given_list(attributes, "cats")
    require((dtype is STRING) == (x.dtype is STRING), f"its categories are of type {dtype}, but X is {x}")
    found = positions_in(converted(x, dtype), categories)
    if not zeros:
        require_each(found, lambda position: position >= 0, "a category is unknown", Status.INVALID_VALUE)
    return compute((*x.shape, len(categories)), lambda *i: equal(found[i[:-1]], i[-1]), FLOAT32)
