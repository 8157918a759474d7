"""Each Winograd transform: where it is chosen, its edges, and its error beside that of the sum as written."""

import numpy as np
import pytest
from onnx.helper import make_node
from support import floats, make_model, run_compiled

import emx_cgen
from emx_cgen import backend
from emx_cgen.kernels.winograd import _Winograd

TARGET = "x86-64-v3"


def convolution(x, w, strides, **keywords):
    return make_model([make_node("Conv", ["x", "w"], ["y"], strides=strides)], {"x": x}, weights={"w": w}, **keywords)


def exact_sums(x, w, strides):
    spatial = tuple(range(2, x.ndim))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), w.shape[2:], spatial)
    windows = windows[(slice(None), slice(None), *(slice(None, None, stride) for stride in strides))]
    summed = [1, *range(x.ndim, windows.ndim)], [1, *spatial]
    return np.moveaxis(np.tensordot(windows, w, summed), -1, 1)


@pytest.fixture
def patches(monkeypatch):
    """Of the plans that are emitted."""
    shapes, emit = set(), _Winograd.emit

    def noting(plan, *arguments):
        shapes.add(plan.patch)
        emit(plan, *arguments)

    monkeypatch.setattr(_Winograd, "emit", noting)
    return shapes


@pytest.mark.slow
@pytest.mark.parametrize("is_relaxed", [False, True])
@pytest.mark.parametrize(
    ("channels", "size", "kernel", "strides", "gentle", "relaxed"),
    [
        (17, (33, 29), (3, 3), (1, 1), (2, 2), (4, 4)),
        (17, (3, 133), (3, 3), (1, 1), None, (1, 4)),
        (17, (4, 133), (3, 3), (1, 1), (2, 2), (2, 4)),
        (65, (10, 10), (3, 3), (1, 1), (2, 2), (2, 2)),
        (33, (19, 21), (5, 5), (1, 1), (2, 2), (2, 2)),
        (65, (203,), (3,), (1,), (2,), (4,)),
        (531, (1004,), (3,), (2,), (2,), (5,)),
        (67, (48, 51), (3, 3), (2, 2), (2, 2), (3, 3)),
        (65, (9, 203), (1, 3), (3, 1), (1, 2), (1, 4)),
        (33, (5, 12, 13), (3, 3, 3), (1, 1, 1), (1, 2, 2), (1, 2, 2)),
        (17, (5, 5), (3, 3), (1, 1), None, None),
        (15, (33, 29), (3, 3), (1, 1), None, None),
    ],
    ids=str,
)
def test_each_transform(channels, size, kernel, strides, gentle, relaxed, is_relaxed, patches):
    x, w = floats(2, channels, *size), floats(channels + 2, channels, *kernel, seed=1) / 100
    model, exact = convolution(x, w, strides), exact_sums(x, w, strides)
    compiled = backend.prepare(
        model, target=TARGET, sanitize=not is_relaxed, strict_warnings=True, relaxed_numerics=is_relaxed
    )
    (got,), patch = compiled.run([x]), relaxed if is_relaxed else gentle
    assert patches == ({patch} if patch else set())
    (plain,) = run_compiled(model, [x], target="generic", optimize=False)
    assert np.std(got - exact) <= (4 if is_relaxed else 1.5) * np.std(plain - exact)
    assert abs(got - exact).max() <= 5e-6 * abs(exact).max()
    if not is_relaxed:
        assert_outliers_stay_in_their_windows(compiled, x, w, strides)


def assert_outliers_stay_in_their_windows(compiled, x, w, strides):
    """The largest float overflows the transforms, though no sum does. An infinity keeps its sign."""
    (clean,), random = compiled.run([x]), np.random.default_rng(0)
    for value in np.nan, np.inf, 1e20, -np.finfo(np.float32).max:
        spoilt = x.copy()
        for pixel in zip(*(random.integers(extent, size=3) for extent in x.shape[2:])):
            spoilt[(0, 1, ..., *pixel[:-1], slice(pixel[-1], pixel[-1] + 2))] = value
        spoilt[(-1, 0, *[-1] * (x.ndim - 2))] = value
        with np.errstate(invalid="ignore"):
            (got,), exact = compiled.run([spoilt]), exact_sums(spoilt, w, strides)
        is_touched = exact_sums(spoilt != x, np.ones_like(w), strides) > 0
        np.testing.assert_array_equal(got[~is_touched], clean[~is_touched])
        noise = 1e-6 * abs(value) if np.isfinite(value) else 0
        np.testing.assert_allclose(got[is_touched], exact[is_touched], rtol=0, atol=noise * abs(w).max())


@pytest.mark.parametrize(
    ("zeroed", "is_used"), [(np.s_[0], True), (np.s_[0, 1:, 2, 2], True), (np.s_[0, :, 2, 2], False)]
)
def test_a_masked_filter_is_computed_as_written(zeroed, is_used, patches):
    w = floats(17, 17, 3, 3)
    w[zeroed] = 0
    emx_cgen.compile(convolution(floats(1, 17, 34, 34), w, (1, 1)), target=TARGET)
    assert bool(patches) == is_used


@pytest.mark.slow
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize(
    ("channels", "kernel", "strides", "sizes"),
    [
        (17, (3, 3), (1, 1), [(3, 3), (4, 9), (41, 6), (11, 60)]),
        (231, (3,), (2,), [(3,), (4,), (11,), (12,), (13,), (700,)]),
    ],
)
def test_a_patch_is_cut_short_where_the_size_is_not_fixed(channels, kernel, strides, sizes, parallel, patches):
    w = floats(channels, channels, *kernel) / 100
    model = convolution(floats(1), w, strides, dims={"x": ["n", channels, *"hw"[: len(kernel)]]})
    compiled = backend.prepare(model, target="native", cc="gcc", sanitize=True, parallel=parallel, strict_warnings=True)
    assert patches or not emx_cgen.compile(model, target="native").target.lanes
    for batch, size in enumerate(sizes):
        x = floats(batch % 3 + 1, channels, *size)
        exact = exact_sums(x, w, strides)
        if strides == (2,) and size[0] % 2 == 0:
            x[..., -1] = np.nan  # no window reaches it
        np.testing.assert_allclose(compiled.run([x])[0], exact, rtol=0, atol=5e-6 * abs(exact).max())
        assert_outliers_stay_in_their_windows(compiled, np.nan_to_num(x), w, strides)


@pytest.mark.parametrize(("weight", "chosen"), [(1e38, {(2, 2)}), (3.4e38, set())])
def test_no_transform_overflows_a_weight(weight, chosen, patches):
    w = np.full((17, 17, 3, 3), weight, np.float32)
    emx_cgen.compile(convolution(floats(1, 17, 34, 34), w, (1, 1)), target=TARGET)
    assert patches == chosen
