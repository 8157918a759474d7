"""Whatever goes wrong in a build or a run reaches the caller as an error that says so."""

import dataclasses

import diskcache
import numpy as np
import pytest
from support import floats, parse_model

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import BuildError, RunError
from emx_cgen.runner import toolchain
from emx_cgen.runner.cache import BuildCache
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.targets import find_target

RELU = parse_model("g (float[3] x) => (y) { y = Relu(x) }")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EMX_CGEN_CACHE", str(tmp_path))
    return tmp_path / "builds"


def sabotaged(statement, **options):
    compiled = emx_cgen.compile(RELU)
    source = compiled.files["model.c"].replace("    return MODEL_OK;", f"    {statement}\n    return MODEL_OK;")
    program = dataclasses.replace(compiled.program, files={"model.c": source})
    return Executable(program, compiled.target, BuildOptions(**options))


def test_a_crash_is_an_error():
    with pytest.raises(RunError, match="SIGSEGV"):
        sabotaged("*(volatile int *)8 = 1;").run([floats(3)])


def test_a_hang_is_an_error():
    with pytest.raises(RunError, match="time limit"):
        sabotaged("for (volatile int spin = 1; spin;) {}", timeout=0.3).run([floats(3)])


def test_no_compiler_says_what_to_install(monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BuildError, match="install"):
        backend.prepare(RELU)


def test_a_failing_compiler_gives_no_result(monkeypatch):
    monkeypatch.setenv("CC", "false")
    with pytest.raises(BuildError):
        backend.run_model(RELU, [floats(3)])


@pytest.mark.parametrize("inputs", [[floats(4)], [floats(3).astype("d")], [], {"z": floats(3)}], ids=str)
def test_inputs_that_do_not_fit_are_refused(inputs):
    with pytest.raises(RunError, match="model"):
        backend.run_model(RELU, inputs)


def test_a_corrupt_cache_is_only_a_miss(cache_folder):
    cache_folder.mkdir()
    (cache_folder / "cache.db").write_text("no database" * 99)
    np.testing.assert_array_equal(backend.run_model(RELU, [np.float32([-1, 0, 2])])[0], [0, 0, 2])


def test_a_corrupt_cache_entry_is_built_again(cache_folder):
    backend.prepare(RELU)
    with diskcache.Cache(cache_folder) as entries:
        (key,) = entries
        entries[key] = entries[key][:-100]
    np.testing.assert_array_equal(backend.run_model(RELU, [np.float32([-1, 0, 2])])[0], [0, 0, 2])


def test_another_cpu_does_not_get_a_native_build_from_the_cache(monkeypatch):
    target = dataclasses.replace(find_target("generic"), flags=("-march=native",))
    identities = set()
    for flags in ({"avx2"}, {"avx2", "gfni"}):
        monkeypatch.setattr(toolchain, "host_cpu_flags", lambda _, flags=flags: flags)
        identities.add(toolchain.find_toolchain(target, BuildOptions()).identity)
    assert len(identities) == 2


def test_the_cache_drops_its_oldest_entries(cache_folder, monkeypatch):
    monkeypatch.setenv("EMX_CGEN_CACHE_MB", "1")
    cache = BuildCache()
    for number in range(12):
        cache.put(str(number), bytes(200_000))
    assert sum(entry.stat().st_size for entry in cache_folder.rglob("*.val")) <= 2**20
    assert cache.get("11") is not None and cache.get("0") is None


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (r"C:\mingw64\bin\gcc.exe -Iinc\sub", [r"C:\mingw64\bin\gcc.exe", r"-Iinc\sub"]),
        (r'ccache "D:\Program Files\cc.exe" -m32', ["ccache", r"D:\Program Files\cc.exe", "-m32"]),
        (r"/opt/my\ tools/cc '-DA=b c' -DB=#", ["/opt/my tools/cc", "-DA=b c", "-DB=#"]),
    ],
)
def test_a_windows_path_keeps_its_backslashes(command, words):
    assert toolchain.split_command(command) == words


def test_a_missing_compiler_is_named_as_it_was_given():
    with pytest.raises(BuildError) as refusal:
        backend.prepare(RELU, cc=r"C:\none\gcc.exe")
    assert repr(r"C:\none\gcc.exe") in str(refusal.value)


def test_the_compiler_s_path_may_hold_blanks(tmp_path):
    (compiler := tmp_path / "my cc").write_text('#!/bin/sh\nexec cc "$@"\n')
    compiler.chmod(0o755)
    assert backend.run_model(RELU, [np.float32([-1, 0, 2])], cc=str(compiler))[0].tolist() == [0, 0, 2]
