"""The caches and the core of a target, by which kernels choose their tiles.

The defaults describe the x86-64 and Arm server cores of recent years.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Caches:
    line_bytes: int = 64
    first_level_bytes: int = 2**15
    ways: int = 8  # the lines in one set of the first level
    second_level_bytes: int = 2**19
    last_level_bytes: int = 2**23  # the share that one core can count on

    @property
    def way_bytes(self) -> int:
        """Addresses that lie a multiple of this apart compete for one set of the first level."""
        return self.first_level_bytes // self.ways

    @property
    def resident_bytes(self) -> int:
        """How many bytes of weights stay in the second level while the rows pass through it."""
        return self.second_level_bytes // 2


@dataclass(frozen=True)
class Core:
    multiply_adds: float = 2  # started in each cycle
    loads: float = 1.7  # two are possible in each cycle, but no loop was seen to sustain them
    multiply_add_latency: float = 4  # in cycles; each sum waits for its last step, so no step is shorter
    # The rest are estimates, which only rank the tiles that the figures above leave level.
    second_level_bytes: int = 128  # the bytes that arrive for each cycle which a step loses
    load_cycles: float = 1 / 16  # among tiles with equal arithmetic, the one with fewer loads wins
    loop_cycles: float = 0.25  # for counting and branching in each step
    store_cycles: float = 2  # to finish one accumulator
    tile_cycles: float = 12  # to start and leave a tile
