"""The layers' functions as C."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from emx_cgen.codegen.lowering.comments import UNREMARKABLE, as_indexed, describe_node, scale_lines
from emx_cgen.codegen.printing.expressions import Uses
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.printing.statements import INDENT, StatementPrinter, call_lines, comment_lines, function_text
from emx_cgen.ir.expr import Expr
from emx_cgen.ir.functions import Function
from emx_cgen.ir.graph import Check, Map, Node
from emx_cgen.ir.tensor import Tensor

_NAMED_OPERATORS = 3


@dataclass
class PrintedLayer:
    name: str
    parameters: list[str]
    body: list[str]
    parameter_names: dict[Tensor, str]  # by root
    # Lowering can erase a difference, as that between the shapes [4, 4] and [16]. Such functions are written once.
    functions: list[Function] = field(default_factory=list)

    def text(self, is_anonymous: bool) -> str:
        first, *others = (node for function in self.functions for node in function.layers)
        scales = scale_lines(first)
        if any(scale_lines(node) != scales for node in others):
            scales = ["Several layers share it. Each call states the scales and zero points of its own."]
        about = comment_lines("\n".join([*_summary(first, self.parameter_names, is_anonymous), *scales]))
        result = "int" if self.functions[0].may_fail else "void"
        head = call_lines(f"EMX_LAYER {result} {self.name}", self.parameters or ["void"], "")
        return function_text([*about, *head], self.body)


def print_layers(
    functions: Sequence[Function], namer: Namer, prefix: str, externs: dict[str, str], restrict: bool, uses: Uses
) -> list[PrintedLayer]:
    """`externs` holds the C name of each function of the user's."""
    printed: dict[tuple[str, ...], PrintedLayer] = {}
    for function in functions:
        uses.add("EMX_LAYER", *(buffer.dtype.c_type for buffer in function.buffers))
        own = Namer()
        names: dict[Expr | Tensor, str] = {scalar: own.fresh(scalar.name, "dim") for scalar in function.scalars}
        parameters = [f"ptrdiff_t {name}" for name in names.values()]
        for buffer in function.buffers:
            root, is_written = buffer.root, buffer in function.written
            names[buffer] = own.fresh(root.role or ("out" if is_written else "weights" if root.is_constant else "in"))
            qualifier = "restrict " * (restrict and root not in function.overlapping)
            parameters.append(f"{'const ' * (not is_written)}{buffer.dtype.c_type} *{qualifier}{names[buffer]}")
        lines = StatementPrinter(names, own, prefix, uses, externs).block(function.body)
        lines += [f"{INDENT}return {prefix}_OK;"] * function.may_fail
        if (key := (*parameters, *lines)) not in printed:
            name = namer.fresh(f"layer{len(printed) + 1}_{_purpose(function.layers[0])}")
            printed[key] = PrintedLayer(name, parameters, lines, {b.root: names[b] for b in function.buffers})
        printed[key].functions.append(function)
    return list(printed.values())


def _snake_case(text: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", text.replace("MatMul", "Matmul")).lower()


def _purpose(node: Node) -> str:
    operators = list(dict.fromkeys(origin.op_type for origin in node.origins))
    operators = [name for name in operators if name not in UNREMARKABLE] or operators
    name = "_".join(map(_snake_case, operators[:_NAMED_OPERATORS])) or "copy"
    if isinstance(node, Map) and node.is_staging:
        return f"{_snake_case(operators[0])}_operand" if operators else name
    return f"check_{name}" if isinstance(node, Check) else name


def _summary(node: Node, parameters: dict[Tensor, str], is_anonymous: bool) -> list[str]:
    nodes = describe_node(node, is_anonymous)
    if isinstance(node, Check):
        return [f"{nodes}: fails if {node.reason}"]
    position = {root: n for n, root in enumerate(parameters)}
    tensors = sorted((x for x in dict.fromkeys(node.tensors()) if x.root in position), key=lambda x: position[x.root])
    shapes = dict.fromkeys(f"{parameters[tensor.root]}: {as_indexed(tensor)}" for tensor in tensors)
    return [nodes, *([f"Kernel: {node.kernel}"] if node.kernel else []), *shapes]
