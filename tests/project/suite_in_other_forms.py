"""The official cases in the forms that real models have: with constant operands, or with dynamic dimensions.

The suite itself feeds every operand at run time, in a fixed shape, so it leaves folding and symbolic extents untried.
This takes three times as long as the suite, so it runs only when named, as `tox -e forms` does.
"""

from copy import deepcopy

import numpy as np
import pytest
from onnx import numpy_helper

from emx_cgen import backend
from emx_cgen.harness.compare import compare
from emx_cgen.harness.official import load_case, official_cases
from emx_cgen.protos import fed_inputs

# The first operand that is made a constant, and whether the dimensions of the others are dynamic.
FORMS = {"constant": (0, False), "weights": (1, False), "dynamic": (1, True)}
CASES = [case for case in official_cases() if "bernoulli" not in case.name]  # their random stream is unspecified


def in_form(original, inputs, first_constant, is_dynamic):
    model = deepcopy(original)
    model.ir_version = max(model.ir_version, 4)
    feeds = []
    for position, (info, value) in enumerate(zip(fed_inputs(model), inputs)):
        is_tensor = info.type.HasField("tensor_type")
        if is_tensor and position >= first_constant:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
            model.graph.input.remove(info)
            continue
        feeds.append(value)
        is_list = is_tensor and value.dtype == np.int64 and value.ndim == 1  # the length of a shape decides a rank
        if is_dynamic and is_tensor and value.size > 1 and not is_list:
            for axis, dim in enumerate(info.type.tensor_type.shape.dim):
                dim.dim_param = f"d{position}_{axis}"
    return model, feeds


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_holds_in_another_form(case, form):
    original, (data, *_) = load_case(case)
    model, feeds = in_form(original, data.inputs, *FORMS[form])
    comparison = compare(list(backend.prepare(model, strict_warnings=True).run(feeds)), data.outputs, case.tolerance)
    assert comparison.passed, comparison.description
