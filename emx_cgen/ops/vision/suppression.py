"""NonMaxSuppression."""

from __future__ import annotations

from emx_cgen.ir import (
    INT32,
    INT64,
    Expr,
    Tensor,
    as_extent,
    cast,
    clamp,
    compute,
    const,
    define_extent,
    equal,
    maximum,
    minimum,
    nest,
    select,
    to_index,
)
from emx_cgen.ops.common import index_of, require_choice, require_rank, require_shape, scalar_of
from emx_cgen.ops.movement import sliced
from emx_cgen.ops.registry import op
from emx_cgen.ops.tensor.sorting import by_value, in_order


def _corners(boxes: Tensor, centred: bool) -> Tensor:
    """Returns each box as its two least coordinates and then its two greatest."""

    def element(image: Expr, box: Expr, side: Expr) -> Expr:
        a, b = boxes[image, box, side % 2], boxes[image, box, side % 2 + 2]
        return select(side < 2, *((a - b / 2, a + b / 2) if centred else (minimum(a, b), maximum(a, b))))

    return compute(boxes.shape, element)


def _overlap(corners: Tensor, image: Expr, a: Expr, b: Expr) -> Expr:
    """Intersection over union."""
    one, other = ([corners[image, box, side] for side in range(4)] for box in (a, b))
    height, width = (maximum(minimum(one[s + 2], other[s + 2]) - maximum(one[s], other[s]), 0) for s in range(2))
    own_area, other_area = ((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other))
    return select(height * width > 0, height * width / (own_area + other_area - height * width), 0)


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    require_choice(center_point_box, "center_point_box", (0, 1))
    require_rank(scores, "scores", 3)
    images, classes, candidates = scores.shape
    require_shape(boxes, "boxes", (images, candidates, 4))
    corners = _corners(boxes, bool(center_point_box))
    limit = clamp(index_of(most), 0, candidates) if most else const(0)
    allowed = cast(scalar_of(iou_threshold), corners.dtype) if iou_threshold else 0
    capacity = as_extent(images * classes * (candidates if limit.reads else limit))
    with nest() as n:
        selected = n.tensor(INT64, (capacity, 3))
        heap = n.tensor(INT32, [candidates], "heap")
        count = n.variable(0, "count")
        with n.when(limit > 0), n.loop(images, "image") as image, n.loop(classes, "label") as label:
            first, contenders = n.let(count, "first"), n.variable(0, "contenders")
            with n.loop(candidates, "box") as box:
                score = scores[image, label, box]
                with n.when(score > cast(scalar_of(score_threshold), score.dtype) if score_threshold else True):
                    n.store(heap, contenders, box)
                    n.increase(contenders)
            with in_order(n, heap, contenders, by_value(lambda item: scores[image, label, item], True)) as box:
                rival = n.variable(first, "rival")
                with n.repeat_while(rival < count):
                    with n.when(_overlap(corners, image, box, to_index(selected[rival, 2])) > allowed):
                        n.leave()
                    n.increase(rival)
                with n.when(equal(rival, count)):
                    for column, value in enumerate((image, label, box)):
                        n.store(selected, (count, column), value)
                    n.increase(count)
                with n.when(count - first >= limit):
                    n.leave()
        total = n.result(count)
    return sliced(selected, 0, 0, define_extent(total, capacity, "selected_count", counted=True))
