"""Trains shapes.onnx, a small network that tells which of four shapes a noisy 16 × 16 image shows.

It makes its own data and needs only numpy, and onnx to write the file:  python examples/train_shapes.py
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import numpy_helper

CLASSES = ("circle", "square", "triangle", "cross")
SIZE = 16
GRAPH = """
<ir_version: 8, opset_import: ["" : 17], producer_name: "train_shapes.py">
shapes (float[batch, 1, 16, 16] image) => (float[batch, 4] probabilities) {
    [conv1] edges = Conv<pads = [1, 1, 1, 1]>(image, conv1_weight, conv1_bias)
    [relu1] active_edges = Relu(edges)
    [pool1] pooled_edges = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active_edges)
    [conv2] parts = Conv<pads = [1, 1, 1, 1]>(pooled_edges, conv2_weight, conv2_bias)
    [relu2] active_parts = Relu(parts)
    [pool2] pooled_parts = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active_parts)
    [flatten] features = Flatten(pooled_parts)
    [dense] scores = Gemm(features, dense_weight, dense_bias)
    [softmax] probabilities = Softmax(scores)
}"""


def draw(random, count):
    """Outlines of random size and place, with noise, and their classes."""
    radius = random.uniform(3.5, 6.5, (count, 1, 1))
    x, y = (axis - random.uniform(radius, SIZE - 1 - radius) for axis in np.indices((SIZE, SIZE))[::-1])
    box = np.maximum(abs(x), abs(y)) - radius
    distances = [
        np.hypot(x, y) - radius,
        box,
        np.maximum(y - radius, (2 * abs(x) - y - radius) / np.sqrt(5)),
        np.maximum(np.minimum(abs(x), abs(y)), box),
    ]
    labels = random.integers(len(CLASSES), size=count)
    ink = np.clip(1.2 - abs(np.stack(distances)[labels, np.arange(count)]), 0, 1)
    return (ink + random.normal(0, 0.15, ink.shape))[:, None].astype(np.float32), labels


def windows(x):
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))


def convolve(x, weight):
    return np.tensordot(windows(x), weight, [(1, 4, 5), (1, 2, 3)]).transpose(0, 3, 1, 2)


def enlarge(x):
    return x.repeat(2, axis=2).repeat(2, axis=3)


def forward(weights, x):
    """The probabilities, and what the gradient needs of each convolution."""
    trace = []
    for layer in ("conv1", "conv2"):
        active = np.maximum(convolve(x, weights[f"{layer}_weight"]) + weights[f"{layer}_bias"][:, None, None], 0)
        count, channels, size, _ = active.shape
        pooled = active.reshape(count, channels, size // 2, 2, size // 2, 2).max(axis=(3, 5))
        trace.append((layer, x, (active > 0) & (active == enlarge(pooled))))
        x = pooled
    scores = x.reshape(len(x), -1) @ weights["dense_weight"] + weights["dense_bias"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True), x, trace


def gradients(weights, images, labels):
    probabilities, features, trace = forward(weights, images)
    error = (probabilities - np.eye(len(CLASSES), dtype=np.float32)[labels]) / len(labels)
    result = {"dense_weight": features.reshape(len(labels), -1).T @ error, "dense_bias": error.sum(axis=0)}
    error = (error @ weights["dense_weight"].T).reshape(features.shape)
    for layer, x, won in reversed(trace):
        error = enlarge(error) * won
        result[f"{layer}_weight"] = np.tensordot(error, windows(x), [(0, 2, 3), (0, 2, 3)])
        result[f"{layer}_bias"] = error.sum(axis=(0, 2, 3))
        error = convolve(error, weights[f"{layer}_weight"][:, :, ::-1, ::-1].swapaxes(0, 1))
    return result


def train(random, steps):
    weights = {}
    for layer, shape, fan_in in (("conv1", (8, 1, 3, 3), 9), ("conv2", (16, 8, 3, 3), 72), ("dense", (256, 4), 256)):
        weights[f"{layer}_weight"] = random.normal(0, np.sqrt(1 / fan_in), shape).astype(np.float32)
        weights[f"{layer}_bias"] = np.zeros(shape[-1] if layer == "dense" else shape[0], np.float32)
    velocities = dict.fromkeys(weights, 0)
    for step in range(steps):
        for name, gradient in gradients(weights, *draw(random, 32)).items():
            velocities[name] = 0.9 * velocities[name] + gradient
            weights[name] -= 0.03 * (1 - step / steps) * velocities[name]
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path(__file__).with_name("shapes.onnx"))
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    weights = train(random, args.steps)
    images, labels = draw(random, 1000)
    print(f"accuracy on 1000 new images: {np.mean(forward(weights, images)[0].argmax(axis=1) == labels):.1%}")
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, args.output)


if __name__ == "__main__":
    main()
