import json
import subprocess

import numpy as np
import onnx
import pytest
from c_support import SANITIZERS, run_main, write_model
from firmware_support import NETWORKS, require_target, small_classifier
from support import floats, parse_model, run_compiled

import emx_cgen
from emx_cgen.cli import main
from emx_cgen.errors import OptionError, UnsupportedError
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions


def outputs_of(q, **options):
    compilation = emx_cgen.compile(q.model(), target="cortex-m3", **options)
    host = emx_cgen.targets.GENERIC  # this target's C is plain, so it runs here under the sanitizers
    return compilation.report, Executable(compilation.program, host, BuildOptions(sanitize=True)).run(
        [*q.inputs.values()]
    )


@pytest.mark.parametrize("sizes", [(2000, 60000), (18000, 18000, 18000), (1100, 12000)], ids=str)
def test_the_results_are_the_same_and_each_region_holds(sizes):
    q = NETWORKS["residual"]()
    report, got = outputs_of(q, memory=[f"m{n}={size}" for n, size in enumerate(sizes)])
    np.testing.assert_array_equal(got, outputs_of(q)[1])
    for region, size in zip(report.regions, sizes, strict=True):
        assert (
            max((b.offset + b.bytes for b in report.buffers if b.region == region.name), default=0)
            == region.used
            <= size
        )
    assert report.workspace_bytes == sum(region.used for region in report.regions)
    assert any(layer.chain is not None for layer in report.layers) == (sum(sizes) < 20000), "whole layers if they fit"


def test_the_busiest_buffers_get_the_fastest_region():
    report = emx_cgen.compile(NETWORKS["residual"]().model(), target="cortex-m4", memory=["tcm=2K", "sram=64K"]).report
    assert {b.region for b in report.buffers if b.name in ("windows", "sums")} == {"tcm"}
    assert {b.region for b in report.buffers if b.bytes > 2048} == {"sram"}


@pytest.mark.parametrize("memory", [["a"], ["1a=4K"], ["a=0"], ["a=4K", "A=4K"], ["code=4K"], ["a */=4K"]], ids=str)
def test_bad_regions_are_refused(memory):
    with pytest.raises(OptionError, match="--memory"):
        emx_cgen.compile(small_classifier().model(), memory=memory)


def test_what_cannot_fit_is_refused_with_its_cause():
    with pytest.raises(UnsupportedError, match=r"a 256, b 256 bytes.*largest buffer.*at step \d+ \("):
        emx_cgen.compile(small_classifier().model(), target="cortex-m4", memory={"a": 256, "b": 256})
    model = parse_model("g (float[N, 4] x) => (y) { s = Softmax(x) t = Transpose(s) y = MatMul(s, t) }")
    with pytest.raises(UnsupportedError, match="--input-dim N=1"):
        emx_cgen.compile(model, memory="a=1M")
    inputs = [floats(3, 4)]
    want = run_compiled(model, inputs)
    np.testing.assert_allclose(run_compiled(model, inputs, memory="a=1M", input_dims="N<=8"), want, 1e-6)


def test_a_call_that_interrupts_another_is_refused(tmp_path):
    write_model(tmp_path, small_classifier().model(), target="cortex-m3", memory=["a=2K", "b=8K"], watchdog=5000)
    source = """static void interrupt(void);
        #define EMX_WATCHDOG() interrupt()
        #include "model.c"
        static int8_t x[MODEL_X0_ELEMENTS], y[5];
        static int inner;
        static void interrupt(void) { inner = model_run(NULL, x, y); }
        int main(void) {
            EXPECT(model_run(NULL, x, y) == MODEL_OK && inner == MODEL_BUSY && model_run(NULL, x, y) == MODEL_OK);
        }"""
    run_main(tmp_path, source, *SANITIZERS)


def test_macros_place_each_region_and_the_code(tmp_path):
    require_target("cortex-m7")
    compilation = write_model(tmp_path, small_classifier().model(), target="cortex-m7", memory=["dtcm=2K", "sram=8K"])
    macros = [
        f'-DMODEL_{name.upper()}_SECTION=__attribute__((section(".{name}")))' for name in ("dtcm", "sram", "code")
    ]
    flags = [*compilation.target.flags, "-O2", "-Wall", "-Werror", *macros]
    subprocess.run(["arm-none-eabi-gcc", *flags, "-c", "model.c"], cwd=tmp_path, check=True)
    listing = subprocess.check_output(["arm-none-eabi-objdump", "-t", "model.o"], cwd=tmp_path, text=True)
    symbols = {words[-1]: words[-3:-1] for words in map(str.split, listing.splitlines()) if len(words) > 4}
    for region in compilation.report.regions:
        assert symbols[f"emx_region_{region.name}"] == [f".{region.name}", f"{region.used:08x}"]
    hot = [section for name, (section, _) in symbols.items() if name.startswith(("layer", "emx_multiply"))]
    assert len(hot) > 5 and set(hot) == {".code"}


def test_the_report_and_its_page_show_each_region(tmp_path, capsys):
    onnx.save(small_classifier().model(), tmp_path / "m.onnx")
    command = ["report", str(tmp_path / "m.onnx"), "--memory=dtcm=4K", "--memory=sram=32K"]
    assert main([*command, "--json"]) == 0
    regions = json.loads(capsys.readouterr().out)["regions"]
    assert main([*command, f"--html={tmp_path / 'plan.html'}"]) == 0
    text, page = capsys.readouterr().out, (tmp_path / "plan.html").read_text()
    assert page.count("<svg") == len(regions) == 2
    for region in regions:
        assert f"Buffer in {region['name']}" in text
        assert f"{region['name']}: {region['used']:,} of {region['capacity']:,} bytes" in page
