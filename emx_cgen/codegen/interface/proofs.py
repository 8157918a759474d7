"""What --emit-selftest and --emit-board-runner add to a model's files."""

from __future__ import annotations

from collections.abc import Sequence

from emx_cgen.codegen.interface import board_runner
from emx_cgen.codegen.interface.call_memory import CallMemory
from emx_cgen.codegen.interface.selftest import FLAG, Selftest, selftest_declarations, selftest_source
from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.interface.weights_crc import covered_weights, crc_declarations, crc_of, crc_source
from emx_cgen.codegen.weights import Weights
from emx_cgen.ir.tensor import Tensor
from emx_cgen.options import Options


class Proofs:
    """`tensors` are the weights that the model computes with. `selftest` is None in the build that finds it out."""

    def __init__(
        self,
        signature: Signature,
        options: Options,
        workspace_bytes: int | None,
        step_count: int,
        weights: Weights,
        tensors: Sequence[Tensor],
        selftest: Selftest | None,
    ) -> None:
        self._signature, self._options, self._weights = signature, options, weights
        self._selftest = selftest and (selftest, CallMemory.of(signature, workspace_bytes, FLAG))
        self._board = None
        if options.emit_board_runner:
            self._board = board_runner.BoardLayout.of(signature, workspace_bytes, step_count)
        self._covered = covered_weights(weights, tensors) if options.emit_selftest or self._board else []
        self.weights_crc = crc_of(self._covered)

    def declarations(self) -> list[list[str]]:
        parts = [selftest_declarations(self._selftest[1])] if self._selftest else []
        parts += [board_runner.board_declarations(self._board)] if self._board else []
        return parts and [crc_declarations(self._signature), *parts]

    def sources(self, code_digest: bytes, is_random: bool) -> list[str]:
        """They follow the entry points in the model's C."""
        parts = [selftest_source(*self._selftest, self._weights, is_random)] if self._selftest else []
        parts += [board_runner.model_part(self._signature.name, code_digest)] if self._board else []
        return parts and [crc_source(self._signature, self._weights, self._covered, self._options.watchdog), *parts]

    def board_source(self, code_digest: bytes, is_random: bool) -> str:
        return board_runner.board_source(self._board, code_digest, is_random) if self._board else ""
