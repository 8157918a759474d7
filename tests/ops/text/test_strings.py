"""The string operators, and conversion between numbers and text."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from support import assert_close, assert_matches_onnxruntime, make_model, run_compiled

import emx_cgen
from emx_cgen.errors import CompileError, StatusError
from emx_cgen.ir import Status


def texts(*items):
    return np.array(items, object)


def model_of(nodes, inputs, **details):
    return make_model(nodes, inputs, [name for node in nodes for name in node.output], **details)


PATTERNS = [
    *("", "a|b*", "(a|b)*a(a|b)", "a{2}", "a{1,}b{0,1}?", "(a*)*b", "a{,2}", "(|a)+", ".", "(?s).+", "..", r"\C\C"),
    *("[^a]*", "[]a-]+", r"[\d\s]*", r"[^\W_]+", "[[:upper:][:digit:]]+", "[[:^alpha:]]", r"\x{20AC}|\x61\142"),
    *(r"\pL+", r"\p{Lu}\PL", r"\p{^Ll}*", "[é-€]+", "(?i)aÉk?", "(?i)[^k]", "a(?i:a)a", "(a(?i)a|b)a?", r"(?i)\W"),
    *("^a$", "a^b", "(?m)a$\n^b", "a$\n", r"a\b.*", r".\B.", r"\Aa*\z", r"\Qa-\E]?", "(?P<name>a)(?:b)", "😀.?"),
]


def test_patterns_agree_with_re2():
    alphabet = "abA1 \n-]éÉ€😀\u212a"
    inputs = {"x": texts(*("".join(word) for n in range(4) for word in itertools.product(alphabet, repeat=n)), "a{,2}")}
    nodes = [make_node("RegexFullMatch", ["x"], [f"y{k}"], pattern=pattern) for k, pattern in enumerate(PATTERNS)]
    assert_matches_onnxruntime(model_of(nodes, inputs), inputs, sanitize=True)


@pytest.mark.parametrize(
    "pattern",
    ["(a", "a)", "[a", "*a", "a**", r"(a)\1", "(?=a)", "a{1001}", "[b-a]", "\\", r"\p{Greek}", "[ab]*a[ab]{20}"],
)
def test_patterns_beyond_support_are_refused(pattern):
    with pytest.raises(CompileError, match="pattern"):
        emx_cgen.compile(model_of([make_node("RegexFullMatch", ["x"], ["y"], pattern=pattern)], {"x": texts("a")}))


SPLITS = [{}, {"maxsplit": 1}, {"maxsplit": 0}, {"delimiter": "é,"}, {"delimiter": ",", "maxsplit": 2}]
SPLIT_NODES = [make_node("StringSplit", ["x"], [f"y{k}", f"n{k}"], **split) for k, split in enumerate(SPLITS)]
SPLIT_INPUTS = {"x": texts("", "  ", " a  b\tc\u2003d ", ",é,,é,", "," * 63, "word")}


def test_split_as_onnxruntime_does():
    model = model_of(SPLIT_NODES, SPLIT_INPUTS, dims={"x": ["N"]})
    assert_matches_onnxruntime(model, SPLIT_INPUTS, semantics="onnxruntime", sanitize=True)


def test_split_as_onnx_does():
    results = run_compiled(model_of(SPLIT_NODES, SPLIT_INPUTS), SPLIT_INPUTS)
    for split, parts, counts in zip(SPLITS, results[::2], results[1::2]):
        for text, row, count in zip(SPLIT_INPUTS["x"], parts, counts):
            want = text.strip().split(None, split.get("maxsplit", -1))
            want = text.split(split["delimiter"], split.get("maxsplit", -1)) if "delimiter" in split else want
            assert (list(row[:count]), set(row[count:]) - {""}) == (want, set())


def test_normalizer_knows_unicode():
    cased = "".join(c for c in map(chr, range(0x41, 0x600)) if c.isalpha() and len(c.upper() + c.lower()) == 2)
    cased += "Ⱥⱥ𐐀𐐨"
    inputs = {"x": texts("ÉTÉ", "été", "", "straße", *cased)}
    nodes = [
        make_node("StringNormalizer", ["x"], ["a"], case_change_action="UPPER", stopwords=["Été"]),
        make_node("StringNormalizer", ["x"], ["b"], case_change_action="LOWER", stopwords=["été"], is_case_sensitive=1),
    ]
    want = [texts("", "STRAßE", *map(str.upper, cased)), texts("été", "", "straße", *map(str.lower, cased))]
    assert_close(run_compiled(model_of(nodes, inputs, dims={"x": ["N"]}), inputs, sanitize=True), want)


def test_capacity_grows_unless_it_is_stated():
    inputs = {"x": texts("é" * 100, "")}
    model = model_of([make_node("StringConcat", ["x", "x"], ["y"])], inputs)
    assert_matches_onnxruntime(model, inputs)
    assert_matches_onnxruntime(model, inputs, string_capacity=401, sanitize=True)
    with pytest.raises(StatusError) as raised:
        run_compiled(model, inputs, string_capacity=400, sanitize=True)
    assert raised.value.status == Status.CAPACITY_EXCEEDED


@pytest.mark.parametrize("pool_name", ["pool_int64s", "pool_strings"])
def test_ngrams(pool_name):
    spell = str if pool_name == "pool_strings" else int
    rng = np.random.default_rng(0)
    pool = [spell(token) for token in (0, 2, 1, 1, 0, 1, 2, 0, 0, 1, 2, 1, 1, 1)]
    inputs = {"x": np.array([[spell(token) for token in row] for row in rng.integers(0, 4, (3, 40))])}
    inputs["x"] = inputs["x"].astype(object if spell is str else np.int32)
    shared = {
        pool_name: pool,
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [3, 0, 6, 1, 2, 5, 4],
        "weights": rng.random(7),
    }
    nodes = [
        make_node(
            "TfIdfVectorizer",
            ["x"],
            [f"{mode}{a}{b}{skip}"],
            mode=mode,
            min_gram_length=a,
            max_gram_length=b,
            max_skip_count=skip,
            **shared,
        )
        for mode in ("TF", "IDF", "TFIDF")
        for a, b, skip in ((1, 3, 2), (2, 2, 0), (1, 1, 3), (3, 3, 50))
    ]
    assert_matches_onnxruntime(model_of(nodes, inputs, dims={"x": ["N", "C"]}), inputs, sanitize=True)


def any_floats(dtype):
    bits = np.random.default_rng(0).bytes(1500 * np.dtype(dtype).itemsize)
    limits = np.finfo(dtype)
    special = [0, -0.0, 1, 100, 0.1, 1e-4, 1e-5, 1e8, 1e15, 1e16, limits.max, limits.tiny, limits.smallest_subnormal]
    values = np.concatenate([np.frombuffer(bits, dtype), np.array(special, dtype)])
    return values[np.isfinite(values)]


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, TensorProto.FLOAT), (np.float64, TensorProto.DOUBLE)])
def test_floats_survive_their_shortest_text(dtype, code):
    inputs = {"x": any_floats(dtype)}
    nodes = [make_node("Cast", ["x"], ["text"], to=TensorProto.STRING), make_node("Cast", ["text"], ["y"], to=code)]
    text, back = run_compiled(model_of(nodes, inputs), inputs, sanitize=True)
    assert list(text) == [repr(float(str(value))) for value in inputs["x"]]
    assert back.tobytes() == inputs["x"].tobytes()


def test_text_as_onnxruntime_writes_it():
    inputs = {
        "a": np.append(any_floats(np.float32), np.float32([np.nan, np.inf, -np.inf])),
        "b": np.array([0, -1, 2**63 - 1, -(2**63)]),
        "c": np.array([0, 2**64 - 1], np.uint64),
        "d": np.array([True, False]),
        "e": np.int8([-128, 5]),
    }
    nodes = [make_node("Cast", [name], [name * 2], to=TensorProto.STRING) for name in inputs]
    assert_matches_onnxruntime(model_of(nodes, inputs), inputs, semantics="onnxruntime")


def test_reading_numbers():
    inputs = {
        "a": texts(
            "+INF",
            "-inf",
            "NaN",
            " 1E8 ",
            ".5",
            "5.",
            "-0.00",
            "1e999",
            "1e-999",
            "9007199254740993",
            "2.47e-324",
            "2.48e-324",
            "0e99999999999",
        ),
        "b": texts("100.5", "-007", "1e3", "9223372036854775807", "-1e30", "0.9"),
    }
    nodes = [
        make_node("Cast", ["a"], ["y"], to=TensorProto.DOUBLE),
        make_node("Cast", ["b"], ["z"], to=TensorProto.INT64),
    ]
    model = model_of(nodes, inputs, dims={"a": ["N"]})
    want = [np.array([float(text) for text in inputs["a"]]), np.array([100, -7, 1000, 2**63 - 1, -(2**63), 0])]
    assert_close(run_compiled(model, inputs, sanitize=True), want, 0, 0)
    for wrong in ("", "abc", "1e", "1.2.3", "-", "1 2"):
        with pytest.raises(StatusError) as raised:
            run_compiled(model, {**inputs, "a": texts(wrong)}, sanitize=True)
        assert raised.value.status == Status.INVALID_VALUE
