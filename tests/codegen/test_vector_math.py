"""The vectorised functions, across the whole range of float32, against float64."""

import math
import re

import numpy as np
import pytest
from onnx.helper import make_node
from support import make_model, run_compiled

import emx_cgen
from emx_cgen.ir.scalar_table import SCALAR_FUNCTIONS
from emx_cgen.targets import find_target

FUNCTIONS = {"Exp": np.exp, "Expm1": np.expm1, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}
FUNCTIONS |= {"Log": np.log, "Log1p": np.log1p, "Sin": np.sin, "Cos": np.cos}
FUNCTIONS |= {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}
pytestmark = pytest.mark.skipif(not find_target("native").vector_bytes, reason="this machine has no vectors")


@pytest.mark.parametrize("flags", [(), ("-ffp-contract=off",)], ids=["fused", "unfused"])
def test_error_stays_within_the_scalar_table_s_bound(flags):
    everywhere = np.arange(0, 2**32, 2**14 + 1, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = np.float32([np.inf, -np.inf, -0.0, 88.72283, 88.72284, -87.4, -103.9, -104.1, -1, 1, 2**20, 2**23 - 0.5])
    quarter_turns = np.float32(np.arange(0, 700_000, 7) * (np.pi / 2))  # where a sine or a cosine cancels most
    x = np.concatenate([edges, np.linspace(-5, 5, 400_001, dtype=np.float32), quarter_turns, everywhere])
    nodes = [make_node(name, ["x"], [name]) for name in FUNCTIONS if name != "Log1p"]
    nodes.insert(5, make_node("log1p", ["x"], ["Log1p"], domain="mlir.math"))
    model = make_model(nodes, {"x": x}, FUNCTIONS, opset=29)
    assert not re.search(r"\b(exp|log|log1p|sin|cos)f\(", emx_cgen.compile(model, target="native").files["model.c"])
    for (name, function), got in zip(FUNCTIONS.items(), run_compiled(model, [x], cflags=flags)):
        with np.errstate(all="ignore"):
            assert_within_bound(got, function(x.astype(np.float64)), name.lower())


@pytest.mark.parametrize("flags", [(), ("-ffp-contract=off",)], ids=["fused", "unfused"])
def test_the_short_forms_of_softplus_stay_within_the_same_bounds(flags):
    everywhere = np.arange(0, 2**32, 2**14 + 1, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = np.float32([np.inf, -np.inf, -0.0, 87.4, 103.2, 103.9, 104.1, 104.4, 104.6])
    x = np.concatenate([edges, np.linspace(0, 110, 400_001, dtype=np.float32), everywhere])
    nodes = [
        *(make_node("Abs", ["x"], [f"a{n}"]) for n in "12"),
        *(make_node("Neg", [f"a{n}"], [f"n{n}"]) for n in "12"),
        *(make_node("Exp", [f"n{n}"], [f"e{n}"]) for n in "12"),
        make_node("log1p", ["e2"], ["logarithm"], domain="mlir.math"),
    ]
    model = make_model(nodes, {"x": x}, ["e1", "logarithm"], opset=29)
    source = emx_cgen.compile(model, target="native").files["model.c"]
    assert "emx_exp_to_one" in source and "emx_log1p_to_one" in source
    decay, logarithm = run_compiled(model, [x], cflags=flags)
    with np.errstate(all="ignore"):
        assert_within_bound(decay, np.exp(-np.abs(x.astype(np.float64))), "exp")
        assert_within_bound(logarithm, np.log1p(decay.astype(np.float64)), "log1p")


@pytest.mark.parametrize("flags", [(), ("-ffp-contract=off",)], ids=["fused", "unfused"])
def test_one_plus_erf_is_within_three_last_places_of_1_and_exact_at_the_ends(flags):
    exact_at = np.float32([-np.inf, -3e38, -1e10, -4, -0.0, 0, 4, 1e10, 3e38, np.inf, np.nan])
    x = np.concatenate([exact_at, np.linspace(-4.5, 4.5, 2**21 - len(exact_at), dtype=np.float32)])
    nodes = [make_node("Erf", ["x"], ["e"]), make_node("Add", ["one", "e"], ["y"])]
    model = make_model(nodes, {"x": x}, weights={"one": np.float32(1)})
    assert "emx_one_plus_erf" in emx_cgen.compile(model, target="native").files["model.c"]
    (got,) = run_compiled(model, [x], cflags=flags)
    exact = 1 + np.vectorize(math.erf)(x.astype(np.float64))
    np.testing.assert_array_equal(got[: len(exact_at)], np.rint(exact[: len(exact_at)]))
    assert np.nanmax(abs(got - exact)) <= 3 * 2**-23 and np.nanmin(got) >= 0


@pytest.mark.parametrize("flags", [(), ("-ffp-contract=off",)], ids=["fused", "unfused"])
def test_one_plus_exp_stays_within_exp_s_bound(flags):
    edges = np.float32([-np.inf, -3e38, -21, -17, -0.0, 0, 88.72283, 88.72284, 89.1, 3e38, np.inf, np.nan])
    x = np.concatenate([edges, np.linspace(-25, 90, 2**20 - len(edges), dtype=np.float32)])
    nodes = [make_node("Exp", ["x"], ["e"]), make_node("Add", ["e", "one"], ["y"])]
    model = make_model(nodes, {"x": x}, weights={"one": np.float32(1)})
    assert "emx_one_plus_exp" in emx_cgen.compile(model, target="native").files["model.c"]
    (got,) = run_compiled(model, [x], cflags=flags)
    assert got[:6].tolist() == [1, 1, 1, 1, 2, 2]
    with np.errstate(all="ignore"):
        assert_within_bound(got, 1 + np.exp(x.astype(np.float64)), "exp")


@pytest.mark.parametrize("flags", [(), ("-ffp-contract=off",)], ids=["fused", "unfused"])
def test_the_short_forms_of_spelled_activations_are_as_exact_as_their_parts(flags):
    edges = np.float32([-np.inf, -3e38, -104, -100, -17, -0.0, 0, 9, 20, 21, 88.7, 89.1, 3e38, np.inf, np.nan])
    x = np.concatenate([edges, np.linspace(-30, 89, 2**19 - len(edges), dtype=np.float32)])
    nodes = [make_node("Softplus", ["x"], ["s"]), make_node("Tanh", ["s"], ["gate"])]
    for n in "12":
        nodes += [make_node("Exp", ["x"], [f"e{n}"]), make_node("Add", [f"e{n}", "one"], [f"sum{n}"])]
    nodes.append(make_node("Log", ["sum2"], ["logarithm"]))
    model = make_model(nodes, {"x": x}, ["gate", "sum1", "logarithm"], {"one": np.float32(1)})
    source = emx_cgen.compile(model, target="native").files["model.c"]
    assert "emx_tanh_of_softplus" in source and "emx_log_from_one" in source
    gate, total, logarithm = run_compiled(model, [x], cflags=flags)
    with np.errstate(all="ignore"):
        assert_within_bound(logarithm, np.log(total.astype(np.float64)), "log")
        exact = np.tanh(np.logaddexp(0, x.astype(np.float64)))
    most = sum(SCALAR_FUNCTIONS[name].ulp for name in ("exp", "log1p", "tanh"))
    assert np.nanmax(abs(gate - exact) / np.spacing(exact.astype(np.float32))) <= most
    assert gate[:2].tolist() == [0, 0] and gate[8:14].tolist() == [1] * 6 and np.isnan(gate).sum() == 1


@pytest.mark.parametrize("target", ["native", "wasm32"])
def test_every_other_element_is_gathered_without_reading_past_the_last(target):
    x = np.arange(2 * 3 * 65, dtype=np.float32).reshape(1, 2, 3, 65)
    model = make_model([make_node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2])], {"x": x})
    np.testing.assert_array_equal(run_compiled(model, [x], target=target, sanitize=True)[0], x[:, :, 2:, 2::2])


def assert_within_bound(got, exact, name):
    rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    error = np.abs(got - exact)[finite] / np.spacing(np.minimum(np.abs(rounded[finite]), np.float32(3e38)))
    np.testing.assert_array_equal(got[~finite], rounded[~finite], name)
    assert (np.signbit(got) == np.signbit(rounded))[finite].all(), name
    assert error.max() <= SCALAR_FUNCTIONS[name].ulp, name


@pytest.mark.parametrize("flags", [(), ("-ffp-contract=off",)], ids=["fused", "unfused"])
def test_powers_stay_within_the_bound_and_have_the_c_library_s_special_cases(flags):
    random = np.random.default_rng(0)
    special = np.float32(
        [0, 1e-45, 0.5, 1, 1 + 2**-23, 1.5, 2, 3, 10, 2**23 + 1, 2**24, 2**24 + 2, 3e38, np.inf, np.nan]
    )
    grid = np.meshgrid(*[np.concatenate([special, -special])] * 2)
    bases = np.float32(
        [*random.integers(1, 0x7F800000, 50_000, np.uint32).view(np.float32), *random.uniform(0.7, 1.4, 50_000)]
    )
    with np.errstate(all="ignore"):
        exponents = np.float32(random.uniform(-155, 132, bases.size) / np.log2(bases))  # over the range of results
        x, y = np.append(grid[0], bases), np.append(grid[1], exponents)
        model = make_model([make_node("Pow", ["x", "y"], ["power"])], {"x": x, "y": y}, ["power"])
        assert "powf(" not in emx_cgen.compile(model, target="native").files["model.c"]
        (got,) = run_compiled(model, [x, y], cflags=flags)
        assert_within_bound(got, np.power(x.astype(np.float64), y), "pow")


def test_nan_wins_in_every_lane_and_on_either_side():
    x = np.where(np.eye(37), np.nan, np.arange(37)).astype(np.float32)
    nodes = [
        make_node("Max", ["x", "z"], ["left"]),
        make_node("Min", ["z", "x"], ["right"]),
        make_node("ReduceMax", ["x"], ["rows"], axes=[1]),
        make_node("ReduceMin", ["x"], ["columns"], axes=[0]),
        make_node("Relu", ["x"], ["relu"]),
    ]
    inputs = {"x": x, "z": np.ones_like(x)}
    model = make_model(nodes, inputs, ["left", "right", "rows", "columns", "relu"], opset=13)
    left, right, rows, columns, relu = run_compiled(model, inputs)
    for got, want in ((left, np.maximum(x, 1)), (right, np.minimum(x, 1)), (relu, x)):
        np.testing.assert_array_equal(got, want)
    assert np.isnan(rows).all() and np.isnan(columns).all()
