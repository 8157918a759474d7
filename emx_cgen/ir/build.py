"""Adding primitives to the graph under construction. Operators and kernels are written with these."""

from __future__ import annotations

import inspect
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

import numpy as np

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import rewrite
from emx_cgen.ir.dtypes import BOOL, FLOAT32, INDEX, INT32, INT64, DType, dtype_from_numpy
from emx_cgen.ir.evaluate import constant_value, folding_cost
from emx_cgen.ir.expr import (
    Expr,
    Extent,
    Index,
    Reduce,
    Role,
    Scalar,
    Var,
    as_expr,
    as_extent,
    const,
    loop_index,
    next_serial,
    walk,
)
from emx_cgen.ir.extents import capacity_of, is_run_time, run_time_extent
from emx_cgen.ir.graph import Check, Copy, Map, Measure, Node, Origin, SetExtent
from emx_cgen.ir.lifting import to_shape_index
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import reads_only_constants
from emx_cgen.ir.scalar import call, cast, equal, reduce_over
from emx_cgen.ir.statements import Status
from emx_cgen.ir.tensor import Decoding, Formula, Storage, Tensor, dense_tensor
from emx_cgen.limits import MAX_EXTENT

_MOST_ITEMS = 32  # shapes, pads and axes are no longer than this
_LARGEST_ITEM = 150


@dataclass
class _Checks:
    """The checks that have passed when the next node of a block runs. Each comes after the one before.

    A check of indices or values binds its own ONNX node and later readers of its tensor. Others bind all later nodes.
    """

    last: Check | None = None
    of_shapes: Check | None = None  # the last that is not about values alone: any later node may count on it
    of_data: ChainMap[Tensor, Check] = field(default_factory=ChainMap)  # the last that reads each tensor
    in_block: dict[Expr, Check] = field(default_factory=dict)  # by their condition

    def inside_block(self) -> _Checks:
        return _Checks(self.last, self.of_shapes, self.of_data.new_child())

    def link(self, node: Node) -> None:
        node.rely_on(self.last if isinstance(node, Check) else self.of_shapes)
        for tensor in node.reads() if self.last is not self.of_shapes else ():
            node.rely_on(self.of_data.get(tensor))
        if isinstance(node, Check):
            self.last, node.serial = node, next_serial()
            self.of_data.update(dict.fromkeys(node.reads(), node))
            if not (node.reads() and node.status in (Status.INDEX_OUT_OF_RANGE, Status.INVALID_VALUE)):
                self.of_shapes = node


@dataclass(frozen=True)
class _Site:
    nodes: list[Node]
    numerics: Numerics
    origins: tuple[Origin, ...] = ()
    outer: _Site | None = None  # the graph's own site, from inside a region
    checks: _Checks = field(default_factory=_Checks)
    required: list[Check] = field(default_factory=list)  # by the ONNX node that is being built
    scales: list[str] = field(default_factory=list)  # the scales that the ONNX node has stated
    axes: dict[tuple[str, int, Extent], Expr] = field(default_factory=dict)


_site: ContextVar[_Site] = ContextVar("site")


@contextmanager
def _at(site: _Site) -> Iterator[list[Node]]:
    token = _site.set(site)
    try:
        yield site.nodes
    finally:
        _site.reset(token)


@contextmanager
def building(numerics: Numerics, replaced: Node | None = None) -> Iterator[list[Node]]:
    """Collects the nodes built inside it. They get the origins of the node they replace, and wait for its check."""
    origins, check = (replaced.origins, replaced.after) if replaced else ((), None)
    with _at(_Site([], numerics, origins, checks=_Checks(check, check))) as nodes:
        yield nodes


@contextmanager
def region() -> Iterator[list[Node]]:
    """Collects nodes apart from the current ones: the body of a branch or a loop, or a trial that is dropped."""
    site = _site.get()
    inner = replace(site, nodes=[], checks=site.checks.inside_block(), required=[*site.required])
    with _at(replace(inner, outer=site.outer or site)) as nodes:
        yield nodes


@contextmanager
def outermost() -> Iterator[list[Node]]:
    """Builds in the graph itself, so before any branch or loop that is now being built."""
    site = _site.get()
    with _at(replace(site.outer or site, origins=site.origins, required=[])) as nodes:
        yield nodes


def on_behalf_of(origin: Origin) -> AbstractContextManager[list[Node]]:
    site = _site.get()
    return _at(_Site(site.nodes, site.numerics, (origin,), site.outer, site.checks, [], [], site.axes))


def built_nodes() -> list[Node]:
    """The list that `add_node` now adds to."""
    return _site.get().nodes


def add_node(node: Node) -> None:
    site = _site.get()
    node.origins = node.origins or site.origins
    node.scales = node.scales or tuple(site.scales)
    for check in site.required:
        node.rely_on(check)
    site.checks.link(node)
    if isinstance(node, Check):
        site.required[:] = [node]
    site.nodes.append(node)


def state_scales(text: str) -> None:
    """Adds a line on a scale and a zero point to the comments of what the current ONNX node builds from here on."""
    _site.get().scales.append(text)


def state_measure(measure: Measure, *sizes: Scalar) -> None:
    """Records sizes of the current ONNX node. One that is not known yet counts as the least that it can be."""
    for origin in _site.get().origins:
        origin.measures[measure] = max([origin.measures.get(measure, 0), *(as_expr(size).lo for size in sizes)])


def constant(values: object, dtype: DType | None = None, name: str = "") -> Tensor:
    data = np.asarray(values, dtype.numpy if dtype else None)
    dtype = dtype or dtype_from_numpy(data.dtype)
    data = data.astype(dtype.numpy, copy=False)
    tensor = dense_tensor(dtype, data.shape, name, Storage.WEIGHT)
    tensor.data = data
    return tensor


def may_use_values() -> bool:
    """Whether the form of the C may depend on the values of weights."""
    return _site.get().numerics.may_use_values


def learned(values: object, dtype: DType | None = None, name: str = "") -> Tensor:
    """A constant whose values come from training or calibration. Under --updatable, no element becomes a literal."""
    tensor = constant(values, dtype, name)
    tensor.is_learned = not may_use_values()
    return tensor


def axes_for(shape: Sequence[Extent], names: Sequence[str] = ()) -> Index:
    if len(names) != len(shape):
        names = ["i"] if len(shape) == 1 else [f"i{axis}" for axis in range(len(shape))]
    # Maps of one shape share their variables, so that fusing a chain of them substitutes nothing.
    shared = _site.get().axes
    keys = [(name, axis, extent) for axis, (name, extent) in enumerate(zip(names, shape))]
    for name, axis, extent in keys:
        if (name, axis, extent) not in shared:
            shared[name, axis, extent] = const(0) if extent == 1 else loop_index(name, extent)
    return tuple(shared[key] for key in keys)


def spatial_names(count: int) -> tuple[str, ...]:
    return ("d", "h", "w")[3 - count :] if count <= 3 else tuple(f"p{axis}" for axis in range(count))


def compute(
    shape: Sequence[Extent], element: Callable[..., Scalar], dtype: DType | None = None, names: Sequence[str] = ()
) -> Tensor:
    """The tensor whose element at (i, j, ...) is `element(i, j, ...)`, cast to `dtype` if one is given.

    The C loops take the `names`, or else those of the function's parameters.
    """
    shape = tuple(map(as_extent, shape))
    if not names and inspect.isfunction(element):
        names = element.__code__.co_varnames[: element.__code__.co_argcount]
    axes = axes_for(shape, names)
    body = as_expr(element(*axes), dtype)
    body = cast(body, dtype or (INT64 if body.dtype is INDEX else body.dtype))
    out = Tensor(body.dtype, shape)
    out.definition, node = Formula(axes, body, folding_cost(out, axes, body)), Map(out, axes, body)
    out.is_learned = out.is_constant and any(source.is_learned for source in rewrite.tensors_in(body))
    add_node(node)
    if isinstance(size := out.size, int) and size <= _MOST_ITEMS:
        _learn_contents(node)
    return out


def _learn_contents(node: Map) -> None:
    """Works out a small tensor's elements, as numbers or as expressions of the extents."""
    out = node.out
    if out.is_constant:
        out.data = None if _is_left_to_folding(node) else constant_value(out)
        return
    if out.size == 0 or out.rank > 2 or not _is_short(node.body):
        return
    if out.dtype.is_float and not all(source.is_constant or source.items for source in node.reads()):
        return
    shape = [int(as_expr(extent).value) for extent in out.shape]
    items = tuple(_unrolled(node.at(index)) for index in itertools.product(*map(range, shape)))
    if all(item.is_const for item in items):
        out.data = np.array([item.value for item in items], out.dtype.numpy).reshape(shape)
    elif all(_is_short(item) and not item.contains(Op.REDUCE, Op.HELPER) for item in items):
        out.items = items


def _is_left_to_folding(node: Map) -> bool:
    """A float that rests on a reduction waits for the stage `fold`, so that rewrites treat it like an input."""
    small = (source for source in node.reads() if as_expr(source.size).hi <= _MOST_ITEMS)
    waiting = (source.data is None and source.dtype.is_float for source in small)
    return node.out.dtype.is_float and (node.body.contains(Op.REDUCE) or any(waiting))


def _is_short(expr: Expr) -> bool:
    """An expression of extents repeats its parts, so only its distinct parts count."""
    return expr.tree_size <= _LARGEST_ITEM or (not expr.reads and sum(1 for _ in walk(expr)) <= _LARGEST_ITEM)


def _unrolled(expr: Expr) -> Expr:
    def unroll(inner: Expr) -> Expr | None:
        if (
            not isinstance(inner, Reduce)
            or len(inner.args) != 2
            or not inner.args[1].is_const
            or inner.args[1].value > 8
        ):
            return None
        function, (axis,) = inner.combiner, inner.axes
        first, *terms = (rewrite.replace(inner.args[0], {axis: k}) for k in range(inner.args[1].value))
        for term in terms:
            first = cast(call(function, first, term), inner.dtype)
        return first

    return rewrite.rewrite(expr, unroll)


def decoded_value(decoding: Decoding) -> Expr:
    work = FLOAT32 if decoding.code.dtype.is_float or decoding.zero.dtype.is_float else INT32
    return cast(cast(decoding.code, work) - cast(decoding.zero, work), FLOAT32) * decoding.scale


def dequantized(shape: Sequence[Extent], parts: Callable[[Index], Decoding], dtype: DType) -> Tensor:
    """A map that keeps its codes, zero points and scales apart, so that a product can use the codes themselves."""
    decoding = parts(axes_for(shape))
    out = compute(shape, lambda *_: decoded_value(decoding), dtype)
    assert out.definition is not None
    out.definition = replace(out.definition, decoding=decoding, scales=tuple(_site.get().scales))
    return out


def filled(shape: Sequence[Extent], value: Scalar, dtype: DType | None = None) -> Tensor:
    return compute(shape, lambda *_: value, dtype)


def copied(x: Tensor, shape: Sequence[Extent] | None = None, dtype: DType | None = None) -> Tensor:
    """A map of its own with the same elements. No extent of `shape` may be larger than that of `x`."""
    return compute(x.shape if shape is None else shape, lambda *i: x[i], dtype)


def row_major(x: Tensor) -> Tensor:
    """The same values, certain to lie in memory in row-major order. It costs a copy only if they did not."""
    if x.order == tuple(range(x.rank)):
        return x
    return laid_out(copied(x))


def laid_out(x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """Fixes the memory order of a tensor that was just built."""
    x.order = tuple(range(x.rank) if order is None else order)
    return x


def pinned_copy(x: Tensor) -> Tensor:
    """A snapshot in memory of its own, which no later write to `x` changes."""
    out = dense_tensor(x.dtype, x.shape, x.name, Storage.SNAPSHOT)
    axes = axes_for(x.shape)
    add_node(Map(out, axes, x[axes]))
    return out


def mutable_tensor(dtype: DType, shape: Sequence[Extent], name: str = "") -> Tensor:
    """A tensor that `copy_into` fills: the result of a branch, or the state of a loop."""
    return dense_tensor(dtype, shape, name, Storage.STATE)


def copy_into(target: Tensor, source: Tensor, offset: Extent = 0) -> None:
    """Copies into a state. Fusion may delay a read of it, so take `pinned_copy`s of all new values first."""
    add_node(Copy(target, source if source.is_pinned else pinned_copy(source), offset))


def require(
    condition: Scalar, reason: str, status: Status = Status.SHAPE_MISMATCH, *, guards_room: bool = False
) -> None:
    """Refuses the model if the condition is false now; otherwise the C returns `status` if it is false then."""
    test = as_expr(condition, BOOL)
    if not test.is_const and not test.variables and reads_only_constants(test):
        test = compute((), lambda: test)[()]
    if test.is_const:
        if not test.value:
            raise InvalidModelError(reason)
    elif earlier := (site := _site.get()).checks.in_block.get(test):
        site.required.append(earlier)
    else:
        site.checks.in_block[test] = check = Check(test, status, reason, guards_room=guards_room)
        add_node(check)


def require_equal(a: Extent, b: Extent, what: str) -> Extent:
    """The extent that both must be, as well as it is known."""
    require(equal(a, b), f"{what} differ: {a} and {b}")
    return as_extent(b if isinstance(as_extent(b), int) or (is_run_time(a) and not is_run_time(b)) else a)


def shape_index(value: Expr) -> Expr:
    """A number that serves as an extent, as an index. Products of extents cancel, and the C checks that they fit."""
    index, conditions = to_shape_index(value)
    for condition in conditions:
        require(condition, "arithmetic on extents overflows its type", Status.CAPACITY_EXCEEDED)
    return index


def define_extent(value: Extent, capacity: Extent | None = None, name: str = "extent", counted: bool = False) -> Extent:
    """Makes a value that comes from data usable in shapes. `counted` says that it counts elements of the data."""
    value = as_expr(value)
    require(value >= 0, "an extent is negative")
    if any(v.definition is not v and v.hi > MAX_EXTENT for v in value.variables):  # it may have been clamped
        require(value <= MAX_EXTENT, "an extent is past the limit of one axis", Status.CAPACITY_EXCEEDED)
    if not value.reads and value.lo >= 0 and capacity is None:
        return as_extent(value)
    if not is_run_time(value):
        return as_extent(call(Op.MAX, value, 0))
    extent = run_time_extent(name, capacity_of(value) if capacity is None else capacity, counted)
    set_extent(extent, value)
    return extent


def held(value: Extent, name: str) -> Extent:
    """Names an index that comes from data, so that the C works it out once."""
    value = as_expr(value)
    if not value.reads or isinstance(value, Var):
        return as_extent(value)
    named = Var(name, Role.EXTENT, INDEX, value.span, capacity=capacity_of(value), is_data=True)
    add_node(SetExtent(value, named))
    return named


def set_extent(extent: Expr, value: Extent) -> None:
    assert isinstance(extent, Var), "only a run-time extent can be set"
    limit = int(extent.hi) if extent.capacity is None else extent.capacity
    fits = (as_expr(value) <= limit) & (as_expr(limit).hi <= extent.hi or as_expr(value) <= int(extent.hi))
    if not fits.is_const or not fits.value:  # a certain overflow counts only if this code is reached
        add_node(Check(fits, Status.CAPACITY_EXCEEDED, f"{extent} exceeds its capacity of {limit}", guards_room=True))
    add_node(SetExtent(as_expr(value), extent))


def accumulator_for(dtype: DType) -> DType:
    """The type in which sums of `dtype` are kept."""
    return _site.get().numerics.accumulator(dtype)


def sum_over(extents: Sequence[Extent], term: Callable[..., Scalar], dtype: DType) -> Expr:
    """A sum of values of `dtype` under the accumulation strategy. The result has the wide type."""
    return cast(reduce_over(Op.ADD, extents, term, accumulator_for(dtype)), dtype.wide)
