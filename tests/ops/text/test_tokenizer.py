import numpy as np
import pytest
from onnx.helper import make_node
from support import assert_matches_onnxruntime, make_model

import emx_cgen

TEXTS = np.array([["The quick, brown fox_2!", "", "a bb é ccc"], ["ab abc abab", " -- ", "naïve café"]], object)


def tokenizer(**attributes):
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes}
    return make_model([make_node("Tokenizer", ["x"], ["y"], domain="com.microsoft", **settings)], {"x": TEXTS})


@pytest.mark.parametrize(("pattern", "least"), [("[a-zA-Z0-9_]+", 1), ("[^ ]+", 3), (".", 1), ("a|ab|b*", 1), ("Z", 1)])
def test_tokens_are_the_longest_matches(pattern, least):
    assert_matches_onnxruntime(tokenizer(tokenexp=pattern, mincharnum=least), {"x": TEXTS}, sanitize=True)


@pytest.mark.parametrize("attributes", [{"separators": [" "]}, {"tokenexp": r"\b\w+"}, {"tokenexp": "a", "mark": 1}])
def test_other_forms_are_refused(attributes):
    with pytest.raises(emx_cgen.CompileError, match="export with"):
        emx_cgen.compile(tokenizer(**attributes))
