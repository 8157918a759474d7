"""The page of `emx-cgen report --html`. In its pictures, steps run from left to right and addresses upwards.

Widths are shares of the picture's, so that it fits any screen while its letters keep their size.
"""

from collections.abc import Sequence
from typing import Any

import jinja2

from emx_cgen.memory.regions import MemoryRegion
from emx_cgen.report import Layer, PlacedBuffer, Report

_HEIGHT = 340
_SCREENS = {"wide": 880, "narrow": 270}  # the least width of a picture on each
_LETTER_WIDTH, _STEP_MARK_WIDTH = 6.8, 30


def render_page(
    title: str,
    report: Report,
    totals: list[tuple[str, str, str]],
    columns: Sequence[str],
    rows: list[list[str]],
    advice: str = "",
) -> str:
    """`rows` holds the text of each layer under `columns`. Low boxes are drawn last, as a high one may overlap them."""
    steps = max([*(layer.step for layer in report.layers), *(b.last_step for b in report.buffers)], default=0) + 1
    peak = report.peak if report.peak and report.peak.ram_bytes else None
    regions: list[MemoryRegion | None] = [region for region in report.regions if region.used]
    environment = jinja2.Environment(loader=jinja2.PackageLoader("emx_cgen.cli", "templates"), autoescape=True)
    environment.filters |= {"commas": "{:,}".format, "percent": "{:.3%}".format}
    return environment.get_template("report.html").render(
        title=title,
        advice=advice,
        totals=totals,
        columns=columns,
        rows=[(row, layer, peak and peak.ram_bytes == layer.ram_bytes) for row, layer in zip(rows, report.layers)],
        pictures=[_picture(report, region, steps, peak) for region in regions or [None]] if peak else [],
        peak=peak and _peak(report, peak, steps),
        height=_HEIGHT,
        step_marks=[
            (screen, (step + 0.5) / steps, step)
            for screen, width in _SCREENS.items()
            for step in range(0, steps, steps * _STEP_MARK_WIDTH // width + 1)
        ],
    )


def _picture(report: Report, region: MemoryRegion | None, steps: int, peak: Layer) -> dict[str, Any]:
    numbered = [(n, buffer) for n, buffer in enumerate(report.buffers, 1) if buffer.region == (region and region.name)]
    numbered.sort(key=lambda entry: (entry[1].first_step, entry[1].offset))
    top = max(buffer.offset + buffer.bytes for _, buffer in numbered)
    return {
        "region": region,
        "boxes": [{**_box(buffer, steps, _HEIGHT / top), "number": n} for n, buffer in numbered],
        "byte_marks": [(_HEIGHT * (1 - quarter / 4), _short(top * quarter // 4)) for quarter in range(5)],
        "peak_y": max(0.0, _HEIGHT * (1 - (peak.ram_bytes or 0) / top)),
    }


def _short(count: int) -> str:
    return f"{count:,}" if count < 10**6 else f"{count / 10**6:.1f} M"


def _box(buffer: PlacedBuffer, steps: int, up: float) -> dict[str, Any]:
    share, height = (buffer.last_step - buffer.first_step + 1) / steps, buffer.bytes * up
    texts = (buffer.type, f"{buffer.bytes:,}") if height >= 14 else ()
    labels = {
        screen: next((text for text in texts if len(text) * _LETTER_WIDTH < share * width - 4), "")
        for screen, width in _SCREENS.items()
    }
    place = {"x": buffer.first_step / steps, "y": _HEIGHT - buffer.offset * up - height}
    return {**place, "width": share, "height": height, "labels": labels, "buffer": buffer}


def _peak(report: Report, first: Layer, steps: int) -> dict[str, Any]:
    live, is_left = first.ram_bytes or 0, first.step < steps / 2
    return {
        "bytes": live,
        "first": first,
        "shared": sum(b.bytes for b in report.buffers if b.first_step <= first.step <= b.last_step) - live,
        "bands": [layer.step / steps for layer in report.layers if layer.ram_bytes == live],
        "band_width": 1 / steps,
        "label_x": (first.step + (not is_left)) / steps,
        "anchor": "start" if is_left else "end",
    }
