"""Language models with random weights, in the form that onnxruntime-genai's builder exports for int4 on a CPU."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_BLOCK, _POSITIONS = 32, 1024


def int4_decoder(
    layers: int, words: int, width: int, inner: int, heads: int, kv_heads: int, head: int
) -> onnx.ModelProto:
    """Llama's architecture, with the embedding tied to the last product."""
    random = np.random.default_rng(0)
    model = helper.make_model(
        onnx.GraphProto(name="decoder"),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    graph = model.graph

    def constant(values: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(values, name := f"weight{len(graph.initializer)}"))
        return name

    def node(op: str, *inputs: str, outputs: tuple[str, ...] = (), **attributes: object) -> str:
        is_standard = onnx.defs.has(op) or op == "SimplifiedLayerNormalization"
        outputs = outputs or (f"value{len(graph.node)}",)
        domain = "" if is_standard else "com.microsoft"
        graph.node.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def blocks(depth: int, columns: int) -> tuple[str, str]:
        shape = columns, depth // _BLOCK
        scales = random.uniform(-0.4, 0.4, shape).astype(np.float32) / np.float32(depth**0.5)
        return constant(random.integers(0, 256, (*shape, _BLOCK // 2), np.uint8)), constant(scales)

    def dense(x: str, depth: int, columns: int, weights: tuple[str, ...] = (), outputs: tuple[str, ...] = ()) -> str:
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": _BLOCK}
        return node("MatMulNBits", x, *(weights or blocks(depth, columns)), outputs=outputs, accuracy_level=4, **sizes)

    def gain() -> str:
        return constant(random.uniform(0.5, 1.5, width).astype(np.float32))

    def add_and_normalise(stream: str, update: str) -> tuple[str, str]:
        outputs = f"normal{len(graph.node)}", "", "", f"stream{len(graph.node)}"
        return node("SkipSimplifiedLayerNormalization", stream, update, gain(), outputs=outputs), outputs[-1]

    def port(name: str, dtype: int, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, ["batch_size", *shape])

    graph.input.append(port("input_ids", TensorProto.INT64, "sequence_length"))
    graph.input.append(port("attention_mask", TensorProto.INT64, "total_sequence_length"))
    graph.output.append(port("logits", TensorProto.FLOAT, "sequence_length", words))
    one, ones = constant(np.array(1, np.int64)), constant(np.array([1], np.int64))
    last = node("Sub", node("ReduceSum", "attention_mask", ones, keepdims=0), ones)
    lengths = [
        node("Cast", x, to=TensorProto.INT32) for x in (last, node("Gather", node("Shape", "attention_mask"), one))
    ]
    angles = np.arange(_POSITIONS)[:, None] * 1e4 ** (-np.arange(0, head, 2) / head)
    tables = [constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]

    embedding = blocks(width, words)
    table = node("Reshape", embedding[0], constant(np.array([words, width // 2], np.int64)))
    stream = node("GatherBlockQuantized", table, "input_ids", embedding[1], block_size=_BLOCK)
    x = node("SimplifiedLayerNormalization", stream, gain())
    for layer in range(layers):
        past, present = (
            [f"{when}.{layer}.{part}" for part in ("key", "value")] for when in ("past_key_values", "present")
        )
        graph.input.extend(
            port(name, TensorProto.FLOAT, kv_heads, "past_sequence_length", "kv_cache_dim") for name in past
        )
        graph.output.extend(
            port(name, TensorProto.FLOAT, kv_heads, "total_sequence_length", "kv_cache_dim") for name in present
        )
        operands = dense(x, width, (heads + 2 * kv_heads) * head), "", "", *past, *lengths, *tables
        outputs = f"attended{layer}", *present
        x = node("GroupQueryAttention", *operands, outputs=outputs, num_heads=heads, kv_num_heads=kv_heads, do_rotary=1)
        x, stream = add_and_normalise(stream, dense(x, heads * head, width))
        gate = dense(x, width, inner)
        x = node("Mul", node("Mul", gate, node("Sigmoid", gate)), dense(x, width, inner))
        x, stream = add_and_normalise(stream, dense(x, inner, width))
    dense(x, width, words, embedding, ("logits",))
    return model
