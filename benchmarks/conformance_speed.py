"""Time the conformance suite: cold, warm, and one case. Exits 1 if a run fails or misses its budget.

    python benchmarks/conformance_speed.py
    python benchmarks/conformance_speed.py --derived
    python benchmarks/conformance_speed.py --json -- --backend onnxruntime

The caches live in a temporary folder, so the cold run is cold and your own caches stay as they are.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

ROOT = Path(__file__).resolve().parent.parent


class Timing(NamedTuple):
    wall: float
    cpu: float  # of pytest and all that it waited for: workers, compilers, compiled models
    cases: int


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_suite(scratch: Path, arguments: list[str]) -> Timing:
    results = scratch / "results.json"
    command = [sys.executable, "-m", "pytest", "conformance", "-q", f"--results={results}", *arguments]
    environment = {**os.environ, "EMX_CGEN_CACHE": str(scratch / "cache")}
    started, cpu_before = time.perf_counter(), children_cpu_seconds()
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    wall, cpu = time.perf_counter() - started, children_cpu_seconds() - cpu_before
    if run.returncode:
        sys.exit(f"{run.stdout[-2000:]}{run.stderr[-2000:]}\nThe suite is not green, so its time would mean nothing.")
    return Timing(wall, cpu, len(json.loads(results.read_text(encoding="utf-8"))["cases"]))


def official_figures(scratch: Path, workers: str, arguments: list[str]) -> list[tuple[str, float, float]]:
    cold = time_suite(scratch, [workers, *arguments])
    warm = time_suite(scratch, [workers, *arguments])
    single = time_suite(scratch, [*arguments, "-k", "test_abs"])
    return [
        ("cold, CPU a case", cold.cpu / max(cold.cases, 1), 0.23),
        (f"cold, {cold.cases} cases", cold.wall, 300),
        (f"warm, {warm.cases} cases", warm.wall, 90),
        ("warm, one case by -k", single.wall, 5),
    ]


def derived_figures(scratch: Path, workers: str, arguments: list[str]) -> list[tuple[str, float, float]]:
    cold = time_suite(scratch, [workers, "--suite=derived", *arguments])
    single = time_suite(scratch, ["--suite=derived", *arguments, "-k", "Cast-"])  # the operator with the most cases
    return [
        ("cold, CPU in all", cold.cpu, 3000),
        (f"cold, {cold.cases} cases", cold.wall, 1500),
        (f"warm, {single.cases} cases of one operator by -k", single.wall, 30),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2, help="the budgets are for 2, the default")
    parser.add_argument("--derived", action="store_true", help="time the derived suite, and its generation")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("pytest_arguments", nargs="*", help="further arguments for pytest, after --")
    args = parser.parse_args()
    measure = derived_figures if args.derived else official_figures
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(Path(scratch), f"-n{args.workers}", args.pytest_arguments)
    rows = [
        {"run": name, "seconds": round(seconds, 3), "budget": budget, "within": seconds <= budget}
        for name, seconds, budget in figures
    ]
    print(json.dumps(rows, indent=2) if args.json else tabulate(rows, headers="keys", tablefmt="github"))
    return 0 if all(row["within"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
