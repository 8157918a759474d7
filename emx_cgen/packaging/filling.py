"""What the kinds of package share."""

import re
from collections.abc import Mapping
from importlib import resources

from emx_cgen.codegen.program import Program
from emx_cgen.errors import OptionError


def filled(template: str, values: Mapping[str, str]) -> str:
    """The file of that name in templates/, with each @KEY@ replaced."""
    text = (resources.files(__package__) / "templates" / template).read_text(encoding="utf-8")
    return re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text)


def require_self_contained(program: Program) -> None:
    if program.signature.externs:
        raise OptionError("this kind of package cannot hold the C that --extern leaves to you", "use --for cmake")
