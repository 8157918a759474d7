"""RNN, GRU and LSTM. One product projects the inputs of all steps, so that only the recurrence runs in the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, Unpack

from emx_cgen.ir import Expr, Shape, Tensor, as_expr, clamp, compute, filled, require, select, to_index
from emx_cgen.ops.broadcasting import added, converted, elementwise
from emx_cgen.ops.common import fixed, require_choice, require_lengths, require_rank, require_shape
from emx_cgen.ops.context import NodeContext
from emx_cgen.ops.control.repeating import Iteration, repeat
from emx_cgen.ops.elementwise.activations import ACTIVATIONS
from emx_cgen.ops.linalg.matrices import matrix_product
from emx_cgen.ops.movement import concatenated, moved_axis, row_of, sliced, unsqueezed
from emx_cgen.ops.registry import op

Activation = Callable[[Expr], Expr]

# The defaults of what each activation takes from activation_alpha and activation_beta.
_DEFAULTS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softsign", "Softplus", "Tanh"), ()),
    "Affine": (1.0, 0.0),
    "ScaledTanh": (1.0, 1.0),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "Elu": (1.0,),
}
_ZERO_IN_ONNXRUNTIME = ("Affine", "ScaledTanh", "ThresholdedRelu")  # there, what is not given is 0
_NAMES = {name.lower(): name for name in _DEFAULTS}


class CellSettings(TypedDict, total=False):
    activation_alpha: list[float]
    activation_beta: list[float]
    activations: list[str]
    clip: float
    hidden_size: int
    input_forget: int
    linear_before_reset: int
    output_sequence: int  # an attribute of opset 1; the outputs that are named say the same


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], node: NodeContext
) -> list[Activation]:
    supplies = (iter(alphas), iter(betas))
    result: list[Activation] = []
    for spelt in names:
        require_choice(spelt.lower(), "an activation", list(_NAMES))
        name = _NAMES[spelt.lower()]
        parameters = {}
        for key, supply, default in zip(("alpha", "beta"), supplies, _DEFAULTS[name]):
            value = next(supply, None)
            if value is None and default and name in _ZERO_IN_ONNXRUNTIME:
                value = 0.0 if node.follows_onnxruntime(f"the default {key} of the activation {name}") else None
            parameters[key] = default if value is None else value
        result.append(partial(ACTIVATIONS[name], **parameters))
    return result


@dataclass(frozen=True)
class _Cell:
    """One direction's weights and options. Gates lie side by side along the columns."""

    size: int
    recurrence: Tensor  # [size, gates * size]
    bias: Tensor  # the recurrence's own
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float | None
    linear_before_reset: bool
    input_forget: bool
    product: Callable[[str, Tensor], Tensor] | None  # multiplies by "W" or "R" in another way, for quantised weights

    def activate(self, which: int, value: Expr) -> Expr:
        return self.activations[which](value if self.clip is None else clamp(value, -self.clip, self.clip))

    def gate(self, gates: Tensor, number: int, row: Expr, column: Expr) -> Expr:
        return gates[row, number * self.size + column]


def _rnn(cell: _Cell, projected: Tensor, h: Tensor) -> list[Tensor]:
    return [elementwise(partial(cell.activate, 0), added(matrix_product(h, cell.recurrence), projected))]


def _gru(cell: _Cell, projected: Tensor, h: Tensor) -> list[Tensor]:
    size = cell.size
    recurrence = cell.recurrence if cell.linear_before_reset else sliced(cell.recurrence, 1, 0, 2 * size)
    recurred = matrix_product(h, recurrence)

    def gate(number: int, b: Expr, j: Expr) -> Expr:
        return cell.activate(0, cell.gate(recurred, number, b, j) + cell.gate(projected, number, b, j))

    if cell.linear_before_reset:
        memory = compute(h.shape, lambda b, j: gate(1, b, j) * (cell.gate(recurred, 2, b, j) + cell.bias[2 * size + j]))
    else:
        reset = compute(h.shape, lambda b, j: gate(1, b, j) * h[b, j])
        memory = matrix_product(reset, sliced(cell.recurrence, 1, 2 * size, size))

    def element(b: Expr, j: Expr) -> Expr:
        update, candidate = gate(0, b, j), cell.activate(1, cell.gate(projected, 2, b, j) + memory[b, j])
        return (1 - update) * candidate + update * h[b, j]

    return [compute(h.shape, element)]


def _lstm(cell: _Cell, projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    gates = added(cell.product("R", h) if cell.product else matrix_product(h, cell.recurrence), projected)

    def gate(number: int, watched: Tensor, b: Expr, j: Expr) -> Expr:
        value = cell.gate(gates, number, b, j)
        if cell.peepholes:
            value += cell.peepholes[number * cell.size + j] * watched[b, j]
        return cell.activate(0, value)

    def remembered(b: Expr, j: Expr) -> Expr:
        admit = gate(0, c, b, j)
        keep = 1 - admit if cell.input_forget else gate(2, c, b, j)
        return keep * c[b, j] + admit * cell.activate(1, cell.gate(gates, 3, b, j))

    new_c = compute(c.shape, remembered)
    return [compute(h.shape, lambda b, j: gate(1, new_c, b, j) * cell.activations[2](new_c[b, j])), new_c]


_KINDS: dict[str, tuple[Callable[..., list[Tensor]], int, list[str]]] = {  # the step, its gates, its activations
    "RNN": (_rnn, 1, ["Tanh"]),
    "GRU": (_gru, 3, ["Sigmoid", "Tanh"]),
    "LSTM": (_lstm, 4, ["Sigmoid", "Tanh", "Tanh"]),
}


def _run(
    advance: Callable[..., list[Tensor]],
    projected: Tensor,
    state: list[Tensor],
    lengths: Tensor | None,
    backwards: bool,
    node: NodeContext,
) -> list[Tensor | None]:
    """Gives the hidden state of every step, if it is wanted, and then the last state."""
    steps = projected.shape[0]

    def time(iteration: Expr) -> Expr:
        return steps - 1 - iteration if backwards else iteration

    def while_running(now: Expr, x: Tensor, otherwise: Tensor | None = None) -> Tensor:
        if lengths is None:
            return x
        return compute(
            x.shape, lambda b, j: select(now < to_index(lengths[b]), x[b, j], otherwise[b, j] if otherwise else 0)
        )

    def body(iteration: Expr, old: list[Tensor]) -> Iteration:
        now = time(iteration)
        new = [while_running(now, *pair) for pair in zip(advance(row_of(projected, now), *old), old)]
        return Iteration(new, [while_running(now, new[0])] if node.wants(0) else [])

    every = None
    if steps == 1:
        step = body(as_expr(0), state)
        state, every = list(step.state), unsqueezed(step.gathered[0], 0) if step.gathered else None
    elif steps != 0:
        state, stacks = repeat(body, state, steps, node)
        if stacks:
            stacked = stacks[0].data
            every = compute((steps, *state[0].shape), lambda t, b, j: stacked[time(t), b, j])
    else:
        every = filled((0, *state[0].shape), 0, projected.dtype)
    return [every, *(while_running(as_expr(0), last) for last in state)]


def recurrent(
    kind: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    node: NodeContext,
    direction: str,
    layout: int = 0,
    product: Callable[[int, str, Tensor], Tensor] | None = None,
    **settings: Unpack[CellSettings],
) -> list[Tensor | None]:
    advance, gates, usual = _KINDS[kind]
    direction = "forward" if direction == "foward" else direction  # the default of GRU-1 is misspelt
    require_choice(direction, "direction", ("forward", "reverse", "bidirectional"))
    require_choice(layout, "layout", (0, 1))
    require_rank(x, "X", 3)
    require_rank(r, "R", 3)
    x, ways = moved_axis(x, layout, 0), 2 if direction == "bidirectional" else 1
    (steps, batch, features), size = x.shape, fixed(r.shape[2], "the hidden size")
    width, wide = gates * size, x.dtype.wide
    require(settings.get("hidden_size", size) == size, f"hidden_size is not that of R, {r}")
    require(settings.get("clip", 1) > 0, "clip must be positive")
    bias = bias or filled((ways, 2 * width), 0, x.dtype)
    require_shape(w, "W", (ways, width, features))
    require_shape(r, "R", (ways, width, size))
    require_shape(bias, "B", (ways, 2 * width))
    if peepholes:
        require_shape(peepholes, "P", (ways, 3 * size))
    if lengths:
        require_lengths(lengths, batch, steps)
    given = (initial_h, initial_c) if kind == "LSTM" else (initial_h,)
    initial = [_initial_state(state, (ways, batch, size), layout, x) for state in given]
    names = settings.get("activations") or usual * ways
    require(len(names) in (ways * len(usual), 2 * len(usual)), f"it needs {len(usual)} activations for each direction")
    functions = _activations(names, settings.get("activation_alpha", ()), settings.get("activation_beta", ()), node)

    results = []
    for way in range(ways):
        biases = row_of(bias, way, wide)
        cell = _Cell(
            size,
            moved_axis(row_of(r, way, wide), 0, 1),
            sliced(biases, 0, width, width),
            row_of(peepholes, way, wide) if peepholes else None,
            functions[way * len(usual) :],
            settings.get("clip"),
            bool(settings.get("linear_before_reset")),
            bool(settings.get("input_forget")),
            partial(product, way) if product else None,
        )
        projected = _projected(x, row_of(w, way, wide), biases, cell)
        state = [row_of(part, way, wide) for part in initial]
        backwards = way == 1 or direction == "reverse"
        results.append(_run(partial(advance, cell), projected, state, lengths, backwards, node))
    return [_joined(parts, layout, x) for parts in zip(*results)]


for _kind in _KINDS:
    op(_kind)(partial(recurrent, _kind))


def _initial_state(given: Tensor | None, shape: Shape, layout: int, x: Tensor) -> Tensor:
    if given:
        require_shape(given, "an initial state", (shape[1], shape[0], shape[2]) if layout else shape)
    return compute(shape, lambda way, b, j: given[(b, way, j) if layout else (way, b, j)] if given else 0, x.dtype)


def _projected(x: Tensor, w: Tensor, biases: Tensor, cell: _Cell) -> Tensor:
    """The input's share of every gate at every step, with each bias that the reset gate does not scale."""
    unscaled = 2 * cell.size if cell.linear_before_reset else cell.bias.size
    bias = compute(cell.bias.shape, lambda j: biases[j] + select(j < unscaled, cell.bias[j], 0))
    rows = cell.product("W", x) if cell.product else matrix_product(converted(x, w.dtype), moved_axis(w, 0, 1))
    return added(rows, bias)


def _joined(ways: Sequence[Tensor | None], layout: int, x: Tensor) -> Tensor | None:
    """Joins one output, from its part for each direction."""
    parts = [unsqueezed(part, part.rank - 2) for part in ways if part]
    if not parts:
        return None
    joined = converted(concatenated(parts, parts[0].rank - 3), x.dtype)
    return moved_axis(joined, -2, 0) if layout else joined
