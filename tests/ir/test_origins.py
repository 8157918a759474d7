"""The ONNX nodes that a fused node names."""

import itertools

from emx_cgen.ir.graph import Node, Origin


def test_a_node_that_absorbs_another_names_each_origin_once_and_in_order():
    origins = [Origin(position, "Add", f"add{position}") for position in range(4)]
    subsets = [subset for size in range(5) for subset in itertools.combinations(origins, size)]
    for own, other in itertools.product(subsets, repeat=2):
        node = Node(origins=own)
        node.absorb(Node(origins=other))
        assert list(node.origins) == [origin for origin in origins if origin in own + other]
