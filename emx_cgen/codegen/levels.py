"""The model's code once more for each wider instruction set of x86-64, and the NAME_run that chooses among them.

All levels read the same weights and take the same workspace. Macros give a level's functions their own names, so each
is printed just as it would be alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from emx_cgen.codegen.helpers import HelperCode, Helpers
from emx_cgen.codegen.interface.entry_points import EntryPoints
from emx_cgen.codegen.module import Module
from emx_cgen.codegen.printing.expressions import Uses
from emx_cgen.codegen.printing.layers import print_layers
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.printing.statements import call_lines, function_text, indented
from emx_cgen.codegen.weights import Weights
from emx_cgen.errors import OptionError, UnsupportedError
from emx_cgen.ir.expr import as_expr, as_extent
from emx_cgen.ir.graph import Node
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.scalar import maximum
from emx_cgen.options import Options
from emx_cgen.targets import Feature, Target

Steps = list[tuple[int, Node]]  # the index of each line of a text at which a step starts, and that step

_AVX2 = "avx2,fma,f16c"
_LEVELS = {"avx2": (3, _AVX2), "avx512": (4, f"{_AVX2},avx512f,avx512dq,avx512bw,avx512vl,avx512vnni")}

_CHOICE = """\
/* The highest level that is built and used: 1 is SSE2, 3 is AVX2, and 4 is AVX-512 with VNNI. */
#ifndef {prefix}_X86_LEVEL
#define {prefix}_X86_LEVEL 4
#endif

int {name}_x86_level(void)
{{
    const int level = emx_cpu_level();
    return (level <= {prefix}_X86_LEVEL) ? level : (({prefix}_X86_LEVEL == 3) ? 3 : 1);
}}
"""
_WITH_THREADS = """\
#if defined(__clang__) && defined(_OPENMP) && defined(__x86_64__) && ({prefix}_X86_LEVEL >= 3)
#error "Clang builds OpenMP's loops for one instruction set only. Use GCC, or --target x86-64-v3."
#endif
"""
_OPENING = """\
#if {condition}
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("{instructions}"))), \\
    apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("{instructions}")
#endif"""
_CLOSING = """\
#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
#endif
"""


def share_workspace(first: Module, others: Sequence[Module]) -> None:
    """Has the first level, which states the size of the workspace, ask for as much as any level needs."""
    plans = [module.memory for module in (first, *others)]
    if len({plan.is_static for plan in plans}) > 1:
        raise UnsupportedError("only some levels of x86-64 have a workspace of fixed size", "bound each --input-dim")
    total = reduce(maximum, dict.fromkeys(as_expr(plan.total) for plan in plans))
    first.memory = replace(plans[0], total=as_extent(total), peak=max(plan.peak for plan in plans))


@dataclass
class Levels:
    """Prints the levels above the first. `uses` gets the helpers that all levels share."""

    modules: Sequence[Module]
    target: Target
    options: Options
    numerics: Numerics
    namer: Namer
    uses: Uses
    own: Mapping[str, HelperCode]

    def run(self, first: Module, first_run: str, first_steps: Steps, weights: Weights) -> tuple[str, Steps]:
        """Returns what takes the place of the first level's NAME_run, and the steps of all levels in that."""
        signature = first.signature
        if self.options.trace_layers and any(len(m.memory.steps) != len(first.memory.steps) for m in self.modules):
            raise OptionError(
                "the levels of x86-64 have other steps here, which cannot be traced", "use --target native"
            )
        self.uses.add("emx_cpu_level")
        choice = _CHOICE + _WITH_THREADS * self.options.parallel
        lines = choice.format(name=signature.name, prefix=signature.macro_prefix).split("\n")
        steps: Steps = []

        def add(level: Target, renamed: list[str], before: list[str], run: str, own: Steps) -> str:
            macros = {name: f"{name}_{level.name}" for name in renamed} | {signature.function: f"emx_run_{level.name}"}
            lines.extend(f"#define {name} {new}" for name, new in macros.items())
            lines.extend("\n".join(["", *before]).split("\n"))
            steps.extend((len(lines) + line, step) for line, step in own)
            lines.extend([*f"static {run}".split("\n"), *(f"#undef {name}" for name in macros)])
            return macros[signature.function]

        names = [*signature.memories, *signature.dims.values(), *(p.name for p in signature.parameters)]
        arguments = [*names, *signature.extent_names]
        body = call_lines(f"return {add(self.target.levels[0], [], [], first_run, first_steps)}", arguments, ";")
        for level, module in zip(self.target.levels[1:], self.modules):
            number, instructions = _LEVELS[level.name]
            condition = f"defined(__x86_64__) && ({signature.macro_prefix}_X86_LEVEL >= {number})"
            lines += ["", *_OPENING.format(condition=condition, instructions=instructions).split("\n")]
            for macro, value in {"LANES": level.lanes, "F16C": 1, "VNNI": int(Feature.VNNI in level.features)}.items():
                self.uses.add(f"EMX_X86_{macro}")
                lines += [f"#undef EMX_X86_{macro}", f"#define EMX_X86_{macro} {value}"]
            call = call_lines(f"return {add(level, *self._printed(level, module, weights))}", arguments, ";")
            lines += _CLOSING.split("\n")
            body = [f"#if {condition}", f"if (emx_cpu_level() >= {number}) {{", *indented(call), "}", "#endif", *body]
        return "\n".join([*lines, function_text(signature.function_head(""), indented(body))]), steps

    def _printed(self, level: Target, module: Module, weights: Weights) -> tuple[list[str], list[str], str, Steps]:
        """Returns the names that need to be the level's own, the text before its NAME_run, that, and its steps."""
        signature, options, uses, namer = module.signature, self.options, Uses(), Namer(self.namer.taken)
        externs = {extern.name: function for function, extern in signature.externs.items()}
        layers = print_layers(module.functions, Namer(), signature.macro_prefix, externs, options.restrict_arrays, uses)
        for layer in layers:
            layer.name = namer.fresh(f"{layer.name}_{level.name}")
        entry = EntryPoints(module, namer, level, None, uses)
        dim_test, callees = entry.dim_test(), {function: layer.name for layer in layers for function in layer.functions}
        run, starts = entry.run(callees, weights, self.numerics, options.trace_layers)
        helpers = Helpers(uses, self.own)
        if self.numerics.reproducible:
            helpers.require_exact()
        wide = {name: helper for name, helper in helpers.definitions.items() if self._is_vector_function(name, helper)}
        self.uses.add(*sorted(helpers.names - wide.keys()))
        texts = [*(helper.text for helper in wide.values()), *(layer.text(options.updatable) for layer in layers)]
        renamed = [*wide, f"{signature.name}_fits", f"{signature.name}_extents"]
        return renamed, [*texts, dim_test], run, [(line, module.memory.steps[step]) for line, step in starts]

    def _is_vector_function(self, name: str, helper: HelperCode) -> bool:
        """Whether its machine code depends on the level. Types and macros, which are in capitals, have none."""
        needed = Helpers(helper.needs, self.own)
        return not name.isupper() and (needed.has_vectors or "EMX_VECTOR" in needed.names)
