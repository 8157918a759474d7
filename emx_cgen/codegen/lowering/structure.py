"""The structure of a layer's statements: all that its function depends on, apart from which buffers it is given."""

from __future__ import annotations

from collections.abc import Hashable

from emx_cgen.ir.expr import Expr, Var, as_expr
from emx_cgen.ir.statements import Statement
from emx_cgen.ir.tensor import Storage, Tensor
from emx_cgen.loops.buffers import Buffers

_DESCRIBED, _SEQUENCES = (Expr, Tensor), (list, tuple)


class Structure:
    """Two layers whose `parts` are equal can share a function. Their `roots` and `variables` then correspond.

    Ranges are part of the structure, because a function leaves out the guards that its ranges rule out.
    """

    def __init__(self, buffers: Buffers) -> None:
        self.parts: list[Hashable] = []
        self.roots: list[Tensor] = []
        self.variables: list[Var] = []
        self._buffers = buffers
        self._numbers: dict[Expr | Tensor, tuple[int]] = {}

    def key(self, value: object) -> Hashable:
        """Each expression and tensor is described once in `parts`, and its position there stands for it."""
        if isinstance(value, _DESCRIBED):
            if (number := self._numbers.get(value)) is None:
                self.parts.append(self._expression(value) if isinstance(value, Expr) else self._tensor(value))
                number = self._numbers[value] = (len(self.parts),)
            return number
        if isinstance(value, _SEQUENCES):
            return tuple, *map(self.key, value)
        return (type(value), *map(self.key, vars(value).values())) if isinstance(value, Statement) else value

    def _expression(self, expr: Expr) -> Hashable:
        if isinstance(expr, Var) and expr.is_local:
            self.variables.append(expr)
            return Var, expr.name, expr.dtype, expr.span, expr.reads, self.key(expr.below)
        if not expr.args and not expr.reads:
            return expr  # constants and extents are the same objects in every layer
        details = (getattr(expr, name) for name in expr._details)
        return type(expr).__name__, expr.op, expr.dtype, expr.span, self.key(expr.args), *map(self.key, details)

    def _tensor(self, tensor: Tensor) -> Hashable:
        layout = self.key(self._buffers.layout(tensor))
        if (root := tensor.root) is not tensor:
            return Tensor, layout, self.key(root)
        self.roots.append(root)
        name = root.name if root.storage is Storage.STACK else None
        return root.dtype, layout, as_expr(root.size).hi, root.role, root.is_constant, name
