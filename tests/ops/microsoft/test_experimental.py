import numpy as np
import pytest
from numerics_support import Nodes, Weight
from support import assert_close, floats

import emx_cgen

IMAGES = floats(2, 3, 5, 6) * 3 + 1


def test_they_match_onnxruntime():
    nodes, wide = Nodes(8), np.float32([-200, -20, -1, 0, 0.5, 20, 200])
    nodes.add("Affine", wide).add("Affine", wide, alpha=-0.5, beta=3.0)
    nodes.add("Scale", wide).add("Scale", wide, scale=0.3)
    for alpha, beta in [(0.7, 1.5), (-2.0, -0.25)]:
        nodes.add("ScaledTanh", wide, alpha=alpha, beta=beta).add("ParametricSoftplus", wide, alpha=alpha, beta=beta)
    nodes.add("ThresholdedRelu", wide, alpha=0.5)
    nodes.add("ImageScaler", IMAGES, bias=[1.0, -2.0, 0.5])
    nodes.add("ImageScaler", IMAGES, bias=[1.0, -2.0, 0.5], scale=1 / 255, dims=["N", "C", "H", "W"])
    nodes.add("Crop", IMAGES, border=[1, 2, 3, 0]).add("Crop", IMAGES, border=[2, 1, 1, 1], scale=[4, 3])
    nodes.add("Crop", IMAGES, border=[0, 1, 2, 3], dims=["N", "C", "H", "W"])
    nodes.add("DynamicSlice", IMAGES, Weight([1, -2]), Weight([9, 2**62]))
    nodes.add("DynamicSlice", IMAGES.astype("i"), *np.int32([[-4, 1], [-1, 3], [3, 1]]))
    for x in (IMAGES, floats(5), floats(4, 3), floats(2, 3, 4), floats(2, 3, 2, 3, 2)):
        for across, divides in [(None, None), (0, 0), (1, 0), (1, 1)]:
            nodes.add("MeanVarianceNormalization", x, across_channels=across, normalize_variance=divides)
    nodes.add("MeanVarianceNormalization", np.ones((1, 2, 2, 2), "f"))
    assert_close(nodes.run(sanitize=True), nodes.run_onnxruntime())


def test_the_standard_normalization_still_runs_before_its_first_opset():
    got = Nodes(8).add("MeanVarianceNormalization", IMAGES, axes=[1, 3]).run()
    assert_close(got, Nodes(13).add("MeanVarianceNormalization", IMAGES, axes=[1, 3]).run_onnxruntime())


@pytest.mark.parametrize(
    ("op_type", "attributes", "complaint"),
    [
        ("ScaledTanh", {"alpha": 1.0}, "attribute beta is missing"),
        ("ImageScaler", {"bias": [1.0]}, "channels and of biases"),
        ("Crop", {"border": [1, 1]}, "4 elements"),
        ("Crop", {"border": [-1, 0, 0, 0]}, "border"),
        ("Crop", {"border": [4, 0, 3, 0]}, "inside the image"),
        ("Crop", {"border": [0, 2, 0, 0], "scale": [4, 1]}, "inside the image"),
        ("MeanVarianceNormalization", {"axes": [0], "across_channels": 1}, "axes excludes"),
    ],
)
def test_malformed_nodes_are_refused(op_type, attributes, complaint):
    with pytest.raises(emx_cgen.CompileError, match=complaint):
        emx_cgen.compile(Nodes(8).add(op_type, IMAGES, **attributes).model)
