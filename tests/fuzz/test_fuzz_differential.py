"""Random models of each family against onnxruntime. docs/findings.md describes them, and the long run."""

from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from fuzz_campaign import check_rounds, seeds_for

from emx_cgen.harness.findings.drawing.growing import Guide
from emx_cgen.harness.findings.fuzzing import Campaign
from emx_cgen.harness.findings.judging import Witnesses
from emx_cgen.harness.running.isolation import ChildExecutor, Setup

BUILDS = {
    "sanitized": {"target": "native", "sanitize": True},
    "O3": {"target": "native", "cflags": "-O3"},  # C compilers have faults too, most of them in their vectorisers
    "generic": {"target": "generic"},
    "unfused": {"target": "generic", "optimize": False},
    "powerpc": {"target": "powerpc"},  # 32 bits, big-endian
    "cortex-m4": {"target": "cortex-m4"},  # 32 bits, fixed point
}
# How many models of a family each build gets by default.
FAMILIES = {
    "floats": {"sanitized": 20, "O3": 20, "generic": 20, "unfused": 20, "powerpc": 4},
    "shapes": {"generic": 30, "powerpc": 10},
    "integers": {"sanitized": 10, "unfused": 10, "powerpc": 20},
    "products": {"O3": 10, "generic": 20, "cortex-m4": 5},
    "depth": {"sanitized": 2, "generic": 4, "powerpc": 4},
    "quantized": {"sanitized": 4, "generic": 6, "cortex-m4": 8},
    "ml": {"sanitized": 10, "powerpc": 10},
}


@pytest.mark.slow
@pytest.mark.parametrize(("family", "build"), [(name, build) for name in FAMILIES for build in FAMILIES[name]])
def test_random_models_match_onnxruntime(family, build):
    options = {"semantics": "onnxruntime", "strict_warnings": True, **BUILDS[build]}
    with (
        closing(ChildExecutor(Setup("emx_cgen.backend", Path(), options, [], None, 600))) as backend,
        closing(Witnesses(names=["onnxruntime"])) as witnesses,
        closing(Campaign(backend, witnesses, Guide())) as campaign,
    ):
        print(check_rounds(partial(campaign.play, family), seeds_for(f"{family} {build}", FAMILIES[family][build])))
