"""--parallel changes no bit on any number of threads, and has no data race."""

import shutil

import numpy as np
import pytest
from support import floats, parse_model

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import OptionError

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc, which comes with OpenMP")

# ThreadSanitizer cannot see inside libgomp, so the test brings the four functions of it that the C calls.
RUNTIME = """
#include <pthread.h>
#include <stdlib.h>
static __thread long own;
static void (*work)(void *);
static void *data;
int omp_get_max_threads(void) { return atoi(getenv("OMP_NUM_THREADS")); }
int omp_get_num_threads(void) { return omp_get_max_threads(); }
int omp_get_thread_num(void) { return (int)own; }
static void *start(void *number) { own = (long)number; work(data); return NULL; }
void GOMP_parallel(void (*function)(void *), void *shared, unsigned count, unsigned flags)
{
    pthread_t threads[32];
    (void)count, (void)flags, work = function, data = shared;
    for (long n = 0; n < omp_get_max_threads(); ++n) pthread_create(&threads[n], NULL, start, (void *)n);
    for (long n = 0; n < omp_get_max_threads(); ++n) pthread_join(threads[n], NULL);
}
"""
MODEL = parse_model(
    """g (float[1, 17, 43, 41] x, float[n, 300] rows, float[1, 9, 70, 16] q) => (image, dense, one, heads) {
        a = Conv<pads=[1, 1, 1, 1]>(x, square) b = Conv<group=21, pads=[2, 2, 2, 2]>(a, own)
        c = Conv(b, point) d = Tanh(c) image = Softmax<axis=1>(d)
        e = MatMul(rows, wide) dense = Softmax(e) one = Conv(x, thin)
        heads = Attention(q, q, q) }""",
    opset=23,
    weights={
        "square": floats(21, 17, 3, 3) / 9,
        "own": floats(21, 1, 5, 5) / 5,
        "point": floats(37, 21, 1, 1) / 5,
        "wide": floats(300, 403) / 17,
        "thin": floats(1, 17, 4, 4),
    },
)


def feeds(rows):
    return [floats(1, 17, 43, 41), floats(rows, 300), floats(1, 9, 70, 16)]


def test_any_number_of_threads_gives_the_bits_of_none(monkeypatch):
    plain, shared = (backend.prepare(MODEL, cc="gcc", parallel=flag, strict_warnings=True) for flag in (False, True))
    for threads, rows in [(1, 9), (2, 0), (3, 50), (17, 1)]:
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        for got, want in zip(shared.run(feeds(rows)), plain.run(feeds(rows)), strict=True):
            np.testing.assert_array_equal(got, want)


def test_threads_share_no_store(tmp_path, monkeypatch):
    (runtime := tmp_path / "runtime.c").write_text(RUNTIME)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("TSAN_OPTIONS", "halt_on_error=1")
    checked = backend.prepare(MODEL, parallel=True, cc="gcc", cflags=("-O1", "-fsanitize=thread"), link=runtime)
    image, dense, *_ = checked.run(feeds(50))
    np.testing.assert_allclose([*image.sum(1).flat, *dense.sum(1)], 1, rtol=1e-5)


def test_only_large_layers_and_only_with_the_flag():
    small = parse_model("g (float[8, 8] x) => (y) { p = MatMul(x, x) y = Softmax(p) }")
    for model, parallel in [(MODEL, False), (small, True)]:
        compiled = emx_cgen.compile(model, target="native", parallel=parallel)
        assert not {"omp", "EMX_PARALLEL", "_OPENMP"} & set(compiled.program.code.replace("(", " ").split())
        assert compiled.report.link_flags == ("-lm",)
    compiled = emx_cgen.compile(MODEL, target="x86-64-v3", parallel=True)
    assert "-fopenmp" in compiled.report.link_flags
    assert compiled.program.code.count("= emx_threads(") == 6 < compiled.program.code.count("    EMX_PARALLEL\n")
    with pytest.raises(OptionError, match="threads"):
        emx_cgen.compile(small, target="cortex-m4", parallel=True)
