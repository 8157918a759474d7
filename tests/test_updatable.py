import numpy as np
import onnx
import pytest
from c_support import SANITIZERS, run_main, write_model
from firmware_support import NETWORKS, Quantized, codes, require_target, small_classifier
from onnxruntime import quantization
from retraining import retrained
from support import floats, parse_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.errors import UnsupportedError
from emx_cgen.frontend import importer
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.toolchain import BuildOptions


def mixed_network():
    """A gate, a Clip, a table, a pool, a Concat, and equal scales that other files do not share."""
    q = Quantized()
    x = q.input(codes(1, 8, 6, 6), 0.02, 0)
    bounds = q.constant(np.float32(0)), q.constant(np.float32(1.5))
    a = q.requantize(q.op("Clip", q.op("Conv", x, q.weight(8, 8, 1, 1), q.bias(8)), *bounds), 0.02, 0)
    gated = q.requantize(q.op("Mul", a, q.requantize(q.op("Sigmoid", x), 0.004, -128)), 0.02, 0)
    pooled = [q.requantize(q.op(pool, gated, kernel_shape=[2, 2]), 0.02, 0) for pool in ("MaxPool", "AveragePool")]
    q.output(q.op("Concat", *pooled, axis=1), 0.02, 0)
    return q


def float_network(seed=0):
    graph = """g (float[1, 16, 8, 8] x) => (y) <float[4] up = {1, 1, 2, 2}, float two = {2}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, u) b = BatchNormalization(a, s, t, m, v) c = PRelu(b, slope)
        d = Resize(c, , up) e = Pow(d, two) f = Conv(e, w, bias) y = Mul(f, gain) }"""
    weights = {"u": floats(16, 16, 3, 3, seed=seed) / 9, "w": floats(1, 16, 1, 1, seed=seed), "bias": np.zeros(1, "f")}
    weights |= {"s": np.ones(16, "f"), "t": np.zeros(16, "f"), "m": np.zeros(16, "f"), "v": np.ones(16, "f") + seed}
    return parse_model(graph, weights={**weights, "slope": np.float32([0.25]), "gain": np.float32(1)})


def quantised_by_onnxruntime(folder, seed, **settings):
    graph = """g (float[1, 3, 8, 8] x) => (float[1, 4] y) {
        a = Conv(x, u, b) r = Relu(a) p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) f = Flatten(p)
        s = Gemm(f, v, c) y = Softmax(s) }"""
    shapes = {"u": (8, 3, 3, 3), "b": (8,), "v": (72, 4), "c": (4,)}
    onnx.save(parse_model(graph, weights={n: floats(*s, seed=seed) / 5 for n, s in shapes.items()}), folder / "f.onnx")
    samples = iter([{"x": floats(1, 3, 8, 8, seed=n) * (1 + seed) + seed} for n in range(4)])
    reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
    quantization.quantize_static(folder / "f.onnx", folder / "q.onnx", reader, **settings)
    return onnx.load(folder / "q.onnx")


def files_of(model, **options):
    return emx_cgen.compile(model, updatable=True, **options).files


def assert_same_c(first, second, **options):
    old, new = files_of(first, **options), files_of(second, **options)
    assert old["model.c"] == new["model.c"] and old["model.h"] == new["model.h"]
    assert old["model.bin"] != new["model.bin"] and old["model.bin"][:40] == new["model.bin"][:40]


@pytest.mark.parametrize("target", ["generic", "x86-64-v3", "cortex-m0", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("network", [small_classifier, mixed_network, None])
def test_another_training_gives_the_same_c(network, target):
    model = network().model() if network else float_network()
    assert_same_c(model, retrained(model), target=target)


@pytest.mark.parametrize(
    "settings",
    [
        {"per_channel": True},
        {"extra_options": {"ActivationSymmetric": True}},
        {"activation_type": quantization.QuantType.QInt16},
        {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8},
        {"weight_type": quantization.QuantType.QUInt8, "activation_type": quantization.QuantType.QUInt8},
    ],
    ids=["per-channel", "symmetric", "16-bit", "operators", "unsigned"],
)
def test_another_calibration_gives_the_same_c_and_right_results(settings, tmp_path):
    first, second = (quantised_by_onnxruntime(tmp_path, seed, **settings) for seed in (0, 1))
    assert_same_c(first, second, target="cortex-m4")
    assert_same_c(first, second, target="generic")
    inputs = {"x": floats(1, 3, 8, 8)}
    (got,), (want,) = run_compiled(second, inputs, updatable=True, reproducible=True), run_onnxruntime(second, inputs)
    np.testing.assert_allclose(got, want, atol=1.01 / 255)


@pytest.mark.parametrize("scale", [0.02, 2e-5], ids=["usual", "steep"])
@pytest.mark.parametrize("zero", [-128, -3, 100])
def test_both_forms_of_a_product_are_right_and_share_their_c(scale, zero):
    def layer(scale, zero):
        q = Quantized()
        x = q.input(codes(64, 8) // 32, 0.02, 1)
        q.output(q.op("Relu", q.op("Gemm", x, q.weight(8, 8), transB=1)), scale, zero)
        return q.model(), q.inputs

    model, inputs = layer(scale, zero)
    assert_same_c(model, layer(0.03, -128)[0], target="cortex-m4")
    (got,), (want,) = run_compiled(model, inputs, updatable=True, reproducible=True), run_onnxruntime(model, inputs)
    assert len(np.unique(want)) > 2 and np.abs(got.astype(int) - want).max() <= 1 and (got != want).mean() < 0.01


def array(name, values):
    return f"static const int8_t {name}[] = {{{', '.join(map(str, values.flat))}}};\n"


@pytest.mark.parametrize("network", [small_classifier, mixed_network])
def test_linked_once_it_takes_each_good_file_and_keeps_it_past_bad_ones(network, tmp_path):
    q = network()
    models, options = [q.model(), retrained(q.model(), 1)], {"target": "cortex-m3"}
    write_model(tmp_path, models[0], updatable=True, **options)
    new = files_of(models[1], **options)["model.bin"]
    bad = [new[:-4], new[:-1], new + bytes(4), b"", files_of(models[1], target="cortex-m4")["model.bin"]]
    bad += [new[:at] + bytes([new[at] ^ 128]) + new[at + 1 :] for at in (0, 9, 41, 60, len(new) // 2, len(new) - 1)]
    for name, content in {"new": new, **dict(enumerate(bad))}.items():
        (tmp_path / f"{name}.bin").write_bytes(content)
    wanted = [run_onnxruntime(model, q.inputs)[0] for model in models]
    assert np.abs(wanted[0].astype(int) - wanted[1]).max() > 4
    scale, zero = (onnx.numpy_helper.to_array(tensor) for tensor in models[1].graph.initializer[:2])
    source = f"""#include "model.h"
        {array("x", q.inputs["x0"])}{array("before", wanted[0])}{array("after", wanted[1])}
        static uint64_t flash[2][MODEL_WEIGHT_FILE_BYTES / 8 + 2];
        static char workspace[MODEL_WORKSPACE_BYTES];
        static int8_t y[sizeof before];
        static bool gives(const int8_t *want) {{
            bool same = model_run(workspace, x, y) == MODEL_OK;
            for (size_t i = 0; i < sizeof y; ++i) same = same && abs(y[i] - want[i]) <= 1;
            return same;
        }}
        static bool binds(const char *path, int slot) {{
            FILE *file = fopen(path, "rb");
            size_t bytes = fread(flash[slot], 1, sizeof flash[slot], file);
            fclose(file);
            return model_bind(flash[slot], bytes);
        }}
        int main(void) {{
            char path[32];
            EXPECT(model_run(workspace, x, y) == MODEL_WEIGHTS_NOT_LOADED && MODEL_X0_SCALE == 0);
            EXPECT(model_load("model.bin") && gives(before) && MODEL_X0_SCALE == 0.02f);
            for (int i = 0; i < {len(bad)}; ++i) {{
                sprintf(path, "%d.bin", i);
                EXPECT(!model_load(path) && !binds(path, 1) && gives(before));
            }}
            EXPECT(binds("new.bin", 0) && gives(after));
            EXPECT(MODEL_X0_SCALE == {float(scale).hex()}f && MODEL_X0_ZERO_POINT == {zero});
            EXPECT(model_load("model.bin") && gives(before) && model_load("new.bin") && gives(after));
        }}"""
    run_main(tmp_path, source, "model.c", *SANITIZERS)


def test_another_architecture_with_the_same_weights_has_another_digest():
    def digest(activation):
        graph = f"g (float[1, 4] x) => (y) {{ a = MatMul(x, w) y = {activation}(a) }}"
        return emx_cgen.compile(parse_model(graph, weights={"w": floats(4, 4)}), updatable=True).report.layout_digest

    assert len({*map(digest, ["Relu", "Tanh", "LeakyRelu<alpha = 0.1>", "LeakyRelu<alpha = 0.2>"])}) == 4


def test_a_value_that_leaks_into_the_c_changes_the_digest(monkeypatch):
    monkeypatch.setattr(importer, "with_learned_constants", lambda node, inputs: inputs)
    models = (parse_model("g (float[4] x) => (y) { y = Mul(x, w) }", weights={"w": np.float32(w)}) for w in (2, 3))
    assert len({files_of(model)["model.bin"][:40] for model in models}) == 2


def test_a_stream_starts_from_the_zero_point_of_the_file(tmp_path):
    def stream(zero):
        graph = """g (float[4] x, int8[4] h) => (float[4] y, int8[4] next) {
            a = DequantizeLinear(h, s, z) y = Add(a, x) next = QuantizeLinear(y, s, z) }"""
        return parse_model(graph, weights={"s": np.float32(0.5), "z": np.int8(zero)})

    assert_same_c(stream(0), stream(9), state="h=next")
    write_model(tmp_path, stream(0), updatable=True, state="h=next")
    (tmp_path / "model.bin").write_bytes(files_of(stream(9), state="h=next")["model.bin"])
    source = """#include "model.h"
        int main(void) {
            static uint64_t state[MODEL_STATE_BYTES / 8], workspace[MODEL_WORKSPACE_BYTES];
            float x[4] = {1, 1, 1, 1}, y[4];
            model_reset(state);
            EXPECT(model_load("model.bin") && model_step(state, workspace, x, y) == MODEL_NEEDS_RESET);
            model_reset(state);
            EXPECT(model_step(state, workspace, x, y) == MODEL_OK && y[3] == 1);
        }"""
    run_main(tmp_path, source, "model.c")


def test_a_file_counts_as_flash_on_bare_metal_and_as_ram_elsewhere():
    model = NETWORKS["dense"]().model()
    embedded = emx_cgen.compile(model, target="cortex-m4").report
    in_file = emx_cgen.compile(model, target="cortex-m4", large_weight_threshold=1).report
    assert in_file.ram_bytes == embedded.ram_bytes and in_file.flash_bytes > in_file.weight_file_bytes > 80_000
    with pytest.raises(UnsupportedError, match="flash"):
        emx_cgen.compile(model, target="cortex-m4", updatable=True, max_flash=80_000)
    assert emx_cgen.compile(model, updatable=True).report.ram_bytes > 80_000


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_it_costs_few_instructions(target):
    require_target(target)
    q = NETWORKS["separable"]()
    builds = (emx_cgen.compile(q.model(), target=target, updatable=updatable) for updatable in (False, True))
    fixed, free = (count_instructions(c.program, c.target, BuildOptions(), list(q.inputs.values())) for c in builds)
    assert free.total <= 1.05 * fixed.total
    assert np.abs(free.outputs[0].astype(int) - fixed.outputs[0]).max() <= 1
