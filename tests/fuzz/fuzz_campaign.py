"""Comparing many random models with onnxruntime, and failing if too few of them were really compared."""

import os
import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from support import run_onnxruntime

from emx_cgen import backend
from emx_cgen.comparing.compare import Tolerance, compare
from emx_cgen.errors import MissingDependencyError, StatusError, UnsupportedError

LONG_RUN = int(os.environ.get("EMX_CGEN_FUZZ_EXAMPLES", "0"))
LEAST_COMPARED = 0.7  # of the models that were drawn
MOST_FAULTS = 5


@dataclass
class Case:
    """A float may be off by `rtol`, plus `atol`, plus `noise` times the largest value of its output."""

    model: onnx.ModelProto
    feeds: list
    rtol: float = 0.0
    atol: float = 0.0
    noise: float = 0.0
    largest: float = np.inf  # of the results that are worth comparing
    may_refuse: str = ""  # part of the message of a refusal that the manual allows here


def reference(model, inputs, largest=np.inf):
    """None where onnxruntime refuses, or where its numbers are too wild to compare."""
    try:
        results = run_onnxruntime(model, inputs)
    except Exception:  # its errors share no narrower base
        return None
    is_tame = largest == np.inf or all(np.all(np.abs(result.astype(np.float64)) < largest) for result in results)
    return results if is_tame else None


def seeds_for(name, count):
    """Fixed for each name, but fresh in a long run."""
    if stated := os.environ.get("EMX_CGEN_FUZZ_SEED"):
        return [int(stated)]
    chance = random.Random(None if LONG_RUN else name)
    return [chance.getrandbits(40) for _ in range(LONG_RUN or count)]


def run_campaign(draw, seeds, options):
    """`draw` makes a Case from a `random.Random`. Returns how many models had each outcome."""
    outcomes, faults = Counter(), []
    for seed in seeds:
        case = draw(random.Random(seed))
        try:
            outcomes[outcome_of(case, options)] += 1
        except MissingDependencyError:
            raise
        except Exception as error:  # a crash of the compiler is a find too, and needs its seed
            graph = onnx.printer.to_text(case.model.graph)[:5000]
            faults.append(f"EMX_CGEN_FUZZ_SEED={seed}: {type(error).__name__}: {error}\n{graph}")
            if len(faults) == MOST_FAULTS:
                break
    assert not faults, "\n\n".join(faults)
    assert outcomes["compared"] >= max(1, LEAST_COMPARED * len(seeds)), f"too few were compared: {dict(outcomes)}"
    return outcomes


def outcome_of(case, options):
    runs = [(inputs, wanted) for inputs in case.feeds if (wanted := reference(case.model, inputs, case.largest))]
    if not runs:
        return "no reference"
    compiled, outcome = None, "empty results"
    for inputs, wanted in runs:
        try:
            compiled = compiled or backend.prepare(case.model, semantics="onnxruntime", strict_warnings=True, **options)
            results = compiled.run(inputs)
        except (UnsupportedError, StatusError) as error:
            if not case.may_refuse or case.may_refuse not in str(error):
                raise
            return "refused"
        for got, want in zip(results, wanted, strict=True):
            comparison = compare(got, want, tolerance_for(case, want))
            assert comparison.passed, f"{comparison.description}, on { ({k: v.shape for k, v in inputs.items()}) }"
            outcome = "compared" if want.size else outcome
    return outcome


def tolerance_for(case, want):
    if want.dtype.kind != "f":
        return Tolerance(0, 0)
    return Tolerance(case.rtol, float(case.atol + case.noise * np.abs(want[np.isfinite(want)]).max(initial=0)))
