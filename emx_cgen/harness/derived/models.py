"""A seed as a model of one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from emx_cgen.harness.derived.elements import CODES, name_of
from emx_cgen.harness.derived.operands import is_shape_like
from emx_cgen.harness.derived.seeds import Maybe, Seed
from emx_cgen.harness.records.names import RUN_TIME
from emx_cgen.harness.suites.cells import live_schemas
from emx_cgen.protos import all_nodes

# How the operands arrive. USUAL has the shape-like ones constant, and RUN_TIME none. With WEIGHTS and DYNAMIC, all
# but the first are constants.
USUAL, CONSTANT, WEIGHTS, DYNAMIC = "", "constant", "weights", "dynamic"
_USUAL_OPSET = 13
_PREVIEW_OPSET = 26  # the opset that their function bodies and subgraphs are written for


def opset_for(seed: Seed) -> int:
    """Among the opsets that have the seed's version, the nearest to one that most backends read."""
    version = seed.schema.since_version
    if seed.schema.domain:
        return version
    later = [schema.since_version for schema in live_schemas()[seed.operator] if schema.since_version > version]
    if seed.name in ("Upsample", "Scatter"):  # by 11, both were deprecated
        later.append(10)
    return max(version, min([*later, _USUAL_OPSET + 1]) - 1)


def declared_type(value: Any, fallback: str, is_open: bool = False) -> onnx.TypeProto:
    """`fallback` is the element type of a container that is empty. `is_open` leaves the extents unstated."""
    if isinstance(value, Maybe):
        return helper.make_optional_type_proto(declared_type(value.value, fallback, is_open))
    if isinstance(value, dict):
        key, item = next(iter(value.items()))
        keys = CODES["string" if isinstance(key, str) else "int64"]
        return helper.make_map_type_proto(keys, declared_type(np.asarray(item), fallback))
    if isinstance(value, list):
        if value and isinstance(value[0], dict):
            return helper.make_sequence_type_proto(declared_type(value[0], fallback))
        name = name_of(value[0]) if value else fallback
        shapes = {item.shape for item in value}
        shape = [e[0] if len(set(e)) == 1 and not is_open else None for e in zip(*shapes)] if value else None
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(CODES[name], shape))
    if value is None:
        return helper.make_tensor_type_proto(CODES[fallback], [2])
    return helper.make_tensor_type_proto(CODES[name_of(value)], [None] * value.ndim if is_open else value.shape)


def _attribute(schema: OpSchema, name: str, value: Any) -> onnx.AttributeProto:
    kind: Any = schema.attributes[name].type
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value) if kind == OpSchema.AttrType.TENSOR else value.ravel().tolist()
    if kind == OpSchema.AttrType.FLOAT:
        value = float(value)
    return helper.make_attribute(name, value, attr_type=getattr(onnx.AttributeProto, kind.name))


def _varies(value: Any) -> bool:
    """Whether its extents may be dynamic. The length of a list of integers often decides a rank."""
    return isinstance(value, np.ndarray) and value.size > 1 and not (value.dtype == np.int64 and value.ndim == 1)


def _capture(node: onnx.NodeProto) -> None:
    """An If seed's inputs after the condition are what its branches read as captured_1 and so on."""
    names = {f"captured_{position}": name for position, name in enumerate(node.input)}
    del node.input[1:]
    for inner in all_nodes([node]):
        inner.input[:] = [names.get(name, name) for name in inner.input]


def constant_positions(seed: Seed, form: str) -> set[int]:
    tensors = {position for position, value in enumerate(seed.inputs) if isinstance(value, np.ndarray)}
    if form in (CONSTANT, RUN_TIME):
        return tensors if form == CONSTANT else set()
    return {at for at in tensors if is_shape_like(seed.schema, at) or (form != USUAL and at > 0)}


def build(
    seed: Seed, data_type: str, results: Sequence[Any] = (), form: str = RUN_TIME
) -> tuple[onnx.ModelProto, list[Any]]:
    """The model and what to feed it. Without `results`, its outputs have no declared types."""
    graph, feeds, schema = onnx.GraphProto(name="derived"), [], seed.schema
    node, constants = graph.node.add(op_type=seed.name, domain=schema.domain), constant_positions(seed, form)
    node.attribute.extend(_attribute(schema, name, seed.attributes[name]) for name in sorted(seed.attributes))
    for position, value in enumerate(seed.inputs):
        node.input.append(name := "" if value is None else f"x0_{position}")
        if position in constants:
            graph.initializer.append(numpy_helper.from_array(value, name))
        elif value is not None:
            info = graph.input.add(name=name, type=declared_type(value, data_type))
            feeds.append(value.value if isinstance(value, Maybe) else value)
            for axis, dim in enumerate(info.type.tensor_type.shape.dim if form == DYNAMIC else ()):
                if _varies(value):
                    dim.dim_param = f"d0_{axis}"
    while node.input and not node.input[-1]:
        node.input.pop()
    if seed.name == "If":
        _capture(node)
    values = iter(results)
    for position, letter in enumerate(seed.outputs):
        node.output.append(name := "" if letter == "-" else f"y0_{position}")
        if name and results:
            value = Maybe(next(values)) if letter == "?" else next(values)
            graph.output.add(name=name, type=declared_type(value, data_type, form == DYNAMIC))
        elif name:
            graph.output.add(name=name)
    opsets = {
        "": _PREVIEW_OPSET if schema.domain == "ai.onnx.preview" else _USUAL_OPSET,
        schema.domain: opset_for(seed),
    }
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    # Before IR version 4, a constant had to be listed as an input too.
    ir_version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version), feeds
