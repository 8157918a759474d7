"""`package --for web` beside onnxruntime-web on one thread, in Node, as a Markdown table.

    npm install --ignore-scripts --prefix DIR onnxruntime-web
    python benchmarks/web.py DIR --models FOLDERS --minilm

The two take turns in one process. Ours has its dimensions pinned, and onnxruntime is told the same sizes.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

import networks
import numpy as np
import onnx
from tabulate import tabulate

import emx_cgen
from emx_cgen.comparing.compare import compare
from emx_cgen.comparing.engines import OnnxRuntime
from emx_cgen.files import write_folder
from emx_cgen.packaging import find_kind
from emx_cgen.protos import fed_inputs
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification.unsigned import with_unsigned_products

SCRIPT = """
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { load } from "./index.js";

const { peer, inputs, pins, rounds } = JSON.parse(readFileSync("settings.json"));
const ort = createRequire(`${peer}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const ARRAYS = { float32: Float32Array, int8: Int8Array, uint8: Uint8Array, int32: Int32Array, int64: BigInt64Array };
const feeds = Object.fromEntries(inputs.map(([name, type, dims], n) =>
  [name, new ort.Tensor(type, new ARRAYS[type](Uint8Array.from(readFileSync(`input${n}`)).buffer), dims)]));
const settings = { executionProviders: ["wasm"], freeDimensionOverrides: pins, logSeverityLevel: 3 };
const [ours, theirs] = [await load(), await ort.InferenceSession.create(readFileSync("model.onnx"), settings)];
Object.values(ours.run(feeds)).forEach(({ data }, n) => writeFileSync(`output${n}`, data));

const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
async function round(run) {
  const times = [];
  for (const end = performance.now() + 50; times.length < 3 || performance.now() < end; ) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return median(times);
}
const times = [[], []];
for (let n = 0; n <= rounds; ++n) {
  times[0].push(await round(() => ours.run(feeds)));
  times[1].push(await round(() => theirs.run(feeds)));
}
console.log(JSON.stringify(times.map((own) => median(own.slice(1)))));
"""


def measure(network: networks.Network, args: argparse.Namespace, folder: Path) -> list[float]:
    """Milliseconds a call, ours first."""
    kind = find_kind("web")
    compilation = emx_cgen.compile(network.model, target="wasm32", input_dims=network.pins)
    inputs = [(i.name, x.dtype.name, x.shape) for i, x in zip(fed_inputs(network.model), network.inputs)]
    pins = {name: int(size) for name, size in (pin.rsplit("=", 1) for pin in network.pins)}
    settings = {"peer": str(args.peer.absolute()), "inputs": inputs, "pins": pins, "rounds": args.rounds}
    files = {"main.js": SCRIPT, "settings.json": json.dumps(settings)}
    files |= {f"input{n}": x.tobytes() for n, x in enumerate(network.inputs)}
    write_folder(folder, {**files, **kind.files(compilation), **kind.built(compilation, BuildOptions(args.cc))})
    onnx.save(network.model, folder / "model.onnx")
    # Node would time its quick first compiler otherwise, for the longer on the far larger peer.
    times = json.loads(subprocess.check_output(["node", "--no-liftoff", "main.js"], cwd=folder))
    wanted = list(network.outputs or OnnxRuntime(with_unsigned_products(network.model), False).run(network.inputs))
    got = [np.fromfile(folder / f"output{n}", want.dtype).reshape(want.shape) for n, want in enumerate(wanted)]
    if not (verdict := compare(got, wanted, network.tolerance)).passed:
        raise SystemExit(f"{network.name} is wrong: {verdict.description}")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, metavar="DIR", help="the folder whose node_modules has onnxruntime-web")
    parser.add_argument("--models", type=Path, action="append", default=[], metavar="FOLDERS")
    parser.add_argument("--minilm", action="store_true", help="all-MiniLM-L6-v2 on 128 tokens, in floats and in int8")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the names of --models")
    parser.add_argument("--cc", help="the Clang that builds ours")
    parser.add_argument("--rounds", type=int, default=7)
    args, rows = parser.parse_args(), []
    found = [n for folder in args.models for n in networks.from_folder(folder) if re.search(args.only, n.name)]
    for network in (*found, *(networks.minilm(128, is_quantized) for is_quantized in (False, True) * args.minilm)):
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = measure(network, args, Path(folder))
        rows.append((network.name, theirs, ours, ours / theirs))
    print(tabulate(rows, ["Model", "onnxruntime-web, ms", "Ours, ms", "Ratio"], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
