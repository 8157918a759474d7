"""`--board`, against firmware under QEMU. A relay on loopback stands for the cable, and puts faults in."""

import json
import select
import socket
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from c_support import write_model
from firmware_support import codes, require_target, small_classifier
from retraining import retrained
from support import floats, parse_model

from emx_cgen.codegen.interface.board_runner import DELIMITER, Answer, Command
from emx_cgen.runner import serial_link

EXAMPLE = Path(__file__).parents[2] / "examples/firmware"
MAIN = """#include "board.h"
#include "model.h"
int model_board_read(void) { return board_read(); }
void model_board_write(uint8_t byte) { board_write(byte); }
uint32_t model_board_clock(void) { return board_cycles(); }
int main(void)
{
    static uint64_t memory[MODEL_BOARD_BYTES / 8u];
    for (;;) model_board_serve(memory);
}
"""
STREAM = """g (float[N, 4] x, int64[1] i, float[1, 4] h) => (y, found, float[1, 4] next) <int64[1] rows = {0}> {
    s = ReduceSum(x, rows) a = MatMul(h, w) b = Add(a, s) next = Tanh(b) y = Gather<axis = 1>(next, i)
    c = Relu(x) found = NonZero(c) }"""
STREAM_FLAGS = "--state=h=next", "--input-dim=N<=3"


def built(folder, model, *c_flags, **options):
    target = write_model(folder, model, target="cortex-m4", emit_board_runner=True, **options).target
    onnx.save(model, folder / "model.onnx")
    (folder / "main.c").write_text(MAIN)
    flags = [*target.flags, "-O2", "-Wall", "-Wextra", "-Werror", "-DMODEL_NO_STATIC_WORKSPACE", "-DMODEL_NO_LOAD"]
    flags += [f"-I{EXAMPLE}", "--specs=nano.specs", "-nostartfiles", "-T", EXAMPLE / "board.ld", *c_flags]
    sources = ["main.c", "model.c", "model_board.c", EXAMPLE / "board.c"]
    subprocess.run(["arm-none-eabi-gcc", *flags, *sources, "-lm", "-o", "firmware.elf"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    require_target("cortex-m4")
    folder = built(tmp_path_factory.mktemp("classifier"), small_classifier().model(), emit_selftest=True)
    np.savez(folder / "data.npz", x0=codes(3, 3, 12, 12))
    return folder


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    require_target("cortex-m4")
    model = parse_model(STREAM, weights={"w": floats(4, 4)})
    folder = built(tmp_path_factory.mktemp("stream"), model, state="h=next", input_dims="N<=3")
    np.savez(folder / "data.npz", x=floats(4, 2, 4), i=np.int64([[0], [3], [1], [2]]))
    return folder


@contextmanager
def relay(serve):
    """Calls `serve` with the one connection that comes, and gives the URL."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)

        def accept():
            with server.accept()[0] as host:
                host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                serve(host)

        (thread := threading.Thread(target=accept, daemon=True)).start()
        yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        thread.join(10)


@contextmanager
def board(folder, fault=lambda frame, line: frame):
    """`fault` gets each frame with its delimiters, and returns what is passed on, or None to pull the cable."""
    with socket.create_server(("127.0.0.1", 0)) as uart:
        command = [
            "qemu-system-arm",
            "-M",
            "mps2-an386",
            "-display",
            "none",
            "-monitor",
            "stdio",
            "-icount",
            "shift=0",
            "-serial",
            "null",
        ]
        command += ["-chardev", f"socket,id=link,fd={uart.fileno()},server=on,wait=off,nodelay=on"]
        command += ["-serial", "chardev:link", "-kernel", folder / "firmware.elf"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "bufsize": 0}
        with subprocess.Popen(command, pass_fds=[uart.fileno()], **pipes) as qemu:
            line = SimpleNamespace(monitor=qemu.stdin.write, kinds=[])

            def serve(host):
                with socket.create_connection(uart.getsockname()) as device:
                    device.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    other, pending = {host: device, device: host}, {host: b"", device: b""}
                    while data := (side := select.select([host, device], [], [])[0][0]).recv(4096):
                        *frames, pending[side] = (pending[side] + data).split(bytes([DELIMITER]))
                        for frame in filter(None, frames):
                            line.kinds.append(frame[0])
                            if (passed := fault(bytes([DELIMITER, *frame, DELIMITER]), line)) is None:
                                return
                            other[side].sendall(passed)

            try:
                with relay(serve) as url:
                    yield url
            finally:
                qemu.kill()


def at(kind, count, change):
    """A fault that hits one frame of that kind."""
    return lambda frame, line: change(frame, line) if frame[1] == kind and line.kinds.count(kind) == count else frame


@pytest.fixture
def on(cli):
    def run(url, folder, *flags, command="verify", model=None):
        data = [] if "--seed=0" in flags else ["--test-data-dir", folder / "data.npz"]
        arguments = [model or folder / "model.onnx", "--model-name=model", "--target=cortex-m4", *data, *flags]
        return cli(command, *arguments, "--board", url)

    return run


pytestmark = pytest.mark.emulator


def test_a_data_set_is_verified_and_each_layer_is_timed(classifier, on):
    with board(classifier) as url:
        result = on(url, classifier, "--json")
    assert result.status == 0 and json.loads(result.out).items() >= {"status": "ok", "samples": 3, "board": url}.items()
    with board(classifier) as url:
        figures = json.loads(on(url, classifier, "--json", command="bench").out)
    layers = [layer["cycles"] for layer in figures["layers"]]
    assert len(layers) >= 6 and sum(layers) == pytest.approx(figures["cycles"], rel=0.02)
    assert figures["cycles"] * 40 > figures["macs"] / 2, "a tick is 40 instructions, and one does two multiply-adds"


def test_a_board_that_computes_wrongly_fails(stream, on, tmp_path):
    built(tmp_path, onnx.load(stream / "model.onnx"), "-Dtanhf=sinf", state="h=next", input_dims="N<=3")
    with board(tmp_path) as url:
        result = on(url, stream, *STREAM_FLAGS)
    assert result.status == 1 and "FAIL" in result.out


def test_a_status_of_the_model_is_passed_on(stream, on, tmp_path):
    np.savez(tmp_path / "data.npz", x=floats(1, 2, 4), i=np.int64([[9]]))
    with board(stream) as url:
        result = on(url, tmp_path, *STREAM_FLAGS, model=stream / "model.onnx")
    assert result.status == 1 and "index in the data is out of range" in result.err


def test_another_build_and_other_weights_are_refused(stream, on, tmp_path):
    with board(stream) as url:
        result = on(url, stream, "--state=h=next", "--input-dim=N<=4")
    assert result.status == 1 and "the board runs another build" in result.err
    other = parse_model(STREAM, weights={"w": floats(4, 4, seed=1)})
    onnx.save(other, tmp_path / "other.onnx")
    with board(stream) as url:
        result = on(url, stream, *STREAM_FLAGS, model=tmp_path / "other.onnx")
    assert result.status == 1 and "other weights or damaged ones" in result.err
    built(tmp_path, retrained(other), state="h=next", input_dims="N<=3", updatable=True)
    with board(tmp_path) as url:
        result = on(url, stream, *STREAM_FLAGS, "--updatable")
    assert result.status == 1 and "the board has no weights" in result.err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda frame, _: frame, ""),
        (at(Command.WRITE, 5, lambda frame, _: frame[:16] + frame[17:]), "lost or damaged on its way to the board"),
        (at(Command.RUN, 2, lambda frame, _: frame[:-1]), "did not answer in time"),
        (at(Answer.DONE, 6, lambda frame, _: frame[:3] + b"\x55" + frame[3:]), "on its way from the board"),
        (at(Answer.STARTED, 2, lambda frame, _: frame[:2] + frame[3:]), "on its way from the board"),
    ],
    ids=["none", "request", "delimiter", "answer", "start"],
)
def test_a_stream_survives_a_lost_byte_and_takes_no_step_twice(fault, cause, stream, on):
    with board(stream, fault) as url:
        result = on(url, stream, *STREAM_FLAGS)
    assert result.status == 0 and "Steps: 4" in result.out, result.err
    assert cause in result.err and ("was repeated" in result.err) == bool(cause)


def reset(frame, line):
    line.monitor(b"system_reset\n")
    return b""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (at(Command.WRITE, 4, reset), "the board was reset"),
        (
            lambda frame, line: reset(frame, line) if line.kinds[-2:] == [Answer.STARTED, Answer.DONE] else frame,
            "reset while the model ran",
        ),
        (lambda frame, _: frame[:5] + frame[6:] if frame[1] == Command.READ else frame, "board, 4 times in a row"),
        (at(Command.RUN, 1, lambda frame, _: None), "went away"),
    ],
    ids=["reset", "reset-in-a-run", "noisy", "unplugged"],
)
def test_a_lasting_fault_is_named(fault, cause, stream, on):
    with board(stream, fault) as url:
        result = on(url, stream, *STREAM_FLAGS)
    assert result.status == 1 and cause in result.err and "OK" not in result.out


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(lambda _: b"", "nothing answers"), (lambda _: b"login: ", "sends b'login: "), (lambda data: data, "echoes")],
    ids=["silent", "console", "echo"],
)
def test_a_wrong_port_is_named(answer, cause, stream, on, monkeypatch, tmp_path):
    def serve(host):
        while data := host.recv(4096):
            host.sendall(answer(data))

    monkeypatch.setattr(serial_link, "ANSWER_SECONDS", 0.05)
    with relay(serve) as url:
        result = on(url, stream, *STREAM_FLAGS)
    assert result.status == 1 and cause in result.err
    assert "cannot open the port" in on(tmp_path / "no-such-port", stream, *STREAM_FLAGS).err
