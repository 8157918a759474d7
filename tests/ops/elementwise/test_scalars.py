import runpy
from pathlib import Path

import numpy as np
import pytest
from numerics_support import Nodes, assert_identical
from support import assert_close

from emx_cgen import CompileError
from emx_cgen.ops.elementwise.mlir_math import DOMAIN, MATH_FUNCTIONS

ACCURACY = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "scalar_accuracy.py"))
either_way = pytest.mark.parametrize("folded", [False, True], ids=["run time", "folded"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ACCURACY["TYPES"], ids=str)
def test_each_function_keeps_its_error_bound(dtype):
    errors = ACCURACY["worst_errors"](dtype, 160, ["generic", "native"] if dtype.bits == 32 else ["generic"])
    assert {name: worst for name, worst in errors.items() if max(worst) > ACCURACY["bound"](name, dtype)} == {}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_special_values_are_the_same_folded_and_on_each_target():
    assert len(MATH_FUNCTIONS) == 40
    special = np.array([0, -0.0, 1, -1, 0.5, -2.5, 1e-42, 200, -200, np.inf, -np.inf, np.nan], "f")
    results = []
    for folded, target in [(True, "generic"), (False, "generic"), (False, "native")]:
        nodes = Nodes(folded=folded)
        for name, function in ACCURACY["FUNCTIONS"].items():
            grid = np.meshgrid(*[special] * function.arity) if function.arity > 1 else [np.tile(special, 8)]
            nodes.add(name, *grid, domain=DOMAIN)
        results.append(nodes.run(target=target))
    for name, want, *others in zip(ACCURACY["FUNCTIONS"], *results, strict=True):
        for got in others:
            np.testing.assert_allclose(got, want, rtol=1e-6, atol=3e-45, err_msg=name)
            assert (np.signbit(got) == np.signbit(want))[want == 0].all() or name == "clampf", name


@either_way
def test_fma_rounds_once(folded):
    a = np.array([1 + 2.0**-52])
    (got,) = Nodes(folded=folded).add("fma", a, a, -(a * a), domain=DOMAIN).run()
    assert got.tolist() == [2.0**-104]


@either_way
def test_integers_have_a_result_for_every_operand(folded):
    nodes, want = Nodes(28, folded), []
    for dtype in (np.int8, np.int32, np.int64):
        least, most, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
        a, b = [least, 7, -7, 7, most], [-1, 0, 2, -2, 2]
        shifted, counts, patterns = [-8, -8, 8, 1, 1], [1, bits, -1, bits - 1, bits], [0, -1, least, 12]
        for op_type, operands, attributes, result in [
            ("Div", (a, b), {}, [least, 0, -3, -3, most // 2]),
            ("Mod", (a, b), {}, [0, 0, 1, -1, 1]),
            ("Mod", (a, b), {"fmod": 1}, [0, 0, -1, 1, 1]),
            ("Add", (a, b), {}, [most, 7, -5, 5, least + 1]),
            ("Mul", (a, b), {}, [least, 0, -14, -14, -2]),
            ("Neg", ([least],), {}, [least]),
            ("BitShift", (shifted, counts), {"direction": "RIGHT"}, [-4, -1, 0, 0, 0]),
            ("BitShift", (shifted, counts), {"direction": "LEFT"}, [-16, 0, 0, least, 0]),
            ("absi", ([least, -3, 4],), {"domain": DOMAIN}, [least, 3, 4]),
            ("ctlz", (patterns,), {"domain": DOMAIN}, [bits, 0, 0, bits - 4]),
            ("cttz", (patterns,), {"domain": DOMAIN}, [bits, 0, bits - 1, 2]),
            ("ctpop", (patterns,), {"domain": DOMAIN}, [0, bits, 1, 2]),
            ("ipowi", ([-3, 2, -1, 0, 2], [3, -1, -3, 0, bits]), {"domain": DOMAIN}, [-27, 0, -1, 1, 0]),
        ]:
            nodes.add(op_type, *(np.array(operand, dtype) for operand in operands), **attributes)
            want.append(result)
    assert [got.tolist() for got in nodes.run(sanitize=True)] == want


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_float_remainders_at_special_values():
    a, b = np.meshgrid(*[np.array([0, -0.0, 5.5, -5.5, 2, -2, np.inf, -np.inf, np.nan], "f")] * 2)
    floored, truncated = Nodes(28).add("Mod", a, b).add("Mod", a, b, fmod=1).run()
    assert_identical(floored, np.mod(a, b))
    assert_identical(truncated, np.fmod(a, b))


def test_powers_of_mixed_types():
    nodes = Nodes()
    for base in ("f", "d", "i", "q"):
        for exponent in ("f", "d", "i", "q"):
            nodes.add("Pow", np.array([2, -3, 9, 1], base), np.array([10, 3, 0, -2], exponent))
    nodes.add("Pow", np.array([3], "q"), np.array([39], "q")).add("Pow", np.float32(-1), np.int64(2**24 + 1))
    assert [got.tolist() for got in nodes.run()] == [[1024, -27, 1, 1]] * 16 + [[3**39], -1]


def test_activations_at_both_ends_of_their_range():
    x = np.tile(np.array([-1e30, -200, -20, -3, -1e-6, 0, 1e-6, 0.5, 3, 20, 200, 1e30], "f"), 4)
    nodes = Nodes(22)
    names = "Celu Elu Gelu HardSigmoid HardSwish Mish Selu Sigmoid Softplus Softsign Shrink Tanh Erf"
    for name in names.split():
        nodes.add(name, x)
    nodes.add("Gelu", x, approximate="tanh").add("Clip", x, np.float32(2), np.float32(1))
    for got, want in zip(nodes.run(), nodes.run_onnxruntime(), strict=True):
        assert_close(got, want, rtol=1e-5, atol=1e-6)


def test_ranges():
    cases, widest = [(10, 4, -2), (0, 0, 1), (3, 9, -1), (-5, 6, 4)], (-(2**63), 2**63 - 1, 2**62)
    for folded in (False, True):
        nodes = Nodes(folded=folded)
        for dtype in (np.int16, np.int64, np.float32):
            for case in cases:
                nodes.add("Range", *map(dtype, case))
        nodes.add("Range", *map(np.int64, widest))
        assert [got.tolist() for got in nodes.run()] == [list(range(*case)) for case in [*cases * 3, widest]]


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("fma", [np.ones(2)], "3 tensors"),
        ("ctlz", [np.ones(2)], "integers"),
        ("atan2", [1.0, np.float32(1)], "one type"),
    ],
)
def test_wrong_operands_are_refused(name, operands, message):
    with pytest.raises(CompileError, match=message):
        Nodes().add(name, *operands, domain=DOMAIN).run()
