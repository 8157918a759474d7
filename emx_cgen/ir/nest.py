"""Writing free loop nests, for work that is not a map."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from emx_cgen.ir import statements as st
from emx_cgen.ir.build import add_node
from emx_cgen.ir.dtypes import BOOL, INDEX, INT64, DType
from emx_cgen.ir.expr import Expr, Extent, Index, Scalar, Var, as_expr, const, loop_index, variable
from emx_cgen.ir.graph import Nest
from emx_cgen.ir.lifting import to_index
from emx_cgen.ir.scalar import cast, helper
from emx_cgen.ir.tensor import Storage, Tensor, dense_tensor
from emx_cgen.ir.vectors import vector_at


class NestBuilder:
    """An expression is evaluated by the statement that uses it. Use `let` to keep a value from before a write."""

    def __init__(self, most_stack_bytes: int = 0) -> None:
        self.body: list[st.Statement] = []
        self._most_stack_bytes = most_stack_bytes

    def tensor(self, dtype: DType, shape: Sequence[Extent], name: str = "") -> Tensor:
        """A result or scratch space, in the workspace. It starts out holding anything."""
        tensor = dense_tensor(dtype, shape, name)
        tensor.role = name
        return tensor

    def array(self, dtype: DType, shape: Sequence[int], name: str) -> Tensor:
        """Scratch space on the stack, such as a register tile."""
        tensor = self.tensor(dtype, shape, name)
        tensor.storage = Storage.STACK
        self.body.append(st.DeclareArray(tensor, math.prod(shape)))
        return tensor

    def scratch(self, dtype: DType, shape: Sequence[int], name: str) -> Tensor:
        """Declares a temporary array, on the stack if it is small enough, and else in the workspace."""
        is_small = math.prod(shape) * dtype.numpy.itemsize <= self._most_stack_bytes
        return (self.array if is_small else self.tensor)(dtype, shape, name)

    @contextmanager
    def _inside(self, block: list[st.Statement]) -> Iterator[None]:
        outer, self.body = self.body, block
        yield
        self.body = outer

    @contextmanager
    def loop(
        self,
        stop: Extent,
        name: str = "i",
        start: Extent = 0,
        step: int = 1,
        independent: bool = False,
        unroll: st.Unroll | None = None,
    ) -> Iterator[Expr]:
        """Counts up. `independent` promises one store as the body, which may then be vectorised."""
        first, last = as_expr(start), as_expr(stop)
        if first.is_const and last.is_const and first.value < last.value <= first.value + step:
            yield first
            return
        if first == 0 and step == 1:
            index = loop_index(name, stop)
        else:
            most = last.hi - 1 - ((last.hi - 1 - first.lo) % step if first.is_const and last.is_const else 0)
            index = variable(name, INDEX, (first.lo, max(most, first.lo)))
        loop = st.For(index, first, last, step, unroll=unroll, independent=independent)
        self.body.append(loop)
        with self._inside(loop.body):
            yield index

    @contextmanager
    def loops(
        self, shape: Sequence[Extent], name: str | Sequence[str] = "i", unroll: st.Unroll | None = None
    ) -> Iterator[Index]:
        with ExitStack() as stack:
            numbered = [f"{name}{axis if len(shape) > 1 else ''}" for axis in range(len(shape))]
            names = numbered if isinstance(name, str) else name
            yield tuple(
                stack.enter_context(self.loop(extent, name, unroll=unroll)) for extent, name in zip(shape, names)
            )

    @contextmanager
    def repeat_while(self, condition: Scalar) -> Iterator[None]:
        loop = st.While(as_expr(condition, BOOL))
        self.body.append(loop)
        with self._inside(loop.body):
            yield

    def leave(self) -> None:
        """Breaks out of the innermost `repeat_while`. (A `loop` of one step is no loop in C.)"""
        self.body.append(st.Break())

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        branch = st.If(as_expr(condition, BOOL))
        self.body.append(branch)
        with self._inside(branch.then):
            yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        branch = self.body[-1]
        assert isinstance(branch, st.If), "otherwise() must follow when()"
        with self._inside(branch.otherwise):
            yield

    def let(self, value: Scalar, name: str = "value") -> Expr:
        value = as_expr(value)
        if value.is_const or (isinstance(value, Var) and value.below is not None):
            return value
        held = variable(name, value.dtype, value.span)
        self.body.append(st.Declare(held, value))
        return held

    def variable(self, initial: Scalar, name: str, dtype: DType | None = None) -> Var:
        value = as_expr(initial) if dtype is None else cast(initial, dtype)
        held = variable(name, value.dtype)
        self.body.append(st.Declare(held, value, mutable=True))
        return held

    def assign(self, held: Expr, value: Scalar) -> None:
        assert isinstance(held, Var), "only what `variable` gave can be assigned"
        self.body.append(st.Assign(held, cast(value, held.dtype)))

    def increase(self, held: Expr, step: Scalar = 1) -> None:
        self.assign(held, held + step)

    def store(self, tensor: Tensor, index: Extent | Sequence[Extent], value: Scalar) -> None:
        if 0 not in tensor.shape:
            self.body.append(st.Store(tensor.element(index), cast(value, tensor.dtype)))

    def fill(self, tensor: Tensor, element: Scalar | Callable[..., Scalar]) -> Tensor:
        """Stores one value, or `element(i, j, ...)`, everywhere."""
        with self.loops(tensor.shape) as i:
            self.store(tensor, i, element(*i) if callable(element) else element)
        return tensor

    def result(self, index: Expr) -> Expr:
        """A variable's value now, for use after the nest."""
        return to_index(self.fill(self.tensor(INT64, ()), index)[()])

    def store_vector(self, tensor: Tensor, index: Sequence[Extent], vector: Expr) -> None:
        """Stores to consecutive elements of a tensor of scalars."""
        self.body.append(st.Store(vector_at(tensor.element(index), vector.dtype), vector))

    def require(self, condition: Scalar, status: st.Status) -> None:
        self.body.append(st.If(~as_expr(condition, BOOL), [st.Fail(status)]))

    def call(
        self,
        name: str,
        *operands: Scalar,
        writes: Sequence[Tensor] = (),
        returns: DType | None = None,
        labelled: Mapping[str, Scalar] | None = None,
    ) -> Expr:
        """Calls a function in codegen/c/ that writes through its addresses. `labelled` is as in `helper`."""
        result = variable("result", returns) if returns else None
        self.body.append(st.Call(helper(name, returns or BOOL, *operands, **(labelled or {})), tuple(writes), result))
        return const(0) if result is None else result

    def comment(self, text: str) -> None:
        self.body.append(st.Comment(text))


@contextmanager
def nest() -> Iterator[NestBuilder]:
    """Adds the nest to the graph as the block ends, so maps built inside the block run before it."""
    builder = NestBuilder()
    yield builder
    add_node(Nest(builder.body))
