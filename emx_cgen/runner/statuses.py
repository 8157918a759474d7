"""Finding out where a compiled model returned a status, and putting that into words.

The C is built as it was written. Its caller only defines the status macros anew, so that each notes its line.
"""

from __future__ import annotations

from emx_cgen.codegen.program import Program
from emx_cgen.errors import StatusError
from emx_cgen.ir.dtypes import STRING
from emx_cgen.ir.graph import Check, Node
from emx_cgen.ir.statements import Status

HEADER = "model.h"
LINE = "emx_status_line"
_MEANINGS = {
    Status.INDEX_OUT_OF_RANGE: "an index in the data is out of range",
    Status.CAPACITY_EXCEEDED: "a size is past what the C can index",
    Status.SHAPE_MISMATCH: "shapes do not fit each other, or the declared shape of an output",
    Status.WEIGHTS_NOT_LOADED: "the weights are not loaded",
    Status.INVALID_VALUE: "an input holds a value that its operator does not accept",
    Status.BUSY: "another call is using the static workspace",
    Status.NEEDS_RESET: "an earlier call failed after it had changed the state",
}
_WAYS_OUT = {Status.CAPACITY_EXCEEDED: "give smaller inputs", Status.NEEDS_RESET: "reset the stream"}


def line_tracking(program: Program, qualifier: str = "") -> str:
    """Goes before the model's C, whose own copy of the header is then skipped.

    NAME_run compares the result of each layer that can fail with NAME_OK, so the last line noted is always one of its.
    """
    lines = [f'#include "{HEADER}"', f"static {qualifier} int {LINE};"]
    for status in Status:
        macro = f"{program.signature.macro_prefix}_{status.name}"
        lines += [f"#undef {macro}", f"#define {macro} ({LINE} = __LINE__, {status.value})"]
    return "\n".join(lines)


def status_error(program: Program, status: int, line: int) -> StatusError:
    """`line` is that of the main C file, or 0 if it is not known."""
    step = program.step_at(line)
    places = [f"node {origin.name!r} ({origin.op_type})" for origin in step.origins] if step else []
    place = f" at {places[0]}" if places and step and step.origins[0].position >= 0 else ""
    cause, way_out = _explained(program, status, step)
    return StatusError(f"the model returned status {status}{place}: {cause}", way_out, status)


def _explained(program: Program, status: int, step: Node | None) -> tuple[str, str]:
    if isinstance(step, Check) and step.status == status:
        return step.reason, step.way_out
    calls_extern = step and any(
        o.op_type == e.op_type for o in step.origins for e in program.signature.externs.values()
    )
    if calls_extern or status not in list(Status):
        return "an --extern function returned it", ""
    if status == Status.CAPACITY_EXCEEDED and step and any(x.dtype is STRING for x in step.writes()):
        return f"a string is past its capacity of {program.signature.string_capacity} bytes", "raise --string-capacity"
    return _MEANINGS[Status(status)], _WAYS_OUT.get(Status(status), "")
