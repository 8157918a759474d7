"""Shape-like operands: those that give a shape, an axis or a setting, and that real models nearly always hold constant.

A cell is judged with them constant. To take them at run time is a capability of its own.
"""

from onnx.defs import OpSchema

from emx_cgen.harness.derived.seeds import parameter_at
from emx_cgen.harness.suites.cells import operator_name

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
SHAPE_LIKE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("AffineGrid", "BlackmanWindow", "HammingWindow", "HannWindow"), ("size",)),
    **dict.fromkeys(("CenterCropPad", "Expand", "Reshape"), ("shape",)),
    **dict.fromkeys(("CumProd", "CumSum"), ("axis",)),
    **dict.fromkeys(("Squeeze", "Unsqueeze", *(f"Reduce{kind}" for kind in _REDUCTIONS)), ("axes",)),
    **dict.fromkeys(("SequenceAt", "SequenceErase", "SequenceInsert"), ("position",)),
    **dict.fromkeys(("Split", "SplitToSequence"), ("split",)),
    "Col2Im": ("image_shape", "block_shape"),
    "ConstantOfShape": ("input",),
    "DFT": ("dft_length", "axis"),
    "Dropout": ("ratio", "training_mode"),
    "MaxUnpool": ("output_shape",),
    "MelWeightMatrix": ("num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz", "upper_edge_hertz"),
    "NonMaxSuppression": ("max_output_boxes_per_class", "iou_threshold", "score_threshold"),
    "OneHot": ("depth",),
    "Pad": ("pads", "constant_value", "axes"),
    "Range": ("start", "limit", "delta"),
    "Resize": ("roi", "scales", "sizes"),
    "STFT": ("frame_step", "frame_length"),
    "Slice": ("starts", "ends", "axes", "steps"),
    "Tile": ("repeats", "tiles", "axis"),
    "TopK": ("K",),
    "Trilu": ("k",),
    "Unpack": ("count",),
    "Upsample": ("scales",),
}


def is_shape_like(schema: OpSchema, position: int) -> bool:
    return parameter_at(schema.inputs, position).name in SHAPE_LIKE.get(operator_name(schema), ())
