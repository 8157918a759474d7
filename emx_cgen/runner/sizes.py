"""A model's size on a microcontroller, as the linker sees it."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass

from emx_cgen.codegen.program import Program
from emx_cgen.errors import OptionError
from emx_cgen.files import write_folder
from emx_cgen.runner.linking import linked_arguments
from emx_cgen.runner.machines import find_tool
from emx_cgen.runner.stack import stack_bound
from emx_cgen.runner.toolchain import BuildOptions, board_file, find_toolchain
from emx_cgen.targets import Target
from emx_cgen.temporary import TemporaryFolder


@dataclass(frozen=True)
class LinkedSizes:
    code_bytes: int
    constant_bytes: int
    data_bytes: int
    bss_bytes: int
    symbols: tuple[str, ...]
    stack_bytes: int | None  # a bound on one call; None where the call graph does not give one

    @property
    def flash_bytes(self) -> int:
        return self.code_bytes + self.constant_bytes + self.data_bytes


def linked_sizes(program: Program, target: Target, options: BuildOptions) -> LinkedSizes:
    """Returns the sizes of NAME, its static workspace, and all that it calls."""
    if not target.bare_metal:
        raise OptionError(f"sizes are measured for microcontrollers, not for {target.name}", "choose one with --target")
    toolchain = find_toolchain(target, options.for_measuring())
    cross, signature = toolchain.machine.cross, program.signature
    assert cross
    toolchain.machine.require_room(program)
    sources = [text for name, text in program.files.items() if name.endswith(".c")]
    files = {f"part{position}.c": text for position, text in enumerate(sources)}
    with TemporaryFolder() as folder:
        write_folder(folder, {**files, "sizes.ld": board_file("sizes.ld")})
        entry = signature.function if signature.state or program.workspace_bytes is None else signature.name
        flags = [
            "-nostartfiles",
            "-T",
            "sizes.ld",
            "-ffunction-sections",
            "-fstack-usage",
            f"-Wl,--gc-sections,-e,{entry}",
        ]
        inputs = [*files, *linked_arguments(program, options.link, folder), "-lm"]
        toolchain.invoke(folder, [*flags, f"-D{signature.macro_prefix}_NO_LOAD", *inputs], "model.elf")

        def listing(tool: str, *flags: str) -> str:
            command = [find_tool(cross.prefix + tool, cross.package), *flags, "model.elf"]
            return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout

        sections = {section: int(size) for section, size in re.findall(r"^\.(\w+) +(\d+)", listing("size", "-A"), re.M)}
        symbols = tuple(line.split()[0] for line in listing("nm", "-P").splitlines())
        usage = "".join(path.read_text(errors="replace") for path in folder.glob("*.su"))
        stack = stack_bound(listing("objdump", "-d", "--no-show-raw-insn"), usage, entry, bool(options.link))
    code, constants, data, bss = (sections.get(section, 0) for section in ("code", "constants", "data", "bss"))
    return LinkedSizes(code, constants, data, bss, symbols, stack)
