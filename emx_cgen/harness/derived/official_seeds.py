"""Seeds from the official cases that have a single node."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from emx_cgen.harness.derived.elements import CODES, FLOATS, random_state
from emx_cgen.harness.derived.operands import SHAPE_LIKE, is_shape_like
from emx_cgen.harness.derived.seeds import ATTRIBUTES, EDGES, Official, Seed, tensors_in
from emx_cgen.harness.suites.cells import cells_of
from emx_cgen.harness.suites.official import load_official, official_cases
from emx_cgen.protos import fed_inputs

_MOST_ELEMENTS = 4000
# Their official cases expect values that the specification leaves open, or are bound to one type.
_WRITTEN_ANEW = (
    *("Bernoulli", "Cast", "CastLike", "ImageDecoder"),
    *("If", "Loop", "Scan", "SequenceMap", "Constant", "ConstantOfShape"),
)
# Attributes that no official case sets, with values that leave the result as it is.
_NEUTRAL: dict[str, dict[str, Any]] = {
    "LinearAttention": {"chunk_size": 2},
    "Attention": {"softmax_precision": 1},
    "FlexAttention": {"softmax_precision": 1},
    "Adam": {"norm_coefficient_post": 0.0},
}


def official_seeds(operator: str) -> list[Seed]:
    """Returns the operator's official cases as seeds, first those with the fewest attributes and inputs, and the
    smallest among them.
    """
    seeds = [] if operator in _WRITTEN_ANEW else list(_seeds(operator))
    seeds = [seed for seed in seeds if _size(seed) <= _MOST_ELEMENTS] or seeds
    seeds.sort(key=lambda seed: (_is_degenerate(seed), len(seed.attributes) + len(seed.inputs), _size(seed)))
    neutral = [seed for seed in seeds if seed.name in _NEUTRAL and seed.inputs[0].dtype == np.float32][:1]
    for seed in neutral:
        seeds.append(seed.but(attributes={**seed.attributes, **_NEUTRAL[seed.name]}, label=min(_NEUTRAL[seed.name])))
    return [*seeds, *_packed_formats(seeds[0])] if operator == "DequantizePacked" else seeds


def run_time_officials(operator: str) -> list[str]:
    """Returns the operator's official cases that feed a shape-like operand at run time."""
    names = []
    for case in (case for case in official_cases() if case.group == operator and operator in SHAPE_LIKE):
        model, _ = load_official(case.name)
        fed = {info.name for info in fed_inputs(model)}
        for cell in cells_of(model)[:1]:
            schema = onnx.defs.get_schema(cell.operator, cell.version)
            operands = (operand for node in model.graph.node for operand in enumerate(node.input))
            if any(name in fed and is_shape_like(schema, position) for position, name in operands):
                names.append(case.name)
    return names


def _packed_formats(seed: Seed) -> Iterator[Seed]:
    """A block of random bytes in each format of the table in the operator's description, and one in each type."""
    for name, elements, size in re.findall(r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", seed.schema.doc or ""):
        block = random_state(name).randint(0, 256, int(size)).astype(np.uint8)
        block[:4] &= 0xBF  # where most formats have their scales, which this keeps below 2
        role = EDGES if re.match("gguf:iq[123]", name) else ATTRIBUTES  # few backends hold their large codebooks
        for data_type in FLOATS if name == "gguf:q8_0" else ["float32"]:
            attributes = {"format": name, "shape": [int(elements)], "output_dtype": CODES[data_type]}
            yield seed.but(inputs=(block,), attributes=attributes, types=[data_type], role=role)


def _size(seed: Seed) -> int:
    return sum(tensor.size for tensor in tensors_in([seed.inputs, seed.official and seed.official.outputs]))


def _is_degenerate(seed: Seed) -> bool:
    tensors = tensors_in([seed.inputs[:1], seed.official and seed.official.outputs])
    return any(tensor.size < 2 or (tensor.dtype.kind == "f" and not np.isfinite(tensor).all()) for tensor in tensors)


def _seeds(operator: str) -> Iterator[Seed]:
    for case in official_cases():
        if case.group != operator or "_expanded" in case.name or "training_dropout" in case.name:
            continue
        model, (data, *_) = load_official(case.name)
        graph, cells = model.graph, cells_of(model)
        if len(graph.node) != 1 or not cells or not all(info.type.HasField("tensor_type") for info in graph.input):
            continue
        node, feeds = graph.node[0], {info.name: value for info, value in zip(graph.input, data.inputs)}
        inputs = tuple(feeds.get(name) for name in node.input)
        attributes = {attribute.name: _value(attribute) for attribute in node.attribute}
        yield Seed(
            operator,
            ATTRIBUTES,
            inputs,
            attributes,
            outputs="".join("y" if name else "-" for name in node.output),
            version=cells[0].version,
            official=Official(case.name, inputs, attributes, data.outputs or [], case.tolerance),
        )


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value
