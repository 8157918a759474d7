"""onnxruntime with faults of its own, each set off by one operator reading another. It imports nothing of ours."""

import os
import signal
import time

import numpy as np
import onnxruntime


def _joins(model, first, second):
    made = {name for node in model.graph.node if node.op_type == first for name in node.output}
    return [node for node in model.graph.node if node.op_type == second and made.intersection(node.input)]


class Seeded:
    def __init__(self, model, fault="", first="Conv", second="Relu"):
        struck = _joins(model, first, second)
        self._fault = fault if struck else ""
        for node in struck if fault == "values" else ():  # as a fusion that gets the activation wrong would
            del node.attribute[:], node.input[1:]
            node.op_type = "Neg"
        if self._fault == "refusal":
            raise NotImplementedError(f"no {second} after {first}")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self._calls = 0

    def run(self, inputs):
        self._calls += 1
        if self._fault == "error" or (self._fault == "second call" and self._calls == 2):
            raise ValueError(f"no kernel for the shape {list(np.shape(inputs[0])) if inputs else []}")
        if self._fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self._fault == "hang":
            time.sleep(600)
        return self._session.run(None, {info.name: value for info, value in zip(self._session.get_inputs(), inputs)})


prepare = Seeded
