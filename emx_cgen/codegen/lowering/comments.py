"""What the comments of the C say about a node."""

from __future__ import annotations

import re

from emx_cgen.ir.expr import as_expr, describe
from emx_cgen.ir.extents import typical
from emx_cgen.ir.graph import Map, Node
from emx_cgen.ir.index import row_major_strides
from emx_cgen.ir.tensor import Tensor, format_shape

_MOST_LISTED = 12
_NAME_ENDS = 32
_PRODUCTS = re.compile("Conv|MatMul|Gemm|Einsum|Attention")
UNREMARKABLE = frozenset({"Reshape", "Transpose", "Identity", "Squeeze", "Unsqueeze", "Flatten", "DequantizeLinear"})


def describe_node(node: Node, is_anonymous: bool = False) -> str:
    """Lists the ONNX nodes that a node came from. Their names change from one export to the next."""
    names = [o.op_type if is_anonymous else f'{o.op_type} "{_shortened(o.name)}"' for o in node.origins]
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    staging = "An operand for " if isinstance(node, Map) and node.is_staging else ""
    return staging + ", ".join(names[:_MOST_LISTED]) + more or "Copy"


def main_operator(node: Node) -> str:
    """The operator that does most of the work: a product, or else the first that does more than move data."""
    operators = [origin.op_type for origin in node.origins]
    products = [name for name in operators if _PRODUCTS.search(name)]
    return next(iter(products or [name for name in operators if name not in UNREMARKABLE] or operators), "Copy")


def _shortened(name: str) -> str:
    """TensorFlow's exporter joins the names of all that it fused."""
    return name if len(name) <= 2 * _NAME_ENDS + 3 else f"{name[:_NAME_ENDS]}...{name[-_NAME_ENDS:]}"


def scale_lines(node: Node) -> list[str]:
    return [f"Quantised {scales}" for scales in node.scales[:_MOST_LISTED]]


def as_indexed(tensor: Tensor) -> str:
    """The tensor's shape with the axes in the order of memory, which is how the C indexes it."""
    order = list(tensor.order or range(tensor.rank))
    if tensor.alias:
        long = [axis for axis in order if tensor.shape[axis] != 1]
        by_stride = iter(sorted(long, key=lambda axis: -abs(typical(tensor.strides[axis]))))
        order = [next(by_stride) if axis in long else axis for axis in order]
    shape, strides = ([values[axis] for axis in order] for values in (tensor.shape, tensor.strides))
    text = f"{tensor.dtype}{format_shape(shape)}"
    if [axis for axis in order if tensor.shape[axis] != 1] != [a for a, n in enumerate(tensor.shape) if n != 1]:
        text += f", the axes {format_shape(order)} of {format_shape(tensor.shape)}"
    if any(extent != 1 and own != dense for extent, own, dense in zip(shape, strides, row_major_strides(shape))):
        text += f", with strides {format_shape(strides)}"
    start = as_expr(tensor.locate([0] * tensor.rank))
    return text if start == 0 else f"{text}, from element {describe(start)}"
