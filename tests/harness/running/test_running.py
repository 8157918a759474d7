"""What a run works out about its cases: slices, fingerprints, stamps and reasons."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness_support import identity_model, passing
from onnx import TensorProto, helper

from emx_cgen.comparing.case_folders import DataSet
from emx_cgen.comparing.engines import OnnxRuntime, Reference
from emx_cgen.harness.backends.loading import load_backend
from emx_cgen.harness.backends.reasons import clean_reason
from emx_cgen.harness.derived.suite import case_named, derived_cases
from emx_cgen.harness.records import store
from emx_cgen.harness.records.expectations import Subject
from emx_cgen.harness.records.selection import slice_of
from emx_cgen.harness.records.verdicts import case_differs
from emx_cgen.harness.running.execute import Executor, open_case
from emx_cgen.harness.suites.fingerprint import digest_of, fingerprint
from emx_cgen.harness.suites.official import official_cases
from emx_cgen.harness.suites.stamping import stamped
from emx_cgen.protos import fed_inputs, given_names, names_read


def outcomes(executor, *names):
    return {case.name: executor.run(case).result.entry for case in official_cases() if case.name in names}


@pytest.mark.parametrize("part", [(1, 32), (7, 1000)])
def test_a_slice_runs_every_operator_that_a_target_passes(part):
    expectations = store.load(Path(__file__).parents[3] / "expectations")
    entries = expectations.expected(Subject("emx_cgen.backend", "cortex-m4"))
    chosen = slice_of({name: entry.group for name, entry in entries.items()}, entries, part)

    def operators(names):
        real = [(name, entries[name]) for name in names if entries[name].status == "pass" and "_expanded" not in name]
        return {(entry.suite, entry.group) for _, entry in real if entry.suite in ("node", "derived")}

    assert {("node", "Conv"), ("node", "MatMul"), ("node", "QLinearConv")} <= operators(chosen) == operators(entries)
    assert any("SequenceAt" in entries[name].ops for name in chosen)  # it has no node case
    assert len(chosen) < len(entries) / 6


def test_the_slices_together_hold_every_case():
    groups = {f"case{n}": "derived/Abs" for n in range(100)}
    assert set().union(*(slice_of(groups, {}, (k, 5)) for k in range(1, 6))) == groups.keys()


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 60, 100_000])
def test_a_fingerprint_ignores_last_bits_and_nothing_else(dtype, size):
    def entry(value, model=None, exact=False):
        return passing(fingerprint=fingerprint(model or identity_model(), [DataSet([data], [value])], exact))

    random = np.random.default_rng(size)
    data = random.uniform(1, 100, size).astype(dtype)
    wobbled = np.nextafter(data, random.choice([-np.inf, np.inf], size).astype(dtype))
    assert not case_differs(entry(data), entry(wobbled))
    assert not case_differs(entry(data), entry(data, identity_model("another name")))
    assert case_differs(entry(data, exact=True), entry(wobbled, exact=True))
    other_model = identity_model()
    other_model.graph.node[0].op_type = "Abs"
    assert case_differs(entry(data), entry(data, other_model))
    for other in data * dtype(1.5), data.reshape(1, -1), data.astype(np.int32), np.append(data[1:], dtype("nan")):
        assert case_differs(entry(data), entry(other))


def model_of(operator, opset, *shapes, dtype=TensorProto.FLOAT, **attributes):
    *inputs, output = (helper.make_tensor_value_info(f"v{n}", dtype, shape) for n, shape in enumerate(shapes))
    node = helper.make_node(operator, [value.name for value in inputs], [output.name], **attributes)
    graph = helper.make_graph([node], "g", inputs, [output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


@pytest.mark.parametrize(
    ("model", "opset", "is_stamped"),
    [
        (model_of("Abs", 21, [3], [3]), 13, True),
        (model_of("Abs", 13, [3], [3]), 13, False),
        (model_of("Sin", 22, [3], [3]), 21, True),
        (model_of("Sin", 22, [3], [3], dtype=TensorProto.BFLOAT16), 21, False),  # a type that it gained
        (model_of("Gelu", 20, [3], [3]), 19, False),  # an operator that is new
        (model_of("Softmax", 13, [2, 3, 4], [2, 3, 4], axis=1), 12, False),  # the older one flattens
        (model_of("Softmax", 13, [2, 3, 4], [2, 3, 4]), 12, False),  # another default
        (model_of("MaxPool", 22, [1, 1, 4], [1, 1, 3], kernel_shape=[2]), 21, True),
        (model_of("Mod", 28, [3], [3], [3]), 27, False),  # floats, whose remainder now follows the divisor
        (model_of("Hardmax", 13, [2, 3, 4], [2, 3, 4], axis=1), 12, False),
        (model_of("GridSample", 20, [1, 1, 2, 2], [1, 2, 2, 2], [1, 1, 2, 2], mode="cubic"), 19, False),  # renamed
        (model_of("Gemm", 29, [2, 3], [3, 4], [2, 4]), 28, True),
        (model_of("Gemm", 29, [5, 2, 3], [3, 4], [5, 2, 4]), 28, False),  # a rank that it gained
    ],
)
def test_a_model_is_stamped_only_where_it_means_the_same(model, opset, is_stamped):
    if model.opset_import[0].version > onnx.defs.onnx_opset_version():
        pytest.skip("this onnx is older than the model")
    before = model.SerializeToString()
    result = stamped(model, opset)
    assert (result is not None) == is_stamped and model.SerializeToString() == before
    assert result is None or (result.opset_import[0].version, result.graph) == (opset, model.graph)


def test_a_stamped_case_is_recorded_as_what_ran():
    (plain,), (older,) = (outcomes(Executor(OnnxRuntime, {}, max_opset=n), "test_sin").values() for n in (None, 21))
    assert (plain.stamped, plain.cells) == (None, ("Sin-22 float32",))
    assert older == replace(plain, stamped=21, cells=("Sin-7 float32",))


def test_an_error_of_onnxruntime_keeps_its_cause():
    model = model_of("Reshape", 13, ["n"], [1], ["m"], dtype=TensorProto.INT64)
    model.ir_version = 8
    with pytest.raises(RuntimeError, match=r"^Reshape node: The input tensor cannot be reshaped"):
        OnnxRuntime(model).run([np.int64([1, 2, 3]), np.int64([2])])


def test_openvino_handles_narrow_types_and_names_what_it_lacks():
    pytest.importorskip("openvino")
    names = "test_abs", "test_cast_FLOAT_to_BFLOAT16", "test_cast_INT4_to_FLOAT", "test_det_2d"
    entries = outcomes(Executor(load_backend("openvino"), {}), *names)
    assert [entries[name].status for name in names] == ["pass", "pass", "pass", "unsupported"]
    assert entries["test_det_2d"].reason.endswith("No conversion rule found for operations: Det-22")


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (
            "Exception from src/a/c.cpp:105:\nCheck 'false' failed at src/b/r.cpp:150:\nIt failed.\n-- No Det-22",
            "It failed. -- No Det-22",
        ),
        ("Check 'rank == 2' failed at src/op.cpp:7: rank is 3", "Check 'rank == 2' failed: rank is 3"),
        ("Sorry" + ", sorry" * 60 + "\nno Scatter", "Sorry" + ", sorry" * 60 + " no Scatter"),
        (
            "Translating node 3\n\nCaused by:\n    0: in Pad\n    1: no mode wrap\n\nStack backtrace:\n"
            + "   0: anyhow::error::from\n             at ./src/lib.rs:4:5\n" * 60,
            "Translating node 3 Caused by: 0: in Pad 1: no mode wrap",
        ),
        (
            "thread 'main' (4711) panicked at src/lib.rs:4:5:\nindex 3 of 2\nstack backtrace:\n"
            + "  10: core::panicking::panic_fmt\n" * 60
            + "note: Some details are omitted, run with `RUST_BACKTRACE=full` for a verbose backtrace.",
            "index 3 of 2",
        ),
        ("ERROR: heap overflow\n" + "    #0 0x55d0 in run model.c:3\n" * 60, "ERROR: heap overflow"),
        ("Error: no kernel\n    at async run (file:///a/b.mjs:3:9)\n    at node:internal/x:1:2", "Error: no kernel"),
        ("model.cc:181 bad axis", "bad axis"),
        ("thread 'main' panicked at src/lib.rs:4:5:\nno such operator", "no such operator"),
        ('Traceback (most recent call last):\n  File "x.py", line 1\n    f()\nKeyError: 3', "KeyError: 3"),
        ("2031-01-02 03:04:05.678 worker (pid=4711) died after 1.25 s", "TIME worker (pid=N) died after TIME"),
        ("==123==ERROR: overflow in process 99", "==N==ERROR: overflow in process N"),
        ("Resize-13 lacks int8[1, 3] and axis 100", "Resize-13 lacks int8[1, 3] and axis 100"),
        ("Failed:\n" + "x" * 9000 + " the cause", "Failed: " + "x" * 492 + "…" + "x" * 489 + " the cause"),
    ],
)
def test_reasons_keep_the_cause_and_lose_what_varies(message, reason):
    assert clean_reason(message) == reason == clean_reason(reason)


@pytest.mark.parametrize("operator", ["If", "Loop", "Split", "Pad", "OptionalGetElement"])
def test_some_nodes_of_a_case_run_together_without_the_others(operator):
    cases = [case for case in derived_cases([operator]) if len(case.parts) > 1][:4]
    assert cases
    for case in cases:
        parts = case.parts[1:]
        _, model, (data,) = open_case(replace(case, parts=parts), None)
        alone = [open_case(part, None) for part in parts]
        assert len(model.graph.node) == len(parts) and len(fed_inputs(model)) == len(data.inputs)
        assert {name for node in model.graph.node for name in names_read(node)} == given_names(model.graph)
        assert digest_of(data.inputs) == digest_of([value for *_, (own,) in alone for value in own.inputs])
        assert digest_of(data.outputs) == digest_of([value for *_, (own,) in alone for value in own.outputs])


def test_an_output_is_held_to_the_tolerance_of_its_own_node():
    class Inexact(Reference):
        def run(self, inputs):
            return [output * np.float32(1.01) for output in super().run(inputs)]

    case = case_named("LeakyRelu-16-float32-attributes")
    loose = replace(case.tolerance, rtol=0.1)
    parts = tuple(replace(part, tolerance=loose) for part in case.parts)
    results = [
        Executor(Inexact, {}).run(replace(case, tolerance=loose, parts=own)).result.entry.status
        for own in (parts, (*parts[:-1], case.parts[-1]))
    ]
    assert results == ["pass", "fail"]
