"""From a model to its C files."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from emx_cgen.codegen.interface.selftest import Selftest
from emx_cgen.codegen.levels import share_workspace
from emx_cgen.codegen.module import Module
from emx_cgen.codegen.program import Program, emit_program
from emx_cgen.codegen.provenance import model_sha256
from emx_cgen.errors import OptionError
from emx_cgen.frontend.importer import import_model
from emx_cgen.frontend.loading import Model
from emx_cgen.ir.expr import Extent
from emx_cgen.ir.graph import Graph
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.reproducibility import reproducibly
from emx_cgen.kernels.planning import nodes_for_level
from emx_cgen.memory.workspace import RegionsTooSmallError
from emx_cgen.options import Options
from emx_cgen.passes.profile import ProfileCheck
from emx_cgen.pipeline import GRAPH_STAGES, LOWERING_STAGES, Settings, Stage, run_stage, stages_named
from emx_cgen.report import Report, enforce_limits, make_report, workspace_that_fits
from emx_cgen.schedule.scheduler import Scheduler
from emx_cgen.targets import Feature, Target, find_target

_GC_ALLOCATIONS = 200_000
_UNKNOWN_CPU = (
    "no C compiler tells what this CPU has, so `native` uses 128-bit vectors; "
    "name GCC or Clang with $CC, or give --target x86-64-v3"
)


@dataclass(frozen=True)
class Compilation:
    """`files` and `report` are public; the rest is for the runner."""

    program: Program
    report: Report
    target: Target
    guesses: Sequence[Extent] = ()  # the capacities that --max-extent would replace

    @property
    def files(self) -> dict[str, str | bytes]:
        return self.program.files


def _print_ir(text: str) -> None:
    print(text, flush=True)


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A large graph is many small objects, and Python's usual pace of collecting takes a fifth of the time."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _GC_ALLOCATIONS:  # another compilation, or the program, has seen to it
        yield
        return
    gc.set_threshold(_GC_ALLOCATIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_rarely()
def compile_model(
    model: Model,
    options: Options,
    begin: Callable[[str], None] = lambda stage: None,
    show: Callable[[str], None] = _print_ir,
    lists_plans: bool = False,
    selftest: Selftest | None = None,
) -> Compilation:
    """Calls `begin` with the name of each stage as it starts, and `show` with the text of --print-ir.

    With `lists_plans`, the report also holds the plans that were not taken. `selftest` is from runner/selftest.py.
    """
    target, shown = find_target(options.target, options.profile, options.cc), stages_named(options.print_ir)
    if options.parallel and (target.bare_metal or Feature.SIMD128 in target.features):
        raise OptionError(f"--parallel needs threads, which the target {target.name} lacks")
    if target.levels and (options.memory or options.emit_board_runner):
        raise OptionError(
            f"--memory and the board runner need one plan, but {target.name} has several", "choose another"
        )
    sha256 = model_sha256(model)  # first, so that its copy of the model does not raise the peak of memory
    numerics = Numerics.of(options, target)
    scheduler = Scheduler(target, options, numerics, None, lists_plans)
    settings = Settings(options, target, numerics, ProfileCheck(target.profile), scheduler)

    def run(stages: Iterable[Stage], module: Module, settings: Settings) -> Module:
        for stage in stages:
            run_stage(stage, module, settings, begin)
            if stage.name in shown:
                show(f"== after {stage.name} ==\n{module.format()}")
            if os.environ.get("EMX_CGEN_VERIFY_IR"):
                module.verify(stage.name)
        return module

    def lower(graph: Graph, scheduler: Scheduler, stated: Options) -> Compilation:
        modules: list[Module] = []
        for level in target.levels or (target,):
            nodes = nodes_for_level(graph.nodes, level) if target.levels else list(graph.nodes)
            own = replace(scheduler, target=level, chosen=None, plans=[]) if modules else scheduler
            module = Module(replace(graph, nodes=nodes, warnings=list(graph.warnings)))
            modules.append(run(LOWERING_STAGES, module, replace(settings, target=level, scheduler=own)))
        module, *levels = modules
        if levels:
            share_workspace(module, levels)
        begin("writing C")
        program = emit_program(module, target, stated, numerics, sha256, levels, selftest)
        return Compilation(program, make_report(module.graph, program, target, scheduler), target, graph.guesses)

    def fitted(graph: Graph, room: int | None, stated: Options) -> Compilation:
        """Takes ever smaller plans until one fits the regions of --memory."""
        while True:
            scheduler = Scheduler(target, options, numerics, room, lists_plans)
            try:
                return lower(graph, scheduler, stated)
            except RegionsTooSmallError:
                taken = scheduler.chosen.bytes if scheduler.chosen else None
                if not options.optimize or options.minimize == "ram" or (room and (taken is None or taken > room)):
                    raise
                room = taken - 1 if taken else sum(size for _, size in options.regions) + target.alignment

    with reproducibly(numerics.reproducible):
        begin("reading the graph")
        graph = run(GRAPH_STAGES, Module(import_model(model, options)), settings).graph
        if target.is_guessed:
            graph.warnings.append(_UNKNOWN_CPU)
        # A budget that does not change the plan leaves the C, and so its checksum, as it is.
        compilation = fitted(graph, None, replace(options, max_ram=None))
        # What the stack, the state and the loaded weights leave for the workspace is known only once there is a plan.
        room = workspace_that_fits(compilation.report, options)
        if room and options.optimize and options.minimize == "time":
            compilation = fitted(graph, room, options)
    enforce_limits(compilation.report, options)
    return compilation
