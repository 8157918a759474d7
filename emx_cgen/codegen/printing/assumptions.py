"""What a model's C assumes of the compiler's types, as tests that stop a build where it would compute wrongly."""

from __future__ import annotations

from collections.abc import Container

# Static analysers such as cppcheck skip the system's headers, so they must not stop at an undefined macro.
_BYTES = "defined(CHAR_BIT) && (CHAR_BIT != 8)", "This model needs bytes of 8 bits."
_INTS = (
    "defined(INT_MAX) && defined(PTRDIFF_MAX) && ((INT_MAX < 2147483647) || (PTRDIFF_MAX < 2147483647))",
    "This model needs an int and a ptrdiff_t of 32 bits or more. Small, fixed dimensions may lift that.",
)
_FLOATS = {
    "float": ("defined(FLT_MANT_DIG) && (FLT_MANT_DIG != 24)", "This model needs float to be IEEE binary32."),
    "double": ("defined(DBL_MANT_DIG) && (DBL_MANT_DIG != 53)", "This model needs double to be IEEE binary64."),
}


def assumption_tests(types: Container[str], fits_small_ints: bool) -> str:
    """`types` are those that the code uses."""
    tests = [_BYTES, *[_INTS] * (not fits_small_ints), *(test for name, test in _FLOATS.items() if name in types)]
    lines = "".join(f'#if {test}\n#error "{message}"\n#endif\n' for test, message in tests)
    return f"/* What this file assumes of the compiler's types. */\n{lines}\n"
