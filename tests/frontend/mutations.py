"""Seeded damage to valid models."""

import random

import onnx

from emx_cgen.frontend.loading import walk_messages

_NUMBERS = (0, 1, -1, 2, 3, -3, 7, 1000, 2**31, 2**62, -(2**63))
_OPERATORS = ("Add", "Concat", "Conv", "Gather", "Gemm", "MaxPool", "Pad", "Reshape", "Slice", "Softmax", "Tile")


def mutate(model: onnx.ModelProto, seed: int) -> bytes:
    chance = random.Random(seed)
    if chance.random() < 0.25:
        content = bytearray(model.SerializeToString())
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(len(content))] = chance.randrange(256)
        return bytes(content)
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    names = ["", *(name for node in copy.graph.node for name in (*node.input, *node.output))]
    for _ in range(chance.randint(1, 2)):
        fields = [(message, *field) for message in walk_messages(copy) for field in message.ListFields()]
        _damage(*chance.choice(fields), names, chance)
    return copy.SerializeToString()


def _damage(message, field, value, names, chance):
    def other(old):
        if isinstance(old, str):
            return chance.choice(_OPERATORS if field.name == "op_type" else names)
        if isinstance(old, bytes):
            return chance.choice([old[:-1], b"\xff" * len(old), bytes(len(old)), chance.randbytes(len(old))])
        if isinstance(old, float):
            return chance.choice([0.0, -1.0, 1e30, float("nan"), float("inf")])
        if field.type == field.TYPE_ENUM:
            return chance.choice(field.enum_type.values).number
        return chance.choice(_NUMBERS) if field.type == field.TYPE_INT64 else chance.randrange(30)

    is_list = hasattr(value, "extend")
    if chance.random() < 0.15 or (field.message_type and not is_list):
        message.ClearField(field.name)
    elif not is_list:
        setattr(message, field.name, other(value))
    elif chance.random() < 0.3:
        del value[chance.randrange(len(value))]
    elif field.message_type or chance.random() < 0.2:
        value.append(chance.choice(value))
    else:
        value[chance.randrange(len(value))] = other(value[0])
