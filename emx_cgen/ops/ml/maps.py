"""From maps to tensors, and back."""

from __future__ import annotations

from typing import Any

from emx_cgen.ir import (
    FLOAT32,
    INT64,
    STRING,
    Expr,
    Extent,
    Op,
    Status,
    Tensor,
    blank,
    cast,
    compute,
    constant,
    nest,
    reduce_over,
    require,
    require_equal,
    to_index,
    within,
)
from emx_cgen.ir.values import MapRows, MapValue
from emx_cgen.ops.broadcasting import converted
from emx_cgen.ops.common import require_choice, require_each
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.lookup import index_at, numbers_of
from emx_cgen.ops.ml.scores import as_rows, given_list, require_onnx_semantics
from emx_cgen.ops.registry import ML, op
from emx_cgen.ops.text.numbers import from_text, to_text


@op("ZipMap", domain=ML)
def zip_map(x: Tensor, **attributes: Any) -> MapRows:
    keys, rows = given_list(attributes, "classlabels")[0], as_rows(x)
    width = require_equal(rows.shape[1], len(keys), "the numbers of columns and of keys")
    return MapRows(tuple(keys), compute((rows.shape[0], width), lambda row, column: rows[row, column]))


def _scattered(values: Tensor, columns: Tensor, width: Extent, fill: Expr) -> Tensor:
    """A row with each value in its column, but for those whose column is out of range."""
    with nest() as n:
        out = n.fill(n.tensor(values.dtype, (1, width)), fill)
        with n.loop(values.size, "entry") as entry, n.when(within(to_index(columns[entry]), width)):
            n.store(out, (0, to_index(columns[entry])), values[entry])
    return out


@op("DictVectorizer", domain=ML)
def vectorize_map(
    x: MapValue, *, int64_vocabulary: list[int] | None = None, string_vocabulary: list[str] | None = None
) -> Tensor:
    keys, values = x.keys, x.values
    vocabulary: list[Any] = (string_vocabulary if keys.dtype is STRING else int64_vocabulary) or []
    require(bool(vocabulary), f"it has no vocabulary for keys of type {keys.dtype}")
    numbers = {key: number for number, key in enumerate(dict.fromkeys(vocabulary))}
    columns = numbers_of(keys if keys.dtype is STRING else converted(keys, INT64), numbers)
    row = _scattered(values, columns, len(numbers), blank(values.dtype))
    if len(numbers) == len(vocabulary):
        return row
    sources = constant([numbers[key] for key in vocabulary], INT64)
    return compute((1, len(vocabulary)), lambda _, column: row[0, index_at(sources, column)])


@op("CastMap", domain=ML)
def cast_map(x: MapValue, *, node: NodeContext, cast_to: str, map_form: str, max_map: int) -> Tensor:
    types = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}
    require_choice(cast_to, "cast_to", list(types))
    require_choice(map_form, "map_form", ["DENSE", "SPARSE"])
    keys, dtype = x.keys, types[cast_to]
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
    ranks = compute(keys.shape, lambda i: reduce_over(Op.ADD, keys.shape, lambda k: keys[k] < keys[i], INT64))
    return _scattered(values, ranks, keys.size, blank(dtype))
