"""The static memories of --memory, and the entry point that keeps two calls from using them at once."""

from __future__ import annotations

from emx_cgen.codegen.interface.loader import union_members
from emx_cgen.codegen.interface.sharing import claim_source, swap_source
from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.printing.statements import call_lines, function_text, indented
from emx_cgen.memory.regions import MemoryRegion
from emx_cgen.memory.workspace import MemoryPlan
from emx_cgen.targets import Target

UNGUARDED = "emx_run_layers"


def region_name(region: MemoryRegion) -> str:
    return f"emx_region_{region.name}"


def region_definitions(plan: MemoryPlan, prefix: str, target: Target) -> str:
    aligned = f" __attribute__((aligned({target.alignment})))" if target.vector_bytes else ""
    lines = []
    for number, region in enumerate(plan.regions):
        macro = f"{prefix}_{region.name.upper()}_SECTION"
        c_types = {buffer.tensor.dtype.c_type for buffer in plan.buffers if buffer.region == number} | {"uint64_t"}
        about = '/* Define this as __attribute__((section("..."))) to place this part of the workspace. */'
        members = indented(union_members(c_types, f"{region.used}u"))
        definition = ["static union {", *members, f"}} {region_name(region)}{aligned} {macro};", ""]
        lines += [about, f"#ifndef {macro}", f"#define {macro}", "#endif", *definition] * bool(region.used)
    return "\n".join(lines)


def guarded_entry(signature: Signature, target: Target) -> str:
    """Also defines emx_swap."""
    names = [*signature.dims.values(), *(parameter.name for parameter in signature.parameters)]
    call = call_lines(f"status = {UNGUARDED}", [*signature.memories, *names, *signature.extent_names], ";")
    claimed = ["if (emx_claim(1) >= 0) {", *indented([*call, "emx_release(0, 1);"]), "}"]
    body = [f"int status = {signature.macro_prefix}_BUSY;", *claimed, "return status;"]
    sharing = [swap_source(target), claim_source(signature.macro_prefix, not target.bare_metal)]
    return "\n".join([*sharing, function_text(signature.function_head(""), indented(body))])
