"""Every Arm target under Clang, and the Cortex-M runner under link-time optimisation."""

import shutil

import pytest
from firmware_support import require_target, small_classifier
from support import assert_matches_onnxruntime, floats

from emx_cgen.errors import BuildError
from emx_cgen.targets import TARGET_NAMES

ARM_TARGETS = [name for name in TARGET_NAMES if name.startswith(("cortex", "aarch64"))]


def assert_runs(target, **options):
    """With 8-bit convolutions, depthwise and dense layers, and a float product."""
    require_target(target)
    q = small_classifier()
    q.outputs.append(q.op("MatMul", q.raw(floats(5, 6) * 100), q.constant(floats(6, 9))))
    assert_matches_onnxruntime(q.model(), q.inputs, 0, 1, target=target, **options)


@pytest.mark.slow
@pytest.mark.parametrize("target", ARM_TARGETS)
def test_clang_builds_what_runs_right(target):
    if not shutil.which("clang"):
        pytest.skip("clang was not found; install it (Debian: apt-get install clang)")
    assert_runs(target, cc="clang")
    if target == "cortex-m4":
        with pytest.raises(BuildError, match="cannot read its -flto"):
            assert_runs(target, cc="clang -flto")


@pytest.mark.parametrize("target", ["cortex-m0", "cortex-m33", "cortex-m55"])
def test_link_time_optimisation(target):
    assert_runs(target, cflags="-flto")
