"""What the harness asks of a backend. A module can be one, and so can a class or an object."""

import unittest
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import onnx


class Prepared(Protocol):
    def run(self, inputs: list[Any], /) -> Sequence[Any]:
        """Takes the inputs that have no initializer, and returns the outputs, each in the graph's order."""


@runtime_checkable
class Backend(Protocol):
    def prepare(self, model: onnx.ModelProto, /, **options: Any) -> Prepared:
        """Raises NotImplementedError for a model that it refuses. `options` has --target and each --backend-option."""


@runtime_checkable
class KeepsArtifacts(Protocol):
    """A prepared model or an exception that can keep the evidence of a failure."""

    def save_artifacts(self, folder: Path, /) -> None: ...


@dataclass(frozen=True)
class Abilities:
    """What a backend may state of itself besides `prepare`."""

    is_isolated: bool  # ISOLATED: no crash or hang of its native code reaches its caller
    is_compatible: Callable[[onnx.ModelProto], object] | None  # None if REFUSES_IN_PREPARE says that it adds nothing

    @classmethod
    def of(cls, backend: Backend) -> Self:
        refuses = getattr(backend, "REFUSES_IN_PREPARE", False) is True
        return cls(
            getattr(backend, "ISOLATED", False) is True, None if refuses else getattr(backend, "is_compatible", None)
        )


@dataclass(frozen=True)
class Meaning:
    """What a backend's exception may state of itself."""

    stage: str  # to be recorded in place of the harness's own, unless it is empty
    is_refusal: bool  # the model is valid, but the backend does not support it
    lacks_dependency: bool  # the gap is this machine's, so the case is skipped

    @classmethod
    def of(cls, error: BaseException) -> Self:
        stage = getattr(error, "stage", "")
        # BackendIsNotSupposedToImplementIt is a SkipTest.
        refuses = getattr(error, "refusal", False) is True or isinstance(error, NotImplementedError | unittest.SkipTest)
        return cls(
            stage if isinstance(stage, str) else "", refuses, getattr(error, "missing_dependency", False) is True
        )


class LoadRefusedError(NotImplementedError):
    """A refusal from an adapter that can load the model only once it has the inputs."""

    stage = "compile"


def require_tensors(model: onnx.ModelProto, types: Collection[int]) -> None:
    """Refuses a model with an input or an output that an engine's binding cannot hand over."""
    for info in [*model.graph.input, *model.graph.output]:
        if info.type.WhichOneof("value") not in ("tensor_type", None):
            raise NotImplementedError("its inputs and outputs can only be tensors")
        if (code := info.type.tensor_type.elem_type) and code not in types:
            raise NotImplementedError(f"its binding has no tensors of {onnx.TensorProto.DataType.Name(code).lower()}")


def require_numpy_tensors(model: onnx.ModelProto) -> None:
    """The same for a binding that takes numpy's own booleans and real numbers."""
    require_tensors(model, set(range(onnx.TensorProto.FLOAT, onnx.TensorProto.COMPLEX64)) - {onnx.TensorProto.STRING})
