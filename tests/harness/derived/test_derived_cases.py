"""What the derived suite promises about its cases."""

import functools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest

from emx_cgen.comparing.compare import compare
from emx_cgen.comparing.engines import Reference
from emx_cgen.harness.derived import suite
from emx_cgen.harness.derived.bodies import expansions
from emx_cgen.harness.derived.operands import SHAPE_LIKE, is_shape_like
from emx_cgen.harness.derived.seeds import edge, plain
from emx_cgen.harness.derived.trials import Court, Dispute, Testimonies
from emx_cgen.harness.derived.versions import restamped
from emx_cgen.harness.derived.witnesses import BODY, ENGINES, REFERENCE, RUNTIME
from emx_cgen.harness.records.names import PATTERNS, cells_named_by
from emx_cgen.harness.suites.cells import all_cells, live_schemas, operator_name
from emx_cgen.harness.suites.describe import cell_names_of

# What no case that judges sets, because the witnesses disagree on it or the specification leaves the result open.
UNSET = {
    "Bernoulli": {"dtype", "seed"},
    "CastLike": {"down", "nearest"},
    "LSTM": {"input_forget"},
    "ai.onnx.ml.CastMap": {"cast_to", "map_form", "max_map"},
    "ai.onnx.ml.DictVectorizer": {"int64_vocabulary", "string_vocabulary"},
    "ai.onnx.ml.SVMClassifier": {"prob_a", "prob_b", "PROBIT"},
    "ai.onnx.ml.SVMRegressor": {"LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"},
    "ai.onnx.preview.training.Gradient": {"xs", "y", "zs"},
    **{f"ai.onnx.ml.Linear{kind}": {"PROBIT"} for kind in ("Classifier", "Regressor")},
    **{f"ai.onnx.ml.TreeEnsemble{kind}": {"PROBIT"} for kind in ("Classifier", "Regressor")},
}
# A description names the values of an enumerated attribute only in prose, so these are looked for in it.
CHOICES = """NOTSET VALID SAME_UPPER SAME_LOWER LEFT RIGHT DCR CRD forward reverse bidirectional none sum mean add
    mul max
    min avg tanh silu swish nearest linear cubic zeros border reflection constant reflect edge wrap circular up down
    half_pixel half_pixel_symmetric pytorch_half_pixel output_half_pixel align_corners asymmetric tf_crop_and_resize
    tf_half_pixel_for_nn round_prefer_floor round_prefer_ceil floor ceil stretch not_larger not_smaller RGB BGR
    Grayscale gated delta gated_delta LOWER UPPER NONE TF IDF TFIDF SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT MAX MIN SUM
    AVERAGE L1 L2 LINEAR POLY RBF SIGMOID nesterov standard"""
PROSE = {  # where those are ordinary words, by attribute or operator
    "auto_pad": {"mean", "ceil"},
    "nearest_mode": {"nearest", "up", "down"},
    "keep_aspect_ratio_policy": {"nearest", "up"},
    "TensorScatter": {"wrap"},
}


@functools.cache
def cases_of(operator):
    return [(case, *suite.load_derived(case.name)) for case in suite.derived_cases([operator])]


@pytest.fixture(scope="module")
def every_case():
    if onnx.__version__ != "1.24.0":
        pytest.skip("the gaps are listed for the recorded onnx")
    return suite.derived_cases(suite.operators())


def test_nine_cells_in_ten_are_judged_and_the_rest_have_a_reason(every_case):
    judged = {cell for case in every_case for cell in cells_named_by(case.name)}
    excused = {cell: why for name in live_schemas() for cell, why in suite.open_questions(name)["unjudged"].items()}
    cells = {f"{cell.operator}-{cell.version} {cell.type}" for cell in all_cells()}
    assert judged == cells - excused.keys()
    assert len(judged) >= 0.9 * len(cells)
    assert "no seed has been written for it" not in excused.values()


def test_no_engine_is_the_only_witness(every_case):
    heard = {node.name: set(node.witnesses) - {BODY} for case in every_case for node in case.parts or [case]}
    assert [name for name, witnesses in heard.items() if len(witnesses) < 2 and witnesses <= set(ENGINES)] == []


def test_cases_test_the_cells_that_they_name_with_every_attribute_choice_and_optional_input(every_case):
    gaps = {}
    for operator, schemas in live_schemas().items():
        values, presence = defaultdict(set), defaultdict(set)
        for case, model, _ in cases_of.__wrapped__(operator):
            assert cell_names_of(model) == cells_named_by(case.name)
            for node in model.graph.node:
                for attribute in node.attribute:
                    values[attribute.name].add(attribute.s.decode())
                for position in range(len(schemas[-1].inputs)):
                    presence[position].add(any(node.input[position : position + 1]))
        missing = {name for schema in schemas for name in schema.attributes} - values.keys()
        for name, attribute in schemas[-1].attributes.items():
            if attribute.type == schemas[-1].AttrType.STRING and values[name] and name not in ("equation", "pattern"):
                words = set(re.findall(r"\w+", attribute.description)) - PROSE.get(name, PROSE.get(operator, set()))
                missing |= words.intersection(CHOICES.split()) - values[name]
        for position, parameter in enumerate(schemas[-1].inputs):
            if parameter.option == schemas[-1].FormalParameterOption.Optional and len(presence[position]) < 2:
                missing.add(parameter.name)
        gaps[operator] = missing
    assert {operator: missing for operator, missing in gaps.items() if missing} == UNSET


@pytest.mark.parametrize("operator", ["MatMul", "Gemm", "Conv", "ConvTranspose", "ReduceSum", "ReduceMean"])
def test_a_tolerance_catches_one_dropped_term_in_any_node(operator):
    newest, tried = live_schemas()[operator][-1].since_version, set()
    for case, *_ in cases_of(operator):
        if not (match := re.fullmatch(rf"{operator}-{newest}-(b?float\d+)(-sizes\d*)?", case.name)):
            continue
        for node in case.parts or [case]:
            model, (data,) = suite.load_derived(node.name)
            (want,), wide = data.outputs, [value.astype(np.float64) for value in data.inputs]
            assert compare(Reference(model).run(wide)[0].astype(want.dtype), want, node.tolerance).passed
            wide[0].flat[-1] = 0
            assert not compare(Reference(model).run(wide)[0].astype(want.dtype), want, node.tolerance).passed, node.name
            tried.add(match[1])
    assert tried == {"float64", "float32", "float16", "bfloat16"}


def test_forms_have_constant_operands_and_named_dimensions():
    graphs = {case.name: model.graph for case, model, _ in cases_of("Conv")}
    assert not graphs["Conv-22-float32-constant"].input
    assert len(graphs["Conv-22-float32-weights"].input) == len(graphs["Conv-22-float32-weights"].node)
    assert all(dim.dim_param for dim in graphs["Conv-22-float32-dynamic"].input[0].type.tensor_type.shape.dim)


def test_every_pattern_is_a_valid_model_that_judges():
    source = (Path(suite.__file__).parent / "patterns.txt").read_text()
    written = {f"{PATTERNS}-{name}" for name in re.findall(r"^== (\w+)", source, re.MULTILINE)}
    assert {case.name.removesuffix("-dynamic") for case, *_ in cases_of(PATTERNS)} == written
    for _, model, _ in cases_of(PATTERNS):
        onnx.checker.check_model(model)


def test_an_input_becomes_the_attribute_that_an_older_version_has():
    old = {schema.since_version: schema for schema in live_schemas()["Unsqueeze"]}
    seed = restamped(plain("Unsqueeze", (2, 3), [-1, 0]), old[11])
    assert (len(seed.inputs), seed.attributes) == (1, {"axes": [-1, 0]})
    assert restamped(plain("Unsqueeze", (2, 3), [-1, 0]), old[1]) is None  # it had no negative axes yet


class ScriptedEngines:
    def __init__(self, answers):
        self.answers = answers

    def ask(self, engine, model, feeds):
        witness = BODY if len(model.graph.node) > 1 else engine
        return [np.array(self.answers[witness], feeds[0].dtype)] if witness in self.answers else None


def hear(seed, data_type, answers):
    return Court(ScriptedEngines(answers)).hear(seed, seed.schema, data_type)


def test_witnesses_must_be_two_and_agree():
    seed = plain("Softsign", [1.0, 3.0])
    found = hear(seed, "float16", {REFERENCE: [0.5, 0.75], RUNTIME: [0.5, 0.75]})
    assert isinstance(found, Testimonies) and found.outputs[0].dtype == np.float16
    assert hear(seed, "float16", {REFERENCE: [0.5, 0.75]}) == "fewer than two witnesses can compute it"
    dispute = hear(seed, "float16", {REFERENCE: [0.5, 0.75], RUNTIME: [0.5, 0.7501]})
    assert isinstance(dispute, Dispute) and "is 0.7501, and 0.75 for" in dispute.testimony[RUNTIME]


def test_witnesses_that_agree_on_an_undefined_value_judge_nothing():
    wrapped = {REFERENCE: [-56], RUNTIME: [-56]}
    assert "states no wrapping" in hear(edge("Add", np.int8([100]), np.int8([100])), "int8", wrapped)


def test_a_function_body_can_object_but_is_never_the_second_witness():
    seed, right = plain("Softsign", [1.0, 3.0]), [0.5, 0.75]
    assert BODY in hear(seed, "float32", dict.fromkeys((REFERENCE, RUNTIME, BODY), right)).witnesses
    assert hear(seed, "float32", {REFERENCE: right, BODY: right}) == "fewer than two witnesses can compute it"
    dispute = hear(seed, "float32", {REFERENCE: right, RUNTIME: right, BODY: [0.5, 0.7501]})
    assert isinstance(dispute, Dispute) and "is 0.7501" in dispute.testimony[BODY]


def test_float64_is_held_only_to_the_precision_of_the_function_body():
    seed, right = plain("Softsign", [2.0]), [2 / 3]
    engines = {REFERENCE: right, RUNTIME: right}
    assert hear(seed, "float64", {**engines, BODY: right}).tolerance.rtol < 1e-14
    assert 1e-7 < hear(seed, "float64", {**engines, BODY: np.float32(right)}).tolerance.rtol < 1e-5


@pytest.mark.parametrize("operator", ["HannWindow", "HammingWindow", "BlackmanWindow", "ReduceL2", "Softplus"])
def test_a_backend_that_expands_function_bodies_passes(every_case, operator):
    tried = 0
    for case in suite.derived_cases([operator]):
        schema = onnx.defs.get_schema(operator, int(case.name.split("-")[1]))
        for node in (case.parts or [case]) if re.search("-float(32|64)", case.name) else ():
            model, (data,) = suite.load_derived(node.name)
            for body in expansions(model, schema):
                assert operator not in {inner.op_type for inner in body.graph.node}
                assert compare(list(Reference(body).run(data.inputs)), data.outputs, node.tolerance).passed, node.name
                tried += 1
    assert tried


def test_every_operator_with_a_function_body_has_it_as_a_witness(every_case):
    heard = {suite.operator_of(case.name) for case in every_case if BODY in case.witnesses}
    schemas = [schema for versions in live_schemas().values() for schema in versions]
    with_body = {operator_name(s) for s in schemas if s.function_opset_versions or s.has_context_dependent_function}
    assert heard == with_body & {suite.operator_of(case.name) for case in every_case}


def pow_by_logarithms(x, y):
    """NaN wherever an operand is, and for 0 ** 0."""
    return np.where(np.isnan(x) | np.isnan(y) | ((x == 0) & (y == 0)), np.nan, x.astype(np.float64) ** y)


def pad_as_in_the_example(x, paddings, mode=b"constant", value=0):
    how = {"constant_values": value} if mode == b"constant" else {}
    return np.pad(x, np.reshape(paddings, (-1, 2)), mode.decode(), **how)


@pytest.mark.parametrize(
    ("prefix", "reading"),
    [
        ("Ceil-13-float32", lambda x: np.where(np.ceil(x) == x, x, np.ceil(x) + 0.0)),
        ("Round-22-float32", lambda x: np.where(np.rint(x) == x, x, np.rint(x) + 0.0)),
        ("Abs-13-float32", lambda x: np.where(x < 0, -x, x)),
        ("Pow-15-float32", pow_by_logarithms),
        ("Pad-1-float32", pad_as_in_the_example),
    ],
)
def test_another_fair_reading_of_the_text_passes(prefix, reading):
    cases = [case for case in suite.derived_cases([suite.operator_of(prefix)]) if case.name.startswith(prefix)]
    assert cases
    for node in (node for case in cases for node in case.parts or [case]):
        model, (data,) = suite.load_derived(node.name)
        operands = [*data.inputs, *map(onnx.numpy_helper.to_array, model.graph.initializer)]
        attributes = {given.name: onnx.helper.get_attribute_value(given) for given in model.graph.node[0].attribute}
        with np.errstate(all="ignore"):
            got = np.asarray(reading(*operands, **attributes), np.float32)
        assert compare(got, data.outputs[0], node.tolerance).passed, node.name


def test_shape_like_operands_are_constant_except_in_the_run_time_cases(every_case):
    for operator in SHAPE_LIKE:
        seen = set()
        for case, model, _ in cases_of.__wrapped__(operator):
            schema, fed = (
                onnx.defs.get_schema(operator, int(case.name.split("-")[1])),
                {i.name for i in model.graph.input},
            )
            for node in model.graph.node:
                feeds = any(name in fed and is_shape_like(schema, at) for at, name in enumerate(node.input))
                assert feeds == suite.feeds_shapes(case.name, operator), case.name
                seen.add(feeds)
        assert seen == {False, True}, operator
    assert suite.feeds_shapes("test_reshape_one_dim", "Reshape")
    assert not suite.feeds_shapes("test_split_equal_parts_1d_opset13", "Split")
