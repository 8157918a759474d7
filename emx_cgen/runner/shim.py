"""The C through which Python and JavaScript call any model in the same way, and the record that describes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any

from emx_cgen.codegen.helpers import Helpers
from emx_cgen.codegen.lowering.widening import converted, widened, with_safe_divisors
from emx_cgen.codegen.printing.expressions import ExpressionPrinter, Uses
from emx_cgen.codegen.program import Program
from emx_cgen.ir.dtypes import INT64
from emx_cgen.ir.expr import Expr, Extent, derived_in, variable
from emx_cgen.ir.tensor import Tensor
from emx_cgen.runner.describing import Description
from emx_cgen.runner.statuses import HEADER, LINE, failures_of, line_tracking

EXPORTS = ("emx_call", "emx_extents", "emx_workspace_bytes", "emx_failed_line", "emx_seed", "emx_bind", "emx_reset")

# ctypes converts each argument at a cost, and takes at most 1,024, so the addresses come in one array.
_CALLS = """\
/* The model, behind functions whose names and parameters are the same for every model. */
#define {prefix}_NO_STATIC_WORKSPACE
#define {prefix}_NO_LOAD
#if defined(__GNUC__) && !defined(__wasm__)
#define EMX_PER_THREAD __thread
#else
#define EMX_PER_THREAD
#endif
{tracking}
#include "model.c"

int emx_failed_line(void)
{{
    return {line};
}}

uint64_t *emx_seed(void)
{{
#ifdef EMX_SEED
    return &EMX_SEED;
#else
    return NULL;
#endif
}}

int emx_bind(const void *emx_file, size_t emx_size, int emx_checks)
{{
    return (!emx_checks || {name}_check_weights(emx_file, emx_size)) && {name}_bind(emx_file, emx_size);
}}

void emx_reset(void *emx_state)
{{
    {reset};
}}

size_t emx_workspace_bytes(const int64_t *emx_table)
{{
    (void)emx_table;
    return {name}_workspace_bytes({dims});
}}

int emx_call(void *const *emx_data, const int64_t *emx_table, int *emx_reported)
{{
    (void)emx_table;
    (void)emx_reported;
    return {function}({arguments});
}}
"""

_EXTENTS = """\
/* Completes the table of the model's extents from its first {given} entries. */
{includes}
{helpers}
void emx_extents(int64_t *table)
{{
    (void)table;
{body}
}}
"""


class Shim:
    def __init__(self, program: Program, guesses: Sequence[Extent] = ()) -> None:
        self._program, self._description = program, Description(program.signature, guesses)
        self.contract = self._description.contract

    @property
    def record(self) -> dict[str, Any]:
        return {"contract": asdict(self.contract), "failures": asdict(failures_of(self._program))}

    @property
    def weights(self) -> bytes:
        return self._program.weights.file

    @property
    def sources(self) -> dict[str, str]:
        """The files to build."""
        _, *data = (str(text) for name, text in self._program.files.items() if PurePosixPath(name).suffix == ".c")
        return {"calls.c": self._calls(), "extents.c": self._extents(), **dict(zip(["model_data.c"], data))}

    @property
    def included(self) -> dict[str, str | bytes]:
        """The files that must lie beside those."""
        return {
            "model.c": next(iter(self._program.files.values())),
            HEADER: self._program.header,
        } | self._program.companions

    def _calls(self) -> str:
        signature = self._program.signature
        data = [f"emx_data[{n}]" for n in range(len(signature.memories) + len(signature.parameters))]
        dims = [f"(int)emx_table[{n}]" for n in range(len(signature.dims))]
        reported = [f"&emx_reported[{n}]" for n in range(len(signature.extent_names))]
        return _CALLS.format(
            name=signature.name,
            prefix=signature.macro_prefix,
            function=signature.function,
            reset=f"{signature.name}_reset(emx_state)" if signature.state else "(void)emx_state",
            dims=", ".join(dims),
            arguments=", ".join([*data[: len(signature.memories)], *dims, *data[len(signature.memories) :], *reported]),
            tracking=line_tracking(self._program, "EMX_PER_THREAD"),
            line=LINE,
        )

    def _extents(self) -> str:
        """Sizes that overflow merely wrap here, since NAME_run refuses them before it touches a buffer."""
        given, table, uses = self._description.given, self._description.table, Uses()
        derived = derived_in(table)
        texts = {expr: f"table[{n}]" for n, expr in enumerate(given)} | {e: f"d{n}" for n, e in enumerate(derived)}
        stores = {expr: variable(text, INT64, expr.span) for expr, text in texts.items()}
        names: dict[Expr | Tensor, str] = {stores[expr]: text for expr, text in texts.items()}

        def value(extent: Expr) -> str:
            wide = widened(with_safe_divisors(extent), stores.__getitem__, wraps=lambda _: True)
            return ExpressionPrinter(names, uses).text(converted(wide))

        lines = [f"const int64_t {texts[extent]} = {value(extent.definition)};" for extent in derived]
        lines += [f"table[{n}] = {value(extent)};" for n, extent in enumerate(table) if n >= len(given)]
        headers = ("float", "limits", "math", "stdbool", "stddef", "stdint", "string")
        return _EXTENTS.format(
            given=len(given),
            includes="".join(f"#include <{header}.h>\n" for header in headers),
            helpers=Helpers(uses, {}).source,
            body="\n".join(f"    {line}" for line in lines),
        )
