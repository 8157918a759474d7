"""Seeded random inputs that a model accepts: indices in range, masks that leave something, divisors that are not 0."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from emx_cgen.frontend.dims import resolve_settings, terms_of_sum
from emx_cgen.ir.dtypes import Array, DType, Kind, dtype_from_onnx
from emx_cgen.protos import all_nodes, dim_key, dim_name, fed_inputs, is_dynamic

# Sizes to try for open dimensions: those of a first axis, and the others. Models seldom say which sizes they take.
_SIZES = ((2, 16), (1, 32), (1, 1), (1, 64), (1, 224), (3, 3))
_SOUND_SIZES = (1, 8192)  # longer than the window of an STFT, and too long for inputs of more than two axes
_KEEP_VALUES = {"Cast", "Concat", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose"}
_KEEP_VALUES |= {"Tile", "Unsqueeze", "Gather", "Split"}
_INDEXING = ("Gather", "GatherElements", "Scatter", "ScatterElements")
_POSITIVE = {("Log", 0), ("Sqrt", 0), ("Pow", 0), ("Div", 1), ("Mod", 1), ("Reciprocal", 0), ("BatchNormalization", 4)}
_POSITIVE |= {("QuantizeLinear", 1), ("DequantizeLinear", 1), ("LSTM", 4), ("GRU", 4), ("RNN", 4), ("TopK", 1)}
_SHAPES = {("Reshape", 1), ("Expand", 1), ("ConstantOfShape", 0), ("Resize", 3)}
_EMBEDDING_TABLES = {0: 2, 1: 4, 8: 3}  # EmbedLayerNormalization: the table that each input indexes
_FIRST_STEP = 4  # the size of an open dimension, other than the first, as a stream starts
_WORDS = ("a", "the", "Cat", "sat on", "mat", "42")

Use = tuple[onnx.NodeProto, int]


def candidate_inputs(
    model: onnx.ModelProto, input_dims: Sequence[str], seed: int
) -> Iterator[tuple[list[Any], dict[str, int]]]:
    """Inputs and the sizes of their open dimensions. Later ones are for a model that rejects the earlier."""
    uses, tried = _Uses(model), []
    is_sound = all(len(info.type.tensor_type.shape.dim) <= 2 for info in fed_inputs(model))
    for cautious in (False, True):
        for sizes in (*_SIZES, _SOUND_SIZES) if is_sound else _SIZES:
            maker = _Maker(uses, resolve_settings(input_dims, fed_inputs(model)), sizes, cautious, seed)
            values = [maker.value(info.name, info.type) for info in fed_inputs(model)]
            if (cautious, maker.dims) not in tried:
                tried.append((cautious, maker.dims))
                yield values, maker.dims


class StreamInputs:
    """The inputs of each step of a stream: a few positions first, and then one at a time."""

    def __init__(
        self, model: onnx.ModelProto, settings: dict[str, tuple[str, int]], totals: dict[str, str], seed: int
    ) -> None:
        """`totals` gives the growing dimension for each name that the outputs have for its next extent."""
        self._model, self._uses, self._settings, self._totals, self._seed = model, _Uses(model), settings, totals, seed

    def values(self, step: int, lengths: dict[str, int], state: Container[str]) -> list[Any]:
        """For every input, with None for the state. `lengths` are the extents that have grown."""
        maker = self._maker(step, lengths)
        infos = fed_inputs(self._model)
        added = next((maker.shape(i.name, i.type)[1] for i in infos if len(i.type.tensor_type.shape.dim) > 1), 1)
        sums = {total: lengths[key] + added for total, key in self._totals.items() if "+" not in total}
        maker = self._maker(step, sums | lengths)
        return [None if info.name in state else maker.value(info.name, info.type) for info in infos]

    def zeros(self, info: onnx.ValueInfoProto, lengths: dict[str, int]) -> Array:
        dtype = dtype_from_onnx(info.type.tensor_type.elem_type)
        return np.full(self._maker(0, lengths).shape(info.name, info.type), dtype.blank, dtype.numpy)

    def _maker(self, step: int, sizes: dict[str, int]) -> _Maker:
        settings = self._settings | {key: ("=", size) for key, size in sizes.items()}
        return _Maker(self._uses, settings, (1, 1 if step else _FIRST_STEP), False, [self._seed, step], pads=False)


class _Uses:
    """What a graph does with the values of its inputs."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._readers: defaultdict[str, list[Use]] = defaultdict(list)
        graph = model.graph
        infos = [*graph.value_info, *graph.input, *graph.output]
        self.shapes = {info.name: [dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in infos}
        self.shapes.update((tensor.name, list(tensor.dims)) for tensor in graph.initializer)
        self.dim_names = {dim_name(dim) for info in graph.input for dim in info.type.tensor_type.shape.dim} - {""}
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
                if node.op_type in _KEEP_VALUES and (position == 0 or node.op_type == "Concat"):
                    names += [output for output in node.output if output not in names]
                else:
                    uses.append((node, position))
        return uses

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


class _Maker:
    def __init__(
        self,
        uses: _Uses,
        settings: dict[str, tuple[str, int]],
        sizes: tuple[int, int],
        cautious: bool,
        seed: int | list[int],
        pads: bool = True,
    ) -> None:
        self._uses, self._settings, self._sizes, self._cautious, self._pads = uses, settings, sizes, cautious, pads
        self._random = np.random.default_rng(seed)
        self.dims: dict[str, int] = {}

    def value(self, name: str, declared: onnx.TypeProto) -> Any:
        if declared.HasField("optional_type"):
            return self.value(name, declared.optional_type.elem_type)
        if declared.HasField("sequence_type"):
            return [self._item(name, declared.sequence_type.elem_type) for _ in range(self._within(f"{name}:0", 2))]
        if declared.HasField("map_type"):
            stated = (a.strings or a.ints for node, _ in self._uses.of(name) for a in node.attribute)
            keys = [key.decode() if isinstance(key, bytes) else key for key in next(filter(None, stated), ())]
            keys = keys or list(_WORDS if declared.map_type.key_type == onnx.TensorProto.STRING else range(3))
            return {key: self.value(name, declared.map_type.value_type).item() for key in keys}
        dtype = dtype_from_onnx(declared.tensor_type.elem_type)
        return np.asarray(self._elements(name, dtype, self.shape(name, declared))).astype(dtype.numpy)

    def _item(self, name: str, declared: onnx.TypeProto) -> Any:
        """Of a sequence, whose own axis is 0 to --input-dim."""
        item = onnx.TypeProto()
        item.CopyFrom(declared)
        for axis, dim in enumerate(item.tensor_type.shape.dim):
            if is_dynamic(dim):
                size = self._extent(dim_name(dim), axis) if dim_name(dim) else self._sizes[min(axis, 1)]
                dim.dim_value = self._within(f"{name}:{axis + 1}", size)
        return self.value(name, item)

    def _within(self, key: str, size: int) -> int:
        relation, stated = self._settings.get(key, ("<=", size))
        return stated if relation == "=" else min(size, stated)

    def shape(self, name: str, declared: onnx.TypeProto) -> tuple[int, ...]:
        dims = enumerate(declared.tensor_type.shape.dim)
        return tuple(self._extent(dim_key(name, axis, d), axis) if is_dynamic(d) else d.dim_value for axis, d in dims)

    def _extent(self, key: str, axis: int) -> int:
        size = self._sizes[min(axis, 1)]
        if terms := terms_of_sum(key, self._uses.dim_names):
            size = sum(term if isinstance(term, int) else self._extent(term, axis) for term in terms)
        relation, stated = self._settings.get(key, ("<=", size))
        return stated if relation == "=" else self.dims.setdefault(key, min(size, stated))

    def _elements(self, name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        random, uses = self._random, self._uses.of(name)
        roles = {(node.op_type, position) for node, position in uses}
        if dtype.kind is Kind.STRING:
            return np.asarray(random.choice(_WORDS, shape))
        if shape and ("mask" in name.lower() or ("EmbedLayerNormalization", 7) in roles):
            # Ones, then padding; never padding alone.
            lengths = random.integers(
                (shape[-1] + 1) // 2 if self._pads else shape[-1], shape[-1] + 1, (*shape[:-1], 1)
            )
            return np.arange(shape[-1]) < lengths
        if dtype.kind is Kind.BOOL:
            return np.asarray(random.random(shape) < 0.5)
        if dtype.is_float:
            return random.uniform(0.25 if roles & _POSITIVE or self._cautious else -1, 1, shape)
        for node, position in uses:
            wanted = self._uses.shapes.get(node.output[0], [])
            if (node.op_type, position) in _SHAPES and shape == (len(wanted),) and all(n > 0 for n in wanted):
                return np.array(wanted)
        least = int(bool(roles & (_POSITIVE | _SHAPES)))
        low, high = (int(dtype.limits[0]), int(dtype.limits[1]) + 1) if dtype.bits <= 8 else (0, 10)
        if bounds := [bound for use in uses if (bound := self._uses.index_bound(*use))]:
            low, high = 0, min(*bounds, int(dtype.limits[1]) + 1)
        if self._cautious:
            low, high = 0, min(high, 2)
        return random.integers(max(low, least) if least else low, max(high, least + 1), shape)
