import onnx
import pytest
from support import floats, parse_model

import emx_cgen
from emx_cgen.errors import InvalidModelError

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")


def model():
    return parse_model("g (float[N,4] x) => (float[N,4] y) { y = Add(x, w) }", weights={"w": floats(4)})


def files_of(source):
    return emx_cgen.compile(source, model_name="m").files


@pytest.mark.parametrize(
    "suffix", ["json", "onnxjson", "textproto", "txtpb", "prototxt", "pbtxt", "onnxtxt", "onnxtext"]
)
def test_it_gives_the_c_of_what_onnx_loads(tmp_path, suffix):
    onnx.save(model(), path := tmp_path / f"m.{suffix}")
    assert b"ir_version" in path.read_bytes()
    assert files_of(path) == files_of(onnx.load(path))


def test_external_data_lies_beside_the_text(tmp_path):
    onnx.save(model(), tmp_path / "m.json", save_as_external_data=True, location="w.data", size_threshold=0)
    assert (tmp_path / "w.data").stat().st_size == 16
    split, whole = (emx_cgen.compile(source).program for source in (tmp_path / "m.json", model()))
    assert split.without_banner(split.files["model.c"]) == whole.without_banner(whole.files["model.c"])


def test_a_binary_model_may_have_any_name(tmp_path):
    (tmp_path / "m.json").write_bytes(model().SerializeToString())
    assert files_of(tmp_path / "m.json") == files_of(model())


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("config.json", b'{"architectures": ["Bert"]}', 'format json.*no field named "architectures"'),
        ("m.json", b"\xff\xfe{", "format json.*utf-8"),
        ("m.json", b"{}", "has no outputs"),
        ("m.json", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("deploy.prototxt", b'layer { type: "Input" }', 'format textproto.*no field named "layer"'),
        ("m.textproto", b"graph { node { attribute { g { " + b"node { attribute { g { " * 2000, "format textproto"),
        ("m.onnxtxt", b"<ir_version: 10>\ng (float x) => (y) { y = Neg(x }", "format onnxtxt.*line: 2"),
        ("m.onnxtxt", b"<ir_version: 99999999999999999999999>", "format onnxtxt"),
        ("m.onnxtxt", b"g (" + b"seq(" * 200_000, "format onnxtxt"),
        ("m.onnxtxt", b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_text_is_refused_briefly(tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidModelError, match=f"(?s){complaint}") as refusal:
        emx_cgen.compile(tmp_path / name)
    assert len(str(refusal.value)) < 800
