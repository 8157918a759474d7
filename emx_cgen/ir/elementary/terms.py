"""Formulas made only of steps whose results IEEE 754 fixes, so that numpy and any C compiler give the same bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

import numpy as np

from emx_cgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, UINT32, UINT64, Array, DType

_CHUNK = 4096  # elements that are evaluated at once; a long formula holds hundreds of temporaries


class Primitive(Enum):
    OPERAND = auto()
    CONSTANT = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    NEG = auto()
    FABS = auto()
    SQRT = auto()
    COPYSIGN = auto()
    LESS = auto()
    EQUAL = auto()
    AND = auto()  # this and the next two serve truth values and unsigned integers alike
    OR = auto()
    NOT = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    WHERE = auto()
    CONVERT = auto()
    REINTERPRET = auto()
    LOOK_UP = auto()


_NUMPY: dict[Primitive, Callable[..., Any]] = {
    Primitive.ADD: np.add,
    Primitive.SUB: np.subtract,
    Primitive.MUL: np.multiply,
    Primitive.DIV: np.divide,
    Primitive.NEG: np.negative,
    Primitive.FABS: np.abs,
    Primitive.SQRT: np.sqrt,
    Primitive.COPYSIGN: np.copysign,
    Primitive.LESS: np.less,
    Primitive.EQUAL: np.equal,
    Primitive.AND: np.bitwise_and,
    Primitive.OR: np.bitwise_or,
    Primitive.NOT: np.invert,
    Primitive.SHIFT_LEFT: np.left_shift,
    Primitive.SHIFT_RIGHT: np.right_shift,
    Primitive.WHERE: np.where,
    Primitive.CONVERT: np.asarray,
}
_SAME_WIDTH = {FLOAT32: UINT32, FLOAT64: UINT64, UINT32: FLOAT32, UINT64: FLOAT64}


@dataclass(frozen=True, eq=False)
class Term:
    """Equal terms are one object. A Python number beside a term is rounded to the term's type."""

    step: Primitive
    dtype: DType
    args: tuple[Term, ...] = ()
    detail: Any = None  # an operand's position, a constant's bytes, or a table

    @property
    def value(self) -> Array:
        """Returns the value of a constant."""
        return np.frombuffer(self.detail, self.dtype.numpy).reshape(())

    @property
    def digits(self) -> int:
        """The significant bits of its float type."""
        return int(np.finfo(self.dtype.numpy).nmant) + 1

    @property
    def bias(self) -> int:
        """Returns the bias of the float type's exponent, which is also the largest exponent."""
        return int(np.finfo(self.dtype.numpy).maxexp) - 1

    def like(self, value: Term | float) -> Term:
        return value if isinstance(value, Term) else constant(value, self.dtype)

    def _with(self, step: Primitive, other: Term | float, dtype: DType | None = None) -> Term:
        assert self.like(other).dtype is self.dtype
        return _apply(step, dtype or self.dtype, self, self.like(other))

    def __add__(self, other: Term | float) -> Term:
        return self._with(Primitive.ADD, other)

    def __sub__(self, other: Term | float) -> Term:
        return self._with(Primitive.SUB, other)

    def __mul__(self, other: Term | float) -> Term:
        return self._with(Primitive.MUL, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self._with(Primitive.DIV, other)

    def __radd__(self, other: float) -> Term:
        return self.like(other) + self

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Term:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return _apply(Primitive.NEG, self.dtype, self)

    def __abs__(self) -> Term:
        return _apply(Primitive.FABS, self.dtype, self)

    def __lt__(self, other: Term | float) -> Term:
        return self._with(Primitive.LESS, other, BOOL)

    def __gt__(self, other: Term | float) -> Term:
        return self.like(other) < self

    def equals(self, other: Term | float) -> Term:
        return self._with(Primitive.EQUAL, other, BOOL)

    def __and__(self, other: Term | int) -> Term:
        return self._with(Primitive.AND, other)

    def __or__(self, other: Term | int) -> Term:
        return self._with(Primitive.OR, other)

    def __invert__(self) -> Term:
        return _apply(Primitive.NOT, self.dtype, self)

    def __lshift__(self, other: Term | int) -> Term:
        return self._with(Primitive.SHIFT_LEFT, other)

    def __rshift__(self, other: Term | int) -> Term:
        return self._with(Primitive.SHIFT_RIGHT, other)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value yet; use where()")


@cache
def _interned(step: Primitive, dtype: DType, args: tuple[Term, ...], detail: Any) -> Term:
    return Term(step, dtype, args, detail)


def operand(position: int, dtype: DType) -> Term:
    return _interned(Primitive.OPERAND, dtype, (), position)


def constant(value: float | Array, dtype: DType) -> Term:
    return _interned(Primitive.CONSTANT, dtype, (), np.array(value, dtype.numpy).tobytes())


def _apply(step: Primitive, dtype: DType, *args: Term, detail: Any = None) -> Term:
    term = _interned(step, dtype, args, detail)
    if all(arg.step is Primitive.CONSTANT for arg in args):
        return constant(_computed(term, [arg.value for arg in args]), dtype)
    return term


def where(condition: Term, then: Term | float, otherwise: Term | float) -> Term:
    """One side must be a term. Both may be computed."""
    typed = then if isinstance(then, Term) else otherwise
    assert isinstance(typed, Term)
    return _apply(Primitive.WHERE, typed.dtype, condition, typed.like(then), typed.like(otherwise))


def square_root(x: Term) -> Term:
    return _apply(Primitive.SQRT, x.dtype, x)


def with_sign(magnitude: Term | float, sign: Term) -> Term:
    return _apply(Primitive.COPYSIGN, sign.dtype, sign.like(magnitude), sign)


def converted(x: Term, dtype: DType) -> Term:
    """Converts the term to a float type."""
    return x if x.dtype is dtype else _apply(Primitive.CONVERT, dtype, x)


def reinterpreted(x: Term) -> Term:
    """A float's bits as an unsigned integer, or the reverse."""
    return _apply(Primitive.REINTERPRET, _SAME_WIDTH[x.dtype], x)


def looked_up(words: tuple[int, ...], position: Term) -> Term:
    """Reads an entry from a table of 32-bit words.

    The position must be inside it for every operand, even on an untaken side.
    """
    return _apply(Primitive.LOOK_UP, position.dtype, position, detail=words)


@cache
def steps_of(result: Term) -> tuple[Term, ...]:
    """Lists each term once, after its operands."""
    done: dict[Term, None] = {}
    pending = [result]
    while pending:
        if missing := [arg for arg in pending[-1].args if arg not in done]:
            pending += reversed(missing)
        else:
            done[pending.pop()] = None
    return tuple(done)


def _computed(term: Term, args: Sequence[Array]) -> Array:
    if term.step is Primitive.CONSTANT:
        return term.value
    if term.step is Primitive.REINTERPRET:
        return args[0].view(term.dtype.numpy)
    if term.step is Primitive.LOOK_UP:
        return np.asarray(np.array(term.detail, term.dtype.numpy)[args[0]])
    return np.asarray(_NUMPY[term.step](*args)).astype(term.dtype.numpy, copy=False)


@np.errstate(all="ignore")
def evaluate(result: Term, operands: Sequence[Array]) -> Array:
    """The operands broadcast."""
    shaped = np.broadcast_arrays(*operands)
    rows, out = [array.ravel() for array in shaped], np.empty(shaped[0].size, result.dtype.numpy)
    for start in range(0, out.size, _CHUNK):
        chunk, values = slice(start, start + _CHUNK), dict[Term, Array]()
        for term in steps_of(result):
            if term.step is Primitive.OPERAND:
                values[term] = rows[term.detail][chunk].astype(term.dtype.numpy, copy=False)
            else:
                values[term] = _computed(term, [values[arg] for arg in term.args])
        out[chunk] = values[result]
    return out.reshape(shaped[0].shape)
