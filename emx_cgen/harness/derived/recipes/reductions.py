"""Sums, searches and normalisations along axes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emx_cgen.harness.derived.elements import FLOATS, INTEGERS, Array, array_of, limits
from emx_cgen.harness.derived.seeds import Seed, between, edge, f32, f64, i32, large, plain, reals, text, variant

_REDUCTIONS = ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
_TIES = f64([[2, 5, 5, 1], [3, 3, 0, 3], [1, 0, 0, 4]])


def seeds() -> Iterator[Seed]:
    for family in (_reductions, _searches, _softmaxes, _normalisations):
        yield from family()


def _reductions() -> Iterator[Seed]:
    for kind in _REDUCTIONS:
        name = f"Reduce{kind}"

        def data(*shape: int, kind: str = kind) -> Array:
            return np.abs(reals(shape)) if kind == "LogSum" else reals(shape)

        if kind in ("Mean", "L2"):  # each row has a whole mean and a whole length
            yield plain(name, data(3, 4, 2), [1]).but(types=FLOATS)
            yield plain(name, [[1.0, 1.0, 3.0, 5.0 if kind == "L2" else 7.0], [6.0] * 4], [1]).but(types=INTEGERS)
        else:
            yield plain(name, data(3, 4, 2), [1])
        yield variant(name, data(2, 3, 2, 2), [0, 2], keepdims=0)
        yield variant(name, data(2, 3), keepdims=1)
        yield variant(name, data(2, 3, 4), [-1, 0], keepdims=1)
        yield variant(name, data(2, 3), np.zeros(0, np.int64), noop_with_empty_axes=1)
        yield edge(name, data())
        yield edge(name, data(3, 1), [-1], keepdims=0)
        yield edge(name, data(0, 3), [1])
        if kind != "Mean":  # the mean of nothing is undefined
            yield edge(name, data(2, 0), [1]).but(types=() if kind not in ("Max", "Min") else FLOATS)
        if kind in ("Sum", "Mean", "Max", "L2"):
            yield large(name, data(3, 131), [1])
            yield large(name, data(2, 37, 19), [1], keepdims=0)
    yield edge("ReduceMean", [[-7.0, -5.0], [-9.0, 3.0]], [1]).testing("negative")
    yield edge("ReduceMean", i32([[2**31 - 1, 2**31 - 3]]), [1]).testing("large_sum").giving(i32([[2**31 - 2]]))
    yield edge("ReduceMean", [[2**62, 2**62]], [1]).testing("large_sum").giving(np.array([[2**62]]))
    for far in (120.0, 1000.0):  # past the range of exp in float32, and in float64
        yield edge("ReduceLogSumExp", [[far, far], [-far, -far - 4]], [1]).but(types=FLOATS, label=f"near_{far:g}")
    yield edge("ReduceLogSumExp", [[-np.inf, 1.0], [-np.inf, -np.inf]], [1])
    for name in ("ReduceSum", "ReduceMax", "ReduceMin"):
        yield edge(name, [[np.inf, 1.0], [-np.inf, -np.inf], [-3.0, -2.0], [3.0, 2.0], [np.inf, np.inf]], [1])
    for name in INTEGERS:
        low, high = limits(name)
        ends = array_of(name, [[high - 1, high], [low + 1, low], [high // 2 + 1, 1]])
        yield edge("ReduceSum", array_of(name, [[high - 3, 2], [low, 1]]), [1]).testing("extremes")
        yield edge("ReduceProd", array_of(name, [[high // 3, 3], [low // 2, 2]]), [1]).testing("extremes")
        for kind, identity, places in (("Max", low, [1, 0, 0]), ("Min", high, [0, 1, 1])):
            yield edge(f"Reduce{kind}", ends, [1]).testing("extremes")
            yield edge(f"Reduce{kind}", ends[:, :0], [1], keepdims=0).giving(array_of(name, [identity] * 3))
            yield edge(f"Arg{kind}", ends, axis=1, keepdims=0).testing("extremes").giving(np.array(places))
    for name in ("CumSum", "CumProd"):
        yield plain(name, (2, 4), 1)
        yield variant(name, (2, 3, 2), i32(-2), exclusive=1, reverse=1)
        yield edge(name, (1, 3), 0, exclusive=1)
        yield edge(name, (2, 0), 1)
        for exclusive, reverse in ((0, 1), (1, 0), (1, 1)):  # as short as a shape
            yield edge(name, [2.0, 3.0, 1.0, 4.0], 0, exclusive=exclusive, reverse=reverse)
    yield large("CumSum", (2, 67), 1)


def _searches() -> Iterator[Seed]:
    for name in ("ArgMax", "ArgMin"):
        yield plain(name, (3, 4, 2), axis=1)
        yield edge(name, _TIES, axis=1, keepdims=0).testing("ties")
        yield edge(name, _TIES, axis=-1, select_last_index=1).testing("ties")
        yield edge(name, [[-np.inf, -np.inf], [np.inf, np.inf], [-np.inf, np.inf]], axis=1)
        yield edge(name, (0, 3), axis=1)
        yield large(name, (3, 300), axis=1)
    for seed in (
        plain("TopK", (3, 6), [3]),
        variant("TopK", (4, 3, 2), [2], axis=0),
        variant("TopK", (3, 5), [1], sorted=0),
        variant("TopK", (3, 5), [2], largest=0, axis=-1),
        edge("TopK", _TIES, [3]).testing("ties"),
        edge("TopK", _TIES, [4], largest=0).testing("ties"),
        edge("TopK", [-np.inf, 2.0, np.inf, -np.inf], [4]),
        large("TopK", (2, 150), [37]),
    ):
        yield seed.but(outputs="yy")
    words = text(["b", "a", "é", "b", "", "ab", "a"])
    for data in (f64([2, 0, 0, 3, -4, 3, 2]), words):
        yield plain("Unique", data).but(outputs="yyyy")
        yield variant("Unique", data, sorted=0).but(outputs="yyyy")
    yield variant("Unique", _TIES)
    yield variant("Unique", _TIES[:, [1, 0, 1, 3]], axis=1).but(outputs="yyyy")
    yield plain("NonZero", _TIES - 1)
    yield edge("NonZero", [0.0, -0.0, np.nan, np.inf])
    yield edge("NonZero", np.zeros((2, 3))).testing("all_zero")
    yield edge("NonZero", 1.0)
    yield edge("Hardmax", _TIES).testing("ties")
    boxes, scores = f32([[[0, 0, 1, 1], [0, 0.5, 1, 1.5], [2, 2, 3, 3]]]), f32([[[0.5, 0.75, -0.25]]])
    yield variant("NonMaxSuppression", boxes, scores).giving(np.zeros((0, 3), np.int64))
    yield variant("NonMaxSuppression", boxes, scores, [5]).giving(np.array([[0, 0, 1], [0, 0, 2]]))


def _flattened(name: str, axis: int) -> Any:
    """Applies the rule before opset 13, where all axes from `axis` on counted as one."""

    def formula(x: Array) -> Any:
        rows = x.reshape(int(np.prod(x.shape[:axis])), -1)
        logarithms = rows - np.log(np.exp(rows).sum(1, keepdims=True))
        first_largest = np.eye(rows.shape[1])[rows.argmax(1)]
        return {"Softmax": np.exp(logarithms), "LogSoftmax": logarithms, "Hardmax": first_largest}[name].reshape(
            x.shape
        )

    return formula


def _softmaxes() -> Iterator[Seed]:
    for name in ("Softmax", "LogSoftmax", "Hardmax"):
        yield plain(name, (3, 5))
        yield variant(name, (2, 3, 4)).at(1, 11).but(formula=_flattened(name, 1))
        yield variant(name, (2, 3, 2), axis=0).at(1, 11).but(formula=_flattened(name, 0))
        yield edge(name, (3, 1))
        yield edge(name, (0, 3))
        yield edge(name, [[-1000.0, -1004.0, -1000.0], [1000.0, 1004.0, 1004.0]]).testing("far_from_zero")
    yield edge("Softmax", [[-np.inf, 1.0, 2.0]])
    for name in ("Softmax", "LogSoftmax"):
        yield large(name, (3, 77))
        yield large(name, (2, 19, 21), axis=1)


def _normalisations() -> Iterator[Seed]:
    statistics = (3,), (3,), (3,), between(0.5, 2, 3)
    yield plain("BatchNormalization", (2, 3, 2, 2), *statistics)
    yield variant("BatchNormalization", (4, 3), *statistics, epsilon=0.5, momentum=0.75)
    yield variant("BatchNormalization", (2, 3, 4), *statistics, momentum=0.75, training_mode=1).but(outputs="yyy")
    yield variant("BatchNormalization", (2, 3, 4), *statistics, spatial=1).at(1, 6, 7).but(formula=_batch_norm)
    yield large("BatchNormalization", (2, 3, 5, 7), *statistics)
    yield plain("InstanceNormalization", (2, 3, 2, 4), (3,), (3,))
    yield variant("InstanceNormalization", (2, 2, 7), (2,), (2,), epsilon=0.5)
    yield plain("GroupNormalization", (2, 6, 4), (6,), (6,), num_groups=2)
    yield variant("GroupNormalization", (1, 4, 2, 3), (4,), (4,), num_groups=4, epsilon=0.5, stash_type=1)
    yield plain("LayerNormalization", (3, 8), (8,), (8,))
    yield variant("LayerNormalization", (2, 3, 4), (3, 4), axis=1, epsilon=0.5, stash_type=1).but(outputs="yyy")
    yield large("LayerNormalization", (3, 77), (77,), (77,))
    yield plain("RMSNormalization", (3, 8), (8,))
    yield variant("RMSNormalization", (2, 3, 4), (4,), epsilon=0.5, stash_type=1)
    yield large("RMSNormalization", (3, 77), (77,))
    yield plain("LpNormalization", (3, 5))
    yield variant("LpNormalization", (3, 4, 2), axis=1, p=1)
    yield plain("LRN", (2, 5, 2, 2), size=3, alpha=0.5)
    yield variant("LRN", (1, 6, 2, 1), size=5, alpha=2.0, beta=0.5, bias=1.5)
    yield variant("LRN", (1, 6, 2, 1), size=4, alpha=2.0).but(formula=_even_lrn)
    yield plain("MeanVarianceNormalization", (3, 2, 2, 4))
    yield variant("MeanVarianceNormalization", (2, 9), axes=[1])


def _batch_norm(x: Array, *statistics: Array) -> Any:
    scale, bias, mean, variance = (values[:, None] for values in statistics)
    return (x - mean) / np.sqrt(variance + float(np.float32(1e-5))) * scale + bias


def _even_lrn(x: Array) -> Any:
    """A window of 4 has one channel before its centre, and two after it."""
    sums = np.stack([(x[:, max(0, c - 1) : c + 3] ** 2).sum(1) for c in range(x.shape[1])], 1)
    return x / (1 + 2.0 / 4 * sums) ** 0.75
