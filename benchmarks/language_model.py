"""A language model beside onnxruntime, on one thread: python benchmarks/language_model.py build/chat

The folder is the one that examples/chat.py fills. Times are the thread's CPU time, and the runtimes take turns, so
other load on the machine meets them alike. All compute the logits of every position.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import onnxruntime
from tabulate import tabulate

import emx_cgen

PROMPT, PREFILLS = 128, 5
MARKS, TIMED, TURN = (64, 512), 32, 8  # so many tokens are timed after each mark, and so many in one turn
CONTEXT = MARKS[-1] + TIMED


class Runtime:
    length = 0

    def feed(self, tokens):
        """The logits of each token."""
        self.length += len(tokens)
        return self.run({"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, self.length), np.int64)})[0]

    def timed(self, tokens):
        start = time.thread_time()
        logits = self.feed(tokens)
        return logits, time.thread_time() - start


class Compiled(Runtime):
    def __init__(self, model, head_size):
        dims = ["batch_size=1", f"kv_cache_dim={head_size}", f"past_sequence_length<={CONTEXT}"]
        self.session = emx_cgen.load(model, state="past_key_values.*=present.*", input_dim=dims)

    def reset(self):
        self.length = 0
        self.session.reset()

    def run(self, feeds):
        return self.session.run(feeds)[0]


class FedBack(Runtime):
    """onnxruntime's `run`, with each call's present as the next one's past."""

    def __init__(self, model, head_size):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session, self.head_size = onnxruntime.InferenceSession(model, settings), head_size

    def cache(self, length):
        pasts = (port for port in self.session.get_inputs() if port.name.startswith("past_key_values."))
        return {port.name: np.zeros((1, port.shape[1], length, self.head_size), np.float32) for port in pasts}

    def reset(self):
        self.length, self.past = 0, self.cache(0)

    def run(self, feeds):
        logits, *present = self.session.run(["logits", *map(present_name, self.past)], feeds | self.past)
        self.past = dict(zip(self.past, present))
        return logits


class InPlace(FedBack):
    """onnxruntime with past and present bound to one buffer, so that it copies no cache."""

    def reset(self):
        self.length, self.binding = 0, self.session.io_binding()
        self.past = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(zeros) for name, zeros in self.cache(CONTEXT).items()
        }
        self.binding.bind_output("logits")
        for name, buffer in self.past.items():
            self.binding.bind_ortvalue_input(name, buffer)
            self.binding.bind_ortvalue_output(present_name(name), buffer)

    def run(self, feeds):
        for name, values in feeds.items():
            self.binding.bind_cpu_input(name, values)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        return self.binding.get_outputs_as_ortvaluevector()[0].numpy()


def present_name(past):
    return past.replace("past_key_values", "present")


def sampled_text(runtime, first):
    """Tokens that the model draws itself, and its likeliest next token after each."""
    random, tokens, likeliest = np.random.default_rng(0), [first], []
    runtime.reset()
    while len(likeliest) < CONTEXT:
        (logits,) = runtime.feed(tokens[-1:])
        likeliest.append(logits.argmax())
        tokens.append(int((logits + 0.8 * random.gumbel(size=logits.shape)).argmax()))
    return tokens[:CONTEXT], likeliest


def prefill(runtimes, tokens):
    seconds = {runtime: [] for runtime in runtimes}
    for _ in range(PREFILLS):
        for runtime in runtimes:
            runtime.reset()
            seconds[runtime].append(runtime.timed(tokens[:PROMPT])[1])
    return [PROMPT / statistics.median(own) for own in seconds.values()]


def decode(runtimes, tokens, mark):
    seconds = {runtime: [] for runtime in runtimes}
    for runtime in runtimes:
        runtime.reset()
        runtime.feed(tokens[:mark])
    for start in range(mark, mark + TIMED, TURN):
        for runtime in runtimes:
            seconds[runtime] += [runtime.timed([token])[1] for token in tokens[start : start + TURN]]
    return [1 / statistics.median(own) for own in seconds.values()]


def resident_bytes(folder, tokens):
    """The peak of the chat program, once it has read the tokens. Linux only."""
    command = [folder / "chat", folder / "model.bin", "-1", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as chat:
        print(*tokens, file=chat.stdin, flush=True)
        if chat.stdout.readline() != "\n":
            raise SystemExit("the chat program failed")
        status = dict(line.split(":", 1) for line in Path(f"/proc/{chat.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    config = json.loads((folder / "export" / "genai_config.json").read_text())["model"]
    model, head_size = folder / "export" / "model.onnx", config["decoder"]["head_size"]
    ours, fed_back, in_place = runtimes = [kind(model, head_size) for kind in (Compiled, FedBack, InPlace)]
    tokens, likeliest = sampled_text(in_place, config["bos_token_id"])

    rows = {f"Prefill of {PROMPT} tokens": prefill(runtimes, tokens)}
    rows |= {f"Decoding after {mark}": decode(runtimes, tokens, mark) for mark in MARKS}
    table = [[name, own, plain, own / plain, bound, own / bound] for name, (own, plain, bound) in rows.items()]
    headers = ["Tokens a second", "emx-cgen", "onnxruntime", "Ratio", "onnxruntime, cache in place", "Ratio"]
    print(tabulate(table, headers, "github", floatfmt=("", ".0f", ".0f", ".2f", ".0f", ".2f")))

    ours.reset()
    agreement = np.mean([ours.feed([token]).argmax() == next_one for token, next_one in zip(tokens, likeliest)])
    print(f"\nThe likeliest next token agrees at {agreement:.1%} of {CONTEXT} positions.")
    weights = sum(path.stat().st_size for path in model.parent.glob("model.onnx*"))
    room = int(re.search(r"MODEL_PAST_SEQUENCE_LENGTH_MAX (\d+)", (folder / "model.h").read_text())[1])
    cache, resident = sum(part.nbytes for part in fed_back.cache(room).values()), resident_bytes(folder, tokens)
    print(f"The model takes {weights / 1e6:.1f} MB, and a cache for {room} tokens {cache / 1e6:.1f} MB.")
    print(f"The chat program's peak is {resident / 1e6:.1f} MB, or {resident / (weights + cache):.2f} times those.")
    print(f"The compiled weights take {ours.session.report.weight_bytes / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
