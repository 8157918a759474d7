import numpy as np
import pytest
from numerics_support import Nodes
from support import assert_close

import emx_cgen

TEXTS = np.array(
    [["The quick, brown fox_2!", "", "a bb é ccc", "ab\nb a\n"], ["ab abc abab", " -- ", "naïve café", "é" * 31 + "a"]],
    object,
)


def tokenizers(*forms, texts=TEXTS, nodes=None):
    nodes = nodes or Nodes()
    for form in forms:
        nodes.add("Tokenizer", texts, domain="com.microsoft", **{"mark": 0, "mincharnum": 1, "pad_value": "#", **form})
    return nodes


def assert_like_onnxruntime(nodes):
    assert_close(nodes.run(sanitize=True), nodes.run_onnxruntime())


def test_tokens_are_the_longest_matches():
    patterns = ["[a-zA-Z0-9_]+", "a|ab|b*", "Z", r"\b\w\w+\b", r"\Bb", "^.", "b$", "(?m)^b|a$", r"\w+?", "(?i)t.e"]
    forms = [{"tokenexp": pattern} for pattern in patterns]
    assert_like_onnxruntime(tokenizers(*forms, {"tokenexp": "[^ ]+", "mincharnum": 3}))


def test_separators_apply_in_turn():
    lists = [
        [" "],
        ["b", "ab"],
        ["ab", "b"],
        [" ", "^a", "c$"],
        ["[ ,]+", "é"],
        [r"b\b"],
        ["^a"],
        [" ", " "],
        ["(?s)."],
    ]
    forms = [{"separators": separators} for separators in lists]
    assert_like_onnxruntime(tokenizers(*forms, {"separators": [" ", "c"], "mincharnum": 2}))


def test_characters_marks_and_empty_inputs():
    ways = [{"tokenexp": "."}, {"separators": [""]}, {"tokenexp": "a+"}, {"separators": [" "]}, {"tokenexp": "Z"}]
    nodes = tokenizers(*ways[:2], *({**way, "mark": 1} for way in ways))
    tokenizers({"tokenexp": ".", "mark": 1, "pad_value": "", "dims": ["N"]}, texts=TEXTS[0], nodes=nodes)
    for texts in (np.array(["", ""], object), np.array(["x" * 63], object), TEXTS[0, :0], TEXTS[:0], TEXTS[:, :0]):
        tokenizers({"tokenexp": ".", "mark": 1}, texts=texts, nodes=nodes)
    assert_like_onnxruntime(nodes)


@pytest.mark.parametrize(
    ("form", "complaint"),
    [
        ({}, "exactly one of"),
        ({"tokenexp": "a", "separators": ["b"]}, "exactly one of"),
        ({"separators": [" ", "b*"]}, r"'b\*' can match the empty string"),
        ({"separators": [r"\b"]}, "can match the empty string"),
        ({"tokenexp": ".", "mincharnum": 2}, "mincharnum must be 1"),
        ({"tokenexp": "a", "mincharnum": 0}, "mincharnum must be positive"),
    ],
)
def test_other_forms_are_refused(form, complaint):
    with pytest.raises(emx_cgen.CompileError, match=complaint):
        emx_cgen.compile(tokenizers(form).model)
