"""The header: all that a caller needs to know, in C99 and in C++."""

from __future__ import annotations

from collections.abc import Sequence

from emx_cgen.codegen.interface.externs import extern_prototypes
from emx_cgen.codegen.interface.header_extents import choice_macros
from emx_cgen.codegen.interface.sharing import IS_UNIX
from emx_cgen.codegen.interface.signature import Parameter, Signature
from emx_cgen.codegen.interface.state import state_declarations, state_macros
from emx_cgen.codegen.interface.updates import port_declarations
from emx_cgen.codegen.printing.literals import literal
from emx_cgen.codegen.printing.names import comment_text
from emx_cgen.codegen.printing.statements import call_lines, comment_lines
from emx_cgen.ir.dtypes import FLOAT32, STRING
from emx_cgen.ir.extents import fixed_capacity
from emx_cgen.ir.graph import Port
from emx_cgen.ir.statements import Status
from emx_cgen.ir.tensor import Tensor, format_shape
from emx_cgen.ir.values import in_words
from emx_cgen.targets import Target

_UNIX_LIMIT, _WINDOWS_LIMIT, _FIRMWARE_LIMIT = 7 * 2**20, 768 * 2**10, 2**10  # the defaults of NAME_STACK_LIMIT
_ABOUT_LEVEL = "/* The code that runs on this CPU: 1 is SSE2, 3 is AVX2, and 4 is AVX-512 with VNNI. */"
_ABOUT_SEED = "/* Picks the next call's random numbers, and that call advances it. Set it to repeat a result. */"


def header_source(
    signature: Signature,
    workspace: int | None,
    weight_file_bytes: int,
    is_random: bool,
    target: Target,
    shaped: Signature,
    has_regions: bool = False,
    extras: Sequence[list[str]] = (),
) -> str:
    """`shaped` has the parameters of NAME, which --abi may change. `extras` are further declarations."""
    name, prefix = signature.name, signature.macro_prefix
    positions = {parameter.tensor: position for position, parameter in enumerate(signature.parameters)}
    state = signature.state
    returning = f"{signature.function} returns" if state else f"{name} and {name}_run return"
    extents = [signature.elements_code(parameter) for parameter in signature.parameters]
    extents += [code for parameter in shaped.parameters if not state for code in shaped.array_extents(parameter) or ()]
    about_workspace = f"Reentrant: each concurrent call needs its own {name}_workspace_bytes bytes, at any address."
    if has_regions:
        about_workspace = "The workspace is in static regions, so `workspace` may be NULL. One call runs at a time; "
        about_workspace += f"another may return {prefix}_BUSY."
    sections = [
        [f"#ifndef {prefix}_EMX_H", f"#define {prefix}_EMX_H"],
        ["#include <stdbool.h>", "#include <stddef.h>", "#include <stdint.h>"],
        [f"/* What {returning}. */", *(f"#define {prefix}_{s.name} {s.value}" for s in Status)],
        choice_macros(filter(None, extents), prefix),
        _sizes(signature, workspace, weight_file_bytes),
        *(_port_macros(signature, port, positions) for port in (*signature.input_ports, *signature.output_ports)),
        ["#ifdef __cplusplus", 'extern "C" {', "#endif"],
        state_declarations(state, name, prefix) if state else _shaped_entry(shaped, workspace is not None, target),
        [
            *comment_lines(about_workspace),
            *signature.function_head(";"),
            *call_lines(f"size_t {name}_workspace_bytes", signature.dim_declarations() or ["void"], ";"),
        ],
        _counting(signature),
        *extern_prototypes(signature),
        _loading(signature, weight_file_bytes),
        port_declarations(signature),
        [_ABOUT_LEVEL, f"int {name}_x86_level(void);"] if target.levels else [],
        *extras,
        [_ABOUT_SEED, f"extern uint64_t {name}_seed;"] if is_random else [],
        ["#ifdef __cplusplus", "}", "#endif"],
        ["#endif"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _sizes(signature: Signature, workspace: int | None, weight_file_bytes: int) -> list[str]:
    prefix = signature.macro_prefix
    lines = [] if workspace is None else [f"#define {prefix}_WORKSPACE_BYTES {workspace}u"]
    if signature.state:
        lines += state_macros(signature.state, prefix)
    if weight_file_bytes:
        lines.append(f"#define {prefix}_WEIGHT_FILE_BYTES {weight_file_bytes}u")
    if any(parameter.tensor.dtype is STRING for parameter in signature.parameters):
        lines.append(f"#define {prefix}_STRING_CAPACITY {signature.string_capacity} /* bytes, with the final NUL */")
    bounded = [(name, dim.capacity) for dim, name in signature.dims.items() if dim.capacity is not None]
    return lines + [f"#define {prefix}_{name.upper()}_MAX {bound}" for name, bound in bounded]


def _port_macros(signature: Signature, port: Port, positions: dict[Tensor, int]) -> list[str]:
    parameters = [signature.parameters[positions[tensor]] for tensor in port.tensors]
    lines = comment_lines(f'"{port.name}" is {port.layout.describe()}') if port.layout else []
    for parameter in parameters:
        lines += _tensor_macros(signature, parameter, positions[parameter.tensor])
    for condition, shape in port.other_shapes:
        lines += comment_lines(f"If {in_words(condition)}, the same elements have the shape {format_shape(shape)}.")
    if port.quantization and port in signature.quantized_ports:
        macro = f"{signature.macro_prefix}_{parameters[0].name.upper()}"
        scale, zero_point = literal(port.quantization[0], FLOAT32), str(port.quantization[1])
        if signature.is_updatable:
            number = signature.quantized_ports.index(port)
            scale, zero_point = (f"{signature.name}_{suffix}({number})" for suffix in ("scale", "zero_point"))
        lines += [
            f"#define {macro}_SCALE ({scale}) /* real = scale * (value - zero point) */",
            f"#define {macro}_ZERO_POINT ({zero_point})",
        ]
    return lines


def _tensor_macros(signature: Signature, parameter: Parameter, position: int) -> list[str]:
    tensor, macro = parameter.tensor, f"{signature.macro_prefix}_{parameter.name.upper()}"
    shape = [parameter.extent_names.get(axis, extent) for axis, extent in enumerate(tensor.shape)]
    role = "Output" if parameter.is_output else "Input"
    about = f'{role} "{tensor.name}": {tensor.dtype}{format_shape(shape)}'
    lines = [f"/* {comment_text(about)} */", f"#define {macro}_RANK {tensor.rank}"]
    lines += [f"#define {macro}_DIM{axis} {n}" for axis, n in enumerate(tensor.shape) if isinstance(n, int)]
    code, dims = signature.elements_code(parameter), ", ".join(signature.dims.values())
    text = code.text if code else ""
    if fixed_capacity(parameter.capacity) is not None:
        return [*lines, f"#define {macro}_ELEMENTS {text}"]
    listed, passed = (dims, dims) if signature.lists_dims_in_macros else ("...", "__VA_ARGS__")
    text = text or f"{signature.name}_elements({position}, {passed})"
    return [*lines, f"#define {macro}_ELEMENTS({listed}) ({text})"]


def _counting(signature: Signature) -> list[str]:
    if all(signature.elements_code(parameter) is not None for parameter in signature.parameters):
        return []
    head = call_lines(f"ptrdiff_t {signature.name}_elements", ["int", *signature.dim_declarations()], ";")
    return ["/* Serves the _ELEMENTS macros. It gives 0 for dimensions that the model refuses. */", *head]


def _shaped_entry(signature: Signature, is_static: bool, target: Target) -> list[str]:
    prefix = signature.macro_prefix
    about = f"Runs the model in a workspace of its own. Define {prefix}_NO_STATIC_WORKSPACE to leave it out."
    busy = f"a call that finds it in use returns {prefix}_BUSY."
    sharing = (
        f" It never waits: {busy}" if target.bare_metal else f" Threads of a hosted system may share it; else {busy}"
    )
    prototype = signature.without_vla_warnings(signature.shaped_heads(";"))
    if is_static:
        return [*comment_lines(about + sharing), *prototype]
    limit = f"{prefix}_STACK_LIMIT"
    about += f" If it would take more than {limit} bytes, the result is {prefix}_CAPACITY_EXCEEDED. It is on the stack"
    about += "." if target.bare_metal else ", except that a large one is static under a hosted system's default limit."
    default = [f"#ifndef {limit}", *_default_stack_limit(prefix, target), "#endif"]
    return [*default, *comment_lines(about), *prototype]


def _default_stack_limit(prefix: str, target: Target) -> list[str]:
    """On a hosted system we cannot know how much stack a thread has, so NAME spares it unless the user sets a limit."""
    unix, windows, firmware = (
        f"#define {prefix}_STACK_LIMIT {size}u" for size in (_UNIX_LIMIT, _WINDOWS_LIMIT, _FIRMWARE_LIMIT)
    )
    if target.bare_metal:
        return [firmware]
    spares = f"#define {prefix}_SPARES_STACK"
    return [f"#if {IS_UNIX}", unix, spares, "#elif defined(_WIN32)", windows, spares, "#else", firmware, "#endif"]


def _loading(signature: Signature, weight_file_bytes: int) -> list[str]:
    name = signature.name
    about = "The weights are in the program, so these three do nothing and return true."
    if signature.is_updatable:
        about = (
            "Call one of the first two before the model, and again between its calls to change the weights. "
            f"{name}_load reads a file into static memory (define {signature.macro_prefix}_NO_LOAD to leave it out); "
            f"{name}_bind uses a file's bytes where they are, at an address divisible by 8. Both take any file that "
            "was compiled to this C. They refuse any other and a damaged one, and the earlier weights stay in use. "
            f"{name}_check_weights only tells whether a file is such a one."
        )
    elif weight_file_bytes:
        about = (
            f"Call one of the first two before the model. {name}_load reads {name}.bin into static memory (define "
            f"{signature.macro_prefix}_NO_LOAD to leave it out); {name}_bind uses the file's bytes where they are, at "
            "an address divisible by 8. Both refuse the weights of another build, "
            f"and {name}_bind refuses any that are not in this machine's byte order. "
            f"{name}_check_weights reads every byte and tells whether they are undamaged: {name}_load calls it, and "
            f"callers of {name}_bind should."
        )
    return [
        *comment_lines(about),
        f"bool {name}_load(const char *path);",
        f"bool {name}_bind(const void *weights, size_t bytes);",
        f"bool {name}_check_weights(const void *weights, size_t bytes);",
    ]
