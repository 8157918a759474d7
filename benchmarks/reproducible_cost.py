"""Prints what --reproducible costs: its time over the default's on the host, and its instructions on a board.

    python benchmarks/reproducible_cost.py MODEL_FOLDER... [--targets native cortex-m4]

Each folder holds model.onnx, test_data_set_0/, and data.json with "pin".
"""

import argparse
import json
from pathlib import Path

from instructions import tensors
from tabulate import tabulate

import emx_cgen
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.timing import TimedModel, interleave
from emx_cgen.runner.toolchain import BuildOptions


def cost(folder, target):
    pins, inputs = json.loads((folder / "data.json").read_text()).get("pin", []), tensors(folder, "input")
    builds = {}
    for mode in (False, True):
        compilation = emx_cgen.compile(folder / "model.onnx", target=target, input_dims=pins, reproducible=mode)
        builds[mode] = compilation.program, compilation.target, BuildOptions(), inputs
    if compilation.target.bare_metal:
        figures = {mode: count_instructions(*build).total for mode, build in builds.items()}
    else:
        figures = interleave({mode: TimedModel(*build).round for mode, build in builds.items()}, rounds=5)
    return figures[True] / figures[False]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--targets", nargs="+", default=["native", "cortex-m4"])
    args = parser.parse_args()
    rows = [[folder.name, *(cost(folder, target) for target in args.targets)] for folder in args.folders]
    print(tabulate(rows, ["Model", *args.targets], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
