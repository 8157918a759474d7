"""A bound on the stack of a linked program for a microcontroller, from its frames and its call graph.

The C compiler states the frames of what it compiled. Those of library routines are read from their instructions.
"""

from __future__ import annotations

import bisect
import re
from dataclasses import dataclass, field

_FUNCTION = re.compile(r"([0-9a-f]+) <(.+)>:")
_INSTRUCTION = re.compile(r"\s*[0-9a-f]+:\t(\S+)\s*(.*)")
_CONDITION = r"(?:eq|ne|cs|cc|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?(?:\.[nw])?"
_CALL = re.compile(rf"(?:blx?{_CONDITION}|jalr?|call)")
_JUMP = re.compile(rf"(?:b{_CONDITION}|cbn?z|j|jr|tail|b(?:eq|ne|lt|ge|gt|le)[uz]?)")
_LEAVES = re.compile(r"(?:b|b\.[nw]|bx|j|jr|ret|tail) .*|(?:pop|ldm\w*)(?:\.w)? .*pc}|ldr(?:\.w)? pc,.*")
_PUSH = re.compile(rf"(?:v?push{_CONDITION} |v?stm(?:db|fd){_CONDITION} sp!, ){{(.*)}}.*")
_GROWTH = re.compile(r"sub\S* sp, (?:sp, )?#(\d+).*|.*\[sp, #-(\d+)\]!.*|addi? sp,sp,-(\d+).*")
_SHRINKAGE = re.compile(r"add\S* sp, ?(?:sp, ?)?#?\d+.*")
_RISCV_SAVE_BYTES = 64  # the most that __riscv_save_N adds to its caller's frame


@dataclass
class _Function:
    name: str
    start: int
    frame: int = 0  # the sum of all that it pushes, on whatever path
    moves_freely: bool = False  # it sets the stack pointer from a register
    is_opaque: bool = False  # it leaves for an address that is not known
    targets: list[tuple[int, bool]] = field(default_factory=list)  # each address, and whether it is called
    runs_on: bool = True  # its last instruction may be followed by the next function's first


def stack_bound(disassembly: str, stack_usage: str, entry: str, has_own_code: bool) -> int | None:
    """Bounds the stack from `objdump -d --no-show-raw-insn` and the files of -fstack-usage.

    Returns None if some frame or callee is not known. Generated C and the math library jump through a register only
    within a function. The user's own code may leave so.
    """
    functions = _functions(disassembly, has_own_code)
    starts = [function.start for function in functions]
    stated: dict[str, int] = {}
    for name, size in re.findall(r"([^:\n]+)\t(\d+)\t(?:static|dynamic,bounded)$", stack_usage, re.MULTILINE):
        stated[_stem(name)] = max(stated.get(_stem(name), 0), int(size))

    def depth(position: int, path: tuple[int, ...]) -> float:
        function, path = functions[position], (*path, position)
        if function.is_opaque or (function.moves_freely and _stem(function.name) not in stated):
            return float("inf")
        deepest = 0.0
        following = [(start, False) for start in starts[position + 1 : position + 2] if function.runs_on]
        for address, is_call in {*function.targets, *following}:
            target = bisect.bisect_right(starts, address) - 1
            if target not in path:
                deepest = max(deepest, depth(target, path))
            elif is_call and address == starts[target]:
                return float("inf")
        return max(function.frame, stated.get(_stem(function.name), 0)) + deepest

    bound = max((depth(n, ()) for n, function in enumerate(functions) if function.name == entry), default=float("inf"))
    return int(bound) if bound < float("inf") else None


def _stem(name: str) -> str:
    """The compiler numbers its clones of a function in the symbol table alone."""
    return re.sub(r"\.\d+", "", name)


def _functions(disassembly: str, has_own_code: bool) -> list[_Function]:
    functions: list[_Function] = []
    for line in disassembly.splitlines():
        if heading := _FUNCTION.fullmatch(line):
            functions.append(_Function(heading[2], int(heading[1], 16)))
        elif (
            functions and (instruction := _INSTRUCTION.fullmatch(line)) and not instruction[1].startswith((".", "nop"))
        ):
            _note(functions[-1], instruction[1], instruction[2], has_own_code)
    return functions


def _note(function: _Function, mnemonic: str, operands: str, has_own_code: bool) -> None:
    text, is_call = f"{mnemonic} {operands}", bool(_CALL.fullmatch(mnemonic))
    function.runs_on = not _LEAVES.fullmatch(text)
    target = re.search(r"([0-9a-f]+) <(.+)>", operands)
    if target and target[2].startswith(("__riscv_save_", "__riscv_restore_")):
        function.frame += _RISCV_SAVE_BYTES * is_call
    elif target and (is_call or _JUMP.fullmatch(mnemonic)):
        function.targets.append((int(target[1], 16), is_call))
    elif is_call or (has_own_code and mnemonic in ("bx", "jr") and operands not in ("lr", "ra")):
        function.is_opaque = True
    elif pushed := _PUSH.fullmatch(text):
        for kind, first, last in re.findall(r"([a-z]+)(\d*)(?:-[a-z](\d+))?", pushed[1]):
            function.frame += (8 if kind == "d" else 4) * (int(last) - int(first) + 1 if last else 1)
    elif growth := _GROWTH.fullmatch(text):
        function.frame += int(next(filter(None, growth.groups())))
    elif (
        operands.startswith("sp,") and not _SHRINKAGE.fullmatch(text) and not mnemonic.startswith(("stm", "ldm", "cmp"))
    ):
        function.moves_freely = True
