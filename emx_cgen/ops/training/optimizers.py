"""One step of an optimiser, from the training domain."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from emx_cgen.ir import FLOAT64, Expr, Op, Tensor, call, cast, compute, require, select
from emx_cgen.ops.broadcasting import elementwise
from emx_cgen.ops.common import require_choice, scalar_of
from emx_cgen.ops.registry import TRAINING, op


def _step(
    operands: Sequence[Tensor], states: int, rate: Expr, norm_coefficient: float, update: Callable[..., Sequence[Expr]]
) -> list[Tensor]:
    """`update(rate, x, gradient, *states)` gives the new x and states. Operands and results are grouped by role."""
    count, rest = divmod(len(operands), states + 2)
    require(rest == 0, f"each tensor needs a gradient and {states} more, but there are {len(operands)} in all")
    shared_rate = compute((), lambda: rate)[()]

    def result(role: int, group: Sequence[Tensor]) -> Tensor:
        def element(*values: Expr) -> Expr:
            x, gradient, *old = (cast(value, group[0].dtype.wide) for value in values)
            return update(cast(shared_rate, x.dtype), x, norm_coefficient * x + gradient, *old)[role]

        return elementwise(element, *group)

    return [result(role, operands[which::count]) for role in range(states + 1) for which in range(count)]


def _number(x: Tensor) -> Expr:
    return cast(scalar_of(x), FLOAT64)


@op("Adagrad", domain=TRAINING)
def adagrad(
    rate: Tensor, steps: Tensor, *operands: Tensor, decay_factor: float, epsilon: float, norm_coefficient: float
) -> list[Tensor]:
    def update(r: Expr, x: Expr, gradient: Expr, squares: Expr) -> list[Expr]:
        squares = squares + gradient * gradient
        return [x - r * gradient / (call(Op.SQRT, squares) + epsilon), squares]

    return _step(operands, 1, _number(rate) / (1 + _number(steps) * decay_factor), norm_coefficient, update)


@op("Adam", domain=TRAINING)
def adam(
    rate: Tensor,
    steps: Tensor,
    *operands: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> list[Tensor]:
    def update(r: Expr, x: Expr, gradient: Expr, mean: Expr, squares: Expr) -> list[Expr]:
        mean, squares = alpha * mean + (1 - alpha) * gradient, beta * squares + (1 - beta) * gradient * gradient
        return [(1 - norm_coefficient_post) * (x - r * mean / (call(Op.SQRT, squares) + epsilon)), mean, squares]

    t = _number(steps)
    correction = select(t > 0, call(Op.SQRT, 1 - call(Op.POW, beta, t)) / (1 - call(Op.POW, alpha, t)), 1)
    return _step(operands, 2, _number(rate) * correction, norm_coefficient, update)


@op("Momentum", domain=TRAINING)
def momentum(
    rate: Tensor, steps: Tensor, *operands: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    require_choice(mode, "mode", ("standard", "nesterov"))

    def update(r: Expr, x: Expr, gradient: Expr, velocity: Expr) -> list[Expr]:
        velocity = alpha * velocity + select(scalar_of(steps) > 0, beta * gradient, gradient)
        return [x - r * (gradient + alpha * velocity if mode == "nesterov" else velocity), velocity]

    return _step(operands, 1, _number(rate), norm_coefficient, update)
