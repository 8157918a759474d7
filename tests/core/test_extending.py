"""The examples of docs/extending.md do what the page says."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from onnx.helper import make_node
from support import assert_close, floats, make_model, run_compiled

import emx_cgen
from emx_cgen.kernels import registry as kernels
from emx_cgen.ops import registry as operators

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
OPERATOR, KERNEL = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_operator(monkeypatch):
    definitions = defaultdict(list, operators.all_definitions())
    monkeypatch.setattr(operators, "_definitions", definitions)
    monkeypatch.setattr(operators, "all_definitions", lambda: definitions)
    exec(OPERATOR, {})
    x = floats(5, 37)
    node = make_node("RowNormalize", ["x"], ["y"], domain="com.example", epsilon=0.5)
    (y,) = run_compiled(make_model([node], {"x": x}, dims={"x": ["n", "m"]}), [x])
    assert_close(y, x / np.sqrt((x * x).sum(1, keepdims=True) + 0.5))


def test_the_kernel(monkeypatch):
    monkeypatch.setattr(kernels, "_kernels", list(kernels.all_kernels()))
    monkeypatch.setattr(kernels, "all_kernels", kernels.all_kernels.__wrapped__)
    exec(KERNEL, {})
    x, w = floats(8, 20), floats(20, 7)
    model = make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, weights={"w": w})
    assert "three by two" in emx_cgen.compile(model).files["model.c"]
    assert_close(run_compiled(model, [x], target="generic"), [x @ w])
