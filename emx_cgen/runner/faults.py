"""Putting into words what an emulated board prints when its CPU faults."""

from __future__ import annotations

import re
import shutil
import subprocess
from pathlib import Path

from emx_cgen.runner.machines import Machine

# By bit of the configurable fault status register.
_CORTEX_M_CAUSES = {
    0: "a jump to memory that cannot be executed",
    1: "an access to protected memory",
    8: "a jump to an address with no memory",
    9: "an access to an address with no memory",
    12: "a stack overflow",
    16: "an undefined instruction or a trap",
    17: "a jump to an invalid address",
    19: "an instruction of a missing coprocessor",
    24: "an unaligned access",
}
# By value of mcause.
_RISCV_CAUSES = {
    1: "a jump to an address with no memory",
    2: "an undefined instruction",
    3: "a trap",
    4: "an unaligned read",
    5: "a read from an address with no memory",
    6: "an unaligned write",
    7: "a write to an address with no memory",
}


def describe_fault(machine: Machine, output: str, image: Path) -> str | None:
    registers = {name: int(value, 16) for name, value in re.findall(r"\b(pc|cfsr|mepc|mcause):\s+0x(\w{8})", output)}
    if registers.keys() >= {"pc", "cfsr"}:
        causes = (text for bit, text in _CORTEX_M_CAUSES.items() if registers["cfsr"] >> bit & 1)
        cause, address = next(causes, "a hard fault"), registers["pc"]
    elif registers.keys() >= {"mepc", "mcause"}:
        cause, address = _RISCV_CAUSES.get(registers["mcause"], f"exception {registers['mcause']}"), registers["mepc"]
    else:
        return "a fault inside the fault handler, as after a stack overflow" if "Lockup" in output else None
    return f"{cause}, in {_function_at(machine, address, image)}"


def _function_at(machine: Machine, address: int, image: Path) -> str:
    tool = machine.cross and shutil.which(f"{machine.cross.prefix}addr2line")
    if tool:
        command = [tool, "-f", "-e", str(image), hex(address)]
        name = subprocess.run(command, capture_output=True, text=True, check=False).stdout.partition("\n")[0]
        if name.strip("?"):
            return name
    return "code without a name"
