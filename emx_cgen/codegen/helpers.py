"""The C helpers in c/, of which a model gets only those that it uses.

A declaration starts each helper, which runs up to the next one. Nothing else of the C is read:

    //: emx_name exact int16 -lfoo: emx_other emx_f32xN float

After the colon come the helpers and the floating-point types that its text names. Before it come its properties:
- `exact`: it is exact or rounds once as IEEE 754 says, and on vectors it does in each lane what the scalar form does.
  Under --reproducible, only such a helper may work on floats.
- `int16`: it is right where int has 16 bits, given that every index fits them.
- A flag that the linker needs.

tests/codegen/test_helpers.py compares each declaration with its text.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from emx_cgen.codegen.strip_helpers import strip_helpers
from emx_cgen.errors import UnsupportedError
from emx_cgen.ir.dtypes import ELEMENT_TYPES, vector_of

DECLARATION = "//: "
_VECTOR_ELEMENTS = [d for d in ELEMENT_TYPES if d.bits >= 8 and (d.is_integer or (d.is_float and d.wide is d))]
_VECTOR_TYPES = {vector_of(d, 2**n).c_type: vector_of(d, 2**n) for d in _VECTOR_ELEMENTS for n in range(1, 7)}
FLOAT_TYPES = frozenset({"float", "double", *(name for name, dtype in _VECTOR_TYPES.items() if dtype.is_float)})


@dataclass(frozen=True)
class HelperCode:
    """A function, a macro, a table or a type."""

    text: str
    needs: tuple[str, ...] = ()
    is_exact: bool = False
    suits_small_ints: bool = False
    link_flags: tuple[str, ...] = ()
    code_bytes: int = 0  # its size in Thumb-2, unless it is small enough to be inlined


def definitions_in(source: str) -> dict[str, HelperCode]:
    definitions = {}
    for block in f"\n{source}".split(f"\n{DECLARATION}")[1:]:
        declaration, _, text = block.partition("\n")
        (name, *properties), needs = (side.split() for side in declaration.split(":"))
        flags = tuple(word for word in properties if word.startswith("-"))
        assert {"exact", "int16", *flags}.issuperset(properties), f"{name} has an unknown property"
        is_exact, is_small = "exact" in properties, "int16" in properties
        definitions[name] = HelperCode(text.strip("\n") + "\n", tuple(needs), is_exact, is_small, flags)
    return definitions


@cache
def library() -> dict[str, HelperCode]:
    """benchmarks/helper_sizes.py measures the sizes."""
    folder = files("emx_cgen.codegen") / "c"
    definitions = definitions_in(strip_helpers())
    for path in folder.iterdir():
        definitions |= definitions_in(path.read_text(encoding="utf-8")) if path.name.endswith(".c") else {}
    sizes = json.loads((folder / "sizes.json").read_bytes())
    return {name: replace(definition, code_bytes=sizes.get(name, 0)) for name, definition in definitions.items()}


@cache
def find_helper(name: str) -> HelperCode | None:
    """A helper of the library, a vector type, or a template of the library with its number of lanes filled in."""
    if name in library():
        return library()[name]
    if dtype := _VECTOR_TYPES.get(name):
        attributes = f"vector_size({dtype.bits * dtype.lanes // 8}), aligned(1), may_alias"
        element = dtype.element.c_type
        return HelperCode(f"typedef {element} {name} __attribute__(({attributes}));\n", (element,), is_exact=True)
    stem, _, lanes = name.rpartition("_x")
    if not lanes.isdigit() or not (template := library().get(f"{stem}_xN")):
        return None
    needs = tuple(_with_lanes(need, int(lanes)) for need in template.needs)
    return replace(template, text=_with_lanes(template.text, int(lanes)), needs=needs)


def _with_lanes(template: str, lanes: int) -> str:
    """Fills in the placeholders that c/vectors.c describes."""
    text, *parts = template.split("EACH_LANE(")
    for pattern, _, rest in (part.partition(")") for part in parts):
        items = [pattern.replace("LANE", str(lane)) for lane in range(lanes)]
        rows = ("\n        " + ", ".join(items[start : start + 4]) for start in range(0, lanes, 4))
        text = (text[:-1] if text.endswith(", ") else text) + ",".join(rows) + rest
    counts = {"xN": f"x{lanes}", "xHALF": f"x{lanes // 2}", "xDOUBLE": f"x{lanes * 2}", " LANES": f" {lanes}"}
    for placeholder, value in {**counts, "HALF_WIDTH": "t" if lanes == 16 else "x"}.items():
        text = text.replace(placeholder, value)
    return text


class Helpers:
    """The helpers among the `used` names, and all that those need. `own` has those that only this model has."""

    def __init__(self, used: Iterable[str], own: Mapping[str, HelperCode]) -> None:
        assert not (taken := own.keys() & library().keys()), f"{taken} are defined in c/ already"
        self.names: set[str] = set()  # C's own types are among them
        self.definitions: dict[str, HelperCode] = {}  # each after those that it needs

        def include(name: str) -> None:
            if name not in self.names:
                self.names.add(name)
                if definition := own.get(name) or find_helper(name):
                    for need in definition.needs:
                        include(need)
                    self.definitions[name] = definition

        for name in used:
            include(name)

    @property
    def source(self) -> str:
        return "\n".join(definition.text for definition in self.definitions.values())

    @property
    def link_flags(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(flag for definition in self.definitions.values() for flag in definition.link_flags))

    @property
    def has_vectors(self) -> bool:
        return not self.names.isdisjoint(_VECTOR_TYPES)

    def require_exact(self) -> None:
        for name, definition in self.definitions.items():
            if not definition.is_exact and not FLOAT_TYPES.isdisjoint(definition.needs):
                raise UnsupportedError(
                    f"--reproducible cannot vouch for the floating-point C function {name}, which this model needs"
                )
