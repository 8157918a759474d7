"""The header's prototypes of the functions that the user supplies under --extern."""

from __future__ import annotations

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.printing.statements import call_lines, comment_lines
from emx_cgen.ir.externs import ExternParameter, Passing


def extern_prototypes(signature: Signature) -> list[list[str]]:
    sections = []
    for function, extern in signature.externs.items():
        namer = Namer()
        parameters = [text for parameter in extern.parameters for text in _declarations(parameter, namer)]
        about = (
            f"You define this: it computes {extern.name}. Tensors are row-major, and what is absent or empty is NULL. "
            f"Fill every output and return {signature.macro_prefix}_OK; any other value ends the run, as its status."
        )
        sections.append([*comment_lines(about), *call_lines(f"int {function}", parameters or ["void"], ";")])
    return sections


def _declarations(parameter: ExternParameter, namer: Namer) -> list[str]:
    name = namer.fresh(parameter.name, "attribute")
    c_type = parameter.dtype.c_type if parameter.dtype else "void"
    if parameter.passing is Passing.NUMBER:
        return [f"{c_type} {name}"]
    if parameter.passing is Passing.TEXT:
        return [f"const char *{name}"]
    if parameter.passing is Passing.NUMBERS:
        return [f"const {c_type} *{name}", f"int {namer.fresh(f'{name}_count')}"]
    elements = f"{'const ' * (parameter.passing is Passing.INPUT)}{c_type} *{name}"
    return [elements, f"const int32_t *{namer.fresh(f'{name}_shape')}", f"int {namer.fresh(f'{name}_rank')}"]
