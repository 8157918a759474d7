import io

import numpy as np
import pytest
from numerics_support import Nodes, codes
from PIL import Image

import emx_cgen
from emx_cgen import backend
from emx_cgen.errors import StatusError

PICTURE = Image.fromarray(codes(np.uint8, 11, 13, 4))
FILES = [
    *(("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
    *(("PPM", mode, {}) for mode in ("1", "L", "RGB")),
    *(("PNG", mode, {}) for mode in ("1", "LA", "P", "RGB", "RGBA")),
    *(("TIFF", mode, {"compression": "tiff_lzw"}) for mode in ("L", "P", "RGB", "RGBA")),
    *(("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")),
    *(("JPEG2000", mode, {}) for mode in ("L", "RGB", "RGBA")),
    ("JPEG", "RGB", {"progressive": True}),
    ("JPEG2000", "RGB", {"no_jp2": True}),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGB", {"lossless": True}),
]


def encoded(kind, mode, settings):
    file = io.BytesIO()
    (PICTURE if "A" in mode else PICTURE.convert("RGB")).convert(mode).save(file, kind, **settings)
    return file.getvalue()


@pytest.fixture(scope="module")
def decode():
    model = Nodes().add("ImageDecoder", np.zeros(1, np.uint8), dims=["N"]).model
    prepared = backend.prepare(model, strict_warnings=True, sanitize=True, max_extent=16)
    return lambda data: prepared.run([np.frombuffer(data, np.uint8)])[0]


@pytest.mark.parametrize("file", FILES, ids=lambda file: "-".join([*file[:2], *file[2]]))
def test_files_decode_as_in_pillow_and_fail_when_cut_short(file, decode):
    data = encoded(*file)
    np.testing.assert_array_equal(decode(data), Image.open(io.BytesIO(data)).convert("RGB"))
    with pytest.raises(StatusError, match="status 5"):
        decode(data[: len(data) * 3 // 4])


@pytest.mark.parametrize(
    ("data", "grey"),
    [
        (b"P1 # bits\n3 1\n010", [255, 0, 255]),
        (b"P2\n3 1 # 9\n4\n0 1 4", [0, 64, 255]),
        (b"P3 1 1 255 9 9 9\n", [9]),
        (b"P5 2 1 65535\n\x80\x00\xff\xff", [128, 255]),
    ],
)
def test_text_and_sixteen_bit_pnm(data, grey, decode):
    assert decode(data).tolist() == [[[level] * 3 for level in grey]]


@pytest.mark.parametrize("data", [b"", b"BM", b"no image at all", b"P6 0 0 255\n", b"P5 -1 1 255\n0"])
def test_other_bytes_give_a_status(data, decode):
    with pytest.raises(StatusError, match="status 5"):
        decode(data)


def test_damaged_headers_decode_or_give_a_status(decode):
    random, outcomes = np.random.default_rng(0), set()
    for file in [file for file in FILES if file[0] in ("BMP", "PPM")] * 6:
        data = bytearray(encoded(*file))
        data[random.integers(2, 30)] = random.choice([0, 1, 3, 16, 53, 255])
        try:
            outcomes.add(decode(bytes(data)).shape[2])
        except StatusError:
            outcomes.add("status")
    assert outcomes == {3, "status"}


def test_an_image_past_the_bound_gives_a_status(decode):
    with pytest.raises(StatusError, match="status 2"):
        decode(b"P5 17 1 255\n" + bytes(17))


def test_only_a_model_that_decodes_links_the_libraries():
    def flags(op_type):
        return set(emx_cgen.compile(Nodes().add(op_type, np.zeros(9, np.uint8)).model).program.link_flags)

    assert flags("ImageDecoder") == {"-ljpeg", "-lpng", "-ltiff", "-lwebp", "-lopenjp2"}
    assert flags("Identity") == set()
