"""What keeps NAME_step from continuing a stream whose state no longer fits the call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from emx_cgen.codegen.interface.state import StateLayout
from emx_cgen.codegen.printing.statements import return_if
from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import INT32
from emx_cgen.ir.expr import Var, const
from emx_cgen.ir.functions import Invoke
from emx_cgen.ir.scalar import cast
from emx_cgen.ir.tensor import Tensor

HEAD = "emx_head"  # the C name of the words that the state starts with


def entry_checks(layout: StateLayout, dim_names: dict[Var, str], prefix: str) -> list[str]:
    lines = [f"int32_t *const {HEAD} = state;"]
    lines += return_if(f"{HEAD}[{_mark_position(layout)}] != 0", f"{prefix}_NEEDS_RESET")
    for position, dim in enumerate(layout.held_dims, len(layout.getters)):
        word = f"{HEAD}[{position}]"
        lines += return_if(f"({word} != 0) && (({word} - 1) != {dim_names[dim]})", f"{prefix}_SHAPE_MISMATCH")
    return lines


def with_marks(
    body: Sequence[st.Statement], layout: StateLayout, head: Tensor, overwritten: set[Tensor]
) -> list[st.Statement]:
    """Sets the mark before the first write to one of the `overwritten` buffers, and clears it once the call is done."""
    mark = head.element(_mark_position(layout))
    setting = [
        st.Comment("The state changes from here on, so a failure needs a reset."),
        st.Store(mark, const(1, INT32)),
    ]

    def writes_state(statement: st.Statement) -> bool:
        calls = (inner for inner in st.walk_statements([statement]) if isinstance(inner, Invoke))
        return not overwritten.isdisjoint([*st.written_in([statement]), *(x for call in calls for x in call.writes)])

    def marked(block: Sequence[st.Statement]) -> list[st.Statement]:
        result: list[st.Statement] = []
        for position, statement in enumerate(block):
            if isinstance(statement, st.If):
                result.append(replace(statement, then=marked(statement.then), otherwise=marked(statement.otherwise)))
            elif writes_state(statement):
                about = [result.pop()] if result and isinstance(result[-1], st.Comment) else []
                return [*result, *setting, *about, *block[position:]]
            else:
                result.append(statement)
        return result

    held = enumerate(layout.held_dims, len(layout.getters))
    stores = [st.Store(head.element(position), cast(dim + 1, INT32)) for position, dim in held]
    return [*marked(body), st.Comment("The state is whole."), *stores, st.Store(mark, const(0, INT32))]


def _mark_position(layout: StateLayout) -> int:
    return len(layout.getters) + len(layout.held_dims)
