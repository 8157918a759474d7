"""Scalar expressions. They are immutable and interned, so two equal expressions are one object."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from emx_cgen.ir.dtypes import BOOL, FLOAT32, INDEX, STRING, DType
from emx_cgen.limits import WIDE_INDEX_LIMIT

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()
_NO_VARIABLES: frozenset[Expr] = frozenset()
_MOST_DESCRIBED = 60  # the weight


def next_serial() -> int:
    """Creation order, which sorts variables and tensors the same way in every run."""
    return next(_serials)


@dataclass(eq=False)
class Variable:
    """What is known of a variable beyond its type and range."""

    name: str
    role: str  # "local" (a loop index or temporary), "dim" (a model input's), or "extent" (set while running)
    below: Extent | None = None  # a loop index stays under this
    capacity: Extent | None = None  # the most a run-time extent may be, in terms of dims; a dim's stated bound
    counted: bool = False  # a run-time extent that counts data, as NonZero's does
    is_data: bool = False  # it merely names a value read from data, and so counts as a read
    joint: tuple[tuple[Expr, ...], Extent] | None = None  # extents whose product has a tighter capacity
    definition: Expr | None = None  # of a derived extent, which `named` makes
    written_weight: int = 1  # its weight, with every definition written out
    derived: dict[Expr, Expr] = field(default_factory=dict)  # the derived extents whose newest operand it is
    samples: dict[int, int] = field(default_factory=dict)  # a derived extent's typical values, once they are known
    serial: int = field(default_factory=next_serial)


class Expr:
    """One operation on `args`.

    `op` is a function of the scalar table or one of: "const" and "var"; "load" and "address" (of the tensor in
    `attr`); "sum" and "product" (index polynomials); "cast", "bitcast", "select", "guard", "reduce"; "helper"
    (the C function named in `attr`); and for vectors "splat" and "lane".

    `==` asks whether two expressions are the same one; `equal()` builds a comparison.
    """

    __slots__ = ("__weakref__", "_key", "args", "attr", "dtype", "free", "hi", "lo", "op", "reads", "weight")
    __array_ufunc__ = None  # a numpy scalar on the left defers to the reflected operators

    op: str
    args: tuple[Expr, ...]
    dtype: DType
    attr: Any
    lo: float
    hi: float
    free: frozenset[Expr]  # the variables it depends on
    reads: bool  # whether it touches a tensor
    weight: int  # its size, written out as a tree
    _key: tuple[Any, ...] | None

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    @property
    def value(self) -> Any:
        """The Python value of a constant."""
        return self.attr

    @property
    def variables(self) -> frozenset[Expr]:
        return frozenset((self,)) if self.op == "var" else self.free

    @property
    def definition(self) -> Expr:
        """What a derived extent stands for. Any other expression stands for itself."""
        return self if self.op != "var" or self.attr.definition is None else self.attr.definition

    @property
    def combiner(self) -> str:
        """The function with which a reduction combines its terms; empty for any other expression."""
        return str(self.attr[0]) if self.op == "reduce" else ""

    @property
    def loops(self) -> dict[Expr, Expr]:
        """The extent of each of a reduction's indices, outermost first."""
        return dict(zip(self.attr[1], self.args[1:]))

    @property
    def key(self) -> tuple[Any, ...]:
        """A total order that does not depend on addresses or hashes."""
        if self._key is None:
            detail = self.attr[0] if self.op == "reduce" else getattr(self.attr, "serial", self.attr)
            label = f"{detail:020}" if self.op in ("var", "load", "address") else repr(detail)
            self._key = (self.op != "var", self.op, label, self.dtype.name, *(arg.key for arg in self.args))
        return self._key

    def contains(self, *ops: str) -> bool:
        return any(inner.op in ops for inner in walk(self))

    def __repr__(self) -> str:
        return describe(self)

    def __eq__(self, other: object) -> bool:
        return self is other or (self.op == "const" and isinstance(other, int | float) and self.attr == other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        if not self.is_const:
            raise TypeError(f"{self} is not known until run time")
        return bool(self.attr)

    def __add__(self, other: Scalar) -> Expr:
        return scalar.call("add", self, other)

    def __radd__(self, other: Scalar) -> Expr:
        return scalar.call("add", other, self)

    def __sub__(self, other: Scalar) -> Expr:
        return scalar.call("sub", self, other)

    def __rsub__(self, other: Scalar) -> Expr:
        return scalar.call("sub", other, self)

    def __mul__(self, other: Scalar) -> Expr:
        return scalar.call("mul", self, other)

    def __rmul__(self, other: Scalar) -> Expr:
        return scalar.call("mul", other, self)

    def __truediv__(self, other: Scalar) -> Expr:
        return scalar.call("div", self, other)

    def __rtruediv__(self, other: Scalar) -> Expr:
        return scalar.call("div", other, self)

    def __floordiv__(self, other: Extent) -> Expr:
        return scalar.call("floordiv", self, other)

    def __rfloordiv__(self, other: Extent) -> Expr:
        return scalar.call("floordiv", other, self)

    def __mod__(self, other: Extent) -> Expr:
        return scalar.call("floormod", self, other)

    def __rmod__(self, other: Extent) -> Expr:
        return scalar.call("floormod", other, self)

    def __neg__(self) -> Expr:
        return scalar.call("neg", self)

    def __lt__(self, other: Scalar) -> Expr:
        return scalar.call("less", self, other)

    def __le__(self, other: Scalar) -> Expr:
        return scalar.call("less_equal", self, other)

    def __gt__(self, other: Scalar) -> Expr:
        return scalar.call("less", other, self)

    def __ge__(self, other: Scalar) -> Expr:
        return scalar.call("less_equal", other, self)

    def __and__(self, other: Scalar) -> Expr:
        return scalar.call("and" if self.dtype is BOOL else "bit_and", self, other)

    def __or__(self, other: Scalar) -> Expr:
        return scalar.call("or" if self.dtype is BOOL else "bit_or", self, other)

    def __xor__(self, other: Scalar) -> Expr:
        return scalar.call("not_equal" if self.dtype is BOOL else "bit_xor", self, other)

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Expr:
        return scalar.call("not" if self.dtype is BOOL else "bit_not", self)

    def __lshift__(self, other: Scalar) -> Expr:
        return scalar.call("shift_left", self, other)

    def __rshift__(self, other: Scalar) -> Expr:
        return scalar.call("shift_right", self, other)


Extent = int | Expr
Scalar = Expr | int | float | bool | str
Shape = tuple[Extent, ...]
Index = tuple[Expr, ...]


def make(
    op: str, args: tuple[Expr, ...], dtype: DType, attr: Any = None, span: tuple[float, float] | None = None
) -> Expr:
    """The expression exactly as given. The constructors in `scalar` simplify; prefer those."""
    # repr tells -0.0 from 0.0, and makes NaN equal to itself.
    identity = (op, args, dtype, repr(attr) if op == "const" else attr)
    if (found := _interned.get(identity)) is not None:
        return found
    new = Expr()
    new.op, new.args, new.dtype, new.attr, new._key = op, args, dtype, attr, None
    new.lo, new.hi = span or dtype.limits
    free, reads, weight = _NO_VARIABLES, op in ("load", "address") or (op == "var" and attr.is_data), 1
    for arg in args:
        inner = arg.variables
        free = free | inner if free else inner
        reads |= arg.reads
        weight += arg.weight
    new.free = free.difference(attr[1]) if op == "reduce" else free
    new.reads, new.weight = reads, weight
    _interned[identity] = new
    return new


def is_of_extents(expr: Expr) -> bool:
    """Whether it rests on dims or run-time extents, and on nothing else."""
    return bool(expr.variables) and not expr.reads and all(inner.attr.role != "local" for inner in expr.variables)


def named(expr: Expr) -> Expr:
    """A variable that stands for arithmetic on extents: a derived extent. Any other expression comes back as it is.

    The C computes it once, so each layer of a chain adds a line, where its extent would repeat all those before it.
    It is a dim if its operands are. Equal definitions get the same variable.
    """
    if expr.dtype is not INDEX or not expr.args or not is_of_extents(expr):
        return expr
    operands = [inner.attr for inner in expr.free]
    known: dict[Expr, Expr] = max(operands, key=lambda operand: operand.serial).derived
    if expr not in known:
        if expr.contains("reduce", "helper"):
            return expr
        lo, hi = (min(max(end, -WIDE_INDEX_LIMIT), WIDE_INDEX_LIMIT) for end in (expr.lo, expr.hi))
        names = {operand.name if operand.definition is not None else f"from_{operand.name}" for operand in operands}
        facts = Variable(names.pop() if len(names) == 1 else "derived", "dim", definition=expr)
        facts.written_weight = min(written_weight(expr), WIDE_INDEX_LIMIT)
        if any(operand.role != "dim" for operand in operands):
            facts.role, facts.counted = "extent", any(operand.counted for operand in operands)
        elif all(operand.capacity is not None for operand in operands):
            facts.capacity = int(hi)
        known[expr] = make("var", (), INDEX, facts, (lo, hi))
    return known[expr]


def written_weight(expr: Expr) -> int:
    if not any(inner.attr.definition is not None for inner in expr.variables):
        return expr.weight
    weights: dict[Expr, int] = {}
    for inner in walk(expr):
        weights[inner] = inner.attr.written_weight if inner.op == "var" else 1 + sum(weights[a] for a in inner.args)
    return weights[expr]


def derived_in(exprs: Iterable[Expr], skip: Callable[[Expr], bool] = lambda derived: False) -> list[Expr]:
    """The derived extents that the expressions rest on, operands first. The search ends at those to `skip`."""
    found: set[Expr] = set()
    pending = [inner for expr in exprs for inner in expr.variables]
    while pending:
        inner = pending.pop()
        if inner.definition is not inner and inner not in found and not skip(inner):
            found.add(inner)
            pending += inner.definition.variables
    return sorted(found, key=lambda derived: derived.attr.serial)


def const(value: Any, dtype: DType | None = None) -> Expr:
    """A constant, rounded to `dtype`. Without one, an int is an index and a float is a float32."""
    if type(value) is int and dtype in (None, INDEX):
        return _index_const(value)
    if dtype is None:
        kinds = ((bool | np.bool_, BOOL), (int | np.integer, INDEX), (str, STRING))
        dtype = next((found for kind, found in kinds if isinstance(value, kind)), FLOAT32)
    if dtype is STRING:
        return make("const", (), dtype, str(value))
    if dtype.is_float:
        with np.errstate(all="ignore"):
            value = float(dtype.numpy.type(value))
        span = (value, value) if math.isfinite(value) else None
        if 0 < abs(value) < np.finfo(dtype.wide.numpy).smallest_normal:  # some processors take it for 0
            span = min(value, 0), max(value, 0)
        return make("const", (), dtype, value, span)
    if dtype is not BOOL and (value != int(value) or not dtype.holds(int(value), int(value))):
        raise TypeError(f"{value!r} is not a value of {dtype}")
    value = bool(value) if dtype is BOOL else int(value)
    return make("const", (), dtype, value, (value, value))


@lru_cache(maxsize=4096)
def _index_const(value: int) -> Expr:
    return make("const", (), INDEX, value, (value, value))


def as_expr(value: Scalar, dtype: DType | None = None) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


def blank(dtype: DType) -> Expr:
    return const(dtype.blank, dtype)


def as_extent(value: Extent) -> Extent:
    """A plain int wherever the value is known."""
    if isinstance(value, Expr):
        return int(value.attr) if value.is_const else value
    return int(value)


def variable(name: str, dtype: DType = INDEX, span: tuple[float, float] | None = None) -> Expr:
    return make("var", (), dtype, Variable(name, "local"), span)


def loop_index(name: str, extent: Extent) -> Expr:
    """A variable that runs from 0 up to `extent`."""
    bound = as_expr(extent)
    # An extent that rests on other local variables changes under substitution, so only its range is kept.
    stable = not bound.reads and all(inner.attr.role != "local" for inner in bound.variables)
    return make("var", (), INDEX, Variable(name, "local", extent if stable else None), (0, max(bound.hi - 1, 0)))


def walk(*roots: Expr, only_reads: bool = False) -> Iterator[Expr]:
    """Each distinct subexpression once, operands first. `only_reads` leaves out those that touch no tensor."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen and (expr.reads or not only_reads):
            seen.add(expr)
            if expr.args:
                stack.append((expr, True))
                stack += [(arg, False) for arg in reversed(expr.args)]
            else:
                yield expr


def describe(expr: Extent | str) -> str:
    """For messages and comments; the C printer has its own rules."""
    if not isinstance(expr, Expr):
        return str(expr)
    if expr.weight > _MOST_DESCRIBED or written_weight(expr) > _MOST_DESCRIBED:
        return "..."
    expr = expr.definition
    if expr.op in ("const", "var"):
        return str(expr.attr if expr.is_const else expr.attr.name)
    parts = [describe(arg) for arg in expr.args]
    if expr.op == "sum":
        offset, factors = expr.attr
        terms = [part if factor == 1 else f"{factor}*{part}" for factor, part in zip(factors, parts)]
        text = " + ".join([*terms, str(offset)] if offset else terms).replace("+ -", "- ")
        return f"({text})" if " " in text else text
    if expr.op in ("product", "floordiv"):
        return "*".join(parts) if expr.op == "product" else f"({parts[0]} / {parts[1]})"
    if expr.op == "load":
        return f"{expr.attr.name}[{', '.join(parts)}]"
    return f"{expr.dtype if expr.op == 'cast' else expr.op}({', '.join(parts)})"


from emx_cgen.ir import scalar  # noqa: E402  (the operators above need it, and it needs Expr)
