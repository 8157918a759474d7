"""What the judgement needs to know of an operator: whether it rounds, quantises or draws."""

from __future__ import annotations

from collections.abc import Container

import onnx

from emx_cgen.protos import all_nodes

MOVES = {"Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
MOVES |= {"Transpose", "Unsqueeze"}
# Each element of these operators' results is a copy of an element of an operand.
COPIES = MOVES | {"CastLike", "DepthToSpace", "GatherElements", "GatherND", "GlobalMaxPool", "Max", "MaxPool", "Min"}
COPIES |= {"Pad", "ReduceMax", "ReduceMin", "Relu", "SpaceToDepth", "Trilu", "Where"}
_NEVER_ROUND = COPIES | {"Abs", "ArgMax", "ArgMin", "Ceil", "Clip", "Compress", "Constant", "ConstantOfShape", "Equal"}
_NEVER_ROUND |= {"Floor", "Greater", "GreaterOrEqual", "Hardmax", "IsInf", "IsNaN", "Less", "LessOrEqual", "Neg"}
_NEVER_ROUND |= {"NonZero", "OneHot", "Round", "Shape", "Sign", "Size", "TopK", "Unique"}
# From this position on, the operands decide a shape or a case, and are no rounded measure of anything.
_EXACT_FROM = {"Pow": 1, "Range": 0, "Resize": 1, "Upsample": 1}
_EXACT_FROM |= dict.fromkeys(("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"), 0)
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "Quant", "BipolarQuant")
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_INT8_LEVEL = 4


def rounds(node: onnx.NodeProto) -> bool:
    return node.op_type not in _NEVER_ROUND


def measured_operands(node: onnx.NodeProto) -> list[str]:
    """The operands whose last bits may be rounding noise."""
    return list(node.input[: _EXACT_FROM.get(node.op_type)]) if rounds(node) else []


def sums_products(node: onnx.NodeProto) -> bool:
    return any(word in node.op_type for word in ("Conv", "MatMul", "Gemm", "Einsum", "DFT", "STFT"))


def rectifies(node: onnx.NodeProto) -> bool:
    """Whether it gives one value for a whole range of operands, and so can hide what came before it."""
    return node.op_type in ("Clip", "HardSigmoid", "HardSwish", "Relu", "ThresholdedRelu")


def cancels_inside(node: onnx.NodeProto) -> bool:
    """Whether a tiny result is the difference of two terms near 1 inside the node, as 1 + erf(x) or a shut gate is.

    The runtime has no wider form of these operators that would show its own error.
    """
    return node.op_type.endswith(("Gelu", "LSTM", "GRU", "RNN", "Window"))


def int8_block(node: onnx.NodeProto) -> int:
    """How many elements of its first operand share a scale, if the node may round them to int8. Otherwise 0."""
    numbers = {attribute.name: attribute.i for attribute in node.attribute}
    return numbers.get("block_size", 0) if numbers.get("accuracy_level") == _INT8_LEVEL else 0


def quantizes(node: onnx.NodeProto) -> bool:
    """Whether a last bit of an operand can move a result by a whole step of 8 bits or so."""
    return any(inner.op_type.startswith(_QUANTIZERS) or int8_block(inner) for inner in all_nodes([node]))


def draws(node: onnx.NodeProto, false: Container[str] = ()) -> bool:
    """Whether it may draw random numbers. A Dropout does unless its third operand is known to be `false`."""
    return any(
        inner.op_type in _RANDOM or (inner.op_type == "Dropout" and any(x and x not in false for x in inner.input[2:]))
        for inner in all_nodes([node])
    )
