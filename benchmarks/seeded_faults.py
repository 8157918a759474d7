"""Seed faults in the compiler, one at a time, and count those that only the derived suite catches.

    python benchmarks/seeded_faults.py
    python benchmarks/seeded_faults.py winograd softmax    # only the faults with one of these words in their names

seeded_faults.toml has the faults. Each goes into a temporary copy of the package, wherever its text is found. Then the
recorded cases of the operators concerned run, until one contradicts its entry. Exits 1 if under 90% are caught.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

from emx_cgen.harness.records import store
from emx_cgen.harness.records.entries import DERIVED

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Fault:
    name: str
    right: str  # text that occurs once in the compiler
    wrong: str
    operators: list[str]
    target: str = "native"


def source_of(fault: Fault) -> Path:
    sources = (path for path in (ROOT / "emx_cgen").rglob("*.py") if "harness" not in path.relative_to(ROOT).parts)
    places = [path for path in sources for _ in range(path.read_text(encoding="utf-8").count(fault.right))]
    if len(places) != 1:
        sys.exit(f"{fault.name}: its text occurs {len(places)} times in the compiler; bring it up to date")
    return places[0]


def first_contradiction(copy: Path, target: str, cases: list[str]) -> str:
    """The first of these cases that fails in the copy, and how, or "" if none does."""
    if not cases:
        return ""
    results = copy / "results.json"
    command = [sys.executable, "-m", "pytest", "conformance", "-x", "--forbid-skips", f"--results={results}"]
    command += [f"--target={target}", *(f"--case={name}" for name in cases)]
    run = subprocess.run(command, cwd=copy, env={**os.environ, "PYTHONPATH": str(copy)}, capture_output=True, text=True)
    if run.returncode == 0:
        return ""
    if not (failed := re.search(r"^FAILED \S+::(\S+)", run.stdout, re.MULTILINE)) or not results.exists():
        sys.exit(f"{run.stdout[-2000:]}{run.stderr[-2000:]}\nThat is no verdict.")
    return f"{failed[1]}: {json.loads(results.read_text(encoding='utf-8'))['cases'][failed[1]]['status']}"


def verdicts(fault: Fault, groups: dict[str, str]) -> list[str]:
    """Of the official cases, and of the derived ones."""
    with tempfile.TemporaryDirectory() as scratch:
        copy, source = Path(scratch), source_of(fault)
        for folder in ("emx_cgen", "conformance", "expectations"):
            shutil.copytree(ROOT / folder, copy / folder)
        faulty = source.read_text(encoding="utf-8").replace(fault.right, fault.wrong)
        (copy / source.relative_to(ROOT)).write_text(faulty, encoding="utf-8")
        found = []
        for prefix in ("", f"{DERIVED}/"):
            wanted = {prefix + operator for operator in fault.operators}
            cases = [name for name, group in groups.items() if group in wanted]
            found.append("" if any(found) else first_contradiction(copy, fault.target, cases))
        return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the faults with one of these in their names")
    words = parser.parse_args().words or [""]
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    faults = [Fault(name, **members) for name, members in table.items() if any(word in name for word in words)]
    for fault in faults:
        source_of(fault)
    groups = store.load(ROOT / "expectations").all_cases()
    counted = caught = 0
    for fault in faults:
        official, derived = verdicts(fault, groups)
        print(f"{fault.name:<56}", f"not counted: {official}" if official else derived or "MISSED", flush=True)
        counted, caught = counted + (not official), caught + bool(derived)
    print(f"The derived cases catch {caught} of the {counted} faults that the official ones miss.")
    return 0 if caught >= 0.9 * counted else 1


if __name__ == "__main__":
    sys.exit(main())
