"""The `onnx.backend` adapter. Every result comes from compiling the model to C, building that, and running it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import (
    BuildError,
    CompileError,
    NeedsFixedExtentError,
    OptionError,
    RunError,
    StatusError,
    raise_warnings,
)
from emx_cgen.files import write_folder
from emx_cgen.frontend.given_values import with_input_values
from emx_cgen.frontend.loading import Model, ModelSource, load_model
from emx_cgen.frontend.selecting import with_selected_outputs
from emx_cgen.frontend.specialising import exceeds_open_rank, largest_declared_extent, with_input_sizes
from emx_cgen.ir.dtypes import dtype_from_numpy
from emx_cgen.ir.statements import Status
from emx_cgen.options import Options
from emx_cgen.protos import canonical_domain, fed_inputs
from emx_cgen.runner.calling import BoundError
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.growth import MOST_GROWTHS, larger_extent, larger_strings
from emx_cgen.runner.toolchain import BuildOptions, split_keywords
from emx_cgen.targets import find_target

__all__ = ["EmxBackend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

ISOLATED = True  # tells the harness that a crash or a hang in a model cannot reach the caller
REFUSES_IN_PREPARE = True  # `is_compatible` would compile the model once more, and add nothing
_RUNNER_KEYWORDS = ("rtol", "atol")  # onnx's stock runner passes its own settings on


class CompiledModel(BackendRep):
    """One build serves every size of input, unless the model needs a size or a bound that only the inputs give."""

    def __init__(self, model: Model, options: Options, build_options: BuildOptions) -> None:
        model = with_selected_outputs(with_input_values(model, options), options)
        self._model, self._stated, self._build_options = model, options, build_options
        self._options = options  # with the bounds that earlier inputs have made us raise
        self._compilation: Compilation | None = None
        self._built: dict[tuple[bytes, Options], tuple[Compilation, Executable]] = {}
        self._needs_sizes = False
        self._seeds = itertools.count()  # each call is a new process, which would draw the same random numbers
        try:
            self._executable([], options)
        except NeedsFixedExtentError:
            self._needs_sizes = True

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        values = self._in_order(inputs)
        options, seed = self._options, next(self._seeds)
        compilation, executable = self._executable(values, options)
        for growths in itertools.count():
            try:
                outputs = executable.run(values, seed)
                break
            except StatusError as error:
                # The bounds that we chose ourselves grow until the data fits; stated ones hold.
                may_grow = error.status == Status.CAPACITY_EXCEEDED and not isinstance(error, BoundError)
                if not may_grow or growths == MOST_GROWTHS:
                    raise
                options, before = self._grown(options, compilation, values), compilation.files
                try:
                    compilation, executable = self._executable(values, options)
                except CompileError:
                    raise error from None
                if compilation.files == before:
                    raise
        self._options = options
        names = [output.name for output in self._model.proto.graph.output]
        return namedtupledict("Outputs", names)(*outputs)

    def save_artifacts(self, folder: Path) -> None:
        if self._compilation:
            write_folder(folder, self._compilation.files)

    def _grown(self, options: Options, compilation: Compilation, values: Sequence[Any]) -> Options:
        extent = larger_extent(options.max_extent or largest_declared_extent(self._model.proto.graph))
        capacity = self._stated.string_capacity
        if capacity is None and compilation.program.uses_strings:
            capacity = larger_strings(compilation.program.signature.string_capacity, values)
        return dataclasses.replace(options, max_extent=self._stated.max_extent or extent, string_capacity=capacity)

    def _executable(self, values: Sequence[Any], options: Options) -> tuple[Compilation, Executable]:
        model = self._model
        if self._needs_sizes or exceeds_open_rank(model, values):
            model, lengths = with_input_sizes(model, values)
            options = dataclasses.replace(options, input_dims=lengths, untie_dims=())
        key = (b"".join(info.SerializeToString() for info in fed_inputs(model.proto)), options)
        if key not in self._built:
            compilation = self._compilation = compile_model(model, options)
            if not self._built:  # later builds only follow the inputs
                raise_warnings(compilation.report.warnings)
            try:
                self._built[key] = compilation, Executable(compilation.program, compilation.target, self._build_options)
            except BuildError as error:
                error.save_artifacts = self.save_artifacts  # type: ignore[attr-defined]
                raise
        return self._built[key]

    def _in_order(self, inputs: Any) -> list[Any]:
        names = [info.name for info in fed_inputs(self._model.proto)]
        if isinstance(inputs, Mapping):
            if set(inputs) != set(names):
                raise RunError(f"the inputs given are {sorted(inputs)}, but the model's are {names}")
            inputs = [inputs[name] for name in names]
        elif isinstance(inputs, np.ndarray | np.generic):
            inputs = [inputs]
        if len(inputs) != len(names):
            raise RunError(f"{len(inputs)} inputs were given, but the model's are {names}")
        return [_plain(value) for value in inputs]


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, onnx.SequenceProto):
        return numpy_helper.to_list(value)
    if isinstance(value, onnx.OptionalProto):
        return numpy_helper.to_optional(value)
    return [_plain(item) for item in value] if isinstance(value, list) else value


def _split_keywords(keywords: Mapping[str, Any]) -> tuple[Options, BuildOptions]:
    given = {name: value for name, value in keywords.items() if name not in _RUNNER_KEYWORDS}
    options, build = split_keywords({"semantics": "onnx", **given})
    if options.states:
        raise OptionError("a backend's calls are independent, so it keeps no state", "use emx_cgen.load")
    return options, build


class EmxBackend(Backend):
    """Keywords are the options of `emx_cgen.compile`, and cc, cflags, link, sanitize, strict_warnings and timeout.

    `semantics` defaults to "onnx" here, since a backend is judged by the official cases and `onnx.reference`.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        options = _split_keywords(kwargs)[0]  # a misspelt option is the caller's error, and says nothing of the model
        find_target(options.target, options.profile)
        try:
            compile_model(load_model(model), options)
        except CompileError as error:
            return isinstance(error, NeedsFixedExtentError) and cls.supports_device(device)
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> CompiledModel:
        if not cls.supports_device(device):
            raise CompileError(f"the device {device!r} is not supported", "use CPU")
        return CompiledModel(load_model(model), *_split_keywords(kwargs))

    @classmethod
    def run_model(cls, model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        feeds = _node_feeds(node, inputs)
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        for output, (dtype, shape) in zip(outputs, outputs_info or ()):
            output.type.CopyFrom(helper.make_tensor_type_proto(dtype_from_numpy(np.dtype(dtype)).onnx, shape))
        infos = [helper.make_value_info(name, _type_of(value)) for name, value in feeds.items()]
        opsets = _node_opsets(canonical_domain(node.domain), kwargs.pop("opset_version", None))
        graph = helper.make_graph([node], "node", infos, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()])
        return cls.run_model(model, feeds, device, **kwargs)


def _node_opsets(domain: str, version: int | None) -> dict[str, int]:
    """`version` is of ai.onnx, as in onnx's own backend. One that ai.onnx.ml has also stands for that domain."""
    standard, ml = onnx.defs.onnx_opset_version(), onnx.defs.onnx_ml_opset_version()
    if version is not None:
        standard, ml = version, min(version, ml)
    return {domain: 1, "": standard, "ai.onnx.ml": ml}


def _node_feeds(node: onnx.NodeProto, inputs: Any) -> dict[str, Any]:
    """A list may skip the inputs that the node leaves out, or hold anything in their places."""
    names = [name for name in node.input if name]
    if isinstance(inputs, np.ndarray | np.generic):
        inputs = [inputs]
    if isinstance(inputs, Mapping):
        given = dict(inputs)
    else:
        given = dict(zip(node.input if len(inputs) == len(node.input) else names, inputs))
    if not given.keys() >= set(names) or (not isinstance(inputs, Mapping) and len(inputs) > len(node.input)):
        raise RunError(f"{len(inputs)} inputs were given, but the node's are {names}")
    return {name: _plain(value) for name, value in given.items() if name}


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, Mapping):
        key, item = next(iter(value.items()), (0, 0.0))
        item = np.float32(item) if type(item) is float else item
        return helper.make_map_type_proto(_type_of(key).tensor_type.elem_type, _type_of(item))
    if isinstance(value, list):
        first = np.asarray(value[0] if value else np.float32(0))
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(dtype_from_numpy(first.dtype).onnx, None))
    array = np.asarray(value)
    return helper.make_tensor_type_proto(dtype_from_numpy(array.dtype).onnx, array.shape)


prepare = EmxBackend.prepare
run_model = EmxBackend.run_model
run_node = EmxBackend.run_node
supports_device = EmxBackend.supports_device
is_compatible = EmxBackend.is_compatible
