"""Random image networks, and plans that chain far more of them than the search would choose."""

import random

import numpy as np
from firmware_support import Quantized, codes
from support import floats

from emx_cgen.schedule import scheduler
from emx_cgen.schedule.search import Cover


class Network(Quantized):
    """In int8 or in float. `shapes` holds each value's shape."""

    def __init__(self, is_integer, seed=0):
        super().__init__()
        self.is_integer, self.random, self.shapes = is_integer, random.Random(seed), {}

    def start(self, *shape):
        x = self.input(codes(*shape), 0.02, -3) if self.is_integer else self.raw(floats(*shape))
        self.shapes[x] = shape
        return x

    def layer(self, value, shape):
        value = self.requantize(value, 0.03, self.random.randint(-20, 20)) if self.is_integer else value
        self.shapes[value] = tuple(shape)
        return value

    def finish(self, x):
        self.output(x, 0.03, 1) if self.is_integer else self.outputs.append(self.op("Identity", x))

    def _slid(self, x, channels, kernel, strides, dilations, pads):
        batch, _, *extents = self.shapes[x]
        sides = zip(extents, kernel, strides, dilations, pads, pads[len(kernel) :])
        return (batch, channels, *((n + a + b - (k - 1) * d - 1) // s + 1 for n, k, s, d, a, b in sides))

    def conv(self, x, channels, kernel, stride=1, dilation=1, pads=None, group=1):
        rank = len(self.shapes[x]) - 2
        kernel, strides, dilations = [kernel] * rank, [stride] * rank, [dilation] * rank
        pads = pads or [kernel[0] // 2 * dilation] * 2 * rank
        shape = self._slid(x, channels, kernel, strides, dilations, pads)
        if min(shape) < 1:
            return x
        size = (channels, self.shapes[x][1] // group, *kernel)
        scale = np.prod(size[1:]) ** -0.5
        w = (
            self.weight(*size, scale=scale / 70)
            if self.is_integer
            else self.constant(floats(*size) * np.float32(scale))
        )
        y = self.op("Conv", x, w, self.bias(channels), strides=strides, dilations=dilations, pads=pads, group=group)
        return self.layer(self.op("Relu", y) if self.random.random() < 0.3 else y, shape)

    def pool(self, x, op, kernel, stride, pad=0):
        rank = len(self.shapes[x]) - 2
        kernel, strides, pads = [kernel] * rank, [stride] * rank, [pad] * 2 * rank
        shape = self._slid(x, self.shapes[x][1], kernel, strides, [1] * rank, pads)
        if min(shape) < 1:
            return x
        return self.layer(self.op(op, x, kernel_shape=kernel, strides=strides, pads=pads), shape)

    def alike(self, op, *operands):
        return self.layer(self.op(op, *operands), self.shapes[operands[0]])

    def joined(self, axis, *parts):
        shape = list(self.shapes[parts[0]])
        shape[axis] = sum(self.shapes[part][axis] for part in parts)
        return self.layer(self.op("Concat", *parts, axis=axis), shape)

    def pooled(self, x, op="GlobalAveragePool"):
        return self.layer(self.op(op, x), (*self.shapes[x][:2], *[1] * (len(self.shapes[x]) - 2)))

    def block(self, x, kind):
        pick, (_, channels, *extents) = self.random.choice, self.shapes[x]
        width, stride = pick([3, 4, 8, 10, 16]), pick([1, 1, 2, 3] if extents[0] > 12 else [1])
        match kind:
            case "conv":
                pads = [self.random.randint(0, 2) for _ in extents * 2]
                return self.conv(x, width, pick([1, 2, 3, 3, 5]), stride, pick([1, 1, 2]), pads)
            case "depthwise":
                return self.conv(self.conv(x, 8, 1), 8, pick([3, 5]), stride, pick([1, 2]), group=pick([8, 8, 2]))
            case "pool":
                kernel = pick([2, 3])
                return self.pool(x, pick(["MaxPool", "AveragePool"]), kernel, stride, pick([0, kernel - 2]))
            case "residual":
                return self.alike("Add", x, self.conv(self.conv(x, width, 3), channels, 3, dilation=pick([1, 2])))
            case "projection":
                return self.alike(
                    "Add", self.conv(x, width, 1, stride), self.conv(self.conv(x, 4, 3, stride), width, 3)
                )
            case "concat":
                return self.joined(pick([1, 1, 2]), self.conv(x, channels, 3), self.pool(x, "MaxPool", 3, 1, 1), x)
            case "gate":
                return self.alike("Mul", x, self.alike("Sigmoid", pick([self.pooled, lambda x: x])(x)))
            case "second reader":
                self.finish(pick([self.pooled(x, "GlobalMaxPool"), self.conv(x, 4, 3, 2), x]))
                return self.conv(self.alike("Tanh", x), 16, 3)
            case "dense":
                order = [0, *range(2, len(extents) + 2), 1]
                rows = self.op("Transpose", x, perm=order)
                w = self.constant(codes(channels, width) if self.is_integer else floats(channels, width) / 3)
                w = self.op("DequantizeLinear", w, self.constant(np.float32(0.004))) if self.is_integer else w
                y = self.layer(self.op("MatMul", rows, w), ())
                y = self.op("Transpose", y, perm=np.argsort(order).tolist())
                return self.layer(y, (self.shapes[x][0], width, *extents))
        raise ValueError(kind)


KINDS = ["conv", "depthwise", "pool", "residual", "projection", "concat", "gate", "second reader", "dense"]
SHAPES = [(1, 3, 29, 11), (1, 4, 22, 8), (1, 5, 41), (3, 2, 7, 6), (1, 2, 13, 4, 5), (1, 3, 1, 37)]


def random_network(is_integer, seed, shape=None):
    """Each kind of block once, in any order."""
    network = Network(is_integer, seed)
    x = network.conv(network.start(*(shape or SHAPES[seed % len(SHAPES)])), 8, 3)
    for kind in network.random.sample(KINDS, len(KINDS)):
        x = network.block(x, kind)
    network.finish(network.conv(x, 7, 1))
    network.finish(network.pooled(x))
    return network


def chain_at_random(monkeypatch, seed):
    """Has the scheduler take long chains, of any band height, whatever they save."""
    choose = random.Random(seed).choice

    def run(self, graph):
        search = scheduler._Search(graph, self.target, self.options, self.numerics)
        graph.nodes[:] = search.choice_for(*search.covers()).nodes

    def one_cover(stretches):
        chosen = []
        while ahead := [s for s in stretches if s.steps.start == (chosen[-1].steps.stop if chosen else 0)]:
            chosen.append(max((choose(ahead) for _ in range(3)), key=lambda stretch: len(stretch.steps)))
        return [Cover(tuple(chosen))]

    monkeypatch.setattr(scheduler.Scheduler, "run", run)
    monkeypatch.setattr(scheduler, "covers", one_cover)


def leave_unscheduled(monkeypatch):
    monkeypatch.setattr(scheduler.Scheduler, "run", lambda self, graph: None)
