"""What a compiled model costs."""

from __future__ import annotations

from dataclasses import dataclass

from emx_cgen.codegen.program import Program
from emx_cgen.ir.expr import Extent, as_expr
from emx_cgen.ir.extents import capacity_of
from emx_cgen.ir.graph import Graph


@dataclass(frozen=True)
class Report:
    """A figure is None where an unbounded dimension decides it."""

    workspace_bytes: int | None
    workspace_lower_bound: int | None
    ram_bytes: int | None
    flash_bytes: int
    weight_bytes: int
    weight_file_bytes: int
    macs: int | None
    link_flags: tuple[str, ...]
    warnings: tuple[str, ...]


def _at_most(extent: Extent) -> int | None:
    capacity = as_expr(capacity_of(extent))
    return int(capacity.hi) if all(dim.attr.capacity is not None for dim in capacity.variables) else None


def make_report(graph: Graph, program: Program) -> Report:
    workspace, weights = program.workspace_bytes, program.weights
    return Report(
        workspace_bytes=workspace,
        workspace_lower_bound=None if workspace is None else program.plan.lower_bound,
        ram_bytes=None if workspace is None else workspace + weights.file_bytes,
        flash_bytes=weights.embedded_bytes,
        weight_bytes=sum(weight.size for weight in weights.all),
        weight_file_bytes=weights.file_bytes,
        macs=_at_most(sum(step.macs for step in program.plan.steps)),
        link_flags=("-lm", *program.link_flags),
        warnings=tuple(graph.warnings),
    )
