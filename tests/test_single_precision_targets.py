"""A preset assumes float64 hardware only if every chip of that name has it."""

import pytest
from support import parse_model

import emx_cgen
from emx_cgen.targets import find_target


@pytest.mark.parametrize(("target", "has_doubles"), [("cortex-m7", False), ("cortex-m7-dp", True)])
def test_a_transform_uses_float64_only_where_the_hardware_has_it(target, has_doubles):
    model = parse_model("g (float[1,64,1] x) => (y) { y = DFT(x) }")
    assert ("double" in emx_cgen.compile(model, target=target).program.code) == has_doubles
    assert ("-mfpu=fpv5-d16" in find_target(target).flags) == has_doubles
