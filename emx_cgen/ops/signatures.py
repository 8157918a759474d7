"""Holding a node against its builder's annotations. For an operator that onnx has no schema of, they are the schema."""

import inspect
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, Unpack, get_args, get_origin, get_type_hints

from emx_cgen.errors import InvalidModelError, UnsupportedError
from emx_cgen.ir import BOOL, INT8, STRING, UINT8, Tensor
from emx_cgen.ir.values import MapValue, SequenceValue
from emx_cgen.ops.context import Subgraph

Numbers = Annotated[Tensor, "numbers", lambda dtype: dtype.is_float or dtype.is_integer]
Floats = Annotated[Tensor, "floats", lambda dtype: dtype.is_float]
Integers = Annotated[Tensor, "integers", lambda dtype: dtype.is_integer]
Codes = Annotated[Tensor, "int8 or uint8", lambda dtype: dtype in (INT8, UINT8)]
Flags = Annotated[Tensor, "booleans", lambda dtype: dtype is BOOL]
Texts = Annotated[Tensor, "strings", lambda dtype: dtype is STRING]

# Any other annotation lets everything through.
_NAMES = {
    Tensor: "a tensor",
    SequenceValue: "a sequence",
    MapValue: "a map",
    Subgraph: "a graph",
    int: "an integer",
    float: "a float",
    str: "a string",
    NoneType: "left out",
}


def check_arguments(signature: inspect.Signature, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    try:
        arguments = signature.bind_partial(*inputs, **keywords).arguments
    except TypeError as error:
        raise UnsupportedError(f"its inputs and attributes do not fit: {error}") from error
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            _check_further_attributes(arguments.get(name, {}), parameter.annotation)
        elif parameter.kind is parameter.VAR_POSITIONAL:
            for item in arguments.get(name, ()):
                check("each input", item, parameter.annotation)
        elif (value := arguments.get(name, parameter.default)) is parameter.empty:
            raise InvalidModelError(
                f"{'attribute' if parameter.kind is parameter.KEYWORD_ONLY else 'input'} {name} is missing"
            )
        elif value is not parameter.default:
            check(name, value, parameter.annotation)


def _check_further_attributes(attributes: Mapping[str, Any], annotation: Any) -> None:
    """`**keywords: Unpack[SomeTypedDict]` takes the attributes that the class lists."""
    if get_origin(annotation) is Unpack:
        listed = get_type_hints(get_args(annotation)[0])
        for name, value in attributes.items():
            if name not in listed:
                raise InvalidModelError(f"it has no attribute {name!r}")
            check(name, value, listed[name])


def check(name: str, value: Any, annotation: Any) -> None:
    if wanted := _lack(value, annotation):
        raise InvalidModelError(f"{name} must be {wanted}, but is {'missing' if value is None else repr(value)}")


def _lack(value: Any, annotation: Any) -> str:
    """What the value would have to be, or "" if it fits."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        lacks = [_lack(value, part) for part in parts]
        return " or ".join(lacks) if all(lacks) else ""
    if origin is Annotated and len(parts) == 3 and parts[0] is Tensor:
        return "" if isinstance(value, Tensor) and parts[2](value.dtype) else f"a tensor of {parts[1]}"
    if origin is list and parts[0] in _NAMES:
        # An attribute's items are of one type, so the first speaks for all.
        fits = isinstance(value, list) and not (value and _lack(value[0], parts[0]))
        return "" if fits else f"a list, each item {_NAMES[parts[0]]}"
    if annotation not in _NAMES or isinstance(value, annotation) or (annotation is float and isinstance(value, int)):
        return ""
    return _NAMES[annotation]
