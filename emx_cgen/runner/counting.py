"""Exact instruction counts under QEMU, for a whole model and for each layer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emx_cgen.codegen.program import Program
from emx_cgen.errors import OptionError, RunError
from emx_cgen.runner.driver import RESPONSE, driver_source, probe_source
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.machines import Board, machine_for
from emx_cgen.runner.marshal import Exchange
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.targets import Target

_RECORDS, _LOG = "counts.bin", "blocks.log"
_WHOLE, _STACK = -2, -3  # labels in boards/probe.c; a layer's label is its step
_SHIFT = 7  # an instruction lasts 2**7 ns, or over three ticks of a board's clock, so rounding gives exact counts


@dataclass(frozen=True)
class Counts:
    total: int  # one call of NAME_run
    layers: dict[int, int]  # by position in `Program.plan.steps`; empty without the option `trace_layers`
    stack_bytes: int | None  # found by painting the stack; None off a board
    outputs: list[Any]


def is_emulated(target: Target) -> bool:
    """Whether it runs in an emulator, where instructions are counted as time would mean nothing."""
    emulator = machine_for(target).emulator
    return emulator is not None and not emulator.is_full_speed


def count_instructions(
    program: Program, target: Target, options: BuildOptions, inputs: Sequence[Any], state: bytes = b""
) -> Counts:
    """The total is from a build without the layers' hooks."""
    if not is_emulated(target):
        raise OptionError(f"{target.name} runs directly on this host", "count instructions on an emulated --target")
    exchange = Exchange.of(program.signature, inputs, target.big_endian, state)
    whole, outputs = _measure(program, target, options, exchange, by_layer=False)
    layers = _measure(program, target, options, exchange, by_layer=True)[0] if program.traces_layers else {}
    return Counts(whole[_WHOLE], dict(layers), whole[_STACK] or None, outputs)


def _measure(
    program: Program, target: Target, options: BuildOptions, exchange: Exchange, by_layer: bool
) -> tuple[Counter[int], list[Any]]:
    board = machine_for(target).board
    counters = f"{board.counters if board else 0:#x}u"
    probe = probe_source(
        "probe", counters=counters, on_board=int(bool(board)), layers=int(by_layer), file=f'"{_RECORDS}"'
    )
    executable = Executable(program, target, options.for_measuring(), driver=driver_source(program, probe))
    flags = ["-d", "in_asm,exec,nochain", "-D", _LOG]
    if board:
        flags = ["-icount", f"shift={_SHIFT if board.counters else 0},sleep=off"]
    with executable.finished_run(exchange.request(), flags) as folder:
        outputs = exchange.results((folder / RESPONSE).read_bytes(), program)
        records = np.fromfile(folder / _RECORDS, f"{exchange.byte_order}i4").reshape(-1, 3).tolist()
        stretches = [record for record in records if record[0] != _STACK]
        if board:
            counts = [_instructions(board, ticks % 2**32, coarse) for _, ticks, coarse in stretches]
        else:
            with (folder / _LOG).open(errors="replace") as log:
                counts = list(_logged_stretches(log))
    if len(counts) != len(stretches):
        raise RunError("the emulator's log does not show the probes", "is the program stripped of its symbols?")
    totals = Counter({label: size for label, size, _ in records if label == _STACK})
    for (label, _, _), count in zip(stretches[1:], counts[1:]):
        totals[label] += count - counts[0]
    return totals, outputs


def _instructions(board: Board, ticks: int, coarse: int) -> int:
    """A Cortex-M gives 256 for each clock cycle, and 10 ms steps. RISC-V gives instructions, and steps of 2**24."""
    per_second = 256 * board.clock_hertz
    ticks += 2**32 * round((coarse * (per_second // 100 or 2**24) - ticks) / 2**32)
    return round(ticks * 1e9 / (per_second * 2**_SHIFT)) if per_second else ticks


def _logged_stretches(log: Iterable[str]) -> Iterator[int]:
    """QEMU lists a block's instructions as it translates them, just before the first of the block's runs."""
    blocks: dict[str, tuple[int, str]] = {}
    listed, count = 0, None
    for line in log:
        if line.startswith("0x"):
            listed += bool(re.match(r"0x\w+:\s+(?:[0-9a-f]{2,8} )+\s+\S", line))  # long ones take further lines
        elif line.startswith("Trace"):
            if listed:
                blocks[line], listed = (listed, line.rpartition("]")[2].strip()), 0
            size, function = blocks.get(line, (0, ""))
            if function == "emx_probe_begin":
                count = 0
            elif count is not None and function == "emx_probe_end":
                yield count
                count = None
            elif count is not None:
                count += size
