"""Holding a graph against a TOSA profile."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Role, as_expr, walk
from emx_cgen.ir.graph import Branch, Graph, Measure, Node, Origin, Repeat, walk_nodes
from emx_cgen.ir.tensor import Tensor
from emx_cgen.targets.profiles import FP, INT, Profile

_NOTHING = ""  # no profile or extension admits it
_TYPES = {
    **dict.fromkeys(("float16", "float32"), FP),
    **dict.fromkeys(("int4", "uint4"), "int4"),
    **dict.fromkeys(("int64", "uint64"), "int64"),
    **dict.fromkeys(("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e8m0fnu"), "mxfp"),
    **dict.fromkeys(("float64", "string", "int2", "uint2", "float8_e4m3fnuz", "float8_e5m2fnuz"), _NOTHING),
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4m3",
    "float8_e5m2": "fp8e5m2",
}
_OPERATORS = {
    **dict.fromkeys(("DFT", "STFT"), "fft"),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), "random"),
    **dict.fromkeys(("Bernoulli", "Multinomial"), "random"),
}
_8K_RANK, _8K_NESTING = 6, 6
_8K_MEASURES = {
    **dict.fromkeys((Measure.KERNEL, Measure.STRIDE, Measure.PADDING, Measure.TRANSFORM), 8192),
    Measure.SCALE: 256,
    Measure.TENSORS: 64,
}
_MOST_LISTED = 20


@dataclass(frozen=True)
class Violation:
    origin: Origin | None  # None for an input or output that no node touches
    cause: str
    way_out: str

    def __str__(self) -> str:
        subject = f"{self.origin.op_type} {self.origin.name!r}: " if self.origin else ""
        return f"{subject}{self.cause}; {self.way_out}"


class ProfileError(UnsupportedError):
    """`violations` has one entry for each ONNX node that is outside the profile."""

    way_out = "add to --profile what each line needs, or change those nodes"
    violations: tuple[Violation, ...] = ()


class ProfileCheck:
    def __init__(self, profile: Profile | None) -> None:
        self._profile = profile
        self._needs: dict[Origin | None, dict[str, str]] = {}
        self._scratch: set[Tensor] = set()

    def note_imported(self, graph: Graph) -> None:
        """Here weights still have the model's types. `enforce` later sees what will run."""
        self._scratch = _scratch_tensors(graph) if self._profile else set()
        for node in walk_nodes(graph.nodes) if self._profile else ():
            narrow = [t.dtype for t in node.tensors() if t.dtype.wide is not t.dtype]
            self._note(node.origins, [need for dtype in narrow for need in _type_needs(dtype) if need[0] != FP])
            for origin in node.origins:
                if origin.op_type in _OPERATORS:
                    self._note((origin,), [(_OPERATORS[origin.op_type], "this operator")])

    def _note(self, origins: tuple[Origin | None, ...], needs: list[tuple[str, str]]) -> None:
        for origin in origins or (None,):
            for name, what in needs:
                if self._profile and not self._profile.has(name):
                    self._needs.setdefault(origin, {}).setdefault(name, what)

    def enforce(self, graph: Graph) -> None:
        if not (profile := self._profile):
            return
        touched: set[Tensor] = set()
        for node in walk_nodes(graph.nodes):
            if not (node.writes() and all(tensor.is_constant for tensor in node.writes())):
                values = [tensor for tensor in node.tensors() if tensor not in self._scratch]
                excesses = _level_excesses(node, values) if profile.is_8k else ()
                self._note(node.origins, [*_node_needs(node, values), *excesses])
                for origin in node.origins if profile.is_8k else ():
                    self._note((origin,), list(_measure_excesses(origin)))
                touched.update(node.tensors())
        for port in (*graph.inputs, *graph.outputs):
            needs = [need for tensor in port.tensors if tensor not in touched for need in _type_needs(tensor.dtype)]
            self._note((None,), [(name, f"{what} of {port.name!r}") for name, what in needs])
        ordered = sorted(self._needs.items(), key=lambda item: item[0].position if item[0] else -1)
        violations = tuple(_violation(origin, profile, needs) for origin, needs in ordered)
        if violations:
            more = [f"and {len(violations) - _MOST_LISTED} more; `emx-cgen check` lists all"]
            lines = [*map(str, violations[:_MOST_LISTED]), *more[: len(violations) > _MOST_LISTED]]
            error = ProfileError("\n  ".join([f"the model is outside the profile {profile}:", *lines]))
            error.violations = violations
            raise error


def _violation(origin: Origin | None, profile: Profile, needs: dict[str, str]) -> Violation:
    cause = f"{' and '.join(needs.values())} {'are' if len(needs) > 1 else 'is'} outside {profile}"
    if _NOTHING in needs:
        return Violation(origin, cause, f"no extension admits {needs[_NOTHING]}, so change the model or drop --profile")
    return Violation(origin, cause, f"it needs {' and '.join(map(profile.way_to, needs))}")


def _type_needs(dtype: DType) -> list[tuple[str, str]]:
    return [(_TYPES[dtype.name], f"the type {dtype}")] if dtype.name in _TYPES else []


def _scratch_tensors(graph: Graph) -> set[Tensor]:
    """The tensors that stay inside one ONNX node. Like an accumulator, they may be wider than the profile."""
    users: dict[Tensor, set[tuple[Origin, ...]]] = {}
    for node in walk_nodes(graph.nodes):
        for tensor in node.tensors():
            users.setdefault(tensor, set()).add(node.origins)
    written = {tensor for node in walk_nodes(graph.nodes) for tensor in node.writes()}
    tables = {tensor for tensor in users if tensor.is_constant and tensor.role}  # the model's constants have no role
    return {tensor for tensor in written | tables if len(users[tensor]) == 1}.difference(graph.output_tensors)


def _node_needs(node: Node, values: list[Tensor]) -> Iterator[tuple[str, str]]:
    for tensor in values:
        if any(size.role is Role.EXTENT for extent in tensor.shape for size in as_expr(extent).variables):
            yield "shape", "a shape that depends on data"
        if not (tensor.is_constant and tensor.dtype.is_integer):  # tables of indices and offsets may be wide
            yield from _type_needs(tensor.dtype)
    if any(expr.dtype.is_float for expr in walk(*node.expressions())):
        yield FP, "floating-point arithmetic"
    if isinstance(node, Contraction) and node.accumulator.is_integer:
        yield INT, "an integer product"
        if node.x.dtype.bits == 16:
            yield "int16", "a product of 16-bit activations"
    if isinstance(node, Branch | Repeat):
        yield "cf", "control flow"


def _level_excesses(node: Node, values: list[Tensor]) -> Iterator[tuple[str, str]]:
    if any(tensor.rank > _8K_RANK for tensor in values):
        yield _NOTHING, f"a rank above {_8K_RANK}"
    if _nesting(node) > _8K_NESTING:
        yield _NOTHING, f"control flow nested more than {_8K_NESTING} deep"


def _nesting(node: Node) -> int:
    return 1 + max((_nesting(inner) for block in node.blocks() for inner in block), default=0) if node.blocks() else 0


def _measure_excesses(origin: Origin) -> Iterator[tuple[str, str]]:
    for measure, size in origin.measures.items():
        if size > _8K_MEASURES[measure]:
            yield _NOTHING, f"{measure} above {_8K_MEASURES[measure]}"
