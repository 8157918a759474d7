"""Which seeds each cell gets, and how they are packed into cases."""

import functools
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from onnx.defs import OpSchema

from emx_cgen.errors import HarnessError
from emx_cgen.harness.derived import retyping
from emx_cgen.harness.derived.elements import NOT_WHOLE
from emx_cgen.harness.derived.evidence import evidence
from emx_cgen.harness.derived.models import CONSTANT, DYNAMIC, USUAL, WEIGHTS, build, constant_positions
from emx_cgen.harness.derived.official_seeds import official_seeds, run_time_officials
from emx_cgen.harness.derived.recipes import recipes_for
from emx_cgen.harness.derived.seeds import ATTRIBUTES, EDGES, PLAIN, SIZES, Seed, tensors_in
from emx_cgen.harness.derived.store import DecidedNode, Harvest
from emx_cgen.harness.derived.titles import title
from emx_cgen.harness.derived.trials import Court, Dispute, Testimonies
from emx_cgen.harness.derived.witnesses import Engines
from emx_cgen.harness.records.names import RUN_TIME
from emx_cgen.harness.suites.cells import Cell, allowed_codes, data_parameter, live_schemas, type_name

_DISPUTED = "the witnesses disagree"
_NODES_IN_A_CASE = 8
_TOLERANCE_SPREAD = 16  # nodes share a case, and so a tolerance, only if theirs lie within this factor
_MAIN_TYPES = ("float32", "uint8", "int32", "int64", "bool", "string")  # the first that an operator allows
# Beside the main type, these get every attribute at the newest version.
_SECOND_TYPES = ("float16", "float64", "int32", "uint8")
_SECOND_TYPES_OF_MOVERS = ("string", "int4")
_FOLDED_TYPES = ("float16", "int64", "uint8")  # these get the edges as constants too


def case_name(cell: Cell, variant: str = "") -> str:
    return "-".join(filter(None, (cell.operator, str(cell.version), cell.type, variant)))


def _features(seed: Seed) -> set[Hashable]:
    """What a seed tries, as far as a second seed that tries the same would add little."""
    features: set[Hashable] = {seed.outputs, ("inputs", len(seed.inputs))}
    for name, value in seed.attributes.items():
        is_choice = isinstance(value, str) or (isinstance(value, int) and ("mode" in name or value in (0, 1)))
        features.add((name, value if is_choice else isinstance(value, int) and value < 0))
    for position in range(len(seed.schema.inputs)):
        features.add((position, "absent", seed.input(position) is None))
        for tensor in tensors_in(seed.input(position)):
            features.add((position, "negative", position > 0 and tensor.dtype.kind == "i" and bool(np.any(tensor < 0))))
            features.add((position, "empty", not tensor.size))
    if seed.schema.attributes and seed.inputs and isinstance(seed.inputs[0], np.ndarray):
        features.add(("rank", seed.inputs[0].ndim))
    return features


@functools.cache
def _question(seed: Seed) -> str:
    """What the seeds that ask the same in different types share."""
    values = [tensor.astype(object if tensor.dtype == object else np.float64) for tensor in tensors_in(seed.inputs)]
    return repr((seed.attributes, values))


class _Operator:
    def __init__(self, operator: str, engines: Engines) -> None:
        self._operator = operator
        self._court = Court(engines)
        self._seeds = [*recipes_for(operator), *official_seeds(operator)]
        self._disputed: dict[str, set[str]] = {}  # the witnesses that were heard, for each question
        self._reasons: list[str] = []
        self.harvest = Harvest(run_time_officials=run_time_officials(operator))

    def run(self) -> None:
        schemas = live_schemas()[self._operator]
        allowed = [[type_name(code) for code in allowed_codes(data_parameter(schema))] for schema in schemas]
        for index in reversed(range(len(schemas))):
            types = allowed[index]
            main = next((name for name in _MAIN_TYPES if name in types), types[0])
            for name in sorted(types, key=lambda name: name != main):
                cell = Cell(self._operator, schemas[index].since_version, name)
                self._fill(cell, schemas[index], name == main, index == len(schemas) - 1)

    def _fill(self, cell: Cell, schema: OpSchema, is_main: bool, is_newest: bool) -> None:
        self._reasons = []
        plain = list(self._findings(cell, schema, PLAIN))
        stand_in = [] if plain else list(itertools.islice(self._findings(cell, schema, ATTRIBUTES), 1))
        plain += stand_in
        if not plain:
            reason = self._reasons[0] if self._reasons else _why_no_seed(cell)
            self.harvest.unjudged[f"{cell.operator}-{cell.version} {cell.type}"] = reason
            return
        self._pack(cell, "", plain)
        moves = any(map(retyping.only_moves, self._seeds)) and all(f.tolerance.rtol == 0 for f in plain)
        is_bound = all(map(retyping.is_bound_to_type, self._seeds))
        is_second = is_bound or cell.type in (_SECOND_TYPES_OF_MOVERS if moves else _SECOND_TYPES)
        varied = self._varied(cell, schema, plain) if is_main or (is_newest and is_second) else []
        if not (is_main or is_newest) and is_bound:
            varied = list(self._findings(cell, schema, ATTRIBUTES, True))
        repeats = {title(found.seed, cell.type) for found in stand_in}
        varied = [found for found in varied if title(found.seed, cell.type) not in repeats]
        self._pack(cell, ATTRIBUTES, varied)
        edges = list(self._findings(cell, schema, EDGES, not is_newest or (moves and not is_main)))
        self._pack(cell, EDGES, edges)
        every = [*plain, *varied, *edges]
        # An operator with only shape-like operands, such as Range, is otherwise never run in its other types.
        if is_main or (is_newest and (is_second or 0 in constant_positions(plain[0].seed, USUAL))):
            self._pack(cell, RUN_TIME, every, RUN_TIME)
        if not is_newest:
            return
        sizes = list(self._findings(cell, schema, SIZES, not is_main))
        for form in (USUAL, WEIGHTS, DYNAMIC):
            self._pack(cell, "-".join(filter(None, (SIZES, form))), sizes, form, 4)
        for form in (CONSTANT, WEIGHTS, DYNAMIC) if is_main else ():
            self._pack(cell, form, every, form)
        if not is_main and (cell.type in _FOLDED_TYPES or (is_bound and "Cast" in cell.operator)):
            self._pack(cell, CONSTANT, [*plain, *edges] if edges else [], CONSTANT)

    def _findings(self, cell: Cell, schema: OpSchema, role: str, only_own: bool = False) -> Iterator[Testimonies]:
        """Tries the seeds. With `only_own`, it tries only those that were written for this very version or type."""
        is_newest = schema is live_schemas()[self._operator][-1]
        for seed in self._seeds:
            is_own = bool(seed.versions) if not is_newest else bool(seed.types) or retyping.own_type(seed) != "float64"
            if seed.role == role and (is_own or not only_own) and (found := self._hear(seed, cell, schema)):
                yield found

    def _varied(self, cell: Cell, schema: OpSchema, plain: Sequence[Testimonies]) -> list[Testimonies]:
        """Our own seeds, and each official one that tries something new."""
        used = {finding.seed.official.name for finding in plain if finding.seed.official}
        origins = [next(seed for seed in self._seeds if seed.official and seed.official.name == name) for name in used]
        tried = set().union(*map(_features, [*origins, *(finding.seed for finding in plain)]))
        findings = []
        for seed in (seed for seed in self._seeds if seed.role == ATTRIBUTES):
            if seed.official and _features(seed) <= tried:
                continue
            if found := self._hear(seed, cell, schema):
                tried |= _features(seed)
                findings.append(found)
        return findings

    def _hear(self, seed: Seed, cell: Cell, schema: OpSchema) -> Testimonies | None:
        outcome = self._court.hear(seed, schema, cell.type)
        if isinstance(outcome, Testimonies) and not self._disputed.get(_question(seed), set()) <= set(
            outcome.witnesses
        ):
            outcome = _DISPUTED  # a dissenter's silence, in a type that it lacks, settles nothing
        if isinstance(outcome, Dispute):
            self._reasons.append(_DISPUTED)
            if _question(seed) not in self._disputed:  # once is enough for all types and versions
                name = case_name(cell, f"disputed{len(self._disputed) + 1}")
                self.harvest.disputed[name] = DecidedNode("", outcome.model, outcome.feeds)
                self.harvest.testimony[name] = outcome.testimony
                self.harvest.evidence[name] = evidence(outcome.heard, (outcome.model, outcome.feeds))
            doubters = self._disputed.setdefault(_question(seed), set())
            if outcome.is_general and not doubters:
                doubters.update(outcome.testimony)
        elif isinstance(outcome, str):
            self._reasons.append(outcome)
        return outcome if isinstance(outcome, Testimonies) else None

    def _pack(
        self, cell: Cell, variant: str, findings: Sequence[Testimonies], form: str = USUAL, most: int = _NODES_IN_A_CASE
    ) -> None:
        groups: list[list[Testimonies]] = []
        for finding in findings:
            if not _has_form(finding.seed, form):
                continue
            fitting = (g for g in groups if len(g) < most and all(_may_share(finding, other) for other in g))
            if (group := next(fitting, None)) is None:
                groups.append(group := [])
            group.append(finding)
        for number, group in enumerate(groups, 1):
            name = case_name(cell, variant if number == 1 else f"{variant or PLAIN}{number}")
            self.harvest.cases[name] = nodes = [_node(found, cell.type, form) for found in group]
            if twins := [tests for tests, count in Counter(node.tests for node in nodes).items() if count > 1]:
                raise HarnessError(f"two nodes of {name} are called {twins[0]}", "tell them apart with Seed.testing")


def _node(found: Testimonies, data_type: str, form: str) -> DecidedNode:
    model, feeds = build(found.seed, data_type, found.outputs, form)
    return DecidedNode(title(found.seed, data_type), model, feeds, found.outputs, found.tolerance, found.witnesses)


def _why_no_seed(cell: Cell) -> str:
    if cell.operator.endswith("Gradient"):
        return "it differentiates other nodes, so no model has it alone"
    if cell.operator.endswith(("Window", "MelWeightMatrix")):
        return NOT_WHOLE
    if cell.operator.endswith(("CastMap", "DictVectorizer")):
        return "the specification does not state the result's shape"
    return "no seed has been written for it"


def _has_form(seed: Seed, form: str) -> bool:
    """Whether the node would differ in this form."""
    usual = constant_positions(seed, USUAL)
    if form == DYNAMIC:
        return isinstance(seed.input(0), np.ndarray) and seed.inputs[0].size > 1 and 0 not in usual
    return form == USUAL or constant_positions(seed, form) != usual


def _may_share(one: Testimonies, other: Testimonies) -> bool:
    a, b = one.tolerance, other.tolerance
    pairs = (a.rtol, b.rtol), (a.atol, b.atol)
    return a.signed_zeros == b.signed_zeros and all(max(pair) <= _TOLERANCE_SPREAD * min(pair) for pair in pairs)


def derive(operator: str, engines: Engines) -> Harvest:
    work = _Operator(operator, engines)
    work.run()
    return work.harvest
