"""Products, convolutions, pools and recurrences."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emx_cgen.harness.derived.elements import FLOATS, Array, OpenValueError
from emx_cgen.harness.derived.seeds import Seed, between, edge, f64, i32, large, plain, reals, variant

_PADDINGS = ("SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET")
_SAME = [1, 1, 1, 1]
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# Each with the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[tuple[float, ...], Any]] = {
    "Relu": ((), lambda x: np.maximum(x, 0)),
    "Tanh": ((), np.tanh),
    "Sigmoid": ((), lambda x: 1 / (1 + np.exp(-x))),
    "Affine": ((0.5, 0.25), lambda x: 0.5 * x + 0.25),
    "LeakyRelu": ((0.25,), lambda x: np.where(x < 0, 0.25 * x, x)),
    "ThresholdedRelu": ((0.5,), lambda x: np.where(x >= 0.5, x, 0)),
    "ScaledTanh": ((1.5, 0.5), lambda x: 1.5 * np.tanh(0.5 * x)),
    "HardSigmoid": ((0.25, 0.375), lambda x: np.clip(0.25 * x + 0.375, 0, 1)),
    "Elu": ((0.5,), lambda x: np.where(x < 0, 0.5 * np.expm1(x), x)),
    "Softsign": ((), lambda x: x / (1 + np.abs(x))),
    "Softplus": ((), lambda x: np.logaddexp(x, 0)),
}


def seeds() -> Iterator[Seed]:
    for family in (_products, _convolutions, _pools, _recurrences, _signals):
        yield from family()


def _products() -> Iterator[Seed]:
    yield plain("MatMul", (3, 5), (5, 4))
    for a, b in (((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,)), ((2, 1, 3, 2), (3, 2, 4)), ((3, 1), (1, 9))):
        yield edge("MatMul", a, b)
    yield edge("MatMul", (2, 0), (0, 3))
    yield edge("MatMul", (0, 2), (2, 3))
    yield edge("MatMul", np.array([[2**31 + 1, 3]]), np.array([[2**31 + 1], [5]])).testing("beyond_53_bits")
    for rows, depth, columns in ((13, 37, 83), (1, 131, 67), (37, 67, 1), (7, 600, 18), (17, 331, 401)):
        yield large("MatMul", (rows, depth), (depth, columns))
    yield large("MatMul", (2, 3, 7, 19), (2, 3, 19, 21))
    yield plain("Gemm", (3, 5), (5, 4), (4,))
    yield variant("Gemm", (5, 3), (4, 5), (3, 1), transA=1, transB=1, alpha=2.0, beta=3.0)
    yield variant("Gemm", (3, 5), (5, 4), alpha=-0.5)
    yield variant("Gemm", (3, 5), (5, 4), (3, 4)).at(1, 6)
    yield edge("Gemm", (2, 3), (3, 2), ())
    yield edge("Gemm", (2, 0), (0, 3), (3,))
    yield large("Gemm", (9, 45), (35, 45), (35,), transB=1)
    yield large("Gemm", (23, 11), (23, 50), (11, 1), transA=1, alpha=0.5, beta=2.0)
    yield plain("Einsum", (3, 4), (4, 2), equation="ij,jk->ik")
    for equation, *shapes in (
        ("ii->i", (3, 3)),
        ("ii", (3, 3)),
        ("ba", (2, 3)),
        ("...ij,...j->...i", (2, 3, 4), (2, 4)),
        ("i,j,k->kji", (2,), (3,), (2,)),
        ("bij, bjk, bk -> i", (2, 2, 3), (2, 3, 2), (2, 2)),
    ):
        yield variant("Einsum", *shapes, equation=equation)
    yield large("Einsum", (2, 7, 3, 19), (2, 21, 3, 19), equation="bqhd,bkhd->bhqk")
    yield plain("Det", reals((2, 3, 3)))
    yield edge("Det", [[0.0, 2.0, 1.0], [1.0, 0.0, 3.0], [4.0, 1.0, 0.0]]).testing("zero_diagonal")
    yield edge("Det", [[1.0, 2.0], [2.0, 4.0]]).testing("singular")
    yield edge("Det", (1, 1))
    yield large("Attention", (1, 4, 7, 19), (1, 2, 21, 19), (1, 2, 21, 17))
    yield large("Attention", (1, 2, 18, 8), (1, 2, 18, 8), (1, 2, 18, 8), is_causal=1)
    for name, labels in (("NegativeLogLikelihoodLoss", [2, 0, 1, 2]), ("SoftmaxCrossEntropyLoss", i32([2, 0, 1, 2]))):
        yield plain(name, (4, 3), labels)
        yield edge(name, (4, 3), labels, between(0.5, 2, 3), ignore_index=2)


def _convolutions() -> Iterator[Seed]:
    yield plain("Conv", (2, 3, 5, 4), (2, 3, 3, 2), (2,))
    uneven = {"strides": [2, 1], "dilations": [1, 3], "pads": [2, 0, 1, 3]}
    yield variant("Conv", (2, 4, 7, 8), (6, 2, 3, 2), (6,), group=2, kernel_shape=[3, 2], **uneven)
    yield variant("Conv", (1, 2, 9), (3, 2, 3), strides=[2], pads=[0, 1])
    yield variant("Conv", (1, 2, 3, 4, 3), (2, 2, 2, 3, 2), pads=[1, 0, 0, 0, 1, 1])
    yield edge("Conv", (1, 2, 6, 5), (3, 2, 3, 2), auto_pad="SAME_UPPER", strides=[2, 1], dilations=[2, 3])
    yield edge("Conv", (1, 2, 2, 1), (2, 2, 3, 3), (2,), pads=[3, 1, 1, 4])
    yield edge("Conv", (0, 2, 3, 3), (2, 2, 2, 2))
    for x, w, how in (
        ((1, 19, 9, 11), (21, 19, 3, 3), {"pads": _SAME}),
        ((1, 32, 18, 17), (48, 32, 3, 3), {"pads": _SAME}),
        ((2, 16, 10, 11), (18, 16, 3, 3), {}),
        ((1, 16, 10, 9), (17, 16, 3, 3), {"dilations": [2, 2], "pads": [2] * 4}),
        ((1, 16, 17, 18), (16, 16, 3, 3), {"strides": [2, 2], "pads": _SAME}),
        ((1, 5, 4, 5, 6), (6, 5, 2, 3, 2), {"pads": [1, 0, 0, 0, 1, 1]}),
        ((2, 35, 5, 7), (70, 35, 1, 1), {}),
        ((1, 3, 17, 19), (18, 3, 5, 5), {"strides": [2, 2], "pads": [2, 1, 1, 2]}),
        ((1, 35, 9, 10), (35, 1, 3, 3), {"group": 35, "pads": _SAME}),
        ((1, 17, 11, 9), (34, 1, 5, 3), {"group": 17, "strides": [2, 2], "pads": [2, 1, 2, 1]}),
        ((2, 20, 9, 8), (20, 1, 3, 2), {"group": 20, "strides": [1, 2], "dilations": [2, 3], "pads": [0, 2, 1, 1]}),
        ((1, 18, 41), (20, 9, 3), {"group": 2, "dilations": [4], "pads": [8, 0]}),
        ((1, 128, 4, 5), (232, 64, 3, 3), {"group": 2}),  # in each group, weights that outgrow a cache
    ):
        yield large("Conv", x, w, w[:1], **how)
    yield plain("ConvTranspose", (1, 3, 3, 2), (3, 2, 2, 3), (2,))
    yield variant("ConvTranspose", (2, 4, 3), (4, 3, 3), group=2, strides=[3], pads=[2, 1], output_padding=[1])
    yield variant("ConvTranspose", (1, 2, 3, 3), (2, 2, 2, 2), dilations=[2, 1], strides=[1, 2], kernel_shape=[2, 2])
    yield large("ConvTranspose", (1, 19, 5, 6), (19, 17, 4, 4), (17,), strides=[2, 2], pads=_SAME)
    for padding in _PADDINGS:
        yield variant("Conv", (1, 2, 4, 5), (2, 2, 2, 4), auto_pad=padding)
        yield variant("ConvTranspose", (1, 2, 4), (2, 2, 3), strides=[2], auto_pad=padding)
    offsets = np.rint(8 * reals((1, 16, 2, 3))) / 8
    how = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [0, 1, 0, 0]}
    yield variant("DeformConv", (1, 4, 4, 4), (2, 2, 2, 2), offsets, (2,), (1, 8, 2, 3), kernel_shape=[2, 2], **how)


def _pools() -> Iterator[Seed]:
    for name in ("MaxPool", "AveragePool", "LpPool"):
        yield plain(name, (2, 2, 4, 5), kernel_shape=[2, 3])
        yield variant(name, (1, 2, 5, 6), kernel_shape=[3, 2], strides=[2, 1], pads=[2, 0, 1, 1])
        yield variant(name, (1, 2, 8), kernel_shape=[3], strides=[2], ceil_mode=1)
        yield variant(name, (1, 1, 7, 5), kernel_shape=[2, 2], dilations=[3, 2])
        yield variant(name, (1, 1, 3, 4, 3), kernel_shape=[2, 2, 2])
        for padding in _PADDINGS:
            yield variant(name, (1, 2, 5, 4), kernel_shape=[2, 3], strides=[2, 2], auto_pad=padding)
        yield large(name, (1, 19, 9, 11), kernel_shape=[3, 3], strides=[2, 2], pads=_SAME)
    yield variant("AveragePool", (1, 2, 5), kernel_shape=[3], strides=[2], pads=[2, 1], count_include_pad=1)
    yield edge("AveragePool", (1, 2, 5), kernel_shape=[3], strides=[2], pads=[1, 0], ceil_mode=1)
    yield edge("AveragePool", (1, 2, 5), kernel_shape=[3], strides=[2], pads=[1, 0], ceil_mode=1, count_include_pad=1)
    for p in (1, 3):
        yield variant("LpPool", (1, 2, 5), kernel_shape=[2], p=p)
        yield variant("GlobalLpPool", (1, 2, 5), p=p)
    yield variant("MaxPool", (1, 2, 5, 4), kernel_shape=[2, 2], auto_pad="SAME_LOWER")
    yield edge("MaxPool", -np.abs(reals((1, 2, 3, 3))), kernel_shape=[2, 2], pads=_SAME).testing("negative")
    yield edge("MaxPool", f64([[[-np.inf, -np.inf, 1, np.inf]]]), kernel_shape=[2])
    for order in (0, 1):
        seed = variant("MaxPool", (2, 2, 4, 5), kernel_shape=[2, 2], strides=[2, 2], storage_order=order)
        yield seed.but(outputs="yy", types=("float32", "float64"))
    for name in ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"):
        yield plain(name, (2, 3, 2, 4))
        yield edge(name, -np.abs(reals((1, 2, 5)))).testing("negative")
        yield edge(name, (1, 2, 2, 1, 3))
        yield large(name, (1, 19, 7, 7))


def _elman(activation: Any, limit: float = np.inf) -> Any:
    def formula(x: Array, w: Array, r: Array, b: Any = None, lengths: Any = None) -> Any:
        states, y = np.zeros((x.shape[1], r.shape[1])), np.zeros((len(x), 1, x.shape[1], r.shape[1]))
        for step, inputs in enumerate(x):
            goes_on = slice(None) if lengths is None else step < lengths
            new = activation(np.clip(inputs @ w[0].T + states @ r[0].T, -limit, limit))
            y[step, 0, goes_on] = states[goes_on] = new[goes_on]
        return (y, states[None]) if lengths is None else states[None]

    return formula


def _gated(name: str, gate: Any, limit: float) -> Any:
    """A GRU with `linear_before_reset`, or an LSTM, in both directions, without biases."""

    def run(steps: Array, w: Array, r: Array) -> Array:
        h = c = np.zeros(r.shape[1])
        for x in steps:
            a, b = np.split(w @ x, _GATES[name]), np.split(r @ h, _GATES[name])
            first, second, third = (gate(np.clip(a[k] + b[k], -limit, limit)) for k in range(3))
            if name == "GRU":
                h = (1 - first) * np.tanh(np.clip(a[2] + second * b[2], -limit, limit)) + first * h
            else:
                c = third * c + first * np.tanh(np.clip(a[3] + b[3], -limit, limit))
                if np.abs(c).max() > limit:
                    raise OpenValueError("the specification does not say whether the cell state is clipped")
                h = second * np.tanh(c)
        return h

    def formula(x: Array, w: Array, r: Array, b: None, lengths: Array) -> Any:
        last = np.zeros((2, x.shape[1], r.shape[2]))
        for entry, length in enumerate(lengths):
            for way, steps in enumerate([np.arange(length), np.arange(length)[::-1]]):
                last[way, entry] = run(x[steps, entry], w[way], r[way])
        return last

    return formula


def _each_way_its_own(name: str) -> Any:
    """Computes a recurrence without biases: forwards with the usual activations, and backwards with Sigmoid for all of
    them.
    """
    sigmoid = _ACTIVATIONS["Sigmoid"][1]

    def run(steps: Array, w: Array, r: Array, squash: Any) -> Array:
        h = c = np.zeros((steps.shape[1], r.shape[1]))
        states = []
        for x in steps:
            gates = np.split(x @ w.T + h @ r.T, _GATES[name], 1)
            if name == "RNN":
                h = squash(gates[0])
            elif name == "GRU":
                candidate = x @ np.split(w, 3)[2].T + (sigmoid(gates[1]) * h) @ np.split(r, 3)[2].T
                h = (1 - sigmoid(gates[0])) * squash(candidate) + sigmoid(gates[0]) * h
            else:
                c = sigmoid(gates[2]) * c + sigmoid(gates[0]) * squash(gates[3])
                h = sigmoid(gates[1]) * squash(c)
            states.append(h)
        return np.stack(states)

    def formula(x: Array, w: Array, r: Array) -> Any:
        forwards, backwards = run(x, w[0], r[0], np.tanh), run(x[::-1], w[1], r[1], sigmoid)
        return np.stack([forwards, backwards[::-1]], 1), np.stack([forwards[-1], backwards[-1]])

    return formula


def _recurrences() -> Iterator[Seed]:
    def operands(name: str, ways: int, hidden: int = 3, width: int = 2) -> tuple[Array, Array, Array]:
        rows, scale = _GATES[name] * hidden, 0.5 / hidden**0.5
        return reals((3, 2, width)), scale * reals((ways, rows, width)), scale * reals((ways, rows, hidden), 1)

    for name, gates in _GATES.items():
        outputs, states = ("yyy", 2) if name == "LSTM" else ("yy", 1)
        yield plain(name, *operands(name, 1), hidden_size=3).but(outputs="yy")
        for direction, ways in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
            rest = [(ways, 6 * gates), None, *[(ways, 2, 3)] * states, *[(ways, 9)] * (states - 1)]
            yield variant(name, *operands(name, ways), *rest, hidden_size=3, direction=direction).but(outputs=outputs)
        yield variant(name, *operands(name, 1), None, None, (1, 2, 3), hidden_size=3).but(outputs="-y")
        yield variant(name, *operands(name, 1), hidden_size=3, layout=1).but(outputs="yy")
        yield large(name, *operands(name, 1, 19, 21), (1, 38 * gates), hidden_size=19).but(outputs=outputs)
    yield variant("GRU", *operands("GRU", 1), (1, 18), hidden_size=3, linear_before_reset=1).but(outputs="yy")
    yield variant("LSTM", *operands("LSTM", 1), None, None, (1, 2, 3), hidden_size=3).but(outputs="--y")
    for activation, (numbers, function) in _ACTIVATIONS.items():
        given = {key: [value] for key, value in zip(("activation_alpha", "activation_beta"), numbers)}
        seed = variant("RNN", *operands("RNN", 1), hidden_size=3, activations=[activation], **given)
        yield seed.but(outputs="yy", formula=_elman(function), types=FLOATS[:2])
    for name, forward in (("RNN", ["Tanh"]), ("GRU", ["Sigmoid", "Tanh"]), ("LSTM", ["Sigmoid", "Tanh", "Tanh"])):
        own = {"hidden_size": 3, "direction": "bidirectional", "activations": [*forward, *["Sigmoid"] * len(forward)]}
        yield variant(name, *operands(name, 2), **own).but(outputs="yy", formula=_each_way_its_own(name))
    # The text does not say what Y holds past the end of a sequence, so these ask only for the last state.
    seed = variant("RNN", *operands("RNN", 1), None, i32([3, 1]), hidden_size=3, clip=0.5)
    yield seed.but(outputs="-y", formula=_elman(np.tanh, 0.5))
    hard, sigmoid = _ACTIVATIONS["HardSigmoid"][1], _ACTIVATIONS["Sigmoid"][1]
    both = {"hidden_size": 3, "direction": "bidirectional"}
    slopes = {"activation_alpha": [0.25] * 2, "activation_beta": [0.375] * 2}
    for name, how, formula in (
        ("GRU", {"linear_before_reset": 1, "clip": 0.5}, _gated("GRU", sigmoid, 0.5)),
        (
            "GRU",
            {"linear_before_reset": 1, "activations": ["HardSigmoid", "Tanh"] * 2, **slopes},
            _gated("GRU", hard, 9),
        ),
        ("LSTM", {"activations": ["HardSigmoid", "Tanh", "Tanh"] * 2, **slopes}, _gated("LSTM", hard, 9)),
        ("LSTM", {"clip": 0.5}, _gated("LSTM", sigmoid, 0.5)),
    ):
        yield variant(name, *operands(name, 2), None, i32([3, 2]), **both, **how).but(outputs="-y", formula=formula)


def _signals() -> Iterator[Seed]:
    yield plain("DFT", (2, 6, 1))
    yield variant("DFT", (1, 5, 2), 8, inverse=1)
    yield variant("DFT", (1, 7, 1), i32(4), onesided=1)
    yield variant("DFT", (1, 3, 4, 2), None, 2)
    yield large("DFT", (1, 64, 2))
    yield large("DFT", (1, 45, 1), onesided=1)
    yield plain("STFT", (1, 16, 1), 4, (8,))
    yield variant("STFT", (2, 11, 1), 3, None, 5, onesided=0)
    yield variant("STFT", (1, 12, 1), 2, (6,), 6, onesided=1)
