"""The decided suite as the package ships it: one file for each operator, which needs no witness to read.

A file is xz around a line of JSON, followed by the blobs that the JSON counts off. A blob is a model without its
initializers, or one value in protobuf. A large random input is no blob but a recipe with a checksum.
"""

import hashlib
import itertools
import json
import lzma
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.comparing import values
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.errors import HarnessError
from emx_cgen.harness.derived.seeds import reals
from emx_cgen.harness.suites.cells import element_code
from emx_cgen.protos import all_nodes, fed_inputs

FOLDER = Path(__file__).parent / "decided"
_LEAST_DRAWN = 1000  # bytes
_DRAWN_TYPES = ("float16", "float32", "float64")  # numpy rounds to these alike on every CPU
_KEYS_TRIED = range(3)  # the recipes draw an operand with its position as the key


class OldOnnxError(HarnessError):
    """A gap in this environment, which must not be recorded as a gap in the backend."""

    missing_dependency = True


@dataclass(frozen=True)
class DecidedNode:
    """A model of one node, or a pattern, with its data. A disputed one has no outputs."""

    tests: str  # a name that says what it tests
    model: onnx.ModelProto
    feeds: list[Any]
    outputs: list[Any] | None = None
    tolerance: Tolerance = field(default_factory=lambda: Tolerance(0.0, 0.0))
    witnesses: tuple[str, ...] = ()


@dataclass
class Harvest:
    """All that was decided about one operator."""

    cases: dict[str, list[DecidedNode]] = field(default_factory=dict)
    disputed: dict[str, DecidedNode] = field(default_factory=dict)
    testimony: dict[str, dict[str, str]] = field(default_factory=dict)  # on each disputed node
    evidence: dict[str, bytes] = field(default_factory=dict)  # a zip file with what each witness was asked, and gave
    unjudged: dict[str, str] = field(default_factory=dict)  # the reason for each cell
    run_time_officials: list[str] = field(default_factory=list)  # the official cases that feed a shape-like operand


def digest(*items: object) -> str:
    return hashlib.sha256(json.dumps(items).encode()).hexdigest()[:8]


def _checksum(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()[:16]


def _drawn(type_name: str, shape: Sequence[int], key: int) -> bytes:
    blob: bytes = numpy_helper.from_array(reals(tuple(shape), key).astype(type_name)).SerializeToString()
    return blob


def _recipe(blob: bytes, value: Any) -> list[Any] | None:
    if isinstance(value, np.ndarray) and len(blob) > _LEAST_DRAWN and value.dtype.name in _DRAWN_TYPES:
        for key in _KEYS_TRIED:
            if _drawn(value.dtype.name, value.shape, key) == blob:
                return [value.dtype.name, value.shape, key, _checksum(blob)]
    return None


def packed(harvest: Harvest) -> bytes:
    """The content of a file, before it is compressed."""
    numbers: dict[bytes, int] = {}
    layout: list[Any] = []  # each blob's length, or its recipe

    def number(blob: bytes, value: Any = None) -> int:
        if blob not in numbers:
            numbers[blob] = len(layout)
            layout.append(_recipe(blob, value) or len(blob))
        return numbers[blob]

    def side(items: Sequence[Any], declared: Sequence[onnx.ValueInfoProto]) -> list[int]:
        return [number(values.encode(value, info.type), value) for value, info in zip(items, declared)]

    def row(node: DecidedNode) -> dict[str, Any]:
        bare = onnx.ModelProto.FromString(node.model.SerializeToString())
        del bare.graph.initializer[:]
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in node.model.graph.initializer}
        return {
            "tests": node.tests,
            "tolerance": [node.tolerance.rtol, node.tolerance.atol, node.tolerance.signed_zeros],
            "witnesses": node.witnesses,
            "model": number(bare.SerializeToString()),
            "constants": {name: number(values.encode(v, onnx.TypeProto()), v) for name, v in constants.items()},
            "feeds": side(node.feeds, fed_inputs(node.model)),
            "outputs": side(node.outputs or [], list(node.model.graph.output)),
        }

    index = {
        "cases": {name: [row(node) for node in nodes] for name, nodes in harvest.cases.items()},
        "disputed": {name: row(node) for name, node in harvest.disputed.items()},
        "testimony": harvest.testimony,
        **({"evidence": {name: number(data) for name, data in harvest.evidence.items()}} if harvest.evidence else {}),
        "unjudged": harvest.unjudged,
        "run_time_officials": harvest.run_time_officials,
        "blobs": layout,
    }
    stored = (blob for blob, number in numbers.items() if isinstance(layout[number], int))
    return b"".join([json.dumps(index, separators=(",", ":")).encode(), b"\n", *stored])


class Decided:
    """One operator's file. Its `index` has a row for each node, and only `node` builds a model."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        line, _, self._blobs = content.partition(b"\n")
        self.index: dict[str, Any] = json.loads(line)
        self._layout = self.index["blobs"]
        self._starts = [0, *itertools.accumulate(size if isinstance(size, int) else 0 for size in self._layout)]

    @staticmethod
    def read(path: Path) -> "Decided":
        try:
            return Decided(lzma.decompress(path.read_bytes()))
        except (OSError, lzma.LZMAError, ValueError) as error:
            raise HarnessError(f"cannot read the derived cases in {path}: {error}", "install emx-cgen again") from None

    def fingerprint(self, row: dict[str, Any]) -> str:
        """It is worked out from the content, so that no change to a model, a value or a tolerance escapes it."""
        numbers = [row["model"]], row["constants"].values(), row["feeds"], row["outputs"]
        sums = [[self._checksum(number) for number in some] for some in numbers]
        return digest(sums, list(row["constants"]), row["tolerance"])

    def evidence(self, name: str) -> bytes:
        return self._blob(self.index["evidence"][name])

    def bare_model(self, row: dict[str, Any]) -> onnx.ModelProto:
        """Without its initializers."""
        return onnx.ModelProto.FromString(self._blob(row["model"]))

    def node(self, row: dict[str, Any]) -> DecidedNode:
        model = self.bare_model(row)
        graph = model.graph
        for name, number in row["constants"].items():
            graph.initializer.add(name=name).MergeFromString(self._blob(number))
        codes = {element_code(info.type) for info in [*graph.input, *graph.output]}
        codes |= {tensor.data_type for tensor in graph.initializer}
        if codes - set(onnx.TensorProto.DataType.values()):
            raise OldOnnxError(
                f"onnx {onnx.__version__} lacks an element type of this derived case", "install a newer one"
            )
        feeds, outputs = (
            [values.decode(self._blob(number), info.type) for number, info in zip(row[key], declared)]
            for key, declared in (("feeds", fed_inputs(model)), ("outputs", list(graph.output)))
        )
        return DecidedNode(row["tests"], model, feeds, outputs or None, tolerance_of(row), tuple(row["witnesses"]))

    def _checksum(self, number: int) -> str:
        entry = self._layout[number]
        return _checksum(self._blob(number)) if isinstance(entry, int) else str(entry[-1])

    def _blob(self, number: int) -> bytes:
        if isinstance(entry := self._layout[number], int):
            return self._blobs[self._starts[number] : self._starts[number + 1]]
        if _checksum(blob := _drawn(*entry[:-1])) != entry[-1]:
            raise HarnessError(
                f"numpy {np.__version__} draws other inputs than the derived suite was decided on", "install another"
            )
        return blob


def tolerance_of(row: dict[str, Any]) -> Tolerance:
    rtol, atol, signed_zeros = row["tolerance"]
    return Tolerance(rtol, atol, signed_zeros=signed_zeros)


def joined(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """The one-node models as one, which uses them up. Their names x0_1, y0_1 and d0_1 get the node's number."""
    whole, *others = models
    for number, model in enumerate(others, 1):
        graph = model.graph

        def renamed(name: str, number: int = number) -> str:
            return re.sub(r"^([xyd])0(?=_\d+$)", rf"\g<1>{number}", name)

        for node in all_nodes(graph.node):
            node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
        operands: list[Any] = [*graph.input, *graph.output, *graph.initializer]
        for named in operands:
            named.name = renamed(named.name)
        for dim in (dim for info in graph.input for dim in info.type.tensor_type.shape.dim if dim.dim_param):
            dim.dim_param = renamed(dim.dim_param)
        whole.graph.MergeFrom(graph)
    return whole
