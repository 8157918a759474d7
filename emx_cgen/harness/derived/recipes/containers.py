"""Control flow, sequences and optionals. Their subgraphs only pass data on, so that they hold for every type."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.parser import parse_graph

from emx_cgen.harness.derived.elements import CODES, TYPES
from emx_cgen.harness.derived.seeds import Maybe, Seed, edge, i32, plain, variant

_THREE = [(2, 3), (1, 3), (3, 3)]


def seeds() -> Iterator[Seed]:
    for family in (_loops, _scans, _sequences, _optionals):
        yield from family()


def _typed(seed: Seed) -> Seed:
    """Yields seeds of each type, for an operator whose data is its output."""
    return seed.but(types=TYPES)


def _loops() -> Iterator[Seed]:
    swap = parse_graph(
        """swap (int64 i, bool go, float[3] a, float[3] b) => (bool more, float[3] c, float[3] d, float[3] each) {
        more = Identity(go)  c = Identity(b)  d = Identity(a)  each = Identity(a) }"""
    )

    def swapped(count: Any, go: Any, a: Any, b: Any) -> Any:
        trips = int(count) if go is None or go else 0
        states = [a, b] * 3
        return states[trips], states[trips + 1], np.array(states[:trips], np.float32).reshape(trips, 3)

    for seed in (
        plain("Loop", 3, True, (3,), (3,), body=swap),
        variant("Loop", 2, None, (3,), (3,), body=swap),
        edge("Loop", 0, True, (3,), (3,), body=swap).testing("no_trips"),
        edge("Loop", 3, False, (3,), (3,), body=swap).testing("false_at_once"),
    ):
        yield _typed(seed).but(outputs="yyy", formula=swapped)
    once = parse_graph(
        """once (int64 i, bool go, float[3] a, float[3] b) => (bool more, float[3] c, float[3] d) {
        more = Not(go)  c = Identity(b)  d = Identity(a) }"""
    )
    for count in (None, 5):
        seed = variant("Loop", count, True, (3,), (3,), body=once).testing(
            "body_stops" + "_before_the_count" * bool(count)
        )
        yield _typed(seed).but(outputs="yy", formula=lambda count, go, a, b: (b, a))
    for condition in (True, False):  # the inputs after the condition are for the branches to capture
        branches = {
            f"{side}_branch": parse_graph(f"branch () => (float[2,3] r) {{ r = Identity(captured_{position}) }}")
            for position, side in ((1, "then"), (2, "else"))
        }
        seed = plain("If", condition, (2, 3), (2, 3), **branches).testing(f"condition={condition}".lower())
        yield _typed(seed).but(formula=lambda condition, a, b: a if condition else b)


def _scans() -> Iterator[Seed]:
    delay = parse_graph(
        """delay (float[2] state, float[2] item) => (float[2] next, float[2] each) {
        next = Identity(item)  each = Identity(state) }"""
    )

    def delayed(state: Any, items: Any) -> Any:
        return items[-1], np.stack([state, *items[:-1]])

    def backwards(state: Any, items: Any) -> Any:
        last, each = delayed(state, items.T[::-1])
        return last, each[::-1].T

    def batched(step: int) -> Any:
        return lambda _, states, items: tuple(map(np.stack, zip(*map(delayed, states, items[:, ::step]))))

    how = {"body": delay, "num_scan_inputs": 1}
    turned = {"scan_input_directions": [1], "scan_output_directions": [1], "scan_input_axes": [1]}
    for seed in (
        plain("Scan", (2,), (3, 2), **how).but(formula=delayed),
        variant("Scan", (2,), (2, 3), **how, **turned, scan_output_axes=[1]).but(formula=backwards),
        edge("Scan", (2,), (2, 3), **how, **turned, scan_output_axes=[-1]).but(formula=backwards),
        plain("Scan", None, (2, 2), (2, 3, 2), **how).at(8).but(formula=batched(1)),
        variant("Scan", [3, 3], (2, 2), (2, 3, 2), **how, directions=[1]).at(8).but(formula=batched(-1)),
    ):
        yield _typed(seed).but(outputs="yy")


def _sequences() -> Iterator[Seed]:
    for name in TYPES:
        yield plain("SequenceEmpty", dtype=CODES[name]).but(types=[name]).giving([])
    yield variant("SequenceEmpty").but(types=["float32"]).giving([])
    yield plain("SequenceConstruct", *_THREE)
    yield plain("SequenceLength", _THREE)
    yield plain("SequenceAt", _THREE, 1)
    yield edge("SequenceAt", _THREE, i32(-3))
    yield plain("SequenceErase", _THREE, 1)
    yield variant("SequenceErase", _THREE)
    yield edge("SequenceErase", _THREE, i32(-3))
    yield edge("SequenceErase", [(2,)], 0)
    yield plain("SequenceInsert", _THREE, (2, 3), 1)
    yield variant("SequenceInsert", _THREE, (2, 3))
    for position in (-1, 3, -3):
        seed = edge("SequenceInsert", _THREE, (2, 3), i32(position))
        yield seed.but(formula=lambda items, item, at: [*items[: int(at)], item, *items[int(at) :]])
    yield plain("ConcatFromSequence", _THREE, axis=0)
    yield variant("ConcatFromSequence", [(2, 3), (2, 3)], axis=1, new_axis=1)
    yield edge("ConcatFromSequence", [(2, 3), (2, 3)], axis=-1, new_axis=1)
    yield edge("ConcatFromSequence", [(2, 3), (2, 1)], axis=-1, new_axis=0)
    yield plain("SplitToSequence", (5, 2), [2, 3])
    yield variant("SplitToSequence", (2, 3), axis=1, keepdims=0)
    yield variant("SplitToSequence", (3, 2), keepdims=1)
    yield edge("SplitToSequence", (2, 5), i32(2), axis=-1)
    pair = parse_graph(
        "pair (float[?,3] a, float[2] b) => (float[?,3] c, float[2] d) { c = Identity(a) d = Identity(b) }"
    )
    mapped = plain("SequenceMap", _THREE, (2,), body=pair)
    yield mapped.but(outputs="yy", formula=lambda items, other: (items, [other] * len(items)))
    yield variant("Identity", _THREE).but(formula=lambda items: items)


def _optionals() -> Iterator[Seed]:
    tensor = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2])
    for seed in (
        plain("Optional", (2, 3)),
        variant("Optional", _THREE),
        variant("Optional", type=tensor),
        variant("Identity", Maybe((2, 3))),
    ):
        yield seed.but(outputs="?", formula=lambda value=None: (value,))
    for given in (Maybe((2, 3)), Maybe(_THREE), (2, 3), Maybe(None), None):
        kind = plain if given == Maybe((2, 3)) else variant
        is_there = given not in (Maybe(None), None)
        yield kind("OptionalHasElement", given).giving(np.array(is_there))
        if is_there:
            yield kind("OptionalGetElement", given).but(formula=lambda value: (value,))
