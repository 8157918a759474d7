"""The examples of docs/extending.md do what the page says."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from support import assert_close, floats, make_model, run_compiled

import emx_cgen
from emx_cgen.kernels import registry as kernels
from emx_cgen.ops import registry as operators

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
OPERATOR, KERNEL = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def row_normalize(monkeypatch):
    definitions = defaultdict(list, operators.all_definitions())
    monkeypatch.setattr(operators, "_definitions", definitions)
    monkeypatch.setattr(operators, "all_definitions", lambda: definitions)
    exec(OPERATOR, {})
    return partial(make_node, "RowNormalize", outputs=["y"], domain="com.example")


def test_the_operator(row_normalize):
    x = floats(5, 37)
    (y,) = run_compiled(make_model([row_normalize(["x"], epsilon=0.5)], {"x": x}, dims={"x": ["n", "m"]}), [x])
    assert_close(y, x / np.sqrt((x * x).sum(1, keepdims=True) + 0.5))


@pytest.mark.parametrize(
    ("inputs", "attributes", "complaint"),
    [
        (["x"], {"epsilon": "small"}, "epsilon must be a float, but is 'small'"),
        (["x"], {"epsilon": [0.5]}, "epsilon must be a float"),
        (["x"], {"gamma": 0.5}, "unexpected keyword argument 'gamma'"),
        (["x", "x"], {}, "too many"),
        ([], {}, "input x is missing"),
        (["codes"], {}, r"x must be a tensor of floats, but is int8\[2, 3\]"),
        (["items"], {}, "x must be a tensor of floats, but is sequence"),
    ],
)
def test_its_annotations_are_its_schema(row_normalize, inputs, attributes, complaint):
    nodes = [make_node("SequenceConstruct", ["x"], ["items"]), row_normalize(inputs, **attributes)]
    with pytest.raises(emx_cgen.CompileError, match=complaint):
        emx_cgen.compile(make_model(nodes, {"x": floats(2, 3), "codes": np.ones((2, 3), np.int8)}))


def test_the_kernel(monkeypatch):
    monkeypatch.setattr(kernels, "_kernels", list(kernels.all_kernels()))
    monkeypatch.setattr(kernels, "all_kernels", kernels.all_kernels.__wrapped__)
    exec(KERNEL, {})
    x, w = floats(8, 20), floats(20, 7)
    model = make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, weights={"w": w})
    assert "three by two" in emx_cgen.compile(model).files["model.c"]
    assert_close(run_compiled(model, [x], target="generic"), [x @ w])
    assert "emx_fused_step" not in emx_cgen.compile(model, optimize=False).files["model.c"]
