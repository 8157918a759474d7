"""What the stages hand to each other: the graph, and all that has been made from it so far."""

from __future__ import annotations

from dataclasses import dataclass, field

from emx_cgen.codegen.interface.signature import Signature, describe_signature
from emx_cgen.codegen.lowering.extent_code import ExtentCode
from emx_cgen.ir.chains import Chain
from emx_cgen.ir.dtypes import DType
from emx_cgen.ir.expr import Var
from emx_cgen.ir.functions import Function, Invoke
from emx_cgen.ir.graph import Graph, Node
from emx_cgen.ir.operations import Op
from emx_cgen.ir.printer import format_functions, format_graph
from emx_cgen.ir.statements import Statement
from emx_cgen.ir.verifier import verify, verify_functions
from emx_cgen.loops.buffers import Buffers
from emx_cgen.memory.workspace import MemoryPlan, plan_memory
from emx_cgen.options import Options
from emx_cgen.targets import Target


@dataclass(eq=False)
class Module:
    graph: Graph
    # The stage `place` adds these.
    signature: Signature = field(init=False, repr=False)
    memory: MemoryPlan = field(default_factory=MemoryPlan)
    # The stage `outline` adds these.
    buffers: Buffers = field(default_factory=Buffers)
    functions: list[Function] = field(default_factory=list)  # in the order of their first calls
    calls: dict[Node, Invoke] = field(default_factory=dict)
    ticks: dict[Chain, Var] = field(default_factory=dict)  # the index of each chain's loop
    # The stage `sequence` adds these.
    entry: list[Statement] = field(default_factory=list)  # the body of NAME_run
    extents: ExtentCode = field(init=False, repr=False)
    # The stage `pin` adds the functions of ir/elementary/ that it calls.
    own_functions: dict[str, tuple[Op, DType]] = field(default_factory=dict)

    def place(self, target: Target, options: Options) -> None:
        self.signature = describe_signature(self.graph, options)
        self.memory = plan_memory(self.graph, self.signature.element_bytes, target.alignment, options.regions)

    def format(self) -> str:
        if self.functions or self.entry:
            return format_functions(self.functions, self.entry or list(self.calls.values()))
        return format_graph(self.graph, {buffer.tensor: buffer.start for buffer in self.memory.buffers})

    def verify(self, stage: str) -> None:
        if self.functions:
            verify_functions(self.graph, self.functions, self.calls.values(), stage)
        else:
            verify(self.graph, stage)
