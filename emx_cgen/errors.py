"""What can go wrong. `stage`, `refusal` and `missing_dependency` tell a harness how to record it."""


class CompileError(Exception):
    """The model was refused. The message names the cause."""

    stage = "compile"
    refusal = True


class InvalidModelError(CompileError):
    """The file or the graph breaks the ONNX specification."""


class UnsupportedError(CompileError):
    """The model is valid, but cannot be compiled under these options."""


class NeedsFixedExtentError(UnsupportedError):
    """The model compiles only once a dynamic dimension is pinned."""


class OptionError(CompileError, ValueError):
    """An option has a value that makes no sense, or does not fit the model."""


class BuildError(RuntimeError):
    """The C compiler is missing, or rejected the code."""

    stage = "build"
    missing_dependency = False


class MissingDependencyError(BuildError):
    """An optional library, cross compiler or emulator is not installed."""

    missing_dependency = True


class RunError(RuntimeError):
    """The compiled model crashed, hung, or was given inputs that do not fit."""

    stage = "run"


class StatusError(RunError):
    """The compiled model returned a status other than 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class HarnessError(Exception):
    """Test data, expectations or results cannot be used. The message is complete, and is shown without a traceback."""


class NoReferenceError(Exception):
    """Neither onnxruntime nor onnx.reference can run the model."""
