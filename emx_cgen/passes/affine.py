"""Real numbers as weighted sums of integers, and those sums in fixed point.

A quantiser computes clamp(round(v), lo, hi) + z. Where v comes from integers x_i by constant factors and sums, it is

    v = b + sum(w_i * x_i),    with |x_i| <= r_i,

and the weights w_i and the offset b are known at compile time, for each channel. Choose a shift s, and let
W_i = round(w_i * 2^s) and B = round((b + z + 1/2) * 2^s). Then

    (B + sum(W_i * x_i)) >> s

is floor(v + z + 1/2 + e), which is v rounded, plus z. Each W_i is off by at most 1/2, so |e| <= sum(r_i) * 2^-(s + 1),
plus the rounding of B. The result is right unless v lies within |e| of a tie, and is then one step off.

A larger s makes e smaller, so s is the largest that overflows nothing. Each |W_i| must stay under 2^31, which gives
s <= 30 - floor(log2(max |w_i|)). The sum must stay within 2^61, which gives s <= 61 - ceil(log2(max |v + z|)).

If a small s makes every w_i * 2^s and b * 2^s whole, then e is 0, and ties are real and common: an average of four is
such a case. They must go to the even code, as they do in floats. With T = v * 2^s, that is

    (T + 2^(s - 1) - 1 + ((T >> s) & 1)) >> s,

since the addend falls just short of a half if floor(v) is even, and reaches it if floor(v) is odd. Then z is added.

`Affine.error` bounds how far v may be from what the model's floats give. A factor scales it, and a sum adds the two.
Clipping commutes with a factor but not with a sum, so a clipped value is first rounded to one new integer (`single`).

Under --updatable, s is read from the weights, and one form must serve all scales. Each x_i is first shifted up by a
k_i that its range allows, and W_i down by as much. Then s is at least 32 for any w_i under 2^(k_i - 1), so the result
comes from the sum's high word alone. Ties go up. A product also gets a plain form, without k_i and without bounds
of its own, which the file selects if it serves. It nearly always does, and loops/unswitching.py makes the choice free.
A sum of a few bytes needs none of this, as one s serves all but the most extreme scales.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from emx_cgen.ir import rewrite
from emx_cgen.ir.build import compute, learned, may_use_values, region
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT64, INT32, INT64, Array, DType
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Helper, Scalar, Span, as_expr, const
from emx_cgen.ir.graph import Map
from emx_cgen.ir.index import product
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import reads_only_constants
from emx_cgen.ir.scalar import cast, clamp, maximum, minimum, not_equal, select
from emx_cgen.ir.scalar_table import log2

ZERO, ONE = const(0, FLOAT64), const(1, FLOAT64)
_OFFSET_BITS = 18  # after the point; an offset table takes 64 bits an entry where 32 would leave fewer
_BYTE_SHIFT = 24  # it serves weights under 128, and errs by no more than float32 does
_MOST_LIFT = 16  # the largest k_i
_TIE_BITS = 16  # with weights this short, exact ties are common enough to round them as the floats would


class NotAffineError(Exception):
    """The expression stays in floating point."""


@dataclass(frozen=True)
class Affine:
    """The sum of `offset` and each integer times its weight, clipped to lo and hi, to within `error`.

    Weights and the offset are float64 expressions that are known at compile time, for each element of the result.
    """

    terms: dict[Expr, Expr] = field(default_factory=dict)
    offset: Expr = ZERO
    error: float = 0.0
    lo: float = -math.inf
    hi: float = math.inf

    @property
    def is_clipped(self) -> bool:
        return (self.lo, self.hi) != (-math.inf, math.inf)

    def plus(self, other: Affine) -> Affine:
        assert not self.is_clipped and not other.is_clipped
        terms = {atom: self.terms.get(atom, ZERO) + other.terms.get(atom, ZERO) for atom in self.terms | other.terms}
        return Affine(terms, self.offset + other.offset, self.error + other.error)


class FixedPoint:
    """What is known at compile time about one node's expression, and the integer arithmetic that follows from it."""

    def __init__(self, node: Map | Contraction) -> None:
        self._extents = {axis: n for axis, n in zip(node.axes, node.out.shape) if isinstance(n, int) and n > 1}
        self._values: dict[Expr, Array] = {}
        self._magnitudes: dict[Expr, float] = {}
        if isinstance(node, Contraction) and node.accumulator.is_integer and node.x.dtype.bits <= 8:
            weights = constant_value(node.w) if may_use_values() else np.array(node.w.dtype.limits[0] or 255)
            largest = 2**node.w.dtype.bits if weights is None else np.abs(weights.astype(float)).max(initial=0)
            self._magnitudes[node.total] = min(as_expr(product(node.depth)).hi * 255 * largest, 2**31)

    def is_known(self, expr: Expr) -> bool:
        return reads_only_constants(expr) and expr.variables <= self._extents.keys() and not expr.contains(Op.HELPER)

    def number(self, expr: Expr) -> float | None:
        """Its value, if that is one for the whole node. Under --updatable, the C must not hold it as a literal."""
        if expr.is_const:
            return float(expr.value)
        return float(self.values(expr)) if not (may_use_values() or expr.variables) and self.is_known(expr) else None

    def values(self, known: Expr) -> Array:
        """Returns the values, with one dimension for each axis that it depends on."""
        if known not in self._values:
            self._values[known] = self._evaluate(known)
        return self._values[known]

    def _evaluate(self, known: Expr) -> Array:
        axes = self._axes_of(known)
        with region():
            shape = [self._extents[axis] for axis in axes]
            found = constant_value(compute(shape, lambda *i: rewrite.replace(known, dict(zip(axes, i))), FLOAT64))
        if found is None or not np.isfinite(found).all():
            raise NotAffineError
        return found

    def _axes_of(self, known: Expr) -> list[Expr]:
        return [axis for axis in self._extents if axis in known.variables]

    def largest(self, known: Expr) -> float:
        return float(np.abs(self.values(known)).max())

    def _reach(self, atom: Expr) -> float:
        return self._magnitudes.get(atom, max(-atom.lo, atom.hi))

    def magnitude(self, value: Affine) -> float:
        """The most that it can be, before clipping."""
        parts = (self.largest(weight) * self._reach(atom) for atom, weight in value.terms.items())
        return sum(parts, self.largest(value.offset))

    def scaled(self, value: Affine, factor: Scalar) -> Affine:
        factor = cast(factor, FLOAT64)
        number = self.number(factor) if value.is_clipped else 1
        if not number:
            value, number = self.single(value), 1
        lo, hi = sorted(bound * number for bound in (value.lo, value.hi))
        terms = {atom: weight * factor for atom, weight in value.terms.items()}
        offset = ZERO if value.offset == 0 else value.offset * factor
        return Affine(terms, offset, value.error and value.error * self.largest(factor), lo, hi)

    def as_float(self, value: Affine, dtype: DType) -> Affine:
        """Accounts for what a float of this type does to the value, where that is more than noise relative to it.

        It overflows, it underflows, and a large offset rounds away the rest even if it is later taken off again.
        """
        limits = np.finfo(dtype.numpy)
        if min(self.magnitude(value), max(-value.lo, value.hi)) > float(limits.max):
            raise NotAffineError
        error = self.largest(value.offset) * float(limits.eps) / 2
        sizes = [np.abs(self.values(weight)) for weight in value.terms.values()]
        if any(((size > 0) & (size < limits.tiny)).any() for size in sizes):
            error += float(limits.smallest_subnormal)
        return replace(value, error=value.error + error)

    def single(self, value: Affine, bits: int = 24) -> Affine:
        """Returns the form as one integer of at most so many bits, times a number, with no offset and no clipping."""
        if len(value.terms) == 1 and value.offset == 0 and not value.is_clipped:
            ((atom, weight),) = value.terms.items()
            if self.number(weight) is not None and self._reach(atom) <= 2**bits:
                return value
        most = min(self.magnitude(value), max(-value.lo, value.hi)) or 1.0
        unit = 2.0 ** (math.ceil(log2(most)) - bits)
        atom, error = self.rounded(self.scaled(value, learned_number(1 / unit)), -(2**bits), 2**bits)
        return Affine({atom: learned_number(unit)}, error=(error + 0.5) * unit)

    def rounded(self, value: Affine, lo: int, hi: int, zero: int = 0) -> tuple[Expr, float]:
        """`round_clamp(value, lo, hi) + zero` as an int32, and a bound on the error before the rounding."""
        if not may_use_values():
            return self._rounded_from_tables(value, lo, hi, zero)
        lo, hi = (round(min(max(bound, lo), hi)) + zero for bound in (value.lo, value.hi))
        value = self._without_constants(value)
        weights = {atom: self.values(weight) for atom, weight in value.terms.items()}
        offset, most = self.values(value.offset), self.magnitude(value) + abs(zero) + 1
        steepest = max((np.abs(values).max() for values in weights.values()), default=0)
        shift = min(30 - math.floor(log2(steepest * (1 + 2**-30) or 1)), 61 - math.ceil(log2(most)))
        if shift < 1:
            raise NotAffineError
        exact = (n for n in range(min(shift, _TIE_BITS)) if _are_whole(2.0**n, offset, *weights.values()))
        is_exact = (short := next(exact, None)) is not None
        shift = shift if short is None else short
        work = INT32 if most * 2**shift < 2**31 else INT64
        start = self._offset(value.offset, offset + (0 if is_exact else zero + 0.5), shift, work)
        terms = {
            atom: self._table(value.terms[atom], values * 2.0**shift, INT32, "multipliers")
            for atom, values in weights.items()
        }
        total = start
        for atom, multiplier in terms.items():
            total = cast(atom, work) * cast(multiplier, work) + total
        if is_exact and shift:
            total = total + ((total >> shift) & 1) + (2 ** (shift - 1) - 1)
        result = cast(total >> shift, INT32 if most < 2**31 else INT64)
        if not is_exact and work is INT64 and result.dtype is INT32 and terms:
            result = _requantized(terms, start, shift, result.span)
        result += zero if is_exact else 0
        error = 0 if is_exact else sum(map(self._reach, weights)) * 2.0 ** -(shift + 1) + 2.0**-_OFFSET_BITS
        return cast(clamp(result, lo, hi), INT32), value.error + error

    def _rounded_from_tables(self, clipped: Affine, lo: int, hi: int, zero: int) -> tuple[Expr, float]:
        """The same, with every number but `lo + zero` and `hi + zero` read from the weights."""
        least, most = (round(min(max(bound, lo), hi)) + zero for bound in (clipped.lo, clipped.hi))
        value = self._without_constants(clipped)
        offset = self.values(value.offset) + zero + 0.5
        lifts = {atom: min(max(31 - int(self._reach(atom)).bit_length(), 0), _MOST_LIFT) for atom in value.terms}
        widest = 61 - math.ceil(log2(self.magnitude(value) + abs(zero) + 1))

        def shift_for(lifts: dict[Expr, int]) -> int:
            steepest = max((self.largest(weight) / 2 ** lifts[atom] for atom, weight in value.terms.items()), default=0)
            return min(30 - math.floor(log2(steepest * (1 + 2**-30) or 1)), widest)

        unlifted = dict.fromkeys(lifts, 0)
        is_of_bytes = len(lifts) <= 4 and all(127 <= self._reach(atom) <= 255 for atom in lifts)
        is_short = is_of_bytes and shift_for(unlifted) >= _BYTE_SHIFT and np.abs(offset).max() < 2**15 - 1
        has_two_forms = bool(self._magnitudes) and lifts.keys() == self._magnitudes.keys()
        is_plain = has_two_forms and (least, most) == (lo + zero, hi + zero) and shift_for(unlifted) >= 32
        used = unlifted if is_plain or is_short else lifts
        shift = _BYTE_SHIFT if is_short else shift_for(used)
        if not lifts or (shift < 32 and not is_short):
            raise NotAffineError
        rounding = learned([shift - 32, least, most, is_plain], INT32, "rounding")
        rounding.role = rounding.name
        multipliers = {
            atom: self._table(weight, self.values(weight) * 2.0 ** (shift - used[atom]), INT32, "multipliers")
            for atom, weight in value.terms.items()
        }

        def bounded(result: Expr) -> Expr:
            result = maximum(result, rounding[1]) if clipped.lo > -math.inf else result
            result = minimum(result, rounding[2]) if clipped.hi < math.inf else result
            return clamp(result, lo + zero, hi + zero)

        def from_high_word(lifts: dict[Expr, int]) -> Expr:
            terms = {cast(atom, INT32) * 2 ** lifts[atom]: multiplier for atom, multiplier in multipliers.items()}
            return _requantized(terms, offsets, rounding[0], INT32.limits, "emx_requantize_high")

        if is_short:
            offsets = cast(self._table(value.offset, offset * 2.0**16, INT32, "offsets"), INT64) * 2 ** (shift - 16)
            result = bounded(_requantized(multipliers, offsets, shift, INT32.limits))
        else:
            offsets = self._table(value.offset, offset * 2.0**shift, INT64, "offsets")
            result = bounded(from_high_word(lifts))
        if has_two_forms:
            result = select(not_equal(rounding[3], 0), clamp(from_high_word(unlifted), lo + zero, hi + zero), result)
        error = sum(self._reach(atom) * 2.0 ** (lift - shift - 1) for atom, lift in used.items())
        return result, value.error + error + 2.0**-17

    def _without_constants(self, value: Affine) -> Affine:
        """Zero points and integer biases move into the offset."""
        result = Affine(offset=value.offset)
        for atom, weight in value.terms.items():
            offset = ZERO
            while atom.op in (Op.ADD, Op.SUB) and self.is_known(atom.args[1]):
                addend = cast(atom.args[1], FLOAT64) * (1 if atom.op is Op.ADD else -1)
                if atom.dtype is not INT32 or self._reach(atom.args[0]) + self.largest(addend) >= 2**31:
                    break  # it may wrap
                atom, offset = atom.args[0], offset + addend * weight
            result = result.plus(Affine({atom: weight}, offset))
        return replace(result, error=value.error)

    def _offset(self, known: Expr, values: Array, shift: int, work: DType) -> Expr:
        spare = max(math.ceil(log2(np.abs(values).max() + 1)) + shift - 30, 0)
        if np.ptp(values) == 0 or shift - spare < _OFFSET_BITS or work is INT32:
            return self._table(known, values * 2.0**shift, work, "offsets")
        return cast(self._table(known, values * 2.0 ** (shift - spare), INT32, "offsets"), work) * int(2**spare)

    def _table(self, known: Expr, values: Array, dtype: DType, name: str) -> Expr:
        whole = np.rint(values).astype(dtype.numpy)
        if may_use_values() and np.ptp(values) == 0:
            return const(whole.flat[0], dtype)
        table = learned(whole, dtype, name)
        table.role = name
        return table[self._axes_of(known)]


def learned_number(value: float) -> Expr:
    """A number that follows from the scales."""
    return learned(value, FLOAT64)[()]


def _requantized(
    terms: dict[Expr, Expr], offset: Expr, shift: Scalar, span: Span, name: str = "emx_requantize"
) -> Expr:
    """(offset + the sum of each integer times its multiplier) >> shift, as calls that name their parts."""
    *others, (last, last_multiplier) = terms.items()
    labels = "multiplier", "offset"
    for atom, multiplier in others:
        offset = Helper.of("emx_multiply_add", (atom, multiplier, offset), INT64, labels=labels, is_cheap=True)
    operands = last, last_multiplier, offset, cast(shift, INT32)
    return Helper.of(name, operands, INT32, span, (*labels, "shift"), is_cheap=True)


def _are_whole(factor: float, *arrays: Array) -> bool:
    return all(np.array_equal(values * factor, np.rint(values * factor)) for values in arrays)
