"""A server for `pytest conformance --backend-server 'python examples/backend_server.py'`; see docs/adopting.md.

It runs onnx's reference evaluator on models whose inputs and outputs are tensors. Put your engine in `compute`.
"""

import json
import sys
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator


def compute(model_file: str, inputs: Path, outputs: Path) -> None:
    model = onnx.load(model_file)
    weights = {tensor.name for tensor in model.graph.initializer}
    fed = [value for value in model.graph.input if value.name not in weights]
    if not all(value.type.HasField("tensor_type") for value in [*fed, *model.graph.output]):
        raise NotImplementedError("inputs and outputs must be tensors")
    tensors = [onnx.load_tensor(inputs / f"input_{index}.pb") for index in range(len(fed))]
    feeds = {value.name: numpy_helper.to_array(tensor) for value, tensor in zip(fed, tensors)}
    for index, result in enumerate(ReferenceEvaluator(model).run(None, feeds)):
        onnx.save_tensor(numpy_helper.from_array(result), outputs / f"output_{index}.pb")


for line in sys.stdin:
    request = json.loads(line)
    try:
        compute(request["model"], Path(request["inputs"]), Path(request["outputs"]))
        reply = {"status": "ok"}
    except NotImplementedError as refusal:
        reply = {"status": "unsupported", "message": str(refusal)}
    except Exception as error:
        reply = {"status": "error", "message": f"{type(error).__name__}: {error}"}
    print(json.dumps(reply), flush=True)
