"""What the recorded cells say of a model, on each backend and target. templates/scripts/lookup.js is its twin."""

import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from onnx import inliner

from emx_cgen.comparing.json_files import parse_json, read_bytes
from emx_cgen.errors import HarnessError
from emx_cgen.harness.publishing.coverage import STATES, Coverage
from emx_cgen.harness.suites.cells import Cell, cell_of, data_port, element_code, live_schemas, opsets_of, type_name
from emx_cgen.protos import canonical_domain, node_name, subgraphs_of

FILE = "support.json"  # of a published site
CAVEAT = (
    "A passed cell is evidence, and no guarantee: its cases have other attributes, shapes and neighbours than this "
    "model. A failed or refused cell has a case that does not pass, which may use something that this model does not."
)
_VERDICTS = ("failed", "refused", "untested")  # the first that any node has is the model's
_FORMAT = 1
_SECONDS_TO_FETCH = 30


def support(coverage: Coverage) -> dict[str, Any]:
    """Each column has a digit for each cell, which counts off `states`."""
    expectations = coverage.ledger.expectations
    columns = [
        {
            **vars(subject),
            "version": expectations.column(subject).version,
            "cells": "".join(str(STATES.index(state)) for state in states.values()),
        }
        for subject, states in zip(coverage.ledger.subjects, coverage.states)
    ]
    return {"format": _FORMAT, "states": STATES, "cells": list(map(_text, coverage.cells)), "columns": columns}


def load_support(site: str) -> dict[str, Any]:
    """From a site's address, or from its folder."""
    place = site.partition("#")[0].removesuffix("index.html").removesuffix(FILE).rstrip("/") + f"/{FILE}"
    if not site.startswith(("http://", "https://")):
        content = read_bytes(Path(site) if site.endswith(FILE) else Path(site.removesuffix("index.html"), FILE))
    else:
        try:
            with urllib.request.urlopen(place, timeout=_SECONDS_TO_FETCH) as reply:
                content = reply.read()
        except (OSError, ValueError) as error:
            raise HarnessError(f"cannot fetch {place}: {error}", "check the site's address") from None
    data: dict[str, Any] = parse_json(place, content).content
    with suppress(KeyError, TypeError, ValueError, IndexError):
        if data["format"] == _FORMAT and all(_states(data, c) is not None and _heading(c) for c in data["columns"]):
            return data
    raise HarnessError(f"{place} is not in the format that this release reads", "name a site of `conformance report`")


def _text(cell: Cell) -> str:
    return f"{cell.operator}-{cell.version} {cell.type}"


def _states(data: Mapping[str, Any], column: Mapping[str, Any]) -> dict[str, str]:
    return {cell: data["states"][int(digit)] for cell, digit in zip(data["cells"], column["cells"], strict=True)}


def _heading(column: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(column[key]) for key in ("backend", "target", "version")}


def cells_used(model: onnx.ModelProto) -> Iterator[tuple[str, Cell]]:
    """Yields the name and the cell of each node, in subgraphs and in the functions that are called too."""
    if model.functions:
        with suppress(RuntimeError, ValueError):  # a call that stays counts as an unknown operator
            model = inliner.inline_local_functions(model)
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model)
    newest = onnx.defs.onnx_opset_version()
    # Nothing says which versions a newer opset than the installed onnx's has.
    opsets = {domain: number for domain, number in opsets_of(model).items() if domain or number <= newest}

    def walk(graph: onnx.GraphProto, outer: Mapping[str, int]) -> Iterator[tuple[str, Cell]]:
        declared = {info.name: element_code(info.type) for info in [*graph.value_info, *graph.input, *graph.output]}
        codes = {**outer, **{name: code for name, code in declared.items() if code}}
        codes |= {tensor.name: tensor.data_type for tensor in graph.initializer}
        for node in graph.node:
            codes |= _constrained(node, opsets, codes)
            yield node_name(node), cell_of(node, opsets, codes)
            for inner in subgraphs_of(node):
                yield from walk(inner, codes)

    return walk(model.graph, {})


def _constraints(schema: onnx.defs.OpSchema) -> Iterator[tuple[int | None, int | None]]:
    """For each output: the only element type that it may have, and an input that must have the same."""
    inputs = [parameter.type_str for parameter in schema.inputs]
    for parameter in schema.outputs:
        only, *others = {text.rstrip(")").rpartition("(")[2].rpartition(" ")[2] for text in parameter.types}
        fixed = None if others else getattr(onnx.TensorProto, only.upper(), None)
        yield fixed, inputs.index(parameter.type_str) if parameter.type_str in inputs else None


def _constrained(node: onnx.NodeProto, opsets: Mapping[str, int], codes: Mapping[str, int]) -> dict[str, int]:
    """The types that the schema alone tells. onnx infers none for some operators, or after an unknown one."""
    domain = canonical_domain(node.domain)
    if not onnx.defs.has(node.op_type, opsets.get(domain, 0), domain):
        return {}
    given = dict(enumerate(codes.get(name) for name in node.input))
    rules = zip(node.output, _constraints(onnx.defs.get_schema(node.op_type, opsets[domain], domain)))
    found = {name: fixed or (None if same is None else given.get(same)) for name, (fixed, same) in rules}
    return {name: code for name, code in found.items() if code and name and name not in codes}


def lookup(model: onnx.ModelProto, data: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A partly tested cell counts as untested, and so does an unknown operator or type."""
    used, columns = list(cells_used(model)), []
    for column in data["columns"]:
        known = _states(data, column)
        states = [known.get(_text(cell), "untested") for _, cell in used]
        verdicts = ["untested" if state == "partial" else state for state in states]
        verdict = next((verdict for verdict in _VERDICTS if verdict in verdicts), "passed")
        nodes = [
            {"node": name, **vars(cell), "state": state}
            for (name, cell), state, own in zip(used, states, verdicts)
            if own == verdict != "passed"
        ]
        columns.append({**_heading(column), "verdict": verdict, "nodes": nodes})
    return columns


def type_rules() -> dict[str, Any]:
    """What the page needs to work out a model's types without onnx.

    For each version of an operator: whether its data is an output, the position, and for each output its type, or the
    input that has the same, or None.
    """
    rules = {}
    for name, schemas in live_schemas().items():
        for schema in schemas:
            outputs = [type_name(fixed) if fixed else same for fixed, same in _constraints(schema)]
            rules[f"{name}-{schema.since_version}"] = [*map(int, data_port(schema)), *outputs]
    names = {code: type_name(code) for code in sorted(onnx.helper.get_all_tensor_dtypes())}
    return {"rules": rules, "names": names, "newest": onnx.defs.onnx_opset_version()}
