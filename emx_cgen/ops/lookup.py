"""Finding values in constant tables, by binary search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emx_cgen.ir import (
    INDEX,
    INT32,
    UINT8,
    UINT16,
    Array,
    DType,
    Expr,
    NestBuilder,
    Tensor,
    cast,
    constant,
    equal,
    filled,
    is_nan,
    nest,
    select,
)

MISSING = -1


def compact_table(values: Sequence[int] | Array, name: str) -> Tensor:
    """Whole numbers from 0 up, in the narrowest type that holds them."""
    most = np.max(values, initial=0)
    return constant(values, next(dtype for dtype in (UINT8, UINT16, INT32) if most <= dtype.limits[1]), name)


def index_at(table: Tensor, *index: Any) -> Expr:
    """An entry of a table of ours, which needs no range check."""
    return cast(table[index], INDEX)


class Dictionary:
    """Constant keys of one type, each with a number from 0 up. A NaN key matches every NaN."""

    def __init__(self, numbers: Mapping[Any, int], dtype: DType) -> None:
        keys = sorted(key for key in numbers if key == key)  # code points sort as their UTF-8 does
        self._for_nan = next((number for key, number in numbers.items() if key != key), None)
        self._keys = constant(keys, dtype, "keys")
        self._numbers = compact_table([numbers[key] for key in keys], "numbers")

    def find(self, n: NestBuilder, value: Expr) -> Expr:
        """The key's number, or MISSING."""
        key, count = n.let(value, "key"), self._keys.size
        found = cast(MISSING, INDEX)
        if count:
            first, span = n.variable(0, "first"), n.variable(count, "span")
            with n.repeat_while(span > 1):
                half = n.let(cast(cast(span, INT32) >> 1, INDEX), "half")
                n.assign(first, select(key < self._keys[first + half], first, first + half))
                n.assign(span, span - half)
            found = select(equal(key, self._keys[first]), index_at(self._numbers, first), MISSING)
        return n.let(found if self._for_nan is None else select(is_nan(key), self._for_nan, found), "found")


def numbers_of(x: Tensor, numbers: Mapping[Any, int]) -> Tensor:
    """Returns, for each element, the number that it is the key of, or MISSING."""
    if not numbers or x.size == 0:
        return filled(x.shape, MISSING, INT32)
    with nest() as n:
        return n.fill(n.tensor(INT32, x.shape, "numbers"), lambda *i: Dictionary(numbers, x.dtype).find(n, x[i]))


def positions_in(x: Tensor, keys: Sequence[Any]) -> Tensor:
    """Finds each element among the keys. One that is there twice gets the last place."""
    return numbers_of(x, {key: position for position, key in enumerate(keys)})
