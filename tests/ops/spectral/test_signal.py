import numpy as np
import pytest
from numerics_support import Nodes, Weight
from support import assert_close, floats

from emx_cgen import CompileError, backend


def as_complex(x):
    return x[..., 0].astype("D") + 1j * (x[..., 1] if x.shape[-1] == 2 else 0)


def assert_spectrum(got, want, atol=2e-5):
    assert got.shape[:-1] == want.shape
    np.testing.assert_allclose(as_complex(got), want, atol=atol)


def test_one_build_transforms_any_length():
    nodes = Nodes()
    for inverse in (0, 1):
        nodes.add("DFT", np.zeros((2, 1, 2)), inverse=inverse, dims=[2, "N", 2])
    prepared = backend.prepare(nodes.model, strict_warnings=True, sanitize=True)
    for length in (1, 2, 3, 12, 49, 97, 400, 4096, 2**16):  # the last would take minutes at quadratic cost
        x = floats(2, length, 2).astype("d")
        forward, inverse = prepared.run([x, x])
        assert_spectrum(forward, np.fft.fft(as_complex(x)), 1e-10)
        assert_spectrum(inverse, np.fft.ifft(as_complex(x)), 1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("operand", [Weight, np.int64], ids=["constant", "run time"])
def test_lengths_axes_and_one_sided_transforms(operand):
    nodes, want, real, pairs = Nodes(), [], floats(3, 6, 5, 1), floats(3, 6, 5, 2)
    for length, axis in [(None, 0), (9, 1), (4, -2)]:
        operands = (length and operand(length), operand(axis))
        nodes.add("DFT", pairs, *operands).add("DFT", real, *operands, onesided=1)
        nodes.add("DFT", pairs, *operands, onesided=1, inverse=1)
        where = {"n": length, "axis": axis + (axis < 0)}
        want += [np.fft.fft(as_complex(pairs), **where), np.fft.rfft(real[..., 0], **where)]
        want.append(np.fft.irfft(as_complex(pairs), **where))
    for got, expected in zip(nodes.run(), want, strict=True):
        assert_spectrum(got, expected)


@pytest.mark.parametrize("operand", [Weight, np.int64], ids=["constant", "run time"])
def test_stft_windows_and_mel_filters(operand):
    nodes = Nodes(17)
    nodes.add("STFT", floats(2, 1000, 1), operand(160), floats(400), dims=["N", "T", 1] if operand is Weight else None)
    nodes.add("STFT", floats(2, 50, 2), operand(7), None, operand(15), onesided=0)
    nodes.add("STFT", floats(2, 50, 2), operand(7), None, operand(15))
    for name in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        nodes.add(name, operand(11), periodic=0).add(name, operand(8), output_datatype=11)
    nodes.add("MelWeightMatrix", operand(20), operand(400), operand(16000), np.float32(60), np.float32(7600))
    for got, want in zip(nodes.run(max_extent=256), nodes.run_onnxruntime(), strict=True):
        assert_close(got, want, atol=2e-3 if got.ndim == 4 else 1e-6)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("DFT", [floats(4, 3)], {}, "last extent"),
        ("DFT", [floats(4, 2)], {"onesided": 1}, "real input"),
        ("DFT", [floats(4, 2), Weight(0)], {}, "positive"),
        ("DFT", [floats(4, 2), None, Weight(-1)], {}, "no signal"),
        ("STFT", [floats(1, 4, 1), Weight(1), floats(5)], {}, "longer than the signal"),
        ("STFT", [floats(1, 9, 1), Weight(1), floats(5), Weight(4)], {}, "frame_length"),
    ],
)
def test_malformed_nodes_are_refused(op_type, operands, attributes, message):
    with pytest.raises(CompileError, match=message):
        Nodes().add(op_type, *operands, **attributes).run()
