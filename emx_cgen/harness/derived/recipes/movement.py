"""Operators that rearrange, pick or resample elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emx_cgen.harness.derived.elements import FLOATS, INTEGERS
from emx_cgen.harness.derived.seeds import Seed, between, edge, f32, f64, i32, large, plain, reals, variant

_FIRST, _LAST = -(2**63), 2**63 - 1
_NONE = np.zeros(0, np.int64)
_TRANSFORMS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def seeds() -> Iterator[Seed]:
    for family in (_shapes, _pieces, _indexing, _resampling):
        yield from family()


def _shapes() -> Iterator[Seed]:
    for name in ("Identity", "Shape", "Size", "Flatten", "Transpose"):
        yield plain(name, (2, 3, 3))
        yield edge(name, (2, 0, 3))
    for name in ("Identity", "Shape", "Size", "Transpose"):
        yield edge(name, ())
    yield edge("Flatten", (2, 3), axis=2)
    yield edge("Flatten", (), axis=0)
    yield edge("Shape", (2, 3, 4), start=2, end=1)
    yield plain("Reshape", (2, 3, 3), [3, -1])
    yield edge("Reshape", (1, 1), _NONE)
    yield edge("Reshape", (), [1, 1])
    yield edge("Reshape", (2, 3, 4), [0, -1, 2])
    yield edge("Reshape", (0, 4), [2, 0, 2], allowzero=1)
    yield variant("Transpose", (2, 3, 1, 2, 2), perm=[3, 0, 4, 2, 1])
    yield large("Transpose", (37, 19))
    yield large("Transpose", (1, 17, 5, 7), perm=[0, 2, 3, 1])
    yield plain("Squeeze", (3, 1, 3, 1), [1])
    yield variant("Squeeze", (1, 3, 1, 2))
    yield edge("Squeeze", (1, 1), [-1, 0])
    yield plain("Unsqueeze", (3, 3), [1])
    yield edge("Unsqueeze", (), [0])
    yield edge("Unsqueeze", (2, 3), [-1, 0, -3])
    yield plain("Expand", (3, 1, 3), [2, 1, 2, 3])
    yield edge("Expand", (), [2, 2])
    yield edge("Expand", (2, 3), [1])
    yield edge("Expand", (1, 3), [0, 1])
    yield plain("Tile", (2, 3), [2, 3])
    yield edge("Tile", (2, 3), [0, 1])
    yield plain("Tile", (2, 3), 2.0, 1.0).at(1).but(formula=lambda x, tiles, axis: np.tile(x, (1, 2)))
    yield plain("DepthToSpace", (1, 8, 2, 1), blocksize=2)
    yield plain("SpaceToDepth", (1, 2, 2, 4), blocksize=2)
    for mode in ("DCR", "CRD"):
        yield variant("DepthToSpace", (2, 18, 1, 2), blocksize=3, mode=mode)
        yield variant("SpaceToDepth", (2, 2, 3, 6), blocksize=3, mode=mode)


def _pieces() -> Iterator[Seed]:
    yield plain("Concat", (2, 3), (2, 1), (2, 2), axis=1)
    yield variant("Concat", (2, 3), (2, 1)).at(1).but(formula=lambda a, b: np.hstack([a, b]))
    yield edge("Concat", (0, 3), (2, 3), (0, 3), (1, 3), axis=-2)
    yield edge("Concat", (2, 3), axis=0)
    yield plain("Split", (3, 5), [2, 3], axis=1).but(outputs="yy")
    yield variant("Split", (6, 2), num_outputs=3).but(outputs="yyy")
    yield edge("Split", (2, 7), axis=-1, num_outputs=3).but(outputs="yyy")
    yield edge("Split", (3, 2), [0, 3, 0]).but(outputs="yyy")
    yield plain("Slice", (3, 5), [0, 1], [2, 4])
    yield variant("Slice", (3, 5), [-4], [100], [1])
    yield variant("Slice", (4, 7), i32([1, 6]), i32([4, 0]), None, i32([2, -3]))
    yield edge("Slice", (4, 5), [-1, 1], [_FIRST, _LAST], [0, -1], [-1, 2])
    yield edge("Slice", (4, 5), [100, -100], [-100, 3], [1, 0], [-2, 1])
    yield edge("Slice", (4, 5), [3], [1])
    yield edge("Slice", (5,), [3], [_LAST], [0], [-1])
    yield plain("Pad", (2, 3), [1, 0, 0, 2], 1.0)
    yield variant("Pad", (2, 3), [0, 2, 1, 1])
    for mode in ("constant", "reflect", "edge"):  # Pad-1 leaves the order of pads open, and either gives these
        seed = variant("Pad", (3, 4), [1, 2, 2, 0], mode=mode)
        yield seed.but(versions=(1,), formula=lambda x, _, mode=mode: np.pad(x, [(1, 2), (2, 0)], mode))
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield variant("Pad", (3, 4), [2, 1, 0, 3], mode=mode)
    yield variant("Pad", (2, 3, 2), [1, 0, 2, 1], 1.0, i32([-1, 0]))
    yield edge("Pad", (4, 5), [-1, 2, 1, -2])
    yield edge("Pad", (0, 2), [1, 0, 1, 1], 1.0)
    yield edge("Pad", (3,), [4, 7], mode="wrap")
    yield edge("Pad", (5,), [-1, 2], mode="edge")
    yield plain("CenterCropPad", (5, 2), [2, 5])
    yield variant("CenterCropPad", (2, 4, 3), i32([6, 1]), axes=[-1, 1])
    yield plain("Trilu", (3, 4))
    yield edge("Trilu", (2, 3, 3), -1, upper=0)
    yield edge("Trilu", (2, 3), 2**40, upper=0)
    yield plain("ReverseSequence", (4, 3), [4, 1, 3])
    yield variant("ReverseSequence", (2, 3, 2), [2, 3], batch_axis=0, time_axis=1)
    yield plain("Col2Im", (1, 4, 4), [4, 4], [2, 2], strides=[2, 2])
    yield variant("Col2Im", (2, 8, 6), [4, 4], [2, 2], strides=[2, 1], pads=[1, 0, 1, 0], dilations=[1, 2])


def _indexing() -> Iterator[Seed]:
    yield plain("Where", [[True, False, True], [False, False, True]], (2, 3), (2, 3))
    yield edge("Where", [[True], [False]], (3,), ())
    yield edge("Where", False, (0, 2), (1, 2))
    yield plain("Compress", (3, 3), [True, False, True], axis=1)
    yield edge("Compress", (2, 3), [False, False], axis=0)
    yield edge("Compress", (2, 3), [False, True, True, False, True])
    yield plain("Gather", (4, 3), [[3, 0], [1, 0]])
    yield variant("Gather", (2, 4, 2), i32([-4, 3, -1]), axis=-2)
    yield edge("Gather", (3, 2), -1, axis=1)
    yield edge("Gather", (3, 2), _NONE)
    yield plain("GatherElements", (3, 3), [[2, 0, 1], [0, 1, 0]])
    yield edge("GatherElements", (3, 4), i32([[-1, 0], [-4, 2]]), axis=-1)
    yield plain("GatherND", (2, 3, 2), [[1, 2], [0, 0], [0, 1]])
    yield edge("GatherND", (2, 3, 4), [[[-1, -4]], [[0, 3]]], batch_dims=1)
    places, repeated = [[1, 0, 2], [0, 2, 1]], [[1, 1, -1], [1, 0, 2]]
    for name in ("Scatter", "ScatterElements"):
        yield plain(name, (3, 3), places, (2, 3))
        yield edge(name, (3, 4), i32([[-1, 0], [1, -4]]), (2, 2), axis=-1)
    yield plain("ScatterND", (4, 3), [[2], [0]], (2, 3))
    yield edge("ScatterND", (2, 3), [[-1, -3], [0, 2]], (2,))
    yield variant("ScatterElements", (3, 3), places, (2, 3), reduction="none")
    yield variant("ScatterND", (4, 3), [[2], [0]], (2, 3), reduction="none")
    for reduction in ("add", "mul", "max", "min"):
        yield variant("ScatterElements", (3, 3), repeated, (2, 3), reduction=reduction)
        yield variant("ScatterND", (4, 2), [[2], [0], [2]], (3, 2), reduction=reduction)
    yield plain("OneHot", [[0, 2], [1, 2]], 3, (2,))
    yield variant("OneHot", i32([0, 3, 1]), f32(4), (2,), axis=0)
    yield edge("OneHot", [-1, -3, 3, -4, 1], [3], (2,))
    yield edge("OneHot", 1, 2, (2,))
    yield plain("TensorScatter", (2, 4, 2), (2, 2, 2), [1, 2])
    yield variant("TensorScatter", (2, 3, 2), (2, 2, 2), mode="linear", axis=1).but(
        formula=lambda cache, update: np.concatenate([update, cache[:, 2:]], 1)
    )
    yield plain("ai.onnx.ml.ArrayFeatureExtractor", (2, 4), [3, 0, 0])
    yield plain("MaxUnpool", (1, 1, 2, 2), [[[[0, 6], [9, 15]]]], kernel_shape=[2, 2], strides=[2, 2])
    yield variant("MaxUnpool", (1, 2, 3), [[[0, 2, 3], [4, 5, 7]]], kernel_shape=[2], strides=[2], pads=[1, 1])


def _doubled(x: Any, *_: Any) -> Any:
    return x.repeat(2, 2).repeat(3, 3)


def _resampling() -> Iterator[Seed]:
    image, grow, shrink = (1, 2, 4, 5), f32([1, 1, 2, 3]), f32([1, 1, 0.75, 0.625])
    yield plain("Resize", (1, 1, 2, 3), None, grow)
    yield plain("Resize", (1, 1, 2, 3), grow).at(10).but(formula=_doubled)
    yield plain("Upsample", (1, 1, 2, 3), grow).but(formula=_doubled, versions=(7, 9))
    yield plain("Upsample", (1, 1, 2, 3), height_scale=2.0, width_scale=3.0).at(1).but(formula=_doubled)
    yield variant("Upsample", (1, 1, 2, 3), grow, mode="nearest").but(formula=_doubled, versions=(7, 9))
    level = reals((1, 2, 4, 1)).repeat(5, 3)  # these versions do not say where along a row a sample is taken
    for seed in (
        variant("Resize", level, f32([1, 1, 1, 2]), mode="linear").at(10),
        variant("Upsample", level, f32([1, 1, 1, 2]), mode="linear").at(7, 9),
        variant("Upsample", level, height_scale=1.0, width_scale=2.0, mode="bilinear").at(1),
    ):
        yield seed.but(formula=lambda x, *_: x.repeat(2, 3), types=FLOATS)
    for transform in _TRANSFORMS:
        how = {"coordinate_transformation_mode": transform}
        yield variant("Resize", image, None, None, [1, 2, 7, 3], mode="linear", **how).but(types=FLOATS)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        yield variant("Resize", (1, 1, 2, 3), None, f32([1, 1, 2, 4]), **how)
    how = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    yield (
        variant("Resize", (1, 1, 2, 3), f32([]), f32([1, 1, 2, 2]), **how)
        .at(11)
        .but(formula=lambda x, *_: x[:, :, [0, 1, 1, 1]][..., [0, 1, 1, 2, 2, 2]])
    )
    yield variant("Resize", image, None, None, [3, 3], axes=[2, 3], keep_aspect_ratio_policy="stretch")
    yield variant("Resize", image, None, shrink, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1).but(types=FLOATS)
    yield edge("Resize", (1, 1, 2, 3), None, f32([1, 1, 2, 4]), nearest_mode="floor")
    how = {"coordinate_transformation_mode": "pytorch_half_pixel"}
    yield edge("Resize", image, None, None, [1, 2, 1, 2], mode="linear", **how).but(types=FLOATS)
    yield edge("Resize", f64([[[[0, 8], [16, 40]]]]), None, f32([1, 1, 2, 1]), mode="linear").but(types=INTEGERS)
    yield large("Resize", (1, 17, 5, 6), None, f32([1, 1, 2, 2]), mode="linear")
    inside, around = f32(between(-0.9, 0.9, 1, 3, 3, 2)), f32(between(-1.9, 1.9, 2, 3, 2, 2))
    yield plain("GridSample", (1, 2, 3, 4), inside, mode="nearest")
    for mode in ("linear", "nearest", "cubic"):
        for padding in ("zeros", "border", "reflection"):
            corners = int(padding != "zeros" and mode != "nearest")
            seed = variant("GridSample", (2, 2, 3, 4), around, mode=mode, padding_mode=padding, align_corners=corners)
            yield seed.but(types=FLOATS)
    yield plain("AffineGrid", (2, 2, 3), [2, 1, 3, 4])
    yield variant("AffineGrid", (1, 3, 4), [1, 1, 2, 3, 2], align_corners=1)
    boxes, pooled = f64([[0.5, 0.5, 4, 3.5], [1, 0, 5, 4.5]]), {"output_height": 2, "output_width": 3}
    old = {"coordinate_transformation_mode": "output_half_pixel"}
    yield plain("RoiAlign", (2, 2, 5, 6), boxes, [1, 0], **pooled, **old)
    yield variant("RoiAlign", (2, 2, 5, 6), 2 * boxes, [1, 0], mode="avg", spatial_scale=0.5, sampling_ratio=2)
    regions = f64([[0, 0, 0, 3, 3], [1, 2, 0, 5, 3]])
    peaks = -np.abs(reals((2, 2, 5, 6)))
    peaks[..., ::2, ::2] *= -1  # the text does not say whether a region includes its end, so no maximum lies there

    def pool_regions(x: Any, *_: Any) -> Any:
        return np.stack([part.reshape(2, 2, 2, 2, 2).max((2, 4)) for part in (x[0, :, :4, :4], x[1, :, :4, 2:])])

    yield plain("MaxRoiPool", peaks, regions, pooled_shape=[2, 2]).but(formula=pool_regions)
    halved = variant("MaxRoiPool", peaks, regions * [1, 2, 2, 2, 2], pooled_shape=[2, 2], spatial_scale=0.5)
    yield halved.but(formula=pool_regions)
