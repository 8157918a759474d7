"""The steps that a random graph is made of. Each takes a float32 value, and gives another."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from emx_cgen.harness.findings.drawing.growing import WIDTHS, Graph, Rule, need

RULES: list[Rule] = []
_Rule = TypeVar("_Rule", bound=Rule)


def rule(weight: int = 1) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.extend([function] * weight)
        return function

    return register


@rule(3)
def unary(g: Graph, x: str) -> str:
    return g.add(
        g.pick("Relu", "Neg", "Abs", "Tanh", "Sigmoid", "LeakyRelu", "HardSwish", "Erf", "Softplus", "Gelu"), x
    )


@rule(3)
def broadcast(g: Graph, x: str) -> str:
    shape = [g.pick(1, 1, 3) if n == 1 else g.pick(n, 1) for n in g.shape(x)]
    operands = [x, g.weight(*shape[g.random.randint(0, len(shape)) :])]
    return g.add(g.pick("Add", "Sub", "Mul", "Max", "Min"), *operands[:: g.pick(1, -1)])


@rule(3)
def diamond(g: Graph, x: str) -> str:
    twins = [out for node in g.nodes for out in node.output[:1] if g.shape(out) == g.shape(x)]
    other = g.pick(*(name for name in [x, *twins] if g.values[name].dtype == np.float32))
    other = unary(g, x) if other == x else other
    return g.add("Concat", x, other, axis=g.axis(x)) if g.chance(0.3) else g.add(g.pick("Add", "Mul", "Sub"), x, other)


def window(g: Graph, x: str) -> dict[str, Any]:
    need(3 <= g.rank(x) <= 5)
    rank = g.rank(x) - 2
    kernel = [g.pick(1, 3)] * rank if g.chance(0.4) else g.ints(rank, 1, 4)
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": g.ints(rank, 1, g.pick(1, 2, 3))}
    if g.chance(0.25):
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    attributes["dilations"] = g.ints(rank, 1, g.pick(1, 1, 3))
    return attributes | {"pads": [g.random.randint(0, k - 1) for k in kernel * 2]}


def fitting_window(g: Graph, x: str) -> dict[str, Any]:
    attributes = window(g, x)
    gaps = attributes.get("dilations", [1] * 3)
    need(all((k - 1) * gap < n for k, gap, n in zip(attributes["kernel_shape"], gaps, g.shape(x)[2:])))
    return attributes


def conv_layout(g: Graph, x: str) -> tuple[int, int, int]:
    need(g.rank(x) > 1)
    channels = g.shape(x)[1]
    group = g.pick(1, 1, 1, channels, g.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
    return channels, group, g.pick(*WIDTHS) if group == 1 else g.pick(1, 1, 2, 5)


@rule(5)
def conv(g: Graph, x: str, weight: Callable[..., str] | None = None) -> str:
    attributes = window(g, x)
    channels, group, features = conv_layout(g, x)
    w = (weight or g.weight)(group * features, channels // group, *attributes["kernel_shape"])
    return g.add("Conv", x, w, *[g.weight(group * features)] * g.chance(), group=group, **attributes)


@rule(2)
def conv_transpose(g: Graph, x: str) -> str:
    attributes = window(g, x)
    channels, group, features = conv_layout(g, x)
    attributes["output_padding"] = [g.random.randint(0, s - 1) * g.chance() for s in attributes["strides"]]
    if "pads" in attributes and g.chance(0.2):
        del attributes["pads"]
        attributes["output_shape"] = [n * s for n, s in zip(g.shape(x)[2:], attributes["strides"])]
    w = g.weight(channels, features, *attributes["kernel_shape"])
    return g.add("ConvTranspose", x, w, *[g.weight(group * features)] * g.chance(), group=group, **attributes)


@rule(4)
def pool(g: Graph, x: str) -> str:
    attributes = fitting_window(g, x)
    attributes["ceil_mode"] = int("pads" in attributes and g.chance())
    kind = g.pick("MaxPool", "AveragePool", "LpPool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    if kind == "MaxPool" and g.is_exact(x) and g.chance(0.3):
        return g.add(kind, x, outputs=2, storage_order=g.pick(0, 1), **attributes)
    own = {"AveragePool": {"count_include_pad": g.pick(0, 1)}, "LpPool": {"p": g.pick(1, 2, 3)}}.get(kind, {})
    return g.add(kind, x, **({} if "Global" in kind else attributes | own))


@rule(4)
def matmul(g: Graph, x: str, weight: Callable[..., str] | None = None) -> str:
    need(g.rank(x) > 0)
    shape, columns, weight = g.shape(x), g.pick(*WIDTHS), weight or g.weight
    if len(shape) == 2 and g.chance():
        flip_a, flip_b = g.ints(2, 0, 1)
        w = weight(*(shape[1 - flip_a], columns)[:: 1 - 2 * flip_b])
        return g.add(
            "Gemm",
            x,
            w,
            g.weight(columns),
            transA=flip_a,
            transB=flip_b,
            alpha=g.pick(1.0, 0.5),
            beta=g.pick(1.0, -2.0),
        )
    batch = [g.pick(n, 1) for n in shape[:-2]] * g.chance(0.3)
    if len(shape) > 1 and g.chance(0.2):
        return g.add("MatMul", weight(*batch, columns, shape[-2]), x)
    if len(shape) > 1 and g.chance(0.2):
        return g.add("MatMul", x, g.add("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]))
    return g.add("MatMul", x, weight(*batch, shape[-1], columns))


def requantised(g: Graph, x: str, scale: float) -> str:
    dtype = g.pick(np.int8, np.uint8)
    parameters = g.operand(scale, np.float32), g.operand(g.pick(0, 3, 128, 255) + np.iinfo(dtype).min, dtype)
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *parameters), *parameters)


def dequantised_weight(g: Graph, shape: Sequence[int], least_exponent: int = -6) -> str:
    axis = g.pick(0, len(shape) - 1)
    channels = [shape[axis]] * g.chance()
    scale = g.operand(2.0 ** g.numbers.integers(least_exponent, least_exponent + 2, channels), np.float32)
    zero = g.operand(g.numbers.integers(-3, 4, channels) * g.chance(0.2), np.int8)
    return g.add("DequantizeLinear", g.operand(g.numbers.integers(-128, 128, shape), np.int8), scale, zero, axis=axis)


@rule(4)
def quantised(g: Graph, x: str) -> str:
    need(g.is_exact(x))
    y = g.pick(conv, matmul)(g, requantised(g, x, g.pick(0.125, 0.25)), lambda *shape: dequantised_weight(g, shape))
    y = g.add("Relu", y) if g.chance() else y
    if g.is_exact(y) and g.chance(0.7):
        return requantised(g, y, g.pick(0.25, 1.0))
    result, g.slack = requantised(g, y, 0.37), 0.38
    return result


@rule(3)
def resize(g: Graph, x: str) -> str:
    need(g.rank(x) == 4)
    mode = g.pick("nearest", "linear", "cubic")
    transforms = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
    transform = g.pick(*transforms, "tf_crop_and_resize")
    attributes = {"mode": mode, "coordinate_transformation_mode": transform, "axes": [2, 3]}
    if mode == "nearest":
        attributes["nearest_mode"] = g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    else:
        attributes["antialias"] = int(g.chance(0.3))
        attributes["exclude_outside"] = int((mode == "cubic" or attributes["antialias"]) and g.chance())
        attributes["cubic_coeff_a"] = g.pick(-0.75, -0.5)
    roi = ""
    if transform == "tf_crop_and_resize":
        roi = g.operand([g.pick(0, 0.25, -0.25), g.pick(0, 0.5), g.pick(1, 0.75), g.pick(1, 1.25)], np.float32)
        attributes["extrapolation_value"] = 3.0
    if g.chance():
        scales = g.operand([g.pick(2, 1, 0.5, 3, 1.5, 0.7, 2.3) for _ in range(2)], np.float32, 0.1)
        return g.add("Resize", x, roi, scales, **attributes)
    policy = g.pick("stretch", "stretch", "not_larger", "not_smaller")
    return g.add("Resize", x, roi, "", g.list_of(g.ints(2, 1, 16), 0.1), keep_aspect_ratio_policy=policy, **attributes)


@rule(2)
def pad(g: Graph, x: str) -> str:
    axes, mode = g.axes(x), g.pick("constant", "edge", "reflect", "wrap")
    pads = g.list_of(g.ints(2 * len(axes), -1 if mode == "constant" else 0, 3), 0.2 * (len(axes) < 3))
    return g.add("Pad", x, pads, g.weight() if g.chance() else "", g.list_of(axes), mode=mode)


@rule(2)
def cut(g: Graph, x: str) -> str:
    axes = g.axes(x)
    if g.chance(0.2):
        return g.add("Split", x, outputs=2, axis=axes[0], num_outputs=2)
    steps = [g.pick(1, 1, 2, 3, -1, -2) for _ in axes]
    bounds = [(g.pick(0, 1, 2, -3, -100), g.pick(2**62, -1, 3, 100))[:: np.sign(step)] for step in steps]
    starts, ends = (g.list_of(side, 0.1) for side in zip(*bounds))
    return g.add("Slice", x, starts, ends, g.list_of(axes), g.list_of(steps))


@rule(3)
def transpose(g: Graph, x: str) -> str:
    need(g.rank(x) > 1)
    return g.add("Transpose", x, perm=g.random.sample(range(g.rank(x)), g.rank(x)))


@rule(3)
def reshape(g: Graph, x: str) -> str:
    """As exporters write it, with the target worked out from the shape."""
    need(g.rank(x) > 0)
    axis = g.random.randint(0, g.rank(x) - 1)
    shape, factor = g.add("Shape", x), g.pick(*(n for n in (1, 2, 3, 4) if g.shape(x)[axis] % n == 0))
    head = g.add("Slice", shape, g.list_of([0]), g.list_of([axis])) if axis else None
    own = g.add("Unsqueeze", g.add("Gather", shape, g.list_of(axis)), g.list_of([0]))
    middle = [g.add("Div", own, g.list_of([factor])), g.list_of([factor])][: g.pick(0, 1, 2) if g.rank(x) < 5 else 0]
    return g.add("Reshape", x, g.add("Concat", *filter(None, [head, *middle, g.list_of([-1])]), axis=0), allowzero=1)


@rule(2)
def reduce(g: Graph, x: str) -> str:
    kind = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp")
    result = g.add(kind, x, g.list_of(g.axes(x)[:2]), keepdims=(keep := g.pick(1, 0)))
    return g.add("Sub", x, result) if keep and g.chance() else result


def batch_norm(g: Graph, x: str) -> str:
    need(g.rank(x) > 1)
    variance = g.operand(np.abs(g.data(g.shape(x)[1])) + 0.5, np.float32)
    return g.add("BatchNormalization", x, *(g.weight(g.shape(x)[1]) for _ in range(3)), variance)


@rule(3)
def normalise(g: Graph, x: str) -> str:
    axis, kind = g.axis(x), g.pick("Softmax", "LogSoftmax", "Layer", "RMS", "Batch", "Instance", "Lp")
    need(np.abs(g.values[x]).max() < 50 or g.is_exact(x))
    if "Softmax" in kind:
        return g.add(kind, x, axis=axis)
    if kind == "Batch":
        return batch_norm(g, x)
    if kind == "Instance":
        need(g.rank(x) > 2)
        return g.add("InstanceNormalization", x, *(g.weight(g.shape(x)[1]) for _ in range(2)), epsilon=0.5)
    if kind == "Lp":
        need(g.is_exact(x))
        return g.add("LpNormalization", x, axis=axis, p=g.pick(1, 2))
    operands = [g.weight(*g.shape(x)[axis:]) for _ in range(1 if kind == "RMS" else g.pick(1, 2))]
    return g.add(f"{kind}Normalization", x, *operands, axis=axis, epsilon=0.5)


@rule(2)
def index(g: Graph, x: str) -> str:
    axis = g.axis(x)
    extent = g.shape(x)[axis]
    kind = g.pick("Gather", "CumSum", "TopK", "ScatterElements", "Tile")
    if kind == "Gather":
        return g.add(kind, x, g.list_of(g.ints(g.pick(1, 3), -extent, extent - 1), 0.5), axis=axis)
    if kind == "CumSum":
        return g.add(kind, x, g.list_of(axis, 0.2), exclusive=g.pick(0, 1), reverse=g.pick(0, 1))
    if kind == "TopK":
        need(g.is_exact(x))
        return g.add(kind, x, g.list_of(g.ints(1, 1, extent), 0.2), outputs=2, axis=axis, largest=g.pick(0, 1))
    if kind == "Tile":
        return g.add(kind, x, g.list_of(g.ints(g.rank(x), 1, 2)))
    positions = g.list_of(g.numbers.integers(-extent, extent, g.shape(x)), 0.5)
    return g.add(kind, x, positions, x, axis=axis, reduction=g.pick("add", "max"))


@rule(4)
def recurrent(g: Graph, x: str) -> str:
    need(g.rank(x) == 3 and np.abs(g.values[x]).max() < 20 and g.shape(x)[0] < 20)
    steps, batch, features = g.shape(x)
    kind, gates, functions = g.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, size = g.pick("forward", "reverse", "bidirectional"), g.pick(*WIDTHS[:13])
    ways = 2 if direction == "bidirectional" else 1
    attributes = {"direction": direction, "hidden_size": size} | ({"clip": 1.5} if g.chance(0.3) else {})
    own = {"GRU": {"linear_before_reset": g.pick(0, 1)}, "LSTM": {"input_forget": int(g.chance(0.2))}}
    attributes |= own.get(kind, {})
    if g.chance(0.3):
        names = [g.pick("Tanh", "Sigmoid", "Softsign", "HardSigmoid", "ScaledTanh") for _ in range(functions * ways)]
        attributes |= {"activations": names, "activation_alpha": [0.25] * 6, "activation_beta": [0.5] * 6}
    optional = [g.weight(ways, 2 * gates * size), g.operand(g.ints(batch, 0, steps), np.int32, 0.7)]
    optional += [g.weight(ways, batch, size) for _ in range(1 + (kind == "LSTM"))] + [g.weight(ways, 3 * size)] * (
        kind == "LSTM"
    )
    w, r = g.weight(ways, gates * size, features), g.operand(g.data((ways, gates * size, size)) / 8, run_time=0.1)
    operands = [name if g.chance() else "" for name in optional]
    return g.add(kind, x, w, r, *operands, outputs=g.pick(1, 2, 2 + (kind == "LSTM")), **attributes)
