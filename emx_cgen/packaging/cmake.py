"""`package --for cmake`: a library folder for add_subdirectory, which is also a component of ESP-IDF."""

import re
from importlib import resources

from emx_cgen.compiler import Compilation
from emx_cgen.packaging import Kind


def _template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'([\\"$;])', r"\\\1", text) + '"'


def _files(compilation: Compilation) -> dict[str, str | bytes]:
    values = {
        "NAME": compilation.program.signature.name,
        "SOURCES": " ".join(_quoted(name) for name in compilation.files if name.endswith(".c")),
        "LIBRARIES": " ".join(flag.removeprefix("-l") for flag in compilation.report.link_flags),
    }
    lists = re.sub(r"@(\w+)@", lambda match: values[match[1]], _template("library.cmake"))
    return {"CMakeLists.txt": lists, "emx_cgen.cmake": _template("emx_cgen.cmake"), **compilation.files}


def _usage(compilation: Compilation, folder: str) -> str:
    name = compilation.program.signature.name
    lines = f"add_subdirectory({_quoted(folder)} {name})", f"target_link_libraries(YOUR_TARGET PRIVATE {name})"
    return "Add to your CMakeLists.txt:\n  " + "\n  ".join(lines)


KIND = Kind(_files, _usage, {"large_weight_threshold": 0})
