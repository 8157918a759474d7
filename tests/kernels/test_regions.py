"""Every kernel emits any region of its result: with the bits of the whole, and no store outside the region."""

from dataclasses import replace

import numpy as np
import pytest
from firmware_support import codes, require_target
from onnx.helper import make_node
from support import floats, make_model, run_compiled

import emx_cgen
from emx_cgen.ir import INT32
from emx_cgen.ir.plans import Region
from emx_cgen.kernels.tiling import TiledPlan
from emx_cgen.schedule.scheduler import Scheduler

UNTOUCHED = -77777
# The shapes of x and of w, and Conv's attributes (None for MatMul).
PROBLEMS = [
    ((2, 7, 21), (21, 150), None),
    ((2, 9, 10), (2, 10, 24), None),
    ((2, 16, 9, 11), (70, 16, 3, 3), {"pads": [1] * 4}),
    ((2, 8, 5, 7), (35, 8, 1, 1), {}),
    ((1, 6, 9, 8), (15, 2, 2, 3), {"group": 3}),
    ((2, 136, 5, 11), (136, 1, 3, 3), {"group": 136, "pads": [1] * 4}),
    ((1, 16, 22, 23), (17, 16, 3, 3), {}),
]


def repeated(is_integer, problems, count):
    """Each problem `count` times over, on the same operands."""
    make, nodes, inputs, weights = codes if is_integer else floats, [], {}, {}
    for n, (x, w, attributes) in enumerate(problems):
        inputs[f"x{n}"], weights[f"w{n}"] = make(*x), make(*w)
        op = ("MatMul" if attributes is None else "Conv") + "Integer" * is_integer
        nodes += [make_node(op, [f"x{n}", f"w{n}"], [f"y{n}_{k}"], **(attributes or {})) for k in range(count)]
    return make_model(nodes, inputs, [node.output[0] for node in nodes], weights), inputs


def last_region(plan, axis):
    """It is as short as it may be, so the last tile has the least room to move back."""
    step, extent = plan.cuts[axis], plan.out.shape[axis]
    start = max(extent // step - 1, 0) * step
    return Region(axis, start, extent - start)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "is_integer"), [("generic", False), ("native", False), ("native", True), ("cortex-m4", True)]
)
def test_a_region_alone(target, is_integer, monkeypatch):
    """Each problem runs five times: whole, and in one region along each axis."""
    require_target(target)
    whole, regions = TiledPlan.emit, []

    def emit_one_region(plan, n, region=None):
        if region:  # Winograd passes its own on
            return whole(plan, n, region)
        number = len(regions)
        axis = number % 5 - 1
        region = last_region(plan, axis) if 0 <= axis < plan.out.rank else None
        if region and (number // 5 + axis) % 2 and region.start:
            region = replace(region, start=0, length=region.start)
        regions.append(region)
        n.fill(plan.out, UNTOUCHED if plan.out.dtype is INT32 else float(UNTOUCHED))
        return plan.emit(n, region) if region else whole(plan, n)

    monkeypatch.setattr(TiledPlan, "emit", emit_one_region)
    monkeypatch.setattr(Scheduler, "run", lambda *_: None)  # its trials would emit each plan again
    results = run_compiled(
        *repeated(is_integer, PROBLEMS if target != "cortex-m4" else PROBLEMS[:1] + PROBLEMS[2:], 5),
        target=target,
        cflags=("-O1",),
    )
    assert len(regions) == len(results)
    for number, (region, got) in enumerate(zip(regions, results)):
        want = results[number // 5 * 5]
        assert UNTOUCHED not in want
        if region:
            inside = (slice(None),) * region.axis + (slice(region.start, region.stop),)
            alone = np.full_like(want, UNTOUCHED)
            alone[inside] = want[inside]
            np.testing.assert_array_equal(got, alone, f"{number}: {region}")


def test_those_problems_reach_each_kind_of_plan():
    def kernels(target, is_integer):
        return {
            layer.kernel
            for layer in emx_cgen.compile(repeated(is_integer, PROBLEMS, 1)[0], target=target).report.layers
        }

    assert kernels("x86-64-v3", False) >= {"vector tile", "vector depthwise", "vector Winograd"}
    assert kernels("cortex-m4", True) >= {"dsp_int8_4x2", "dsp_int8_depthwise"}
