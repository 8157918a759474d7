"""Models of several independent nodes, each written as one call."""

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from support import assert_close, make_model, run_compiled, run_onnxruntime


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def case(op_type, *operands, outputs=1, **attributes):
    return op_type, operands, outputs, attributes


def model_of(*cases, opset=21, fed=1, dynamic=()):
    """The first `fed` operands of each node are inputs and the rest weights. `dynamic` lists axes of the first."""
    nodes, inputs, weights, dims = [], {}, {}, {}
    for number, (op_type, operands, outputs, attributes) in enumerate(cases):
        names = ["" if operand is None else f"x{number}_{k}" for k, operand in enumerate(operands)]
        for position, (name, operand) in enumerate(zip(names, operands)):
            if name:
                (inputs if position < fed else weights)[name] = np.asarray(operand)
        dims[names[0]] = [f"d{number}_{a}" if a in dynamic else n for a, n in enumerate(np.shape(operands[0]))]
        nodes.append(helper.make_node(op_type, names, [f"y{number}_{k}" for k in range(outputs)], **attributes))
    return make_model(nodes, inputs, [name for node in nodes for name in node.output], weights, opset, dims), inputs


def results_of(*cases, opset=21, fed=1, dynamic=(), **options):
    return run_compiled(*model_of(*cases, opset=opset, fed=fed, dynamic=dynamic), **options)


def assert_like_onnxruntime(*cases, **form):
    model, inputs = model_of(*cases, **form)
    assert_close(run_compiled(model, inputs, semantics="onnxruntime", sanitize=True), run_onnxruntime(model, inputs))


def assert_like_reference(*cases, **form):
    model, inputs = model_of(*cases, **form)
    assert_close(run_compiled(model, inputs), [np.asarray(y) for y in ReferenceEvaluator(model).run(None, inputs)])
