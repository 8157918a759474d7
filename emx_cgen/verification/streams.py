"""Many steps of a model with state, by a reference that is fed its own outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from emx_cgen.frontend.dims import resolve_settings
from emx_cgen.frontend.state_pairs import kept_dims, state_pairs
from emx_cgen.options import Options
from emx_cgen.protos import dim_key, dim_name, fed_inputs, is_dynamic
from emx_cgen.verification.inputs import StreamInputs

Run = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class Step:
    inputs: list[Any]
    outputs: list[Any]
    with_state: list[Any] | None = None  # the inputs as the reference took them; only a stream's last step keeps them


def play_stream(
    run: Run, model: onnx.ModelProto, options: Options, count: int, seed: int, given: list[Any] | None
) -> list[Step]:
    """Starts from zeros, and ends early where the state would pass its bound. `given` inputs serve every step."""
    pairs, infos = state_pairs(model, options), fed_inputs(model)
    settings = resolve_settings(options.input_dims, infos)
    bounds = {key: settings[key][1] for key in kept_dims(model, pairs) if settings[key][0] == "<="}
    declared = {info.name: info.type.tensor_type.shape.dim for info in model.graph.output}
    growing = [
        (info.name, axis, key)
        for info in infos
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if info.name in pairs and is_dynamic(dim) and (key := dim_key(info.name, axis, dim)) in bounds
    ]
    totals = {dim_name(dim): key for name, axis, key in growing for dim in declared[pairs[name]][axis : axis + 1]}
    source, lengths = StreamInputs(model, settings, totals, seed), dict.fromkeys(bounds, 0)
    state: dict[str, Any] = {}
    steps: list[Step] = []
    for number in range(count):
        feeds = dict(zip((info.name for info in infos), given or source.values(number, lengths, pairs)))
        state = state or {name: source.zeros(info, lengths) for info in infos if (name := info.name) in pairs}
        taken = [state.get(info.name, feeds[info.name]) for info in infos]
        results = dict(zip(declared, run(taken)))
        state = {name: results[output] for name, output in pairs.items()}
        lengths = {key: np.shape(state[name])[axis] for name, axis, key in growing}
        if steps and any(lengths[key] > bound for key, bound in bounds.items()):
            break
        inputs = [value for name, value in feeds.items() if name not in pairs]
        steps[-1:] = [replace(step, with_state=None) for step in steps[-1:]]
        steps.append(Step(inputs, [value for name, value in results.items() if name not in pairs.values()], taken))
    return steps
