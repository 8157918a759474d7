"""Turning each tensor's subscripts into one offset in the flat buffer that holds it."""

from __future__ import annotations

from emx_cgen.ir.expr import Expr, Shape, Var, as_expr
from emx_cgen.ir.index import offset_of
from emx_cgen.ir.rewrite import rebuild
from emx_cgen.ir.tensor import Access, Address, Alias, Load, Sharing, Storage, Tensor, dense_tensor
from emx_cgen.limits import MAX_EXTENT


class Buffers:
    def __init__(self) -> None:
        self.window_starts: dict[Tensor, Var] = {}  # for each root that is only partly in memory, its first element
        self._buffers: dict[Tensor, Tensor] = {}
        self._layouts: dict[Tensor, tuple[Shape, Expr]] = {}
        self._flat: dict[Expr, Expr] = {}

    def of(self, tensor: Tensor) -> Tensor:
        if (root := tensor.root) not in self._buffers:
            # The length is at least 2, because any subscript of an axis of 1 simplifies to 0.
            length = int(min(max(as_expr(root.size).hi, 2), MAX_EXTENT))
            buffer = self._buffers[root] = dense_tensor(root.dtype, (length,), root.name, root.storage)
            buffer.alias = None if root.storage is Storage.STACK else Alias(Sharing.VIEW, root, 0, (1,))
        return self._buffers[root]

    def layout(self, tensor: Tensor) -> tuple[Shape, Expr]:
        """The strides of a tensor, and the offset of its first element in its buffer."""
        if tensor not in self._layouts:
            start = tensor.locate([0] * tensor.rank) - self.window_starts.get(tensor.root, 0)
            self._layouts[tensor] = tensor.strides, start
        return self._layouts[tensor]

    def flatten(self, expr: Expr) -> Expr:
        if not expr.reads:
            return expr
        if expr not in self._flat:
            args = list(map(self.flatten, expr.args))
            self._flat[expr] = self._access(expr, args) if isinstance(expr, Access) else rebuild(expr, args)
        return self._flat[expr]

    def _access(self, access: Access, subscripts: list[Expr]) -> Access:
        buffer, (strides, start) = self.of(access.tensor), self.layout(access.tensor)
        offset = offset_of(subscripts, strides)
        at = (offset if start == 0 else offset + start,)
        return Load.of(buffer, at, access.dtype) if isinstance(access, Load) else Address.of(buffer, at)
