"""The families of random models, by name."""

from collections.abc import Callable
from random import Random

from emx_cgen.harness.findings.drawing import depth, integers, ml, networks, products, quantized, shapes
from emx_cgen.harness.findings.drawing.growing import Drawn, Guide

FAMILIES: dict[str, Callable[[Random, Guide], Drawn]] = {
    "floats": networks.float_graph,
    "quantized": quantized.quantized_graph,
    "shapes": shapes.shape_arithmetic,
    "depth": depth.deep_chain,
    "ml": ml.pipeline,
    "integers": integers.index_arithmetic,
    "products": products.chain_after_product,
}
# By how often each is drawn. The last two families ask for more than the standard: that integers wrap, and that
# every step rounds as it is written.
USUAL_FAMILIES = (*["floats"] * 14, *["quantized"] * 3, "shapes", "depth", "ml")
