"""A nest that works on one frame of a signal after another, and so can take turns with other layers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from emx_cgen.ir import statements as st
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.graph import Nest
from emx_cgen.ir.plans import Region
from emx_cgen.ir.tensor import Tensor


@dataclass(eq=False)
class Frames(Nest):
    """Its body is one loop. Each step stores the next equal part of `out`, and leaves nothing else to the next."""

    out: Tensor

    @property
    def loop(self) -> st.For:
        (loop,) = self.body
        assert isinstance(loop, st.For)
        return loop

    def within(self, region: Region) -> Nest:
        nest = Nest([replace(self.loop, start=as_expr(region.start), stop=as_expr(region.stop))])
        nest.stand_in_for(self)
        return nest
