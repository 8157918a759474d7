"""How many times as fast --parallel is on two threads as plain code on one, by the clock on the wall.

python benchmarks/threads.py DIR     folders in the standard test layout

The last column is the control: what the cores gain, in the same rounds, when each runs a plain model of its own.
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import networks
import numpy as np
from tabulate import tabulate

import emx_cgen
from emx_cgen.runner.timing import interleave


def seconds(session, inputs):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        session.run(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def seconds_side_by_side(sessions, inputs):
    with ThreadPoolExecutor(len(sessions)) as pool:
        return 1 / sum(1 / each for each in pool.map(partial(seconds, inputs=inputs), sessions))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, metavar="DIR")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    rows = []
    for network in networks.from_folder(args.models):
        one, many = (emx_cgen.load(network.model, input_dims=network.pins, parallel=flag) for flag in (False, True))
        for got, want in zip(many.run(network.inputs), one.run(network.inputs), strict=True):
            np.testing.assert_array_equal(got, want)
        contenders = {"one": partial(seconds, one, network.inputs), "many": partial(seconds, many, network.inputs)}
        apart = [emx_cgen.load(network.model, input_dims=network.pins) for _ in range(args.threads)]
        contenders["apart"] = partial(seconds_side_by_side, apart, network.inputs)
        alone, shared, control = interleave(contenders, args.rounds).values()
        rows.append([network.name, alone * 1e3, shared * 1e3, alone / shared, alone / control])
    headers = ["Model", "One thread, ms", f"{args.threads} threads, ms", "×", "Separate models, ×"]
    print(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
