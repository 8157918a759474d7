"""Strict comparison of ONNX values: tensors, sequences, optionals and maps."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emx_cgen.comparing.ulp import absolute_error, epsilon, is_float, ulp_distance

# An error within this many epsilons of a tensor's typical magnitude is what another CPU, C compiler or order
# of summation causes. On an element that cancelled to nearly zero, it can still be thousands of ULP.
NOISE_EPSILONS = 4


@dataclass(frozen=True)
class Tolerance:
    """A float passes if |got - want| <= atol + rtol * |want|. An 8-bit integer may be `atol` whole steps off."""

    rtol: float
    atol: float
    bfloat16_rtol: float = 0.0  # a floor under rtol for that type, whose steps are wider than the usual rtol
    signed_zeros: bool = False  # whether 0 for -0, or the reverse, is wrong


@dataclass(frozen=True)
class UlpLimit:
    """A float passes within `max_ulp` steps; a difference of at most `atol_eps` epsilons counts as none."""

    max_ulp: int = 100
    atol_eps: float = 1.0


Criterion = Tolerance | UlpLimit


@dataclass(frozen=True)
class Comparison:
    passed: bool = True
    max_ulp: int = 0
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    description: str = ""  # the worst element or the mismatch; empty when all is equal
    cause: str = ""  # why it failed, without figures that vary between machines
    sum_abs_error: float = 0.0
    noise: float = 0.0  # the absolute error that rounding alone explains; see NOISE_EPSILONS
    max_ulp_above_noise: int = 0  # max_ulp over the elements whose error is more than that


def compare(got: object, want: object, criterion: Criterion, name: str = "value") -> Comparison:
    """Compare one value. Shapes, types, lengths, keys and presence must match exactly."""
    if want is None:
        return Comparison() if got is None else _mismatch(name, f"got {_kind(got)}, want an empty optional")
    if isinstance(want, list | tuple):
        if not isinstance(got, list | tuple):
            return _mismatch(name, f"got {_kind(got)}, want a sequence")
        if len(got) != len(want):
            return _mismatch(name, f"got a sequence of {len(got)}, want {len(want)}")
        return combine(compare(*pair, criterion, f"{name}[{i}]") for i, pair in enumerate(zip(got, want)))
    if isinstance(want, Mapping):
        return _compare_maps(got, want, criterion, name)
    if not isinstance(got, np.ndarray | np.generic):
        return _mismatch(name, f"got {_kind(got)}, want a tensor")
    return _compare_tensors(np.asarray(got), np.asarray(want), criterion, name)


def compare_outputs(got: object, want: list[Any], criterion: Criterion, names: Iterable[str]) -> Comparison:
    """Compare all the outputs of one run, which `names` names."""
    if not isinstance(got, list | tuple):
        return _mismatch("outputs", f"got {_kind(got)}, want a tuple")
    if len(got) != len(want):
        return _mismatch("outputs", f"got {len(got)}, want {len(want)}")
    return combine(compare(value, wanted, criterion, name) for value, wanted, name in zip(got, want, names))


def combine(comparisons: Iterable[Comparison]) -> Comparison:
    """The largest of each figure, described by the first failure, or else by the part with the most ULP."""
    parts = list(comparisons) or [Comparison()]
    failures = [part for part in parts if not part.passed]
    worst = failures[0] if failures else max(parts, key=lambda part: (part.max_ulp, part.max_abs_error))
    figures = ("max_ulp", "max_abs_error", "max_rel_error", "noise", "max_ulp_above_noise")
    largest = {figure: max(getattr(part, figure) for part in parts) for figure in figures}
    return replace(worst, sum_abs_error=sum(part.sum_abs_error for part in parts), **largest)


def _mismatch(name: str, problem: str) -> Comparison:
    return Comparison(passed=False, description=f"{name}: {problem}", cause=f"{name}: {problem}")


def _kind(value: object) -> str:
    if value is None:
        return "an empty optional"
    if isinstance(value, np.ndarray | np.generic):
        return "a tensor"
    if isinstance(value, list | tuple):
        return "a sequence"
    return "a map" if isinstance(value, Mapping) else f"a Python {type(value).__name__}"


def _text(value: Any) -> Any:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def _compare_maps(got: object, want: Mapping[Any, Any], criterion: Criterion, name: str) -> Comparison:
    if not isinstance(got, Mapping):
        return _mismatch(name, f"got {_kind(got)}, want a map")
    got_items, want_items = ({_text(key): value for key, value in side.items()} for side in (got, want))
    if odd_keys := got_items.keys() ^ want_items.keys():
        key = min(odd_keys, key=repr)
        return _mismatch(name, f"key {key!r} is {'missing' if key in want_items else 'unexpected'}")
    parts = []
    for key, wanted in want_items.items():
        value = got_items[key]
        if type(value) in (float, int, str) and isinstance(wanted, np.ndarray | np.generic | float | int | str):
            # Backends hand over the values of a map as Python scalars, which have no width of their own.
            wanted_type = np.asarray(wanted).dtype
            value = np.asarray(value, wanted_type if type(value) is float and is_float(wanted_type) else None)
        parts.append(compare(value, wanted, criterion, f"{name}[{key!r}]"))
    return combine(parts)


def _type_name(array: NDArray[Any]) -> str:
    return "string" if array.dtype.kind in "OSUT" else array.dtype.name


def _compare_tensors(got: NDArray[Any], want: NDArray[Any], criterion: Criterion, name: str) -> Comparison:
    if _type_name(got) != _type_name(want):
        return _mismatch(name, f"got type {_type_name(got)}, want {_type_name(want)}")
    if got.shape != want.shape:
        return _mismatch(name, f"got shape {list(got.shape)}, want {list(want.shape)}")
    if want.size == 0:
        return Comparison()
    if want.dtype.kind == "c":  # the parts become a last axis of two
        got, want = (np.stack([side.real, side.imag], axis=-1) for side in (got, want))
    if is_float(want.dtype):
        return _compare_floats(got, want, criterion, name)
    return _compare_exactly(got, want, criterion, name)


def _compare_floats(got: NDArray[Any], want: NDArray[Any], criterion: Criterion, name: str) -> Comparison:
    shape, got, want = want.shape, got.ravel(), want.ravel()
    error = absolute_error(got, want)
    with np.errstate(invalid="ignore"):
        magnitude = np.nan_to_num(np.abs(want.astype(np.float64)), nan=0.0, posinf=0.0)
    if isinstance(criterion, UlpLimit):
        distance = ulp_distance(got, want, criterion.atol_eps)
        wrong = distance > criterion.max_ulp
    else:
        distance = ulp_distance(got, want)
        rtol = max(criterion.rtol, criterion.bfloat16_rtol) if want.dtype.name == "bfloat16" else criterion.rtol
        wrong = error > criterion.atol + rtol * magnitude
        if criterion.signed_zeros:
            wrong |= (got == 0) & (want == 0) & (np.signbit(got) != np.signbit(want))
    with np.errstate(over="ignore"):
        noise = NOISE_EPSILONS * epsilon(want.dtype) * max(1.0, float(np.quantile(magnitude, 0.5, method="lower")))
        relative_error = np.divide(error, magnitude, out=np.zeros_like(error), where=magnitude > 0)
        sum_abs_error = float(error.sum())
    figures = Comparison(
        max_ulp=int(distance.max()),
        max_abs_error=float(error.max()),
        max_rel_error=float(relative_error.max()),
        sum_abs_error=sum_abs_error,
        noise=noise,
        max_ulp_above_noise=int(distance[error > noise].max(initial=0)),
    )
    if not (error.any() or wrong.any()):
        return figures
    suspects = np.flatnonzero(wrong if wrong.any() else error)
    worst = int(suspects[np.argmax(distance[suspects] if distance[suspects].any() else error[suspects])])
    element = f"got {float(got[worst])!r}, want {float(want[worst])!r}, {int(distance[worst])} ULP"
    return _with_worst_element(figures, wrong.reshape(shape), worst, element, name)


def _compare_exactly(got: NDArray[Any], want: NDArray[Any], criterion: Criterion, name: str) -> Comparison:
    shape, got, want = want.shape, got.ravel(), want.ravel()
    if _type_name(want) == "string":
        got, want = (np.array([_text(item) for item in side.tolist()], object) for side in (got, want))
    differing = np.flatnonzero(got != want)
    if differing.size == 0:
        return Comparison()
    pairs = list(zip(got[differing].tolist(), want[differing].tolist()))
    wrong = np.zeros(want.size, np.bool_)
    if _type_name(want) == "string":
        figures, worst = Comparison(), 0
        wrong[differing] = True
    else:
        steps = [abs(int(value) - int(wanted)) for value, wanted in pairs]  # Python integers cannot overflow
        allowed = criterion.atol if isinstance(criterion, Tolerance) and want.dtype.name in ("int8", "uint8") else 0
        wrong[differing] = [step > allowed for step in steps]
        relative = max((step / abs(int(wanted)) for step, (_, wanted) in zip(steps, pairs) if wanted), default=0.0)
        figures, worst = Comparison(max_abs_error=float(max(steps)), max_rel_error=relative), steps.index(max(steps))
    element = f"got {pairs[worst][0]!r}, want {pairs[worst][1]!r}"
    return _with_worst_element(figures, wrong.reshape(shape), int(differing[worst]), element, name)


def _with_worst_element(
    figures: Comparison, wrong: NDArray[np.bool_], worst: int, element: str, name: str
) -> Comparison:
    index = [int(position) for position in np.unravel_index(worst, wrong.shape)]
    description = f"{name} at index {index}: {element}"
    if not wrong.any():
        return replace(figures, description=description)
    description += f" ({np.count_nonzero(wrong)} of {wrong.size} elements are wrong)"
    return replace(figures, passed=False, description=description, cause=f"{name}: wrong values")
