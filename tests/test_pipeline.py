import numpy as np
import pytest
from firmware_support import separable_network
from support import assert_matches_onnxruntime, floats, parse_model

import emx_cgen
from emx_cgen import compiler
from emx_cgen.frontend.loading import load_model
from emx_cgen.ir.verifier import InvalidIRError
from emx_cgen.options import Options
from emx_cgen.pipeline import LOWERING_STAGES, Stage


def test_a_budget_repeats_only_the_lowering():
    model, begun = separable_network().model(), []
    budget = emx_cgen.compile(model, target="cortex-m4").report.ram_bytes - 1
    options = Options(target="cortex-m4", max_ram=budget)
    assert compiler.compile_model(load_model(model), options, begun.append).report.ram_bytes <= budget
    assert (begun.count("reading the graph"), begun.count("plan"), begun.count("schedule")) == (1, 1, 2)


def test_equal_layers_are_lowered_once(capsys):
    steps = " ".join(f"a{n} = MatMul(t{n}, w{n}) t{n + 1} = Tanh(a{n})" for n in range(20))
    weights = {f"w{n}": floats(8, 8, seed=n) for n in range(20)}
    emx_cgen.compile(parse_model(f"g (float[4, 8] t0) => (t20) {{ {steps} }}", weights=weights), print_ir="outline")
    functions, calls = capsys.readouterr().out.split("run:")
    assert functions.count("\nlayer") <= 2 and calls.count("layer") == 20


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [(lambda f: f.buffers.pop(), "a buffer is no parameter"), (lambda f: vars(f).update(body=f.body[0].body), "bound")],
)
def test_the_verifier_catches_a_loop_pass_that_spoils_a_function(spoil, fault, monkeypatch):
    stages = list(LOWERING_STAGES)
    position = [stage.name for stage in stages].index("arrange")
    stages.insert(position, Stage("spoil", lambda module, _: spoil(module.functions[0])))
    monkeypatch.setattr(compiler, "LOWERING_STAGES", stages)
    with pytest.raises(InvalidIRError, match=f"after the stage spoil: .*{fault}"):
        emx_cgen.compile(parse_model("g (float[3] x) => (y) { y = Neg(x) }"))


SHARED = """g (float[1, 256] x, float[40, 256] z, int64[3] i) => (y, v, e, s) {
    y = MatMul(x, w)  t = Neg(w)  u = MatMul(z, w)  v = MatMul(u, t)  e = Gather(w, i)  s = Add(z, r) }"""


@pytest.mark.parametrize("target", ["generic", "native"])
def test_a_large_weight_lasts_until_its_last_reader(target):
    inputs = {"x": floats(1, 256), "z": floats(40, 256), "i": np.int64([5, 255, 0])}
    model = parse_model(SHARED, weights={"w": floats(256, 256) / 16, "r": floats(256)})
    assert_matches_onnxruntime(model, inputs, atol=1e-4, target=target)


@pytest.mark.parametrize("target", ["x86-64-v3", "native"])
def test_products_of_one_weight_with_unlike_rows_store_it_once(target):
    text = "g (float[1, 256] x, float[N, 256] z) => (y, u) { y = MatMul(x, w) u = MatMul(z, w) }"
    model = parse_model(text, weights={"w": floats(256, 520) / 16})
    assert emx_cgen.compile(model, target=target).report.weight_bytes < 1.2 * 256 * 520 * 4
    assert_matches_onnxruntime(model, {"x": floats(1, 256), "z": floats(13, 256)}, target="native")
