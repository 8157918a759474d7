"""The memory that a model keeps between calls, and the functions that come with it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from emx_cgen.codegen.printing.names import Namer, comment_text
from emx_cgen.codegen.printing.statements import comment_lines, function_text, indented
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Var, as_expr
from emx_cgen.ir.graph import State
from emx_cgen.ir.tensor import Tensor
from emx_cgen.limits import MAX_STATIC_BYTES

_ALIGNMENT = 16  # of each tensor within the state


@dataclass(frozen=True)
class StateLayout:
    offsets: dict[Tensor, int]
    size: int  # in bytes
    getters: dict[Var, str]  # the function that gives each growing extent

    @property
    def length_bytes(self) -> int:
        """The state starts with the extents that grow, each an int32_t."""
        return 4 * len(self.getters)


def lay_out_state(state: State, name: str, namer: Namer, element_bytes: Callable[[DType], int]) -> StateLayout:
    offsets, size = {}, 0
    for tensor in (state.lengths, *(tensor.memory for tensor in state.tensors)):
        offsets[tensor] = size
        size += int(as_expr(tensor.size).value) * element_bytes(tensor.dtype)
        size += -size % _ALIGNMENT
    if size > MAX_STATIC_BYTES:
        raise UnsupportedError(
            f"the state would take {size:,} bytes, past the limit of {MAX_STATIC_BYTES:,}; "
            "state tighter bounds with --input-dim"
        )
    getters = {}
    for extent in state.extents:
        while (getter := f"{name}_{namer.fresh(extent.name, 'extent')}") in namer.taken:
            pass
        namer.taken.add(getter)
        getters[extent] = getter
    return StateLayout(offsets, max(size, _ALIGNMENT), getters)


def state_macros(layout: StateLayout, prefix: str) -> list[str]:
    bounds = [f"#define {getter.upper()}_MAX {extent.capacity}" for extent, getter in layout.getters.items()]
    return [f"#define {prefix}_STATE_BYTES {layout.size}u", *bounds]


def state_declarations(layout: StateLayout, name: str, prefix: str) -> list[str]:
    about = (
        f"Starts a stream. Its state is {prefix}_STATE_BYTES bytes at an address divisible by 8, and holds no "
        "pointers, so a copy of those bytes saves or forks the stream."
    )
    lines = [*comment_lines(about), f"void {name}_reset(void *state);"]
    for extent, getter in layout.getters.items():
        lines += [f'/* How far "{comment_text(extent.name)}" has grown. */', f"int {getter}(const void *state);"]
    return lines


def state_functions(layout: StateLayout, name: str, prefix: str) -> str:
    clear = f"(void)memset(state, 0, {prefix}_STATE_BYTES);"
    functions = [function_text([f"void {name}_reset(void *state)"], indented([clear]))]
    for position, getter in enumerate(layout.getters.values()):
        body = ["const int32_t *const lengths = state;", f"return (int)lengths[{position}];"]
        functions.append(function_text([f"int {getter}(const void *state)"], indented(body)))
    return "\n".join(functions)
