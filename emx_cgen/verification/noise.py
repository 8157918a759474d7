"""Judging outputs by how far rounding alone moves them, which is measured on the reference and never on the C."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from emx_cgen.errors import NoReferenceError
from emx_cgen.harness.compare import Comparison, Criterion, combine, compare
from emx_cgen.harness.ulp import absolute_error, is_float
from emx_cgen.ir.dtypes import Array
from emx_cgen.protos import all_nodes, fed_inputs
from emx_cgen.verification.nudging import exact_names, nudged, nudged_model
from emx_cgen.verification.references import Trial, load_reference
from emx_cgen.verification.streams import Run, Step

_MOST_RUNS = 8
_MARGIN = 2
# However large the noise, no error passes above this share of its output's largest value. A quantiser turns a last
# bit into a whole step, so its models get the second.
_CEILING, _QUANTIZED_CEILING = 0.005, 0.1
_CODES = ("int8", "uint8", "int16", "uint16")
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "Quant", "BipolarQuant")

Outputs = Sequence[Sequence[Any]]  # of each step


@dataclass(frozen=True)
class NoiseVerdict:
    comparison: Comparison  # of the elements that noise does not excuse
    noise: float  # the most that an element moved
    allowed_share: float  # the largest error that would pass, over the largest value of its output
    is_capped: bool  # an element fails only for the ceiling
    is_coarse: bool  # an element passes only because the model has quantisers


def judge_by_noise(
    outputs: Outputs, labels: Sequence[Sequence[str]], trial: Trial, model: onnx.ModelProto, criterion: Criterion
) -> NoiseVerdict | None:
    """An element passes by `criterion` or within the noise. None if shapes or types differ, which no noise explains.

    Further runs can only widen what passes, so they end once everything does.
    """
    wanted = [step.outputs for step in trial.steps]
    try:
        columns = [_Column(position, outputs, wanted, labels) for position in range(len(wanted[0]))]
    except _MismatchError:
        return None
    quantizes = any(node.op_type.startswith(_QUANTIZERS) for node in all_nodes(model.graph.node))
    verdict = None
    for plain, moved in _nudged_runs(trial, model):
        for column in columns:
            column.observe(plain, moved)
        parts = [column.judge(criterion, quantizes) for column in columns]
        verdict = NoiseVerdict(
            combine(part.comparison for part in parts),
            max(part.noise for part in parts),
            max(part.allowed_share for part in parts),
            any(part.is_capped for part in parts),
            any(part.is_coarse for part in parts),
        )
        if verdict.comparison.passed:
            break
    if verdict is None:
        raise NoReferenceError(f"{trial.runtime} fails once the weights and inputs are moved by their last bits")
    return verdict


def _nudged_runs(trial: Trial, model: onnx.ModelProto) -> Iterator[tuple[list[Step], list[Step]]]:
    """The reference's steps as they are, and with other last bits."""
    try:
        plain = trial.replay(load_reference(model, trial.runtime)) if trial.is_recorded else trial.steps
    except Exception as error:  # each runtime has many ways to refuse
        raise NoReferenceError(f"{trial.runtime} cannot run the model") from error
    for seed in range(_MOST_RUNS):
        try:
            moved = trial.replay(_nudged_reference(model, trial.runtime, np.random.default_rng(seed)))
        except Exception:  # a last bit has decided a shape
            continue
        yield plain, moved


def _nudged_reference(model: onnx.ModelProto, runtime: str, random: np.random.Generator) -> Run:
    run, exact = load_reference(nudged_model(model, random), runtime), exact_names(model)
    names = [info.name for info in fed_inputs(model)]
    return lambda inputs: run([x if name in exact else nudged(x, random) for name, x in zip(names, inputs)])


class _MismatchError(Exception):
    """Two values differ in more than their elements."""


def _tensors(got: Any, want: Any, name: str) -> Iterator[tuple[Array, Array, str]]:
    """The pairs of tensors in two values, each with its name."""
    if want is None and got is None:
        return
    if isinstance(want, list | tuple):
        if not isinstance(got, list | tuple) or len(got) != len(want):
            raise _MismatchError
        for position, pair in enumerate(zip(got, want)):
            yield from _tensors(pair[0], pair[1], f"{name}[{position}]")
    elif isinstance(want, Mapping):
        if not isinstance(got, Mapping) or got.keys() != want.keys():
            raise _MismatchError
        for key, item in want.items():  # a map's values may be Python numbers, which have no width of their own
            yield from _tensors(np.asarray(got[key], np.asarray(item).dtype), item, f"{name}[{key!r}]")
    elif isinstance(got, np.ndarray | np.generic) and want is not None and got.shape == np.shape(want):
        yield np.asarray(got), np.asarray(want), name
    else:
        raise _MismatchError


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(array.ravel() for array in arrays)])


def _is_rounded(got: Array, want: Array) -> bool:
    return got.dtype == want.dtype and (is_float(want.dtype) or want.dtype.name in _CODES)


def _errors(got: Array, want: Array) -> Array:
    return absolute_error(got, want) if _is_rounded(got, want) else np.zeros(want.shape)


def _magnitudes(x: Array) -> Array:
    return np.nan_to_num(np.abs(x.astype(np.float64)), posinf=0) if _is_rounded(x, x) else np.zeros(x.shape)


class _Column:
    """One output, through all the steps."""

    def __init__(self, position: int, outputs: Outputs, wanted: Outputs, labels: Sequence[Sequence[str]]) -> None:
        self._position = position
        steps = [list(_tensors(*(side[position] for side in step))) for step in zip(outputs, wanted, labels)]
        self._tensors = [tensors for step in steps for tensors in step]
        self._errors = _flat([_errors(got, want) for got, want, _ in self._tensors])
        by_step = [_flat([_magnitudes(want) for _, want, _ in step]) for step in steps]
        self._magnitudes = _flat(by_step)
        self._largest = _flat([np.full(step.size, step.max(initial=0)) for step in by_step])
        self._noise = np.zeros_like(self._errors)

    def observe(self, plain: list[Step], moved: list[Step]) -> None:
        before, after = ([step.outputs[self._position] for step in run] for run in (plain, moved))
        try:
            change = _flat([_errors(a, b) for a, b, _ in _tensors(after, before, "")])
        except _MismatchError:
            return
        if change.size == self._noise.size:
            self._noise = np.maximum(self._noise, np.where(np.isfinite(change), change, 0))

    def _pooled_noise(self, quantizes: bool) -> Array:
        """A few runs say little of one element, so it gets the most that any of its size or less has moved.

        That keeps huge elements from excusing small ones. Any element may tip into a quantiser's next step.
        """
        if quantizes or not self._magnitudes.any():
            return np.full_like(self._noise, self._noise.max(initial=0))
        sizes = np.maximum(self._magnitudes, np.median(self._magnitudes[self._magnitudes > 0]))
        powers = np.frexp(sizes)[1]  # sizes are told apart by powers of two, which spares a sort
        powers -= powers.min()
        most = np.zeros(powers.max() + 1)
        np.maximum.at(most, powers, self._noise)
        pooled: Array = np.maximum.accumulate(most)[powers]
        return pooled

    def judge(self, criterion: Criterion, quantizes: bool) -> NoiseVerdict:
        measured = _MARGIN * self._pooled_noise(quantizes)
        allowed = np.minimum(measured, (_QUANTIZED_CEILING if quantizes else _CEILING) * self._largest)
        comparison = self._compare(self._errors <= allowed, criterion)
        shares = np.divide(allowed, self._largest, out=np.zeros_like(allowed), where=self._largest > 0)
        is_capped = not comparison.passed and bool((self._errors <= measured).all())
        is_coarse = bool(((self._errors > _CEILING * self._largest) & (self._errors <= allowed)).any())
        noise = float(self._noise.max(initial=0))
        return NoiseVerdict(comparison, noise, float(shares.max(initial=0)), is_capped, is_coarse)

    def _compare(self, excused: Array, criterion: Criterion) -> Comparison:
        parts, start = [], 0
        for got, want, name in self._tensors:
            own, start = excused[start : start + want.size].reshape(want.shape), start + want.size
            if not _is_rounded(got, want):
                parts.append(compare(got, want, criterion, name))
            elif not own.all():
                parts.append(compare(np.where(own, want, got), want, criterion, name))
        return combine(parts)
