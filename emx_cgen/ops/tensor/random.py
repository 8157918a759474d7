"""Random operators. What they draw depends only on the node's seed, the call's seed and how often they have run."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from emx_cgen.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    STRING,
    UINT32,
    UINT64,
    DType,
    Expr,
    Extent,
    Op,
    Shape,
    Status,
    Tensor,
    call,
    cast,
    compute,
    const,
    constant,
    copied,
    dtype_from_onnx,
    filled,
    helper,
    nest,
    ravel,
    reduce_over,
    require,
    select,
)
from emx_cgen.ir.build import copy_into, mutable_tensor, outermost, pinned_copy
from emx_cgen.ir.graph import Nest, Node
from emx_cgen.ir.statements import Call
from emx_cgen.ops.common import require_rank, scalar_of
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import op

_TAKE_SEED = "emx_take_seed"
_TWISTER_WORDS = 624
_UNSEEDED = 0x5EED << 40  # apart from the seeds that people write


def _seed_of_call(nodes: list[Node]) -> Tensor:
    """The first random node takes it, once for each call, and the later ones read it."""
    for node in nodes:
        match node:
            case Nest(body=[Call(taking, (seed,))]) if taking.name == _TAKE_SEED:
                return seed
    with nest() as n:
        seed = n.tensor(UINT64, (), "seed")
        n.call(_TAKE_SEED, seed.address(), writes=(seed,))
    return seed


def _next_key(seed: float | None) -> Expr:
    """A key that is new each time that the node runs, as it does in a loop."""
    with outermost() as nodes:
        call_seed = _seed_of_call(nodes)
        draws = mutable_tensor(UINT64, (), "draws")
        copy_into(draws, constant(0, UINT64))
        if seed is None:
            own = _UNSEEDED + len(nodes) - 1  # the node that takes the call's seed does not count
        else:
            own = seed % 2**32 if isinstance(seed, int) else struct.unpack("<Q", struct.pack("<d", seed))[0]
    seeds = call_seed[()], const(own, UINT64)
    key = pinned_copy(compute((), lambda: helper("emx_random_key", UINT64, *seeds, draws[()])))
    copy_into(draws, compute((), lambda: draws[()] + 1))
    return key[()]


def _unit(key: Expr, position: Extent, dtype: DType) -> Expr:
    """Uniform in [0, 1), with every bit that float32 or float64 has room for."""
    digits = 53 if dtype is FLOAT64 else 24
    bits = helper("emx_random_bits", UINT64, key, cast(position, UINT64)) >> (64 - digits)
    return cast(cast(bits, INT64 if dtype is FLOAT64 else INT32), dtype) * 2.0**-digits


def _drawn(shape: Shape, dtype: DType, seed: float | None, sample: Callable[[Expr, Expr], Expr]) -> Tensor:
    """`sample` makes each element from two independent uniform numbers."""
    require(dtype.is_float, f"the result would be {dtype}; set dtype to a floating-point type")
    key = _next_key(seed)
    return compute(shape, lambda *i: sample(*(_unit(key, 2 * ravel(i, shape) + k, dtype.wide) for k in (0, 1))), dtype)


def _result_type(like: Tensor | None, dtype: int | None) -> DType:
    return dtype_from_onnx(dtype) if dtype is not None else like.dtype if like else FLOAT32


@op("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Tensor | None = None,
    *,
    low: float,
    high: float,
    shape: list[int] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
) -> Tensor:
    extents = like.shape if like else tuple(shape or ())
    return _drawn(extents, _result_type(like, dtype), seed, lambda unit, _: low + unit * (high - low))


@op("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Tensor | None = None,
    *,
    mean: float,
    scale: float,
    shape: list[int] | None = None,
    dtype: int | None = None,
    seed: float | None = None,
) -> Tensor:
    def box_muller(radial: Expr, angular: Expr) -> Expr:
        return mean + scale * call(Op.SQRT, -2 * call(Op.LOG, 1 - radial)) * call(Op.COS, 2 * math.pi * angular)

    return _drawn(like.shape if like else tuple(shape or ()), _result_type(like, dtype), seed, box_muller)


@op("Bernoulli")
def bernoulli(p: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    key, result = _next_key(seed), _result_type(p, dtype)
    require(result is not STRING, "dtype must be a number type")
    return compute(p.shape, lambda *i: _unit(key, ravel(i, p.shape), p.dtype.wide) < p[i], result)


@op("Multinomial")
def multinomial(logits: Tensor, *, sample_size: int, dtype: int, seed: float | None = None) -> Tensor:
    require_rank(logits, "the input", 2)
    (batch, classes), result, key = logits.shape, dtype_from_onnx(dtype), _next_key(seed)
    require(result in (INT32, INT64), f"dtype is {result}, but must be int32 or int64")
    require(classes > 0, "there are no classes to draw from")
    with nest() as n:
        out, running = n.tensor(result, (batch, sample_size)), n.tensor(FLOAT64, (classes,), "running")
        with n.loop(batch, "row") as row:
            peak = n.let(reduce_over(Op.MAX, [classes], lambda c: logits[row, c]), "peak")
            total = n.variable(0.0, "total", FLOAT64)
            with n.loop(classes, "c") as c:
                n.increase(total, call(Op.EXP, logits[row, c] - peak))
                n.store(running, c, total)
            with n.loop(sample_size, "sample") as sample:
                target = n.let(_unit(key, row * sample_size + sample, FLOAT64) * total, "target")
                first, last = n.variable(0, "first"), n.variable(classes - 1, "last")
                with n.repeat_while(first < last):
                    middle = n.let((first + last) // 2, "middle")
                    with n.when(target < running[middle]):
                        n.assign(last, middle)
                    with n.otherwise():
                        n.assign(first, middle + 1)
                n.store(out, (row, sample), first)
    return out


def _dropped(x: Tensor, ratio: Expr, training: Expr, seed: int | None, mask_type: DType) -> tuple[Tensor, Tensor]:
    if training == 0 or ratio == 0 or x.size == 0:
        return x, filled(x.shape, const(True), mask_type)
    require(~training | ((ratio >= 0) & (ratio < 1)), "ratio must be at least 0 and below 1", Status.INVALID_VALUE)
    key, ratio = _next_key(seed), select(training, cast(ratio, FLOAT64), 0)
    with nest() as n:
        mask, state = n.tensor(BOOL, x.shape, "mask"), n.tensor(UINT32, (_TWISTER_WORDS,), "twister")
        n.call("emx_dropout_mask", key, ratio, x.size, state.address(), mask.address(), writes=(state, mask))
    scale = cast(1 / (1 - ratio), x.dtype.wide)
    y = compute(x.shape, lambda *i: x[i] * cast(mask[i], x.dtype.wide) * scale, x.dtype)
    return y, copied(mask, dtype=mask_type)


@op("Dropout")
def dropout_by_attributes(x: Tensor, *, node: NodeContext, ratio: float, is_test: int = 1) -> tuple[Tensor, Tensor]:
    y, mask = _dropped(x, const(ratio), const(not is_test), None, x.dtype if node.opset < 10 else BOOL)
    if node.opset >= 7 and node.wants(1) and node.follows_onnxruntime():
        mask = filled(x.shape, const(False), mask.dtype)
    return y, mask


@op("Dropout", since=12)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    is_training = scalar_of(training) if training else const(False)
    return _dropped(x, scalar_of(ratio) if ratio else const(0.5), is_training, seed, BOOL)
