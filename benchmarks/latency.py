"""Latency beside the faster of onnxruntime and OpenVINO, as a Markdown table.

One thread, interleaved rounds, results checked first. OpenVINO takes part if it is installed.

python benchmarks/latency.py --models DIR     folders in the standard test layout
python benchmarks/latency.py --layers         32 single layers
python benchmarks/latency.py --cliffs         12 layers of kinds that were once slow
python benchmarks/latency.py --further        30 layers of other networks
python benchmarks/latency.py --large          all-MiniLM-L6-v2, and three of the suite's real models
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import layers
import networks
from peer import peer_program
from tabulate import tabulate

import emx_cgen
from emx_cgen.comparing.compare import compare
from emx_cgen.comparing.engines import OnnxRuntime
from emx_cgen.runner.timing import TimedModel, interleave, time_calls
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification.latency import installed_peers, peak_macs_per_second
from emx_cgen.verification.unsigned import with_unsigned_products

# A column: the target, the C compiler, and further flags.
VARIANTS = {
    "gcc": ("native", "gcc", ()),
    "clang": ("native", "clang", ()),
    "dynamic": ("native", "gcc", ()),  # with the dimensions unpinned
    "generic": ("generic", "gcc", ("-march=native", "-ffp-contract=fast")),
    "generic-clang": ("generic", "clang", ("-march=native", "-ffp-contract=fast")),
    "x86-64-v3": ("x86-64-v3", "gcc", ()),
    "x86-64": ("x86-64", "gcc", ("-O2",)),
    "x86-64-clang": ("x86-64", "clang", ("-O2",)),
    "avx2": ("x86-64", "gcc", ("-O2", "-DMODEL_X86_LEVEL=3")),
    "sse2": ("x86-64", "gcc", ("-O2", "-DMODEL_X86_LEVEL=1")),
}
PEER = "emx-onnx-cgen"
LEAST_SECONDS = 50e-6  # of a peer's time for a model; under it, the call from Python decides too much


def selected(args: argparse.Namespace) -> Iterator[networks.Network]:
    for folder in args.models:
        yield from (network for network in networks.from_folder(folder) if re.search(args.only, network.name))
    names = [*layers.LAYERS] * args.layers + [*layers.CLIFFS] * args.cliffs + [*layers.FURTHER] * args.further
    yield from (layers.layer(name) for name in names if re.search(args.only, name))
    large = {f"minilm_{tokens}": partial(networks.minilm, tokens) for tokens in (16, 128)}
    large["minilm_int8_128"] = partial(networks.minilm, 128, is_quantized=True)
    large |= {name: partial(networks.with_random_weights, name) for name in networks.LIGHT_MODELS}
    yield from (make() for name, make in large.items() if args.large and re.search(args.only, name))


def measure(network: networks.Network, args: argparse.Namespace) -> tuple[dict[str, float], int]:
    """Seconds a call for each contender, and the multiply-accumulates."""
    wanted = network.outputs or OnnxRuntime(with_unsigned_products(network.model), False).run(network.inputs)
    contenders: dict[str, Callable[[], float]] = {}
    macs = 0
    for name in [*(args.variant or ["gcc"]), *([PEER] if args.peer else [])]:
        target, cc, flags = VARIANTS["generic" if name == PEER else name]
        pins = () if args.dynamic or name == "dynamic" else network.pins
        compiled = emx_cgen.compile(network.model, target=target, input_dims=pins)
        program = peer_program(args.peer, network, compiled.program) if name == PEER else compiled.program
        timed = TimedModel(program, compiled.target, BuildOptions(cc, cflags=flags), network.inputs)
        timed.round()
        if not (verdict := compare(timed.outputs, list(wanted), network.tolerance)).passed:
            raise SystemExit(f"{network.name} is wrong under {name}: {verdict.description}")
        contenders[name], macs = timed.round, macs or compiled.report.macs or 0
    for name, prepare in installed_peers().items():
        try:
            contenders[name] = partial(time_calls, prepare(network.model, network.inputs))
        except RuntimeError:
            print(f"{name} cannot run {network.name}", file=sys.stderr)
    return interleave(contenders, args.rounds), macs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", type=Path, action="append", default=[], metavar="DIR")
    for group in ("--layers", "--cliffs", "--further", "--large"):
        parser.add_argument(group, action="store_true")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the models' names")
    parser.add_argument("--variant", action="append", choices=VARIANTS, help="repeatable (default: gcc)")
    parser.add_argument("--peer", metavar="COMMAND", help=f"adds {PEER}, built as `generic` is")
    parser.add_argument("--dynamic", action="store_true", help="leave the dimensions unpinned")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if not (args.models or args.layers or args.cliffs or args.further or args.large):
        parser.error("give --models, --layers, --cliffs, --further or --large")
    peak, rows = peak_macs_per_second(BuildOptions()), []
    for network in selected(args):
        times, macs = measure(network, args)
        peers = {name: times.pop(name, None) for name in installed_peers()}
        reference, first = min(filter(None, peers.values())), next(iter(times.values()))
        share = f"{macs / first / peak:.0%}" if macs else ""
        micros = {
            f"{name} µs": seconds and f"{seconds * 1e6:,.1f}" for name, seconds in (peers | {"Ours": first}).items()
        }
        is_brief = reference < LEAST_SECONDS and network.name not in layers.ALL
        row = {"Model": network.name + " *" * is_brief, **micros}
        rows.append({**row, "Of peak": share, **{name: seconds / reference for name, seconds in times.items()}})
    counted = [row for row in rows if not row["Model"].endswith("*")] or rows
    columns = [name for name in rows[0] if name in (*VARIANTS, PEER)]
    means = {name: statistics.geometric_mean(row[name] for row in counted) for name in columns}
    worst = {name: max(row[name] for row in rows) for name in columns}
    rows += [{"Model": "geometric mean", **means}, {"Model": "worst", **worst}]
    print(tabulate(rows, "keys", "github", floatfmt=".2f"))
    print(f"\nThe last columns are times over the faster peer's. Peak: {2 * peak / 1e9:.0f} float32 GFLOP/s.")
    print(f"The mean leaves out the models with a *, which take a peer under {LEAST_SECONDS * 1e6:.0f} µs.")


if __name__ == "__main__":
    main()
