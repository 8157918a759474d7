"""What the branches and checks on the way to a node say of the conditions that it meets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from emx_cgen.ir import INDEX, Expr, Extent, Op, as_expr, as_extent, const, equal, product, to_index
from emx_cgen.ir.index import polynomial
from emx_cgen.ir.rewrite import replace, rewrite
from emx_cgen.limits import MAX_EXTENT

_LARGEST_TREE = 500  # a larger condition is not worth looking into


def normal_form(test: Expr) -> tuple[Expr, bool]:
    """A test, and the value that it has where `test` is true. All ways to say `n == 1` give the same one."""
    if test.op is Op.NOT:
        inner, holds = normal_form(test.args[0])
        return inner, not holds
    if test.op not in (Op.EQUAL, Op.NOT_EQUAL) or test.reads or not test.args[0].dtype.is_integer:
        return test, True
    a, b = test.args
    # `to_index` clamps, which changes no comparison with a small number.
    if a.dtype is not INDEX and not any(side.is_const and abs(side.value) < MAX_EXTENT for side in (a, b)):
        return equal(a, b), test.op is Op.EQUAL
    terms = polynomial(to_index(a) - to_index(b))
    offset = terms.pop((), 0)
    if len(terms) != 1:
        return equal(to_index(a), to_index(b)), test.op is Op.EQUAL
    ((monomial, factor),) = terms.items()
    solved = const(False) if offset % factor else equal(as_expr(product(monomial)), -offset // factor)
    return solved, test.op is Op.EQUAL


class Facts:
    def __init__(self) -> None:
        self._known: dict[Expr, bool] = {}

    def __bool__(self) -> bool:
        return bool(self._known)

    def learn(self, test: Expr, holds: bool) -> None:
        """Records the value of a test, until the innermost `scope` ends."""
        normal, same = normal_form(test)
        self._known[normal] = holds == same

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self._known = self._known, dict(self._known)
        try:
            yield
        finally:
            self._known = outer

    @contextmanager
    def assuming(self, test: Expr, holds: bool) -> Iterator[None]:
        with self.scope():
            self.learn(test, holds)
            yield

    def simplified(self, value: Extent) -> Extent:
        """An extent or a small tensor's element, with the numbers that some extents are known to be."""
        simpler = self._simplified(as_expr(value))
        return as_extent(simpler) if simpler.dtype is INDEX else simpler

    def verdict(self, test: Expr) -> bool | None:
        simpler = self._simplified(test)
        return bool(simpler.value) if simpler.is_const else None

    def _simplified(self, expr: Expr) -> Expr:
        if (found := self._looked_up(expr)) is not None:
            return found
        if not self._known or expr.tree_size > _LARGEST_TREE:
            return expr
        equalities = [test.args for test, holds in self._known.items() if holds and test.op is Op.EQUAL]
        numbers = {a: b for a, b in equalities if a.dtype is INDEX and b.is_const}
        return replace(rewrite(expr, self._looked_up), numbers)

    def _looked_up(self, test: Expr) -> Expr | None:
        normal, same = normal_form(test)
        return const(self._known[normal] == same) if normal in self._known else None
