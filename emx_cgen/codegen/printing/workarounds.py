"""The macros that steer around faults of C compilers. A target gets only the branches that can apply to it."""

from __future__ import annotations

from emx_cgen.codegen.helpers import HelperCode
from emx_cgen.targets import Feature, Target

_GCC = "defined(__GNUC__) && !defined(__clang__)"
_MISCOPIES_CONSTANTS = _GCC + " && defined({}) && (__GNUC__ == 12) && (__GNUC_MINOR__ < 3)"
_NOT_X86 = (Feature.NEON, Feature.SIMD128)

_ABOUT_LAYERS = (
    "/* Each layer stays a function of its own: builds are quicker, and a profile or a map file shows it by name. */\n"
)
_LAYER_ON_HELIUM = """\
/* GCC's vectors for Helium spill a register tile, which doubles its instructions. */
#define EMX_LAYER EMX_CODE static __attribute__((noinline, optimize("no-tree-vectorize")))
"""
_LAYER_ON_X86 = """\
/* This GCC may copy a constant wrongly (its bug 108599), so layers must not see the values of the weights. */
#define EMX_LAYER EMX_CODE static __attribute__((noipa))
"""
_STRING_ON_X86 = """\
/* This GCC may copy a constant wrongly (its bug 108599), so the copy must not see the text. */
#define EMX_STRING(text) emx_string_from(text)
static __attribute__((noipa)) emx_string emx_string_from(const char *text)
{
    emx_string result = {""};
    memcpy(result.bytes, text, strlen(text));
    return result;
}
"""


def workarounds_for(target: Target) -> dict[str, HelperCode]:
    is_any_machine = not target.features and not target.big_endian
    may_be_x86 = is_any_machine or (Feature.VECTOR in target.features and target.features.isdisjoint(_NOT_X86))
    miscopies = _MISCOPIES_CONSTANTS.format("__x86_64__" if target.levels else "__AVX__")
    layer = (
        {f"{_GCC} && defined(__ARM_FEATURE_MVE)": _LAYER_ON_HELIUM}
        if is_any_machine or Feature.HELIUM in target.features
        else {}
    )
    layer |= {miscopies: _LAYER_ON_X86} if may_be_x86 else {}
    layer["defined(__GNUC__)"] = "#define EMX_LAYER EMX_CODE static __attribute__((noinline))\n"
    string = {miscopies: _STRING_ON_X86} if may_be_x86 else {}
    return {
        "EMX_LAYER": HelperCode(
            _ABOUT_LAYERS + _first_of(layer, "#define EMX_LAYER EMX_CODE static\n"),
            ("EMX_CODE",),
            suits_small_ints=True,
        ),
        "EMX_STRING": HelperCode(_first_of(string, "#define EMX_STRING(text) ((emx_string){text})\n"), ("emx_string",)),
    }


def _first_of(branches: dict[str, str], otherwise: str) -> str:
    chain = "#el".join(f"if {test}\n{text}" for test, text in branches.items())
    return f"#{chain}#else\n{otherwise}#endif\n" if branches else otherwise
