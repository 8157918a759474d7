"""A flag that has no effect in a call says so."""

import pytest

from emx_cgen.cli.arguments import parse
from emx_cgen.cli.idle_flags import idle_flags


def idle(line):
    return [warning.split()[0] for warning in idle_flags(parse(line.split()))]


@pytest.mark.parametrize(
    ("effective", "ineffective", "flags"),
    [
        ("verify m --steps 16 --state a=b", "verify m --steps 16", "--steps"),
        ("bench m --seed 0", "bench m --seed 0 --test-data-dir d", "--seed"),
        ("bench m --rounds 3", "bench m --rounds 3 --target cortex-m4", "--rounds"),
        ("verify m --link a.c --extern a::b", "verify m --link a.c", "--link"),
        ("verify m --max-ulp 0 --atol-eps 1", "verify m --max-ulp 0 --atol-eps 1 --atol 0", "--max-ulp --atol-eps"),
        ("report m --seed 1 --cc gcc --measure --target cortex-m4", "report m --seed 1 --cc gcc", "--cc --seed"),
        ("report m --cc gcc --target native", "report m --measure --state a=b --steps 2", "--steps"),
        ("check m --minimize ram", "check m --minimize ram --no-optimize", "--minimize"),
        ("compile m --relaxed-numerics", "compile m --relaxed-numerics --reproducible", "--relaxed-numerics"),
        ("compile m --truncate-weights-after 0", "verify m --truncate-weights-after 0", "--truncate-weights-after"),
        ("compile m --emit-testbench", "compile m --emit-testbench --testbench-file t.c", "--emit-testbench"),
        (
            "compile m --testbench-output-format txt --emit-testbench",
            "compile m --testbench-output-format txt",
            "--testbench-output-format",
        ),
        ("conformance diff main --exact", "conformance diff . --exact", "--exact"),
        ("conformance accept --reason r --base x", "conformance report --base x", "--base"),
    ],
)
def test_only_a_flag_without_effect_is_named(effective, ineffective, flags):
    assert idle(effective) == [] and idle(ineffective) == flags.split()


def test_defaults_are_not_flags(cli):
    assert idle("verify m --test-data-dir d") == idle("report m") == idle("bench m --target cortex-m4") == []
    assert "warning: --steps has no effect without --state" in cli("verify", "m.onnx", "--steps", "4").err
