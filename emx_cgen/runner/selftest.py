"""What NAME_selftest expects. It comes from running the C itself, on the target's emulator if it has one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from emx_cgen.codegen.interface.call_memory import CallMemory
from emx_cgen.codegen.interface.selftest import FLAG, ORDERED_BY_BITS, Selftest, call_count, elements_of, spacing
from emx_cgen.codegen.interface.signature import Parameter
from emx_cgen.compiler import Compilation, compile_model
from emx_cgen.errors import MissingDependencyError, OptionError, StatusError
from emx_cgen.frontend.loading import Model
from emx_cgen.ir.build import constant
from emx_cgen.ir.dtypes import BOOL, INT32, STRING, UINT32, Array, DType
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.extents import fixed_capacity
from emx_cgen.ir.tensor import Tensor
from emx_cgen.options import Options
from emx_cgen.runner.executable import Executable
from emx_cgen.runner.toolchain import BuildOptions

_PATTERN = 61  # elements; a prime, so that the rows of an image differ
_SAMPLES = 32  # of each output
# Another C compiler or library may round otherwise. These are shares of an output's largest element.
_TOLERANCE, _SHORT_TOLERANCE = 2**-10, 2**-5
_ATTEMPTS = 4


def selftest_for(model: Model, options: Options, begin: Callable[[str], None] = lambda stage: None) -> Selftest | None:
    """None unless the options ask for one."""
    if not options.emit_selftest:
        return None
    if options.extern or options.truncate_weights_after is not None:
        raise OptionError(f"{FLAG} runs the C, which --extern and --truncate-weights-after leave incomplete")
    plain = replace(options, emit_board_runner=False, emit_testbench=False, testbench_file=None, print_ir=())
    compilation = compile_model(model, plain, begin)
    program, signature = compilation.program, compilation.program.signature
    CallMemory.of(signature, program.workspace_bytes, FLAG)
    if any(port.layout or port.tensors[0].dtype is STRING for port in signature.input_ports):
        raise OptionError(
            f"{FLAG} can make up only inputs that are tensors of numbers", "test this model with `verify`"
        )
    begin("running the self-test")
    try:
        executable = Executable(program, compilation.target, BuildOptions(options.cc))
    except MissingDependencyError as error:
        raise error.within(f"{FLAG} runs the C to learn its outputs") from error
    for attempt in range(_ATTEMPTS):
        with contextlib.suppress(StatusError):
            if test := _tried(compilation, executable, attempt):
                return test
    raise OptionError(
        f"{FLAG} found no inputs for which the model gives a finite tensor of a fixed shape",
        "pin the dimensions with --input-dim, or make an input a constant with --input-value",
    )


def _tried(compilation: Compilation, executable: Executable, attempt: int) -> Selftest | None:
    program, rng = compilation.program, np.random.default_rng(0)
    signature = program.signature
    dims = {dim: fixed_capacity(dim) or 0 for dim in signature.dims}
    patterns = {p.name: _pattern(p.tensor.dtype, min(elements_of(p), _PATTERN), attempt, rng) for p in signature.inputs}
    inputs = [np.resize(patterns[p.name], [evaluate_extent(n, dims) for n in p.tensor.shape]) for p in signature.inputs]
    outputs = executable.play([inputs] * call_count(signature))[-1]
    parameters, bounds = {parameter.tensor: parameter for parameter in signature.outputs}, {}
    for port, value in zip(signature.output_ports, outputs):
        parameter = parameters[port.tensors[0]]
        if not (port.layout or parameter.extent_names or parameter.tensor.dtype is STRING) and value.size:
            if value.size != elements_of(parameter) or not np.isfinite(value.astype(np.float64)).all():
                return None
            bounds[parameter.name] = _bounds(parameter, value.ravel(), bool(port.quantization and program.has_floats))
    stored = {
        p.name: constant(patterns[p.name], p.tensor.dtype, "selftest") for p in signature.inputs if elements_of(p)
    }
    return Selftest(constant([program.weights_crc], UINT32, "selftest"), stored, bounds) if bounds else None


def _pattern(dtype: DType, count: int, attempt: int, rng: np.random.Generator) -> Array:
    """Later attempts are tamer, as an input may be an index, a length or the operand of a logarithm."""
    values: Any = np.full(count, _ATTEMPTS - 1 - attempt)
    if attempt < 2 and dtype.is_float:
        values = rng.uniform(attempt - 1, 1, count)
    elif attempt < 2:
        least, most = dtype.limits if dtype.bits <= 16 and dtype is not BOOL and not attempt else (0, 1)
        values = rng.integers(int(least), int(most) + 1, count)
    return np.asarray(values).astype(dtype.numpy)


def _bounds(parameter: Parameter, values: Array, may_be_a_step_off: bool) -> Tensor:
    dtype, count = parameter.tensor.dtype, min(values.size, _SAMPLES)
    samples = values[:: spacing(values.size, count)][:count]
    if dtype in ORDERED_BY_BITS or (dtype.is_float and dtype.wide is dtype):
        tolerance = _SHORT_TOLERANCE if dtype in ORDERED_BY_BITS else _TOLERANCE
        margin = tolerance * np.abs(values.astype(np.float64)).max()
        bounds = (samples.astype(np.float64)[:, None] + [-margin, margin]).astype(dtype.numpy)
        if dtype in ORDERED_BY_BITS:
            bits = bounds.view(np.uint16).astype(np.int32)
            return constant(np.where(bits < 0x8000, bits, 0x8000 - bits), INT32, "selftest")
        return constant(bounds, dtype, "selftest")
    if may_be_a_step_off:
        return constant(np.clip(samples.astype(np.int32)[:, None] + [-1, 1], *dtype.limits), dtype, "selftest")
    return constant(np.stack([samples, samples], 1), dtype, "selftest")
