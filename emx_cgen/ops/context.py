"""What a builder may know about the node it is building."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from emx_cgen.errors import Caveat
from emx_cgen.ir import Extent, Shape, as_expr, as_extent, define_extent, require_equal
from emx_cgen.ir.expr import Var
from emx_cgen.ir.extents import capacity_of, has_capacity
from emx_cgen.ir.graph import Origin
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ops.control.cases import Cases
from emx_cgen.ops.control.growth import LoopNest
from emx_cgen.ops.room import Room
from emx_cgen.options import Options
from emx_cgen.protos import node_name
from emx_cgen.targets import Target


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it builds its nodes, here and now, and returns its outputs."""

    proto: onnx.GraphProto
    build: Callable[[Sequence[Any]], list[Any]]

    def __call__(self, *inputs: Any) -> list[Any]:
        return self.build(inputs)


@dataclass(frozen=True)
class Declared:
    """What the file says of a value's shape. Only that of a model's output is binding; the rest may be stale."""

    shape: tuple[int | None, ...]
    is_binding: bool
    proto: onnx.TypeProto.Tensor | None = field(default=None, compare=False)


@dataclass(frozen=True)
class NodeContext:
    proto: onnx.NodeProto
    label: str  # for messages
    opset: int
    options: Options
    numerics: Numerics
    target: Target  # as far as the numerical policy lets an operator know it
    declared: Sequence[Declared | None]  # for each output
    room: Room
    cases: Cases
    loops: LoopNest
    warnings: list[str]
    origin: Origin

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def output_count(self) -> int:
        return len(self.proto.output)

    def wants(self, output: int) -> bool:
        return output < self.output_count and self.proto.output[output] != ""

    def warn(self, cause: str, way_out: str = "") -> Caveat:
        if (caveat := Caveat.of(node_name(self.proto), self.op_type, cause, way_out)) not in self.warnings:
            self.warnings.append(caveat)
        return caveat

    def note_guessed_bound(self, guess: str = "") -> None:
        """Records that --max-extent decides this node's room, and warns of the `guess`."""
        warnings = self.room.guesses.setdefault(self.origin, [])
        if guess:
            warnings.append(self.warn(guess, "--max-extent states another bound"))

    @property
    def follows_practice(self) -> bool:
        """Whether to give onnxruntime's result in a case that the specification's text leaves open."""
        return self.options.semantics != "onnx"

    def follows_onnxruntime(self, warning_topic: str = "") -> bool:
        """Whether to give onnxruntime's result in a case where the default does not.

        Name a topic if ordinary inputs show the difference, so that a user who has not chosen a side is asked to.
        """
        if warning_topic and self.options.semantics == "auto":
            self.warn(
                f"onnx and onnxruntime disagree on {warning_topic}, and this follows onnx",
                "give --semantics onnxruntime if the model relies on onnxruntime's results",
            )
        return self.options.semantics == "onnxruntime"

    def declared_shape(self, output: int = 0) -> Declared | None:
        return self.declared[output] if output < len(self.declared) else None

    def shape(self, extents: Sequence[Extent], output: int = 0, size: Extent | None = None) -> Shape:
        """The shape of an output, from extents that may come from data. `size` bounds their product."""
        size = None if size == 0 else size  # an empty tensor's other extents may be anything
        declared = self.declared_shape(output)
        if declared is None or len(declared.shape) != len(extents):
            declared = Declared((None,) * len(extents), False)
        shape: list[Extent] = []
        for extent, hint in zip(map(as_expr, extents), declared.shape):
            if extent.reads and hint is not None and declared.is_binding:
                shape.append(require_equal(extent, hint, "the computed and the declared extent of the output"))
            else:
                shape.append(self.extent(extent, hint if size is None else None, size, len(extents) == 1))
        defined = tuple(new for old, new in zip(extents, shape) if isinstance(new, Var) and as_expr(old).reads)
        if size is not None and len(defined) > 1:
            for extent in defined:
                extent.joint = (defined, capacity_of(size))
        return tuple(shape)

    def extent(
        self, value: Extent, hint: int | None = None, capacity: Extent | None = None, is_length: bool = False
    ) -> Extent:
        """Defines one extent that may come from data. It gets a capacity, past which the C returns a status.

        `is_length` says that it is the only extent of its tensor.
        """
        value = as_expr(value)
        if has_capacity(value):
            return define_extent(value)
        if capacity is None:
            is_roomy = is_length and hint is None and not self.target.bare_metal
            capacity = self.room.assume_for_sum(value) if is_roomy else self.room.assume(hint)
            self.note_guessed_bound(f"an extent depends on data, so it is bounded by {capacity}")
        return as_extent(define_extent(value, capacity))
