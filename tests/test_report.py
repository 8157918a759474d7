import json
import re
import subprocess
import xml.etree.ElementTree as ET

import onnx
import pytest
from firmware_support import NETWORKS, require_target, small_classifier
from support import floats, parse_model

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.errors import UnsupportedError
from emx_cgen.files import write_folder
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.sizes import linked_sizes
from emx_cgen.runner.toolchain import BuildOptions


def float_network():
    graph = """g (float[1, 4, 10, 10] x) => (float[1, 8, 8, 8] y) {
        [widen] a = Conv<pads = [1, 1, 1, 1]>(x, u) b = Tanh(a) [narrow] c = Conv(b, v) y = Softmax<axis = 1>(c) }"""
    return parse_model(graph, weights={"u": floats(24, 4, 3, 3), "v": floats(8, 24, 3, 3)}), [floats(1, 4, 10, 10)]


def int8_network():
    q = small_classifier()
    return q.model(), list(q.inputs.values())


@pytest.mark.parametrize(
    ("network", "target"), [(int8_network, "cortex-m4"), (float_network, "cortex-m4"), (int8_network, "rv32imac")]
)
def test_figures_hold_against_the_linker_and_a_painted_stack(network, target):
    require_target(target)
    model, inputs = network()
    compilation = emx_cgen.compile(model, target=target)
    report, build = compilation.report, (compilation.program, compilation.target, BuildOptions())
    sizes, stack = linked_sizes(*build), count_instructions(*build, inputs).stack_bytes
    assert 0 <= sizes.bss_bytes - report.workspace_bytes < 16
    assert abs(sizes.constant_bytes - report.weight_bytes) < 300  # libm and libgcc have small tables
    assert 0.5 < report.code_bytes / sizes.code_bytes < 2
    assert 64 < stack <= report.stack_bytes <= stack + 400
    assert sum(layer.flash_bytes for layer in report.layers) == report.weight_bytes
    assert sum(layer.macs for layer in report.layers) == report.macs


def test_the_limits_are_exact_and_name_the_layers():
    model, _ = float_network()
    report = emx_cgen.compile(model, target="cortex-m4", minimize="ram").report
    emx_cgen.compile(model, target="cortex-m4", max_ram=report.ram_bytes, max_flash=report.flash_bytes)
    with pytest.raises(UnsupportedError, match=rf"needs {report.ram_bytes:,} bytes of RAM.*The peak is at .*Conv"):
        emx_cgen.compile(model, target="cortex-m4", max_ram=report.ram_bytes - 1)
    with pytest.raises(UnsupportedError, match=r'most weights are in step \d+ \(6,912 bytes: Conv "narrow"'):
        emx_cgen.compile(model, target="cortex-m4", minimize="ram", max_flash=report.flash_bytes - 1)


def test_no_ram_limit_holds_for_an_unbounded_dimension():
    model = parse_model("g (float[N, 4] x) => (float[N, N] y) { s = Softmax(x) t = Transpose(s) y = MatMul(s, t) }")
    with pytest.raises(UnsupportedError, match="--input-dim"):
        emx_cgen.compile(model, max_ram=10**9)
    assert emx_cgen.compile(model, max_ram=10**9, input_dims=["N<=8"]).report.ram_bytes < 10**5


def test_the_command_gives_text_json_and_a_picture(tmp_path, capsys):
    model, _ = float_network()
    model.graph.node[0].name = model.graph.node[1].output[0] = model.graph.node[2].input[0] = '<script>"&'
    onnx.save(model, tmp_path / "m.onnx")
    command = ["report", str(tmp_path / "m.onnx"), "--target", "cortex-m4"]
    assert main([*command, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["macs"] == 24 * 100 * 36 + 8 * 64 * 216
    assert main([*command, "--html", str(tmp_path / "plan.html")]) == 0
    assert f"{figures['ram_bytes']:,} bytes" in capsys.readouterr().out
    page = (tmp_path / "plan.html").read_text()
    assert "<script>" not in page
    picture = ET.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    assert len(picture.findall("a/rect")) == len(figures["buffers"]) > 0
    assert main([*command, "--html", str(tmp_path / "m.onnx")]) != 0
    assert onnx.load(tmp_path / "m.onnx") == model


def test_the_command_measures(tmp_path, capsys):
    require_target("cortex-m3")
    onnx.save(small_classifier().model(), tmp_path / "m.onnx")
    assert main(["report", str(tmp_path / "m.onnx"), "--target", "cortex-m3", "--measure", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["workspace_bytes"] < figures["measured"]["ram_bytes"] <= figures["ram_bytes"]


def test_macros_place_the_weights_and_the_workspace(tmp_path):
    require_target("cortex-m4")
    compilation = emx_cgen.compile(small_classifier().model(), target="cortex-m4")
    write_folder(tmp_path, compilation.files)
    macros = [
        f'-DMODEL_{what}_SECTION=__attribute__((section(".{what.lower()}")))' for what in ("WEIGHTS", "WORKSPACE")
    ]
    flags = [*compilation.target.flags, "-O2", "-Werror", *macros]
    subprocess.run(["arm-none-eabi-gcc", *flags, "-c", "model.c"], cwd=tmp_path, check=True)
    listing = subprocess.check_output(["arm-none-eabi-size", "-A", "model.o"], cwd=tmp_path, text=True)
    sizes = {line.split()[0]: int(line.split()[1]) for line in listing.splitlines() if line.startswith(".")}
    assert 0 <= sizes[".weights"] - compilation.report.weight_bytes < 32
    assert 0 <= sizes[".workspace"] - compilation.report.workspace_bytes < 8
    assert sizes[".data"] == sizes.get(".rodata", 0) == 0
    assert sizes[".bss"] == 4, "the flag that says whether the workspace is in use, which a reset must clear"


@pytest.mark.parametrize("name", NETWORKS)
def test_the_workspace_is_near_its_lower_bound(name):
    for target in ("x86-64-v3", "cortex-m4"):
        report = emx_cgen.compile(NETWORKS[name]().model(), target=target).report
        assert report.workspace_bytes <= 1.1 * report.workspace_lower_bound


def test_the_page_marks_the_peak_lists_the_buffers_and_counts_inputs_and_outputs_apart(tmp_path, page):
    model, _ = float_network()
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["report", str(tmp_path / "m.onnx"), "--target=cortex-m4", f"--html={tmp_path / 'plan.html'}"]) == 0
    report = emx_cgen.compile(model, target="cortex-m4").report
    peak = max(report.layers, key=lambda layer: layer.ram_bytes)
    page.goto((tmp_path / "plan.html").as_uri())
    assert "inputs 1,600, outputs 2,048; the caller provides them" in page.inner_text(".totals")
    assert f"{peak.ram_bytes:,} bytes live at once, first at step {peak.step}" in page.inner_text("#peak")
    assert page.text_content(".peak-label") == f"peak: {peak.ram_bytes:,} bytes"

    def numbers(selector):
        return [int(text.replace(",", "")) for text in page.locator(selector).all_inner_texts()]

    assert sorted(numbers(".buffers td:nth-child(3)")) == sorted(buffer.bytes for buffer in report.buffers)
    (shared,) = numbers("#shared")
    assert sum(numbers(".buffers .peak td:nth-child(3)")) - shared == pytest.approx(peak.ram_bytes, abs=64)  # alignment
    # The band of the peak's step runs through the box of a buffer that is live there.
    box = page.locator(f"svg a[href='#{page.locator('.buffers .peak').first.get_attribute('id')}']")
    band, place = page.locator(".peak-steps").first.bounding_box(), box.bounding_box()
    assert place["x"] < band["x"] + band["width"] / 2 < place["x"] + place["width"]
    box.click()
    assert page.locator("tr.peak:target").count() == 1
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.evaluate("[...document.querySelectorAll('.scrolls')].every(e => e.scrollWidth <= e.clientWidth)")
    assert page.locator("svg").bounding_box()["width"] < 375


def batch_network(tmp_path):
    model, _ = float_network()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "unk__7"
    model.graph.output[0].ClearField("type")
    onnx.save(model, tmp_path / "m.onnx")
    return str(tmp_path / "m.onnx")


def test_an_open_batch_is_named_and_shown_as_one(tmp_path, capsys):
    command = ["report", batch_network(tmp_path), "--minimize=ram"]
    assert main([*command, f"--html={tmp_path / 'plan.html'}"]) == 0
    (text, warnings), page = capsys.readouterr(), (tmp_path / "plan.html").read_text()
    assert all("--input-dim unk__7=1" in part for part in (text, warnings, page)) and "<svg" in page
    assert re.match(r"m on generic: \d layers? row by row, if unk__7=1\n", text)
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out).items() >= {"ram_bytes": None, "open_dims": ["unk__7"]}.items()


def test_minimize_ram_names_the_layer_that_prevents_a_gain():
    graph = "g (float[1, 8] x) => (y) { [wide] a = MatMul(x, u) [back] y = MatMul(a, v) }"
    model = parse_model(graph, weights={"u": floats(8, 500), "v": floats(500, 2)})
    (warning,) = emx_cgen.compile(model, target="cortex-m4", minimize="ram").report.warnings
    assert re.search(r'gains nothing: the peak is at step \d \(2,\d+ bytes: MatMul "(wide|back)"', warning)
    assert not emx_cgen.compile(float_network()[0], target="cortex-m4", minimize="ram").report.warnings


@pytest.mark.parametrize("flags", [[], ["--minimize=ram"], ["--memory=a=9K", "--memory=b=9K"]], ids=str)
def test_the_peak_and_the_rest_add_up_to_the_workspace(flags, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("emx_cgen.cli.report._linked", lambda *_: None)
    onnx.save(NETWORKS["separable"]().model(), tmp_path / "m.onnx")
    assert main(["report", str(tmp_path / "m.onnx"), "--target=cortex-m4", *flags]) == 0
    text = capsys.readouterr().out.replace(",", "")
    total, peak, *rest = map(int, re.findall(r"-?\d+", re.search(r"^Workspace .*", text, re.M)[0]))
    assert total == peak + sum(rest) and min(rest, default=1) > 0
    assert re.search(rf'^Peak +{peak} bytes +at step \d+: .*"', text, re.M)
