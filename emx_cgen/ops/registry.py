"""Which function builds which ONNX operator."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from emx_cgen.discovery import import_all

ML = "ai.onnx.ml"
TRAINING = "ai.onnx.preview.training"
MICROSOFT = "com.microsoft"
QONNX_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")  # its name, and two earlier

Builder = TypeVar("Builder", bound=Callable[..., Any])


@dataclass(frozen=True)
class Definition:
    since: int
    build: Callable[..., Any]

    @cached_property
    def signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self.build, eval_str=True)
        except NameError:  # an annotation that only a type checker can resolve
            return inspect.signature(self.build)


_definitions: defaultdict[tuple[str, str], list[Definition]] = defaultdict(list)


def op(*names: str, since: int = 1, domain: str = "") -> Callable[[Builder], Builder]:
    """Registers a builder, which serves from opset `since` until a later definition takes over.

    Inputs arrive by position, None for one left out. Attributes arrive as keywords, with the schema's defaults, and
    one that the builder does not take, or that contradicts its annotation, is refused. A keyword named `node` receives
    the `NodeContext`. The builder returns its output, or a list or tuple of them, with None for any that nobody wants.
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
    import_all(__package__)
    return _definitions


def find_definition(domain: str, name: str, opset: int) -> Definition | None:
    versions = [known for known in all_definitions().get((domain, name), ()) if known.since <= opset]
    return max(versions, key=lambda known: known.since, default=None)
