"""A helper's declaration must say what its text does, since nothing else of the C is read."""

import re

import pytest

from emx_cgen.codegen.helpers import Helpers, definitions_in, library
from emx_cgen.errors import UnsupportedError

FLOATS = re.compile(r"\b(?:float|double)\b")


def undeclared(name, definition):
    code = re.sub(r"/\*.*?\*/", "", definition.text, flags=re.DOTALL)
    declared = Helpers(definition.needs, {}).names | {name}
    declared |= {re.sub(r"x\d+$", "xN", known) for known in declared}
    named = {word for word in re.findall(r"\w+", code) if word in library()} | set(FLOATS.findall(code))
    return named - declared - {need.replace("xHALF", "xN").replace("xDOUBLE", "xN") for need in definition.needs}


def test_each_helper_declares_what_it_names():
    assert {name: missing for name, found in library().items() if (missing := undeclared(name, found))} == {}


def test_a_forgotten_need_is_found():
    (definition,) = definitions_in("//: emx_new:\nfloat emx_new(float x) { return emx_maxf(x, x); }\n").values()
    assert undeclared("emx_new", definition) == {"emx_maxf", "float"}


def test_a_helper_comes_after_those_that_it_needs():
    own = definitions_in("//: emx_a -lz: emx_b\nA\n//: emx_b exact: float\nB\n//: emx_unused:\nC\n")
    helpers = Helpers(["emx_a"], own)
    assert (helpers.source, helpers.link_flags) == ("B\n\nA\n", ("-lz",))
    helpers.require_exact()


def test_a_helper_on_floats_must_be_declared_exact_for_reproducible_bits():
    with pytest.raises(UnsupportedError, match="emx_a"):
        Helpers(["emx_a"], definitions_in("//: emx_a: float\nA\n")).require_exact()
