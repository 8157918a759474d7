"""Which C helpers may touch floats under `--reproducible`. One that is not listed here is not used."""

from __future__ import annotations

import re
from collections.abc import Sequence

from emx_cgen.codegen.printing.library import without_comments
from emx_cgen.codegen.printing.own_functions import has_vector_form
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir import statements as st
from emx_cgen.ir.elementary import OWN_FUNCTIONS
from emx_cgen.ir.expr import Helper, walk
from emx_cgen.ir.operations import Op

# Each of these is exact, or rounds once as IEEE 754 says. Those on vectors do in each lane what the scalar one does.
_VETTED = re.compile(
    r"""emx_(
        (isnan | max | min | round_clamp | to_signed | to_unsigned | unfused) f?
      | (splat | spread | select | gather | at_least | at_most | max | min | fabs | neg | copysign | sqrt) _x\d+
      | (scatter | is_nan | plain_nan | rint | floor | ceil | round_clamp | rounded | unfused | in_register) _x\d+
      | (transpose | zip_ones | zip_fours) _x\d+
      | (load | store | round_to) _b?float16_x\d+
      | f32x\d+ | own_\w+ | one_nan_\w+ | double_sum
      | (b?float\w+ | text) _to_float | float_to_ (b?float\w+ | text)
      | bits_of_float | float_of_bits | widen | narrow | narrow_fnuz | narrow_finite
      | sign_at | has_nan_bits | round_to_odd | decimal_round | dropout_mask | test_print_ (float | hex)
    ) | EMX_HIDE_\w+""",
    re.VERBOSE,
)
_FLOATS = re.compile(r"\b(?:float|double|emx_f\d+x\d+)\b")


def unvetted_vector_helper(body: Sequence[st.Statement]) -> str | None:
    """The name of one that it calls on floats, such as a sum of the lanes."""
    for call in walk(*st.expressions_in(body)):
        has_floats = any(part.dtype.is_float and part.dtype.lanes > 1 for part in (call, *call.args))
        if isinstance(call, Helper) and has_floats and not (_VETTED.fullmatch(call.name) or _has_stand_in(call.name)):
            return call.name
    return None


def _has_stand_in(name: str) -> bool:
    """Whether the printer has a function of our own to put in its place."""
    match = re.fullmatch(r"emx_(\w+)_x\d+", name)
    return match is not None and match[1] in OWN_FUNCTIONS and has_vector_form(Op(match[1]))


def refuse_unvetted(helpers: dict[str, str]) -> None:
    """`helpers` holds the definitions that a program needs, by name."""
    for name, text in helpers.items():
        if _FLOATS.search(without_comments(text)) and not _VETTED.fullmatch(name):
            raise UnsupportedError(
                f"--reproducible cannot vouch for the floating-point C function {name}, which this model needs"
            )
