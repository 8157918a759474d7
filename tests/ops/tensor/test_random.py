import math
import subprocess

import numpy as np
import pytest
from numerics_support import Nodes, Weight
from support import floats, parse_model, run_compiled

import emx_cgen

COUNT = 40_000


def assert_distributed(sample, cdf):
    """Kolmogorov and Smirnov's test, at a level of one in a thousand."""
    found = np.sort(cdf(sample.ravel().astype("d")))
    assert np.abs(found - np.linspace(0, 1, found.size)).max() < 1.95 / math.sqrt(found.size)


def assert_frequencies(counts, probabilities):
    assert (np.abs(counts - COUNT * probabilities) <= 4 * np.sqrt(COUNT * probabilities * (1 - probabilities))).all()


def test_distributions():
    p = np.array([0, 0.01, 0.3, 0.5, 0.9, 1])
    logits = np.array([[0, 1, -np.inf, 2], [1000, 1000, 999, 0]], "f")
    nodes = Nodes(22).add("RandomUniform", shape=[200, 200], low=-1.0, high=3.0)
    nodes.add("RandomUniformLike", np.zeros(COUNT, np.int8), dtype=11)
    nodes.add("RandomNormal", shape=[COUNT], mean=2.0, scale=3.0, seed=7.5).add("RandomNormalLike", np.zeros(COUNT))
    nodes.add("Bernoulli", np.tile(p, (COUNT, 1)).astype("f"), dtype=9).add("Multinomial", logits, sample_size=COUNT)
    wide, unit, scaled, standard, coins, classes = nodes.run()
    normal = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    assert_distributed(wide, lambda x: (x + 1) / 4)
    assert_distributed(unit, lambda x: x)
    assert_distributed(scaled, lambda x: normal((x - 2) / 3))
    assert_distributed(standard, normal)
    assert_frequencies(coins.sum(0), p)
    for drawn, row in zip(classes, np.exp(logits.astype("d") - logits.max(1, keepdims=True))):
        assert_frequencies(np.bincount(drawn, minlength=4), row / row.sum())
    for a, b in [(wide.ravel(), unit), (unit[1:], unit[:-1]), (scaled, standard), (coins[:, 2], coins[:, 3])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize("optimize", [True, False])
def test_each_iteration_of_nested_loops_draws_anew(optimize):
    model = parse_model("""g (int64 n) => (float[2, 3, 4] y) {
        two = Constant<value = int64 {2}>()
        yes = Constant<value = bool {1}>()
        y = Loop<body = outer (int64 i, bool go) => (bool on, float[3, 4] rows) {
            on = Identity(go)
            rows = Loop<body = inner (int64 j, bool more) => (bool again, float[4] row) {
                again = Identity(more)
                row = RandomUniform<shape = [4], seed = 1.0>()
            }>(n, yes)
        }>(two, yes)
    }""")
    first, second = (run_compiled(model, [np.array(3)], optimize=optimize)[0] for _ in range(2))
    assert np.unique(first).size == 24
    np.testing.assert_array_equal(first, second)


def test_dropout():
    x, ratio = floats(30, 50), np.float32(0.3)
    nodes = Nodes().add("Dropout", x, ratio, np.True_, seed=12345, outputs=2, dims=["N", 50])
    nodes.add("Dropout", x, np.float32(2), np.False_, outputs=2).add("Dropout", x, None, Weight(True))
    y, mask, same, ones, unseeded = nodes.run()
    np.testing.assert_array_equal(mask, np.random.RandomState(12345).uniform(size=x.shape) >= ratio)
    np.testing.assert_allclose(y, x * mask / (1 - ratio), rtol=1e-6)
    np.testing.assert_array_equal(same, x)
    assert ones.all() and 0.45 < (unseeded == 2 * x).mean() < 0.55


def test_the_mask_of_an_old_dropout_follows_the_semantics():
    nodes = Nodes(10).add("Dropout", floats(4), outputs=2)
    assert nodes.run()[1].all()
    np.testing.assert_array_equal(nodes.run(semantics="onnxruntime")[1], nodes.run_onnxruntime()[1])


def test_the_caller_picks_the_stream(tmp_path):
    for name, text in emx_cgen.compile(Nodes().add("RandomUniform", shape=[1], seed=3.0).model).files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "main.c").write_text("""#include "model.h"
        static float draw(uint64_t seed) { float y[1]; model_seed = seed; model(y); return y[0]; }
        int main(void) { return !(draw(1) == draw(1) && draw(1) != draw(2) && draw(0) != draw(1)); }""")
    subprocess.run(["cc", "-std=c99", "main.c", "model.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0
