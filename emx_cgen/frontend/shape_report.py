"""`--shape-inference-json`: each tensor's declared and computed shape, in emx-onnx-cgen's format."""

from __future__ import annotations

from typing import Any

import onnx

from emx_cgen.frontend.capacities import with_enough_room
from emx_cgen.frontend.importer import Importer, Scope, default_room, settled
from emx_cgen.frontend.loading import Model
from emx_cgen.ir.expr import describe
from emx_cgen.ir.extents import is_run_time
from emx_cgen.ir.graph import Graph
from emx_cgen.ir.tensor import Tensor
from emx_cgen.ops.room import Room
from emx_cgen.options import Options
from emx_cgen.protos import dim_name, fed_inputs, is_dynamic


class _Recorder(Importer):
    scope: Scope

    def top_scope(self) -> Scope:
        self.scope = super().top_scope()
        return self.scope


def shape_report(model: Model, options: Options) -> dict[str, Any]:
    proto = model.proto.graph
    declared = {info.name: info.type for info in (*proto.value_info, *proto.output, *proto.input)}
    (model, options), imports = settled(model, options), []

    def run(room: Room) -> Graph:
        imports.append(recorder := _Recorder(model, options, room))
        return recorder.run()

    graph = with_enough_room(run, default_room(model, options))
    values = next(recorder.scope.values for recorder in imports if recorder.graph is graph)
    proto = model.proto.graph
    kinds = {info.name: "input" for info in fed_inputs(model.proto)}
    outputs = {info.name for info in proto.output}
    kinds |= {name: "output" if name in outputs else "internal" for node in proto.node for name in node.output if name}
    tensors = {
        name: {"kind": kind, "model": _declared(declared.get(name)), "inferred": _computed(values[name])}
        for name, kind in kinds.items()
    }
    return {"format": "emx-onnx-cgen-shape-inference", "version": 1, "tensors": tensors}


def _entry(element_type: int, dims: list[int | str | None] | None) -> dict[str, Any]:
    return {"dtype": onnx.TensorProto.DataType.Name(element_type).lower(), "dims": dims}


def _declared(declared: onnx.TypeProto | None) -> dict[str, Any] | None:
    if declared is None or not declared.HasField("tensor_type"):
        return None
    tensor = declared.tensor_type
    dims = [dim_name(dim) or None if is_dynamic(dim) else dim.dim_value for dim in tensor.shape.dim]
    return _entry(tensor.elem_type, dims if tensor.HasField("shape") else None)


def _computed(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, Tensor):
        return None
    dims = [n if isinstance(n, int) else None if is_run_time(n) else describe(n) for n in value.shape]
    return _entry(value.dtype.onnx, dims)
