"""A node replaced by the function body that the standard gives its operator."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper, inliner
from onnx.defs import OpSchema

from emx_cgen.protos import canonical_domain

_DOMAIN = "body"
_FIRST_IR_WITH_FUNCTIONS = 8


def expansions(model: onnx.ModelProto, schema: OpSchema) -> Iterator[onnx.ModelProto]:
    """Returns the function bodies' expansions for a model of one node whose operands are all inputs.

    A version may have a body for each of several opsets.
    """
    caller = onnx.ModelProto.FromString(model.SerializeToString())
    node = caller.graph.node[0]
    given = {attribute.name for attribute in node.attribute}
    defaults = (attribute.default_value for name, attribute in schema.attributes.items() if name not in given)
    node.attribute.extend(default for default in defaults if default.name)
    bodies = [body for body in map(onnx.FunctionProto.FromString, _bodies(caller.graph, schema)) if body.node]
    for body in bodies:
        node.domain = body.domain = _DOMAIN
        opsets = {canonical_domain(entry.domain): entry.version for entry in [*model.opset_import, *body.opset_import]}
        imports = [helper.make_opsetid(*entry) for entry in [*opsets.items(), (_DOMAIN, 1)]]
        ir_version = max(_FIRST_IR_WITH_FUNCTIONS, helper.find_min_ir_version_for(imports, ignore_unknown=True))
        called = helper.make_model(caller.graph, opset_imports=imports, ir_version=ir_version, functions=[body])
        inlined = inliner.inline_local_functions(called)
        del inlined.opset_import[len(opsets) :]
        yield inlined


def _bodies(graph: onnx.GraphProto, schema: Any) -> Iterator[bytes]:
    """A body is empty where onnx has none for such a node."""
    node, types = graph.node[0], {info.name: info.type for info in graph.input}
    for opset in schema.function_opset_versions:
        yield schema.get_function_with_opset_version(opset)
    for opset in schema.context_dependent_function_opset_versions:
        operands = [types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
        yield schema.get_context_dependent_function_with_opset_version(opset, node.SerializeToString(), operands)
