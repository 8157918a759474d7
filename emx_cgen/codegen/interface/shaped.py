"""NAME, which runs the model on shaped arrays in a workspace of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from emx_cgen.codegen.interface.loader import union_members
from emx_cgen.codegen.interface.sharing import (
    IS_HOSTED,
    PARTS,
    SMALL_WORKSPACE,
    claim_source,
    swap_source,
    waiting_source,
)
from emx_cgen.codegen.interface.signature import LACKS_VLA, Signature
from emx_cgen.codegen.printing.statements import function_text, indented, return_if
from emx_cgen.targets import Target


class ShapedEntry:
    """`before` prepares the arguments. `call` gives the statements that run the model in some memory and set `status`.

    `call_swaps` says that those statements use emx_swap.
    """

    def __init__(
        self,
        signature: Signature,
        target: Target,
        before: list[str],
        call: Callable[[str], list[str]],
        call_swaps: bool = False,
    ) -> None:
        self._signature, self._target, self._prefix = signature, target, signature.macro_prefix
        self._before = [*before, f"int status = {self._prefix}_BUSY;"]
        self._call, self._call_swaps = call, call_swaps

    def with_fixed_workspace(self, size: int, c_types: set[str]) -> list[str]:
        """`c_types` are those of the buffers. If there are none, calls have nothing to share."""
        section = f"{self._prefix}_WORKSPACE_SECTION"
        union = ["union {", *indented(union_members(c_types, f"{size}u"))]
        on_stack = [*union, "} workspace;", *self._call("workspace.bytes")]
        if not c_types:
            return self._function(self._helpers("", []), on_stack, True)
        static = [f"static {union[0]}", *union[1:], f"}} workspace {section};"]
        static += self._claimed("1", "workspace.bytes")
        is_small = size <= SMALL_WORKSPACE and not self._target.bare_metal
        helpers = [*self._section(), claim_source(self._prefix, not is_small and not self._target.bare_metal)]
        if not is_small:
            return self._function([swap_source(self._target), *helpers], static, True)
        choice = [f"#if defined({section}) || !({IS_HOSTED})", "#define EMX_STATIC_WORKSPACE", "#endif"]
        body = ["#ifdef EMX_STATIC_WORKSPACE", *static, "#else", *on_stack, "#endif"]
        return self._function([*choice, *self._helpers("EMX_STATIC_WORKSPACE", helpers)], body, True)

    def with_fitted_workspace(self, dims: list[str]) -> list[str]:
        limit, spares = f"{self._prefix}_STACK_LIMIT", f"{self._prefix}_SPARES_STACK"
        start = [f"const size_t workspace_bytes = {self._signature.name}_workspace_bytes({', '.join(dims)});"]
        start += return_if(f"workspace_bytes > {limit}", f"{self._prefix}_CAPACITY_EXCEEDED")
        part = f"({limit} / {PARTS}u)"
        static = [
            f"static unsigned char emx_memory[{limit}] {self._prefix}_WORKSPACE_SECTION;",
            f"const int emx_count = (int)(((workspace_bytes - 1u) / {part}) + 1u);",
            *self._claimed("emx_count", f"&emx_memory[(size_t)emx_first * {part}]"),
            "return status;",
        ]
        fixed, small, fitted = (
            f"unsigned char workspace[{size}];" for size in (limit, f"{SMALL_WORKSPACE}u", "workspace_bytes")
        )
        if self._target.bare_metal:
            helpers, body = self._helpers("", []), [f"#if {LACKS_VLA}", fixed]
        else:
            helpers = self._helpers(spares, [*self._section(), waiting_source(self._prefix, PARTS)])
            body = [f"#ifdef {spares}", f"if (workspace_bytes > {SMALL_WORKSPACE}u) {{", *indented(static), "}"]
            body += [small, f"#elif {LACKS_VLA}", fixed]
        return self._function(helpers, [*body, "#else", fitted, "#endif", *self._call("workspace")], False, start)

    def _claimed(self, count: str, memory: str) -> list[str]:
        body = [*self._call(memory), f"emx_release(emx_first, {count});"]
        return [f"const int emx_first = emx_claim({count});", "if (emx_first >= 0) {", *indented(body), "}"]

    def _section(self) -> list[str]:
        macro = f"{self._prefix}_WORKSPACE_SECTION"
        about = '/* Define this as __attribute__((section("..."))) to place the static workspace. */'
        return [about, f"#ifndef {macro}", f"#define {macro}", "#endif", ""]

    def _helpers(self, macro: str, helpers: list[str]) -> list[str]:
        """The helpers are defined only if the macro is, as a C compiler warns of a function that nothing calls."""
        swap = [swap_source(self._target)]
        always, optional = (swap, helpers) if self._call_swaps else ([], [*swap, *helpers])
        return [*always, f"#ifdef {macro}", *optional, "#endif", ""] if helpers else always

    def _function(self, helpers: list[str], body: list[str], is_fixed: bool, start: Sequence[str] = ()) -> list[str]:
        signature = self._signature
        lines = indented([*start, *self._before, *body, "return status;"])
        function = function_text(signature.shaped_heads(""), lines).splitlines()
        return [*helpers, *(signature.without_vla_warnings(function) if is_fixed else function)]
