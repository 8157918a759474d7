"""Time the conformance suite: cold, warm, and one case. Exits 1 if a run fails or misses its budget.

    python benchmarks/conformance_speed.py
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=2, help="the budgets are for 2, the default")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("pytest_arguments", nargs="*", help="further arguments for pytest, after --")
    args = parser.parse_args()
    everything = [f"-n{args.workers}", *args.pytest_arguments]
    with tempfile.TemporaryDirectory() as scratch:
        cold = time_suite(Path(scratch), everything)
        warm = time_suite(Path(scratch), everything)
        single = time_suite(Path(scratch), [*args.pytest_arguments, "-k", "test_abs"])
    figures = [
        ("cold, CPU a case", cold.cpu / max(cold.cases, 1), 0.23),
        (f"cold, {cold.cases} cases", cold.wall, 300),
        (f"warm, {warm.cases} cases", warm.wall, 90),
        ("warm, one case by -k", single.wall, 5),
    ]
    rows = [
        {"run": name, "seconds": round(seconds, 3), "budget": budget, "within": seconds <= budget}
        for name, seconds, budget in figures
    ]
    print(json.dumps(rows, indent=2) if args.json else tabulate(rows, headers="keys", tablefmt="github"))
    return 0 if all(row["within"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
