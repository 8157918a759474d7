"""Starts one firmware image three times under QEMU: as it left the factory, after a failed update, and updated.

The Makefile calls it:  python demo.py BUILD EMX_CGEN FLAG...
"""

import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

UPDATE_SLOT = 0x20000  # as in board.ld


@contextmanager
def board(title, firmware, update=None):
    """Shows the console until the firmware is ready, and gives the URL of the second serial port."""
    print(f"\n== {title}", flush=True)
    with socket.create_server(("127.0.0.1", 0)) as link:
        command = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-monitor", "none", "-semihosting"]
        command += ["-icount", "shift=5"]  # the clock then follows the instructions, and not this machine's load
        command += ["-chardev", f"socket,id=link,fd={link.fileno()},server=on,wait=off,nodelay=on"]
        command += ["-serial", "stdio", "-serial", "chardev:link", "-kernel", firmware]
        if update:
            command += ["-device", f"loader,addr={UPDATE_SLOT},force-raw=on,file={str(update).replace(',', ',,')}"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, pass_fds=[link.fileno()], **pipes) as qemu:
            try:
                for line in qemu.stdout:
                    print(f"board: {line}", end="", flush=True)
                    if line == "ready\n":
                        break
                else:
                    sys.exit("the firmware stopped")
                yield f"socket://127.0.0.1:{link.getsockname()[1]}"
            finally:
                qemu.kill()


def main():
    build, emx_cgen, flags = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    firmware, update, damaged = build / "firmware.elf", build / "update/shapes.bin", build / "damaged.bin"

    def run(command, model, url):
        print(f"$ emx-cgen {command} {model} --board {url} ...", flush=True)
        arguments = [command, build / model, "--board", url, "--test-data-dir", build / "test.npz", *flags]
        if status := subprocess.run([emx_cgen, *arguments]).returncode:
            sys.exit(status)

    with board("As it left the factory", firmware) as url:
        run("verify", "factory.onnx", url)
        run("bench", "factory.onnx", url)
        print("QEMU does not model cycles: its clock ticks 0.8 times for each instruction.")
    content = update.read_bytes()
    damaged.write_bytes(content[: len(content) // 2])
    with board("After an update that broke off halfway", firmware, damaged):
        pass
    with board("With the weights of the retrained model", firmware, update) as url:
        run("verify", "update.onnx", url)


if __name__ == "__main__":
    main()
