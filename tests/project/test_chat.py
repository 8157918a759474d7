"""The chat example, on a tiny model of the real one's form. $EMX_CGEN_CHAT names a folder for the real one."""

import os
import subprocess
import sys
from pathlib import Path
from runpy import run_path

import onnx
import pytest

import emx_cgen

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_a_tiny_decoder_answers_as_in_onnxruntime(tmp_path):
    model = run_path(ROOT / "benchmarks" / "decoders.py")["int4_decoder"](1, 96, 64, 96, 4, 2, 16)
    onnx.save(model, path := tmp_path / "tiny.onnx")
    run_path(ROOT / "examples" / "chat.py")["build"](path, tmp_path, context=80, head_size=16)
    reference = run_path(ROOT / "benchmarks" / "language_model.py")["FedBack"](path, 16)
    reference.reset()

    def chat(*turns):
        text = "".join(" ".join(map(str, turn)) + "\n" for turn in turns)
        command = [tmp_path / "chat", tmp_path / "model.bin", "-1", "3"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    turns = [range(20, 87), [5]]  # the first takes two calls
    done = chat(*turns)
    replies = [list(map(int, reply.split())) for reply in done.stdout.split("\n\n")]
    assert (done.returncode, list(map(len, replies))) == (0, [3, 3, 0])
    for turn, reply in zip(turns, replies):
        logits = reference.feed(list(turn))[-1]
        for token in reply:
            assert logits[token] >= logits.max() - 0.05 * logits.std()  # inputs round to int8 on some CPUs only
            logits = reference.feed([token])[-1]
    for too_much in (chat(*turns, range(9)), chat(range(81))):
        assert too_much.returncode == 1
        assert "longer than 80 tokens" in too_much.stderr
    report = emx_cgen.compile(model, input_dim={"batch_size": 1, "kv_cache_dim": 16}).report
    assert report.weight_bytes <= 1.01 * sum(len(tensor.raw_data) for tensor in model.graph.initializer)


@pytest.mark.skipif("EMX_CGEN_CHAT" not in os.environ, reason="set EMX_CGEN_CHAT to a folder for the real model")
def test_the_real_model_knows_a_capital():
    command = [sys.executable, ROOT / "examples" / "chat.py", "--folder", os.environ["EMX_CGEN_CHAT"]]
    done = subprocess.run(command, input="What is the capital of France?\n", capture_output=True, text=True)
    assert "Paris" in done.stdout, done.stderr
