"""ImageDecoder. The decoders are in codegen/c/images.c and image_codecs.c."""

from __future__ import annotations

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import BOOL, INT32, UINT8, Expr, Status, Tensor, cast, compute, nest, require, row_major, to_index
from emx_cgen.ops.common import require_choice, require_rank
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.registry import op

_USUAL_MOST_EXTENT = 2048  # where neither the model nor --max-extent bounds the image
_LUMA_WEIGHTS = tuple(round(weight * 2**16) for weight in (0.299, 0.587, 0.114))  # ITU-R BT.601


@op("ImageDecoder")
def image_decoder(encoded: Tensor, *, node: NodeContext, pixel_format: str) -> Tensor:
    if node.numerics.reproducible:
        raise UnsupportedError("--reproducible cannot vouch for the host's image libraries", "decode outside the model")
    require_choice(pixel_format, "pixel_format", ("RGB", "BGR", "Grayscale"))
    require_rank(encoded, "the encoded stream", 1)
    require(encoded.dtype is UINT8, "the encoded stream must be of type uint8")
    require(encoded.shape[0] > 0, "the encoded stream is empty", Status.INVALID_VALUE)
    stream = (row_major(encoded).address(), encoded.shape[0])
    with nest() as n:
        found = n.tensor(INT32, (2,), "extents")
        valid = n.call("emx_image_extents", *stream, found.address(), writes=[found], returns=BOOL)
        n.require(valid, Status.INVALID_VALUE)
    extents, declared = [to_index(found[axis]) for axis in range(2)], node.declared_shape()
    if declared and declared.is_binding and len(declared.shape) == 3 and None not in declared.shape[:2]:
        size = node.shape([*extents, 3])[:2]
    else:
        size = tuple(node.extent(extent, _USUAL_MOST_EXTENT) for extent in extents)
    with nest() as n:
        rgb = n.tensor(UINT8, (*size, 3), "rgb")
        valid = n.call("emx_image_pixels", *stream, *size, rgb.address(), writes=[rgb], returns=BOOL)
        n.require(valid, Status.INVALID_VALUE)

    def grey(y: Expr, x: Expr, _: Expr) -> Expr:
        red, green, blue = (cast(rgb[y, x, c], INT32) * weight for c, weight in enumerate(_LUMA_WEIGHTS))
        return (red + green + blue + 2**15) >> 16

    if pixel_format == "Grayscale":
        return compute((*size, 1), grey, UINT8)
    return rgb if pixel_format == "RGB" else compute(rgb.shape, lambda y, x, c: rgb[y, x, 2 - c])
