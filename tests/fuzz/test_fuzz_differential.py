"""Random graphs against onnxruntime: fused and unfused, generic and native, flat and inside control flow.

EMX_CGEN_FUZZ_EXAMPLES=2000 runs that many graphs from a fresh seed, in place of the few fixed ones.
"""

import numpy as np
import onnx
from fuzz_control import nested
from fuzz_graphs import LONG_RUN, grow, reference
from fuzz_rules import RULES
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st
from support import assert_close

from emx_cgen import backend

CONFIGURATIONS = (
    {"target": "native", "sanitize": True},
    {"target": "native", "cflags": "-O3"},  # C compilers have faults too, most of them in their vectorisers
    {"target": "generic"},
    {"target": "generic", "optimize": False},
)


def check(graph, model):
    cases = [(inputs, wanted) for inputs in graph.feeds() if (wanted := reference(model, inputs))]
    peak = max(np.abs(value).max(initial=1) for value in graph.values.values() if value.dtype == np.float32)
    for options in CONFIGURATIONS:
        compiled = backend.prepare(model, semantics="onnxruntime", strict_warnings=True, **options)
        for inputs, wanted in cases:
            assert_close(list(compiled.run(inputs)), wanted, rtol=1e-3, atol=float(1e-4 * peak + graph.slack))


@settings(
    max_examples=LONG_RUN or 20,
    derandomize=not LONG_RUN,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=True))
def test_random_graphs_match_onnxruntime(random):
    graph = grow(random, RULES)
    model = nested(graph.model(), random) if graph.nodes and graph.chance(0.25) else graph.model()
    note(onnx.printer.to_text(model.graph))
    check(graph, model)
