"""onnx has no schemas for this domain, so each node is held against its builder's annotations."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from emx_cgen.errors import InvalidModelError
from emx_cgen.ir import BOOL, INT8, STRING, UINT8, Tensor
from emx_cgen.ops.registry import MICROSOFT, Builder, op

Floats: TypeAlias = Tensor
Integers: TypeAlias = Tensor
Codes: TypeAlias = Tensor
Flags: TypeAlias = Tensor
Texts: TypeAlias = Tensor

_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "Tensor": ("a tensor of numbers", lambda v: isinstance(v, Tensor) and (v.dtype.is_float or v.dtype.is_integer)),
    "Floats": ("a tensor of floats", lambda v: isinstance(v, Tensor) and v.dtype.is_float),
    "Integers": ("a tensor of integers", lambda v: isinstance(v, Tensor) and v.dtype.is_integer),
    "Codes": ("a tensor of int8 or uint8", lambda v: isinstance(v, Tensor) and v.dtype in (INT8, UINT8)),
    "Flags": ("a tensor of booleans", lambda v: isinstance(v, Tensor) and v.dtype is BOOL),
    "Texts": ("a tensor of strings", lambda v: isinstance(v, Tensor) and v.dtype is STRING),
    "int": ("an integer", lambda v: isinstance(v, int)),
    "float": ("a float", lambda v: isinstance(v, float)),
    "str": ("a string", lambda v: isinstance(v, str)),
    "list[int]": ("a list of integers", lambda v: isinstance(v, list) and all(isinstance(n, int) for n in v)),
    "list[str]": ("a list of strings", lambda v: isinstance(v, list) and all(isinstance(n, str) for n in v)),
    "list[float]": ("a list of floats", lambda v: isinstance(v, list) and all(isinstance(n, float) for n in v)),
}
_WINDOW = {"auto_pad": "str", "kernel_shape": "list[int]", "pads": "list[int]", "strides": "list[int]"}
CONVOLUTION = {**_WINDOW, "dilations": "list[int]", "group": "int"}
POOLING = {**_WINDOW, "dilations": "list[int]", "ceil_mode": "int"}


def check(name: str, value: Any, annotation: str | None) -> None:
    if annotation is None:
        raise InvalidModelError(f"it has no attribute {name!r}")
    wanted, fits = _KINDS[annotation.removesuffix(" | None")]
    if not fits(value) and not (value is None and annotation.endswith("None")):
        raise InvalidModelError(f"{name} must be {wanted}, but is {'missing' if value is None else repr(value)}")


def contrib(
    *names: str, further: dict[str, str] | None = None, domain: str = MICROSOFT
) -> Callable[[Builder], Builder]:
    """Like `op`. `further` annotates the attributes that the builder takes as **keywords."""

    def register(build: Builder) -> Builder:
        signature = inspect.signature(build)

        @functools.wraps(build)
        def checked(*inputs: Any, **attributes: Any) -> Any:
            for name, value in signature.bind(*inputs, **attributes).arguments.items():
                parameter = signature.parameters[name]
                if parameter.kind is parameter.VAR_KEYWORD:
                    for key, item in value.items():
                        check(key, item, (further or {}).get(key))
                elif name != "node":
                    for item in value if parameter.kind is parameter.VAR_POSITIONAL else [value]:
                        check(name, item, parameter.annotation)
            return build(*inputs, **attributes)

        op(*names, domain=domain)(checked)
        return build

    return register
