"""Real exports, which the repository does not hold. Each test skips unless its models are at hand."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_close, run_onnxruntime

from emx_cgen import backend
from emx_cgen.harness.cases import fed_inputs, load_case_folder, load_tolerance
from emx_cgen.harness.compare import Tolerance, compare

CORPUS = Path(os.environ.get("EMX_CGEN_CORPUS") or Path(__file__).parents[3] / "shared")
FOLDERS = [path.parent for kind in ("models", "cases") for path in sorted(CORPUS.glob(f"{kind}/*/model.onnx"))]
NO_CORPUS = pytest.param(None, marks=pytest.mark.skip(reason="set EMX_CGEN_CORPUS to a folder with models/ or cases/"))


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


@pytest.mark.skipif(not os.environ.get("EMX_CGEN_DOWNLOADS"), reason="set EMX_CGEN_DOWNLOADS=1 to fetch MiniLM")
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm_with_a_dynamic_sequence_length(file):
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    compiled = backend.prepare(model, strict_warnings=True)
    for batch, length in [(1, 1), (1, 16), (2, 37), (1, 128)]:
        ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
        mask = (np.arange(length) < length - 9 * np.arange(batch)[:, None]).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        assert_close(list(compiled.run(inputs)), run_onnxruntime(model, inputs), rtol=1e-3, atol=1e-4)
