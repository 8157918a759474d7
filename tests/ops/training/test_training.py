import numpy as np
import onnx
import pytest
from support import assert_close, floats, parse_model, run_compiled

from emx_cgen import CompileError


def model_of(body, weights=None):
    model = parse_model(f"g (float[2, 3] a, float[3] b, float[2, 3] at) => (da, db) {{ {body} }}", weights=weights)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.preview.training", 1))
    return model


GRADIENT = "ai.onnx.preview.training.Gradient"
A, B, AT = floats(2, 3), floats(3), floats(2, 3, seed=1)


def gradients(body, weights=None):
    return run_compiled(model_of(body, weights), {"a": A, "b": B, "at": AT})


def test_broadcasts_sums_and_shared_values_at_another_point():
    da, db = gradients(f"""p = Mul(a, b)  t = Tanh(p)  r = Relu(a)  s = Add(t, r)  q = Mul(s, s)  y = ReduceMean(q)
                           da, db = {GRADIENT}<xs = ["a", "b"], y = "y">(at, b)""")
    outer = 2 * (np.tanh(AT * B) + np.maximum(AT, 0)) / 6
    inner = outer * (1 - np.tanh(AT * B) ** 2)
    assert_close(da, inner * B + outer * (AT > 0))
    assert_close(db, (inner * AT).sum(0))


def test_weights_and_intermediate_values_as_variables():
    body = f"""h = Exp(a)  k = Mul(w, w)  y = Div(k, h)  da, db = {GRADIENT}<xs = ["h", "w"], y = "y">(h, w)"""
    dh, dw = gradients(body, {"w": np.float32(3)})
    assert_close(dh, -9 * np.exp(-2 * A))
    assert_close(dw, np.asarray((6 * np.exp(-A)).sum()))


def test_second_derivative():
    first, second = gradients(f"""y = Sin(a)  da = {GRADIENT}<xs = ["a"], y = "y">(a)
                                  db = {GRADIENT}<xs = ["a"], y = "da">(a)""")
    assert_close(first, np.cos(A))
    assert_close(second, -np.sin(A))


@pytest.mark.parametrize("forward", ["y = MatMul(a, b)", "y = ReduceMax(a)", "y = Concat<axis = 0>(a, a)"])
def test_anything_else_is_refused(forward):
    with pytest.raises(CompileError, match="only elementwise arithmetic"):
        gradients(f'{forward}  da, db = {GRADIENT}<xs = ["a", "b"], y = "y">(a, b)')


def test_a_choice_passes_the_gradient_to_the_side_that_it_takes():
    da, db = gradients(f"""r = LeakyRelu<alpha = 0.25>(a)  c = Less(a, at)  y = Where(c, r, b)
                           da, db = {GRADIENT}<xs = ["a", "b"], y = "y">(a, b)""")
    assert_close(da, np.float32(np.where(A < 0, 0.25, 1) * np.less(A, AT)))
    assert_close(db, np.float32(np.greater_equal(A, AT).sum(0)))
