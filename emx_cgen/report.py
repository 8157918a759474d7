"""What a compiled model costs. Weights and workspace are exact; code and stack depend on the C compiler."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

from emx_cgen.codegen.lowering.comments import describe_node
from emx_cgen.codegen.program import Program
from emx_cgen.codegen.weights import MAGIC
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.chains import Chain
from emx_cgen.ir.extents import fixed_capacity, typical
from emx_cgen.ir.graph import Graph, Nest, Node
from emx_cgen.ir.statements import arrays_in
from emx_cgen.ir.tensor import Tensor
from emx_cgen.memory.regions import MemoryRegion
from emx_cgen.memory.workspace import MemoryPlan, way_to_bound
from emx_cgen.options import Options
from emx_cgen.schedule.costs import chain_stack_bytes
from emx_cgen.schedule.scheduler import Scheduler
from emx_cgen.targets import Feature, Target

_SPILLED_VECTOR_BYTES = 768  # Clang keeps groups of RISC-V vectors across calls; this is for registers of 128 bits
_FRAME_WORDS = 96  # saved and spilled registers of NAME_run, a layer, and a helper or a function of libm
_MOST_NAMED = 4
_LARGE_LAYER = 4096  # elements


@dataclass(frozen=True)
class Layer:
    step: int  # its position in the order of execution
    nodes: str
    operators: tuple[str, ...]
    kernel: str
    macs: int | None
    flash_bytes: int  # weights that no earlier layer uses, wherever they are stored
    ram_bytes: int | None  # the workspace that is live while it runs
    stack_bytes: int
    scalar_reason: str = ""  # why a large layer has no vectors, on a target that has them
    chain: int | None = None  # the step of the chain in which it takes turns with other layers
    band_rows: int | None = None  # the rows that it computes in one turn


@dataclass(frozen=True)
class PlacedBuffer:
    name: str
    type: str
    offset: int
    bytes: int
    first_step: int
    last_step: int
    region: str | None = None  # the --memory in which its offset counts


@dataclass(frozen=True)
class PlanOption:
    ram_bytes: int  # as --max-ram counts it
    extra_instructions: float  # an estimate, as a share of the fastest plan's
    chained_layers: int
    is_chosen: bool


@dataclass(frozen=True)
class Report:
    """A figure is None where an unbounded dimension decides it."""

    workspace_bytes: int | None
    workspace_lower_bound: int | None  # the most that is live at once, and the room to align it
    stack_bytes: int  # an estimate, which a routine of the C library can exceed
    ram_bytes: int | None  # workspace, stack, state, and `loaded_bytes`
    code_bytes: int  # an estimate, without the C library
    flash_bytes: int  # code and weights, but for `loaded_bytes`
    weight_bytes: int
    weight_file_bytes: int
    macs: int | None
    link_flags: tuple[str, ...]
    warnings: tuple[str, ...]
    layers: tuple[Layer, ...]
    buffers: tuple[PlacedBuffer, ...]  # empty if an unbounded dimension decides their places
    state_bytes: int = 0  # the size of one stream's state
    plans: tuple[PlanOption, ...] = ()  # fastest first; the command `report` lists them
    loaded_bytes: int = (
        0  # NAME.bin, which NAME_load copies to RAM; 0 on bare metal, where NAME_bind leaves it in flash
    )
    layout_digest: str | None = None  # under --updatable: firmware takes the files that have the same as its C
    regions: tuple[MemoryRegion, ...] = ()  # those of --memory, which together are the workspace
    open_dims: tuple[str, ...] = ()  # the dimensions without a bound

    @property
    def peak(self) -> Layer | None:
        """The first of the layers during which the most is live."""
        return max(self.layers, key=lambda layer: layer.ram_bytes or 0) if self.buffers and self.layers else None


def make_report(graph: Graph, program: Program, target: Target, scheduler: Scheduler) -> Report:
    weights, plan = program.weights, program.plan
    workspace = plan.peak if plan.regions else program.workspace_bytes
    layers = tuple(_layers(program, target))
    stack, code = max((layer.stack_bytes for layer in layers), default=0), program.code_bytes
    state = program.signature.state.size if program.signature.state else 0
    loaded = 0 if target.bare_metal else weights.file_bytes
    regions: list[str | None] = [*(region.name for region in plan.regions), None]
    buffers = [
        PlacedBuffer(b.tensor.name, _held(b.tensor, plan), b.offset, b.span, b.first, b.last, regions[b.region])
        for b in plan.buffers
    ]
    report = Report(
        workspace_bytes=workspace,
        workspace_lower_bound=None if workspace is None else plan.lower_bound + workspace - plan.peak,
        stack_bytes=stack,
        ram_bytes=None if workspace is None else workspace + stack + state + loaded,
        code_bytes=code,
        flash_bytes=weights.embedded_bytes + weights.file_bytes - loaded + code,
        weight_bytes=sum(weight.size for weight in weights.all),
        weight_file_bytes=weights.file_bytes,
        macs=fixed_capacity(sum(step.macs for step in plan.steps)),
        link_flags=("-lm", *program.link_flags),
        warnings=tuple(graph.warnings),
        layers=layers,
        buffers=tuple(buffers) if plan.is_static else (),
        state_bytes=state,
        plans=tuple(_plans(scheduler, stack - chain_stack_bytes(plan.steps, target) + state + loaded)),
        loaded_bytes=loaded,
        layout_digest=weights.header[len(MAGIC) :].hex() if program.signature.is_updatable else None,
        regions=tuple(plan.regions),
        open_dims=tuple(dim.name for dim in graph.dims if dim.capacity is None),
    )
    return replace(report, warnings=(*report.warnings, *_why_no_smaller(report, graph, scheduler)))


def _why_no_smaller(report: Report, graph: Graph, scheduler: Scheduler) -> Iterable[str]:
    """Says so where --minimize ram has gained nothing."""
    if scheduler.options.minimize != "ram" or not scheduler.options.optimize:
        return
    if report.workspace_bytes is None:
        yield f"--minimize ram has no effect while the workspace is unbounded; {way_to_bound(graph.dims)}"
    elif report.peak and scheduler.chosen and scheduler.fastest and scheduler.chosen.bytes >= scheduler.fastest.bytes:
        yield (
            f"--minimize ram gains nothing: the peak is at {_named([(report.peak.ram_bytes or 0, report.peak)])}, "
            "which needs no less in any plan that computes rows in turns; shrink or quantise that layer"
        )


def with_linked_sizes(report: Report, flash_bytes: int, stack_bytes: int, ram_bytes: int) -> Report:
    """The report with a linker's figures. Stack and RAM only rise, so that --max-ram still takes what is reported."""
    stack = max(report.stack_bytes, stack_bytes)
    ram = None if report.ram_bytes is None else max(report.ram_bytes - report.stack_bytes + stack, ram_bytes)
    code = max(report.code_bytes + flash_bytes - report.flash_bytes, 0)
    return replace(report, stack_bytes=stack, ram_bytes=ram, code_bytes=code, flash_bytes=flash_bytes)


def _held(tensor: Tensor, plan: MemoryPlan) -> str:
    return f"{plan.windows[tensor].size:,} of {tensor!r}" if tensor in plan.windows else repr(tensor)


def _plans(scheduler: Scheduler, other_bytes: int) -> Iterable[PlanOption]:
    for choice in scheduler.plans:
        chained = sum(len(node.body) for node in choice.nodes if isinstance(node, Chain))
        yield PlanOption(choice.bytes + other_bytes, choice.extra_work, chained, choice is scheduler.chosen)


def _layers(program: Program, target: Target) -> Iterable[Layer]:
    plan = program.plan
    counted: set[str] = set()
    for_chains = chain_stack_bytes(plan.steps, target)
    turns = {
        node: (position, bands.rows)
        for position, chain in enumerate(plan.steps)
        if isinstance(chain, Chain)
        for node, bands in zip(chain.body, chain.bands)
    }
    for position, (step, live) in enumerate(zip(plan.steps, plan.live_bytes)):
        roots = {tensor.root for tensor in step.tensors()}
        sizes = {w.name: w.size for w in map(program.weights.of.get, roots) if w and w.name not in counted}
        counted.update(sizes)
        if step.writes() or sizes:
            operators = tuple(dict.fromkeys(origin.op_type for origin in step.origins))
            word = 4 if target.bare_metal else 16
            stack = word * (_FRAME_WORDS + 2 * len(roots)) + _array_bytes(step, program) + for_chains
            stack += _SPILLED_VECTOR_BYTES * (Feature.RVV in target.features)
            costs = fixed_capacity(step.macs), sum(sizes.values()), live if plan.is_static else None, stack
            is_large = any(typical(tensor.size) >= _LARGE_LAYER for tensor in step.tensors() if _is_swept(tensor, step))
            reason = program.scalar_reasons.get(step, "") if is_large else ""
            yield Layer(
                position, describe_node(step), operators, step.kernel, *costs, reason, *turns.get(step, (None, None))
            )


def _is_swept(tensor: Tensor, step: Node) -> bool:
    """Whether its size says how much work the step has. A table that is only looked up does not."""
    return not tensor.is_constant or step.macs != 0


def _array_bytes(step: Node, program: Program) -> int:
    arrays = arrays_in(step.body) if isinstance(step, Nest) else []
    return sum(array.size * program.signature.element_bytes(array.tensor.dtype) for array in arrays)


def workspace_that_fits(report: Report, options: Options) -> int | None:
    """What --max-ram leaves for the workspace, and at least 1. None unless the model is past that limit."""
    if options.max_ram is None or report.ram_bytes is None or report.ram_bytes <= options.max_ram:
        return None
    return max(options.max_ram - report.ram_bytes + (report.workspace_bytes or 0), 1)


def enforce_limits(report: Report, options: Options) -> None:
    """Refuses a model that is past --max-ram or --max-flash, and names the layers that are most to blame."""
    problems = []
    if options.max_ram is not None and report.ram_bytes is None:
        names = ", ".join(report.open_dims) or "it"
        problems.append(
            f"--max-ram cannot be met while a dimension is unbounded; bound {names} with --input-dim 'NAME<=N'"
        )
    elif options.max_ram is not None and (report.ram_bytes or 0) > options.max_ram:
        peak = max((layer.ram_bytes or 0 for layer in report.layers), default=0)
        at_peak = [(peak, layer) for layer in report.layers if layer.ram_bytes == peak]
        loaded = f", {report.loaded_bytes:,} of loaded weights" * bool(report.loaded_bytes)
        way_out = "shrink or quantise these layers"
        if loaded and not options.updatable:
            way_out = "embed the weights with --large-weight-threshold 0"
        loaded += f", {report.state_bytes:,} of state" * bool(report.state_bytes)
        problems.append(
            f"the model needs {report.ram_bytes:,} bytes of RAM ({report.workspace_bytes:,} of workspace, "
            f"{report.stack_bytes:,} of stack{loaded}), but --max-ram is {options.max_ram:,}. "
            f"{'No smaller plan was found. ' * options.optimize}The peak is at {_named(at_peak)}; {way_out}"
        )
    if options.max_flash is not None and report.flash_bytes > options.max_flash:
        weighty = [(layer.flash_bytes, layer) for layer in report.layers if layer.flash_bytes]
        largest = sorted(weighty, key=lambda entry: -entry[0])
        problems.append(
            f"the model needs {report.flash_bytes:,} bytes of flash ({report.flash_bytes - report.code_bytes:,} of "
            f"weights, about {report.code_bytes:,} of code), but --max-flash is {options.max_flash:,}. "
            f"The most weights are in {_named(largest)}; shrink or quantise these layers"
        )
    if problems:
        raise UnsupportedError("\n".join(problems))


def _named(layers: list[tuple[int, Layer]]) -> str:
    names = [f"step {layer.step} ({size:,} bytes: {layer.nodes})" for size, layer in layers[:_MOST_NAMED]]
    return ", ".join(itertools.chain(names, ["and others"] * (len(layers) > _MOST_NAMED))) or "no layer"
