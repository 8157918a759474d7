"""Which outputs of a model are its next inputs: those that `--state` names, and those that look it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import onnx

from emx_cgen.errors import OptionError
from emx_cgen.options import Options
from emx_cgen.protos import dim_key, fed_inputs, is_dynamic, listed

# How exporters name the two sides, as patterns for --state.
_CUSTOMS = (
    ("past_key_values.*", "present.*"),
    ("past*", "present*"),
    ("*_in", "*_out"),
    ("in_*", "out_*"),
    ("*", "*_out"),
    ("*", "out_*"),
    ("*", "new_*"),
    ("*", "*_new"),
    ("*", "next_*"),
    ("*", "*_next"),
    ("*", "*N"),
    ("*", "*n"),
    ("*0", "*n"),
)
_MOVES = ("Cast", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_RECURRENT = ("GRU", "LSTM", "RNN")
_FIRST_INITIAL_STATE = 5  # among a recurrent operator's inputs


def _matches(source: str, result: str, inputs: list[str], outputs: set[str]) -> dict[str, str]:
    if source in inputs and result in outputs:
        return {source: result}
    if source.count("*") != 1 or result.count("*") != 1:
        return {}
    pattern = re.compile("(.*)".join(map(re.escape, source.split("*"))), re.DOTALL)
    pairs = {name: result.replace("*", match[1]) for name in inputs if (match := pattern.fullmatch(name))}
    return {name: output for name, output in pairs.items() if output in outputs}


def state_pairs(model: onnx.ModelProto, options: Options) -> dict[str, str]:
    """The output for each input that is state, in the order of the inputs.

    An input that fits a pattern but has no such output stays an input, as the encoder's keys of a decoder do.
    """
    inputs, outputs = [info.name for info in fed_inputs(model)], [info.name for info in model.graph.output]
    pairs: dict[str, str] = {}
    for setting in options.states:
        sides = [(setting[: match.start()], setting[match.end() :]) for match in re.finditer("=", setting)]
        readings = (
            _matches(*side, inputs, set(outputs)) for a, b in sides for side in ((a, b), (a.strip(), b.strip()))
        )
        if not (found := next(filter(None, readings), None)):
            raise OptionError(
                f"--state {setting!r} pairs no input with an output",
                f"write IN=OUT, with one * on both sides or on "
                f"neither. The inputs are {listed(inputs)}, and the outputs {listed(outputs)}",
            )
        for name, output in found.items():
            if pairs.setdefault(name, output) != output:
                raise OptionError(
                    f"--state feeds {name!r} from both {pairs[name]!r} and {output!r}", "drop one of them"
                )
    return {name: pairs[name] for name in inputs if name in pairs}


def _dim_keys(info: onnx.ValueInfoProto) -> Iterator[str]:
    return (
        dim_key(info.name, axis, dim) for axis, dim in enumerate(info.type.tensor_type.shape.dim) if is_dynamic(dim)
    )


def kept_dims(model: onnx.ModelProto, pairs: dict[str, str]) -> list[str]:
    """The dynamic dimensions that only state has. No caller could tell them, so the state holds them too."""
    inputs = fed_inputs(model)
    passed = {key for info in inputs if info.name not in pairs for key in _dim_keys(info)}
    return list(dict.fromkeys(k for info in inputs if info.name in pairs for k in _dim_keys(info) if k not in passed))


def likely_state(model: onnx.ModelProto) -> list[str]:
    """Settings for --state, from the customary names, from what a recurrent operator starts with, and from shapes."""
    inputs = {info.name: info for info in fed_inputs(model)}
    outputs = {info.name: info for info in model.graph.output}
    settings: list[str] = []
    for source, result in _CUSTOMS:
        pairs = _matches(source, result, list(inputs), set(outputs))
        alike = {name: output for name, output in pairs.items() if _are_alike(inputs[name], outputs[output])}
        if alike and len(alike) < len(fed_inputs(model)):  # something has to drive the stream
            settings += [f"{source}={result}"] if alike == pairs and len(pairs) > 1 else map("=".join, alike.items())
            for name, output in alike.items():
                del inputs[name], outputs[output]
    recurrent, first = _initial_states(model.graph), [info.name for info in fed_inputs(model)[:1]]
    for is_twin in (_extends_name, _has_same_shape):
        twins = [(name, output) for name, a in inputs.items() for output, b in outputs.items() if is_twin(a, b)]
        # "new_cache_1" extends both "cache" and "cache_1", and means the longer.
        twins = [(a, b) for a, b in twins if a not in b or not any(a != c and a in c and c in b for c in inputs)]
        sources, results = (Counter(pair[side] for pair in twins) for side in (0, 1))
        for name, output in twins:
            may_be_state = name in recurrent or (name not in first and len(outputs) > 1)
            if may_be_state and sources[name] == results[output] == 1:
                settings.append(f"{name}={output}")
                del inputs[name], outputs[output]
    return sorted(settings)


def _extends_name(a: onnx.ValueInfoProto, b: onnx.ValueInfoProto) -> bool:
    """Whether one name extends the other, as "r_att_cache" extends "att_cache"."""
    is_word = a.name in b.name and re.search(rf"(?<![^\W_]){re.escape(a.name)}(?![^\W_])", b.name)
    return bool(is_word) and _are_alike(a, b)


def _has_same_shape(a: onnx.ValueInfoProto, b: onnx.ValueInfoProto) -> bool:
    """Open axes match whatever their names. A shape with no fixed extent over 1 is too common to tell anything."""
    first, second = ([max(dim.dim_value, 0) for dim in info.type.tensor_type.shape.dim] for info in (a, b))
    return first == second and max(first, default=0) > 1 and _are_alike(a, b)


def _are_alike(a: onnx.ValueInfoProto, b: onnx.ValueInfoProto) -> bool:
    first, second = a.type.tensor_type, b.type.tensor_type
    if not first.elem_type or first.elem_type != second.elem_type or len(first.shape.dim) != len(second.shape.dim):
        return False
    dims = zip(first.shape.dim, second.shape.dim)
    return all(is_dynamic(x) or is_dynamic(y) or x.dim_value == y.dim_value for x, y in dims)


def _initial_states(graph: onnx.GraphProto) -> set[str]:
    names: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in _RECURRENT:
            names.update(node.input[_FIRST_INITIAL_STATE : _FIRST_INITIAL_STATE + 2])
        elif node.op_type in _MOVES and not names.isdisjoint(node.output):
            names.update(node.input[:1])
    return names
