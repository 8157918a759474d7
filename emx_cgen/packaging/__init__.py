"""Folders that another ecosystem takes as they are. Each kind of `package --for` is the module of its name."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from emx_cgen.compiler import Compilation
from emx_cgen.runner.toolchain import BuildOptions


@dataclass(frozen=True)
class Kind:
    """What each module of this package defines, as `KIND`."""

    files: Callable[[Compilation], Mapping[str, str | bytes]]  # by their paths in the folder, with forward slashes
    usage: Callable[[Compilation, str], str]  # what its user does next, given the folder's path
    defaults: Mapping[str, Any] = field(default_factory=dict)  # options, for the flags that were not given
    built: Callable[[Compilation, BuildOptions], Mapping[str, bytes]] = (
        lambda *_: {}
    )  # the files that a C compiler makes


def find_kind(name: str) -> Kind:
    kind: Kind = importlib.import_module(f"{__name__}.{name}").KIND
    return kind
