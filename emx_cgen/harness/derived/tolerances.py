"""How far a result may lie from the true value, given its type and the length of its sums."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from emx_cgen.comparing.compare import Tolerance
from emx_cgen.harness.derived.elements import Array, dtype_of, float_info, is_real, name_of
from emx_cgen.harness.derived.seeds import Seed, tensors_in

EXACT = Tolerance(0.0, 0.0)
# Their results are some of their inputs, whole numbers, or rounded in a way that the specification states.
_EXACT = {
    *("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Relu", "ThresholdedRelu", "Clip", "Max", "Min", "MaxPool"),
    *("GlobalMaxPool", "MaxRoiPool", "ReduceMax", "ReduceMin", "TopK", "Unique", "Hardmax", "Identity", "Cast"),
    *("CastLike", "BitCast", "QuantizeLinear", "Constant", "ConstantOfShape", "EyeLike", "Binarizer", "Imputer"),
    *("LabelEncoder", "Where"),
}
# Nothing cancels in them, so their error is relative even near zero.
_RELATIVE = {
    *("Mul", "Div", "Reciprocal", "Sqrt", "Pow", "Exp", "Expm1", "Log1p", "ReduceProd", "CumProd", "Softmax"),
    "DequantizePacked",
}
_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_SINGLE_SUMS = (*_PRODUCTS, "AveragePool", "GlobalAveragePool", "ReduceSum", "ReduceMean", "ReduceL1")


def _terms(seed: Seed, outputs: Sequence[Array]) -> int:
    """The length of the longest sum."""
    inputs = tensors_in(seed.inputs)
    if not inputs or not outputs:
        return 1
    if seed.name in ("Conv", "ConvTranspose", "DeformConv"):
        return int(inputs[1].size // max(1, inputs[1].shape[int(seed.name == "ConvTranspose")]))
    if seed.name in ("MatMul", "Gemm"):
        return int(inputs[0].shape[-2 if seed.attributes.get("transA") and inputs[0].ndim > 1 else -1])
    if "kernel_shape" in seed.attributes:
        return int(math.prod(seed.attributes["kernel_shape"]))
    if seed.name.startswith(("Reduce", "Global")):
        return int(inputs[0].size // max(1, outputs[0].size))
    if not {"axis", "axes", "epsilon"} & seed.schema.attributes.keys() and inputs[0].shape == outputs[0].shape:
        return len(inputs)
    return int(max(max(tensor.shape, default=1) for tensor in inputs))


def _typical(tensors: Sequence[Array]) -> float:
    """The largest median magnitude, as a power of two. No round number lies on a step, where CPUs would differ."""
    sizes = [np.abs(tensor.astype(np.float64)) for tensor in tensors if is_real(name_of(tensor))]
    medians = [float(np.median(some)) for size in sizes if (some := size[np.isfinite(size) & (size > 1e-6)]).size]
    return 2.0 ** min(round(math.log2(max(medians)) + 0.13), 100) if medians else 0.0


def scaled(precision: str, terms: int, magnitude: float, roundings: int = 1) -> Tolerance:
    """A narrow type is allowed its own roundings on top of float32's, in which its sums are taken to run."""
    wide = float(float_info(dtype_of("float64" if precision == "float64" else "float32")).eps)
    narrow = 0.0 if precision in ("float32", "float64") else float(float_info(dtype_of(precision)).eps)
    rtol = 32 * wide + roundings * narrow
    atol = (8 * math.sqrt(max(terms, 1)) * wide + roundings * narrow) * magnitude
    return Tolerance(float(f"{rtol:.2g}"), float(f"{atol:.2g}"))


def tolerance_for(seed: Seed, outputs: Sequence[Any], precision: str) -> Tolerance:
    results = tensors_in(list(outputs))
    if seed.name in _EXACT or not any(is_real(name_of(tensor)) for tensor in results):
        return Tolerance(0.0, float(seed.steps_off))
    schema: Any = seed.schema  # onnx's stubs lack has_function
    is_elementwise = len(schema.inputs) <= 2 and _terms(seed, results) <= 2 and not schema.has_function
    roundings = 1 if is_elementwise or seed.name in _SINGLE_SUMS else 4
    if seed.name in _RELATIVE:
        tolerance = scaled(precision, 1, 0.0, 2 * roundings)
        return Tolerance(tolerance.rtol, float(f"{float(float_info(dtype_of(precision)).smallest_normal):.2g}"))
    # A result that cancelled to nearly nothing still has the error of its terms.
    magnitude = max(_typical(results), min(1.0, _typical(tensors_in(seed.inputs)) or 1.0))
    return scaled(precision, _terms(seed, results), magnitude, roundings)


def pattern_tolerance(outputs: Sequence[Any], terms: int) -> Tolerance:
    return scaled("float32", terms, max(1.0, _typical(tensors_in(list(outputs)))))
