"""Under `--reproducible`, gives every NaN in the outputs the same bits.

Processors differ in the sign and the payload of the NaN that an operation gives. Only the few operations that could
show those bits look at them on the way, and the printer of C sees to them.
"""

from __future__ import annotations

from emx_cgen.ir.graph import Amendment, Graph, Origin
from emx_cgen.ir.nest import NestBuilder
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.reproducibility import TYPES_WITH_MANY_NANS
from emx_cgen.ir.scalar import helper


def unify_nans(graph: Graph, numerics: Numerics) -> None:
    """Runs last, so that it does not depend on how an output came to be written."""
    for out in graph.output_tensors if numerics.reproducible else ():
        if out.dtype in TYPES_WITH_MANY_NANS and 0 not in out.shape:
            n = NestBuilder(0)
            with n.loops(out.shape) as index:
                n.store(out, index, helper(f"emx_one_nan_{out.dtype}", out.dtype, out.element(index)))
            graph.nodes.append(Amendment(n.body, origins=(Origin(0, "OneNan", out.name),)))
