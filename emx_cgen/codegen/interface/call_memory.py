"""One block of memory for all that a call needs. The self-test and the board runner work in such a one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.errors import OptionError
from emx_cgen.ir.extents import fixed_capacity
from emx_cgen.memory.workspace import way_to_bound

_ALIGNMENT = 8


@dataclass(frozen=True)
class CallMemory:
    """The offsets of its parts, which have room for the largest dimensions."""

    signature: Signature
    tensors: tuple[int, ...]  # for each parameter
    state: int
    workspace: int
    size: int

    @classmethod
    def of(cls, signature: Signature, workspace_bytes: int | None, flag: str, start: int = 0) -> CallMemory:
        """`flag` is the one that needs it. The first `start` bytes are left to the caller."""
        counts = [fixed_capacity(parameter.capacity) for parameter in signature.parameters]
        if workspace_bytes is None or None in counts or not signature.is_bounded:
            raise OptionError(f"{flag} needs a bound on every dimension", way_to_bound(signature.dims))
        sizes = [(n or 0) * signature.element_bytes(p.tensor.dtype) for n, p in zip(counts, signature.parameters)]
        ends = [0]
        for size in (start, *sizes, signature.state.size if signature.state else 0, workspace_bytes):
            ends.append(ends[-1] + size + -size % _ALIGNMENT)
        _, *tensors, state, workspace, end = ends
        return cls(signature, tuple(tensors), state, workspace, end)

    def arguments(self, dims: Sequence[str], extents: Sequence[str]) -> list[str]:
        """Those of the model's entry point, where `bytes` points to the block."""
        offsets = [*[self.state] * bool(self.signature.state), self.workspace]
        memories, tensors = ([f"(void *)&bytes[{offset}]" for offset in part] for part in (offsets, self.tensors))
        return [*memories, *dims, *tensors, *extents]
