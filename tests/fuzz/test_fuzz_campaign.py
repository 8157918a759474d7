"""A campaign passes only if it compared enough models, and found them right."""

import fuzz_campaign
import pytest
from fuzz_campaign import check_rounds, seeds_for
from support import floats, parse_model

from emx_cgen.harness.findings.examples import USUAL_MARGIN, Example
from emx_cgen.harness.findings.fuzzing import EMPTY, NEW, NO_WITNESS, PASSED, REFUSED, Round
from emx_cgen.harness.findings.judging import Failure, Finding

GOOD = Round(PASSED)
NEGATION = Example(parse_model("g (float[N] x) => (y) { y = Neg(x) }"), [{"x": floats(3)}])
FOUND = Finding(NEGATION, [], USUAL_MARGIN, Failure("any", "past --max-flash"), ())


def campaign(*rounds):
    return check_rounds(rounds.__getitem__, range(len(rounds)))


@pytest.mark.parametrize("dropped", [Round(NO_WITNESS), Round(EMPTY), Round(REFUSED, FOUND, "--max-flash")])
def test_too_few_comparisons_fail(dropped):
    assert campaign(GOOD, GOOD, GOOD, dropped) == {PASSED: 3, dropped.outcome: 1}
    for rounds in ([dropped], [GOOD, dropped], []):
        with pytest.raises(AssertionError, match="too few were compared"):
            campaign(*rounds)


@pytest.mark.parametrize("outcome", [NEW, REFUSED])
def test_a_fault_or_a_refusal_fails_with_its_seed_and_graph(outcome):
    with pytest.raises(AssertionError, match=r"(?s)EMX_CGEN_FUZZ_SEED=3: .*y = Neg"):
        campaign(GOOD, GOOD, GOOD, Round(outcome, FOUND))


def test_seeds_are_fixed_unless_the_run_is_long(monkeypatch):
    monkeypatch.delenv("EMX_CGEN_FUZZ_SEED", raising=False)
    monkeypatch.setattr(fuzz_campaign, "LONG_RUN", 0)
    assert seeds_for("a", 3) == seeds_for("a", 3) != seeds_for("b", 3)
    monkeypatch.setattr(fuzz_campaign, "LONG_RUN", 5)
    assert len({*seeds_for("a", 3), *seeds_for("a", 3)}) == 10
    monkeypatch.setenv("EMX_CGEN_FUZZ_SEED", "7")
    assert seeds_for("a", 3) == [7]
