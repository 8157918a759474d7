"""Finding out where a compiled model returned a status, and putting that into words.

The C is built as it was written. Its caller only defines the status macros anew, so that each notes its line.
"""

from __future__ import annotations

from emx_cgen.codegen.program import Program
from emx_cgen.errors import StatusError
from emx_cgen.ir.dtypes import STRING
from emx_cgen.ir.graph import Check, Node
from emx_cgen.ir.statements import Status
from emx_cgen.runner.contract import Failures, Step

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
_OF_EXTERN = "an --extern function returned it", ""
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
    return failures_of(program).error(status, line)


def failures_of(program: Program) -> Failures:
    usual = {str(status.value): (meaning, _WAYS_OUT.get(status, "")) for status, meaning in _MEANINGS.items()}
    steps = [_step(program, line, step) for line, step in program.step_lines]
    return Failures(steps, {**usual, "": _OF_EXTERN})


def _step(program: Program, line: int, node: Node) -> Step:
    origin = node.origins[0] if node.origins else None
    place = f" at node {origin.name!r} ({origin.op_type})" if origin and origin.position >= 0 else ""
    own: dict[str, tuple[str, str]] = {}
    if any(o.op_type == e.op_type for o in node.origins for e in program.signature.externs.values()):
        own[""] = _OF_EXTERN
    elif any(x.dtype is STRING for x in node.writes()):
        cause = f"a string is past its capacity of {program.signature.string_capacity} bytes"
        own[str(Status.CAPACITY_EXCEEDED.value)] = cause, "raise --string-capacity"
    if isinstance(node, Check):
        own[str(node.status.value)] = node.reason, node.way_out
    return Step(line, place, own, isinstance(node, Check) and node.guards_room)
