"""Which constants a retrained model may change. Under --updatable, the C reads those and never holds their values.

A constant that this misses makes two such models give different C, so that neither takes the other's weight file.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx

from emx_cgen.ir import INT32, Tensor
from emx_cgen.ir.build import learned
from emx_cgen.ir.deferring import values_of
from emx_cgen.ir.extents import typical

_SHORT = 32  # elements; arithmetic on shapes has no longer tensors
_MOST_COPIED = 4096  # elements
# The operands that are numbers of the architecture, although their types are those of weights.
_SETTINGS = {"Dropout": (1,), "OneHot": (1,), "Pow": (1,), "Range": (0, 1, 2), "Resize": (1, 2), "Upsample": (1,)}
_TAKE_INT32_WEIGHTS = ("Add", "DequantizeLinear", "QGemm", "QLinear", "QuantizeLinear")


def with_learned_constants(node: onnx.NodeProto, inputs: Sequence[Any]) -> list[Any]:
    """A node's operands, with the values of its weights, scales and zero points out of the reach of simplification."""
    if node.op_type != "DequantizeLinear" and all(x is None or _is_short_and_known(x) for x in inputs):
        return list(inputs)  # it may be arithmetic on shapes, and otherwise its result is treated where it is used
    settings = _SETTINGS.get(node.op_type, ())
    return [_learned(x) if n not in settings and _may_be_learned(x, node) else x for n, x in enumerate(inputs)]


def _is_short_and_known(x: Any) -> bool:
    if not isinstance(x, Tensor) or typical(x.size) > _SHORT:
        return False
    return x.is_constant or (x.items is not None and not any(item.reads for item in x.items))


def _may_be_learned(x: Any, node: onnx.NodeProto) -> bool:
    if not isinstance(x, Tensor) or not x.is_constant or x.size == 0:
        return False
    if x.dtype is INT32:
        return node.op_type.startswith(_TAKE_INT32_WEIGHTS)
    return x.dtype.is_float or (x.dtype.is_integer and x.dtype.bits <= 16)


def _learned(x: Tensor) -> Tensor:
    """Exporters store equal scalars and vectors once, and which are equal changes. So each reader gets its own."""
    size = typical(x.size)
    if not x.is_learned and (size <= _SHORT or (x.rank == 1 and size <= _MOST_COPIED)):
        return learned(values_of(x), x.dtype, x.name)
    x.is_learned = True
    return x
