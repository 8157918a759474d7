"""Seeded random inputs that a model accepts: indices in range, masks that leave something, divisors that are not 0."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.ir.dtypes import Array, DType, Kind, dtype_from_onnx
from emx_cgen.protos import all_nodes
from emx_cgen.verification.operators import MOVES

_INDEXING = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Pow", 0), ("Div", 1), ("Mod", 1), ("Reciprocal", 0), ("BatchNormalization", 4)}
_POSITIVE |= {("QuantizeLinear", 1), ("DequantizeLinear", 1), ("LSTM", 4), ("GRU", 4), ("RNN", 4), ("TopK", 1)}
_SHAPES = {("Reshape", 1), ("Expand", 1), ("ConstantOfShape", 0), ("Resize", 3)}
_EMBEDDING_TABLES = {0: 2, 1: 4, 8: 3}  # EmbedLayerNormalization: the table that each input indexes
_WORDS = ("a", "the", "Cat", "sat on", "mat", "42")

Use = tuple[onnx.NodeProto, int]


@dataclass(frozen=True)
class Style:
    """How the elements are drawn."""

    pads: bool = True  # masks end in padding
    cautious: bool = False  # floats are positive, and integers are 0 or 1
    span: tuple[float, float] | None = None  # the range of floats, in place of [-1, 1); integers change too
    has_stripes: bool = False  # neighbouring elements are alike


class InputUses:
    """What a graph does with the values of its inputs."""

    def __init__(self, model: onnx.ModelProto, hints: Sequence[onnx.ValueInfoProto]) -> None:
        self._readers: defaultdict[str, list[Use]] = defaultdict(list)
        graph = model.graph
        infos = [*hints, *graph.input, *graph.output]
        self.shapes = {info.name: [dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in infos}
        self.shapes.update((tensor.name, list(tensor.dims)) for tensor in graph.initializer)
        self._scalars = {tensor.name: tensor for tensor in graph.initializer if math.prod(tensor.dims) == 1}
        for node in all_nodes(graph.node):
            for position, name in enumerate(node.input):
                self._readers[name].append((node, position))
            if node.op_type == "Constant" and node.attribute:
                self.shapes[node.output[0]] = list(node.attribute[0].t.dims)
            elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in self.shapes:
                self.shapes[node.output[0]] = self.shapes[node.input[0]]

    def of(self, name: str) -> list[Use]:
        uses, names = [], [name]
        for current in names:
            for node, position in self._readers[current]:
                if node.op_type in MOVES and (position == 0 or node.op_type == "Concat"):
                    names += [output for output in node.output if output not in names]
                else:
                    uses.append((node, position))
        return uses

    def quantized_span(self, uses: list[Use]) -> tuple[float, float] | None:
        """The range that a quantiser of the input is calibrated for."""
        for node, position in uses:
            coding = [numpy_helper.to_array(self._scalars[name]) for name in node.input[1:] if name in self._scalars]
            if (node.op_type, position, len(coding)) == ("QuantizeLinear", 0, 2) and coding[1].dtype.kind in "iu":
                scale, zero, limits = float(coding[0].item()), coding[1].item(), np.iinfo(coding[1].dtype)
                return scale * (limits.min - zero), scale * (limits.max - zero)
        return None

    def index_bound(self, node: onnx.NodeProto, position: int) -> int | None:
        """How many values an input may take, if it is an index. With no better knowledge, only 0 is safe."""
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
        with contextlib.suppress(LookupError):
            if node.op_type == "EmbedLayerNormalization" and position in _EMBEDDING_TABLES:
                return self.shapes[node.input[_EMBEDDING_TABLES[position]]][0]
            if position != 1 or not node.op_type.startswith(("Gather", "Scatter")):
                return None
            shape = self.shapes[node.input[0]]
            return max(shape[axis] if node.op_type in _INDEXING else min(shape), 1)
        return 1


class Maker:
    def __init__(self, uses: InputUses, style: Style, seed: Sequence[int]) -> None:
        self._uses, self._style = uses, style
        self._random = np.random.default_rng(seed)

    def value(self, name: str, declared: onnx.TypeProto, shape: Sequence[int] = ()) -> Any:
        """`shape` is that of a tensor, or for a sequence its length and then the shape of its items."""
        if declared.HasField("optional_type"):
            return self.value(name, declared.optional_type.elem_type, shape)
        if declared.HasField("sequence_type"):
            length, *item = shape or [2]
            return [self.value(name, declared.sequence_type.elem_type, item) for _ in range(length)]
        if declared.HasField("map_type"):
            stated = (a.strings or a.ints for node, _ in self._uses.of(name) for a in node.attribute)
            keys = [key.decode() if isinstance(key, bytes) else key for key in next(filter(None, stated), ())]
            keys = keys or list(_WORDS if declared.map_type.key_type == onnx.TensorProto.STRING else range(3))
            return {key: self.value(name, declared.map_type.value_type).item() for key in keys}
        dtype = dtype_from_onnx(declared.tensor_type.elem_type)
        with np.errstate(over="ignore"):
            return np.asarray(self._elements(name, dtype, tuple(shape))).astype(dtype.numpy)

    def _shares(self, shape: tuple[int, ...]) -> Array:
        """Numbers in [0, 1). A network averages white noise into much the same features, which stripes avoid."""
        shares = np.asarray(self._random.random(shape))
        if self._style.has_stripes and shares.size > 1:
            for axis, extent in enumerate(shape):
                widths = -(-extent // self._random.integers(1, extent + 1) ** 0.5)
                levels = self._random.random(extent)[(np.arange(extent) // widths).astype(int)]
                shares += 3 * self._random.random() * levels.reshape(-1, *[1] * (len(shape) - 1 - axis))
            shares = (shares - shares.min()) / (np.ptp(shares) * 1.001)
        return shares

    def _elements(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        random, style, uses = self._random, self._style, self._uses.of(name)
        roles = {(node.op_type, position) for node, position in uses}
        if dtype.kind is Kind.STRING:
            return np.asarray(random.choice(_WORDS, shape))
        if shape and ("mask" in name.lower() or ("EmbedLayerNormalization", 7) in roles):
            # Ones, then padding; never padding alone.
            lengths = random.integers(
                (shape[-1] + 1) // 2 if style.pads else shape[-1], shape[-1] + 1, (*shape[:-1], 1)
            )
            return np.arange(shape[-1]) < lengths
        if dtype.kind is Kind.BOOL:
            return np.asarray(random.random(shape) < 0.5)
        if dtype.is_float:
            usual = (0.25, 1) if roles & _POSITIVE or style.cautious else self._uses.quantized_span(uses) or (-1, 1)
            bottom, top = style.span or usual
            return bottom + (top - bottom) * self._shares(shape)
        for node, position in uses:
            wanted = self._uses.shapes.get(node.output[0], [])
            if (node.op_type, position) in _SHAPES and shape == (len(wanted),) and all(n > 0 for n in wanted):
                return np.array(wanted)
        least = int(bool(roles & (_POSITIVE | _SHAPES)))
        low, high = (int(dtype.limits[0]), int(dtype.limits[1]) + 1) if dtype.bits <= 8 else (0, 10)
        if bounds := [bound for use in uses if (bound := self._uses.index_bound(*use))]:
            low, high = 0, min(*bounds, int(dtype.limits[1]) + 1)
        elif style.span and dtype.bits <= 8:
            low, high = sorted(random.integers(low, high, 2).tolist())
        elif style.span and not roles & _SHAPES:
            low, high = (int(np.clip(end, *dtype.limits)) for end in style.span)
        elif dtype.bits <= 8 and not least and not style.cautious:
            return np.asarray(np.floor(low + (high - low) * self._shares(shape)), np.int64)
        if style.cautious:
            low, high = 0, min(high, 2)
        return random.integers(max(low, least) if least else low, max(high, low + 1, least + 1), shape)
