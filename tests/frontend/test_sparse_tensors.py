import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import assert_close, floats, make_model, run_compiled

import emx_cgen
from emx_cgen.errors import InvalidModelError

X = floats(2, 3)
DENSE = np.float32([[0, 5, 0], [0, 0, 7]])


def model_adding(indices, as_attribute=False):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.asarray(indices)), [2, 3])
    constants = [helper.make_node("Constant", [], ["w"], sparse_value=sparse)] if as_attribute else []
    model = make_model([*constants, helper.make_node("Add", ["x", "w"], ["y"])], {"x": X})
    model.graph.sparse_initializer.extend([] if as_attribute else [sparse])
    return model


@pytest.mark.parametrize("as_attribute", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_flat_and_coordinate_indices(indices, as_attribute):
    assert_close(run_compiled(model_adding(indices, as_attribute), [X]), [X + DENSE])


@pytest.mark.parametrize(
    "indices",
    [[1, 6], [-1, 5], [1], [1.0, 5.0], [[0, 3], [1, 2]], [[1], [5]], [[[1]], [[5]]], [[[1], [2]], [[3], [5]]]],
    ids=str,
)
def test_indices_that_do_not_fit_are_refused(indices):
    with pytest.raises(InvalidModelError, match="do not fit"):
        emx_cgen.compile(model_adding(indices))
