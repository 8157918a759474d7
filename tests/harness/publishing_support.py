"""Expectations for the tests of publishing: a small set with every kind of result, and one of full size."""

import random
from dataclasses import replace

import onnx
from harness_support import HOSTILE, MAIN, git

from emx_cgen.files import write_folder
from emx_cgen.harness.records import store
from emx_cgen.harness.records.entries import Disagreement, Entry
from emx_cgen.harness.records.expectations import Column, Expectations, Subject
from emx_cgen.harness.suites.cells import all_cells
from emx_cgen.harness.suites.describe import standard_operators

CHIP, PEER = Subject(MAIN.backend, "cortex-m4"), Subject("peer")
LINK = "https://example.test/issues/1?a=(b)|c"
LONG_REASON = "the type is not built in: " + "and there is much more to say, " * 30 + "which ends here"
# Its one Abs of float64 is in a branch, in a function, on a type that an attribute of the call decides.
NESTED = """
<ir_version: 10, opset_import: ["" : 17, "local" : 1]>
g (float[2] x, bool c) => (y) { a = Abs(x)  y = local.F<kind = 11>(a, c) }
<domain: "local", opset_import: ["" : 17]>
F<kind>(v, c) => (r) {
    w = Cast<to : int = @kind>(v)
    r = If<then_branch = one () => (deep) { deep = Abs(w) }, else_branch = two () => (n) { n = Neg(w) }>(c) }"""


def entry(cell, status="pass", ulp=0, derived=False, **more):
    """The main entry of a case that tests one cell."""
    operator, element_type = cell.rpartition("-")[0], cell.partition(" ")[2]
    stage = {"fail": "compare", "unsupported": "compile", "error": "run"}.get(status, "")
    described = {"ops": (operator,), "types": (element_type,), "cells": (cell,), "fingerprint": "00"}
    members = {"group": f"derived/{operator}" if derived else operator, **described, **more}
    return Entry(status, stage, max_ulp=ulp if status == "pass" else None, **members)


def outcome(main, status="pass", stage="", **more):
    """Another column's entry for the same case."""
    return Entry(status, stage, group=main.group, **more)


def sample():
    """Abs, Gather, Resize and Sqrt on the main target, a chip and a peer."""
    main = {
        "test_abs": entry("Abs-13 float32", max_abs_error=6e-8),
        "test_abs_int8": entry("Abs-13 int8", "unsupported", reason=LONG_REASON),
        "test_abs_uint8": entry("Abs-13 uint8"),
        HOSTILE: entry("Abs-13 float64", "fail", reason=HOSTILE),
        "test_gather": entry("Gather-13 float32", types=("float32", "int64"), ulp=3),
        "test_gather_flaky": entry("Gather-13 int32", "flaky", reason="races with itself", link=LINK),
        "test_gather_hangs": entry("Gather-13 bool", "do_not_run", reason="hangs the board", link=LINK),
        "test_resize": entry("Resize-19 float32", ulp=900),
        "test_resize_cubic": entry("Resize-19 float32", ulp=20),
        "Abs-6-float16": entry("Abs-6 float16", derived=True),
        "Abs-13-float32": entry("Abs-13 float32", derived=True),
        "Abs-13-bfloat16": entry("Abs-13 bfloat16", derived=True),
    }
    refusal = outcome(main["test_resize"], "unsupported", "compile", reason="too large for the flash")
    chip = Column(CHIP, onnx.__version__, {"test_resize": refusal}, unrecorded={"Abs-6-float16", "Abs-13-float32"})
    peer = Column(PEER, onnx.__version__, {name: outcome(main[name]) for name in main}, version="1.5", max_opset=12)
    peer.entries["test_abs_uint8"] = outcome(main["test_abs"], "error", "run", reason="segmentation fault")
    peer.entries["test_gather"] = outcome(main["test_gather"], stamped=12, cells=("Gather-11 float32",))
    return Expectations(
        Column(MAIN, onnx.__version__, main, skipped={"test_sqrt_skipped": "no libm"}),
        {CHIP: chip, PEER: peer},
        operators={"Abs": [6, 13], "Gather": [11, 13], "Neg": [13], "Resize": [19], "Sqrt": [13]},
        unrecorded={"test_sqrt": "Sqrt", "test_sqrt_skipped": "Sqrt"},
        unjudged={"Resize-19 string": "no witness runs it"},
        disagreements={"Abs-13-int64-least": Disagreement("Abs", {"onnxruntime": "-1", "numpy": HOSTILE})},
    )


def full_size(cases=15_000):
    """Every cell of the standard in eight columns, with results drawn at random."""
    draw, main, cells = random.Random(1), {}, all_cells()
    for number in range(cases):
        cell, derived = cells[number % len(cells)], number % 7 != 0
        name = f"{cell.operator}-{cell.version}-{cell.type}-variant_{number}"
        ulp = int(draw.paretovariate(0.8)) - 1
        main[name] = entry(f"{cell.operator}-{cell.version} {cell.type}", ulp=ulp, derived=derived)
    others = {}
    targets = [Subject(MAIN.backend, target) for target in ("cortex-m4", "generic", "powerpc", "rv32imafc")]
    for subject in [*targets, *map(Subject, ("onnx.reference", "onnxruntime", "openvino"))]:
        entries = {}
        for name, own in main.items():
            if draw.random() < (0.01 if subject.target else 0.2):
                status = draw.choice(["fail", "error", "unsupported", "unsupported"])
                entries[name] = outcome(own, status, "run", reason=f"Could not find an implementation for {name}")
            elif not subject.target:
                entries[name] = outcome(own, max_ulp=own.max_ulp)
        others[subject] = Column(subject, onnx.__version__, entries)
    return Expectations(Column(MAIN, onnx.__version__, main), others, standard_operators())


def as_first_released(expectations):
    """The official entries of the main column, with only the members that they had at first."""
    entries = {
        name: replace(own, cells=(), fingerprint="", opset=20)
        for name, own in expectations.main.entries.items()
        if own.suite == "node" and not own.is_marked
    }
    return Expectations(Column(MAIN, onnx.__version__, entries), operators=expectations.operators)


def save(expectations, folder):
    """On disk, a flaky mark must list the results that it allows."""
    entries = expectations.main.entries
    entries |= {
        n: replace(e, allows=("pass", "fail")) for n, e in entries.items() if e.status == "flaky" and not e.allows
    }
    write_folder(folder, store.render(expectations))
    return folder


def commit(folder, subject):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "-m", subject)
