"""Small graphs that optimisers get wrong. Their text is in patterns.txt."""

import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

from emx_cgen.harness.derived.elements import Array, is_real, limits
from emx_cgen.harness.derived.evidence import Testimony, evidence
from emx_cgen.harness.derived.seeds import reals, whole
from emx_cgen.harness.derived.store import DecidedNode, Harvest
from emx_cgen.harness.derived.tolerances import pattern_tolerance
from emx_cgen.harness.derived.trials import dissent
from emx_cgen.harness.derived.witnesses import ENGINES, SPECIFICATION, Engines
from emx_cgen.harness.records.names import PATTERNS
from emx_cgen.harness.suites.cells import type_name
from emx_cgen.protos import all_nodes, fed_inputs

_OPSET = 21


def _blocks() -> Iterator[tuple[str, dict[str, str], str]]:
    """Yields each pattern's name, settings and graph."""
    source = (files(__package__) / "patterns.txt").read_text(encoding="utf-8")
    for block in re.split(r"^== ", source, flags=re.MULTILINE)[1:]:
        heading, _, graph = block.partition("\n")
        name, *settings = heading.split()
        yield name, dict(setting.split("=") for setting in settings), graph


def _drawn(info: onnx.ValueInfoProto) -> Array:
    name, shape = type_name(info.type.tensor_type.elem_type), [d.dim_value for d in info.type.tensor_type.shape.dim]
    if is_real(name):
        values = reals(tuple(shape), info.name).astype(name)
        return np.abs(values) if info.name.endswith("_positive") else values
    return whole(name, max(limits(name)[0], -63), 63, *shape)


def _parsed(graph_text: str, opset: int) -> tuple[onnx.ModelProto, list[Array], dict[str, Array]]:
    """The model, its feeds, and the outputs that the text states."""
    imports = f'"" : {opset}' + ', "local" : 1' * ("local." in graph_text)
    model = parser.parse_model(f"<ir_version: {10 if opset > 8 else 3}, opset_import: [{imports}]> {graph_text}")
    graph = model.graph
    given = {tensor.name: tensor for tensor in graph.initializer}
    stated = {
        prefix: {
            name.removeprefix(prefix): numpy_helper.to_array(t) for name, t in given.items() if name.startswith(prefix)
        }
        for prefix in ("feed_", "want_")
    }
    kept = [tensor for name, tensor in given.items() if not name.startswith(tuple(stated))]
    weights = [info for info in graph.value_info if info.name.startswith("w")]
    tensors = [*kept, *(numpy_helper.from_array(_drawn(info), info.name) for info in weights)]
    hints = [info for info in graph.value_info if info not in weights]
    del graph.initializer[:], graph.value_info[:]
    graph.initializer.extend(tensors)
    graph.value_info.extend(hints)
    feeds = [stated["feed_"][i.name] if i.name in stated["feed_"] else _drawn(i) for i in fed_inputs(model)]
    return model, feeds, stated["want_"]


def _in_float64(model: onnx.ModelProto, feeds: list[Array]) -> tuple[onnx.ModelProto, list[Array]] | None:
    """Makes a float64 copy, for a graph in which float32 only approximates the real numbers."""
    bound = ("Cast", "QuantizeLinear", "DequantizeLinear", "Constant", "ConstantOfShape", "Resize", "If", "Loop")
    if model.functions or any(node.op_type in bound for node in all_nodes(model.graph.node)):
        return None
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    del wide.graph.value_info[:]
    for info in [*wide.graph.input, *wide.graph.output]:
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            info.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    for tensor in wide.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    return wide, [feed.astype(np.float64) if feed.dtype == np.float32 else feed for feed in feeds]


def _with_outputs(model: onnx.ModelProto, outputs: list[Any], is_dynamic: bool) -> onnx.ModelProto:
    """Declares the model's outputs. If it is dynamic, the first axis of each input is named after its extent."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for info in fed_inputs(copy) if is_dynamic else ():
        for dim in info.type.tensor_type.shape.dim[:1]:
            dim.dim_param = f"n{dim.dim_value}"
    for info, value in zip(copy.graph.output, outputs):
        code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        info.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * value.ndim if is_dynamic else value.shape))
    return copy


def derive_patterns(engines: Engines) -> Harvest:
    harvest = Harvest()
    for name, settings, graph_text in _blocks():
        model, feeds, stated = _parsed(graph_text, int(settings.get("opset", _OPSET)))
        wide = None if stated else _in_float64(model, feeds)
        testimonies = [Testimony(SPECIFICATION, [stated[info.name] for info in model.graph.output])] if stated else []
        for engine in ENGINES:
            for question in filter(None, (wide, (model, feeds))):
                if outputs := engines.ask(engine, *question):
                    testimonies.append(Testimony(engine, outputs, question=question))
                    break
        if len(testimonies) < 2 and not stated:
            continue
        outputs = testimonies[0].outputs
        outputs = [value.astype(np.float32) if wide and value.dtype == np.float64 else value for value in outputs]
        tolerance = pattern_tolerance(outputs, int(settings.get("terms", 16)))
        if lines := dissent(testimonies, tolerance):
            harvest.disputed[f"{PATTERNS}-{name}"] = DecidedNode("", _with_outputs(model, outputs, False), feeds)
            harvest.testimony[f"{PATTERNS}-{name}"] = lines
            case = _with_outputs(model, outputs, False), feeds
            harvest.evidence[f"{PATTERNS}-{name}"] = evidence(testimonies, case)
            continue
        witnesses = tuple(sorted(testimony.witness for testimony in testimonies))
        for suffix in ("", "-dynamic")[: 1 + any(feed.ndim for feed in feeds)]:
            declared = _with_outputs(model, outputs, bool(suffix))
            harvest.cases[f"{PATTERNS}-{name}{suffix}"] = [
                DecidedNode("", declared, feeds, outputs, tolerance, witnesses)
            ]
    return harvest
