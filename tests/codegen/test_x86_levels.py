"""`--target x86-64`: each level is right over the one copy of the weights, and the CPU decides which runs."""

import dataclasses
import platform
import re
import subprocess

import numpy as np
import pytest
from firmware_support import codes, require_target
from support import assert_close, floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.errors import StatusError
from emx_cgen.files import write_folder
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.machines import find_tool
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain

only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
SMALL = parse_model(
    "g (float[N, 40] x, int64[1] i) => (y, z) { p = MatMul(x, w) y = Tanh(p) z = Gather<axis = 1>(p, i) }",
    weights={"w": floats(40, 32)},
)


def every_kernel():
    """Columns that fill the widest vectors, that end inside a vector, and that do not fill one."""
    weights = {f"w{n}": floats(64, n) / 8 for n in (2, 6, 21, 40, 96)} | {"far": floats(64, 2064) / 8}
    weights |= {"k": floats(32, 16, 3, 3) / 8, "d": floats(32, 1, 3, 3), "g": floats(20, 4, 3, 3) / 4}
    weights |= {"c": floats(20, 32, 1, 1) / 4, "q": codes(64, 48), "dq": codes(32, 1, 3, 3), "yes": True}
    products = " ".join(f"y{name} = MatMul(x, {name})" for name in weights if name[0] in "wf")
    model = parse_model(
        f"""g (float[N, 64] x, float[1, 16, 10, 12] image, uint8[N, 64] u, uint8[1, 32, 6, 6] v, float[1, 2, 70, 16] h,
               bool go) => (yw2, yw6, yw21, yw40, yw96, yfar, grouped, whole, each, attended, chosen) {{
            {products}
            a = Conv<pads = [1, 1, 1, 1]>(image, k) b = Conv<group = 32>(a, d) e = Conv(b, c) s = Sigmoid(e)
            grouped = Conv<group = 5>(s, g)
            whole = MatMulInteger(u, q) each = ConvInteger<group = 32>(v, dq)
            attended = Attention(h, h, h)
            chosen = If(go) <then_branch = t () => (m) {{ m = MatMul(x, w40) }},
                             else_branch = f () => (n) {{ n = Neg(yw40) }}>
        }}""",
        23,
        weights,
    )
    feeds = {"x": floats(7, 64), "image": floats(1, 16, 10, 12), "u": codes(7, 64, dtype=np.uint8) // 2}
    return model, feeds | {"v": codes(1, 32, 6, 6, dtype=np.uint8), "h": floats(1, 2, 70, 16), "go": np.array(True)}


def as_plain_vectors(compilation):
    """The code of AVX-512 in whatever instructions the compiler has, so that any CPU can test its tiles."""
    text = compilation.files["model.c"]
    text = re.sub(r'target\("[^"]*avx512[^"]*"\)', 'target("sse2")', text).replace("emx_cpu_level() >= 4", "1")
    text = re.sub(
        r"#undef EMX_X86_LANES\n#define EMX_X86_LANES 16", "#undef EMX_X86_LANES\n#define EMX_X86_LANES 0", text
    )
    return dataclasses.replace(compilation.program, files={**compilation.files, "model.c": text})


@only_x86
@pytest.mark.slow
def test_each_level_is_right_with_one_copy_of_the_weights():
    model, feeds = every_kernel()
    compilation, wanted = emx_cgen.compile(model, target="x86-64"), run_onnxruntime(model, feeds)
    alone = emx_cgen.compile(model, target="x86-64-v3").report
    assert compilation.report.weight_bytes <= 1.05 * alone.weight_bytes
    kernels = {f"vector {name}" for name in ("tile", "dots", "Winograd", "depthwise", "groups", "attention")}
    assert {layer.kernel for layer in compilation.report.layers} >= {*kernels, "VNNI int8 tile"}
    builds = [(compilation.program, f"-DMODEL_X86_LEVEL={level}") for level in (1, 3, 4)]
    for program, flag in (*builds, (as_plain_vectors(compilation), "-O0")):
        options = BuildOptions(cflags=(flag,), strict_warnings=True, level="-O1")
        assert_close(Executable(program, compilation.target, options).run(list(feeds.values())), wanted, atol=2e-4)


@only_x86
@pytest.mark.slow
@pytest.mark.parametrize("options", [{"sanitize": True}, {"cc": "clang"}, {"parallel": True}], ids=str)
def test_bytes_packed_for_vnni_give_exact_sums_on_each_level(options):
    """Runs are shorter than a vector, end inside a word, overlap by whole words or not, and have the extreme codes."""
    feeds = {"u": codes(5, 37, dtype=np.uint8), "rgb": codes(1, 3, 7, 9), "v": codes(1, 8, 24, 26, dtype=np.uint8)}
    weights = {"a": codes(37, 24), "b": codes(20, 3, 3, 3), "c": codes(16, 8, 3, 3), "d": codes(12, 4, 1, 3)}
    feeds["u"][0], weights["a"][:, 0], weights["a"][:, 1] = 255, -128, 127
    model = parse_model(
        """g (uint8[N, 37] u, int8[1, 3, 7, 9] rgb, uint8[1, 8, 24, 26] v) => (ya, yb, yc, ys, yd) {
            ya = MatMulInteger(u, a) yb = ConvInteger(rgb, b) yc = ConvInteger<pads = [1, 1, 1, 1]>(v, c)
            ys = ConvInteger<strides = [2, 4]>(v, c) yd = ConvInteger<group = 2>(v, d) }""",
        weights=weights,
    )
    wanted = run_compiled(model, feeds, target="generic", optimize=False)
    np.testing.assert_array_equal(wanted[0], feeds["u"].astype(int) @ weights["a"])
    for level in (1, 3, 4):
        flags = ("-O1", f"-DMODEL_X86_LEVEL={level}")
        assert_close(run_compiled(model, feeds, target="x86-64", cflags=flags, **options), wanted, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("cc", [None, "clang"])
@pytest.mark.parametrize("reproducible", [False, True])
def test_statuses_name_their_node_and_reproducible_bits_agree(cc, reproducible):
    require_target("x86-64")
    feeds, results = [floats(9, 40), np.array([3])], []
    for level in (1, 4):
        options = {"cflags": f"-DMODEL_X86_LEVEL={level}", "reproducible": reproducible, "strict_warnings": True}
        compiled = emx_cgen.backend.prepare(SMALL, target="x86-64", cc=cc, **options)
        results.append(list(compiled.run(feeds)))
        with pytest.raises(StatusError, match=r"at node 'z' \(Gather\)"):
            compiled.run([feeds[0], np.array([32])])
    assert_close(results[0], run_onnxruntime(SMALL, dict(zip("xi", feeds))))
    assert_close(*results, *((0, 0) if reproducible else ()))


@pytest.mark.emulator
def test_the_cpu_decides_the_level(tmp_path):
    require_target("x86-64")
    compilation = emx_cgen.compile(SMALL, target="x86-64")
    main = """#include <stdio.h>
        #include "model.h"
        int main(void) {
            static float x[1][40] = {{1.0f}}, y[1][32], z[1][1];
            const int64_t i[1] = {5};
            const int status = model(1, x, i, y, z);
            printf("%d %d %.9g", status, model_x86_level(), z[0][0]);
        }"""
    write_folder(tmp_path, {**compilation.files, "main.c": main})
    cc = find_toolchain(compilation.target, BuildOptions()).command[0]
    subprocess.run([cc, "-O2", "-static", "main.c", "model.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    cpus = {"Opteron_G1": 1, "Nehalem": 1, "SandyBridge": 1, "Haswell,-fma": 1, "Haswell,-xsave": 1, "Haswell": 3}
    for cpu, level in cpus.items():
        command = [find_tool("qemu-x86_64", "qemu-user"), "-cpu", cpu, tmp_path / "main"]
        status, found, value = subprocess.run(command, capture_output=True, check=True).stdout.split()
        assert (int(status), int(found), np.float32(value)) == (0, level, floats(40, 32)[0, 5]), cpu


@only_x86
def test_clang_refuses_threads_since_it_would_build_them_for_one_level(tmp_path):
    write_folder(tmp_path, {**emx_cgen.compile(SMALL, target="x86-64", parallel=True).files, "omp.h": ""})
    command = [find_tool("clang", "clang"), "-fopenmp", "-I.", "-E", "model.c"]
    assert "Use GCC" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
