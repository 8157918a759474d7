"""Between a caller's values and the plain arrays of a model's ports."""

from __future__ import annotations

from typing import Any

import numpy as np

from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.graph import Port


def port_arrays(port: Port, value: Any) -> list[Array]:
    return [np.asarray(value)]


def port_value(port: Port, arrays: list[Array]) -> Any:
    return arrays[0]
