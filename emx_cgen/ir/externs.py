"""Operators that a C function of the user's computes."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from emx_cgen.ir.dtypes import POINTER, DType
from emx_cgen.ir.expr import Const, Expr

NULL = Const.of(0, POINTER, None)


def text_pointer(text: str) -> Expr:
    return Const.of(text, POINTER, None)


class Passing(Enum):
    """How an operand or an attribute reaches the function."""

    INPUT = auto()  # elements, shape and rank; a tensor attribute too
    OUTPUT = auto()  # the same
    NUMBER = auto()
    NUMBERS = auto()  # elements and count
    TEXT = auto()


@dataclass
class ExternParameter:
    name: str
    passing: Passing
    dtype: DType | None = None  # None for text, and for a tensor that no node has given so far


@dataclass
class Extern:
    """One function serves every node of the operator, so its parameters are those that any of them needs."""

    domain: str
    op_type: str
    inputs: list[ExternParameter] = field(default_factory=list)
    outputs: list[ExternParameter] = field(default_factory=list)
    attributes: list[ExternParameter] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Returns the operator's name as --extern spells it, and as the IR calls the function."""
        return f"{self.domain or 'ai.onnx'}::{self.op_type}"

    @property
    def parameters(self) -> list[ExternParameter]:
        return [*self.inputs, *self.outputs, *self.attributes]
