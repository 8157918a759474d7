"""The values that `--input-value` and `--initial-state` give to inputs."""

from __future__ import annotations

import contextlib
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from emx_cgen.errors import CompileError, OptionError
from emx_cgen.frontend.dims import parse_setting
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.quantized_ports import zero_codes
from emx_cgen.frontend.state_pairs import kept_dims, state_pairs
from emx_cgen.frontend.tensors import read_array
from emx_cgen.frontend.untying import is_placeholder
from emx_cgen.ir.dtypes import STRING, Array, DType, dtype_from_numpy, dtype_from_onnx
from emx_cgen.limits import MAX_STATIC_BYTES
from emx_cgen.options import Options
from emx_cgen.protos import dim_key, dim_name, fed_inputs, is_dynamic, listed

_WORDS = {"true": 1, "false": 0}

Setting = str | tuple[str, bytes]  # IN=VALUE, or a name with a serialised tensor


def with_input_values(model: Model, options: Options) -> Model:
    """The model with an initializer for each input that --input-value names."""
    if not options.input_values or model.has_input_values:
        return model
    infos, state = list(model.proto.graph.input), state_pairs(model.proto, options)
    pins = pinned_sizes(infos, options)
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for info, value in _given("--input-value", options.input_values, infos, "inputs"):
        about, shape = f"--input-value for {info.name!r}", _declared_shape(info, pins)
        if info.name in state:
            raise OptionError(f"{about}: that input is state, so it changes", "use --initial-state")
        if value.ndim:
            _require_shape(about, value, info, shape)
        elif open_axes := [extent for extent in shape if isinstance(extent, str)]:
            raise OptionError(
                f"{about}: one number does not tell the size of {open_axes[0]!r}",
                f"give a file, or pin it with --input-dim {shlex.quote(f'{open_axes[0]}=N')}",
            )
        elif math.prod(map(int, shape)) * value.itemsize > MAX_STATIC_BYTES:
            raise OptionError(f"{about}: a constant of {shape} is past the limit of {MAX_STATIC_BYTES:,} bytes")
        else:
            value = np.broadcast_to(value, [int(extent) for extent in shape])
        default = next((tensor for tensor in proto.graph.initializer if tensor.name == info.name), None)
        (default or proto.graph.initializer.add()).CopyFrom(numpy_helper.from_array(value, info.name))
    return replace(model, proto=proto, has_input_values=True)


def initial_state(model: Model, options: Options) -> dict[str, Array]:
    """The first value of each state that is given one, or whose real 0 is not the code 0.

    An array broadcasts to the state's shape. Along an axis that grows, it has the length that the stream starts with.
    """
    pairs, infos = state_pairs(model.proto, options), fed_inputs(model.proto)
    if options.initial_states and not pairs:
        raise OptionError("--initial-state is given, but nothing is state", "add --state IN=OUT")
    states, pins = [info for info in infos if info.name in pairs], pinned_sizes(infos, options)
    growing = set(kept_dims(model.proto, pairs)) - set(pins)
    initial: dict[str, Array] = {}
    for info, value in _given("--initial-state", options.initial_states, states, "state inputs"):
        about, shape = f"--initial-state for {info.name!r}", _declared_shape(info, pins)
        if value.dtype.hasobject:
            raise OptionError(f"{about}: a state of strings always starts empty", "drop it")
        if value.ndim:  # every row of an open batch starts alike
            _require_shape(about, value, info, [n if isinstance(n, int) or n in growing else 1 for n in shape])
        initial[info.name] = value
    for info in states:
        if info.name not in initial and growing.isdisjoint(shape := _declared_shape(info, pins)):
            codes = zero_codes(model, info, pairs[info.name], shape)
            if codes is None:
                raise OptionError(
                    f"the state {info.name!r} is quantised with several zero points, so it is unclear which codes "
                    f"mean 0",
                    f"give them with --initial-state {shlex.quote(f'{info.name}=VALUE')}",
                )
            has_codes = options.updatable and (dtype := dtype_from_onnx(info.type.tensor_type.elem_type)).is_integer
            if codes.any() or (has_codes and dtype.bits <= 16):
                initial[info.name] = codes
    return initial


def pinned_sizes(infos: Sequence[onnx.ValueInfoProto], options: Options) -> dict[str, int]:
    """The pinned sizes. The pin of one axis also goes for its name, unless that name ties no axes."""
    names = {f"{info.name}:{n}": dim_name(d) for info in infos for n, d in enumerate(info.type.tensor_type.shape.dim)}
    pins = {key: size for key, relation, size in map(parse_setting, options.input_dims) if relation == "="}
    ties = {axis: name for axis, name in names.items() if not is_placeholder(name) and name not in options.untie_dims}
    return {ties[key]: size for key, size in pins.items() if ties.get(key)} | pins


def _declared_shape(info: onnx.ValueInfoProto, pins: dict[str, int]) -> list[int | str]:
    """An open axis is given as its name."""
    shape: list[int | str] = []
    for axis, dim in enumerate(info.type.tensor_type.shape.dim):
        key = dim_key(info.name, axis, dim)
        shape.append(pins.get(f"{info.name}:{axis}", pins.get(key, key)) if is_dynamic(dim) else dim.dim_value)
    return shape


def _require_shape(about: str, value: Array, info: onnx.ValueInfoProto, shape: list[int | str]) -> None:
    fits = value.ndim == len(shape) and all(isinstance(b, str) or a == b for a, b in zip(value.shape, shape))
    if not fits and info.type.tensor_type.HasField("shape"):
        raise OptionError(f"{about} has the shape {list(value.shape)}", f"give one number, or the shape {shape}")


def _given(
    flag: str, settings: Sequence[Setting], infos: Sequence[onnx.ValueInfoProto], kind: str
) -> Iterator[tuple[onnx.ValueInfoProto, Array]]:
    """Yields each input that the settings name, with its value in its own type."""
    seen: set[str] = set()
    for setting in dict.fromkeys(settings):
        readings: list[tuple[str, str | bytes]] = [setting] if not isinstance(setting, str) else []
        if isinstance(setting, str):  # a name may hold "=" too
            readings = [(setting[: m.start()], setting[m.end() :].strip()) for m in re.finditer("=", setting)]
        matches = ((named, source) for name, source in readings if (named := _named(name, infos)))
        named, source = next(matches, ([], ""))
        if not named:
            raise OptionError(
                f"{flag} {setting if isinstance(setting, str) else setting[0]!r} names no input",
                f"write IN=VALUE. The {kind} are {listed(info.name for info in infos)}",
            )
        for info in named:
            if info.name in seen:
                raise OptionError(f"{flag} gives {info.name!r} two values", "drop one of them")
            seen.add(info.name)
            try:
                if not info.type.HasField("tensor_type"):
                    raise OptionError("that input is no tensor", "drop it")
                dtype = dtype_from_onnx(info.type.tensor_type.elem_type)
                value = _converted(_read(source, dtype), dtype)
            except CompileError as error:
                raise OptionError(f"{flag} for {info.name!r}: {error.cause}", error.stated_way_out) from error
            yield info, value


def _named(name: str, infos: Sequence[onnx.ValueInfoProto]) -> list[onnx.ValueInfoProto]:
    """A * stands for any text, as in --state."""
    pattern = re.compile(".*".join(map(re.escape, name.strip().split("*", 1))), re.DOTALL)
    return [info for info in infos if info.name == name] or [info for info in infos if pattern.fullmatch(info.name)]


def _read(source: str | bytes, dtype: DType) -> Array:
    if isinstance(source, bytes):
        return read_array(onnx.TensorProto.FromString(source), Model(onnx.ModelProto()))
    path = Path(source)
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        if path.suffix.lower() == ".pb":
            return read_array(onnx.TensorProto.FromString(path.read_bytes()), Model(onnx.ModelProto(), path.parent))
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}", "check the path") from error
    except (ValueError, EOFError, MemoryError, DecodeError, CompileError) as error:
        raise OptionError(f"{path} holds no tensor ({error})", "save it with numpy.save or onnx.save_tensor") from error
    if dtype is STRING:
        return np.array(source)
    for parse in (lambda text: _WORDS[text.lower()], int, float):
        with contextlib.suppress(KeyError, ValueError):
            number = np.array(parse(source))
            if not number.dtype.hasobject:
                return number
    raise OptionError(f"{source!r} is no number", "give one, or a .npy or .pb file")


def _converted(value: Array, dtype: DType) -> Array:
    """A float may be rounded. Any other change of a value is refused."""
    given = dtype_from_numpy(value.dtype if value.dtype.isnative else value.dtype.newbyteorder("="))
    if (given is STRING) != (dtype is STRING):
        raise OptionError(f"the value is of type {given}, but the input of {dtype}", "convert it")
    with np.errstate(all="ignore"):
        result = value.astype(dtype.numpy)
        if dtype is STRING:
            return result
        before, after = value.astype(float), result.astype(float)
    lost = np.isfinite(before) != np.isfinite(after) if dtype.is_float else before != after
    if lost.any():
        raise OptionError(f"the type {dtype} cannot hold {value[lost].flat[0]}", "give a value of that type")
    return result
