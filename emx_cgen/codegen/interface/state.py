"""The memory that a model keeps between calls, and the functions that come with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass

import numpy as np

from emx_cgen.codegen.printing.literals import initializer_lines
from emx_cgen.codegen.printing.names import Namer, comment_text
from emx_cgen.codegen.printing.statements import comment_lines, function_text, indented
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import Array, DType
from emx_cgen.ir.expr import Shape, Var, as_expr, derived_in
from emx_cgen.ir.graph import State
from emx_cgen.ir.tensor import Tensor
from emx_cgen.limits import MAX_STATIC_BYTES

_ALIGNMENT = 16  # each tensor starts at a multiple of this within the state


@dataclass(frozen=True)
class StateLayout:
    """The state starts with a head of int32_t words.

    They are the extents that grow; then for each of `held_dims` 1 more than its value, or 0 before the first call; and
    last a mark that is set while a call is changing the state.
    """

    offsets: dict[Tensor, int]
    size: int  # in bytes
    getters: dict[Var, str]  # the function that gives each growing extent
    shapes: dict[Tensor, Shape]  # the part of each tensor that is in use
    held_dims: tuple[Var, ...]  # parameters that shape the state, such as a batch
    overwritten: tuple[Tensor, ...]  # the tensors whose present value a call may destroy
    initial: dict[Tensor, Array]  # as in `State`, with no axis along which the value only repeats
    first_lengths: tuple[int, ...]  # the growing extents as a stream starts

    @property
    def head_bytes(self) -> int:
        return _head_bytes(self.getters, self.held_dims)

    @property
    def table_bytes(self) -> int:
        """The constants of NAME_reset."""
        return sum(value.nbytes for value in self.initial.values())


def _head_bytes(extents: Sized, held_dims: Sized) -> int:
    return 4 * (len(extents) + len(held_dims) + 1)


def _without_repeats(value: Array) -> Array:
    """An axis along which all bits repeat gets the extent 1, so that NAME_reset stores them once."""
    for axis in range(value.ndim):
        first = value.take([0], axis) if value.shape[axis] else value
        if np.broadcast_to(first, value.shape).tobytes() == value.tobytes():
            value = first
    return value


def lay_out_state(
    state: State,
    name: str,
    dims: dict[Var, str],
    namer: Namer,
    element_bytes: Callable[[DType], int],
    is_updatable: bool,
) -> StateLayout:
    shapes = {tensor.memory: tensor.old.shape for tensor in state.tensors}
    extents = [as_expr(extent) for shape in shapes.values() for extent in shape]
    extents += [derived.definition for derived in derived_in(extents)]
    held = tuple(dim for dim in dims if any(dim in extent.variables for extent in extents))
    offsets, size = {state.lengths: 0}, _head_bytes(state.extents, held)
    for tensor in (tensor.memory for tensor in state.tensors):
        offsets[tensor] = size + -size % _ALIGNMENT
        size = offsets[tensor] + int(as_expr(tensor.size).value) * element_bytes(tensor.dtype)
    size += -size % _ALIGNMENT
    if size > MAX_STATIC_BYTES:
        raise UnsupportedError(
            f"the state would take {size:,} bytes, past the limit of {MAX_STATIC_BYTES:,}",
            "state tighter bounds with --input-dim",
        )
    # Each getter has a macro in capitals that ends in _MAX, as a bounded dimension has.
    capitals = {f"{name}_{c_name}".upper() for dim, c_name in dims.items() if dim.capacity is not None}
    taken_by_c = {f"{name.upper()}_OK", "size_t", "ptrdiff_t", "wchar_t"}
    getters = {}
    for extent in state.extents:
        getter = f"{name}_{namer.fresh(extent.name, 'extent')}"
        while getter in namer.taken or getter in taken_by_c or getter.upper() in capitals:
            getter = f"{name}_{namer.fresh(extent.name, 'extent')}"
        namer.taken.add(getter)
        capitals.add(getter.upper())
        getters[extent] = getter
    # What is appended lies past the present extent, so it counts only once the lengths are written.
    overwritten = (state.lengths, *(tensor.memory for tensor in state.tensors if tensor.new is not tensor.memory))
    initial = {
        tensor: value.reshape(value.shape or (1,) * tensor.rank)
        for tensor, value in state.initial.items()
        if tensor.size != 0
    }
    initial = initial if is_updatable else {tensor: _without_repeats(value) for tensor, value in initial.items()}
    lengths = np.broadcast_to(state.initial.get(state.lengths, 0), len(getters)).tolist()
    return StateLayout(offsets, size, getters, shapes, held, overwritten, initial, tuple(lengths))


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


def _initialised(tensor: Tensor, value: Array, offset: int, pointer: str | None) -> list[str]:
    """Fills the tensor from a table, whose axes of extent 1 repeat. `pointer` leads to one among the weights."""
    shape, c_type = [int(as_expr(extent).value) for extent in tensor.shape], tensor.dtype.c_type
    terms, stride, own_stride = [], 1, 1
    for extent, own in zip(reversed(shape), reversed(value.shape)):
        terms += [f"(((i / {stride}) % {extent}) * {own_stride})"] * (own > 1)
        stride, own_stride = stride * extent, own_stride * own
    position = "i" if own_stride == stride else " + ".join(terms) or "0"
    table = [
        f"static const {c_type} initial[{value.size}] = {{",
        *"".join(initializer_lines(value, tensor.dtype)).splitlines(),
        "};",
    ]
    return [
        f"/* {comment_text(f'{tensor.name[:80]} {tensor}')} */",
        *([f"const {c_type} *const initial = {pointer};"] if pointer else table),
        f"{c_type} *const elements = (void *)&((unsigned char *)state)[{offset}];",
        f"for (ptrdiff_t i = 0; i < {stride}; ++i) {{",
        *indented([f"elements[i] = initial[{position}];"]),
        "}",
    ]


def state_functions(layout: StateLayout, name: str, prefix: str, pointers: Mapping[Tensor, str]) -> str:
    """`pointers` leads to the initial value of each tensor that has it in the weight file."""
    body = [f"(void)memset(state, 0, {prefix}_STATE_BYTES);"]
    if pointers:
        mark = f"((int32_t *)state)[{layout.head_bytes // 4 - 1}] = 1; /* It needs another reset, with weights. */"
        body += [f"if ({name}_weights == NULL) {{", *indented([mark, "return;"]), "}"]
    for tensor, value in layout.initial.items():
        body += ["{", *indented(_initialised(tensor, value, layout.offsets[tensor], pointers.get(tensor))), "}"]
    functions = [function_text([f"void {name}_reset(void *state)"], indented(body))]
    for position, getter in enumerate(layout.getters.values()):
        body = ["const int32_t *const lengths = state;", f"return (int)lengths[{position}];"]
        functions.append(function_text([f"int {getter}(const void *state)"], indented(body)))
    return "\n".join(functions)
