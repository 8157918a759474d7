"""Random models of each family against onnxruntime. docs/semantics.md describes them, and the long run."""

import pytest
from fuzz_campaign import run_campaign, seeds_for
from fuzz_depth import deep_chain
from fuzz_floats import float_graph
from fuzz_integers import index_arithmetic
from fuzz_ml import pipeline
from fuzz_products import chain_after_product
from fuzz_quantized import quantized_graph
from fuzz_shapes import shape_arithmetic

BUILDS = {
    "sanitized": {"target": "native", "sanitize": True},
    "O3": {"target": "native", "cflags": "-O3"},  # C compilers have faults too, most of them in their vectorisers
    "generic": {"target": "generic"},
    "unfused": {"target": "generic", "optimize": False},
    "powerpc": {"target": "powerpc"},  # 32 bits, big-endian
    "cortex-m4": {"target": "cortex-m4"},  # 32 bits, fixed point
}
# What draws a model, and how many of them each build gets by default.
FAMILIES = {
    "floats": (float_graph, {"sanitized": 20, "O3": 20, "generic": 20, "unfused": 20, "powerpc": 4}),
    "shapes": (shape_arithmetic, {"generic": 30, "powerpc": 10}),
    "integers": (index_arithmetic, {"sanitized": 10, "unfused": 10, "powerpc": 20}),
    "products": (chain_after_product, {"O3": 10, "generic": 20, "cortex-m4": 5}),
    "depth": (deep_chain, {"sanitized": 2, "generic": 4, "powerpc": 4}),
    "quantized": (quantized_graph, {"sanitized": 4, "generic": 6, "cortex-m4": 8}),
    "ml": (pipeline, {"sanitized": 10, "powerpc": 10}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("family", "build"), [(name, build) for name in FAMILIES for build in FAMILIES[name][1]])
def test_random_models_match_onnxruntime(family, build):
    draw, counts = FAMILIES[family]
    print(dict(run_campaign(draw, seeds_for(f"{family} {build}", counts[build]), BUILDS[build])))
