from functools import partial

import numpy as np
import pytest
from numerics_support import Nodes, Weight, assert_within_a_step
from support import assert_close, floats

import emx_cgen
from emx_cgen import CompileError, backend
from emx_cgen.errors import StatusError


def rotary_nodes():
    nodes = Nodes()
    return nodes, partial(nodes.add, "RotaryEmbedding", domain="com.microsoft")


def tables(pairs, dtype="f"):
    return [Weight(function(floats(9, pairs)), dtype) for function in (np.cos, np.sin)]


def test_layouts_and_positions():
    (nodes, add), positions = rotary_nodes(), np.array([[0, 8, 3], [2, 2, 1]])
    add(floats(2, 3, 16), positions, *tables(4), dims=["N", "L", 16])
    add(floats(2, 3, 16), np.array([6]), *tables(4), interleaved=1, num_heads=2, scale=3.0, is_packed_batching=1)
    add(floats(2, 2, 3, 8), np.array(2), *tables(4))
    for interleaved in (0, 1):
        add(floats(2, 3, 16), positions, *tables(3), rotary_embedding_dim=6, num_heads=2, interleaved=interleaved)
    add(floats(2, 2, 3, 8), positions, *tables(2), rotary_embedding_dim=4, num_heads=2)
    assert_within_a_step(nodes.run(), nodes.run_onnxruntime())


def test_float16_and_positions_outside_the_tables():
    nodes, add = rotary_nodes()
    add(floats(1, 3, 8).astype("e"), np.array([6]), *tables(4, "e"))
    compiled = backend.prepare(nodes.model)
    assert_close(list(compiled.run(nodes.inputs)), nodes.run_onnxruntime(), 2e-3, 2e-3)
    for first in (7, -1, 2**63 - 1):
        with pytest.raises(StatusError, match="status 1"):
            compiled.run(nodes.inputs | {"x1": np.array([first])})


def test_tables_wider_than_the_rotated_part_are_refused():
    _, add = rotary_nodes()
    with pytest.raises(CompileError, match="2 pairs of features are rotated"):
        emx_cgen.compile(add(floats(1, 3, 8), np.array([0]), *tables(4), rotary_embedding_dim=4, num_heads=1).model)
