"""Prints the tables of docs/targets.md: instructions for one inference on each microcontroller, then RAM and flash.

    python benchmarks/instructions.py MODELS [--match int8] [--targets cortex-m4 cortex-m3] [--minimize ram]

Each folder in MODELS holds model.onnx, test_data_set_0/, and data.json with "pin" and "atol".
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from tabulate import tabulate

import emx_cgen
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.sizes import linked_sizes
from emx_cgen.runner.toolchain import BuildOptions

TARGETS = ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "rv32imac"]


def tensors(folder, kind):
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"*_0/{kind}_*.pb"))]


def measure(folder, target, minimize):
    """Instructions, RAM and flash, of a build whose results are right."""
    about = json.loads((folder / "data.json").read_text())
    options = {"target": target, "input_dims": about.get("pin", []), "minimize": minimize}
    compilation = emx_cgen.compile(folder / "model.onnx", **options)
    build = compilation.program, compilation.target, BuildOptions()
    counts, sizes = count_instructions(*build, tensors(folder, "input")), linked_sizes(*build)
    for got, want in zip(counts.outputs, tensors(folder, "output"), strict=True):
        np.testing.assert_allclose(got.astype(float), want.astype(float), about["rtol"], about["atol"])
    return counts.total, sizes.data_bytes + sizes.bss_bytes + counts.stack_bytes, sizes.flash_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--match", default="int8", help="part of a folder's name")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--minimize", choices=("time", "ram"), default="time")
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.models.glob(f"*{args.match}*/model.onnx"))
    if not folders:
        parser.error(f"no folder in {args.models} matches {args.match!r} and holds a model.onnx")
    figures = {target: [measure(folder, target, args.minimize) for folder in folders] for target in args.targets}
    for column, title in enumerate(("Instructions", "RAM in bytes", "Flash in bytes")):
        rows = [[target, *(row[column] for row in figures[target])] for target in args.targets]
        print(tabulate(rows, [title, *(folder.name for folder in folders)], "pipe", intfmt=","), end="\n\n")


if __name__ == "__main__":
    main()
