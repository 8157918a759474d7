"""Det overflows or vanishes only if its result does."""

import numpy as np
import pytest
from nn_support import case, results_of
from support import assert_close, floats


@pytest.mark.parametrize(("dtype", "large"), [(np.float32, 1e30), (np.float64, 1e300)])
def test_only_the_result_must_be_in_range(dtype, large):
    small = 1 / large
    diagonals = {
        (large, large, small, small): 1,
        (small, -small, large, large): -1,
        (large, large, large, 0): 0,
        (large, large, 1, -1): -np.inf,
        (small, small, 1, 1): 0,
        (small, small, np.inf, 1): np.inf,
        (large, np.nan, 1, 1): np.nan,
    }
    plain = floats(4, 4).astype(np.float64)
    scales = np.array([large, small, small, large])
    matrices = [*map(np.diag, diagonals), plain * scales, plain * scales[:, None]]
    want = [*diagonals.values(), *[np.linalg.det(plain)] * 2]
    assert_close(results_of(case("Det", np.array(matrices, dtype))), [np.array(want, dtype)], atol=0)


def test_many_ordinary_pivots():
    x = np.diag(np.float32([8] * 60 + [1 / 8] * 59))
    assert results_of(case("Det", x))[0] == 8
