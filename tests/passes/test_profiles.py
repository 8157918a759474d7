import ml_dtypes
import numpy as np
import pytest
from firmware_support import small_classifier
from support import assert_matches_onnxruntime, parse_model

import emx_cgen
from emx_cgen.errors import OptionError
from emx_cgen.passes.profile import ProfileError
from emx_cgen.runner.toolchain import BuildOptions, find_toolchain
from emx_cgen.targets import find_target, parse_profile


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("TOSA-1.00.0+INT", "TOSA-1.0+INT"),
        ("TOSA-1.0+int4+8k+FP+bf16+INT", "TOSA-1.0+INT+FP+8k+bf16+int4"),
        ("tosa-1.1.2+shape+fp", "TOSA-1.1.2+FP+shape"),
        ("TOSA-1.0+cf+INT+cf", "TOSA-1.0+INT+cf"),
        ("TOSA-1.0+FP+Variable+controlflow+dynamic", "TOSA-1.0+FP+cf+dynamic+var"),
        ("TOSA-1.0+inexactround+INT+doubleround", "TOSA-1.0+INT+doubleround+inexactround"),
    ],
)
def test_spellings_of_one_profile_are_equal(text, canonical):
    assert str(parse_profile(text)) == canonical
    assert len({parse_profile(text), parse_profile(canonical)}) == 1


def test_extensions_and_the_level_are_part_of_equality_and_of_the_cache_key():
    texts = ["TOSA-1.0+INT", "TOSA-1.0+INT+int16", "TOSA-1.0+INT+u55", "TOSA-1.0+INT+8k", "TOSA-1.1+INT"]
    assert len(set(map(parse_profile, texts))) == len(texts)
    assert len({find_toolchain(find_target("generic", text), BuildOptions()).identity for text in texts}) == len(texts)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not of the form"),
        ("TOSA-1+INT", "is not of the form"),
        ("TOSA-1.0+INT+", "is not of the form"),
        ("TOSA-0.80+BI", "unknown version 0.80"),
        ("TOSA-1.0", "names no profile"),
        ("TOSA-1.0+int16", "names no profile"),
        ("TOSA-1.0+INT+int3", "unknown part 'int3'"),
        ("TOSA-1.0+INT+bf16", r"takes \+FP\+bf16"),
        ("TOSA-1.0+FP+doubleround", r"takes \+INT\+doubleround"),
        ("TOSA-1.0+INT+int64", r"takes TOSA-1.1 with \+int64"),
    ],
)
def test_bad_profiles(text, message):
    with pytest.raises(OptionError, match=message):
        parse_profile(text)


BRANCH = "then_branch = a () => (int32[2] p) { p = Neg(x) }, else_branch = b () => (int32[2] q) { q = Abs(x) }"
NIBBLES = {"w": np.array([1, -2], ml_dtypes.int4), "s": np.float32(0.5)}


@pytest.mark.parametrize(
    ("graph", "base", "addition"),
    [
        ("(float[2] x) => (float[2] y) { y = Relu(x) }", "INT", "FP"),
        ("(int8[2, 2] x) => (int32[2, 2] y) { y = MatMulInteger(x, x) }", "FP", "INT"),
        ("(bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }", "FP", "bf16"),
        ("(float8e4m3fn[2] x) => (float[2] y) { y = Cast<to = 1>(x) }", "FP", "fp8e4m3"),
        ("(float[2] x) => (float8e5m2[2] y) { y = Cast<to = 19>(x) }", "FP", "fp8e5m2"),
        ("(float4e2m1[2] x) => (float[2] y) { y = Cast<to = 1>(x) }", "FP", "mxfp"),
        ("(float[2] x) => (float[2] y) { d = DequantizeLinear(w, s) y = Add(x, d) }", "INT+FP", "int4"),
        ("(int64[2] x) => (int64[2] y) { y = Neg(x) }", "INT", "int64"),
        ("(float[1, 4, 1] x) => (float[1, 4, 2] y) { y = DFT(x) }", "FP", "fft"),
        ("(float[2] x) => (float[2] y) { y = RandomUniformLike(x) }", "FP", "random"),
        (f"(bool c, int32[2] x) => (int32[2] y) {{ y = If<{BRANCH}>(c) }}", "INT", "cf"),
        ("(int32[4] x, bool[4] c) => (int32[?] y) { y = Compress(x, c) }", "INT+int64", "shape"),
    ],
)
def test_the_refusal_names_what_admits_the_node(graph, base, addition):
    model = parse_model(f"g {graph}", opset=23, weights=NIBBLES if "(w, s)" in graph else None)
    with pytest.raises(ProfileError) as refusal:
        emx_cgen.compile(model, profile=f"TOSA-1.1+{base}")
    assert {violation.way_out for violation in refusal.value.violations} == {f"it needs +{addition}"}
    emx_cgen.compile(model, profile=f"TOSA-1.1+{base}+{addition}")


def test_every_node_outside_is_listed_and_no_other():
    model = parse_model(
        """g (int32[2] i, double[2] d, int64[2] l, float[1, 1, 1, 1, 1, 1, 2] r)
          => (int32[2] a, double[2] b, int64[2] c, float[1, 1, 1, 1, 1, 1, 2] e)
          { [fine] a = Neg(i) [wide] b = Neg(d) [long] c = Neg(l) [deep] e = Neg(r) }"""
    )
    with pytest.raises(ProfileError) as refusal:
        emx_cgen.compile(model, profile="TOSA-1.0+FP+8k")
    ways = {violation.origin.name: violation.way_out for violation in refusal.value.violations}
    assert list(ways) == ["wide", "long", "deep"]
    assert ways["wide"].startswith("no extension admits the type float64")
    assert ways["long"] == "it needs TOSA-1.1 with +int64"
    assert ways["deep"].startswith("no extension admits a rank above 6")


def nested_branches(depth):
    inner = nested_branches(depth - 1) if depth > 1 else "Neg(x)"
    then, otherwise = f"t () => (p{depth}) {{ p{depth} = {inner} }}", f"e () => (q{depth}) {{ q{depth} = Abs(x) }}"
    return f"If<then_branch = {then}, else_branch = {otherwise}>(c{depth})"


@pytest.mark.parametrize(
    ("node", "limit", "what"),
    [
        (lambda n: f"MaxPool<kernel_shape = [{n}]>(x)", 8192, "a kernel"),
        (lambda n: f"AveragePool<kernel_shape = [1], strides = [{n}]>(x)", 8192, "a stride"),
        (lambda n: f"LpPool<kernel_shape = [2], pads = [0, {n}]>(x)", 8192, "a padding"),
        (lambda n: f"Conv<dilations = [{n}]>(x, w)", 4096, "a kernel"),
        (lambda n: f"Conv<pads = [{n}, 0]>(x, w)", 8192, "a padding"),
        (lambda n: f"ConvTranspose<strides = [{n}]>(w, w)", 8192, "a stride"),
        (lambda n: f'Resize(w, "", s{n})', 256, "a scale"),
        (lambda n: f'Resize(w, "", "", z{n})', 256, "a scale"),
        (lambda n: f"DFT(w, n{n})", 8192, "a transform's length"),
        (lambda n: f"Concat<axis = 0>({', '.join('w' * n)})", 64, "a count of tensors"),
        (nested_branches, 6, "control flow nested"),
    ],
)
def test_each_limit_of_the_level_at_its_edge(node, limit, what):
    def compiled(n, level):
        flags = ", ".join(f"bool c{depth}" for depth in range(1, 8))
        text = f"g (float[1, 1, 9000] x, float[1, 1, 2] w, {flags}) => (y) {{ [edge] r = {node(n)} y = Relu(r) }}"
        weights = {f"s{n}": np.float32([1, 1, n]), f"z{n}": np.int64([1, 1, 2 * n]), f"n{n}": np.int64(n)}
        return emx_cgen.compile(parse_model(text, weights=weights), profile=f"TOSA-1.0+FP+fft+cf{level}")

    compiled(limit, "+8k")
    compiled(limit + 1, "")
    with pytest.raises(ProfileError) as refusal:
        compiled(limit + 1, "+8k")
    (violation,) = refusal.value.violations
    assert violation.origin.name == "edge" and violation.cause.startswith(what)


def test_under_fp_alone_a_quantised_model_gets_float_kernels():
    q = small_classifier()
    layers = emx_cgen.compile(q.model(), target="cortex-m4", profile="TOSA-1.0+FP").report.layers
    assert any(layer.kernel for layer in layers)
    assert not any("int8" in layer.kernel for layer in layers)
    assert_matches_onnxruntime(q.model(), q.inputs, 0, 1, profile="TOSA-1.0+FP")
