"""How often `verify` catches a seeded fault, and how often it fails C that is right.

    python benchmarks/verify_rates.py MODELS...    each is a folder with a model.onnx, or a folder of those

Right C is built once for each target, and judged on each seed's random inputs. On a microcontroller, the dimensions
that a data.json lists under "pin" are pinned. For the faults, the compiler is handed a spoiled model, with an input
that switches on one fault at a time, while the reference keeps the right one. So one build for `generic` serves all.

The faults are a gain of 1% (3% unless the model is all float32), a zeroed channel, a channel with the wrong sign and
padding that is off by one, each in the first, the middle and the last layer that can have it; and a zero point that is
off by one in the first two. A fault that passes is not counted if it moves no output by more than 0.01% of that
output's largest value, on any seed's inputs or the folder's test data: a gain ahead of a normalisation is none.
Exits with 1 if under 98% are caught, or if any right C does not pass.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from emx_cgen.comparing.case_folders import load_data_set
from emx_cgen.compiler import compile_model
from emx_cgen.errors import UnsupportedError
from emx_cgen.frontend.loading import Model
from emx_cgen.options import Options
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.verification.drawing import drawn_trial
from emx_cgen.verification.judgement import tensors_of
from emx_cgen.verification.layers import Builder
from emx_cgen.verification.rounding import Interpreter
from emx_cgen.verification.trials import Candidate, Trial
from emx_cgen.verification.verdicts import Examiner, builder_for

SWITCH = "seeded_fault"
LAYERS = ("Conv", "MatMul", "Gemm", "LSTM", "GRU", "TreeEnsemble", "SVM")
ZERO_POINTS = {"DequantizeLinear": 2, "QLinearConv": 2, "QLinearMatMul": 2, "MatMulInteger": 2}
HARMLESS = 1e-4


@dataclass(frozen=True)
class Fault:
    kind: str
    node: str
    output: int = 0
    factors: Any = None  # for each channel of that output, in a shape that broadcasts to it


def spread(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    return [nodes[n] for n in sorted({0, len(nodes) // 2, len(nodes) - 1})] if nodes else []


def faults_of(subject: Candidate, trial: Trial) -> Iterator[Fault]:
    values, random = Interpreter(subject.proto, trial.runtime).exact(trial.calls[0].inputs), np.random.default_rng(0)
    nodes = [node for node in subject.proto.graph.node if node.input and node.input[0] in subject.varying]
    types = {x.dtype.name for x in values.values() if isinstance(x, np.ndarray)}
    gain = 1.03 if types & {"int8", "uint8", "float16", "bfloat16"} else 1.01
    layers = [node for node in nodes if any(word in node.op_type for word in LAYERS)]
    layers = [node for node in layers if subject.varying.isdisjoint(node.input[1:2])]
    for node in spread(layers):
        output = int(node.op_type.endswith("Classifier"))
        result = values[node.output[output]].astype(np.float32)
        axis = 1 if "Conv" in node.op_type else result.ndim - 1
        channels = np.moveaxis(result, axis, 0).reshape(result.shape[axis], -1)
        channel = random.choice(np.flatnonzero(channels.any(axis=1)))
        shape = (-1, *[1] * (result.ndim - 1 - axis))
        yield Fault("gain", node.name, output, np.full(len(channels), gain).reshape(shape))
        for kind, factor in (("zeroed channel", 0), ("flipped sign", -1)):
            factors = np.where(np.arange(len(channels)) == channel, factor, 1)
            yield Fault(kind, node.name, output, factors.reshape(shape))
    for node in spread([node for node in layers if any(a.name == "pads" and any(a.ints) for a in node.attribute)]):
        yield Fault("padding", node.name)
    for node in [node for node in nodes if node.op_type in ZERO_POINTS and any(node.input[2:3])][:2]:
        yield Fault("zero point", node.name)


def spoiled(model: onnx.ModelProto, faults: list[Fault]) -> onnx.ModelProto:
    """The model with one more input, which is 0 or the number of a fault, counting from 1."""
    result, nodes = onnx.ModelProto(), []
    result.CopyFrom(model)

    def add(operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else add("Constant", value=numpy_helper.from_array(x)) for x in inputs]
        nodes.append(helper.make_node(operator, names, [f"{SWITCH}_{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def spoil(node: onnx.NodeProto, own: dict[str, tuple[int, Fault]]) -> None:
        def is_on(kind: str) -> str:
            return add("Equal", SWITCH, np.array(own[kind][0], np.int32))

        if "zero point" in own:
            zero = node.input[ZERO_POINTS[node.op_type]]
            known = [weight for weight in model.graph.initializer if weight.name == zero]
            step = -1 if known and numpy_helper.to_array(known[0]).min() > 0 else 1
            moved = add("Mul", add("Cast", is_on("zero point"), to=6), np.array(step, np.int32))
            code = known[0].data_type if known else onnx.TensorProto.UINT8
            node.input[ZERO_POINTS[node.op_type]] = add("Cast", add("Add", add("Cast", zero, to=6), moved), to=code)
        position = own["gain"][1].output if "gain" in own else 0
        name = node.output[position]
        y = node.output[position] = f"{name} unspoiled"
        nodes.append(node)
        if "padding" in own:
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            pads = attributes["pads"]
            side = int(np.argmax(pads))
            pads[side] -= 1
            pads[(side + len(pads) // 2) % len(pads)] += 1
            y = add("Where", is_on("padding"), add(node.op_type, *node.input, **attributes), y)
        if "gain" in own:
            table = np.ones((len(faults) + 1, *own["gain"][1].factors.shape), np.float32)
            for number, fault in own.values():
                table[number] = 1 if fault.factors is None else fault.factors
            factors = add("Gather", table, SWITCH)
            if node.op_type.startswith("QLinear"):
                coding = node.input[6:8]
                y = add("QuantizeLinear", add("Mul", add("DequantizeLinear", y, *coding), factors), *coding)
            elif node.op_type.endswith("Integer"):
                y = add("Cast", add("Mul", add("Cast", y, to=1), factors), to=6)
            else:
                y = add("Mul", y, factors)
        nodes.append(helper.make_node("Identity", [y], [name]))

    for node in onnx.GraphProto(node=model.graph.node).node:
        own = {fault.kind: (n, fault) for n, fault in enumerate(faults, 1) if fault.node == node.name}
        spoil(node, own) if own else nodes.append(node)
    del result.graph.node[:]
    result.graph.node.extend(nodes)
    result.graph.input.append(helper.make_tensor_value_info(SWITCH, onnx.TensorProto.INT32, []))
    return result


def building_once(build: Builder) -> Builder:
    built: dict[str, Callable[[list[Any]], list[Any]]] = {}

    def cached(model: onnx.ModelProto) -> Callable[[list[Any]], list[Any]]:
        key = str([*model.graph.input, *model.graph.output])
        built[key] = built.get(key) or build(model)
        return built[key]

    return cached


def switched(build: Builder, number: int) -> Builder:
    return lambda model: lambda inputs: build(model)([*inputs, np.array(number, np.int32)])


def largest_change(before: list[Any], after: list[Any]) -> float:
    pairs = zip(tensors_of(before), tensors_of(after))
    shares = (np.abs(y.astype(float) - x).max() / max(np.abs(x.astype(float)).max(), 1e-30) for (_, x), (_, y) in pairs)
    return float(max(shares))


def judge_faults(folder: Path, subject: Candidate, trials: list[tuple[Trial, Examiner]], counts: Counter[str]) -> None:
    faults = list(faults_of(subject, trials[0][0]))
    plain = builder_for(subject.options, BuildOptions())
    build = building_once(lambda model: plain(spoiled(model, faults)))
    inputs = [list(call.inputs.values()) for trial, _ in trials for call in trial.calls]
    inputs += [load_data_set(path, subject.proto, False).inputs for path in folder.glob("test_data_set_*")]
    for number, fault in enumerate([Fault("none", ""), *faults]):
        builder, passed = switched(build, number), []
        run = builder(subject.proto)
        for seed, (trial, examiner) in enumerate(trials):
            got = [dict(zip(subject.wiring.outputs, run(list(call.inputs.values())))) for call in trial.calls]
            passed += [seed] * (examiner.verdict(got, None, builder).status != "fail")
        if not number:
            counts.update(right=len(trials), failed=len(trials) - len(passed))
            continue
        right = switched(build, 0)(subject.proto)
        change = max(largest_change(right(x), run(x)) for x in inputs) if passed else 1
        counts.update({"caught": len(trials) - len(passed), "missed" if change > HARMLESS else "harmless": len(passed)})
        if passed:
            print(f"  {fault.kind} in {fault.node} passes on seeds {passed}; it moves an output by {change:.2g}")


def judge_model(folder: Path, targets: list[str], seeds: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    proto = onnx.load(folder / "model.onnx")
    for number, node in enumerate(proto.graph.node):
        node.name = f"{node.op_type} {number}"
    facts = json.loads((folder / "data.json").read_bytes()) if (folder / "data.json").exists() else {}
    for target in targets:
        options = Options(target=target, input_dims=tuple(facts.get("pin", ())) * target.startswith(("cortex", "rv")))
        try:
            compilation = compile_model(Model(proto), options)
            executable = Executable(compilation.program, compilation.target, BuildOptions())
        except UnsupportedError as error:
            print(f"  not run on {target}: {error}")
            continue
        subject = Candidate(Model(proto), options, compilation, executable)
        builder, trials = building_once(builder_for(options, BuildOptions())), []
        for seed in range(seeds):
            trial = drawn_trial(subject, "onnxruntime", seed, 1, lambda _: None)
            trials.append((trial, Examiner(subject, trial)))
            verdict = trials[-1][1].verdict(trial.got, None, builder)
            counts.update(right=1, failed=int(verdict.status != "ok"), layered=min(verdict.layers, 1))
            for problem in filter(None, (verdict.reason, *verdict.warnings)):
                print(f"  {target}, seed {seed}, {verdict.status}: {problem}")
        if target == "generic":
            judge_faults(folder, subject, trials, counts)
    return counts


def summary(counts: Counter[str]) -> str:
    seeded = counts["caught"] + counts["missed"]
    return (
        f"{counts['caught']} of {seeded} faults caught ({counts['caught'] / max(seeded, 1):.1%}; {counts['harmless']} "
        f"more are harmless); {counts['failed']} of {counts['right']} right runs do not pass "
        f"({counts['layered']} went layer by layer)"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", action="append", help="default: generic, native and cortex-m4")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    total: Counter[str] = Counter()
    for path in (
        path for root in args.models for path in sorted([*root.glob("model.onnx"), *root.glob("*/model.onnx")])
    ):
        counts = judge_model(path.parent, args.target or ["generic", "native", "cortex-m4"], args.seeds)
        print(f"{path.parent.name}: {summary(counts)}", flush=True)
        total.update(counts)
    print(f"In all: {summary(total)}")
    return int(
        not total["right"] or total["failed"] > 0 or total["missed"] > 0.02 * (total["caught"] + total["missed"])
    )


if __name__ == "__main__":
    sys.exit(main())
