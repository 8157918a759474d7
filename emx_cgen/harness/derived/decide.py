"""Decide the derived suite anew from the installed witnesses, or check that they still agree with it.

python -m emx_cgen.harness.derived.decide [--check] [OPERATOR ...]
"""

import argparse
import lzma
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from emx_cgen.comparing.compare import Tolerance, compare
from emx_cgen.errors import HarnessError
from emx_cgen.files import write_files
from emx_cgen.harness.derived import store
from emx_cgen.harness.derived.patterns import derive_patterns
from emx_cgen.harness.derived.selection import derive
from emx_cgen.harness.derived.store import Decided, DecidedNode, Harvest
from emx_cgen.harness.derived.witnesses import Engines
from emx_cgen.harness.records.names import PATTERNS
from emx_cgen.harness.suites.cells import live_schemas

_LAST_BITS = Tolerance(1e-6, 1e-12)  # by which another CPU may draw or compute an input differently


def _difference(new: DecidedNode, old: DecidedNode) -> str:
    """What differs, beyond the last bits that vary with the CPU."""

    def structure(node: DecidedNode) -> list[Any]:
        graph = node.model.graph
        names = [tensor.name for tensor in graph.initializer]
        return [*node.model.opset_import, *node.model.functions, *graph.node, *graph.input, *graph.output, *names]

    def operands(node: DecidedNode) -> list[Any]:
        return [*node.feeds, *map(numpy_helper.to_array, node.model.graph.initializer)]

    if structure(new) != structure(old) or not compare(operands(new), operands(old), _LAST_BITS).passed:
        return "has another model or other inputs"
    if not (comparison := compare(new.outputs, old.outputs, old.tolerance, "outputs")).passed:
        return f"has other values: {comparison.description}"
    return "" if new.tolerance == old.tolerance else f"has the tolerance {new.tolerance}, not {old.tolerance}"


def reconcile(harvest: Harvest, shipped: Decided) -> Iterator[str]:
    """Yields each node that came, left or changed. The others keep their shipped bits, and so their fingerprints."""
    old = {(name, row["tests"]): row for name, rows in shipped.index["cases"].items() for row in rows}
    for name, nodes in harvest.cases.items():
        for position, node in enumerate(nodes):
            if (row := old.pop((name, node.tests), None)) is None:
                yield f"{name}/{node.tests} is new"
            elif difference := _difference(node, kept := shipped.node(row)):
                yield f"{name}/{node.tests} {difference}"
            else:
                nodes[position] = replace(kept, witnesses=node.witnesses)
    yield from (f"{name}/{tests} is no longer agreed on" for name, tests in old)


def decide(operator: str, engines: Engines, folder: Path, only_check: bool) -> list[str]:
    """Returns the changes."""
    path = folder / f"{operator}.xz"
    harvest = derive_patterns(engines) if operator == PATTERNS else derive(operator, engines)
    engines.forget()
    shipped = Decided.read(path) if path.exists() else None
    changes = list(reconcile(harvest, shipped)) if shipped else [f"{operator} is new"]
    if not only_check and (content := store.packed(harvest)) != (shipped and shipped.content):
        write_files({path: lzma.compress(content)})
    return changes


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}.decide", description=__doc__.splitlines()[0])
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="as in Resize or patterns; all by default")
    parser.add_argument("--check", action="store_true", help="write nothing, and exit with 1 if a node would change")
    options = parser.parse_args(arguments)
    known = [*live_schemas(), PATTERNS]
    if lacking := sorted({path.stem for path in store.FOLDER.glob("*.xz")}.union(options.operators) - set(known)):
        parser.error(f"onnx {onnx.__version__} has no operator called {lacking[0]!r}")
    count = 0
    try:
        with closing(Engines()) as engines:
            for operator in options.operators or known:
                for change in decide(operator, engines, store.FOLDER, options.check):
                    print(change, flush=True)
                    count += 1
    except HarnessError as error:
        parser.error(str(error))
    print(f"{count} change(s){' found, and nothing written' * options.check}.")
    return int(options.check and count > 0)


if __name__ == "__main__":
    sys.exit(main())
