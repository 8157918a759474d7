"""The models that the latency benchmark runs, with inputs and the dimensions to pin."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.comparing.case_folders import load_case_folder, load_tolerance
from emx_cgen.comparing.compare import Tolerance
from emx_cgen.protos import fed_inputs

LIGHT_MODELS = ("resnet50", "squeezenet", "shufflenet")


@dataclass(frozen=True)
class Network:
    name: str
    model: onnx.ModelProto
    inputs: list[Any]
    pins: tuple[str, ...] = ()
    tolerance: Tolerance = Tolerance(1e-3, 1e-4)  # noqa: RUF009  (it is frozen)
    outputs: list[Any] | None = None  # onnxruntime's by default


def from_folder(root: Path) -> Iterator[Network]:
    """Folders in the standard test layout, whose data.json may list dimensions under "pin"."""
    for path in sorted(root.glob("*/model.onnx")):
        model, (data, *_) = load_case_folder(path.parent)
        settings = path.with_name("data.json")
        pins = json.loads(settings.read_text("utf-8-sig")).get("pin", []) if settings.exists() else []
        yield Network(path.parent.name, model, data.inputs, tuple(pins), load_tolerance(path.parent), data.outputs)


def with_random_weights(name: str) -> Network:
    """One of the suite's real models. It ships with ConstantOfShape nodes where its weights would be."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light" / f"light_{name}.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = tuple(shapes[node.input[0]])
        is_matrix = len(shape) > 1
        values = random.normal(0, np.prod(shape[1:]) ** -0.5, shape) if is_matrix else random.uniform(0.5, 1, shape)
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    (fed,) = fed_inputs(model)
    graph.ClearField("input")
    graph.input.append(fed)
    model.ir_version = 7  # in which initializers are constants, and not inputs with a default
    shape = tuple(dim.dim_value for dim in fed.type.tensor_type.shape.dim)
    return Network(name, model, [random.standard_normal(shape, np.float32)])


def minilm_path(is_quantized: bool = False) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{'_quantized' * is_quantized}.onnx")


def minilm(tokens: int, is_quantized: bool = False) -> Network:
    """The int8 form rounds its activations as it runs, so a last bit of one can move a result by several steps."""
    model = onnx.load(minilm_path(is_quantized))
    ids = np.random.default_rng(0).integers(1000, 20000, (1, tokens))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    inputs = [feeds[info.name] for info in fed_inputs(model)]
    name, pins = f"minilm{'_int8' * is_quantized}_{tokens}", ("batch_size=1", f"sequence_length={tokens}")
    return Network(name, model, inputs, pins, Tolerance(1e-3, 0.3 if is_quantized else 1e-4))
