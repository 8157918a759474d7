import platform
import shutil
from dataclasses import replace

import numpy as np
import pytest
from firmware_support import require_target
from support import assert_matches_onnxruntime, floats, parse_model, run_compiled

import emx_cgen
from emx_cgen.errors import BuildError, MissingDependencyError, RunError, UnsupportedError
from emx_cgen.runner import machines
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.targets import TARGET_NAMES, find_target, presets

NEGATE = parse_model("g (float[3] x) => (float[3] y) { y = Neg(x) }")


def executable_with(target, body, timeout=60):
    require_target(target)
    compilation = emx_cgen.compile(NEGATE, target=target)
    driver = f"__attribute__((noinline)) int culprit(void) {{ {body} }}\nint main(void) {{ return culprit() + 1; }}"
    return Executable(compilation.program, compilation.target, BuildOptions(timeout=timeout), driver=driver)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGET_NAMES)
def test_every_target_runs_a_model_with_a_dynamic_shape_and_a_weight_file(target):
    require_target(target)
    model = parse_model(
        "g (float[N, 5] x, double[2] d) => (float[N, 7] y, double[2] s) { p = MatMul(x, w) y = Tanh(p) s = Sin(d) }",
        weights={"w": floats(5, 7)},
    )
    inputs = {"x": floats(3, 5), "d": np.array([0.7, -40.0])}
    assert_matches_onnxruntime(model, inputs, target=target, large_weight_threshold=1)


@pytest.mark.parametrize(
    ("target", "body", "cause"),
    [
        ("cortex-m4", "return *(volatile int *)0x70000000;", "an access to an address with no memory"),
        ("cortex-m55", "__builtin_trap();", "an undefined instruction or a trap"),
        ("cortex-m0", "int *volatile odd = (int *)0x21000001; return *odd;", "an unaligned access"),
        ("rv32imac", "return *(volatile int *)0xF0000000;", "a read from an address with no memory"),
    ],
)
def test_a_cpu_fault_is_named_with_its_function(target, body, cause):
    with pytest.raises(RunError, match=f"CPU fault on {target}: {cause}, in culprit"):
        executable_with(target, body).exchange(b"")


def test_an_illegal_instruction_still_ends_a_powerpc_program():
    with pytest.raises(RunError, match="SIGILL"):
        executable_with("powerpc", '__asm__ volatile(".long 0"); return 0;').exchange(b"")


def test_a_hang_meets_the_time_limit():
    with pytest.raises(RunError, match="time limit"):
        executable_with("cortex-m3", "for (;;) {}", timeout=0.3).exchange(b"")


@pytest.mark.parametrize(
    ("target", "tool", "package"),
    [
        ("cortex-m4", "arm-none-eabi-gcc", "gcc-arm-none-eabi"),
        ("cortex-m4", "qemu-system-arm", "qemu-system-arm"),
        ("rv32imac", "riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf"),
        ("powerpc", "qemu-ppc", "qemu-user"),
    ],
)
def test_a_missing_tool_is_told_with_its_package(target, tool, package, monkeypatch):
    require_target(target)
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == tool else which(name))
    with pytest.raises(MissingDependencyError, match=f"{tool} was not found.*apt-get install {package}"):
        run_compiled(NEGATE, [floats(3)], target=target)


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imac", "powerpc"])
def test_a_missing_header_is_a_failure_and_no_skip(target):
    require_target(target)
    program = emx_cgen.compile(NEGATE, target=target).program
    program.files["model.c"] += "#include <emx_absent.h>\n"
    with pytest.raises(BuildError, match=r"emx_absent\.h") as raised:
        Executable(program, find_target(target), BuildOptions())
    assert not raised.value.missing_dependency


def test_a_host_library_is_a_dependency_on_the_host_and_a_refusal_on_a_board():
    program = replace(emx_cgen.compile(NEGATE).program, link_flags=("-lemxabsent",))
    with pytest.raises(MissingDependencyError, match="libemxabsent-dev"):
        Executable(program, find_target("generic"), BuildOptions())
    require_target("cortex-m4")
    with pytest.raises(UnsupportedError, match="needs host libraries"):
        Executable(program, find_target("cortex-m4"), BuildOptions())


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[1] x) => (float[5000000] y) { y = Expand(x, n) }",
        "g (float[1] x) => (float[1] y) { e = Expand(x, n) c = CumSum(e, zero) y = ReduceMax(c) }",
    ],
)
def test_what_cannot_fit_the_board_is_refused(graph):
    require_target("cortex-m4")
    model = parse_model(graph, weights={"n": np.array([5_000_000]), "zero": np.array(0)})
    with pytest.raises(UnsupportedError, match=r"does not fit the emulated cortex-m4 board.*16 MiB"):
        run_compiled(model, [floats(1)], target="cortex-m4")


def test_the_host_decides_what_is_foreign(monkeypatch):
    x86, arm = find_target("x86-64-v3"), find_target("aarch64")
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert machines.machine_for(arm).emulator is None
    assert machines.machine_for(x86).cross.package == "gcc-x86-64-linux-gnu"
    for is_able in (False, True):
        for module in (machines, presets):
            monkeypatch.setattr(module, "host_has_dot_products", lambda answer=is_able: answer)
        machine = machines.machine_for(find_target("aarch64-dotprod"))
        assert machine.cross is None and (machine.emulator is None) == is_able
        assert ("dotprod" in find_target("native").features) == is_able
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(machines, "host_cpu_flags", lambda: {"sse2"})
    assert machines.machine_for(x86).cross is None
    assert machines.machine_for(x86).emulator.command[0] == "qemu-x86_64"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
def test_an_older_x86_host_emulates_avx2(monkeypatch):
    monkeypatch.setattr(machines, "host_cpu_flags", lambda: {"sse2"})
    require_target("x86-64-v3")
    model = parse_model("g (float[9, 5] x) => (float[9, 40] y) { y = MatMul(x, w) }", weights={"w": floats(5, 40)})
    assert_matches_onnxruntime(model, {"x": floats(9, 5)}, target="x86-64-v3")


@pytest.mark.parametrize(
    ("target", "loop"),
    [
        ("cortex-m4", "subs %0, #1; bne 1b"),
        ("cortex-m33", "subs %0, #1; bne 1b"),
        ("cortex-m55", "subs %0, #1; bne 1b"),
        ("rv32imac", "addi %0, %0, -1; bnez %0, 1b"),
        ("powerpc", "addic. %0, %0, -1; bne 1b"),
    ],
)
def test_instruction_counts_are_exact(target, loop):
    """model_run gets a loop of two instructions, which its input repeats. The timer wraps in the last."""
    require_target(target)
    compilation = emx_cgen.compile(parse_model("g (int32[1] x) => (int32[1] y) { y = Neg(x) }"), target=target)
    extra = f'int32_t n = x[0]; __asm__ volatile("1: {loop}" : "+r"(n) : : "cc"); return MODEL_OK;'
    files = {**compilation.files, "model.c": compilation.files["model.c"].replace("return MODEL_OK;", extra)}
    program, turns = replace(compilation.program, files=files), (1, 2, 1001 if target == "powerpc" else 9_000_001)
    totals = [count_instructions(program, compilation.target, BuildOptions(), [np.int32([n])]).total for n in turns]
    assert [total - totals[0] for total in totals] == [2 * (n - 1) for n in turns]
    assert totals[0] < 30


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imafc"])
def test_the_layers_add_up_to_the_whole(target):
    require_target(target)
    model = parse_model(
        "g (float[8, 16] x) => (float[8, 16] y) { p = MatMul(x, w) y = Softmax(p) }", weights={"w": floats(16, 16)}
    )
    compilation = emx_cgen.compile(model, target=target, trace_layers=True)
    counts = count_instructions(
        compilation.program, compilation.target, BuildOptions(strict_warnings=True), [floats(8, 16)]
    )
    assert set(counts.layers) == {layer.step for layer in compilation.report.layers}
    assert min(counts.layers.values()) > 100
    assert abs(sum(counts.layers.values()) - counts.total) < 60


def test_what_cannot_finish_in_time_is_refused():
    require_target("powerpc")
    model = parse_model("g (float[400,400] x) => (y) { y = MatMul(x, x) }")
    with pytest.raises(emx_cgen.CompileError, match="time limit"):
        run_compiled(model, [floats(400, 400)], target="powerpc", timeout=1)
