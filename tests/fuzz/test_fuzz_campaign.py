"""The fuzzer itself: it passes only if it compared enough models, and found them right."""

import fuzz_campaign
import numpy as np
import pytest
from fuzz_campaign import Case, run_campaign, seeds_for
from support import floats, parse_model

GENERIC = {"target": "generic"}
NEGATION = parse_model("g (float[N] x) => (y) { y = Neg(x) }")
GOOD = Case(NEGATION, [{"x": floats(3)}])
NOT_COMPARED = {
    "no reference": Case(NEGATION, [{"x": floats(3, 3)}]),
    "empty results": Case(NEGATION, [{"x": floats(0)}]),
}


def campaign(*cases, options=GENERIC):
    remaining = iter(cases)
    return run_campaign(lambda _: next(remaining), range(len(cases)), options)


@pytest.mark.parametrize("outcome", NOT_COMPARED)
def test_too_few_comparisons_fail(outcome):
    dropped = NOT_COMPARED[outcome]
    assert campaign(GOOD, GOOD, GOOD, dropped) == {"compared": 3, outcome: 1}
    for cases in ([dropped], [GOOD, dropped], []):
        with pytest.raises(AssertionError, match="too few were compared"):
            campaign(*cases)


def test_a_refusal_is_a_fault_unless_allowed_and_never_counts():
    model, tight = parse_model("g (float[900] x) => (y) { y = Softmax(x) }"), {**GENERIC, "max_flash": 1}
    with pytest.raises(AssertionError, match="EMX_CGEN_FUZZ_SEED=0: UnsupportedError"):
        campaign(Case(model, [{"x": floats(900)}]), options=tight)
    with pytest.raises(AssertionError, match=r"too few were compared.*refused"):
        campaign(Case(model, [{"x": floats(900)}], may_refuse="--max-flash"), options=tight)


def test_a_wrong_value_fails_with_its_seed_and_graph(monkeypatch):
    monkeypatch.setattr(fuzz_campaign, "run_onnxruntime", lambda model, inputs: [np.abs(inputs["x"]) + 1])
    with pytest.raises(AssertionError, match=r"(?s)EMX_CGEN_FUZZ_SEED=0: .*y = Neg"):
        campaign(GOOD)


def test_seeds_are_fixed_unless_the_run_is_long(monkeypatch):
    monkeypatch.delenv("EMX_CGEN_FUZZ_SEED", raising=False)
    monkeypatch.setattr(fuzz_campaign, "LONG_RUN", 0)
    assert seeds_for("a", 3) == seeds_for("a", 3) != seeds_for("b", 3)
    monkeypatch.setattr(fuzz_campaign, "LONG_RUN", 5)
    assert len({*seeds_for("a", 3), *seeds_for("a", 3)}) == 10
    monkeypatch.setenv("EMX_CGEN_FUZZ_SEED", "7")
    assert seeds_for("a", 3) == [7]
