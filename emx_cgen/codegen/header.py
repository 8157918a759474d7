"""The header: all that a caller needs to know, in C99 and in C++."""

from __future__ import annotations

from emx_cgen.codegen.names import comment_text
from emx_cgen.codegen.printer import call_lines, comment_lines
from emx_cgen.codegen.signature import Parameter, Signature
from emx_cgen.ir.dtypes import STRING
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.statements import Status
from emx_cgen.ir.tensor import format_shape


def header_source(signature: Signature, banner: str, workspace: int | None, weight_file_bytes: int) -> str:
    name, prefix = signature.name, signature.macro_prefix
    sections = [
        [banner, f"#ifndef {prefix}_EMX_H", f"#define {prefix}_EMX_H"],
        ["#include <stdbool.h>", "#include <stddef.h>", "#include <stdint.h>"],
        [f"/* What {name} and {name}_run return. */", *(f"#define {prefix}_{s.name} {s.value}" for s in Status)],
        _sizes(signature, workspace, weight_file_bytes),
        *(_tensor_macros(signature, parameter) for parameter in signature.parameters),
        ["#ifdef __cplusplus", 'extern "C" {', "#endif"],
        _shaped_entry(signature, workspace is not None),
        [
            f"/* Reentrant: each concurrent call needs its own {name}_workspace_bytes bytes, at any address. */",
            *call_lines(f"int {name}_run", ["void *workspace", *signature.flat_declarations()], ";"),
            *call_lines(f"size_t {name}_workspace_bytes", signature.dim_declarations() or ["void"], ";"),
        ],
        _loading(signature, weight_file_bytes),
        ["#ifdef __cplusplus", "}", "#endif"],
        ["#endif"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _sizes(signature: Signature, workspace: int | None, weight_file_bytes: int) -> list[str]:
    prefix = signature.macro_prefix
    lines = [] if workspace is None else [f"#define {prefix}_WORKSPACE_BYTES {workspace}u"]
    if weight_file_bytes:
        lines.append(f"#define {prefix}_WEIGHT_FILE_BYTES {weight_file_bytes}u")
    if any(parameter.tensor.dtype is STRING for parameter in signature.parameters):
        lines.append(f"#define {prefix}_STRING_CAPACITY {signature.string_capacity} /* bytes, with the final NUL */")
    bounded = [(name, dim.attr.capacity) for dim, name in signature.dims.items() if dim.attr.capacity is not None]
    return lines + [f"#define {prefix}_MAX_{name} {bound}" for name, bound in bounded]


def _tensor_macros(signature: Signature, parameter: Parameter) -> list[str]:
    tensor, macro = parameter.tensor, f"{signature.macro_prefix}_{parameter.name.upper()}"
    shape = [parameter.extent_names.get(axis, extent) for axis, extent in enumerate(tensor.shape)]
    role = "Output" if parameter.is_output else "Input"
    about = f'{role} "{tensor.name}": {tensor.dtype}{format_shape(shape)}'
    lines = [f"/* {comment_text(about)} */", f"#define {macro}_RANK {tensor.rank}"]
    lines += [f"#define {macro}_DIM{axis} {n}" for axis, n in enumerate(tensor.shape) if isinstance(n, int)]
    capacity = as_expr(parameter.capacity)
    text = signature.extent_text(capacity) if capacity.weight < 400 else "emx_"
    if capacity.is_const or all(dim.attr.capacity is not None for dim in capacity.variables):
        lines.append(f"#define {macro}_ELEMENTS {int(capacity.hi)}")
    elif "emx_" not in text:
        lines.append(
            f"#define {macro}_ELEMENTS({', '.join(signature.dims.values())}) ({_macro_body(signature, parameter)})"
        )
    return lines


def _macro_body(signature: Signature, parameter: Parameter) -> str:
    return signature.extent_text(parameter.capacity, "(ptrdiff_t)({})")


def _shaped_entry(signature: Signature, is_static: bool) -> list[str]:
    memory = "a static workspace, so it is not reentrant" if is_static else "a workspace on the stack"
    about = f"Runs the model in {memory}. Define {signature.macro_prefix}_NO_STATIC_WORKSPACE to leave it out."
    c, cpp = (
        call_lines(f"int {signature.name}", signature.shaped_declarations(for_cpp) or ["void"], ";")
        for for_cpp in (False, True)
    )
    return [*comment_lines(about), *(c if c == cpp else ["#ifdef __cplusplus", *cpp, "#else", *c, "#endif"])]


def _loading(signature: Signature, weight_file_bytes: int) -> list[str]:
    name = signature.name
    about = "The weights are in the program, so these two do nothing and return true."
    if weight_file_bytes:
        about = (
            f"Call one of these first. {name}_load reads {name}.bin into static memory (define "
            f"{signature.macro_prefix}_NO_LOAD to leave it out); {name}_bind uses the file's bytes where they are, at "
            "an address divisible by 8. Both refuse the weights of another build."
        )
    return [
        *comment_lines(about),
        f"bool {name}_load(const char *path);",
        f"bool {name}_bind(const void *weights, size_t bytes);",
    ]
