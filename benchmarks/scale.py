"""Time and peak memory of `emx-cgen compile` as models grow, beside the budgets: python benchmarks/scale.py

Times are CPU seconds of a fresh process, its imports included. A second table gives, for each family of models, how
much ten times the size multiplies the time, without the imports, and the C. Exits with 1 if a budget is missed.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import growth
from tabulate import tabulate

UNARY = ("Relu", "Tanh", "Sigmoid", "Abs")


def save(path, nodes, weights, width, batch=1):
    import onnx
    from onnx import helper, numpy_helper

    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [batch, width]) for n in ("t0", nodes[-1][2]))
    protos = [helper.make_node(operator, inputs, [output]) for operator, inputs, output in nodes]
    initializers = [numpy_helper.from_array(value.astype("float32"), name) for name, value in weights.items()]
    graph = helper.make_graph(protos, "scale", [x], [y], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)


def chain(path, count):
    """Elementwise nodes, every other one with a weight of its own."""
    from numpy.random import default_rng

    nodes, weights = [], {}
    for n in range(count):
        if n % 2:
            nodes.append((UNARY[n // 2 % 4], [f"t{n}"], f"t{n + 1}"))
        else:
            weights[f"w{n}"] = default_rng(n).normal(size=16)
            nodes.append(("Mul" if n % 3 else "Add", [f"t{n}", f"w{n}"], f"t{n + 1}"))
    save(path, nodes, weights, 16)


def residual(path, count, width=16, batch=1):
    """Blocks of five nodes: MatMul, bias, activation, residual Add and Softmax."""
    from numpy.random import default_rng

    nodes, weights = [], {}
    for n in range(0, count, 5):
        random = default_rng(n)
        weights |= {f"w{n}": random.normal(size=(width, width)), f"b{n}": random.normal(size=width)}
        steps = [("MatMul", [f"w{n}"]), ("Add", [f"b{n}"]), (UNARY[n % 4], []), ("Add", [f"t{n}"]), ("Softmax", [])]
        nodes += [(operator, [f"t{k}", *more], f"t{k + 1}") for k, (operator, more) in enumerate(steps, n)]
    save(path, nodes, weights, width, batch)


def dynamic(path, count):
    residual(path, count, batch="batch")


def varied(path, count):
    """Dense layers of which few have the same shape, so that few can share a C function."""
    from numpy.random import default_rng

    random = default_rng(0)
    widths = [16, *random.integers(8, 40, count // 3 - 1), 16]
    nodes, weights = [], {}
    for n, shape in enumerate(pairwise(widths)):
        weights |= {f"w{n}": random.normal(size=shape), f"b{n}": random.normal(size=shape[1])}
        steps = [("MatMul", [f"w{n}"]), ("Add", [f"b{n}"]), (UNARY[n % 4], [])]
        nodes += [(operator, [f"t{k}", *more], f"t{k + 1}") for k, (operator, more) in enumerate(steps, 3 * n)]
    save(path, nodes, weights, 16)


def dense(path, megabytes):
    residual(path, 25, round((megabytes * 1e6 / 20) ** 0.5))


def decoder(path, layers, has_data_file=False):
    """With 28 layers, it has the shape of Qwen3-0.6B: 596M parameters."""
    import onnx
    from decoders import int4_decoder

    onnx.save(int4_decoder(layers, 151936, 1024, 3072, 16, 8, 128), path, save_as_external_data=has_data_file)


def nested_loops(path, depth):
    """Each Loop is the body of the next, and the innermost appends to the state of them all."""
    import onnx

    nodes = "v0 = Concat<axis = 0>(h0, x)"
    for k in range(depth):
        body = f"f (int64 i{k}, bool c{k}, h{k}) => (d{k}, v{k}) {{ d{k} = Identity(c{k}) {nodes} }}"
        nodes = f"v{k + 1} = Loop(trips, , h{k + 1}) <body = {body}>"
    graph = f"scale (float[3] x, int64 trips) => (float[?] v{depth}) {{ h{depth} = Identity(x) {nodes} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}'), path)


EMBEDDED = ("--large-weight-threshold", "0")
DECODER = ("--input-dim", "batch_size=1", "--input-dim", "kv_cache_dim=128")
# The model, its size, further flags, and the budgets: seconds and MB to compile, and seconds for gcc -O2.
ROWS = {
    "chain, 500 nodes": (chain, 500, (), (10, None, 60)),
    "chain, 5,000 nodes": (chain, 5000, (), (10, None, 60)),
    "residual blocks, 500 nodes": (residual, 500, (), (10, None, 60)),
    "residual blocks, 5,000 nodes": (residual, 5000, (), (10, None, 60)),
    "the same, dynamic batch, 500 nodes": (dynamic, 500, (), (10, None, 60)),
    "the same, dynamic batch, 5,000 nodes": (dynamic, 5000, (), (10, None, 60)),
    "varied layers, 500 nodes": (varied, 500, (), (10, None, 60)),
    "varied layers, 5,000 nodes": (varied, 5000, (), (10, None, 60)),
    "nested loops, 2 deep": (nested_loops, 2, (), (10, None, 60)),
    "nested loops, 20 deep": (nested_loops, 20, (), (10, None, 60)),
    "5 MB of weights, external": (dense, 5, (), (5, 400, None)),
    "50 MB of weights, external": (dense, 50, (), (5, 400, None)),
    "5 MB of weights, embedded": (dense, 5, EMBEDDED, (15, 600, None)),
    "50 MB of weights, embedded": (dense, 50, EMBEDDED, (15, 600, None)),
    "400 MB of weights, external": (dense, 400, (), (None, 1100, None)),
    "4-bit decoder of 373 MB": (decoder, 28, DECODER, (None, 1046, None)),
    "4-bit decoder of 373 MB, with a data file": (
        partial(decoder, has_data_file=True),
        28,
        DECODER,
        (None, 1046, None),
    ),
}
MOST_GROWTH = 15
# The model, and the smaller of its two sizes.
FAMILIES = {
    **{f"chain of {step}": (partial(growth.chain, step), 50) for step in growth.STEPS},
    "wide Split and Concat": (growth.wide_split, 50),
    "many dynamic axes": (growth.many_dimensions, 100),
    "folded chain": (growth.folded_chain, 100),
    "folded product, thousands of elements": (growth.folded_product, 1000),
    "categories in one split": (growth.category_chain, 2000),
    "parallel branches, least RAM": (growth.parallel_branches, 20),
    "equal layers, least RAM": (growth.equal_layers, 100),  # shorter ones hold few chains of 32 layers
}
FOR_LEAST_RAM = (growth.parallel_branches, growth.equal_layers)


def cost(make, size, target):
    """CPU seconds and bytes of C."""
    import emx_cgen

    with tempfile.TemporaryDirectory() as folder:
        make(path := Path(folder, "m.onnx"), size)
        start = time.process_time()
        files = emx_cgen.compile(path, target=target, minimize="ram" if make in FOR_LEAST_RAM else "time").files
        return time.process_time() - start, len(files["model.c"])


def growth_row(name, target):
    make, size = FAMILIES[name]
    cost(make, size, target)  # imports the operators
    (time_1, c_1), (time_10, c_10) = cost(make, size, target), cost(make, 10 * size, target)
    fits = max(time_10 / time_1, c_10 / c_1) <= MOST_GROWTH
    return [f"{name}, {size} to {10 * size:,}", time_10, time_10 / time_1, c_10 / c_1, "yes" if fits else "NO"]


def measure(command, folder):
    """CPU seconds and peak MB."""
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the rows whose name holds this text")
    parser.add_argument("--target", default="generic")
    args = parser.parse_args()
    table = []
    # A child's peak memory starts at its parent's, so the models are made in another process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as maker:
        for name, (make, size, flags, budgets) in ROWS.items():
            if args.only not in name:
                continue
            with tempfile.TemporaryDirectory() as folder:
                maker.submit(make, Path(folder, "m.onnx"), size).result()
                command = [sys.executable, "-m", "emx_cgen", "compile", "m.onnx", "--target", args.target, *flags]
                figures = [*measure(command, folder), budgets[2] and measure(["gcc", "-O2", "-c", "m.c"], folder)[0]]
            fits = all(budget is None or figure < budget for figure, budget in zip(figures, budgets))
            table.append([name, *figures, "yes" if fits else "NO"])
        grown = [maker.submit(growth_row, name, args.target).result() for name in FAMILIES if args.only in name]
    headers = ["Model", "Compile, s", "Peak, MB", "gcc -O2, s", "Within budget"]
    print(tabulate(table, headers, "github", floatfmt=("", ".1f", ".0f", ".1f")))
    print()
    print(tabulate(grown, ["Family", "The larger, s", "Time, ×", "C, ×", "Within budget"], "github", floatfmt=".1f"))
    return int(any(row[-1] == "NO" for row in [*table, *grown]))


if __name__ == "__main__":
    sys.exit(main())
