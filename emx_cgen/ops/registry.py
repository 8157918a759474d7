"""Which function builds which ONNX operator."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"

Builder = TypeVar("Builder", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    since: int
    build: Callable[..., Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.build)


_definitions: defaultdict[tuple[str, str], list[Definition]] = defaultdict(list)


def op(*names: str, since: int = 1, domain: str = "") -> Callable[[Builder], Builder]:
    """Registers a builder, which serves from opset `since` until a later definition takes over.

    Inputs arrive by position, None for one left out. Attributes arrive as keywords, with the schema's defaults, and
    one that the builder does not take is refused. A keyword named `node` receives the `NodeContext`. The builder
    returns its output, or a sequence of them (a list or a tuple), with None for any that nobody wants.
    """

    def register(build: Builder) -> Builder:
        for name in names:
            versions = _definitions[domain, name]
            assert all(known.since != since for known in versions), f"{name}-{since} is defined twice"
            versions.append(Definition(since, build))
        return build

    return register


@cache
def all_definitions() -> dict[tuple[str, str], list[Definition]]:
    """Every module of this package is an operator family, so a new one needs no list to be kept."""
    package = importlib.import_module(__name__.rpartition(".")[0])
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _definitions


def find_definition(domain: str, name: str, opset: int) -> Definition | None:
    versions = [known for known in all_definitions().get((domain, name), ()) if known.since <= opset]
    return max(versions, key=lambda known: known.since, default=None)
