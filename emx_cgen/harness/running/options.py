"""The settings of the conformance suite: those of its conftest, and its pytest options."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from emx_cgen.harness.records.digests import OPTION
from emx_cgen.harness.records.expectations import Subject
from emx_cgen.harness.running.settings import backend_option, seconds


@dataclass(frozen=True)
class Project:
    """What the conftest states."""

    conftest: Path
    subject: Subject
    refusals: list[str]


def add_options(parser: pytest.Parser) -> None:
    # Values stay strings here: xdist sends them to its workers, and can send only plain types.
    add = parser.getgroup("conformance", "ONNX conformance").addoption
    add("--update-expectations", action="store_true", help="rewrite the entries of the cases that run, and the matrix")
    add("--expectations", metavar="DIR", help="another folder of expectations")
    add("--expect-pass", action="store_true", help="ignore the expectations: every selected case must pass")
    add("--backend", metavar="MODULE", help="any ONNX backend, or a known engine such as onnxruntime or tract")
    add("--backend-command", metavar="CMD", help="a program as the backend: CMD MODEL INPUT_DIR OUTPUT_DIR")
    add("--backend-server", metavar="CMD", help="a program that stays alive, and takes one request after another")
    add(
        "--refusal",
        metavar="REGEX",
        action="append",
        default=[],
        help="an error whose message matches this is a clean refusal (repeatable)",
    )
    add("--max-opset", metavar="N", type=_opset, help="stamp newer cases with opset N, where they mean the same there")
    add("--target", metavar="T", help="passed to the backend as prepare(model, target=T)")
    add(
        "--backend-option",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        type=backend_option,
        help="a further keyword for prepare(); VALUE is JSON, or else text (repeatable)",
    )
    add(
        "--reproducible",
        dest="backend_option",
        action="append_const",
        const=(OPTION, True),
        help="--backend-option reproducible=true: hold the outputs to the digests of every target, or record them",
    )
    add("--cases", metavar="DIR", action="append", default=[], help="further case folders, as a suite (repeatable)")
    add("--suite", metavar="NAME", action="append", default=[], help="node, simple, real, derived or a --cases suite")
    add("--case", metavar="NAME", action="append", default=[], help="only the case of exactly this name (repeatable)")
    add("--shard", metavar="K/N", type=_shard, help="only shard K of N, counting from 1")
    add("--slice", metavar="K/N", type=_shard, help="only about one case in N, but a case of every operator")
    add("--changed-since", metavar="REV", help="only the entries changed since REV; with --slice, those as well")
    add("--results", metavar="FILE", help="write the results as JSON, for `emx-cgen conformance merge`")
    add("--forbid-skips", action="store_true", help="fail unless every case that the command line selects runs")
    add("--case-timeout", metavar="SECONDS", type=seconds, default=600.0, help="time limit for a case (default: 600)")
    add("--artifacts", metavar="DIR", help="where failing cases are kept (default: build/conformance)")


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected K/N with K from 1 to N, such as 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def _opset(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"expected the number of an opset, such as 21, not {text!r}")
    return int(text)
