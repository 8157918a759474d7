"""What a model's latency is held against: onnxruntime and OpenVINO at their best, and the machine's peak."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from subprocess import check_output
from typing import Any

import numpy as np
import onnx
import onnxruntime

from emx_cgen.protos import fed_inputs
from emx_cgen.runner.toolchain import BuildOptions, board_file, find_toolchain
from emx_cgen.targets import find_target
from emx_cgen.temporary import TemporaryFolder


def peak_macs_per_second(options: BuildOptions) -> float:
    target = find_target("native")
    with TemporaryFolder() as folder:
        (folder / "peak.c").write_text(f"#define BYTES {target.vector_bytes or 16}\n{board_file('peak.c')}")
        find_toolchain(target, options).build(folder, ["peak.c"], [], "peak")
        return max(float(check_output([folder / "peak"])) for _ in range(3))


def onnxruntime_call(model: onnx.ModelProto, inputs: Sequence[Any]) -> Callable[[], object]:
    """Prepares a call with one thread, every optimisation, and tensors bound once, so that it allocates and converts
    nothing.
    """
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    settings.log_severity_level = 4
    feeds = {}
    for info, value in zip(fed_inputs(model), inputs):
        feeds[info.name] = value
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if dim.dim_param:  # it too may fold what fixed dimensions allow
                settings.add_free_dimension_override_by_name(dim.dim_param, np.shape(value)[axis])
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    outputs = session.run(None, feeds)
    if not all(isinstance(value, np.ndarray) and value.dtype != object for value in (*inputs, *outputs)):
        return lambda: session.run(None, feeds)  # only tensors of numbers can be bound
    binding = session.io_binding()
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(np.array(value)) for value in (*inputs, *outputs)]
    for name, value in zip(feeds, values):
        binding.bind_ortvalue_input(name, value)
    for output, value in zip(session.get_outputs(), values[len(inputs) :]):
        binding.bind_ortvalue_output(output.name, value)
    return lambda: (session.run_with_iobinding(binding), values)  # naming the values keeps their memory alive


def openvino_call(model: onnx.ModelProto, inputs: Sequence[Any]) -> Callable[[], object]:
    """Prepares a call in float32, with the inputs' own shapes.

    It runs on the calling thread, whose time is what is measured.
    """
    import openvino

    core, feeds = openvino.Core(), {info.name: np.array(value) for info, value in zip(fed_inputs(model), inputs)}
    network = core.read_model(model.SerializeToString())
    values = [next(feeds[name] for name in port.get_names() if name in feeds) for port in network.inputs]
    network.reshape({position: openvino.PartialShape(list(value.shape)) for position, value in enumerate(values)})
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    request.infer(values)
    return lambda: request.infer(share_outputs=True)


def installed_peers() -> dict[str, Callable[[onnx.ModelProto, Sequence[Any]], Callable[[], object]]]:
    """Returns the installed peers by name. OpenVINO is no requirement of this package."""
    return {"onnxruntime": onnxruntime_call} | (
        {"OpenVINO": openvino_call} if importlib.util.find_spec("openvino") else {}
    )
