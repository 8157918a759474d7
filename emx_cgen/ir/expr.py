"""Scalar expressions. They are immutable and interned, so two equal expressions are one object."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np

from emx_cgen.ir.dtypes import BOOL, FLOAT32, INDEX, STRING, DType
from emx_cgen.ir.operations import Op
from emx_cgen.limits import WIDE_INDEX_LIMIT

Span = tuple[float, float]  # the least and the greatest value

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()
_NO_VARIABLES: frozenset[Var] = frozenset()
_BITS = {op: 1 << position for position, op in enumerate(Op)}
_MOST_DESCRIBED = 60  # operations
_call: Callable[..., Expr]


def use_for_operators(call: Callable[..., Expr]) -> None:
    """Sets what `a + b` and the like build with. The simplifier rests on this module, so it is handed in."""
    global _call
    _call = call


@lru_cache
def _mask(ops: tuple[Op, ...]) -> int:
    return sum(_BITS[op] for op in set(ops))


def next_serial() -> int:
    """Creation order, which sorts variables and tensors the same way in every run."""
    return next(_serials)


class Expr:
    """One operation on `args`. An operation that needs more than its operands has a subclass.

    `==` asks whether two expressions are the same one; `equal()` builds a comparison.
    """

    __slots__ = (
        "__weakref__",
        "_key",
        "args",
        "dtype",
        "free",
        "hi",
        "inner_loads",
        "lo",
        "op",
        "ops",
        "reads",
        "tree_size",
    )
    __match_args__: ClassVar[tuple[str, ...]] = ("op", "args")
    __array_ufunc__ = None  # a numpy scalar on the left defers to the reflected operators
    _details: ClassVar[tuple[str, ...]] = ()  # the fields of a subclass
    is_const: ClassVar[bool] = False

    op: Op
    args: tuple[Expr, ...]
    dtype: DType
    lo: float
    hi: float
    free: frozenset[Var]  # the variables that its operands depend on
    reads: bool  # whether it touches a tensor
    ops: int  # a bit for each operation in it
    tree_size: int  # the operations that it has when it is written out as a tree
    inner_loads: list[Any] | None  # the cache of `loads_in`
    _key: tuple[object, ...] | None

    @classmethod
    def _intern(cls, op: Op, args: tuple[Expr, ...], dtype: DType, span: Span | None, *details: Hashable) -> Self:
        identity = (op, args, dtype, *details)
        if isinstance(found := _interned.get(identity), cls):
            return found
        new = _interned[identity] = object.__new__(cls)
        for name, detail in zip(cls._details, details):
            setattr(new, name, detail)
        new._set_up(op, args, dtype, span)
        return new

    def _set_up(self, op: Op, args: tuple[Expr, ...], dtype: DType, span: Span | None) -> None:
        self.op, self.args, self.dtype, self._key, self.inner_loads = op, args, dtype, None, None
        self.lo, self.hi = span or dtype.limits
        free, reads, size, ops = _NO_VARIABLES, False, 1, _BITS[op]
        for arg in args:
            if inner := arg.variables:
                free = free | inner if free else inner
            reads |= arg.reads
            size += arg.tree_size
            ops |= arg.ops
        self.free, self.reads, self.tree_size, self.ops = free, reads, size, ops

    def with_args(self, args: Sequence[Expr], dtype: DType | None = None, span: Span | None = None) -> Self:
        """The same operation on other operands, exactly as given. `rewrite.rebuild` also simplifies."""
        if not self.args:
            return self
        details = (getattr(self, name) for name in self._details)
        return self._intern(self.op, tuple(args), dtype or self.dtype, span, *details)

    @property
    def span(self) -> Span:
        return self.lo, self.hi

    @property
    def value(self) -> Any:
        """The Python value of a constant: a bool, an int, a float or a str, as `dtype` says."""
        raise TypeError(f"{self} is not known until run time")

    @property
    def variables(self) -> frozenset[Var]:
        return self.free

    @property
    def definition(self) -> Expr:
        """What a derived extent stands for. Any other expression stands for itself."""
        return self

    @property
    def key(self) -> tuple[object, ...]:
        """A total order that does not depend on addresses or hashes."""
        if self._key is None:
            operands = (arg.key for arg in self.args)
            self._key = (type(self) not in (Var, Derived), self.op, self._sort_label(), self.dtype.name, *operands)
        return self._key

    def _sort_label(self) -> str:
        return repr(tuple(getattr(self, name) for name in self._details))

    def contains(self, *ops: Op) -> bool:
        return bool(self.ops & _mask(ops))

    def _described(self, operands: list[str]) -> str:
        if self.op is Op.PRODUCT:
            return "*".join(operands)
        if self.op is Op.FLOORDIV:
            return f"({operands[0]} / {operands[1]})"
        return f"{self.dtype if self.op is Op.CAST else self.op}({', '.join(operands)})"

    def __repr__(self) -> str:
        return describe(self)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is Const and isinstance(other, int | float) and self.value == other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return bool(self.value)

    def __add__(self, other: Scalar) -> Expr:
        return _call(Op.ADD, self, other)

    def __radd__(self, other: Scalar) -> Expr:
        return _call(Op.ADD, other, self)

    def __sub__(self, other: Scalar) -> Expr:
        return _call(Op.SUB, self, other)

    def __rsub__(self, other: Scalar) -> Expr:
        return _call(Op.SUB, other, self)

    def __mul__(self, other: Scalar) -> Expr:
        return _call(Op.MUL, self, other)

    def __rmul__(self, other: Scalar) -> Expr:
        return _call(Op.MUL, other, self)

    def __truediv__(self, other: Scalar) -> Expr:
        return _call(Op.DIV, self, other)

    def __rtruediv__(self, other: Scalar) -> Expr:
        return _call(Op.DIV, other, self)

    def __floordiv__(self, other: Extent) -> Expr:
        return _call(Op.FLOORDIV, self, other)

    def __rfloordiv__(self, other: Extent) -> Expr:
        return _call(Op.FLOORDIV, other, self)

    def __mod__(self, other: Extent) -> Expr:
        return _call(Op.FLOORMOD, self, other)

    def __rmod__(self, other: Extent) -> Expr:
        return _call(Op.FLOORMOD, other, self)

    def __neg__(self) -> Expr:
        return _call(Op.NEG, self)

    def __lt__(self, other: Scalar) -> Expr:
        return _call(Op.LESS, self, other)

    def __le__(self, other: Scalar) -> Expr:
        return _call(Op.LESS_EQUAL, self, other)

    def __gt__(self, other: Scalar) -> Expr:
        return _call(Op.LESS, other, self)

    def __ge__(self, other: Scalar) -> Expr:
        return _call(Op.LESS_EQUAL, other, self)

    def __and__(self, other: Scalar) -> Expr:
        return _call(Op.AND if self.dtype is BOOL else Op.BIT_AND, self, other)

    def __or__(self, other: Scalar) -> Expr:
        return _call(Op.OR if self.dtype is BOOL else Op.BIT_OR, self, other)

    def __xor__(self, other: Scalar) -> Expr:
        return _call(Op.NOT_EQUAL if self.dtype is BOOL else Op.BIT_XOR, self, other)

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Expr:
        return _call(Op.NOT if self.dtype is BOOL else Op.BIT_NOT, self)

    def __lshift__(self, other: Scalar) -> Expr:
        return _call(Op.SHIFT_LEFT, self, other)

    def __rshift__(self, other: Scalar) -> Expr:
        return _call(Op.SHIFT_RIGHT, self, other)


Extent = int | Expr
Scalar = Expr | int | float | bool | str
Shape = tuple[Extent, ...]
Index = tuple[Expr, ...]


def make(op: Op, args: tuple[Expr, ...], dtype: DType, span: Span | None = None) -> Expr:
    """An operation that has no subclass, exactly as given. The constructors in `scalar` simplify; prefer those."""
    return Expr._intern(op, args, dtype, span)


class Const(Expr):
    """Build one with `const`."""

    __slots__ = ("_value",)
    __match_args__ = ("value",)
    _details = ("_value",)
    is_const = True
    _value: bool | int | float | str

    @classmethod
    def of(cls, value: bool | int | float | str, dtype: DType, span: Span | None) -> Const:
        # repr tells -0.0 from 0.0, and makes NaN equal to itself.
        new = cls._intern(Op.CONST, (), dtype, span, repr(value))
        new._value = value
        return new

    @property
    def value(self) -> Any:
        return self._value

    def _sort_label(self) -> str:
        return repr(self._value)

    def _described(self, operands: list[str]) -> str:
        return str(self._value)


class Role(Enum):
    LOCAL = auto()  # a loop index or a temporary
    DIM = auto()  # known as the call starts: a dynamic dimension of an input, or what follows from those
    EXTENT = auto()  # set while the model runs


class Var(Expr):
    """A variable. Each is distinct from every other, whatever its name."""

    __slots__ = ("below", "capacity", "counted", "derived", "joint", "name", "role", "serial")
    __match_args__ = ("name", "role")

    def __init__(
        self,
        name: str,
        role: Role = Role.LOCAL,
        dtype: DType = INDEX,
        span: Span | None = None,
        *,
        below: Extent | None = None,
        capacity: Extent | None = None,
        counted: bool = False,
        is_data: bool = False,
    ) -> None:
        """`is_data` says that it only names a value which was read from a tensor, and so counts as a read."""
        self._set_up(Op.VAR, (), dtype, span)
        self.name, self.role, self.reads, self.serial = name, role, is_data, next_serial()
        self.below = below  # a loop index stays under this
        self.capacity = capacity  # a dim's stated bound; the most that a run-time extent may be, in terms of dims
        self.counted = counted  # a run-time extent that counts data, as NonZero's does
        self.joint: tuple[Index, Extent] | None = None  # extents whose product has a tighter capacity
        self.derived: dict[Expr, Derived] = {}  # by definition, the derived extents whose newest operand it is

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset((self,))

    @property
    def is_local(self) -> bool:
        return self.role is Role.LOCAL

    def _sort_label(self) -> str:
        return f"{self.serial:020}"

    def _described(self, operands: list[str]) -> str:
        return self.name


class Derived(Var):
    """A name for arithmetic on extents. Build one with `named`."""

    __slots__ = ("_definition", "known_capacity", "samples", "written_size")

    def __init__(self, definition: Expr) -> None:
        operands = definition.free
        lo, hi = (min(max(end, -WIDE_INDEX_LIMIT), WIDE_INDEX_LIMIT) for end in definition.span)
        names = {operand.name if isinstance(operand, Derived) else f"from_{operand.name}" for operand in operands}
        super().__init__(names.pop() if len(names) == 1 else "derived", Role.DIM, INDEX, (lo, hi))
        if any(operand.role is not Role.DIM for operand in operands):
            self.role, self.counted = Role.EXTENT, any(operand.counted for operand in operands)
        elif all(operand.capacity is not None for operand in operands):
            self.capacity = int(hi)
        self._definition = definition
        self.written_size: int = min(written_size(definition), WIDE_INDEX_LIMIT)
        # Caches of `capacity_of` and `typical`, which would otherwise walk the whole chain for each layer.
        self.known_capacity: Extent | None = None
        self.samples: dict[int, int] = {}

    @property
    def definition(self) -> Expr:
        return self._definition


class Sum(Expr):
    """An index polynomial: `offset` plus each operand times its coefficient. `index.py` builds them."""

    __slots__ = _details = ("coefficients", "offset")
    __match_args__ = ("args", "coefficients", "offset")
    coefficients: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, terms: Index, coefficients: tuple[int, ...], offset: int, span: Span) -> Sum:
        return cls._intern(Op.SUM, terms, INDEX, span, coefficients, offset)

    def _sort_label(self) -> str:
        return repr((self.offset, self.coefficients))

    def _described(self, operands: list[str]) -> str:
        terms = [part if factor == 1 else f"{factor}*{part}" for factor, part in zip(self.coefficients, operands)]
        text = " + ".join([*terms, str(self.offset)] if self.offset else terms).replace("+ -", "- ")
        return f"({text})" if " " in text else text


class Reduce(Expr):
    """Combines the first operand, in order, over all values of `axes`. The other operands are their extents.

    A long float32 sum goes in the blocks that `sums.py` describes.
    """

    __slots__ = _details = ("axes", "combiner")
    __match_args__ = ("combiner", "term")
    axes: tuple[Var, ...]
    combiner: Op

    @classmethod
    def of(cls, combiner: Op, loops: dict[Var, Expr], term: Expr, span: Span | None) -> Reduce:
        return cls._intern(Op.REDUCE, (term, *loops.values()), term.dtype, span, tuple(loops), combiner)

    def _set_up(self, op: Op, args: tuple[Expr, ...], dtype: DType, span: Span | None) -> None:
        super()._set_up(op, args, dtype, span)
        self.free = self.free.difference(self.axes)

    @property
    def term(self) -> Expr:
        return self.args[0]

    @property
    def extents(self) -> Index:
        return self.args[1:]

    @property
    def loops(self) -> dict[Var, Expr]:
        """The extent of each index, outermost first."""
        return dict(zip(self.axes, self.extents))

    def _sort_label(self) -> str:
        return self.combiner


class Helper(Expr):
    """A call of a C function without side effects. `labels` name its last arguments, for the reader of the C."""

    __slots__ = _details = ("is_cheap", "labels", "name")
    __match_args__ = ("name", "args")
    is_cheap: bool  # it is a few instructions
    labels: tuple[str, ...]
    name: str

    @classmethod
    def of(
        cls,
        name: str,
        args: Index,
        dtype: DType,
        span: Span | None = None,
        labels: Iterable[str] = (),
        is_cheap: bool = False,
    ) -> Helper:
        return cls._intern(Op.HELPER, args, dtype, span, is_cheap, tuple(labels), name)

    def _sort_label(self) -> str:
        return self.name

    def _described(self, operands: list[str]) -> str:
        return f"{self.name}({', '.join(operands)})"


def is_reduction(expr: Expr, *combiners: Op) -> TypeGuard[Reduce]:
    return isinstance(expr, Reduce) and expr.combiner in combiners


def is_of_extents(expr: Expr) -> bool:
    """Whether it rests on dims or run-time extents, and on nothing else."""
    return bool(expr.variables) and not expr.reads and not any(inner.is_local for inner in expr.variables)


def named(expr: Expr) -> Expr:
    """A variable that stands for arithmetic on extents: a derived extent. Any other expression comes back as it is.

    The C computes it once, so each layer of a chain adds a line, where its extent would repeat all those before it.
    It is a dim if its operands are. Equal definitions get the same variable.
    """
    if expr.dtype is not INDEX or not expr.args or not is_of_extents(expr):
        return expr
    known = max(expr.free, key=lambda operand: operand.serial).derived
    if expr not in known:
        if expr.contains(Op.REDUCE, Op.HELPER):
            return expr
        known[expr] = Derived(expr)
    return known[expr]


def written_size(expr: Expr) -> int:
    """Returns the size of the expression as a tree, with the definition of each derived extent written out."""
    if not any(isinstance(inner, Derived) for inner in expr.variables):
        return expr.tree_size
    sizes: dict[Expr, int] = {}
    for inner in walk(expr):
        sizes[inner] = inner.written_size if isinstance(inner, Derived) else 1 + sum(sizes[a] for a in inner.args)
    return sizes[expr]


def derived_in(exprs: Iterable[Expr], skip: Callable[[Derived], bool] = lambda derived: False) -> list[Derived]:
    """The derived extents that the expressions rest on, operands first. The search ends at those to `skip`."""
    found: set[Derived] = set()
    pending = [inner for expr in exprs for inner in expr.variables]
    while pending:
        inner = pending.pop()
        if isinstance(inner, Derived) and inner not in found and not skip(inner):
            found.add(inner)
            pending += inner.definition.variables
    return sorted(found, key=lambda derived: derived.serial)


def const(value: Any, dtype: DType | None = None) -> Expr:
    """A constant, rounded to `dtype`. Without one, an int is an index and a float is a float32."""
    if type(value) is int and dtype in (None, INDEX):
        return _index_const(value)
    if type(value) is bool and dtype in (None, BOOL):
        return _truth(value)
    if dtype is None:
        kinds = ((bool | np.bool_, BOOL), (int | np.integer, INDEX), (str, STRING))
        dtype = next((found for kind, found in kinds if isinstance(value, kind)), FLOAT32)
    if dtype is STRING:
        return Const.of(str(value), dtype, None)
    if dtype.is_float:
        with np.errstate(all="ignore"):
            value = float(dtype.numpy.type(value))
        span = (value, value) if math.isfinite(value) else None
        if 0 < abs(value) < np.finfo(dtype.wide.numpy).smallest_normal:  # some processors take it for 0
            span = min(value, 0), max(value, 0)
        return Const.of(value, dtype, span)
    if dtype is not BOOL and (value != int(value) or not dtype.holds(int(value), int(value))):
        raise TypeError(f"{value!r} is not a value of {dtype}")
    value = bool(value) if dtype is BOOL else int(value)
    return Const.of(value, dtype, (value, value))


@lru_cache(maxsize=4096)
def _index_const(value: int) -> Expr:
    return Const.of(value, INDEX, (value, value))


@lru_cache
def _truth(value: bool) -> Expr:
    return Const.of(value, BOOL, (value, value))


def as_expr(value: Scalar, dtype: DType | None = None) -> Expr:
    return value if isinstance(value, Expr) else const(value, dtype)


def blank(dtype: DType) -> Expr:
    return const(dtype.blank, dtype)


def as_extent(value: Extent) -> Extent:
    """A plain int wherever the value is known."""
    if isinstance(value, Expr):
        return int(value.value) if value.is_const else value
    return int(value)


def variable(name: str, dtype: DType = INDEX, span: Span | None = None) -> Var:
    return Var(name, Role.LOCAL, dtype, span)


def loop_index(name: str, extent: Extent) -> Var:
    """A variable that runs from 0 up to `extent`."""
    bound = as_expr(extent)
    # An extent that rests on other local variables changes under substitution, so only its range is kept.
    stable = not bound.reads and not any(inner.is_local for inner in bound.variables)
    return Var(name, span=(0, max(bound.hi - 1, 0)), below=extent if stable else None)


def walk(*roots: Expr, only_reads: bool = False) -> Iterator[Expr]:
    """Yields each distinct subexpression once, operands first. `only_reads` leaves out those that touch no tensor."""
    seen: set[Expr] = set()
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while stack:
        for expr in stack[-1][1]:
            if expr not in seen and (expr.reads or not only_reads):
                seen.add(expr)
                if expr.args:
                    stack.append((expr, iter(expr.args)))
                    break
                yield expr
        else:
            if (done := stack.pop()[0]) is not None:
                yield done


def describe(expr: Extent | str) -> str:
    """Returns a text for messages and comments. The printers of the IR and of the C have their own rules."""
    if not isinstance(expr, Expr):
        return str(expr)
    if expr.tree_size > _MOST_DESCRIBED or written_size(expr) > _MOST_DESCRIBED:
        return "..."
    return expr.definition._described([describe(arg) for arg in expr.definition.args])
