"""`conformance init`: the conftest, the requirements and the workflows of an adopter's repository."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness.backends.reasons import check_patterns

REQUIREMENTS = "conformance/requirements.txt"
DISTRIBUTION = "emx-cgen-harness"  # this package without onnxruntime, built from the folder `harness`
_WORKFLOWS = ("conformance.yml", "conformance-gate.yml", "pages.yml")
_ATTRIBUTES = b"""\
# Generated, and stale after any merge of two fixes, so a conflict would add nothing. Run: emx-cgen conformance report
/ONNX_SUPPORT.md merge=union
"""
_CONFTEST = '''\
"""`pytest conformance -n auto`: the ONNX cases, run through our backend and held to `expectations/`."""

import sys
from pathlib import Path

from emx_cgen.harness.plugin import conformance_suite

sys.path.append(str(Path(__file__).parents[1]))  # finds a backend that is not installed

pytest_addoption = conformance_suite(__file__, {arguments})
'''


def write_project(root: Path, settings: Mapping[str, Any], harness: str, force: bool) -> list[Path]:
    """`settings` are keywords of `conformance_suite`. Writes all the files or none, and returns those that changed."""
    is_program = settings["backend_command"] or settings["backend_server"]
    if not is_program and not re.fullmatch(r"[\w.-]+(:\w+)?", settings["backend"] or ""):
        raise HarnessError(f"{settings['backend']!r} is no module", "name one as MODULE or MODULE:CLASS")
    if (settings["backend"] or "").endswith(".py"):
        raise HarnessError(f"{settings['backend']!r} is a file", "name the module, without .py")
    check_patterns(settings["refusals"] or [])
    arguments = ", ".join(f"{key}={value!r}" for key, value in settings.items() if value)
    url = Path(harness).resolve().as_uri() if Path(harness).exists() else harness
    contents = {
        "conformance/conftest.py": _CONFTEST.format(arguments=arguments),
        REQUIREMENTS: f"{DISTRIBUTION} @ {_without_runtime(url)}\n",
    }
    templates = resources.files(__package__) / "templates"
    contents |= {f".github/workflows/{name}": (templates / name).read_text("utf-8") for name in _WORKFLOWS}
    files = {root / name: text for name, text in contents.items() if not _holds(root / name, text)}
    if not force and (taken := [str(path) for path in files if path.exists()]):
        raise HarnessError(f"{', '.join(taken)}: already there, with other content", "move that away, or pass --force")
    changes: dict[Path, str | bytes] = dict(files)
    attributes = path.read_bytes() if (path := root / ".gitattributes").exists() else b""
    if b"ONNX_SUPPORT.md" not in attributes:
        changes[path] = attributes + b"\n" * (attributes[-1:] not in b"\n") + _ATTRIBUTES
    write_files(changes)
    return list(changes)


def _without_runtime(url: str) -> str:
    """Returns where pip finds DISTRIBUTION, given where it finds this project."""
    address, _, fragment = url.partition("#")
    folder, _, file = address.rpartition("/")
    if file.startswith("emx_cgen_harness-") or "subdirectory=harness" in fragment:
        return url
    if file.endswith(".whl"):  # a wheel's dependencies are fixed, so it takes the one that is built beside it
        return f"{folder}/{file.replace('emx_cgen-', 'emx_cgen_harness-')}"
    if "subdirectory=" in fragment:
        return re.sub(r"(subdirectory=[^&]*)", r"\1/harness", url)
    return f"{url}{'&' if fragment else '#'}subdirectory=harness"


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_text("utf-8-sig", "replace") == text


def own_requirement() -> str:
    """Returns where pip got this package, down to the commit, and without any credentials."""
    origin = {"url": Path(__file__).parents[3].as_uri()}
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("emx-cgen").read_text("direct_url.json") or "null") or origin
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "null") or origin
        if "dir_info" in origin and "subdirectory" not in origin:  # as after `pip install ./harness`
            return origin["url"].removesuffix("/harness")
    vcs: Any = origin.get("vcs_info")  # pip has already removed passwords from this record
    return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]


def is_reachable(harness: str) -> bool:
    """Whether another machine could install from there."""
    return urlsplit(harness).scheme.rpartition("+")[2] in ("http", "https", "ssh")
