"""Chains that optimisers look for, as exporters spell them. The near misses matter as much as the matches."""

import numpy as np

from emx_cgen.harness.findings.drawing import layers
from emx_cgen.harness.findings.drawing.growing import Graph, need
from emx_cgen.harness.findings.drawing.layers import rule


def _scalar(g: Graph, value: float) -> str:
    return g.operand(value, np.float32)


@rule(2)
def activation(g: Graph, x: str) -> str:
    kind = g.pick("Clip", "Clip", "Swish", "Gelu", "HardSwish", "PRelu", "Div", "Where", "Elu", "HardSigmoid")
    if kind == "Clip":
        return g.add(kind, x, _scalar(g, g.pick(0, 0, -1, 0.5)), *[_scalar(g, g.pick(6, 1))] * g.chance(0.8))
    if kind == "Swish":
        return g.add("Mul", x, g.add("Sigmoid", x if g.chance() else g.add("Mul", x, _scalar(g, 1.702))))
    if kind == "Gelu":
        erf = g.add("Erf", g.add("Div", x, _scalar(g, g.pick(2**0.5, 2**0.5, 1.5))))
        return g.add("Mul", g.add("Mul", x, g.add("Add", erf, _scalar(g, 1))), _scalar(g, g.pick(0.5, 0.5, 0.25)))
    if kind == "HardSwish":
        clipped = g.add("Clip", g.add("Add", x, _scalar(g, g.pick(3, 3, 2))), _scalar(g, 0), _scalar(g, 6))
        return g.add("Div", g.add("Mul", x, clipped), _scalar(g, 6))
    if kind == "PRelu":
        return g.add(kind, x, g.weight(*(g.pick(n, 1) for n in g.shape(x)[1:])))
    if kind == "Div":
        return g.add(kind, x, _scalar(g, g.pick(2, -4, 1)))
    if kind == "Where":
        need(g.is_exact(x))
        return g.add(kind, g.add("Greater", x, _scalar(g, 0.3)), x, g.weight(*g.shape(x)[-1:]))
    return g.add(kind, x, alpha=g.pick(0.25, 1.0))


@rule(5)
def block(g: Graph, x: str) -> str:
    """A product with what gets folded into it: padding before, and scales, a residual or an activation after."""
    if g.rank(x) > 2 and g.chance(0.3):
        pads = [*[0, 0], *g.ints(g.rank(x) - 2, 0, 2), *[0, 0], *g.ints(g.rank(x) - 2, 0, 2)]
        x = g.add("Pad", x, g.list_of(pads), *[_scalar(g, g.pick(0, 1))] * g.chance(0.3))
        return str(g.pick(layers.conv, layers.pool)(g, x))
    y: str = g.pick(layers.conv, layers.conv, layers.conv_transpose, layers.matmul, layers.matmul)(g, x)
    for _ in range(g.pick(1, 2, 3)):
        y = g.pick(layers.batch_norm, layers.broadcast, layers.broadcast, layers.diamond, layers.unary, activation)(
            g, y
        )
    return y


@rule(2)
def spelled_normalisation(g: Graph, x: str) -> str:
    need(np.abs(g.values[x]).max() < 50)
    axes = g.list_of(g.pick([-1], [-1], g.axes(x)[:2]))
    centred = g.add("Sub", x, g.add("ReduceMean", x, axes)) if g.chance(0.7) else x
    variance = g.add("ReduceMean", g.add("Pow", centred, _scalar(g, 2)), axes)
    y = g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, _scalar(g, 0.5))))
    y = g.add("Mul", y, g.weight(*g.pick(g.shape(x)[-1:], g.shape(x)[-1:], (1,), g.shape(x)[-2:])))
    return g.add("Add", y, g.weight(g.shape(x)[-1])) if g.chance() else y


@rule(2)
def attention(g: Graph, x: str) -> str:
    need(g.rank(x) in (3, 4) and np.abs(g.values[x]).max() < 8 and g.shape(x)[-1] < 20)
    *_, length, width = g.shape(x)
    keys = g.add("MatMul", x, g.weight(width, width))
    order = [*range(g.rank(x) - 2), g.rank(x) - 1, g.rank(x) - 2]
    scores = g.add("MatMul", x, g.add("Transpose", keys, perm=order))
    scores = g.add("Div", scores, _scalar(g, 8)) if g.chance() else g.add("Mul", scores, _scalar(g, 0.125))
    scores = g.add("Add", scores, g.weight(g.pick(1, length), length)) if g.chance() else scores
    return g.add("MatMul", g.add("Softmax", scores, axis=g.pick(-1, -1, -2)), x)


RULES = layers.RULES  # with the rules above, which have registered themselves there
