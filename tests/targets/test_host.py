"""What `native` is comes from the C compiler."""

import platform
import sys

import pytest
from support import parse_model

import emx_cgen
from emx_cgen.targets import find_target, host
from emx_cgen.targets.presets import Feature


@pytest.fixture(autouse=True)
def _an_x86_without_proc(monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "machine", lambda: "AMD64")
    monkeypatch.setattr(host, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(host, "USUAL_COMPILERS", ("no-such-compiler",))
    monkeypatch.delenv("CC", raising=False)


def compiler(folder, macros):
    text = "".join(f"#define __{name}__ 1\n" for name in macros.split())
    (folder / "cc.py").write_text(f"print({text!r})")
    return f'"{sys.executable}" "{folder / "cc.py"}"'


@pytest.mark.parametrize(
    ("macros", "width", "has_vnni"),
    [
        ("SSE2", 16, False),
        ("SSE2 AVX2 FMA", 32, False),
        ("SSE2 AVX2 FMA AVX512F AVX512BW AVX512DQ AVX512VL AVX512VNNI", 64, True),
    ],
)
def test_the_compiler_s_macros_decide(macros, width, has_vnni, tmp_path, monkeypatch):
    target = find_target("native", cc=compiler(tmp_path, macros))
    assert (target.vector_bytes, Feature.VNNI in target.features) == (width, has_vnni)
    monkeypatch.setenv("CC", compiler(tmp_path, macros))
    assert find_target("native") == target


def test_without_a_compiler_linux_tells_or_a_warning_says_so(tmp_path):
    model = parse_model("g (float[3] x) => (y) { y = Relu(x) }")
    assert "128-bit vectors" in emx_cgen.compile(model, target="native").report.warnings[0]
    (tmp_path / "cpuinfo").write_text("flags : sse2 fma avx2\n")
    assert Feature.AVX2 in find_target("native").features
    assert not emx_cgen.compile(model, target="native").report.warnings
