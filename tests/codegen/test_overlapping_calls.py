"""NAME from several threads, on a small stack, and from an interrupt."""

import platform
import subprocess

import pytest
from c_support import build, run_main, write_model
from support import parse_model

# Every element of y is the sum of x, and the workspace grows with N.
MODEL = parse_model(
    """g (float[N, 16] x) => (float[N, 16] y) {
        a = CumSum(x, one) b = CumSum(a, zero) c = ReduceMax(b) y = Add(c, x) }""",
    weights={"zero": 0, "one": 1},
)
CALLER = """
#include <pthread.h>
#include "model.h"
/* The status, or -1 for a wrong result. */
static int call(int rows, int value) {
    float (*x)[16] = malloc(sizeof *x * (size_t)rows), (*y)[16] = malloc(sizeof *y * (size_t)rows);
    for (int i = 0; i < rows * 16; ++i) { x[i / 16][i % 16] = (float)value; }
    int status = model(rows, (const float (*)[16])x, y);
    status = (status == MODEL_OK && y[rows - 1][15] != (float)(value * (rows * 16 + 1))) ? -1 : status;
    free(x);
    free(y);
    return status;
}
"""
THREADS = """
static void *work(void *value) {
    const int rows[] = {ROWS};
    for (int round = 0; round < ROUNDS; ++round) {
        EXPECT(call(rows[(size_t)round % (sizeof rows / sizeof *rows)], *(int *)value) == MODEL_OK);
    }
    return NULL;
}
int main(void) {
    pthread_t threads[4];
    pthread_attr_t small;
    int values[4] = {1, 2, 3, 5};
    EXPECT(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 128 << 10) == 0);
    for (int i = 0; i < 4; ++i) { EXPECT(pthread_create(&threads[i], &small, work, &values[i]) == 0); }
    for (int i = 0; i < 4; ++i) { EXPECT(pthread_join(threads[i], NULL) == 0); }
    return 0;
}"""
# The hook stands for an interrupt or a signal, which comes while the model is between two layers.
INTERRUPTED = """
static void interrupt(void);
#define EMX_AFTER_LAYER(step) interrupt()
#include "model.c"
%s
static int inner = -2;
static void interrupt(void) { if (inner == -2) { inner = -3; inner = call(ROWS, 3); } }
int main(void) { EXPECT(call(ROWS, 1) == MODEL_OK && inner == INNER && call(ROWS, 2) == MODEL_OK); return 0; }
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bound", "rows", "rounds", "cc"),
    [
        ("N<=8", "8", 20000, "gcc"),
        ("N<=2000", "2000", 200, "gcc"),
        ("N<=2000", "2000", 100, "tcc"),
        (None, "1,300,5000,50000,20000", 25, "gcc"),
        (None, "1,300,5000,50000,20000", 10, "clang"),
    ],
)
def test_threads_with_small_stacks_get_right_results(tmp_path, bound, rows, rounds, cc):
    if cc == "tcc" and platform.machine() != "x86_64":
        pytest.skip("tcc has an atomic operation only on x86")
    write_model(tmp_path, MODEL, input_dim=bound)
    run_main(tmp_path, CALLER + THREADS, "model.c", f"-DROWS={rows}", f"-DROUNDS={rounds}", "-lpthread", cc=cc)


@pytest.mark.parametrize(
    ("options", "rows", "flags", "inner"),
    [
        ({"input_dim": "N<=8"}, 8, [], "MODEL_OK"),
        ({"input_dim": "N<=8"}, 8, ["-DMODEL_WORKSPACE_SECTION="], "MODEL_BUSY"),
        ({"input_dim": "N<=2000"}, 2000, [], "MODEL_BUSY"),
        ({"input_dim": "N<=2000"}, 2000, ["-U__linux__", "-U__unix__"], "MODEL_BUSY"),
        ({"input_dim": "N<=8", "target": "cortex-m0"}, 8, [], "MODEL_BUSY"),
        ({"input_dim": "N<=8", "target": "cortex-m0"}, 8, ["-U__GCC_ATOMIC_POINTER_LOCK_FREE"], "MODEL_BUSY"),
        ({}, 2000, [], "MODEL_OK"),
        ({}, 50000, [], "MODEL_BUSY"),
    ],
    ids=str,
)
def test_a_call_never_waits_for_one_that_it_has_interrupted(tmp_path, options, rows, flags, inner):
    write_model(tmp_path, MODEL, trace_layers=True, **options)
    run_main(tmp_path, INTERRUPTED % CALLER, f"-DROWS={rows}", f"-DINNER={inner}", *flags)


@pytest.mark.parametrize("bound", ["N<=50000", None])
def test_waiting_for_a_call_that_does_not_end_gives_a_status(tmp_path, bound):
    write_model(tmp_path, MODEL, trace_layers=True, input_dim=bound)
    source = """static void pause_once(void);
    #define EMX_AFTER_LAYER(step) pause_once()
    #include "model.c"
    %s
    static void *waiting(void *unused) { EXPECT(call(50000, 2) == MODEL_BUSY); return unused; }
    static void pause_once(void) {
        static int calls;
        pthread_t thread;
        if (calls++ == 0) { EXPECT(!pthread_create(&thread, NULL, waiting, NULL) && !pthread_join(thread, NULL)); }
    }
    int main(void) { EXPECT(call(50000, 1) == MODEL_OK && call(50000, 3) == MODEL_OK); return 0; }"""
    for spins in (0, 10000):
        run_main(tmp_path, source % CALLER, "-pthread", f"-DMODEL_MOST_SPINS={spins}")


@pytest.mark.parametrize("target", ["generic", "native"])
@pytest.mark.parametrize("bound", ["N<=8", "N<=2000", None])
def test_hosted_code_needs_only_iso_c(tmp_path, target, bound):
    compilation = write_model(tmp_path, MODEL, target=target, input_dim=bound)
    build(tmp_path, "-c", "-fno-stack-protector", *compilation.target.flags, "model.c")
    needed = subprocess.check_output(["nm", "-uj", "model.o"], cwd=tmp_path, text=True).split()
    # errno is a call of the C library, and GCC's own runtime holds the atomics of AArch64.
    own = {name for name in needed if not name.startswith("__aarch64_cas")}
    assert own <= {"memcpy", "memmove", "memset", "__errno_location", "_GLOBAL_OFFSET_TABLE_"}


def test_a_limit_that_the_user_sets_keeps_the_workspace_on_the_stack(tmp_path):
    write_model(tmp_path, MODEL)
    main = "int main(void) { EXPECT(call(300, 1) == MODEL_OK && call(3000, 1) == MODEL_CAPACITY_EXCEEDED); return 0; }"
    run_main(tmp_path, CALLER + main, "model.c", "-DMODEL_STACK_LIMIT=65536u")
    build(tmp_path, "-S", "-DMODEL_STACK_LIMIT=65536u", "model.c")
    assert not any(mark in (tmp_path / "model.s").read_text() for mark in (".bss", ".comm"))


@pytest.mark.parametrize("target", ["generic", "cortex-m0"])
@pytest.mark.parametrize("bound", ["N<=2000", None])
def test_firmware_needs_no_system_and_no_atomics_of_a_library(tmp_path, target, bound):
    write_model(tmp_path, MODEL, target=target, input_dim=bound)
    build(tmp_path, "-c", "-mcpu=cortex-m0", "-mthumb", "model.c", cc="arm-none-eabi-gcc")
    needed = subprocess.check_output(["arm-none-eabi-nm", "-uj", "model.o"], cwd=tmp_path, text=True).split()
    assert [name for name in needed if not name.startswith(("__aeabi_", "mem"))] == []


@pytest.mark.parametrize("bound", ["N<=2000", None])
def test_it_builds_for_windows_beside_the_systems_header(tmp_path, bound):
    write_model(tmp_path, MODEL, input_dim=bound)
    source = '#include <windows.h>\n#include "model.c"\nint main(void) { return 0; }\n'
    (tmp_path / "main.c").write_text(source)
    build(tmp_path, "main.c", cc="x86_64-w64-mingw32-gcc")
