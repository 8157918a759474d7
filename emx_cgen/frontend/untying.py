"""Axes that share a name are one dimension, unless the name is a placeholder such as "None" or the user parts them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import onnx

from emx_cgen.errors import CompileError, OptionError
from emx_cgen.frontend.dims import parse_setting
from emx_cgen.frontend.loading import Model
from emx_cgen.frontend.state_pairs import state_pairs
from emx_cgen.ir import INDEX, Expr, Extent, Op, Status, as_expr
from emx_cgen.ir.expr import Var
from emx_cgen.ir.graph import Check, Graph
from emx_cgen.ir.index import polynomial
from emx_cgen.options import Options
from emx_cgen.protos import dim_key, dim_name, fed_inputs, is_dynamic

_PLACEHOLDER = re.compile(
    r"none|null|nil|dyn|dynamic(_(dim|axis|axes|size))?|unk|unknown|undefined|any|var|variable|-1|[?*_ -]+"
)

Importing = Callable[[Model, Options], Graph]


def _open_axes(proto: onnx.ModelProto) -> Iterator[tuple[str, str, onnx.TensorShapeProto.Dimension]]:
    """Yields each open axis of an input: as INPUT:AXIS, as --input-dim knows it, and its declaration."""
    for info in fed_inputs(proto):
        declared = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
        for axis, dim in enumerate(declared.tensor_type.shape.dim):
            if is_dynamic(dim):
                yield f"{info.name}:{axis}", dim_key(info.name, axis, dim), dim


def axes_by_name(proto: onnx.ModelProto) -> dict[str, list[str]]:
    axes: defaultdict[str, list[str]] = defaultdict(list)
    for axis, name, dim in _open_axes(proto):
        if dim_name(dim):
            axes[name].append(axis)
    return dict(axes)


def untied(model: Model, options: Options) -> Model:
    """The model without the names that --untie-dim gives, so that each of those axes is known as INPUT:AXIS."""
    if not options.untie_dims:
        return model
    names = axes_by_name(model.proto)
    if unknown := [name for name in options.untie_dims if name not in names]:
        known = ", ".join(map(repr, names)) or "none"
        raise OptionError(f"--untie-dim names {unknown[0]!r}, but the model's named dimensions are: {known}")
    return _with_names(model, {axis: "" for name in options.untie_dims for axis in names[name]})


def _with_names(model: Model, names: Mapping[str, str]) -> Model:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for axis, _, dim in _open_axes(proto):
        if axis in names:
            dim.dim_param = names[axis]
    return replace(model, proto=proto)


def renamed(
    model: Model, options: Options, names: Mapping[str, str], bounds: Mapping[str, int] | None = None
) -> tuple[Model, Options]:
    """Gives some axes new names, and those the `bounds`. Each axis keeps its setting, and the strictest counts."""
    old = {axis: name for axis, name, _ in _open_axes(model.proto)}
    settings: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
    for name, bound in (bounds or {}).items():
        settings[name].append(("<=", bound))
    others = []
    for text in options.input_dims:
        key, relation, size = parse_setting(text)
        axes = [axis for axis, name in old.items() if key in (axis, name)]
        for name in dict.fromkeys(names.get(axis, old[axis]) for axis in axes):
            settings[name].append((relation, size))
        others += [] if axes else [text]
    for name, found in settings.items():
        pins = {size for relation, size in found if relation == "="}
        least = min(size for _, size in found)
        others += [f"{name}={size}" for size in sorted(pins)]
        others += [] if least in pins else [f"{name}<={least}"]
    return _with_names(model, names), replace(options, input_dims=tuple(others))


def with_placeholders_apart(model: Model, options: Options, run: Importing) -> tuple[Model, Options]:
    """Makes each axis with a placeholder's name a dimension of its own, unless an operator needs two of them equal.

    An import with all of them apart shows what the operators need. Axes that stay together keep the name.
    """
    shared = [axes for name, axes in axes_by_name(model.proto).items() if axes[1:] and is_placeholder(name)]
    if not shared or options.abi != "emx-cgen":  # the older interface has one parameter for each name
        return model, options
    groups = {axis: [axis] for axes in shared for axis in axes}
    old = {axis: name for axis, name, _ in _open_axes(model.proto)}
    pairs = state_pairs(model.proto, options)
    while True:
        whole = {axis for axes in shared for axis in axes if len(groups[axis]) == len(axes)}
        names = {axis: old[axis] if axis in whole else group[0] for axis, group in groups.items()}
        apart = renamed(model, options, names)
        if len(whole) == len(groups):
            return apart
        graph = _trial(*apart, run)
        if graph is None:  # a declared shape may need the name, as that of an --extern operator does
            return (model, options) if _trial(model, options, run) else apart
        joined = False
        for a, b in _needed_equal(graph, pairs):
            if a in groups and b in groups and old[a] == old[b] and groups[a] is not groups[b]:
                group = [axis for axis in groups if axis in (*groups[a], *groups[b])]
                groups.update(dict.fromkeys(group, group))
                joined = True
        if not joined:
            return apart


def is_placeholder(name: str) -> bool:
    return _PLACEHOLDER.fullmatch(name.lower()) is not None


def _trial(model: Model, options: Options, run: Importing) -> Graph | None:
    """An import of one call. It leaves the dimensions open if it can, as a pin would hide what must equal it."""
    for settings in dict.fromkeys([(), options.input_dims]):
        try:
            return run(model, replace(options, input_dims=settings, states=(), initial_states=()))
        except CompileError:
            continue
    return None


def _needed_equal(graph: Graph, pairs: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Pairs of dimensions that every call must have equal.

    Broadcasting needs no equality, except from an axis of the state that does not grow: no caller tells its size.
    """
    shapes = {port.name: port.tensors[-1].shape for port in (*graph.outputs, *graph.inputs) if port.tensors}
    steady = {
        before
        for name, output in pairs.items()
        for before, after in zip(shapes.get(name, ()), shapes.get(output, ()))
        if _is_one_of_the_dims(after)
    }
    checks = [node for node in graph.nodes if isinstance(node, Check) and node.status is Status.SHAPE_MISMATCH]
    pending = [(check.value, True) for check in checks]
    for test, is_needed in pending:
        if test.op in (Op.AND, Op.OR):
            pending += [(part, is_needed and test.op is Op.AND) for part in test.args]
        elif test.op is Op.EQUAL and not test.reads and test.args[0].dtype is INDEX:
            terms = {term: factor for term, factor in polynomial(test.args[0] - test.args[1]).items() if factor}
            dims = [term[0] for term in terms if len(term) == 1 and isinstance(term[0], Var)]
            if len(dims) == len(terms) == 2 and not sum(terms.values()) and (is_needed or steady.intersection(dims)):
                yield dims[0].name, dims[1].name


def _is_one_of_the_dims(extent: Extent) -> bool:
    value: Expr = as_expr(extent)
    value = value.definition if isinstance(value, Var) else value
    return isinstance(value, Var) or (value.op is Op.SELECT and all(map(_is_one_of_the_dims, value.args[1:])))
