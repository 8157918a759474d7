"""--memory: sharing the buffers out among several memories, the busiest to the fastest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from emx_cgen.memory.placing import Buffer, place_within


@dataclass(frozen=True)
class MemoryRegion:
    name: str
    capacity: int  # in bytes, as is the next
    used: int


def place_in_regions(buffers: list[Buffer], capacities: Sequence[int], work: Mapping[Buffer, float]) -> bool:
    """Sets each buffer's region and offset, and returns whether all fit. They come placed in one workspace.

    `work` is that of the steps that use a buffer. The more of it falls on one byte, the busier the buffer is.
    """
    busiest = sorted(buffers, key=lambda buffer: -work[buffer] / max(buffer.span, 1))
    largest = sorted(buffers, key=lambda buffer: -buffer.span)
    together, fast_first = {buffer: buffer.offset for buffer in buffers}, range(len(capacities))
    peak = max((buffer.end for buffer in buffers), default=0)

    def add(buffer: Buffer, choices: Iterable[int]) -> bool:
        for choice in choices:
            if place_within(regions[choice], buffer, capacities[choice]):
                regions[choice].append(buffer)
                buffer.region = choice
                return True
        return False

    # Small, busy buffers may leave no room for a large one. Then the large go first, and the busy move up afterwards.
    for order, choices in ((busiest, fast_first), (largest, fast_first[::-1]), (largest, fast_first)):
        regions: list[list[Buffer]] = [[] for _ in capacities]
        if all(add(buffer, choices) for buffer in order):
            break
    else:
        if peak > max(capacities):
            return False
        roomy = next(region for region in fast_first if peak <= capacities[region])
        regions = [list(buffers) if region == roomy else [] for region in fast_first]
        for buffer in buffers:
            buffer.region, buffer.offset = roomy, together[buffer]
    for buffer in busiest:
        if add(buffer, range(before := buffer.region)):
            regions[before].remove(buffer)
    for buffer in buffers:
        buffer.start = buffer.offset
    return True
