"""Writes full-size networks with seeded random weights, for `latency.py`, `threads.py` and `network_error.py`.

    pip install torch transformers
    python benchmarks/architectures.py DIR             # the six that are timed
    python benchmarks/architectures.py DIR mobilevit   # or those that are named

The batch is dynamic, and so is the length of a sequence. Each folder's data.json pins them to the size of its inputs.
"""

import json
import sys
from pathlib import Path

import onnx
import onnxruntime
import torch
import transformers

ENCODER = {"hidden_size": 256, "intermediate_size": 1024, "num_attention_heads": 4, "num_hidden_layers": 4}
IMAGE = (1, 3, 224, 224)
# The class in transformers, its settings, and the shape of its input.
NETWORKS = {
    "bert_512": ("BertModel", {"vocab_size": 1000, **ENCODER}, (1, 512)),
    "convnext": ("ConvNextModel", {"depths": [2, 2, 6, 2], "hidden_sizes": [48, 96, 192, 384]}, IMAGE),
    "mobilenet_v2": ("MobileNetV2Model", {}, IMAGE),
    "segformer": ("SegformerForSemanticSegmentation", {"num_labels": 19}, (1, 3, 256, 256)),
    "swin": ("SwinModel", {"depths": [2, 2, 2, 2], "embed_dim": 48}, IMAGE),
    "wav2vec2": ("Wav2Vec2Model", ENCODER, (1, 16000)),
}
ON_REQUEST = {
    # It amplifies rounding errors, and so shows what a kernel's noise does to a whole network.
    "mobilevit": ("MobileViTModel", {}, (1, 3, 256, 256)),
    "regnet": ("RegNetModel", {"depths": [1, 3, 8, 2], "hidden_sizes": [64, 128, 320, 768], "groups_width": 16}, IMAGE),
}


class Positional(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, *inputs):
        return self.network(*inputs)[0]


def write(folder, class_name, settings, shape):
    torch.manual_seed(0)
    kind = getattr(transformers, class_name)
    network = Positional(kind(kind.config_class(**settings))).eval()
    feeds = {"x": torch.randn(shape)}
    if kind.main_input_name == "input_ids":
        feeds = {"x": torch.randint(settings["vocab_size"], shape), "mask": torch.ones(shape, dtype=torch.int64)}
    # With BatchNorm's default statistics, the values would shrink to subnormal numbers.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = None
    network(*feeds.values())
    network.eval()
    axes = dict(enumerate(["batch", "length"][: 2 if len(shape) == 2 else 1]))
    (data := folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    options = {"input_names": list(feeds), "dynamic_axes": dict.fromkeys(feeds, axes), "opset_version": 17}
    torch.onnx.export(network, tuple(feeds.values()), folder / "model.onnx", dynamo=False, **options)
    arrays = {name: value.numpy() for name, value in feeds.items()}
    (result,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, arrays)
    files = {f"input_{position}": array for position, array in enumerate(arrays.values())} | {"output_0": result}
    for name, array in files.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{name}.pb")
    pins = [f"{name}={shape[axis]}" for axis, name in axes.items()]
    (folder / "data.json").write_text(json.dumps({"pin": pins, "rtol": 1e-3, "atol": float(abs(result).max()) / 1000}))


if __name__ == "__main__":
    for name in sys.argv[2:] or NETWORKS:
        write(Path(sys.argv[1], name), *(NETWORKS | ON_REQUEST)[name])
