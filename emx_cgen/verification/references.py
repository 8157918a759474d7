"""The inputs of a verification, and what a reference says the outputs are."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from emx_cgen.errors import NoReferenceError
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.ordering import in_running_order
from emx_cgen.frontend.tensors import self_contained
from emx_cgen.frontend.untying import untied
from emx_cgen.harness.backends.adapters import OnnxRuntime, Reference
from emx_cgen.harness.suites.cases import load_data_set
from emx_cgen.options import Options
from emx_cgen.protos import given_names
from emx_cgen.verification.inputs import candidate_inputs
from emx_cgen.verification.streams import Run, Step, play_stream
from emx_cgen.verification.unsigned import with_unsigned_products

_OLDER_IR_VERSION = 10


Candidate = tuple[list[Any] | Callable[[Run], list[Step]], str]  # inputs or what plays a stream, and their source


@dataclass(frozen=True)
class Trial:
    steps: list[Step]  # one, unless the model has state
    source: str  # of the inputs
    reference: str
    runtime: str
    replay: Callable[[Run], list[Step]]  # the same steps, by another reference
    warnings: list[str] = field(default_factory=list)

    @property
    def is_recorded(self) -> bool:
        return self.reference != self.runtime

    @property
    def inputs(self) -> list[Any]:
        return self.steps[-1].inputs

    @property
    def outputs(self) -> list[Any]:
        return self.steps[-1].outputs


def make_trial(
    model: Model,
    options: Options,
    runtime: str,
    test_data: Path | None,
    seed: int,
    steps: int = 1,
    inputs_only: bool = False,
) -> Trial:
    data = (
        load_data_set(test_data, model.proto, with_outputs=not (options.outputs or inputs_only)) if test_data else None
    )
    proto = untied(model, options).proto
    candidates: list[Candidate]
    if options.states:
        given = data.inputs if data else None
        play = partial(play_stream, model=proto, options=options, count=steps, seed=seed, given=given)
        candidates = [(play, f"{test_data} at each step" if data else f"random, seed {seed}")]
    elif data is None:
        candidates = [
            (inputs, f"random, seed {seed}" + "".join(f", {name}={size}" for name, size in dims.items()))
            for inputs, dims in candidate_inputs(proto, options.input_dims, seed)
        ]
    elif data.outputs is None:
        candidates = [(data.inputs, str(test_data))]
    else:
        recorded = [Step(data.inputs, data.outputs)]
        return Trial(recorded, str(test_data), f"{test_data}/output_*.pb", runtime, partial(_one_call, data.inputs))
    return run_reference(reference_form(model), runtime, candidates)


def reference_form(model: Model) -> onnx.ModelProto:
    """A copy as the runtimes want it: its nodes in order, its data inside it, and no hints that may be stale."""
    proto = self_contained(model)
    graph = proto.graph
    ordered = onnx.GraphProto(node=in_running_order(graph.node, given_names(graph)))
    del graph.node[:]
    del graph.value_info[:]
    graph.node.extend(ordered.node)
    return proto


def run_reference(model: onnx.ModelProto, runtime: str, candidates: Iterable[Candidate]) -> Trial:
    """The first of the inputs that the runtime accepts. onnx-reference stands in where onnxruntime fails."""
    problems: list[str] = []
    for name in dict.fromkeys([runtime, "onnx-reference"]):
        try:
            run = load_reference(model, name)
        except Exception as error:  # each runtime has many ways to refuse
            problems.append(f"{name} cannot load the model ({_first_line(error)})")
            continue
        rejections = []
        for inputs, source in candidates:
            play = inputs if callable(inputs) else partial(_one_call, inputs)
            try:
                steps = play(run)
            except Exception as error:
                rejections.append(f"{name} fails on the inputs ({_first_line(error)}); try --test-data-dir")
            else:
                return Trial(steps, source, name, name, play, [f"{problem}; using {name}" for problem in problems])
        problems += rejections[:1]
    raise NoReferenceError("; ".join(problems))


def load_reference(model: onnx.ModelProto, runtime: str) -> Run:
    session = _onnxruntime(with_unsigned_products(model)) if runtime == "onnxruntime" else Reference(model)
    return partial(_outputs, session, model)


def _one_call(inputs: list[Any], run: Run) -> list[Step]:
    return [Step(inputs, run(inputs))]


def _onnxruntime(model: onnx.ModelProto) -> OnnxRuntime:
    """Its fused kernels round differently from the graph as written, so they stay off."""
    try:
        return OnnxRuntime(model, optimize=False)
    except NotImplementedError as error:
        if "IR version" not in str(error) or model.ir_version <= _OLDER_IR_VERSION:
            raise
    model.ir_version = _OLDER_IR_VERSION  # later ones add element types, which it refuses by itself
    return OnnxRuntime(model, optimize=False)


def _outputs(session: OnnxRuntime | Reference, model: onnx.ModelProto, inputs: list[Any]) -> list[Any]:
    return [_as_declared(y, info.type) for y, info in zip(session.run(inputs), model.graph.output)]


def _as_declared(value: Any, declared: onnx.TypeProto) -> Any:
    """onnx-reference gives some tensors as Python numbers or lists, and both runtimes so give a map's values."""
    if declared.HasField("sequence_type") and isinstance(value, list):
        return [_as_declared(item, declared.sequence_type.elem_type) for item in value]
    if declared.HasField("map_type") and isinstance(value, dict):
        return {key: _as_declared(item, declared.map_type.value_type) for key, item in value.items()}
    if declared.tensor_type.elem_type and not isinstance(value, np.ndarray):
        return np.asarray(value, onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type))
    return value


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
