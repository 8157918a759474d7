"""Timing a model on this machine. Times are the thread's own CPU time, which other processes disturb least."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from emx_cgen.codegen.program import Program
from emx_cgen.runner.driver import RESPONSE, driver_source, probe_source
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.marshal import Exchange
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.targets import Target

ROUND_SECONDS = 0.05
_BATCH_SECONDS = 5e-4  # as in boards/timer.c
_TIMES = "times.bin"


class TimedModel:
    """A program compiled with `trace_layers` is timed layer by layer."""

    def __init__(
        self,
        program: Program,
        target: Target,
        options: BuildOptions,
        inputs: Sequence[Any],
        by_layer: bool = False,
        state: bytes = b"",
    ) -> None:
        probe = probe_source(
            "timer", seconds=ROUND_SECONDS, steps=len(program.plan.steps) * by_layer, file=f'"{_TIMES}"'
        )
        self._executable = Executable(program, target, options.for_measuring(), driver=driver_source(program, probe))
        self._exchange = Exchange.of(program.signature, inputs, target.big_endian, state)
        self._program = program
        self.outputs: list[Any] = []

    def times(self) -> list[float]:
        """Times one round, which also sets `outputs`: seconds a call for each batch, or seconds for each step."""
        with self._executable.finished_run(self._exchange.request()) as folder:
            self.outputs = self._exchange.results((folder / RESPONSE).read_bytes(), self._program)
            return [float(seconds) for seconds in np.fromfile(folder / _TIMES)]

    def round(self) -> float:
        return statistics.median(self.times())


def time_calls(function: Callable[[], object]) -> float:
    """Times one round of a Python function, measured as the C is."""
    times: list[float] = []
    calls, spent = 1, 0.0
    function()  # the others have had the caches since its last round
    while len(times) < 3 or spent < ROUND_SECONDS:
        start = time.thread_time()
        for _ in range(calls):
            function()
        batch = time.thread_time() - start
        if batch < _BATCH_SECONDS:
            calls *= 2
        else:
            times.append(batch / calls)
            spent += batch
    return statistics.median(times)


def interleave(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Returns the median of each timer over rounds in which they take turns, so that a slow spell of the machine hits
    them alike.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, one_round in contenders.items():
            times[name].append(one_round())
    return {name: statistics.median(samples) for name, samples in times.items()}
