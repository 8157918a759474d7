"""From a trial to OK, FAIL or SKIPPED."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import onnx

from emx_cgen.comparing.compare import Comparison, Criterion, UlpLimit, combine, compare
from emx_cgen.comparing.ulp import is_float
from emx_cgen.compiler import compile_model
from emx_cgen.errors import ExplainedError, NoReferenceError
from emx_cgen.frontend.loading import Model
from emx_cgen.options import Options
from emx_cgen.protos import all_nodes, node_label, node_name
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification import operators
from emx_cgen.verification.judgement import Finding, Judge, tensors_of
from emx_cgen.verification.layers import Builder, Cut, Layers, NodeGroup
from emx_cgen.verification.references import Run, Values, first_line
from emx_cgen.verification.rounding import Interpreter, Nudger, drawn_names, varying_names
from emx_cgen.verification.trials import Candidate, Progress, Trial, reference_trial
from emx_cgen.verification.variety import Variety

# Runs with other last bits. Where one tipped value moves many others, the C's noise is as large as each run's.
_MOST_RUNS, _MOST_COARSE_RUNS = 12, 32
_HIDDEN_ERROR = 0.005  # a channel's mean error, over its size, that could be a real fault
_VOID_ERROR = 0.1  # the same for a whole layer, past which nothing can be vouched for
_FEW_NUMBERS = 32  # a quantised output with fewer different values is too blunt to show a small fault
_MOST_LAYERED_CALLS = 4
_QUICK_NODES, _QUICK_BYTES = 2000, 10**8  # the largest model whose faults are traced unasked
_LAYERS_LEVEL = "-Og"  # builds in half the time of -O2; an -O of the user's still wins
_NO_LAYER = (
    "no layer by itself is further from {runtime} than rounding explains; check {stored}any limit that was stated, "
    "or try --no-optimize"
)
_EXACT_FIGURES = UlpLimit(atol_eps=0)


@dataclass
class Verdict:
    status: Literal["ok", "fail", "skipped"]
    figures: Comparison  # its description is that of the worst element
    worst_call: int = 0
    reason: str = ""  # why it failed or was skipped
    advice: str = "--per-node-accuracy finds the first node that diverges"
    noise: float = 0.0
    layers: int = 0  # how many were compared, each on the reference's inputs
    blamed: NodeGroup | None = None
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NodeAccuracy:
    name: str
    operator: str
    label: str
    comparison: Comparison
    is_gross: bool  # it fails by more than rounding explains


def builder_for(options: Options, build: BuildOptions) -> Builder:
    """Builds a model of layers as `options` build the whole. It has other ports, and needs more memory."""
    ports = dict.fromkeys(
        ("input_dims", "untie_dims", "states", "initial_states", "input_values", "outputs", "memory"), ()
    )
    whole: dict[str, Any] = {**ports, **dict.fromkeys(("profile", "max_ram", "max_flash")), "print_ir": ()}
    whole["emit_board_runner"] = False

    def built(model: onnx.ModelProto) -> Callable[[list[Any]], list[Any]]:
        nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
        present = {node.op_type for node in nodes}
        externs = tuple(name for name in options.extern if name.rpartition("::")[2].strip() in present)
        compilation = compile_model(Model(model), dataclasses.replace(options, extern=externs, **whole))
        own_build = dataclasses.replace(build, link=build.link if externs else (), level=_LAYERS_LEVEL)
        return Executable(compilation.program, compilation.target, own_build).run

    return built


class Examiner:
    """Judges results of a trial's calls. What it learns of the reference serves any number of them."""

    def __init__(self, subject: Candidate, trial: Trial, progress: Progress = lambda _: None) -> None:
        self._subject, self._trial, self._progress, self._proto = subject, trial, progress, subject.proto
        bodies = [self._proto.graph.node, *(function.node for function in self._proto.functions)]
        self._quantizes = any(operators.quantizes(node) for body in bodies for node in body)
        is_narrow = any(x.itemsize < 4 for values in trial.wanted for x in _arrays(values)) or any(
            weight.data_type in (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
            for weight in self._proto.graph.initializer
        )
        self._most_runs = _MOST_COARSE_RUNS if self._quantizes or is_narrow else _MOST_RUNS
        self._variety = Variety(trial.wanted, subject.varying)
        self._drawn = varying_names(self._proto, drawn_names(self._proto))
        if not self._drawn.isdisjoint(subject.wiring.pairs.values()):
            self._drawn = varying_names(self._proto, [*self._drawn, *subject.wiring.pairs])
        wanted = [{name: x for name, x in values.items() if name not in self._drawn} for values in trial.wanted]
        self._judge = Judge(
            wanted, self._exact, self._nudged, lambda: self._interpreter.steps, self._most_runs, bool(trial.stored_in)
        )
        self._layers_at: dict[int, Layers] = {}

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._proto, self._trial.runtime)

    def _replay(self, run: Run) -> list[Values]:
        names = [info.name for info in self._proto.graph.output]
        played = self._subject.wiring.play(run, self._trial.calls)
        return [{name: results[name] for name in names} for _, results in played]

    def _exact(self) -> list[Values]:
        self._progress("the reference in wider types")
        return self._replay(self._interpreter.exact)

    def _nudged(self, run: int) -> list[Values]:
        self._progress(f"rounding noise, run {run + 1}")
        nudge = Nudger(run)
        return self._replay(lambda feeds: self._interpreter.nudged(feeds, nudge))

    def _layers(self, worst: int) -> Layers:
        """Returns the layers for the worst call, and the first few others."""
        calls = self._trial.calls
        worst = 0 if len(calls) <= _MOST_LAYERED_CALLS and not self._subject.wiring.pairs else worst
        if worst not in self._layers_at:
            self._progress("layer by layer")
            chosen = list(dict.fromkeys([worst, *range(len(calls))]))[:_MOST_LAYERED_CALLS]
            if self._subject.wiring.pairs:
                played = self._subject.wiring.play(self._interpreter.exact, calls[: max(chosen) + 1])
                feeds = {n: fed for n, (fed, _) in enumerate(played) if n in chosen}
            else:
                feeds = {n: calls[n].inputs for n in chosen}
            self._layers_at[worst] = Layers(self._interpreter, [feeds[n] for n in chosen], self._most_runs)
        return self._layers_at[worst]

    def verdict(self, got: list[Values], criterion: Criterion | None, builder: Builder | None) -> Verdict:
        """Judges by a stated `criterion`, or else by the rule. Without a `builder`, only the outputs are compared."""
        trial = self._trial
        calls = [
            combine(
                compare(values[x], want, criterion or _EXACT_FIGURES, self._named(x, n)) for x, want in wanted.items()
            )
            for n, (values, wanted) in enumerate(zip(got, trial.wanted))
        ]
        worst = max(range(len(calls)), key=lambda n: (bool(criterion) and not calls[n].passed, calls[n].max_abs_error))
        figures = dataclasses.replace(combine(calls), description=calls[worst].description)
        verdict = Verdict("ok", figures, worst)
        # What random numbers reach has no noise to measure. It passes only if the C has drawn the same ones.
        strict = self._drawn if criterion is None else {name for wanted in trial.wanted for name in wanted}
        failing = {
            name
            for values, wanted in zip(got, trial.wanted)
            for name in strict.intersection(wanted)
            if not (figures.passed or compare(values[name], wanted[name], criterion or UlpLimit()).passed)
        }
        if failing - self._drawn:
            return dataclasses.replace(verdict, status="fail", reason=figures.description)
        doubt, error = "", 0.0
        if criterion is None:
            finding = self._judge(got)
            verdict.noise, doubt, error = finding.noise, self._doubt(finding.channel_error), finding.tensor_error
            if finding.faults:
                return self._failed(verdict, finding)
        if void := self._void():
            return dataclasses.replace(verdict, status="skipped", reason=void)
        if (doubt or failing) and builder:
            self._compare_layers(verdict, doubt, error, builder)
        if failing and verdict.status != "fail":
            verdict.status, verdict.reason = "skipped", self._why_random(verdict.layers)
        return verdict

    def _failed(self, verdict: Verdict, finding: Finding) -> Verdict:
        fault, problem = finding.faults[0], self._judge.problem
        reason = self._named(fault.name, fault.call) + fault.description
        if problem and finding.channel_error <= _HIDDEN_ERROR and math.isfinite(verdict.figures.max_abs_error):
            reason += f". That may be rounding, which cannot be measured ({problem}); state a limit with --atol"
            return dataclasses.replace(verdict, status="skipped", worst_call=fault.call, reason=reason)
        verdict.warnings += [f"rounding noise cannot be measured, so none passes: {problem}"] * bool(problem)
        return dataclasses.replace(verdict, status="fail", worst_call=fault.call, reason=reason)

    def _why_random(self, layers: int) -> str:
        drawn = drawn_names(self._proto)
        nodes = [node_label(node) for node in self._proto.graph.node if drawn.intersection(node.output)]
        return (
            f"the model draws random numbers in {', '.join(nodes[:3])}, and each runtime draws others"
            + f"; its {layers} other layers agree with the reference" * bool(layers)
            + ". To compare it all, export it with that noise as an input, or switched off"
        )

    def _named(self, name: str, call: int) -> str:
        return f"{name} {self._trial.calls[call].label}".rstrip()

    def _void(self) -> str:
        """Why the outputs leave nothing to compare, or "". A stored result that is empty or constant is a claim."""
        variety = self._variety
        declared = {info.name: info.type.tensor_type.shape.dim for info in self._proto.graph.output}
        is_fixed = {
            name
            for name, dims in declared.items()
            if any(d.WhichOneof("value") == "dim_value" and not d.dim_value for d in dims)
        }
        void = {name: kind for name, kind in variety.void.items() if name not in is_fixed}
        if self._trial.stored_in:
            void = void if list(void.values()) == ["all NaN"] * len(variety.names) else {}
        elif not void and variety.constant >= set(variety.names) - is_fixed:
            void = dict.fromkeys(sorted(variety.constant), "constant")
        if not void:
            return ""
        name, kind = next(iter(void.items()))
        return f"the output {name!r} is {kind} for all the inputs that were tried; give others with --test-data-dir"

    def _doubt(self, channel_error: float) -> str:
        """Why a fault might not have shown in the outputs, or ""."""
        variety = self._variety
        if channel_error > _HIDDEN_ERROR:
            return "rounding moves the outputs far enough to hide a fault"
        if not variety.names:
            return ""
        has_floats = any(is_float(x.dtype) for x in _arrays(self._trial.wanted[0]))
        is_rounded = self._quantizes or (not has_floats and any(map(operators.sums_products, self._proto.graph.node)))
        if is_rounded and variety.numbers < _FEW_NUMBERS:
            return "the outputs take too few values to show a small fault"
        if variety.dull >= set(variety.names):
            return "the outputs hardly depend on the inputs"
        if self.is_quick and any(map(operators.rectifies, self._proto.graph.node)):
            with contextlib.suppress(ExplainedError):  # without a runtime, nothing more can be compared
                return "these inputs leave a channel silent" if self._layers(0).has_silent_channel() else ""
        return ""

    def _compare_layers(self, verdict: Verdict, doubt: str, error: float, builder: Builder) -> None:
        try:
            cut = self._layers(verdict.worst_call).at_quantizers
            if not cut.exposed:
                return
            finding = cut.judge(cut.run(builder))
        except ExplainedError as problem:
            doubt += f", and the layers cannot be compared one by one ({first_line(problem)})"
            verdict.warnings.append(doubt.removeprefix(", and "))
        else:
            verdict.layers, error = len(cut.exposed), finding.tensor_error
            doubt = "rounding alone moves the result of a single layer too far to vouch for the C"
            if finding.faults:
                fault = finding.faults[0]
                verdict.status, verdict.blamed = "fail", cut.layer_of(fault.name)
                verdict.reason = f"on the reference's own inputs, {fault.name}{fault.description}"
                return
        if error > _VOID_ERROR:
            verdict.status = "skipped"
            verdict.reason = f"{doubt}; give realistic inputs with --test-data-dir, or a limit with --atol"

    @property
    def is_quick(self) -> bool:
        """Whether compiling the model again takes little time."""
        weights = self._subject.compilation.report.weight_bytes
        return len(self._proto.graph.node) <= _QUICK_NODES and weights <= _QUICK_BYTES

    def second_opinion(
        self, verdict: Verdict, criterion: Criterion | None, builder: Builder
    ) -> tuple[Trial, Verdict] | None:
        """Where onnxruntime breaks the specification and the C does not, onnx-reference may pass the same calls."""
        subject, trial = self._subject, self._trial
        if trial.reference != "onnxruntime" or not subject.departs_from_onnxruntime():
            return None
        cause = "onnxruntime departs from the specification in this model, and --semantics onnxruntime follows it"
        with contextlib.suppress(NoReferenceError):
            other = reference_trial(subject, trial.calls, "onnx-reference", self._progress)
            other.got, other.source = trial.got, trial.source
            second = Examiner(subject, other, self._progress).verdict(other.got, criterion, builder)
            if second.status == "ok" and len(other.calls) == len(trial.calls):
                second.warnings.append(f"{cause}; using onnx-reference")
                return other, second
        verdict.warnings.append(cause)
        return None

    def blame(self, verdict: Verdict, builder: Builder) -> None:
        """Traces a failure to the first layer that is wrong on the reference's inputs, and then to a node in it."""
        with contextlib.suppress(ExplainedError):  # the verdict stands without it
            layers = self._layers(verdict.worst_call)
            verdict.blamed = verdict.blamed or _first_wrong(layers.at_quantizers, builder)
            stored = "the stored outputs and " * bool(self._trial.stored_in)
            verdict.advice = "" if verdict.blamed else _NO_LAYER.format(runtime=self._trial.runtime, stored=stored)
            if verdict.blamed and self._quantizes and verdict.blamed.nodes[1:]:
                verdict.blamed = _first_wrong(layers.at_each(verdict.blamed.nodes), builder) or verdict.blamed

    def node_accuracies(self, verdict: Verdict, criterion: Criterion | None, builder: Builder) -> list[NodeAccuracy]:
        """Returns each node's error, in running order.

        A node's error includes what it inherits from those before it.
        """
        cut = self._layers(verdict.worst_call).uncut()
        if not cut.exposed:
            return []
        got, accuracies = cut.run(builder), []
        gross = {fault.name for fault in cut.judge(got).faults}
        for node in self._proto.graph.node:
            names = {f"output {position}": x for position, x in enumerate(node.output) if x in got[0]}
            comparison = combine(
                compare(values[name], wanted[name], criterion or _EXACT_FIGURES, label)
                for values, wanted in zip(got, cut.wanted)
                for label, name in names.items()
            )
            is_gross = not gross.isdisjoint(node.output)
            comparison = comparison if criterion else dataclasses.replace(comparison, passed=not is_gross)
            if names:
                accuracies.append(NodeAccuracy(node_name(node), node.op_type, node_label(node), comparison, is_gross))
        return accuracies


def _first_wrong(cut: Cut, builder: Builder) -> NodeGroup | None:
    faults = cut.judge(cut.run(builder)).faults if cut.exposed else []
    return cut.layer_of(faults[0].name) if faults else None


def _arrays(values: Values) -> Iterator[np.ndarray[Any, Any]]:
    return (x for value in values.values() for _, x in tensors_of(value))
