"""Arrays to the bytes that the driver reads, and back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.program import Program
from emx_cgen.errors import RunError
from emx_cgen.ir.expr import Expr
from emx_cgen.ir.statements import Status
from emx_cgen.runner.calling import Call
from emx_cgen.runner.contract import Contract
from emx_cgen.runner.describing import Description
from emx_cgen.runner.statuses import status_error


@dataclass(frozen=True)
class Exchange:
    """One call of a model that runs in another process."""

    contract: Contract
    call: Call
    dims: dict[Expr, int]
    byte_order: str
    state: bytes = b""

    @classmethod
    def of(cls, signature: Signature, values: Sequence[Any], big_endian: bool = False, state: bytes = b"") -> Exchange:
        description, order = Description(signature), ">" if big_endian else "<"
        call = Call(description.contract, description.extents, values, state, order)
        return cls(description.contract, call, dict(zip(description.variables, call.table)), order, state)

    def input_bytes(self) -> bytes:
        return b"".join(buffer.tobytes() for buffer in self.call.input_buffers())

    def request(self, seed: int = 0) -> bytes:
        slots = (*self.contract.input_slots, *self.contract.output_slots)
        sizes = [*self.call.table[: self.contract.dim_count], *map(self.call.bytes_of, slots)]
        if max(sizes, default=0) >= 2**32:
            raise RunError("an input or output takes 4 GiB or more", "run it in smaller batches")
        return np.array([*sizes, seed % 2**32], f"{self.byte_order}u4").tobytes() + self.input_bytes() + self.state

    def results(self, response: bytes, program: Program) -> list[Any]:
        header = np.frombuffer(response, f"{self.byte_order}i4", 1 + self.contract.reported_count)
        status, *extents = header.tolist()
        if status != Status.OK:
            (line,) = np.frombuffer(response, header.dtype, 1, header.nbytes).tolist()
            raise status_error(program, status, line)
        ends = itertools.accumulate(map(self.call.bytes_of, self.contract.output_slots), initial=header.nbytes)
        content = np.frombuffer(response, np.uint8)
        return self.call.decoded([content[start:end].copy() for start, end in itertools.pairwise(ends)], extents)
