"""Another export of the same architecture, without training."""

import numpy as np
import onnx
from onnx import numpy_helper

SETTINGS = {"Pow": (1,), "Resize": (1, 2)}


def retrained(model, seed=0):
    """Has other weights, scales and zero points, other names inside, and no initializer with two readers.

    Weights stay symmetric if they are, since that is the quantiser's scheme.
    """
    rng, result = np.random.default_rng(seed), onnx.ModelProto()
    result.CopyFrom(model)
    result.producer_version += ".1"
    graph = result.graph
    old = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    ports = {info.name for info in (*graph.input, *graph.output)} - set(old)
    del graph.initializer[:], graph.value_info[:]
    for info in [info for info in graph.input if info.name in old]:
        graph.input.remove(info)
    changed = {}  # what quantises a tensor also dequantises it

    def other(value, node, position):
        is_zero_point = value.dtype.itemsize <= 2 and value.dtype.kind in "iu" and value.ndim <= 1 and position > 0
        if position in SETTINGS.get(node.op_type, ()) or value.dtype.kind not in "fiu" or value.dtype == np.int64:
            return value
        if value.dtype.kind == "f":
            return (value * rng.uniform(0.8, 1.25, value.shape)).astype(value.dtype)
        if value.dtype == np.int32 or (is_zero_point and node.input[position - 2] in old):
            return value
        limits, most = np.iinfo(value.dtype), 9 if is_zero_point else 2
        moved = value.astype(int) + rng.choice([-1, 1], value.shape) * rng.integers(1, most, value.shape)
        return np.where((moved < limits.min) | (moved > limits.max), 2 * value.astype(int) - moved, moved).astype(
            value.dtype
        )

    for number, node in enumerate(list(graph.node)):
        inputs = list(node.input)
        for position, name in enumerate(inputs):
            if name in old:
                codes = node.output[0] if node.op_type == "QuantizeLinear" else inputs[0]
                key = (codes, position) if node.op_type.endswith("uantizeLinear") else (name, 0)
                if key not in changed:
                    changed[key] = other(old[name], node, position)
                inputs[position] = f"weight{seed}_{number}_{position}"
                graph.initializer.append(numpy_helper.from_array(np.asarray(changed[key]), inputs[position]))
                inputs[position] = (inputs[position],)
        node.name = f"node{seed}_{number}"
        node.input[:] = [x[0] if isinstance(x, tuple) else x if x in ports or not x else f"{x}_{seed}" for x in inputs]
        node.output[:] = [x if x in ports or not x else f"{x}_{seed}" for x in node.output]
    return result
