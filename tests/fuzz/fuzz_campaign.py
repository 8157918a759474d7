"""Holding our backend to many models of the harness's generator, and failing if too few were really compared."""

import os
import random
from collections import Counter

import pytest

from emx_cgen.harness.findings import fuzzing
from emx_cgen.harness.findings.judging import LackingError
from emx_cgen.harness.findings.reports import model_text

LONG_RUN = int(os.environ.get("EMX_CGEN_FUZZ_EXAMPLES", "0"))
LEAST_COMPARED = 0.7  # of the models that were drawn


def seeds_for(name, count):
    """Fixed for each name, but fresh in a long run."""
    if stated := os.environ.get("EMX_CGEN_FUZZ_SEED"):
        return [int(stated)]
    chance = random.Random(None if LONG_RUN else name)
    return [chance.getrandbits(40) for _ in range(LONG_RUN or count)]


def check_rounds(play, seeds):
    """We support all that is drawn, so a refusal is a fault too, unless the family allows it."""
    outcomes, faults = Counter(), []
    for seed in seeds:
        try:
            played = play(seed)
        except LackingError as error:
            pytest.skip(str(error))
        outcomes[played.outcome] += 1
        if (found := played.finding) and not (played.may_refuse and played.may_refuse in found.failure.description):
            shapes = [{name: value.shape for name, value in feed.items()} for feed in found.example.feeds]
            model = model_text(found.example.model)[:5000]
            faults.append(f"EMX_CGEN_FUZZ_SEED={seed}: {found.failure.description}, on {shapes}\n{model}")
    assert not faults and not outcomes[fuzzing.KNOWN], "\n\n".join(faults)
    assert outcomes[fuzzing.PASSED] >= max(1, LEAST_COMPARED * len(seeds)), f"too few were compared: {dict(outcomes)}"
    return outcomes
