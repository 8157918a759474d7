"""Requests to a board over a serial line, in the frames that codegen/interface/board_runner.py describes."""

from __future__ import annotations

import secrets
import struct
import time
import zlib
from collections.abc import Callable

from emx_cgen.codegen.interface.board_runner import DELIMITER, ESCAPE, MOST_DATA, Answer, Command
from emx_cgen.errors import ExplainedError

ANSWER_SECONDS = 2.0  # how long a board may take to begin an answer, and to go on with one
_ATTEMPTS = 4
_SHOWN_BYTES = 40
_END, _ESCAPE = bytes([DELIMITER]), bytes([ESCAPE])
_ESCAPED = {byte: _ESCAPE + bytes([byte[0] ^ 0x20]) for byte in (_ESCAPE, _END)}


class BoardError(ExplainedError):
    """The board or the line failed, which says nothing about the model."""

    way_out = "check the cable and the firmware, reset the board, and try again"


class _LostError(Exception):
    """One attempt failed, for this cause."""


class SerialLink:
    """`warn` is told of each request that had to be repeated."""

    def __init__(self, url: str, baud: int, warn: Callable[[str], None]) -> None:
        import serial  # only --board needs it

        self._url, self._baud, self._warn = url, baud, warn
        self._session, self._number = 1 + secrets.randbelow(2**32 - 1), secrets.randbelow(256)
        self._heard, self._is_greeted = b"", False
        self._seconds = ANSWER_SECONDS + 2 * MOST_DATA * 10 / max(baud, 1)
        try:
            self._port = serial.serial_for_url(url, baud, timeout=self._seconds, write_timeout=10 * self._seconds)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise BoardError(
                f"cannot open the port {url}: {error}",
                "check its name (`python -m serial.tools.list_ports` lists them), and that no program has it open",
            ) from error

    def close(self) -> None:
        self._port.close()

    def request(
        self, command: Command, offset: int = 0, count: int = 0, data: bytes = b"", seconds: float = 0
    ) -> bytes:
        """Returns the answer's data. `seconds` is for the work, once the board has said that it started."""
        self._number = (self._number + 1) % 256
        frame = struct.pack("<BBIII", command, self._number, self._session, offset, count) + data
        frame += struct.pack("<I", zlib.crc32(frame))
        for byte, escaped in _ESCAPED.items():
            frame = frame.replace(byte, escaped)
        causes: list[str] = []
        while len(causes) < _ATTEMPTS:
            try:
                self._port.write(_END + frame + _END)
                answer = self._answer(seconds)
            except _LostError as lost:
                causes.append(str(lost))
            except OSError as error:
                raise BoardError(f"the port {self._url} went away: {error}", "check the cable and the power") from error
            else:
                if causes and self._is_greeted:
                    self._warn(f"{causes[0]}; the request was repeated")
                self._is_greeted = True
                return answer
        raise self._given_up(causes[-1])

    def _given_up(self, cause: str) -> BoardError:
        if self._is_greeted:
            return BoardError(
                f"{cause}, {_ATTEMPTS} times in a row", "check the cable and the board, or lower the baud rate"
            )
        firmware = "that the firmware is built with --emit-board-runner and calls NAME_board_serve"
        if self._heard:
            return BoardError(
                f"{self._url} sends {self._heard!r}, which is no answer of a board runner at {self._baud} baud",
                f"check --baud, the port, and {firmware}",
            )
        return BoardError(f"nothing answers on {self._url}", f"check the port, and {firmware}")

    def _answer(self, seconds: float) -> bytes:
        deadline, has_started = time.monotonic() + self._seconds, False
        while (frame := self._frame(deadline)) is not None:
            if len(frame) < 6 or struct.pack("<I", zlib.crc32(frame[:-4])) != frame[-4:]:
                if self._is_greeted:
                    raise _LostError("a byte was lost or damaged on its way from the board")
                continue  # a boot message, or the rest of an earlier session
            answer, is_ours = frame[0], frame[1] == self._number
            if answer < min(Answer):
                raise BoardError(f"{self._url} echoes what it is sent, so it is no board runner", "check the port")
            if self._is_greeted and answer in (Answer.BOOTED, Answer.NO_SESSION):
                raise BoardError(
                    f"the board was reset{' while the model ran' * has_started}",
                    "look for a watchdog (see --watchdog), a stack overflow, a fault handler or a dip in the power",
                )
            if answer == Answer.DAMAGED and not has_started:
                raise _LostError("a byte was lost or damaged on its way to the board")
            if is_ours and answer == Answer.REFUSED:
                raise BoardError("the board refused a request", "build its firmware anew")
            if is_ours and answer == Answer.STARTED:
                deadline, has_started = time.monotonic() + seconds, True
            if is_ours and answer == Answer.DONE:
                return frame[2:-4]
        if has_started:
            raise BoardError(
                f"the model did not finish on the board within {seconds:g} s",
                "look for a CPU fault or a stack overflow",
            )
        raise _LostError("the board did not answer in time, so it has stopped or bytes were lost")

    def _frame(self, deadline: float) -> bytes | None:
        """The next frame, or None if none begins in time. One that breaks off is returned as far as it came."""
        frame = b""
        while time.monotonic() < deadline + self._seconds * bool(frame):
            byte: bytes = self._port.read(1)
            self._heard = (self._heard + byte)[:_SHOWN_BYTES]
            if frame and byte in (_END, b""):
                break
            frame += byte * (byte != _END)
        for byte, escaped in reversed(_ESCAPED.items()):
            frame = frame.replace(escaped, byte)
        return frame or None
