"""The C that works out derived extents, each once, and makes sure that no arithmetic on extents overflows.

Those that follow from the dims are computed by NAME_fits, before any layer runs. Those that follow from run-time
extents are computed by NAME_run where they are first needed, and again after an extent under them has changed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from emx_cgen.codegen.lowering.overflow import Bound, OverflowTests, fewest, may_overflow, narrow_bounds, variables_of
from emx_cgen.codegen.lowering.widening import converted, is_wide, narrow_parts, widened, with_safe_divisors
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import BOOL, INDEX, INT32, INT64
from emx_cgen.ir.expr import Derived, Expr, Role, Var, derived_in, make, variable
from emx_cgen.ir.functions import Refuse, SetField
from emx_cgen.ir.operations import Op
from emx_cgen.ir.tensor import Tensor
from emx_cgen.limits import NARROW_INDEX_LIMIT


def _is_run_time(extent: Expr) -> bool:
    return isinstance(extent, Var) and extent.role is Role.EXTENT


def _exceeds_32_bits(index: Expr) -> bool:
    return max(-index.lo, index.hi) > NARROW_INDEX_LIMIT


def _negated(test: Expr) -> Expr:
    return make(Op.NOT, (test,), BOOL)


class ExtentCode:
    def __init__(self, dims: dict[Var, str]) -> None:
        self._dims = dims
        # The C variable that holds each extent: an int for a dim, an int64_t where ptrdiff_t may be too narrow.
        self._stores: dict[Expr, Expr] = {dim: variable(name, INT32, dim.span) for dim, name in dims.items()}
        self._used: dict[Expr, None] = {}  # dims and what follows from them, as far as the code names them
        self._bounds: list[Bound] = []  # they bound the arithmetic on dims that must fit ptrdiff_t
        self._run_time: dict[Derived, None] = {}
        self._current: set[Expr] = set()  # the run-time derived extents whose variables hold their value
        self._updated: list[Expr] = []  # the same, in the order in which they were computed
        self._users: defaultdict[Expr, set[Expr]] = defaultdict(set)
        self._tests = OverflowTests(self._wide)
        self._fields: dict[Derived, str] = {}

    def _store(self, extent: Expr) -> Expr:
        if extent not in self._stores and isinstance(extent, Derived):
            dtype = INT64 if _exceeds_32_bits(extent) else INDEX
            self._stores[extent] = variable(extent.name, dtype, extent.span)
        return self._stores.get(extent, extent)

    def _wide(self, index: Expr) -> Expr:
        return widened(index, lambda leaf: converted(self._store(leaf)))

    def _evaluation(self, value: Expr) -> tuple[list[Expr], Expr]:
        """The tests that must pass first, and the value as C computes it."""
        if not is_wide(value):
            return [], value
        return self._tests.computable(value), self._wide(value)

    def _definition(self, derived: Expr) -> tuple[list[Expr], SetField]:
        tests, value = self._evaluation(with_safe_divisors(derived.definition))
        return tests, SetField(self._store(derived), converted(value, self._store(derived).dtype))

    def require_addressable(self, exprs: Iterable[Expr], bounds: Iterable[Bound] = ()) -> None:
        """Has NAME_fits provide for expressions of the dims that are computed in ptrdiff_t."""
        self._used.update((inner, None) for expr in exprs for inner in expr.variables)
        self._bounds += [bound for bound in bounds if may_overflow(bound)]

    def before_narrow(self, exprs: list[Expr]) -> list[st.Statement]:
        """The statements that must run before the expressions are computed in ptrdiff_t."""
        statements = self._updates(exprs)
        bounds = narrow_bounds(exprs) if any(not e.is_local for x in exprs for e in x.variables) else []
        changing = [bound for bound in bounds if any(map(_is_run_time, variables_of(bound)))]
        self._bounds += [bound for bound in bounds if not any(map(_is_run_time, variables_of(bound)))]
        kept = [bound for group in fewest(changing).values() for bound in group]
        statements += self._updates([inner for bound in kept for inner in variables_of(bound)])
        return statements + self._failures(map(self._tests.addressable, kept))

    def evaluated(self, value: Expr) -> tuple[list[st.Statement], Expr]:
        """A condition or an extent that NAME_run computes itself, and what must run before."""
        statements = self._updates([value]) + self.before_narrow(narrow_parts(value))
        tests, computed = self._evaluation(value)
        return statements + self._failures(tests), converted(computed, value.dtype)

    def assignment(self, extent: Var, value: Expr) -> list[st.Statement]:
        # The capacity bounds any other extent, and has been checked.
        statements = self.before_narrow([value]) if _exceeds_32_bits(extent) else []
        before, computed = self.evaluated(value)
        self.forget([extent])
        return [*statements, *before, st.Assign(extent, computed)]

    def _failures(self, tests: Iterable[Expr]) -> list[st.Statement]:
        return [st.If(_negated(test), [st.Fail(st.Status.CAPACITY_EXCEEDED)]) for test in tests]

    def _updates(self, exprs: list[Expr]) -> list[st.Statement]:
        stale = derived_in(exprs, lambda derived: not _is_run_time(derived) or derived in self._current)
        for expr in (*exprs, *(derived.definition for derived in stale)):
            self._used.update((inner, None) for inner in expr.variables if inner.role is Role.DIM)
        statements: list[st.Statement] = []
        for derived in stale:
            for operand in derived.definition.variables:
                self._users[operand].add(derived)
            self._run_time[derived] = None
            self._current.add(derived)
            self._updated.append(derived)
            tests, assignment = self._definition(derived)
            statements += [*self._failures(tests), assignment]
        return statements

    def forget(self, changed: Iterable[Expr]) -> None:
        """Forgets what was derived from these run-time extents, which get other values."""
        pending = list(changed)
        while pending:
            for user in self._users.pop(pending.pop(), ()):
                self._current.discard(user)
                pending.append(user)

    @contextmanager
    def region(self) -> Iterator[None]:
        """A block that may not run: nothing that it computes can be counted on afterwards."""
        before = len(self._updated)
        yield
        self._current.difference_update(self._updated[before:])
        del self._updated[before:]

    def fits_statements(self) -> list[st.Statement]:
        """The body of NAME_fits, after it has tested each dim's range. Call it last: it settles the fields."""
        tested = fewest(self._bounds)
        named_by_tests = (inner for group in tested.values() for bound in group for inner in variables_of(bound))
        derived = derived_in([*self._used, *named_by_tests])
        namer = Namer()
        self._fields = {extent: namer.fresh(extent.name, "derived") for extent in (*derived, *self._run_time)}
        self._tests = OverflowTests(self._wide)  # what NAME_run tests comes later, and proves nothing here
        statements: list[st.Statement] = []
        for extent in (*self._dims, *derived):
            if extent.definition is not extent:
                tests, assignment = self._definition(extent)
                self._tests.learn(extent)
                statements += [*(st.If(_negated(test), [Refuse()]) for test in tests), assignment]
            tests = [self._tests.addressable(bound) for bound in tested.get(extent, ())]
            statements += [st.If(_negated(test), [Refuse()]) for test in tests]
        return statements

    def field_declarations(self) -> list[str]:
        return [f"{self._store(extent).dtype.c_type} {name};" for extent, name in self._fields.items()]

    def names(self, access: str) -> dict[Expr | Tensor, str]:
        """The C name of each extent. `access` leads to the fields, as "extents." does."""
        names: dict[Expr | Tensor, str] = {}
        for extent, name in (*self._dims.items(), *((extent, access + f) for extent, f in self._fields.items())):
            store = self._store(extent)
            # The dims arrive as int, and their products must not be computed in it.
            names[store], names[extent] = name, name if store.dtype is INDEX else f"(ptrdiff_t){name}"
        return names
