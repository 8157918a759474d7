"""The page of `emx-cgen report --html`. In its picture, steps run from left to right and addresses upwards."""

from collections.abc import Sequence
from typing import Any

import jinja2

from emx_cgen.report import PlacedBuffer, Report

_WIDTH, _HEIGHT = 960, 380  # the size of the picture's plot
_LETTER_WIDTH = 6.5
_PEAK_LABEL_MARGIN = 70  # keeps the centred label inside the picture


def render_page(
    title: str, report: Report, totals: list[tuple[str, str, str]], columns: Sequence[str], rows: list[list[str]]
) -> str:
    """`rows` holds the text of each layer under `columns`. Low boxes are drawn last, as a high one may overlap them."""
    steps = max([*(layer.step for layer in report.layers), *(b.last_step for b in report.buffers)], default=0) + 1
    top = max((buffer.offset + buffer.bytes for buffer in report.buffers), default=0) or 1
    across, up = _WIDTH / steps, _HEIGHT / top
    most_live = max((layer.ram_bytes or 0 for layer in report.layers), default=0)
    buffers = sorted(report.buffers, key=lambda buffer: (buffer.first_step, buffer.offset)) if most_live else []
    environment = jinja2.Environment(loader=jinja2.PackageLoader("emx_cgen.cli", "templates"), autoescape=True)
    environment.filters["commas"] = "{:,}".format
    return environment.get_template("report.html").render(
        title=title,
        totals=totals,
        columns=columns,
        rows=[(row, layer, 0 < most_live == layer.ram_bytes) for row, layer in zip(rows, report.layers)],
        boxes=[{**_box(buffer, across, up), "number": n} for n, buffer in enumerate(buffers, 1)],
        peak=_peak(report, most_live, across, up) if buffers else None,
        width=_WIDTH,
        height=_HEIGHT,
        step_marks=[((step + 0.5) * across, step) for step in range(0, steps, steps // 32 + 1)],
        byte_marks=[(_HEIGHT * (1 - quarter / 4), f"{top * quarter // 4:,}") for quarter in range(5)],
    )


def _box(buffer: PlacedBuffer, across: float, up: float) -> dict[str, Any]:
    width, height = (buffer.last_step - buffer.first_step + 1) * across, buffer.bytes * up
    labels = (label for label in (buffer.type, f"{buffer.bytes:,}") if len(label) * _LETTER_WIDTH < width - 4)
    place = {"x": buffer.first_step * across, "y": _HEIGHT - buffer.offset * up - height}
    label = next(labels, "") if height >= 14 else ""
    return {**place, "width": width, "height": height, "label": label, "buffer": buffer}


def _peak(report: Report, most_live: int, across: float, up: float) -> dict[str, Any]:
    layers = [layer for layer in report.layers if layer.ram_bytes == most_live]
    middle = (layers[0].step + 0.5) * across
    return {
        "bytes": most_live,
        "first": layers[0],
        "shared": sum(b.bytes for b in report.buffers if b.first_step <= layers[0].step <= b.last_step) - most_live,
        "bands": [layer.step * across for layer in layers],
        "band_width": across,
        "y": max(0.0, _HEIGHT - most_live * up),
        "label_x": min(max(middle, _PEAK_LABEL_MARGIN), _WIDTH - _PEAK_LABEL_MARGIN),
    }
