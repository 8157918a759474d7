"""QDQ networks. Scales are powers of two, so every layer is exact; a layer that is not ends the graph."""

from random import Random

import numpy as np

from emx_cgen.harness.findings.drawing.growing import Drawn, Graph, Guide, grow, need
from emx_cgen.harness.findings.drawing.layers import conv, cut, dequantised_weight, matmul, pad, pool, transpose

INEXACT = ("AveragePool", "GlobalAveragePool", "LpPool", "Sigmoid", "Tanh", "HardSwish", "Softmax", "LeakyRelu")


def quantize(g: Graph, x: str, is_last: bool = False) -> str:
    """A scale that fits the values, or saturates the largest."""
    peak = np.abs(g.values[x]).max()
    need(2**-6 < peak < 2**8)
    scale = 2.0 ** np.ceil(np.log2(peak / g.pick(64, 127, 255, 400)))
    if is_last:
        scale *= g.pick(1, 0.73, 1.37)
        g.slack = 1.01 * scale
    dtype = g.pick(np.int8, np.int8, np.uint8)
    zero = g.pick(0, 100, 128, 128, 131) + np.iinfo(dtype).min
    parameters = g.operand(scale, np.float32), g.operand(zero, dtype)
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *parameters), *parameters)


def product(g: Graph, x: str) -> str:
    y = g.pick(conv, conv, matmul)(g, x, lambda *shape: dequantised_weight(g, shape, least_exponent=-9))
    bounds = g.operand(0, np.float32), g.operand(6, np.float32)
    return str(g.pick(lambda: y, lambda: g.add("Relu", y), lambda: g.add("Clip", y, *bounds))())


def pair(g: Graph, x: str) -> str:
    dequantised = [node.output[0] for node in g.nodes if node.op_type == "DequantizeLinear"]
    other = g.pick(*(name for name in dequantised if g.shape(name) == g.shape(x)))
    other = quantize(g, g.add("Neg", x)) if other == x else other
    return g.add("Concat", x, other, axis=g.axis(x)) if g.chance(0.3) else g.add(g.pick("Add", "Sub", "Mul"), x, other)


def function(g: Graph, x: str) -> str:
    return g.add(g.pick("Relu", "Abs", "Sigmoid", "Tanh", "HardSwish", "Softmax", "LeakyRelu"), x)


def layer(g: Graph, x: str) -> str:
    work = g.pick(product, product, product, pair, pair, pool, function, pad, cut, transpose)
    y = work(g, quantize(g, x) if x in g.inputs else x)
    return quantize(g, y, is_last=g.nodes[-1].op_type in INEXACT or g.chance(0.15))


def quantized_graph(chance: Random, guide: Guide) -> Drawn:
    graph = grow(chance, guide, [layer], most_steps=6)
    return Drawn.of(graph.model(), list(graph.feeds()), atol=graph.slack)
