"""Preparing features: scaling, encoding, and converting maps."""

from __future__ import annotations

from typing import Any

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import (
    FLOAT32,
    FLOAT64,
    INT64,
    STRING,
    DType,
    Expr,
    Status,
    Tensor,
    absolute,
    call,
    cast,
    compute,
    constant,
    equal,
    nest,
    product,
    reduce_over,
    require,
    require_equal,
    select,
    sum_over,
    to_index,
    within,
)
from emx_cgen.ir.values import MapRows, MapValue
from emx_cgen.ops.common import converted, elementwise, require_choice, require_each, require_rank, required_constant
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.control.stacks import blank
from emx_cgen.ops.lookup import index_at, numbers_of, positions_in
from emx_cgen.ops.ml.scores import as_rows, given_list, require_onnx_semantics
from emx_cgen.ops.registry import ML, op
from emx_cgen.ops.reshaping import reshaped
from emx_cgen.ops.slicing import concatenated, padded
from emx_cgen.ops.string_casts import from_text, to_text


def _real(x: Tensor) -> Tensor:
    return x if x.dtype is FLOAT64 else converted(x, FLOAT32)


def _per_feature(values: list[Any] | None, name: str, x: Tensor, dtype: DType) -> Tensor:
    if not values:
        raise InvalidModelError(f"attribute {name!r} is missing")
    if len(values) > 1:
        require_rank(x, "X", 1, -1)
        require_equal(x.shape[-1], len(values), f"the number of features and the length of {name}")
    return constant(values if len(values) > 1 else values[0], dtype, name)


@op("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: list[float] | None = None, scale: list[float] | None = None) -> Tensor:
    offsets, scales = _per_feature(offset or [0], "offset", x, FLOAT32), _per_feature(scale or [1], "scale", x, FLOAT32)
    return elementwise(lambda value, o, s: (value - o) * s, _real(x), offsets, scales, dtype=FLOAT32)


@op("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return elementwise(lambda value: (value if x.dtype.is_float else cast(value, FLOAT64)) > threshold, x)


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
        is_nan = replaced_value_float != replaced_value_float
        return call("isnan", value) if is_nan else equal(value, replaced_value_float)

    return elementwise(lambda value, new: select(is_missing(value), new, value), x, imputed)


@op("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    require_choice(norm, "norm", ["MAX", "L1", "L2"])
    require_rank(x, "X", 1, 2)
    real, features = _real(x), x.shape[-1:]

    def element(*i: Expr) -> Expr:
        row = i[:-1]
        if norm == "MAX":
            divisor = reduce_over("max", features, lambda k: real[*row, k])
        elif norm == "L1":
            divisor = sum_over(features, lambda k: absolute(real[*row, k]), real.dtype)
        else:
            divisor = call("sqrt", sum_over(features, lambda k: real[*row, k] * real[*row, k], real.dtype))
        return real[i] / select(equal(divisor, 0), 1, divisor)

    return compute(x.shape, element, FLOAT32)


@op("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Tensor, positions: Tensor) -> Tensor:
    require_rank(x, "X", 1, -1)
    rows, flat = (as_rows(x) if x.rank == 1 else x), reshaped(positions, [positions.size])
    require_each(
        flat, lambda k: within(to_index(k), x.shape[-1]), "an index is out of range", Status.INDEX_OUT_OF_RANGE
    )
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


def _translated(x: Tensor, keys: list[Any], values: list[Any], default: Any, dtype: DType) -> Tensor:
    """Of a key that is there twice, the last value counts."""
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
    require(not dtype.is_integer or dtype.limits[0] <= default <= dtype.limits[1], f"the default is no {dtype}")
    require(len(keys) == len(values), f"it has {len(keys)} keys, but {len(values)} values")
    pairs = list(zip(keys, values))
    if len(set(keys)) < len(keys) and node.follows_onnxruntime("which value a repeated key has"):
        pairs.reverse()
    if node.opset < 4 and any(key != key for key in keys) and node.follows_onnxruntime("whether a NaN key matches"):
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


@op("ZipMap", domain=ML)
def zip_map(x: Tensor, **attributes: Any) -> MapRows:
    keys, rows = given_list(attributes, "classlabels")[0], as_rows(x)
    width = require_equal(rows.shape[1], len(keys), "the numbers of columns and of keys")
    return MapRows(tuple(keys), compute((rows.shape[0], width), lambda row, column: rows[row, column]))


def _as_map(value: Any) -> MapValue:
    if not isinstance(value, MapValue):
        raise InvalidModelError(f"X is {value}, where a map is needed")
    return value


def _scattered(values: Tensor, columns: Tensor, width: Any, fill: Expr) -> Tensor:
    """A row with each value in its column, but for those whose column is out of range."""
    with nest() as n:
        out = n.tensor(values.dtype, (1, width))
        with n.loop(width) as column:
            n.store(out, (0, column), fill)
        with n.loop(values.size, "entry") as entry, n.when(within(to_index(columns[entry]), width)):
            n.store(out, (0, to_index(columns[entry])), values[entry])
    return out


@op("DictVectorizer", domain=ML)
def vectorize_map(
    x: Any, *, int64_vocabulary: list[int] | None = None, string_vocabulary: list[str] | None = None
) -> Tensor:
    keys, values = _as_map(x).keys, x.values
    vocabulary: list[Any] = (string_vocabulary if keys.dtype is STRING else int64_vocabulary) or []
    require(bool(vocabulary), f"it has no vocabulary for keys of type {keys.dtype}")
    numbers = {key: number for number, key in enumerate(dict.fromkeys(vocabulary))}
    row = _scattered(
        values,
        numbers_of(keys if keys.dtype is STRING else converted(keys, INT64), numbers),
        len(numbers),
        blank(values.dtype),
    )
    if len(numbers) == len(vocabulary):
        return row
    sources = constant([numbers[key] for key in vocabulary], INT64)
    return compute((1, len(vocabulary)), lambda _, column: row[0, index_at(sources, column)])


@op("CastMap", domain=ML)
def cast_map(x: Any, *, node: NodeContext, cast_to: str, map_form: str, max_map: int) -> Tensor:
    types = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}
    require_choice(cast_to, "cast_to", list(types))
    require_choice(map_form, "map_form", ["DENSE", "SPARSE"])
    keys, dtype = _as_map(x).keys, types[cast_to]
    require(keys.dtype.is_integer, f"the keys cannot be of type {keys.dtype}")
    if dtype is STRING:
        if x.values.dtype.is_float:
            require_onnx_semantics(node, "how many digits the text of a map's value has")
        values = to_text(x.values)
    else:
        values = from_text(x.values, dtype) if x.values.dtype is STRING else converted(x.values, dtype)
    if map_form == "SPARSE":
        require_each(keys, lambda key: key >= 0, "a key is negative", Status.INDEX_OUT_OF_RANGE)
        return _scattered(values, keys, max_map, cast("0.f", STRING) if dtype is STRING else blank(dtype))
    ranks = compute(keys.shape, lambda i: reduce_over("add", keys.shape, lambda k: keys[k] < keys[i], INT64))
    return _scattered(values, ranks, keys.size, blank(dtype))
