"""Prints instructions for one inference on each microcontroller, then RAM and flash.

    python benchmarks/instructions.py MODELS [--match int8] [--targets cortex-m4 cortex-m3] [--minimize ram]
    python benchmarks/instructions.py MODELS --targets cortex-m55 --cc "clang-19 -Os" --keep-dead-channels
    python benchmarks/instructions.py MODELS --targets cortex-m55 --match kws_f32 --float16

Each folder in MODELS holds model.onnx, test_data_set_0/, and data.json with "pin" and "atol".
"""

import argparse
import json
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper
from tabulate import tabulate

import emx_cgen
from emx_cgen.runner.counting import count_instructions
from emx_cgen.runner.sizes import linked_sizes
from emx_cgen.runner.toolchain import BuildOptions

TARGETS = ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "cortex-m85"]
TARGETS += ["rv32imac", "rv32-zve32f"]


def tensors(folder, kind):
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"*_0/{kind}_*.pb"))]


def in_float16(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    del model.graph.value_info[:]
    return model


def measure(folder, target, args):
    """Instructions, RAM and flash, of a build whose results are right."""
    about, inputs = json.loads((folder / "data.json").read_text()), tensors(folder, "input")
    model = folder / "model.onnx"
    if args.float16:
        model, inputs = in_float16(onnx.load(model)), [x.astype(np.float16) for x in inputs]
        about |= {"rtol": 1e-2, "atol": 1e-3}  # the expected values are float32's
    with mock.patch("emx_cgen.pipeline.remove_dead_channels") if args.keep_dead_channels else nullcontext():
        compilation = emx_cgen.compile(model, target=target, input_dims=about.get("pin", []), minimize=args.minimize)
    build = compilation.program, compilation.target, BuildOptions(cc=args.cc)
    counts, sizes = count_instructions(*build, inputs), linked_sizes(*build)
    for got, want in zip(counts.outputs, tensors(folder, "output"), strict=True):
        np.testing.assert_allclose(got.astype(float), want.astype(float), about["rtol"], about["atol"])
    return counts.total, sizes.data_bytes + sizes.bss_bytes + counts.stack_bytes, sizes.flash_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--match", default="int8", help="part of a folder's name")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--minimize", choices=("time", "ram"), default="time")
    parser.add_argument("--cc", help="a compiler with its flags, in place of each target's own")
    parser.add_argument("--keep-dead-channels", action="store_true", help="to judge the kernels alone")
    parser.add_argument("--float16", action="store_true", help="convert float32 models first")
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.models.glob(f"*{args.match}*/model.onnx"))
    if not folders:
        parser.error(f"no folder in {args.models} matches {args.match!r} and holds a model.onnx")
    figures = {target: [measure(folder, target, args) for folder in folders] for target in args.targets}
    for column, title in enumerate(("Instructions", "RAM in bytes", "Flash in bytes")):
        rows = [[target, *(row[column] for row in figures[target])] for target in args.targets]
        print(tabulate(rows, [title, *(folder.name for folder in folders)], "pipe", intfmt=","), end="\n\n")


if __name__ == "__main__":
    main()
