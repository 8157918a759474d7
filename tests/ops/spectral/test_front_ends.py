"""Transforms of a fixed length, banded filter banks, and frames that go through a network one at a time."""

import numpy as np
import pytest
from firmware_support import Quantized, require_target
from support import assert_close, floats, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.toolchain import BuildOptions


def as_parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1)


@pytest.mark.parametrize("lengths", [(2, 4, 6, 15), (8, 42, 400)])
def test_each_kind_of_transform(lengths):
    q, want = Quantized(), []
    for length in lengths:
        real, both = (floats(2, length, 3, parts).astype(np.float64) for parts in (1, 2))
        x, z, axis = q.raw(real), q.raw(both), q.constant(np.int64(1))
        q.outputs += [
            q.op("DFT", x, "", axis, onesided=1),
            q.op("DFT", x, "", axis),
            q.op("DFT", z, "", axis, inverse=1),
        ]
        want += [
            np.fft.rfft(real[..., 0], axis=1),
            np.fft.fft(real[..., 0], axis=1),
            np.fft.ifft(both @ [1, 1j], axis=1),
        ]
    got = run_compiled(q.model(), q.inputs, target="generic", cflags=("-O0",))
    assert_close(got, list(map(as_parts, want)), 0, 1e-12)


@pytest.mark.parametrize("length", [400, 512])
def test_the_error_and_the_instructions_in_float32(length):
    """The error is relative to the largest bin. CMSIS-DSP takes 24,240 instructions for 512 points."""
    require_target("cortex-m4")
    q, signal = Quantized(), floats(1, length, 1) + np.sin(np.arange(length, dtype=np.float32))[:, None]
    q.outputs.append(q.op("DFT", q.raw(signal), onesided=1))
    compilation = emx_cgen.compile(q.model(), target="cortex-m4")
    counts = count_instructions(compilation.program, compilation.target, BuildOptions(), [signal])
    want = as_parts(np.fft.rfft(signal[..., 0].astype(np.float64)))
    assert np.abs(counts.outputs[0] - want).max() <= 3e-7 * np.abs(want).max()
    assert counts.total <= 24_240 * length / 512


def filter_bank(bins, bands):
    corners = np.geomspace(2, bins, bands + 2)
    bank = np.stack([np.interp(np.arange(bins), corners[i : i + 3], [0, 1, 0]) for i in range(bands)], 1)
    return bank.astype(np.float32)


@pytest.mark.parametrize("is_left", [False, True])
def test_a_banded_product_keeps_what_is_not_finite(is_left):
    q, bank, x = Quantized(), filter_bank(257, 128), floats(2, 3, 257)
    x[0, 1, 100], x[1, 0, 0] = np.inf, np.nan
    if is_left:
        q.outputs.append(q.op("MatMul", q.constant(bank.T), q.raw(x[0].T.copy())))
    else:
        q.outputs.append(q.op("MatMul", q.raw(x), q.constant(bank)))
    want = run_onnxruntime(q.model(), q.inputs)
    assert np.isinf(want[0]).any()
    for target in ("generic", "native"):
        assert_close(run_compiled(q.model(), q.inputs, target=target), want)
    assert emx_cgen.compile(q.model(), target="generic").report.weight_bytes < bank.nbytes / 20
    assert emx_cgen.compile(q.model(), target="generic", updatable=True).report.weight_bytes >= bank.nbytes


def keyword_spotter():
    """Its signal is mirrored at both ends, as torch.stft does by default."""
    q = Quantized()
    signal = q.op("Pad", q.raw(floats(1, 8000)), q.constant(np.array([0, 200, 0, 200])), mode="reflect")
    signal = q.op("Unsqueeze", signal, q.constant(np.array([2])))
    spectrum = q.op("STFT", signal, q.constant(np.int64(160)), q.constant(np.hanning(400).astype(np.float32)))
    power = q.op("ReduceSumSquare", spectrum, q.constant(np.array([3])), keepdims=0)
    mels = q.op("Log", q.op("Add", q.op("MatMul", power, q.constant(filter_bank(201, 40))), q.constant(np.float32(1))))
    x = q.requantize(q.op("Unsqueeze", mels, q.constant(np.array([1]))), 0.05, -100)
    x = q.requantize(q.op("Conv", x, q.weight(16, 1, 3, 3, scale=0.001), strides=[2, 2], pads=[1] * 4), 0.05, 0)
    q.output(q.requantize(q.op("GlobalAveragePool", x), 0.03, 5), 0.04, -9)
    return q


@pytest.mark.slow
def test_no_spectrogram_is_stored():
    require_target("cortex-m4")
    q, options = keyword_spotter(), {"target": "cortex-m4", "minimize": "ram"}
    assert emx_cgen.compile(q.model(), **options).report.workspace_bytes < 6000
    assert emx_cgen.compile(q.model(), target="cortex-m4").report.workspace_bytes < 51 * 201 * 4 / 2
    assert_close(run_compiled(q.model(), q.inputs, **options), run_onnxruntime(q.model(), q.inputs), 0, 1)
