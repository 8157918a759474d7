"""The runtimes that say what a model's outputs should be."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx

from emx_cgen.comparing.engines import OnnxRuntime, Reference
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.ordering import in_running_order
from emx_cgen.frontend.tensors import self_contained
from emx_cgen.protos import all_nodes, fed_inputs, given_names
from emx_cgen.verification.unsigned import with_unsigned_products

_OLDER_IR_VERSION = 10

Values = dict[str, Any]  # by name
Run = Callable[[Mapping[str, Any]], Values]  # from a model's inputs to its outputs


def reference_form(model: Model) -> onnx.ModelProto:
    """A copy as the runtimes want it: its nodes in order, its data inside it, and no hints that may be stale."""
    proto = self_contained(model)
    graph = proto.graph
    ordered = onnx.GraphProto(node=in_running_order(graph.node, given_names(graph)))
    del graph.node[:]
    del graph.value_info[:]
    graph.node.extend(ordered.node)
    return proto


def references(model: onnx.ModelProto, runtime: str, problems: list[str]) -> Iterator[tuple[str, Run]]:
    """The runtime, and then onnx-reference as its stand-in. One that cannot load the model adds to `problems`."""
    for name in dict.fromkeys([runtime, "onnx-reference"]):
        try:
            run = load_reference(model, name)
        except Exception as error:  # each runtime has many ways to refuse
            problems.append(f"{name} cannot load the model ({first_line(error)})")
        else:
            yield name, run


def load_reference(model: onnx.ModelProto, runtime: str) -> Run:
    session = _onnxruntime(model) if runtime == "onnxruntime" else Reference(model)
    return partial(_outputs, session, [info.name for info in fed_inputs(model)], list(model.graph.output))


def _onnxruntime(model: onnx.ModelProto) -> OnnxRuntime:
    """Loads the model with onnxruntime's fused and coarser kernels off, since they round differently from the graph as
    written.
    """
    model = with_unsigned_products(model)
    levels = [(a, a.i) for node in all_nodes(model.graph.node) for a in node.attribute if a.name == "accuracy_level"]
    for attribute, _ in levels:  # a copy of the model would double its weights
        attribute.i = 0
    try:
        return OnnxRuntime(model, optimize=False)
    except NotImplementedError as error:
        if "IR version" not in str(error) or model.ir_version <= _OLDER_IR_VERSION:
            raise
        model.ir_version = _OLDER_IR_VERSION  # later ones add element types, which it refuses by itself
        return OnnxRuntime(model, optimize=False)
    finally:
        for attribute, level in levels:
            attribute.i = level


def _outputs(
    session: OnnxRuntime | Reference, inputs: list[str], outputs: list[onnx.ValueInfoProto], feeds: Mapping[str, Any]
) -> Values:
    results = session.run([feeds[name] for name in inputs])
    return {info.name: _as_declared(value, info.type) for value, info in zip(results, outputs)}


def _as_declared(value: Any, declared: onnx.TypeProto) -> Any:
    """onnx-reference gives some tensors as Python numbers or lists, and both runtimes so give a map's values."""
    if declared.HasField("sequence_type") and isinstance(value, list):
        return [_as_declared(item, declared.sequence_type.elem_type) for item in value]
    if declared.HasField("map_type") and isinstance(value, dict):
        return {key: _as_declared(item, declared.map_type.value_type) for key, item in value.items()}
    if declared.tensor_type.elem_type and not isinstance(value, np.ndarray):
        return np.asarray(value, onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type))
    return np.asarray(value) if isinstance(value, np.generic) else value


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
