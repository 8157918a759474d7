"""Finding the true result of a seed in one cell, from the testimony of witnesses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from emx_cgen.comparing.compare import Tolerance, compare_outputs
from emx_cgen.harness.derived import elements, retyping
from emx_cgen.harness.derived.bodies import expansions
from emx_cgen.harness.derived.elements import CODES, OpenValueError, is_integer, is_real, name_of
from emx_cgen.harness.derived.evidence import Testimony
from emx_cgen.harness.derived.formulas import formula_for
from emx_cgen.harness.derived.models import build
from emx_cgen.harness.derived.recusals import is_recused, is_recused_from_body
from emx_cgen.harness.derived.seeds import Maybe, Official, Seed, map_tensors, tensors_in
from emx_cgen.harness.derived.tolerances import EXACT, tolerance_for
from emx_cgen.harness.derived.versions import restamped
from emx_cgen.harness.derived.witnesses import BODY, ENGINES, OFFICIAL, SPECIFICATION, Engines
from emx_cgen.harness.suites.cells import allowed_codes, data_parameter, live_schemas

# Integers mean something else to them than floats do.
_OWN_INTEGER_RULES = ("Div", "Mod")
_TOO_FEW = "fewer than two witnesses can compute it"


@dataclass(frozen=True)
class Testimonies:
    """A node whose result is known."""

    seed: Seed
    outputs: list[Any]
    tolerance: Tolerance
    witnesses: tuple[str, ...]
    heard: Sequence[Testimony] = ()


@dataclass(frozen=True)
class Dispute:
    model: onnx.ModelProto
    feeds: list[Any]
    testimony: dict[str, str]
    heard: Sequence[Testimony]
    is_general: bool = True  # whether it casts doubt on the same seed in other types and versions


def widened(outputs: Sequence[Any]) -> list[Any]:
    """Returns the values with all numbers in one type, so that witnesses compare by value."""

    def widen(tensor: Any) -> Any:
        if tensor.dtype == object and any(isinstance(item, str | bytes) for item in tensor.flat):
            return tensor
        wide = tensor.astype(np.float64)
        is_exact = tensor.dtype.kind not in "iuO" or bool(np.all(np.abs(wide) < 2**53))
        return wide if is_exact else np.array([str(item) for item in tensor.flat], object).reshape(tensor.shape)

    return [map_tensors(widen, value) for value in outputs]


def dissent(testimonies: Sequence[Testimony], tolerance: Tolerance) -> dict[str, str]:
    """What each witness says, in a line, if any differs from the first."""
    first, *others = testimonies
    names = [f"output {index}" for index in range(len(first.outputs))]
    lines = {}
    for other in others:
        comparison = compare_outputs(widened(other.outputs), widened(first.outputs), tolerance, names)
        lines[other.witness] = "" if comparison.passed else _difference(other, first, tolerance, comparison.cause)
    if not any(lines.values()):
        return {}
    lines[first.witness] = "the value to compare with"
    return {each.witness: (lines[each.witness] or "agrees") + each.asked for each in testimonies}


def _difference(other: Testimony, first: Testimony, tolerance: Tolerance, cause: str) -> str:
    """The first element that differs, in few digits, so that it reads the same on every machine."""
    for index, (got, want) in enumerate(zip(widened(other.outputs), widened(first.outputs))):
        if isinstance(got, np.ndarray) and isinstance(want, np.ndarray) and got.shape == want.shape:
            if object in (got.dtype, want.dtype):
                wrong, style = got != want, ""
            else:
                wrong, style = ~np.isclose(got, want, tolerance.rtol, tolerance.atol, equal_nan=True), ".4g"
            if np.any(wrong):
                at = tuple(np.argwhere(wrong)[0].tolist())
                style = ".6g" if f"{got[at]:{style}}" == f"{want[at]:{style}}" else style
                return f"output {index} at {list(at)} is {got[at]:{style}}, and {want[at]:{style}} for {first.witness}"
    return cause.replace("got ", "has ").replace(", want", f", where {first.witness} has")


class Court:
    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self._moved: dict[tuple[Seed, int], Testimonies | Dispute | str | None] = {}
        self._vouched: dict[tuple[Seed, str], bool] = {}

    def hear(self, seed: Seed, schema: OpSchema, data_type: str) -> Testimonies | Dispute | str | None:
        """Text is the reason why the result is not known. None means that the seed does not apply."""
        if not retyping.holds_for(seed, data_type) or (seed.versions and schema.since_version not in seed.versions):
            return None
        try:
            if retyping.only_moves(seed):
                outcome = self._hear_moves(seed, schema, data_type)
            else:
                typed = seed if retyping.is_bound_to_type(seed) else retyping.retyped(seed, data_type)
                outcome = self._hear(seed, typed, schema, data_type)
        except OpenValueError as error:
            return str(error)
        if not isinstance(outcome, Testimonies):
            return outcome
        if not _is_valid(outcome, data_type):
            return "onnx's own checker rejects the node"
        return self._hear_body(outcome, data_type)

    def _hear_body(self, found: Testimonies, data_type: str) -> Testimonies | Dispute:
        """A backend that expands the standard's function body must pass, so the body runs in the node's own type.

        It never counts towards two witnesses, since an engine may have run that very body for its own answer.
        """
        model, feeds = build(found.seed, data_type, found.outputs)
        engines = [engine for engine in ENGINES if not is_recused_from_body(engine, found.seed)]
        agreed = Testimony(" and ".join(found.witnesses), found.outputs)
        for body in expansions(model, found.seed.schema):
            heard = [
                Testimony(f"{BODY} on {engine}", said, question=(body, feeds))
                for engine in engines
                if (said := self._engines.ask(engine, body, feeds))
            ]
            if not heard:
                continue
            tolerances = [found.tolerance]
            if data_type == "float64" and found.tolerance.rtol:  # a body may have constants or casts in float32
                single = tolerance_for(found.seed, found.outputs, "float32")
                tolerances.append(replace(single, signed_zeros=found.tolerance.signed_zeros))
            met = [t for t in tolerances if any(not dissent([agreed, said], t) for said in heard)]
            if not met:
                lines = dissent([agreed, replace(heard[0], witness=BODY)], tolerances[-1])
                return Dispute(model, feeds, lines, [*found.heard, *heard], is_general=False)
            found = replace(found, tolerance=met[0], witnesses=tuple(sorted({*found.witnesses, BODY})))
        return found

    def _hear_moves(self, seed: Seed, schema: OpSchema, data_type: str) -> Testimonies | Dispute | str | None:
        """The witnesses say where each element goes, which holds for every type."""
        coded = retyping.coded(seed)
        if (key := (seed, schema.since_version)) not in self._moved:
            self._moved[key] = self._hear(seed, coded, schema, "float32", moves=True)
        if not isinstance(found := self._moved[key], Testimonies):
            return found
        if (node := restamped(retyping.painted(coded, data_type), schema)) is None:
            return None

        def paint(tensor: Any) -> Any:
            return elements.painted(tensor, data_type) if tensor.dtype == np.float32 else tensor

        return replace(
            found, seed=node, outputs=[map_tensors(paint, value) for value in found.outputs], tolerance=EXACT
        )

    def _hear(
        self, seed: Seed, typed: Seed, schema: OpSchema, data_type: str, moves: bool = False
    ) -> Testimonies | Dispute | str | None:
        if (node := restamped(typed, schema)) is None:
            return None
        as_is = moves or retyping.is_bound_to_type(seed)
        testimonies = [*_by_formula(typed, as_is)]
        for engine in ENGINES:
            testimonies += self._by_engine(engine, typed, schema, _carriers(seed, typed, data_type, as_is), data_type)
        if seed.official and not testimonies and _is_unchanged(typed, seed.official):
            testimonies = [Testimony(OFFICIAL, seed.official.outputs)]
        if not testimonies:
            return _TOO_FEW
        testimonies.sort(key=lambda testimony: not testimony.is_float64)
        outputs = _in_types(testimonies[0].outputs, node, moves)
        narrowest = _narrowest(outputs, "float64")
        agreement = tolerance_for(node, testimonies[0].outputs, _narrowest(outputs, "float32") if as_is else "float32")
        if data_type == "float64" and not as_is:  # a witness may have had the data in float32
            agreement = replace(agreement, rtol=max(agreement.rtol, 2.0**-23))
        if lines := dissent(testimonies, EXACT if moves else agreement):
            return Dispute(*build(node, data_type, outputs), lines, testimonies)
        witnesses = {testimony.witness for testimony in testimonies}
        if any(self._reproduces_official(engine, seed) for engine in witnesses.intersection(ENGINES)):
            witnesses.add(OFFICIAL)
        if len(witnesses) < 2 and witnesses.issubset(ENGINES):
            return _TOO_FEW
        if narrowest == "float64" and not _is_known_in_float64(node, testimonies):
            narrowest = "float32"
        tolerance = EXACT if moves else tolerance_for(node, outputs, narrowest)
        tolerance = replace(tolerance, signed_zeros=seed.signed_zeros)
        return Testimonies(node, outputs, tolerance, tuple(sorted(witnesses)), testimonies)

    def _by_engine(
        self, engine: str, typed: Seed, schema: OpSchema, carriers: list[str], data_type: str
    ) -> list[Testimony]:
        """Asks the engine at the cell's version if the engine can, or else at another that says the same."""
        for version in [schema, *(s for s in reversed(live_schemas()[typed.operator][-2:]) if s is not schema)]:
            allowed = allowed_codes(data_parameter(version))
            for carrier in (name for name in carriers if CODES[name] in allowed):
                carried = typed if carrier == data_type else retyping.retyped(typed, carrier)
                node = restamped(carried, version)
                if node is None or is_recused(engine, node):
                    continue
                if (outputs := self._engines.ask(engine, *(question := build(node, carrier)))) is not None:
                    changes = [f"at version {version.since_version}"] * (version is not schema)
                    changes += [f"in {carrier}"] * (carrier != data_type)
                    asked = f" (asked {' and '.join(changes)})" if changes else ""
                    return [Testimony(engine, outputs, carrier == "float64", asked, question)]
        return []

    def _reproduces_official(self, engine: str, seed: Seed) -> bool:
        """An engine that gives the official values for the seed's own data is vouched for on other data."""
        if (official := seed.official) is None:
            return False
        if (seed, engine) not in self._vouched:
            original = seed.but(inputs=official.inputs, attributes=official.attributes)
            outputs = self._engines.ask(engine, *build(original, retyping.own_type(seed)))
            both = [Testimony(OFFICIAL, official.outputs), Testimony(engine, outputs or [])]
            self._vouched[seed, engine] = not dissent(both, official.tolerance)
        return self._vouched[seed, engine]


def _is_unchanged(seed: Seed, official: Official) -> bool:
    return seed.attributes is official.attributes and all(a is b for a, b in zip(seed.inputs, official.inputs))


def _carriers(seed: Seed, typed: Seed, data_type: str, as_is: bool) -> list[str]:
    """The types to compute in. Floats show whether an integer result was rounded or wrapped."""
    if is_real(data_type) and not as_is:
        return ["float64", "float32"]
    is_written_for_type = not seed.official and retyping.own_type(seed) == data_type
    if as_is or is_written_for_type or data_type == "string" or typed.name in _OWN_INTEGER_RULES:
        return [data_type]
    data = [tensor for position in retyping.data_positions(typed) for tensor in tensors_in(typed.inputs[position])]
    largest = max((float(np.abs(tensor.astype(np.float64)).max(initial=0)) for tensor in data), default=0)
    return [*(name for name, room in (("float64", 2**24), ("float32", 2**11)) if largest < room), data_type]


def _by_formula(typed: Seed, as_is: bool) -> Iterator[Testimony]:
    """It gets floats as float64, and integer data as Python's integers, which cannot overflow."""
    if (formula := formula_for(typed)) is None:
        return
    inputs = [value.value if isinstance(value, Maybe) else value for value in typed.inputs]
    for position in () if as_is else retyping.data_positions(typed):
        name = name_of(inputs[position])
        wide = np.float64 if is_real(name) else object if is_integer(name) else inputs[position].dtype
        inputs[position] = inputs[position].astype(wide)
    with np.errstate(all="ignore"):
        result = formula(*inputs)
    outputs = result if isinstance(result, tuple) else (result,)
    yield Testimony(SPECIFICATION, [v if v is None or isinstance(v, list) else np.asarray(v) for v in outputs], True)


def _in_types(outputs: Sequence[Any], node: Seed, moves: bool) -> list[Any]:
    def convert(value: Any, name: str | None) -> Any:
        if not isinstance(value, np.ndarray) or name in (None, "string", value.dtype.name) or moves:
            return value
        assert name
        return elements.rounded(value, name) if is_real(name) else elements.exactly(value, name)

    return [convert(value, name) for value, name in zip(outputs, retyping.output_types(node))]


def _narrowest(outputs: Sequence[Any], widest: str) -> str:
    names = [widest, *(name for tensor in tensors_in(list(outputs)) if is_real(name := name_of(tensor)))]
    return max(names, key=lambda name: float(elements.float_info(elements.dtype_of(name)).eps))


def _is_known_in_float64(node: Seed, testimonies: Sequence[Testimony]) -> bool:
    """Engines compute parts of some operators in float32, and `stash_type` tells every backend to."""
    first, *others = testimonies
    tight = tolerance_for(node, first.outputs, "float64")
    tolerance = Tolerance(16 * tight.rtol, 16 * tight.atol)  # clear of the last bits, which vary with the CPU
    agrees = any(other.is_float64 and not dissent([first, other], tolerance) for other in others)
    return agrees and not {"stash_type", "softmax_precision"} & node.schema.attributes.keys()


def _is_valid(finding: Testimonies, data_type: str) -> bool:
    """Whether onnx accepts the node in this cell, and infers nothing that contradicts its results."""
    try:
        onnx.checker.check_model(build(finding.seed, data_type, finding.outputs)[0], full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True
