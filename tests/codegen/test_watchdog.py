import subprocess

import numpy as np
import pytest
from firmware_support import NETWORKS, require_target
from support import floats, parse_model

import emx_cgen
from emx_cgen.runner.driver import RESPONSE, driver_source
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.marshal import Exchange
from emx_cgen.runner.toolchain import BuildOptions

# SysTick counts down, and with -icount shift=5 a tick lasts about one instruction.
PROBE = """
#include <stdint.h>
#include <stdio.h>
#define TICKS (*(volatile uint32_t *)0xE000E018u)
static uint32_t last, longest, calls;
static void feed(void) {
    const uint32_t now = TICKS, gap = (last - now) & 0xFFFFFFu;
    longest = gap > longest ? gap : longest;
    last = now;
    ++calls;
}
#define EMX_WATCHDOG() feed()
#define EMX_DRIVER_CALL(status, run, arguments) \\
    *(volatile uint32_t *)0xE000E014u = 0xFFFFFFu; *(volatile uint32_t *)0xE000E010u = 5u; last = TICKS; \\
    status = run arguments; feed(); \\
    FILE *out = fopen("gaps.txt", "w"); fprintf(out, "%lu %lu", longest, calls); fclose(out)
"""


def one_large_layer():
    graph = "g (float[1, 16, 24, 24] x) => (y) { a = Conv(x, w) b = Softmax<axis = 1>(a) y = ReduceSum(b) }"
    return parse_model(graph, weights={"w": floats(16, 16, 3, 3)}), [floats(1, 16, 24, 24)]


def quantised(name):
    q = NETWORKS[name]()
    return q.model(), list(q.inputs.values())


def longest_gap(model, inputs, **options):
    compilation = emx_cgen.compile(model, **options)
    program, exchange = compilation.program, Exchange.of(compilation.program.signature, inputs)
    executable = Executable(program, compilation.target, BuildOptions(), driver=driver_source(program, PROBE))
    with executable.finished_run(exchange.request(), ["-icount", "shift=5,sleep=off"]) as folder:
        longest, calls = map(int, (folder / "gaps.txt").read_text().split())
        return longest, calls, exchange.results((folder / RESPONSE).read_bytes(), program), compilation.report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "target", "minimize"),
    [(None, "cortex-m4", "time"), ("residual", "cortex-m4", "ram"), ("separable", "cortex-m55", "time")],
)
def test_the_instructions_between_two_hooks_are_bounded(network, target, minimize):
    require_target(target)
    model, inputs = quantised(network) if network else one_large_layer()
    whole, _, want, _ = longest_gap(model, inputs, target=target, minimize=minimize)
    longest, calls, got, report = longest_gap(model, inputs, target=target, minimize=minimize, watchdog=10_000)
    np.testing.assert_allclose(got, want, 1e-5)
    assert longest < 50_000 < whole / 10 and calls < whole / 500 and not report.warnings


def test_a_loop_of_unbounded_length_is_paced(tmp_path):
    model = parse_model("g (float[N] x) => (y) { y = ReduceSum(x) }")
    source = emx_cgen.compile(model, watchdog=100).files["model.c"]
    main = "float x[100000], y; char w[999]; int main(void) { model_run(w, 100000, x, &y); return n < 1000; }"
    (tmp_path / "main.c").write_text(f"static int n;\n#define EMX_WATCHDOG() (++n)\n{source}{main}")
    subprocess.run("gcc main.c -lm && ./a.out", shell=True, cwd=tmp_path, check=True)


def test_an_interval_that_a_kernel_cannot_keep_is_said():
    (warning,) = emx_cgen.compile(quantised("dense")[0], target="cortex-m4", watchdog=100).report.warnings
    assert "operations pass between two calls of EMX_WATCHDOG, not 100" in warning and "Gemm" in warning
