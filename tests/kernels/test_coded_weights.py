"""Compact weights keep their size, and the kernels that decode them give the model's values."""

import gc
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from firmware_support import require_target
from onnx import TensorProto
from onnx.helper import make_node, np_dtype_to_tensor_dtype
from support import assert_close, floats, make_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import backend, compiler
from emx_cgen.frontend.loading import load_model
from emx_cgen.ir import UINT8, Tensor
from emx_cgen.ir.evaluate import folding_cost
from emx_cgen.ir.expr import loop_index
from emx_cgen.ir.plans import Region
from emx_cgen.kernels.coded_weights import CodedTiles
from emx_cgen.options import Options
from emx_cgen.targets import find_target

BFLOAT16, INT4, UINT4, INT2 = ml_dtypes.bfloat16, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2
QUICK = {"cflags": ("-O1",)}


class Layers:
    """Independent layers in one model, each with its result in float64."""

    def __init__(self):
        self.nodes, self.inputs, self.weights, self.wanted, self.dims = [], {}, {}, {}, {}
        self.random = np.random.default_rng(0)

    def constant(self, values):
        self.weights[name := f"c{len(self.weights)}"] = values
        return name

    def input(self, values):
        self.inputs[name := f"x{len(self.inputs)}"] = values
        return name

    def node(self, op, *inputs, want=None, **attributes):
        self.nodes.append(make_node(op, inputs, [name := f"y{len(self.nodes)}"], **attributes))
        if want is not None:
            self.wanted[name] = want
        return name

    def codes(self, shape, dtype):
        limits = ml_dtypes.iinfo(dtype)
        return self.random.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)

    def scales(self, shape, dtype=np.float32):
        return np.asarray(self.random.uniform(0.002, 0.01, shape)).astype(dtype)

    def short(self, shape, dtype):
        values = (floats(*shape) / 8).astype(dtype)
        return self.node("Cast", self.constant(values), to=TensorProto.FLOAT), values.astype(np.float64)

    def dequantized(self, shape, dtype, axis=None, block=0, scale_type=np.float32, has_zeros=True):
        codes, own = self.codes(shape, dtype), [1] * len(shape)
        if axis is not None:
            own = list(shape) if block else own
            own[axis] = -(-shape[axis] // (block or 1))
        scales, zeros = self.scales(own, scale_type), self.codes(own, dtype)
        stored = [x if block else x.reshape(-1 if axis is not None else ()) for x in (scales, zeros)][: 1 + has_zeros]
        name = self.node("DequantizeLinear", *map(self.constant, (codes, *stored)), axis=axis or 0, block_size=block)
        if block:
            scales, zeros = (x.take(np.arange(shape[axis]) // block, axis) for x in (scales, zeros))
        real = (codes.astype(np.float32) - zeros.astype(np.float32) * has_zeros) * scales.astype(np.float32)
        return self.node("Cast", name, to=TensorProto.FLOAT), real.astype(scale_type).astype(np.float64)

    def product(self, rows, weights):
        name, real = weights
        x = floats(*rows, real.shape[-2])
        return self.node("MatMul", self.input(x), name, want=x @ real)

    def convolution(self, shape, weights, **attributes):
        (name, real), x = weights, floats(*shape)
        plain = make_model(
            [make_node("Conv", ["x", "w"], ["y"], **attributes)], {"x": x}, ["y"], {"w": np.float32(real)}
        )
        self.node("Conv", self.input(x), name, want=run_onnxruntime(plain, {"x": x})[0], **attributes)

    def n_bits(self, x, columns, bits, block, zeros=None, level=0, codes=None, scale_type=np.float32):
        """Returns the names of the codes and of the scales, and the real weights."""
        depth = x.shape[-1]
        blocks = -(-depth // block)
        codes = self.random.integers(0, 2**bits, (columns, blocks, block)) if codes is None else codes
        scales = self.scales((columns, blocks), scale_type).astype(np.float32)
        zero = self.random.integers(0, 2**bits, scales.shape) if zeros else np.full(scales.shape, 2 ** (bits - 1))
        zero = np.float32(zero + self.random.random(zero.shape)) if zeros == "float" else zero
        real = (np.float32(codes - zero[..., None]) * scales[..., None]).reshape(columns, -1)[:, :depth].T
        stored = [packed(codes, bits), scales, *([zero if zeros == "float" else packed(zero, bits)] if zeros else [])]
        names = [self.constant(values) for values in stored]
        attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
        want = (rounded_to_int8(x, block) if level == 4 else x) @ real.astype(np.float64)
        self.node("MatMulNBits", self.input(x), *names, want=want, domain="com.microsoft", **attributes)
        return *names[:2], real

    def model(self):
        return make_model(self.nodes, self.inputs, list(self.wanted), self.weights, opset=25, dims=self.dims)

    def check(self, **options):
        self.compare(run_compiled(self.model(), self.inputs, **QUICK | options))

    def compare(self, results):
        assert_close(results, [np.asarray(want, got.dtype) for want, got in zip(self.wanted.values(), results)])

    def growth(self, target):
        own = sum(len(tensor.raw_data) for tensor in self.model().graph.initializer)
        return emx_cgen.compile(self.model(), target=target).report.weight_bytes / own

    def kernels(self, target):
        return [layer.kernel for layer in emx_cgen.compile(self.model(), target=target).report.layers if layer.kernel]


def packed(codes, bits):
    fields = np.unpackbits(codes.astype(np.uint8)[..., None], -1, bits, "little")
    return np.packbits(fields.reshape(*codes.shape[:-1], -1), -1, "little")


def rounded_to_int8(x, block):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    codes = np.rint(blocks * (np.float32(127) / np.where(peaks > 0, peaks, 1)))
    return (codes * (peaks.astype(np.float64) / 127)).reshape(len(x), -1)[:, : x.shape[1]]


def every_format():
    """Few extents are a multiple of a tile, of a block, or of the codes in a byte."""
    m = Layers()
    m.product((1,), m.short((37, 67), np.float16))
    m.product((7,), m.short((41, 29), BFLOAT16))
    m.product((2, 5), m.dequantized((35, 48), np.int8, has_zeros=False))
    m.product((3,), m.dequantized((401, 3), np.uint8, axis=1))
    m.product((1,), m.dequantized((71, 21), INT4, axis=0, block=16, scale_type=np.float16))
    m.product((9,), m.dequantized((71, 19), UINT4, axis=0, block=7, scale_type=BFLOAT16))
    m.product((2,), m.dequantized((67, 32), INT2, axis=1, block=16))
    m.product((1,), m.dequantized((45, 27), np.int8, axis=0))
    m.product((3, 2), m.dequantized((3, 33, 13), INT4, axis=2))
    m.n_bits(floats(6, 70), 23, 4, 32, "packed")
    m.n_bits(floats(1, 83), 17, 2, 16, "float")
    m.n_bits(floats(1, 64), 24, 8, 32, scale_type=BFLOAT16)
    m.convolution((1, 38, 5, 6), m.dequantized((50, 19, 3, 3), INT4, axis=0), group=2, pads=[1, 0, 1, 2])
    m.convolution((2, 31, 4, 5), m.short((30, 31, 3, 3), np.float16), strides=[1, 2], pads=[1] * 4)
    return m


@pytest.mark.slow
@pytest.mark.parametrize("target", ["generic", "native", "aarch64", "cortex-m4"])
def test_every_format_is_decoded_in_the_kernel(target):
    require_target(target)
    m = every_format()
    kind = "vector" if find_target(target).lanes else "portable"
    assert m.kernels(target) == [f"{kind} decoding tile"] * len(m.wanted)
    m.check(target=target)


@pytest.mark.slow
@pytest.mark.parametrize("level", [1, 3, 4])
def test_each_level_of_x86_64_decodes_the_same_packed_codes(level):
    require_target("x86-64")
    every_format().check(target="x86-64", cflags=("-O1", f"-DMODEL_X86_LEVEL={level}"))


def test_sixteen_lanes_and_plain_vector_c(monkeypatch):
    """As for AVX-512, but built for any CPU."""
    wide = replace(find_target("native"), vector_bytes=64, registers=32)
    monkeypatch.setattr(compiler, "find_target", lambda *_: wide)
    m = Layers()
    m.product((1,), m.short((20, 64), np.float16))
    m.product((5,), m.dequantized((40, 47), INT4, axis=0, block=16, scale_type=BFLOAT16))
    m.check(sanitize=True)


def test_what_no_decoding_kernel_takes_is_decoded_at_run_time():
    m = Layers()
    m.convolution((1, 99, 4, 4), m.dequantized((99, 1, 3, 3), INT4, axis=0), group=99)
    m.convolution((1, 16, 3, 3), m.dequantized((8, 16, 2, 2), np.int8, axis=1, block=8))
    m.product((2,), m.short((301, 1), np.float16))
    m.product((1,), m.dequantized((40, 27), np.uint8, axis=1, block=9))
    assert m.growth("cortex-m4") <= 1.1
    require_target("cortex-m4")
    m.check(target="cortex-m4")


def test_sums_in_float64():
    m = Layers()
    m.product((1,), m.dequantized((50, 30), np.int8, axis=1))
    m.product((9,), m.short((50, 30), np.float16))
    m.check(fp32_accumulation_strategy="fp64", sanitize=True)


@pytest.mark.parametrize("target", ["native", "aarch64"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_16_bit_float_and_its_roundings(target):
    """One row of 1 times the weights is the weights."""
    require_target(target)
    m, one, words = Layers(), np.ones((1, 1), np.float32), np.arange(2**16, dtype=np.uint16)[None]
    for dtype in (np.float16, BFLOAT16):
        values, codes = words.view(dtype), m.codes((2, 2**16), np.int8)
        m.node("MatMul", m.input(one), m.node("Cast", m.constant(values), to=1), want=values.astype(np.float32))
        real = (codes.astype(np.float32) * values.astype(np.float32)).astype(dtype).astype(np.float32)
        weights = m.node("DequantizeLinear", m.constant(codes), m.constant(values[0]))
        x = np.float32([[1, 0]])
        m.node("MatMul", m.input(x), m.node("Cast", weights, to=1), want=real[:1] + 0 * real[1:])
    assert m.kernels(target) == ["vector decoding tile"] * 4
    for got, want in zip(run_compiled(m.model(), m.inputs, target=target, **QUICK), m.wanted.values()):
        np.testing.assert_array_equal(got, want)


def blocks_in_int8():
    m = Layers()
    m.n_bits(floats(1, 96), 37, 4, 32, level=4)
    m.n_bits(floats(7, 70), 32, 4, 16, "packed", level=4)
    m.n_bits(floats(5, 200), 9, 4, 128, "float", level=4)
    m.n_bits(floats(2, 96) * np.repeat(np.float32([1, 0, 1e-3]), 32), 16, 2, 32, "packed", 4, scale_type=BFLOAT16)
    m.n_bits(np.float32([[1] * 128, [-1] * 128]), 16, 4, 64, level=4, codes=np.full((16, 2, 64), 15))  # the most
    return m


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("x86-64-v3", {"sanitize": True}),
        ("x86-64-v3", {"cflags": ("-O1", "-march=x86-64-v2")}),
        ("x86-64-v3", {"cc": "clang"}),
        ("aarch64", {}),
        ("aarch64-dotprod", {}),
        ("aarch64-dotprod", {"cflags": ("-O1", "-march=armv8-a")}),
    ],
    ids=str,
)
def test_accuracy_level_4_rounds_the_input_to_int8(target, options):
    require_target(target)
    m = blocks_in_int8()
    feature = {"aarch64": "NEON", "aarch64-dotprod": "DOTPROD"}.get(target, "AVX2")
    assert m.kernels(target) == [f"{feature} block tile"] * len(m.wanted)
    m.check(target=target, **options)


def test_other_accuracy_levels_and_targets_keep_float32():
    m = Layers()
    for level in range(5):
        m.n_bits(floats(1, 64), 32, 4, 32, level=level)
    assert m.kernels("x86-64-v3") == ["vector decoding tile"] * 4 + ["AVX2 block tile"]
    assert m.kernels("generic") == ["portable decoding tile"] * 5


def test_reproducible_results_are_those_of_the_plain_sums():
    m = Layers()
    m.n_bits(floats(1, 64), 32, 4, 32, level=4)
    m.product((6,), m.short((41, 29), np.float16))
    m.convolution((1, 31, 3, 3), m.dequantized((30, 31, 3, 3), np.int8, axis=0), pads=[1] * 4)
    plain = run_compiled(m.model(), m.inputs, reproducible=True, optimize=False, **QUICK)
    for target in ("generic", "native"):
        layers = emx_cgen.compile(m.model(), target=target, reproducible=True).report.layers
        assert sum("decoding tile" in layer.kernel for layer in layers) == 3
        assert_close(run_compiled(m.model(), m.inputs, target=target, reproducible=True), plain, rtol=0, atol=0)


def test_dynamic_rows_regions_and_inputs_that_are_not_finite(monkeypatch):
    require_target("x86-64-v3")
    m = Layers()
    reals = [m.n_bits(floats(1, 64), 48, 4, 32, level=level)[2] for level in (0, 4)]
    m.dims = dict.fromkeys(m.inputs, ("rows", 64))
    whole = CodedTiles.emit

    def in_two_regions(plan, n, region=None):
        for part in [region] if region else [Region(1, plan.width, 48 - plan.width), Region(1, 0, plan.width)]:
            whole(plan, n, part)

    monkeypatch.setattr(CodedTiles, "emit", in_two_regions)
    compiled = backend.prepare(m.model(), target="x86-64-v3", sanitize=True, strict_warnings=True, **QUICK)
    x = floats(9, 64)
    all_rows = compiled.run([x, x])
    assert_close(list(all_rows), [x @ reals[0], np.float32(rounded_to_int8(x, 32) @ reals[1])])
    for rows in range(6):
        for got, want in zip(compiled.run([x[:rows], x[:rows]]), all_rows):
            np.testing.assert_array_equal(got, want[:rows])
    x[0, 3], x[1, 40] = np.nan, np.inf
    for got, want in zip(compiled.run([x, x]), all_rows):
        assert not np.isfinite(got[:2]).any()
        np.testing.assert_array_equal(got[2:], want[2:])


FORMATS = {
    "float16": lambda m, shape: m.short(shape, np.float16),
    "bfloat16": lambda m, shape: m.short(shape, BFLOAT16),
    "int8": lambda m, shape: m.dequantized(shape, np.int8, axis=0),
    "int4": lambda m, shape: m.dequantized(shape, INT4, axis=1, block=32, scale_type=np.float16, has_zeros=False),
    "int2": lambda m, shape: m.dequantized(shape, INT2, axis=1, block=32, has_zeros=False),
    "float32": lambda m, shape: (m.constant(floats(*shape)), floats(*shape).astype(np.float64)),
}


def embedding(m, form, is_tied, words=190):
    name, real = FORMATS[form](m, (words, 64))
    picked = np.array([0, words - 1, -2, 17])
    m.node("Gather", name, m.input(picked), want=real[picked])
    if is_tied:
        m.product((2,), (m.node("Transpose", name), real.T))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("is_tied", [False, True])
def test_embeddings_keep_their_size(form, is_tied):
    m = Layers()
    embedding(m, form, is_tied)
    for target in ("generic", "x86-64-v3", "aarch64", "cortex-m0"):
        assert m.growth(target) <= 1.1, target


@pytest.mark.parametrize("target", ["generic", "native"])
def test_embeddings_give_their_rows(target):
    m = Layers()
    for number, form in enumerate(FORMATS):
        embedding(m, form, True, 37 + number)
    embedding(m, "int4", False)
    m.check(target=target, sanitize=True)


@pytest.mark.parametrize("differs", [False, True])
def test_a_block_quantized_embedding_is_tied_only_if_every_bit_agrees(differs):
    require_target("x86-64-v3")
    m = Layers()
    codes, scales, real = m.n_bits(floats(1, 64), 157, 4, 32, level=4, scale_type=BFLOAT16)
    table, real = m.weights[codes].reshape(157, 32).copy(), real.T.copy()
    if differs:
        table[-1, -1] ^= 0x10
        real[-1, -1] = (int(table[-1, -1] >> 4) - 8) * m.weights[scales][-1, -1]
    picked = np.array([156, 0, 150])
    operands = m.constant(table), m.input(picked), scales
    m.node("GatherBlockQuantized", *operands, want=real[picked], domain="com.microsoft", block_size=32)
    assert (m.growth("x86-64-v3") > 0.6) == differs
    m.check(target="x86-64-v3", sanitize=True)


@pytest.mark.parametrize("target", ["generic", "x86-64-v3", "aarch64", "cortex-m4", "rv32imac"])
def test_products_keep_the_size_of_their_weights(target):
    def under_int16(m):
        x = m.node("DequantizeLinear", m.input(m.codes((3, 96), np.int16)), m.constant(np.float32(0.01)))
        m.node("MatMul", x, m.dequantized((96, 100), np.int8, axis=1)[0], want=0)

    def all_in(dtype):
        def add(m):
            x, w = m.input(floats(20, 96).astype(dtype)), m.constant(floats(100, 96).astype(dtype))
            m.node("Cast", m.node("Gemm", x, w, transB=1), to=np_dtype_to_tensor_dtype(np.dtype(dtype)), want=0)

        return add

    for add in (
        under_int16,
        all_in(np.float16),
        all_in(BFLOAT16),
        lambda m: m.n_bits(floats(9, 128), 100, 4, 32, "packed", level=4),
        lambda m: m.n_bits(floats(1, 128), 100, 2, 32, "packed"),
        lambda m: m.convolution((1, 32, 10, 10), m.dequantized((32, 32, 3, 3), np.int8, axis=0)),
    ):
        add(m := Layers())
        assert m.growth(target) <= 1.1


def test_large_weights_that_several_nodes_read_outlast_the_first_packing():
    m = Layers()
    plain = FORMATS["float32"](m, (256, 256))
    for weights in (plain, m.dequantized((256, 256), np.int8, axis=1)):
        m.product((1,), weights)
        m.product((2,), weights)
    m.node("Add", plain[0], m.input(np.float32([1])), want=plain[1] + 1)
    codes, x = m.codes((256, 256), np.int8), m.codes((1, 256), np.uint8)
    m.node("MatMulInteger", m.input(x), m.constant(codes), m.constant(np.uint8(7)), want=(x.astype(int) - 7) @ codes)
    results = run_compiled(m.model(), m.inputs, **QUICK)
    assert_close(results, [np.asarray(want, got.dtype) for want, got in zip(m.wanted.values(), results)], atol=1e-4)


def test_no_large_weight_is_in_memory_in_two_forms():
    def held(file=b""):
        gc.collect()
        arrays = (x.data for x in gc.get_objects() if isinstance(x, Tensor) and x.data is not None)
        return sum(values.nbytes for values in arrays if not np.may_share_memory(values, np.frombuffer(file, np.uint8)))

    m, sizes = Layers(), {}
    m.n_bits(floats(1, 512), 384, 4, 32)
    embedding(m, "float32", True, 1536)
    model, before = load_model(m.model()), held()

    def note(stage):
        if stage == "fuse-operands":
            sizes[stage] = held() - before

    result = compiler.compile_model(model, Options(large_weight_threshold=1), note)
    assert sizes["fuse-operands"] <= 1.1 * sum(values.nbytes for values in m.weights.values())
    assert held(result.files["model.bin"]) - before < 0.1 * len(result.files["model.bin"])


@pytest.mark.parametrize(("codes_in_a_byte", "folds"), [(4, True), (8, False)])
def test_unpacking_folds_however_large_the_weights_are(codes_in_a_byte, folds):
    stored, out = Tensor(UINT8, (2**28 // codes_in_a_byte,)), Tensor(UINT8, (2**28,))
    stored.data, i = np.broadcast_to(np.uint8(0), stored.shape), loop_index("i", 2**28)
    assert (folding_cost(out, (i,), stored[i // codes_in_a_byte]) is not None) == folds
