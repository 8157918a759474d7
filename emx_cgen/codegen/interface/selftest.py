"""NAME_selftest: a check of the weights, and a call whose outputs are known."""

from __future__ import annotations

from dataclasses import dataclass

from emx_cgen.codegen.interface.call_memory import CallMemory
from emx_cgen.codegen.interface.signature import Parameter, Signature
from emx_cgen.codegen.printing.statements import call_lines, comment_lines, function_text, indented, return_if
from emx_cgen.codegen.weights import Weights
from emx_cgen.ir.dtypes import BFLOAT16, FLOAT16
from emx_cgen.ir.extents import fixed_capacity
from emx_cgen.ir.tensor import Tensor

FLAG = "--emit-selftest"
ORDERED_BY_BITS = (FLOAT16, BFLOAT16)  # their bounds are the bits without the sign, negated for a negative number


@dataclass(frozen=True)
class Selftest:
    """Its constants go with the weights, so that under --updatable each file brings its own."""

    crc: Tensor
    patterns: dict[str, Tensor]  # by parameter: an input repeats these elements
    bounds: dict[str, Tensor]  # by parameter: the least and the most of evenly spaced elements of an output

    @property
    def tensors(self) -> list[Tensor]:
        return [self.crc, *self.patterns.values(), *self.bounds.values()]


def elements_of(parameter: Parameter) -> int:
    return fixed_capacity(parameter.capacity) or 0


def spacing(count: int, samples: int) -> int:
    return (count - 1) // max(samples - 1, 1) or 1


def call_count(signature: Signature) -> int:
    """A second step shows the state at work. One that grows may have no room for it."""
    return 2 if signature.state and not signature.state.getters else 1


def selftest_declarations(memory: CallMemory) -> list[str]:
    name, prefix = memory.signature.name, memory.signature.macro_prefix
    about = (
        f"Checks every weight, then runs stored inputs and checks the outputs. It gives {prefix}_OK, one of the two "
        f"above, or the model's status. The first uses {prefix}_SELFTEST_BYTES of static memory (define "
        f"{prefix}_NO_STATIC_SELFTEST to leave it out); the second uses as many of yours, at an address divisible by 8."
    )
    return [
        f"#define {prefix}_SELFTEST_BYTES {memory.size}u",
        f"#define {prefix}_DAMAGED_WEIGHTS (-1)",
        f"#define {prefix}_WRONG_OUTPUT (-2)",
        *comment_lines(about),
        f"int {name}_selftest(void);",
        f"int {name}_selftest_in(void *memory);",
    ]


def selftest_source(test: Selftest, memory: CallMemory, weights: Weights, is_random: bool) -> str:
    signature = memory.signature
    name, prefix = signature.name, signature.macro_prefix
    lines = ["unsigned char *const bytes = memory;"]
    lines += return_if(f"{name}_weights == NULL", f"{prefix}_WEIGHTS_NOT_LOADED") if weights.file_bytes else []
    lines += return_if(f"{name}_weights_crc() != {weights.pointer(test.crc)}[0]", f"{prefix}_DAMAGED_WEIGHTS")
    lines.append(f"(void)memset(memory, 0, {prefix}_SELFTEST_BYTES);")
    placed = list(zip(signature.parameters, memory.tensors))
    for parameter, offset in placed:
        if pattern := test.patterns.get(parameter.name):
            store = (
                f"(({parameter.c_type} *)(void *)&bytes[{offset}])[i] = {weights.pointer(pattern)}[i % {pattern.size}];"
            )
            lines += [f"for (ptrdiff_t i = 0; i < {elements_of(parameter)}; ++i) {{", *indented([store]), "}"]
    extents = [f"&extents[{n}]" for n in range(len(signature.extent_names))]
    arguments = memory.arguments([str(dim.capacity) for dim in signature.dims], extents)
    lines += [f"int extents[{len(extents)}];"] * bool(extents)
    lines += [f"{name}_reset(&bytes[{memory.state}]);"] * bool(signature.state)
    lines += [f"const uint64_t seed = {name}_seed;"] * is_random
    call = [*[f"{name}_seed = 0u;"] * is_random, *call_lines(f"status = {signature.function}", arguments, ";")]
    loop = f"for (int call = 0; (call < {call_count(signature)}) && (status == {prefix}_OK); ++call) {{"
    lines += [f"int status = {prefix}_OK;", loop, *indented(call), "}", *[f"{name}_seed = seed;"] * is_random]
    for parameter, offset in placed:
        if bounds := test.bounds.get(parameter.name):
            lines += _comparison(parameter, offset, bounds, weights.pointer(bounds), prefix)
    static = [f"static uint64_t memory[{prefix}_SELFTEST_BYTES / 8u];", f"return {name}_selftest_in(memory);"]
    return "\n".join(
        [
            function_text([f"int {name}_selftest_in(void *memory)"], indented([*lines, "return status;"])),
            f"#ifndef {prefix}_NO_STATIC_SELFTEST",
            function_text([f"int {name}_selftest(void)"], indented(static)) + "#endif\n",
        ]
    )


def _comparison(parameter: Parameter, offset: int, bounds: Tensor, pointer: str, prefix: str) -> list[str]:
    samples = bounds.shape[0]
    assert isinstance(samples, int)
    position = f"i * {spacing(elements_of(parameter), samples)}"
    body = [f"const {parameter.c_type} got = ((const {parameter.c_type} *)(void *)&bytes[{offset}])[{position}];"]
    value = "got"
    if parameter.tensor.dtype in ORDERED_BY_BITS:
        body.append("const int32_t rank = (got < 0x8000u) ? (int32_t)got : (0x8000 - (int32_t)got);")
        value = "rank"
    body.append(f"const bool is_right = ({value} >= {pointer}[2 * i]) && ({value} <= {pointer}[(2 * i) + 1]);")
    body.append(f"status = is_right ? {prefix}_OK : {prefix}_WRONG_OUTPUT;")
    return [f"for (ptrdiff_t i = 0; (i < {samples}) && (status == {prefix}_OK); ++i) {{", *indented(body), "}"]
