"""The inputs and outputs that `--state` pairs, as tensors that last from one call to the next."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from emx_cgen.errors import OptionError, UnsupportedError
from emx_cgen.frontend.axis_hints import (
    Courses,
    MisleadingNamesError,
    require_one_length,
    require_same_growth,
    require_true_sums,
)
from emx_cgen.frontend.dims import InputDims
from emx_cgen.frontend.merged_decoders import appending_nodes, stand_ins
from emx_cgen.frontend.state_pairs import kept_dims
from emx_cgen.frontend.untying import axes_by_name
from emx_cgen.ir import (
    INT32,
    Expr,
    Extent,
    Tensor,
    all_of,
    as_expr,
    as_extent,
    dtype_from_onnx,
    nest,
    require,
    require_equal,
    to_index,
)
from emx_cgen.ir.build import add_node, built_nodes, copied, define_extent, may_use_values, on_behalf_of
from emx_cgen.ir.dtypes import Array
from emx_cgen.ir.expr import Var
from emx_cgen.ir.extents import fixed_capacity
from emx_cgen.ir.graph import Check, Origin, Port, State, StateTensor
from emx_cgen.ir.statements import Status
from emx_cgen.ir.tensor import Storage, dense_tensor, format_shape

_OUTGROWN = "the state would outgrow its bound"


class StatePorts:
    """Call `read` for each input of the pairs, `write` for each output, and then `finish`."""

    def __init__(self, model: onnx.ModelProto, pairs: dict[str, str], dims: InputDims) -> None:
        self._pairs, self._dims = pairs, dims
        self._read: dict[str, tuple[Tensor, Tensor]] = {}  # the memory, and the part of it that is in use
        self._written: dict[str, Tensor] = {}
        self._stand_ins, self._appending = stand_ins(model, pairs), appending_nodes(model, pairs)
        self._passed_axes = {
            name: [axis for axis in axes if axis.rpartition(":")[0] not in pairs]
            for name, axes in axes_by_name(model).items()
        }
        self._joined: list[Extent] = []  # the lengths that Concat nodes give
        growing = [key for key in kept_dims(model, pairs) if not dims.is_pinned(key)]
        if unbounded := [key for key in growing if dims.bound(key) is None]:
            raise OptionError(
                f"the state has no bound for {', '.join(map(repr, unbounded))}",
                f"bound an axis that grows, as in "
                f"--input-dim {shlex.quote(f'{unbounded[0]}<=512')}, and pin any other with --input-dim NAME=N",
            )
        self._lengths = dense_tensor(INT32, (len(growing),), "lengths", Storage.KEPT)
        self._extents: list[Var] = []
        for position, key in enumerate(growing):
            with on_behalf_of(Origin(-1, "State", key)):
                extent = define_extent(to_index(self._lengths[position]), dims.bound(key), key)
            assert isinstance(extent, Var)
            self._extents.append(extent)
            dims.define(key, extent)

    def read(self, info: onnx.ValueInfoProto) -> Tensor:
        declared = info.type.tensor_type
        if not declared.HasField("shape"):
            raise OptionError(f"--state names {info.name!r}, but state must be a tensor of a declared rank", "drop it")
        shape = self._dims.shape(info.name, declared.shape)
        room = [n for n in map(fixed_capacity, shape) if n is not None]
        if len(room) < len(shape):
            raise OptionError(
                f"the state {info.name!r} has the shape {format_shape(shape)}, so its size is open",
                "pin or bound each of those dimensions with --input-dim",
            )
        memory = dense_tensor(dtype_from_onnx(declared.elem_type), room, info.name, Storage.KEPT)
        self._read[info.name] = memory, memory if memory.shape == shape else copied(memory, shape)
        return self._read[info.name][1]

    def note(self, node: onnx.NodeProto, parts: Sequence[Any]) -> None:
        """Hears of each node before it is built. A branch checks the bound first, so that it can append in place."""
        if node.op_type != "Concat" or not parts or not all(isinstance(part, Tensor) for part in parts):
            return
        first, axis = parts[0], next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
        is_shape = first.rank == 1 and first.dtype.is_integer and first.is_static
        if is_shape or not all(-part.rank <= axis < part.rank for part in parts):
            return
        self._joined.append(length := as_extent(sum(part.shape[axis] for part in parts)))
        if (before := first.shape[axis]) in self._extents and any(node is other for other in self._appending):
            count = len(built_nodes())
            require(as_expr(length) <= int(before.hi), _OUTGROWN, Status.CAPACITY_EXCEEDED)
            for check in built_nodes()[count:]:
                if isinstance(check, Check):
                    check.way_out = _way_out([before])

    def without_stand_ins(self, branch: onnx.GraphProto, results: list[Any]) -> list[Any]:
        kept = {position: name for name, (graph, position) in self._stand_ins.items() if graph is branch}
        return [self._read[kept[n]][1] if n in kept else value for n, value in enumerate(results)]

    def awaiting(self, output: str) -> list[str]:
        """The inputs that are still to get their next value from this output."""
        return [name for name, source in self._pairs.items() if source == output and name not in self._written]

    def write(self, name: str, port: Port) -> None:
        old = self._read[name][1]
        if port.layout is not None or port.tensors[0].dtype is not old.dtype or port.tensors[0].rank != old.rank:
            found = port.tensors[0] if port.layout is None else "no tensor"
            raise OptionError(
                f"--state feeds {name!r}, which is {old}, from {port.name!r}, which is {found}", "drop it"
            )
        self._written[name] = port.tensors[0]
        port.tensors[0].storage = Storage.SNAPSHOT

    def check_names(self) -> None:
        """Raises `MisleadingNamesError` if what has been built so far contradicts the name of an axis."""
        courses = Courses(built_nodes(), self._extents)
        next_extents: defaultdict[Extent, dict[str, Extent]] = defaultdict(dict)
        for name, new in self._written.items():
            for axis, (before, after) in enumerate(zip(self._read[name][1].shape, new.shape)):
                next_extents[before][f"{name}:{axis}"] = after
        for before, afters in next_extents.items():
            if isinstance(before, Var) and before in self._extents:
                require_same_growth(before.name, afters, courses)
                for added in {value - before for after in afters.values() for value in courses.of(after)}:
                    if isinstance(added, Var):
                        require_one_length(self._passed_axes.get(added.name, ()), added, before, built_nodes())
            elif isinstance(before, Var) and any(_grows(before, after) for after in afters.values()):
                # The state has the name of another input's axis, such as "sequence", and so the length of neither.
                others = [axis for axis in self._passed_axes.get(before.name, ()) if axis != before.name]
                if others:
                    raise MisleadingNamesError({axis: axis for axis in others})
        grown = [after for extent in self._extents for after in next_extents[extent].values()]
        require_true_sums(self._dims.sums, [*self._joined, *grown], courses)

    def finish(self, initial: dict[str, Array], warnings: list[str]) -> State:
        self.check_names()
        tensors = [StateTensor(*self._read[name], self._written[name]) for name in self._pairs]
        grown: dict[Var, Extent] = {}
        within_bounds: dict[Expr, None] = {}
        for tensor in tensors:
            for before, after in zip(tensor.old.shape, tensor.new.shape):
                if isinstance(before, Var) and before in self._extents:
                    grown[before] = require_equal(grown.get(before, after), after, f"the next extents of {before}")
                    within_bounds[as_expr(after) <= int(before.hi)] = None
                else:
                    _require_unchanged(tensor, before, after)
        for extent, after in grown.items():
            if after is extent:
                pin = shlex.quote(f"{extent.name}=N")
                raise OptionError(
                    f"the state's {extent.name!r} starts at 0 and never grows", f"pin it: --input-dim {pin}"
                )
        fits = as_expr(all_of(within_bounds))
        if fits.is_const and not fits.value:
            raise OptionError("the state outgrows its bound in the first call", "raise that with --input-dim")
        check = None if fits.is_const else Check(fits, Status.CAPACITY_EXCEEDED, _OUTGROWN)
        if check:
            check.way_out = _way_out(grown)
        if grown:
            with on_behalf_of(Origin(-1, "State", ", ".join(extent.name for extent in grown))), nest() as n:
                if check:
                    add_node(check)
                for position, extent in enumerate(self._extents):
                    n.store(self._lengths, position, grown[extent])
        return State(tensors, self._lengths, self._extents, check, self._starting_values(initial, warnings))

    def _starting_values(self, initial: dict[str, Array], warnings: list[str]) -> dict[Tensor, Array]:
        values: dict[Tensor, Array] = {}
        lengths: dict[Extent, tuple[int, str]] = {}
        for name, (memory, old) in self._read.items():
            value = initial.get(name)
            growing = [axis for axis, extent in enumerate(old.shape) if extent in self._extents]
            if growing and value is not None and not value.ndim:
                warnings.append(f"--initial-state for {name!r} has no effect, as that state starts empty; give a file")
                value = None
            padding = [(0, 0)] * old.rank
            for axis in growing:
                length, room = 0 if value is None else value.shape[axis], int(as_expr(memory.shape[axis]).value)
                known, other = lengths.setdefault(old.shape[axis], (length, name))
                if length != known:
                    raise OptionError(
                        f"the state {name!r} starts with {length} positions and {other!r} with {known}, but they "
                        "grow together",
                        "give --initial-state for both, with one length",
                    )
                if length > room:
                    raise OptionError(
                        f"--initial-state for {name!r} has {length} positions along axis {axis}, past the bound of "
                        f"{room}",
                        "shorten it, or raise the bound with --input-dim",
                    )
                padding[axis] = 0, room - length
            if value is not None and (any(value.tobytes()) or not may_use_values()):
                values[memory] = np.pad(value, padding) if growing else value
        if any(length for length, _ in lengths.values()):
            values[self._lengths] = np.array([lengths[extent][0] for extent in self._extents], np.int32)
        return values


def _way_out(extents: Iterable[Var]) -> str:
    return f"reset it, or raise the --input-dim bound of {', '.join(repr(extent.name) for extent in extents)}"


def _grows(before: Extent, after: Extent) -> bool:
    difference = as_expr(after - before)
    goes_on = isinstance(before, Expr) and before in as_expr(after).variables
    gains = goes_on and (before not in difference.variables or difference.lo >= 0)
    return difference != 0 and (difference.is_const or gains)


def _require_unchanged(tensor: StateTensor, before: Extent, after: Extent) -> None:
    if _grows(before, after):
        raise UnsupportedError(
            f"the state {tensor.memory.name!r} goes from {tensor.old} to {tensor.new}, but only a dimension that no "
            "other input has can grow",
            "if it is one, bound it with --input-dim 'NAME<=N' and do not pin it",
        )
    require_equal(before, after, f"the old and the new extent of the state {tensor.memory.name!r}")
