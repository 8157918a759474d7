import copy
import math
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_support import build, run_main, write_model
from firmware_support import require_target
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


TWO_DRAWS = parse_model(
    "g () => (y, z) { y = RandomUniform<shape = [1], dtype = 11>() z = RandomNormal<shape = [1]>() }"
)


def test_each_call_of_a_session_draws_anew_until_the_seed_is_set_again():
    session = emx_cgen.load(TWO_DRAWS, seed=7, strict_warnings=True)
    assert session.seed == 7
    draws = np.array([session.run([]) for _ in range(50)])
    assert np.unique(draws).size == 100
    session.seed = 7
    twin = copy.copy(session)
    for each in (session, twin):
        np.testing.assert_array_equal([each.run([]) for _ in range(50)], draws)
    session.seed = 8
    assert not np.isin([session.run([]) for _ in range(50)], draws).any()
    for seed in (-1, 2**64, 1.5, "7"):
        with pytest.raises(ValueError, match="whole number"):
            session.seed = seed


def test_each_call_of_a_prepared_model_draws_anew():
    prepared = emx_cgen.backend.prepare(TWO_DRAWS)
    assert len({prepared.run([])[0].item() for _ in range(5)}) == 5


def test_threads_of_a_session_draw_different_numbers():
    session = emx_cgen.load(TWO_DRAWS)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: session.run([])[0].item(), range(400)))) == 400


def test_concurrent_calls_in_c_each_get_a_seed_of_their_own(tmp_path):
    write_model(tmp_path, TWO_DRAWS)
    source = """#include <pthread.h>
    #include "model.h"
    static void *work(void *unused) {
        unsigned char workspace[MODEL_WORKSPACE_BYTES];
        double y;
        float z;
        for (int i = 0; i < 200000; ++i) { EXPECT(model_run(workspace, &y, &z) == MODEL_OK); }
        return unused;
    }
    int main(void) {
        pthread_t threads[4];
        for (int i = 0; i < 4; ++i) { EXPECT(pthread_create(&threads[i], NULL, work, NULL) == 0); }
        for (int i = 0; i < 4; ++i) { EXPECT(pthread_join(threads[i], NULL) == 0); }
        EXPECT(model_seed == 800000u * UINT64_C(0x9E3779B9));
        return 0;
    }"""
    run_main(tmp_path, source, "model.c", "-pthread", "-O2")


def test_the_seed_advances_alike_on_a_big_endian_machine_and_without_atomics(tmp_path):
    require_target("powerpc")
    write_model(tmp_path, TWO_DRAWS)
    (tmp_path / "main.c").write_text("""#include "model.h"
        #include <stdio.h>
        int main(void) { double y[1]; float z[1]; for (int i = 0; i < 9; ++i) { model(y, z); printf("%a ", *y); } }""")
    printed = set()
    for cc, flags, runner in [("gcc", [], []), ("tcc", [], []), ("powerpc-linux-gnu-gcc", ["-static"], ["qemu-ppc"])]:
        build(tmp_path, "main.c", "model.c", "-lm", *flags, cc=cc)
        printed.add(subprocess.check_output([*runner, "./a.out"], cwd=tmp_path))
    assert len(printed) == 1 and len(set(printed.pop().split())) == 9
