from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from numerics_support import Nodes, Weight, assert_within_a_step, codes, weight_codes
from onnxruntime import quantization
from support import floats, parse_model, run_compiled, run_onnxruntime

from emx_cgen import CompileError

U8, I8 = np.uint8, np.int8
MICROSOFT = "com.microsoft"


def contrib_nodes():
    nodes = Nodes()
    return nodes, partial(nodes.add, domain=MICROSOFT)


@pytest.mark.parametrize("dtype", [U8, I8])
def test_qlinear_family(dtype):
    def grid(scale, offset=0):
        return Weight(scale, "f"), Weight(np.iinfo(dtype).min + 128 + offset, dtype)

    (nodes, add), x, other = contrib_nodes(), codes(dtype, 2, 3, 7, 6), codes(dtype, 7, 1)
    a, b, y, unit = grid(0.031, 5), grid(0.017, -9), grid(0.043, 2), grid(1 / 256, -128)
    add("QLinearAdd", x, *a, other, *b, *y)
    add("QLinearMul", x, *a, other, *b, *y)
    add("QLinearSigmoid", x, *a, *unit)
    add("QLinearLeakyRelu", x, *a, *y, alpha=0.2)
    add("QLinearSoftmax", x, *a, *unit, axis=1, opset=13)
    add("QLinearSoftmax", x, *a, *unit, axis=2, opset=11)
    add("QLinearConcat", *y, x, *a, x[:, :2], *y, axis=-3)
    add("QLinearWhere", floats(3, 1, 6) > 0, x, *a, other, *b, *y)
    add("NhwcMaxPool", x, kernel_shape=[2, 3], pads=[1, 0, 0, 1])
    add("QuantizeLinear", floats(4, 3), *a)
    add("DequantizeLinear", x, *a)
    for last in (0, 1):
        add("QLinearGlobalAveragePool", x, *a, *b, channels_last=last)
        window = {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1], "count_include_pad": last}
        window |= {"strides": [2, 2], "ceil_mode": 1}
        add("QLinearAveragePool", x, *a, *y, channels_last=last, **window)
        w = Weight(weight_codes(I8, 4, 6 if last else 3, 2, 2))
        add("QLinearConv", x, *a, w, Weight(0.002, "f"), Weight(I8(0)), *y, channels_last=last)
    assert_within_a_step(nodes.run(semantics="onnxruntime"), nodes.run_onnxruntime())


def test_qlinear_reduce_mean():
    (nodes, add), x = contrib_nodes(), codes(U8, 3, 5, 4)
    add("QLinearReduceMean", x, np.float32(0.5), U8(3), np.float32(0.5), U8(3), axes=[1], keepdims=0)
    np.testing.assert_array_equal(nodes.run()[0], np.rint(x.mean(1)))


def test_products():
    nodes, add = contrib_nodes()
    a, b, columns = codes(U8, 5, 9), Weight(codes(I8, 9, 7) // 2), Weight(np.abs(floats(7)) / 99 + 0.002)
    a_grid, zeros = (np.float32(0.02), U8(120)), Weight(codes(I8, 7) // 9)
    add("QGemm", a.T.copy(), *a_grid, b, columns, zeros, Weight(np.arange(7, dtype="i") * 99), transA=1, alpha=0.5)
    add("QGemm", a, *a_grid, Weight(b.value.T), columns, zeros, None, np.float32(0.05), U8(128), transB=1)
    add("MatMulIntegerToFloat", a, b, a_grid[0], columns, a_grid[1], zeros, floats(7))
    add("DynamicQuantizeMatMul", floats(2, 5, 9), b, columns, zeros, floats(7), dims=["N", 5, 9])
    add("FusedMatMul", floats(2, 4, 3), floats(5, 4), transA=1, transB=1, alpha=0.3)
    add("FusedMatMul", floats(4, 2, 3, 5), floats(6, 2, 3, 4), transA=1, transB=1, transBatchA=1, transBatchB=1)
    add("FusedGemm", floats(3, 4), floats(5, 4), floats(5), transB=1, activation="LeakyRelu", activation_alpha=0.1)
    add("FusedGemm", floats(3, 4), floats(4, 5), activation="Tanh", alpha=0.5)
    for activation, parameters in [("Relu", None), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])]:
        operands = (floats(1, 2, 5, 5), Weight(floats(3, 2, 3, 3)), floats(3), floats(1, 3, 3, 3))
        add("FusedConv", *operands, activation=activation, activation_params=parameters)
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_matmul_n_bits():
    (nodes, add), a, scales = contrib_nodes(), floats(2, 3, 40), Weight(floats(5, 3) / 99)
    for bits in (2, 4, 8):
        b, sizes = Weight(codes(U8, 5, 3, 2 * bits)), {"K": 40, "N": 5, "bits": bits, "block_size": 16}
        add("MatMulNBits", a, b, scales, **sizes)
        add("MatMulNBits", a, b, scales, Weight(codes(U8, 5, -(-3 * bits // 8))), None, floats(5), **sizes)
    b, sizes = Weight(codes(U8, 5, 3, 8)), {"K": 48, "N": 5, "block_size": 16}
    add("MatMulNBits", floats(3, 48), b, scales, Weight(floats(5, 3) + 8), **sizes)
    add("MatMulNBits", floats(3, 48), b, scales, None, Weight(np.arange(48) % 3, "i"), **sizes)
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_transformer_fusions():
    (nodes, add), x, bias = contrib_nodes(), floats(2, 5, 8), floats(8)
    gamma, beta = floats(8, seed=1), floats(8, seed=2)
    add("Gelu", x)
    add("BiasGelu", x, bias)
    add("FastGelu", x, bias)
    add("QuickGelu", x)
    add("SkipLayerNormalization", x, floats(5, 8), gamma, beta, bias, outputs=4, dims=["N", 5, 8])
    add("SkipSimplifiedLayerNormalization", x, floats(2, 5, 8, seed=1), gamma, bias, epsilon=0.01)
    nodes.add("SimplifiedLayerNormalization", x, gamma, outputs=2)
    ids, mask = (codes(U8, 2, 5) % 9).astype("i"), np.array([[1, 1, 1, 0, 0], [1] * 5], "i")
    words, positions, segments = floats(9, 8), floats(7, 8), floats(2, 8)
    add("EmbedLayerNormalization", ids, ids % 2, words, positions, segments, gamma, beta, mask, outputs=3)
    add("EmbedLayerNormalization", ids, None, words, positions, None, gamma, beta, None, ids[:1] % 7, outputs=2)
    tables = [codes(U8, *table.shape, seed=n) for n, table in enumerate((words, positions, segments, gamma, beta))]
    grids = [*np.linspace(0.01, 0.02, 5, dtype="f"), *np.arange(120, 125, dtype=U8)]
    add("QEmbedLayerNormalization", ids, ids % 2, *tables, mask, *grids, outputs=2)
    projection = (Weight(codes(I8, 8, 24) // 2), floats(24), np.float32(0.01), Weight(0.01, "f"))
    add("QAttention", codes(U8, 2, 5, 8), *projection, mask, U8(128), Weight(I8(0)), num_heads=2)
    for lengths in ([3, 5], [3, 5, 1, 2], [3, 5, 0, 5, 10, 0, 3, 8]):
        add("Attention", x, floats(8, 24), floats(24), np.array(lengths, "i"), num_heads=2)
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_dynamic_quantize_lstm():
    nodes, add = contrib_nodes()
    for direction, ways, columns, lengths in [("bidirectional", 2, (), None), ("forward", 1, (16,), np.int32([5, 3]))]:
        w, r = Weight(codes(I8, ways, 3, 16) // 2), Weight(codes(I8, ways, 4, 16) // 2)
        grid = Weight(np.abs(floats(ways, *columns)) / 99 + 0.01), Weight(np.zeros((ways, *columns), I8))
        operands = (floats(5, 2, 3), w, r, floats(ways, 32), lengths, floats(ways, 2, 4), None, None, *grid, *grid)
        add("DynamicQuantizeLSTM", *operands, direction=direction, hidden_size=4, outputs=3)
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_bias_split_gelu():
    (nodes, add), x, bias = contrib_nodes(), floats(2, 3, 8), floats(8)
    add("BiasSplitGelu", x, bias)
    add("Gelu", (x + bias)[..., 4:])
    got, gate = nodes.run()
    np.testing.assert_allclose(got, (x + bias)[..., :4] * gate, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("Gelu", [codes(U8, 3)], {}, "x must be a tensor of floats"),
        ("QuickGelu", [floats(3)], {"alpha": "large"}, "alpha must be a float"),
        ("QLinearSigmoid", [codes(U8, 3), None, None, np.float32(1)], {}, "scale must be .* missing"),
        ("QLinearConcat", [np.float32(1), U8(0), codes(U8, 3)], {"axis": 0}, "needs a scale"),
        ("FusedConv", [floats(1, 1, 3), floats(1, 1, 1)], {"activation": "Clip"}, "needs 2 parameters"),
        ("FusedConv", [floats(1, 1, 3), floats(1, 1, 1)], {"colour": 1}, "no attribute 'colour'"),
        (
            "MatMulNBits",
            [floats(1, 16), codes(U8, 1, 1, 7), floats(1)],
            {"K": 16, "N": 1, "block_size": 16},
            "size of B",
        ),
    ],
)
def test_malformed_nodes_are_refused(op_type, operands, attributes, message):
    with pytest.raises(CompileError, match=message):
        Nodes().add(op_type, *operands, domain=MICROSOFT, **attributes).run()


NETWORK = """network (float[N, 3, 8, 8] x) => (float[N, 6] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    r = LeakyRelu<alpha = 0.1>(c)
    s = Sigmoid(r)
    m = Mul(r, s)
    a = Add(m, r)
    j = Concat<axis = 1>(a, m)
    p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(j)
    g = GlobalAveragePool(p)
    f = Flatten(g)
    d = Gemm(f, dense, offset)
    e = Relu(d)
    l = MatMul(e, last)
    y = Softmax(l)
}"""


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._batches = ({"x": floats(4, 3, 8, 8, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self._batches, None)


def optimise(source, target):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(str(source), settings)


def quantise(source, target, form, activations):
    settings = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
    quantization.quantize_static(source, target, Calibration(), per_channel=True, reduce_range=True, **settings)


QDQ = partial(quantise, form="QDQ", activations="QInt8")
DYNAMIC = partial(quantization.quantize_dynamic, weight_type=quantization.QuantType.QUInt8)


@pytest.mark.parametrize(
    ("tools", "written", "tolerance"),
    [
        ([QDQ], "DequantizeLinear", 1.1 / 255),
        ([partial(quantise, form="QOperator", activations="QUInt8")], "QLinearConcat", 2.1 / 255),
        ([DYNAMIC], "ConvInteger", 1e-5),
        ([DYNAMIC, optimise], "DynamicQuantizeMatMul", 1e-5),
        ([optimise], "FusedGemm", 1e-5),
    ],
    ids=["qdq", "qoperator", "dynamic", "dynamic and optimised", "optimised"],
)
def test_models_written_by_onnxruntime(tools, written, tolerance, tmp_path):
    weights = {"w": floats(4, 3, 3, 3) / 3, "b": floats(4), "dense": floats(8, 9), "offset": floats(9)}
    onnx.save(parse_model(NETWORK, 17, {**weights, "last": floats(9, 6) / 4}), tmp_path / "0.onnx")
    for step, tool in enumerate(tools):
        tool(tmp_path / f"{step}.onnx", tmp_path / f"{step + 1}.onnx")
    model, inputs = onnx.load(tmp_path / f"{len(tools)}.onnx"), {"x": floats(3, 3, 8, 8)}
    assert written in {node.op_type for node in model.graph.node}
    np.testing.assert_allclose(run_compiled(model, inputs)[0], run_onnxruntime(model, inputs)[0], atol=tolerance)
