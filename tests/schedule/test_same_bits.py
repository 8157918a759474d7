"""No plan changes a bit of a result. The yardstick runs whole layers in the model's order, with no overlaps."""

import numpy as np
import pytest
from firmware_support import require_target
from schedule_support import Network, chain_at_random, leave_unscheduled, random_network
from support import floats, parse_model

import emx_cgen
from emx_cgen.ir import FLOAT32, call, compute
from emx_cgen.ir.build import building
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.tensor import dense_tensor
from emx_cgen.options import Options
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.schedule.sweeps import sweep_of
from emx_cgen.targets import GENERIC, find_target

PLAIN = BuildOptions(strict_warnings=True, cflags=("-O0",))
SANITIZED = BuildOptions(sanitize=True, strict_warnings=True, cflags=("-O0",))


def assert_same_bits(model, inputs, target, patch=lambda _: None, builds=(PLAIN, SANITIZED), on=None, **options):
    """Returns the two reports. `on` is the target that runs the C, if that is another."""
    require_target(on or target)
    results, reports = [], []
    for change, build in zip((leave_unscheduled, patch), builds):
        with pytest.MonkeyPatch.context() as monkeypatch:
            change(monkeypatch)
            compilation = emx_cgen.compile(model, target=target, **options)
        results.append(Executable(compilation.program, find_target(on or target), build).run(inputs))
        reports.append(compilation.report)
    assert max(np.unique(result).size for result in results[0]) > 20
    for want, got in zip(*results, strict=True):
        assert got.tobytes() == want.tobytes()
    return reports


def parts_of(network):
    return network.model(), list(network.inputs.values())


def chained(report):
    return [layer for layer in report.layers if layer.chain is not None]


@pytest.mark.slow
@pytest.mark.parametrize(("is_integer", "seed"), [(True, 0), (True, 2), (True, 3), (False, 6), (False, 4)])
def test_chains_under_the_sanitizers(is_integer, seed):
    """The kernels for a Cortex-M3 are plain C, so the host can check their addresses."""
    parts = parts_of(random_network(is_integer, seed))
    _, report = assert_same_bits(*parts, "cortex-m3", lambda patch: chain_at_random(patch, seed), on="generic")
    assert len(chained(report)) > 10


@pytest.mark.slow
@pytest.mark.parametrize(("target", "is_integer"), [("native", False), ("native", True), ("cortex-m4", True)])
def test_chains_of_tuned_kernels(target, is_integer):
    parts, builds = parts_of(random_network(is_integer, 7)), [BuildOptions(cflags=("-O1",))] * 2
    _, report = assert_same_bits(*parts, target, lambda patch: chain_at_random(patch, 7), builds)
    assert len(chained(report)) > 10


@pytest.mark.parametrize("is_integer", [True, False])
def test_results_that_overlap_their_inputs(is_integer):
    """Rows of 5 pixels make tiles of 4 straddle rows, and the last one move back."""
    network = Network(is_integer)
    x = network.conv(network.start(1, 3, 31, 5), 16, 1)
    x = network.conv(network.conv(network.conv(x, 24, 1), 24, 3, group=24), 20, 3, dilation=2)
    network.finish(network.conv(network.conv(x, 24, 1, pads=[0] * 4), 4, 3, 2))
    plain, report = assert_same_bits(*parts_of(network), "cortex-m3", on="generic")
    assert not chained(report) and report.workspace_bytes < 0.95 * plain.workspace_bytes


def test_winograd_runs_in_whole_patches():
    network = Network(False)
    x = network.conv(network.conv(network.start(1, 32, 24, 8), 32, 3), 32, 3)
    network.finish(network.conv(network.conv(x, 32, 3, pads=[1, 1, 0, 1]), 3, 1))
    builds = [BuildOptions()] * 2
    _, report = assert_same_bits(*parts_of(network), "x86-64-v3", lambda patch: chain_at_random(patch, 0), builds)
    winograd = [layer.band_rows for layer in report.layers if layer.kernel == "vector Winograd"]
    assert winograd[1] % 2 == 0 and winograd[2] is None  # the third has 23 rows


@pytest.mark.parametrize(("width", "is_cut"), [(3, False), (4, True)])
def test_a_cut_moves_no_float_from_a_vector_to_a_scalar(width, is_cut):
    """Whole, the 8 rows are one loop of vectors. A row of 3 is shorter than any vector."""
    x = dense_tensor(FLOAT32, (8, width))
    with building(numerics := Numerics.of(Options(), GENERIC)) as nodes:
        compute(x.shape, lambda i, j: call("tanh", x[i, j]))
    assert sweep_of(nodes[0], 0, numerics) and bool(sweep_of(nodes[0], 8, numerics)) == is_cut


@pytest.mark.parametrize("is_integer", [True, False])
def test_pooling_windows_that_are_clipped_at_the_border(is_integer):
    network = Network(is_integer)
    x = network.pool(network.conv(network.start(1, 3, 45, 9), 16, 3), "MaxPool", 3, 2, 1)
    network.finish(network.pool(network.conv(x, 24, 1), "AveragePool", 5, 3, 2))
    _, report = assert_same_bits(*parts_of(network), "cortex-m3", on="generic", minimize="ram")
    assert {"MaxPool", "AveragePool"} <= {name for layer in chained(report) for name in layer.operators}


def test_a_chain_beside_control_flow_and_a_bounded_dimension():
    model = parse_model(
        """g (float[1,2,30,6] x, float[N,4] z, bool c) => (s, y) {
            s = If(c) <
                then_branch = t () => (p) { q = Softmax(z) p = MatMul(q, m) },
                else_branch = e () => (r) { r = Neg(z) }
            >
            a = Conv<pads = [1,1,1,1]>(x, w)
            b = Conv<pads = [1,1,1,1]>(a, v)
            y = MaxPool<kernel_shape = [3,3], strides = [3,3]>(b)
        }""",
        weights={"w": floats(8, 2, 3, 3), "v": floats(8, 8, 3, 3), "m": floats(4, 4)},
    )
    inputs = [floats(1, 2, 30, 6), floats(3, 4), np.array(True)]
    plain, report = assert_same_bits(model, inputs, "generic", minimize="ram", input_dims=["N<=9"])
    assert report.workspace_bytes < plain.workspace_bytes / 3
    assert not chained(emx_cgen.compile(model, minimize="ram").report)  # no plan has a size to compare


def test_reordering_finishes_one_branch_before_it_starts_the_next():
    model = parse_model(
        """g (float[16,4] x) => (y) {
            a = MatMul(x, wide)  b = MatMul(x, other)  c = MatMul(x, third)
            p = MatMul(a, narrow)  q = MatMul(b, narrow)  r = MatMul(c, narrow)
            y = Concat<axis = 0>(p, q, r)
        }""",
        weights={name: floats(4, 64, seed=n) for n, name in enumerate(("wide", "other", "third"))}
        | {"narrow": floats(64, 4)},
    )
    plain, report = assert_same_bits(model, [floats(16, 4)], "cortex-m3", on="generic")
    assert (plain.workspace_bytes // 4096, report.workspace_bytes // 4096) == (3, 1)
