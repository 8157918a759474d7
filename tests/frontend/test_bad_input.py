"""Files and graphs that must be refused, each with a message that names the cause."""

import gzip

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_close, floats, parse_model, run_compiled

import emx_cgen
from emx_cgen import CompileError
from emx_cgen.errors import InvalidModelError, UnsupportedError

ADD = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"
W = floats(4)


def add_model():
    return parse_model(ADD, weights={"w": W})


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html><body>Sign in</body></html>", "HTML"),
        (b"\x1c\0\0\0TFL3\x14\0\x20\0", "TFLite"),
        (b"PK\x03\x04\0\0archive/data.pkl", "zip archive"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (onnx.printer.to_text(add_model()).encode(), "as text"),
        (numpy_helper.from_array(W).SerializeToString(), "not an ONNX model"),
        (add_model().SerializeToString().replace(b"Add", b"A\xffd"), "not UTF-8|not an ONNX model"),
    ],
)
def test_other_files_are_named(tmp_path, content, complaint):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InvalidModelError, match=complaint):
        emx_cgen.compile(tmp_path / "m.onnx")


def test_paths_that_are_no_file(tmp_path):
    for path, complaint in ((tmp_path, "a folder"), (tmp_path / "none.onnx", "No such file")):
        with pytest.raises(InvalidModelError, match=complaint):
            emx_cgen.compile(path)


def test_every_truncation_is_refused():
    content = add_model().SerializeToString()
    for length in range(len(content)):
        with pytest.raises(InvalidModelError):
            emx_cgen.compile(content[:length])


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("[after] y = Neg(b) [in] a = Add(x, b) [in] b = Neg(a)", "cycle: node 'in'"),
        ("y = Add(x, ghost)", "'ghost', which nothing defines"),
        ("z = Neg(x)", "nothing defines the output 'y'"),
        ("y = Neg(x) y = Abs(x)", "'y' is written twice"),
        ("x = Constant<value_float = 1.0>() y = Neg(x)", "'x' is defined twice"),
        ("y = Softmax<axis = 1.5>(x)", "'axis' must be of type INT"),
        ("y = Softmax<axis = 4>(x)", "axis"),
        ("y = Relu<slope = 1>(x)", "no attribute 'slope'"),
        ("y = Cast(x)", "'to' is missing"),
        ("y = Add(x)", "1 inputs"),
        ("i = Constant<value_int = 1>() y = Add(x, i)", "one type"),
        ("i = Constant<value_ints = [0, 4]>() y = Gather(x, i)", "range"),
        ("i = Constant<value_ints = [-5]>() y = GatherElements(x, i)", "range"),
        ("y = acme.Thing(x)", "no opset of the domain 'acme'"),
        ("y = Thing(x)", "no operator Thing"),
        ("s = Constant<value_ints = [1000000, 1000000]>() y = ConstantOfShape(s)", "past the limit"),
        (
            "s = Constant<value_ints = [400000000, 4]>() t = Expand(x, s) u = Softmax<axis = 0>(t) y = Softmax(u)",
            "past the limit",
        ),
    ],
)
def test_broken_graphs(body, complaint):
    with pytest.raises(CompileError, match=complaint):
        emx_cgen.compile(parse_model(f"g (float[4] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("tensor", "complaint"),
    [
        (TensorProto(dims=[4], data_type=TensorProto.FLOAT, raw_data=bytes(12)), "holds 12 bytes"),
        (TensorProto(dims=[4], data_type=TensorProto.FLOAT, raw_data=bytes(20)), "holds 20 bytes"),
        (TensorProto(dims=[4], data_type=TensorProto.FLOAT, float_data=[1]), "holds 1 values"),
        (TensorProto(dims=[4], data_type=TensorProto.INT4, raw_data=bytes(1)), "holds 1 bytes"),
        (TensorProto(dims=[4], data_type=TensorProto.INT4, int32_data=[1]), "holds 1 values"),
        (TensorProto(dims=[1], data_type=TensorProto.STRING, string_data=[b"\xff"]), "cannot be read"),
        (TensorProto(dims=[-1], data_type=TensorProto.FLOAT, raw_data=bytes(16)), "negative"),
        (TensorProto(dims=[2**33], data_type=TensorProto.FLOAT), "past the limit"),
        (TensorProto(dims=[4], data_type=99), "element type"),
    ],
)
def test_broken_initializers(tensor, complaint):
    model = parse_model(ADD)
    tensor.name = "w"
    model.graph.initializer.append(tensor)
    with pytest.raises(CompileError, match=f"tensor 'w'.*{complaint}"):
        emx_cgen.compile(model)


def test_an_operator_used_before_its_first_opset_is_still_checked():
    with pytest.raises(InvalidModelError, match="one type"):
        emx_cgen.compile(parse_model("g (float[4] x, int32[4] i) => (y) { y = GreaterOrEqual(x, i) }", opset=7))


def test_a_huge_sparse_initializer_is_not_allocated():
    model = parse_model(ADD)
    parts = numpy_helper.from_array(W[:1], "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [40000, 40000]))
    with pytest.raises(UnsupportedError, match="past the limit"):
        emx_cgen.compile(model)


def save_external(folder, **entries):
    model = add_model()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_checked(tmp_path):
    home, outside = tmp_path / "home", tmp_path / "outside"
    outside.write_bytes(W.tobytes())
    home.mkdir()
    (home / "data").write_bytes(W.tobytes())
    (home / "link").symlink_to(outside)
    for entries, complaint in [
        ({"location": "absent"}, "is missing"),
        ({"location": "data", "offset": 4}, "too short"),
        ({"location": "data", "length": 12}, "takes 16 bytes"),
        ({"location": "data", "offset": "-1"}, "offset '-1'"),
        ({"location": "data", "offset": "many"}, "offset 'many'"),
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": outside}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({}, "names no file"),
    ]:
        with pytest.raises(InvalidModelError, match=complaint):
            emx_cgen.compile(save_external(home, **entries))
    with pytest.raises(InvalidModelError, match="by its path"):
        emx_cgen.compile(save_external(home, location="data").read_bytes())


def test_external_data_may_be_in_a_subfolder_or_a_download_cache(tmp_path):
    path = save_external(tmp_path / "blobs", location="parts/data", offset=3)
    (tmp_path / "blobs/parts").mkdir()
    (tmp_path / "blobs/parts/data").write_bytes(b"abc" + W.tobytes() + b"more")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "parts"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    for model in (path, tmp_path / "snapshot/m.onnx"):
        assert_close(run_compiled(model, [W]), [2 * W])
    shapeless = onnx.load(path, load_external_data=False)
    shapeless.graph.input[0].type.tensor_type.ClearField("shape")  # so it is compiled anew once the input is known
    path.write_bytes(shapeless.SerializeToString())
    assert_close(run_compiled(tmp_path / "snapshot/m.onnx", [W]), [2 * W])


@pytest.mark.parametrize("raw", [False, True])
def test_initializers_of_every_storage_form(raw):
    kinds = [bool, np.int8, np.uint32, np.int64, np.float16, np.float64, ml_dtypes.bfloat16, ml_dtypes.int4]
    kinds += [ml_dtypes.uint2, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn]
    want = [np.array([1, 0, 3, 2, 1]).astype(kind) for kind in kinds]
    model = parse_model(f"g () => ({', '.join(f'w{n}' for n in range(len(want)))}) {{ }}")
    for n, value in enumerate(want):
        tensor = numpy_helper.from_array(value, f"w{n}")
        model.graph.initializer.append(tensor if raw else helper.make_tensor(f"w{n}", tensor.data_type, [5], value))
    assert_close(run_compiled(model, []), want, 0, 0)


def test_ir_versions():
    model, sources = add_model(), set()
    for model.ir_version in range(3, 15):
        sources.add(emx_cgen.compile(model).program.code)
    assert len(sources) == 1
    model.ir_version = 15
    with pytest.raises(UnsupportedError, match="IR version 15"):
        emx_cgen.compile(model)


def with_functions(bodies):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = " ".join(f"{header} F{n} (a) => (b) {{ {body} }}" for n, body in enumerate(bodies))
    model = parse_model(f"g (float[4] x) => (y) {{ y = local.F0(x) }} {functions}")
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def test_functions_that_recurse_or_explode_are_refused_at_once():
    with pytest.raises(UnsupportedError, match="recurse"):
        emx_cgen.compile(with_functions(["b = local.F1(a)", "b = local.F0(a)"]))
    doubling = [f"t = local.F{n + 1}(a) b = local.F{n + 1}(t)" for n in range(20)]
    with pytest.raises(UnsupportedError, match="3,145,727 nodes"):
        emx_cgen.compile(with_functions([*doubling, "b = Neg(a)"]))


def test_deep_nesting_is_refused():
    def nested(depth):
        body = "r0 = Neg(x)"
        for n in range(depth):
            other = "else_branch = e () => (o) { o = Abs(x) }"
            body = f"r{n + 1} = If(c) <then_branch = t () => (r{n}) {{ {body} }}, {other}>"
        return parse_model(f"g (float[4] x, bool c) => (r{depth}) {{ {body} }}")

    assert_close(run_compiled(nested(24), [W, np.array(True)]), [-W])
    with pytest.raises(UnsupportedError, match="limit of 24"):
        emx_cgen.compile(nested(25))


def test_a_declared_output_that_is_wrong_gets_a_warning():
    for declared in ("int32[4]", "float[5]", "float[4, 1]"):
        (warning,) = emx_cgen.compile(parse_model(f"g (float[4] x) => ({declared} y) {{ y = Neg(x) }}")).report.warnings
        assert "'y' is float32[4]" in warning
