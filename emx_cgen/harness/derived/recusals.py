"""Where an engine is not asked: it answers without implementing what the node says, or its answer depends on the
machine. A recusal needs such a reason. A mere difference of opinion is a disagreement, and is published."""

from emx_cgen.harness.derived.seeds import Seed
from emx_cgen.harness.derived.witnesses import REFERENCE


def is_recused(engine: str, node: Seed) -> bool:
    version, attributes = node.schema.since_version, node.attributes
    if engine != REFERENCE:
        # The first needs a locale that may not be installed, and the second's function body drops the attribute.
        return node.name == "StringNormalizer" or (node.name == "CastLike" and "round_mode" in attributes)
    match node.name:
        case "Softmax" | "LogSoftmax" | "Hardmax":  # it has only the newest version, which does not flatten
            return version < 13 and attributes.get("axis", 1) not in (-1, node.inputs[0].ndim - 1)
        case "RNN" | "GRU" | "LSTM":  # it ignores these
            ignored = {"clip", "input_forget", "activations"} & attributes.keys()
            return bool(ignored) or node.input(4) is not None
        case "BatchNormalization":  # it takes version 9 to be training
            return version == 9
        case "RoiAlign":  # it shifts by half a pixel, which came with version 16
            return version == 10
        case "TreeEnsemble":  # it ignores the transform
            return bool(attributes.get("post_transform"))
        case "Optional":  # it has no value of that kind, and gives a list
            return True
        case "ImageDecoder":  # it needs Pillow, and a JPEG's pixels vary with the decoder
            return True
    return "broadcast" in attributes and "axis" in attributes  # it ignores the axis


def is_recused_from_body(engine: str, node: Seed) -> bool:
    """onnx.reference's Loop gives a scalar an axis, and its Pad fills strings with the number 0."""
    pads_strings = node.name == "CenterCropPad" and node.inputs[0].dtype == object
    return engine == REFERENCE and (node.name == "Range" or pads_strings)
