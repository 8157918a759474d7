"""Real exports, which the repository does not hold. Each test skips unless its models are at hand."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, run_onnxruntime

from emx_cgen import backend
from emx_cgen.comparing.case_folders import load_case_folder, load_tolerance
from emx_cgen.comparing.compare import Tolerance, compare
from emx_cgen.protos import fed_inputs

CORPUS = os.environ.get("EMX_CGEN_CORPUS")
FOLDERS = [path.parent for path in sorted(Path(CORPUS).glob("*/model.onnx"))] if CORPUS else []
pytestmark = pytest.mark.slow
NO_CORPUS = pytest.param(None, marks=pytest.mark.skip(reason="set EMX_CGEN_CORPUS to a folder of case folders"))


@pytest.mark.parametrize("folder", FOLDERS or [NO_CORPUS], ids=lambda folder: folder and folder.name)
def test_corpus_pinned_and_dynamic(folder):
    """A folder's data.json may give `rtol`, `atol`, and under `pin` the --input-dim values of its data."""
    model, data_sets = load_case_folder(folder)
    stated = folder / "data.json"
    pins = json.loads(stated.read_text()).get("pin", []) if stated.exists() else []
    tolerance = load_tolerance(folder) if stated.exists() else Tolerance(1e-3, 1e-5)
    for dims in [pins, []] if pins else [[]]:
        compiled = backend.prepare(model, input_dims=dims, strict_warnings=True)
        for data in data_sets:
            comparison = compare(list(compiled.run(data.inputs)), data.outputs, tolerance)
            assert comparison.passed, (dims, comparison)
    for factor in (2, 3) if pins else ():  # further sizes, from the one dynamic build
        inputs = {
            info.name: np.tile(value, [1 if dim.dim_value > 0 else factor for dim in info.type.tensor_type.shape.dim])
            for info, value in zip(fed_inputs(model), data_sets[factor % len(data_sets)].inputs)
        }
        comparison = compare(list(compiled.run(inputs)), run_onnxruntime(model, inputs), tolerance)
        assert comparison.passed, (factor, comparison)


def minilm(file):
    if not os.environ.get("EMX_CGEN_DOWNLOADS"):
        pytest.skip("set EMX_CGEN_DOWNLOADS=1 to fetch all-MiniLM-L6-v2 from Hugging Face")
    from huggingface_hub import hf_hub_download

    return onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def tokens(batch, length, seed=0):
    ids = np.random.default_rng(seed).integers(1000, 30000, (batch, length))
    mask = (np.arange(length) < length - 9 * np.arange(batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def test_minilm_with_a_dynamic_sequence_length():
    model = minilm("model.onnx")
    compiled = backend.prepare(model, strict_warnings=True)
    for inputs in (tokens(1, 1), tokens(1, 16), tokens(2, 37), tokens(1, 128)):
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs), rtol=1e-3, atol=1e-4)


def test_quantized_minilm_with_a_dynamic_sequence_length():
    """A last bit can tip an activation into the next 8-bit step, after which two right results drift apart.

    onnxruntime's own optimised and literal runs do so. Short inputs mostly escape it, and must then match closely.
    On long ones, two runs are at worst two independent draws of the quantisation error.
    """
    model, exact = minilm("model_quantized.onnx"), minilm("model.onnx")
    compiled = backend.prepare(model, strict_warnings=True)
    short = [tokens(1, 2 + seed % 2, seed) for seed in range(10)]
    errors = sorted(abs(compiled.run(inputs)[0] - run_onnxruntime(model, inputs)[0]).max() for inputs in short)
    assert errors[2] < 1e-5, errors
    for inputs in (tokens(1, 16), tokens(2, 37), tokens(1, 128)):
        (got,), (want,), (unquantized,) = compiled.run(inputs), *(run_onnxruntime(m, inputs) for m in (model, exact))
        assert np.linalg.norm(got - want) < np.sqrt(2) * np.linalg.norm(want - unquantized)
