"""One step of Whisper's decoder beside onnxruntime: python benchmarks/whisper_decoder.py decoder_with_past_model.onnx

The model is optimum's export, with the past or merged. Every dimension stays dynamic. Times are the thread's CPU time,
and the runtimes take turns, so other load on the machine meets them alike.
"""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from tabulate import tabulate

import emx_cgen

PASTS, ENCODED = (16, 224), 1500  # tokens so far, and the encoder's positions
ROUNDS, TURN = 9, 6


def in_float16(model):
    converted = OnnxModel(convert_float_to_float16(model))
    converted.topological_sort()  # the converter appends its casts
    return converted.model


def feeds_for(session, past, dtype):
    random, feeds = np.random.default_rng(past), {"input_ids": np.int64([[440]])}
    for port in session.get_inputs():
        if port.name.startswith("past_key_values."):
            shape = 1, port.shape[1], ENCODED if ".encoder." in port.name else past, port.shape[3]
            feeds[port.name] = random.standard_normal(shape, np.float32).astype(dtype)
        elif port.name == "encoder_hidden_states":
            feeds[port.name] = random.standard_normal((1, ENCODED, port.shape[2]), np.float32).astype(dtype)
        elif port.name == "use_cache_branch":
            feeds[port.name] = np.array([True])
    return feeds


def milliseconds(runs, feeds):
    """For each, the median of the rounds' medians."""

    def timed(run):
        start = time.thread_time()
        run(feeds)
        return 1000 * (time.thread_time() - start)

    rounds = [[statistics.median(timed(run) for _ in range(TURN)) for run in runs] for _ in range(ROUNDS)]
    return [statistics.median(own) for own in zip(*rounds)]


def rows_for(model, dtype):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    runs = emx_cgen.load(model).run, lambda feeds: session.run(None, feeds)
    for past in PASTS:
        feeds = feeds_for(session, past, dtype)
        pairs = zip(*(run(feeds) for run in runs), strict=True)
        error = max(np.abs(got.astype("d") - want).max() / np.abs(want).max() for got, want in pairs if want.size)
        ours, theirs = milliseconds(runs, feeds)
        yield dtype, past, ours, theirs, ours / theirs, error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--types", nargs="+", choices=["float32", "float16"], default=["float32", "float16"])
    arguments, rows = parser.parse_args(), []
    for dtype in arguments.types:
        model = onnx.load(arguments.model)
        rows += rows_for(in_float16(model) if dtype == "float16" else model, dtype)
    headers = ["Type", "Past tokens", "emx-cgen, ms", "onnxruntime, ms", "Ratio", "Difference"]
    print(tabulate(rows, headers, "github", floatfmt=("", "", ".1f", ".1f", ".2f", ".0e")))


if __name__ == "__main__":
    main()
