"""--minimize, --max-ram, and the plans that `report` lists."""

import itertools
import json

import onnx
import pytest
from firmware_support import NETWORKS, require_target
from schedule_support import Network

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.errors import OptionError, UnsupportedError
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.toolchain import BuildOptions


@pytest.fixture(scope="module")
def network():
    network = Network(True)
    x = network.conv(network.start(1, 3, 48, 16), 8, 3)
    for width in (32, 48):
        x = network.conv(network.conv(network.conv(x, width, 1), width, 3, 2, group=width), 16, 1)
    network.finish(network.pooled(network.conv(x, 64, 1)))
    return network


@pytest.mark.slow
def test_each_listed_plan_is_what_its_limit_selects(network, tmp_path, capsys):
    onnx.save(model := network.model(), tmp_path / "m.onnx")
    command = ["report", str(tmp_path / "m.onnx"), "--target", "cortex-m4"]
    assert main([*command, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    plans = figures["plans"]
    assert len(plans) >= 3 and plans[0]["is_chosen"] and plans[0]["ram_bytes"] == figures["ram_bytes"]
    for faster, smaller in itertools.pairwise(plans):
        assert faster["ram_bytes"] > smaller["ram_bytes"]
        assert faster["extra_instructions"] < smaller["extra_instructions"]
    for plan in plans:
        report = emx_cgen.compile(model, target="cortex-m4", max_ram=plan["ram_bytes"]).report
        assert report.ram_bytes == plan["ram_bytes"]
        assert sum(layer.chain is not None for layer in report.layers) == plan["chained_layers"]

    least = plans[-1]["ram_bytes"]
    assert least < figures["ram_bytes"] / 3
    assert main([*command, "--minimize", "ram"]) == 0
    text = capsys.readouterr().out
    assert "chain 0, by 1 row" in text and f"--max-ram {plans[1]['ram_bytes']}" in text
    assert f"{least:,}" in next(line for line in text.splitlines() if "this plan" in line)
    with pytest.raises(UnsupportedError, match=f"needs {least:,} bytes.*No smaller plan"):
        emx_cgen.compile(model, target="cortex-m4", max_ram=least - 1)


def test_the_estimates_of_the_smallest_plan_hold(network):
    require_target("cortex-m4")
    compilations = [emx_cgen.compile(network.model(), target="cortex-m4", minimize=goal) for goal in ("time", "ram")]
    inputs = list(network.inputs.values())
    fast, small = (count_instructions(c.program, c.target, BuildOptions(), inputs) for c in compilations)
    assert small.outputs[0].tobytes() == fast.outputs[0].tobytes()
    assert small.total < 1.05 * fast.total
    assert small.stack_bytes <= compilations[1].report.stack_bytes


def test_only_the_two_goals_are_known(network):
    with pytest.raises(OptionError, match="choose from time, ram"):
        emx_cgen.compile(network.model(), minimize="flash")


@pytest.mark.parametrize(("name", "share"), [("separable", 0.6), ("residual", 0.25)])
def test_the_least_ram_is_well_under_that_of_the_fastest_plan(name, share):
    fast, small = (emx_cgen.compile(NETWORKS[name]().model(), target="cortex-m4", minimize=m) for m in ("time", "ram"))
    assert small.report.workspace_bytes <= share * fast.report.workspace_bytes
