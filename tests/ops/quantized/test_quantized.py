import numpy as np
import pytest
from numerics_support import Nodes, Weight, assert_identical, assert_within_a_step, codes, weight_codes
from onnx.reference import ReferenceEvaluator
from support import floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen import CompileError
from emx_cgen.ops.quantized.block_formats import _FORMATS

U8, I8 = np.uint8, np.int8


def scales(*shape):
    return np.asarray(np.abs(floats(*shape)) / 50 + 0.01, "f")


def test_quantize_and_dequantize_at_each_granularity():
    nodes = Nodes()
    for dtype in (U8, I8, np.int16, np.uint16):
        for shape, attributes in [((), {}), ((7,), {"axis": -2}), ((2, 3, 5), {"axis": 1, "block_size": 3})]:
            parameters = (scales(*shape), codes(dtype, *shape))
            nodes.add("QuantizeLinear", floats(2, 7, 5) * 3, *parameters, dims=["N", 7, 5], **attributes)
            nodes.add("DequantizeLinear", codes(dtype, 2, 7, 5), *map(Weight, parameters), **attributes)
    nodes.add("QuantizeLinear", np.array([0.5, 1.5, 2.5, -np.inf, np.inf, 1e30], "f"), np.float32(1), U8(3))
    nodes.add("DequantizeLinear", codes(np.int32, 4), scales())
    for x in (floats(3, 40), np.abs(floats(9)), np.zeros(3, "f")):
        nodes.add("DynamicQuantizeLinear", x, outputs=3)
    for got, want in zip(nodes.run(), nodes.run_onnxruntime(), strict=True):
        assert_identical(got, want)


@pytest.mark.parametrize("constant", [Weight, np.asarray], ids=["weights", "inputs"])
def test_integer_products(constant):
    nodes, output = Nodes(), (constant(np.float32(0.4)), constant(U8(100)))
    x, a, scale = codes(U8, 2, 4, 7, 6), codes(U8, 2, 5, 9), constant(scales())
    for dtype in (U8, I8):
        w, b, zero = constant(weight_codes(dtype, 6, 2, 3, 3)), constant(weight_codes(dtype, 9, 11)), constant(dtype(3))
        window = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
        bias = constant(codes(I8, 6).astype(np.int32) * 9)
        nodes.add("ConvInteger", x, w, constant(U8(7)), zero, **window)
        nodes.add("QLinearConv", x, scale, constant(U8(130)), w, constant(scales(6)), zero, *output, bias, **window)
        nodes.add("MatMulInteger", a, b, constant(U8(9)), constant(codes(dtype, 11)), dims=["N", 5, 9])
        nodes.add("MatMulInteger", a[0, 0], b)
        nodes.add(
            "QLinearMatMul", a, scale, constant(U8(128)), b, constant(scales(11)), constant(codes(dtype, 11)), *output
        )
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_where_onnx_and_onnxruntime_disagree():
    model = parse_model(
        """g (float16[999] x) => (q, y) {
        q = QuantizeLinear(x, scale)
        small = Cast<to = 22>(x)
        y = Cast<to = 1>(small)
    }""",
        weights={"scale": np.float16(0.0371)},
    )
    inputs = {"x": (floats(999) * 4).astype(np.float16)}
    expected = {"onnx": ReferenceEvaluator(model).run(None, inputs), "onnxruntime": run_onnxruntime(model, inputs)}
    assert all((a != b).any() for a, b in zip(*expected.values()))
    expected["auto"] = expected["onnxruntime"]  # at this opset the text decides neither
    assert not emx_cgen.compile(model).report.warnings
    for semantics, outputs in expected.items():
        for got, want in zip(run_compiled(model, inputs, semantics=semantics), outputs, strict=True):
            assert_identical(got, want)


def test_zero_points_of_each_row():
    a, b, rows = codes(U8, 3, 3), codes(I8, 3, 3), codes(U8, 3)
    nodes = Nodes().add("MatMulInteger", a, b, rows).add("MatMulInteger", a[None], b, rows.reshape(1, 3, 1))
    want = (a.astype(int) - rows[:, None]) @ b
    assert [y.tolist() for y in nodes.run()] == [want.tolist(), [want.tolist()]]


@pytest.mark.parametrize("folded", [False, True])
def test_packing_matches_the_reference_and_unpacks_again(folded):
    nodes, originals = Nodes(29, folded), []
    layouts = [{"bits": bits} for bits in (1, 3, 7, 8)]
    layouts += [{"radix": radix, "group_size": size} for radix, size in ((3, 5), (5, 27), (256, 7), (10, 3))]
    for layout in layouts:
        for word in (2, 12):
            x = (codes(U8, 2, 61, 3) % np.int32(layout.get("radix") or 2 ** layout["bits"])).astype(U8)
            nodes.add("Pack", x, axis=1, output_type=word, **layout)
            originals.append((x, layout))
    packed, again = nodes.run(), Nodes(29, folded)
    for got, want in zip(packed, ReferenceEvaluator(nodes.model).run(None, nodes.inputs), strict=True):
        assert_identical(got, want)
    for words, (_, layout) in zip(packed, originals):
        again.add("Unpack", words, np.int64(61), axis=-2, **layout)
    for got, (x, _) in zip(again.run(), originals, strict=True):
        assert_identical(got, x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("folded", [False, True])
def test_block_formats_match_the_reference(folded):
    nodes = Nodes(29, folded)
    for name, (elements, size, _) in _FORMATS.items():
        blocks = 1024 if "fp4" in name else 6  # enough to meet every scale byte
        nodes.add(
            "DequantizePacked", codes(U8, blocks * size), format=f"gguf:{name}", shape=[2, blocks // 2 * elements]
        )
    want = ReferenceEvaluator(nodes.model).run(None, nodes.inputs)
    for got, expected in zip(nodes.run(target="generic", large_weight_threshold=1024), want, strict=True):
        assert_identical(got, expected)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("QuantizeLinear", [floats(2, 3), scales(4)], {}, "the scale"),
        ("QuantizeLinear", [floats(2, 3), scales(), U8(0)], {"output_dtype": 3}, "output_dtype"),
        ("QuantizeLinear", [floats(2, 3), scales()], {"output_dtype": 7}, "not a quantised type"),
        ("DequantizeLinear", [codes(U8, 2, 8), scales(2, 3)], {"block_size": 4}, "the scale"),
        ("MatMulInteger", [codes(U8, 2, 3), codes(U8, 3, 4), U8(0), codes(U8, 3)], {}, "broadcast"),
        ("Pack", [codes(U8, 4)], {"bits": 2, "radix": 3}, "either bits"),
        ("Pack", [codes(U8, 4)], {"radix": 256, "group_size": 8}, "2\\^63"),
        ("Unpack", [codes(U8, 4), Weight(99)], {"bits": 2}, "fewer codes"),
        ("DequantizePacked", [codes(U8, 17)], {"format": "gguf:q4_0", "shape": [32]}, "payload"),
        ("DequantizePacked", [codes(U8, 50)], {"format": "gguf:iq1_s", "shape": [256]}, "codebook"),
    ],
)
def test_malformed_nodes_are_refused(op_type, operands, attributes, message):
    with pytest.raises(CompileError, match=message):
        Nodes(29).add(op_type, *operands, **attributes).run()
