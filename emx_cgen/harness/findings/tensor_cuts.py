"""Smaller inputs and weights to try: fewer feeds, fixed axes, lower ranks, shorter extents and plainer values."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from emx_cgen.comparing.ulp import is_float
from emx_cgen.harness.findings.examples import Example
from emx_cgen.harness.findings.graph_cuts import add_weight, keep
from emx_cgen.protos import all_nodes, fed_inputs, is_dynamic

_Site = tuple[str, int]  # a tensor and one of its axes
_MOST_SITES_PAIRED = 8
_PER_SPATIAL_AXIS = ("kernel_shape", "strides", "dilations", "pads", "output_padding", "output_shape")


def tensors_of(example: Example) -> dict[str, Any]:
    """The weights and the inputs. Inputs stay as they are while there are several feeds."""
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in example.model.graph.initializer}
    fed = example.feeds[0] if len(example.feeds) == 1 else {}
    return weights | {name: value for name, value in fed.items() if isinstance(value, np.ndarray)}


def _with_tensors(example: Example, changed: Mapping[str, Any]) -> Example:
    copy = example.copy()
    for tensor in (tensor for tensor in copy.model.graph.initializer if tensor.name in changed):
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(changed[tensor.name]), tensor.name))
    for info in (info for info in copy.model.graph.input if info.name in changed):
        dims, shape = info.type.tensor_type.shape.dim, changed[info.name].shape
        is_open = [is_dynamic(dim) for dim in dims] if len(dims) == len(shape) else [False] * len(shape)
        names = [dim.dim_param or None for dim in dims]
        extents = [names[axis] if is_open[axis] else extent for axis, extent in enumerate(shape)]
        info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, extents))
    feeds = [{name: np.asarray(changed[name]) if name in changed else v for name, v in f.items()} for f in copy.feeds]
    return Example(copy.model, feeds)


def fewer_feeds(example: Example) -> Iterator[Example]:
    feeds = list(example.feeds)
    if len(feeds) > 1:
        yield from (Example(example.model, [feed]).copy() for feed in feeds)
        yield from (Example(example.model, feeds[:n] + feeds[n + 1 :]).copy() for n in range(len(feeds)))


def more_static(example: Example) -> Iterator[Example]:
    """Pins the dynamic axes, or makes a weight of an input other than the first."""
    if len(example.feeds) > 1:
        return
    feed, declared = example.feeds[0], fed_inputs(example.model)
    axes = [
        (info.name, axis)
        for info in declared
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
        if is_dynamic(dim)
    ]
    for chosen in [axes, *([site] for site in axes)]:
        copy = example.copy()
        types = {info.name: info.type.tensor_type for info in copy.model.graph.input}
        for name, axis in chosen:
            types[name].shape.dim[axis].dim_value = feed[name].shape[axis]
        yield copy
    for name in (info.name for info in declared[1:] if info.type.HasField("tensor_type")):
        copy = example.copy()
        keep(copy.model.graph.input, [info.name != name for info in copy.model.graph.input])
        add_weight(copy.model, name, feed[name])
        yield copy


def _cropped(tensors: Mapping[str, Any], sites: Sequence[_Site], old: int, new: int) -> dict[str, Any]:
    changed: dict[str, Any] = {}
    for name, axis in sites:
        tensor = changed.get(name, tensors[name])
        changed[name] = tensor[(slice(None),) * axis + (slice(tensor.shape[axis] // old * new),)]
    return changed


def shorter(example: Example) -> Iterator[Example]:
    """Axes of one extent may belong together, and a shape or an attribute such as `group` may repeat it."""
    tensors = tensors_of(example)
    extents = {(name, axis): n for name, tensor in tensors.items() for axis, n in enumerate(tensor.shape) if n > 1}
    for old in sorted(set(extents.values()), reverse=True):
        sites = [site for site, extent in extents.items() if extent == old]
        multiples = [site for site, extent in extents.items() if extent % old == 0]
        few = sites[:_MOST_SITES_PAIRED]
        subsets = [*itertools.combinations(few, 1), *itertools.combinations(few, 2)]
        subsets += [tuple(site for site in sites if site not in left) for left in subsets]
        for new in dict.fromkeys(n for n in (1, 2, 4, old // 2, old - 1) if 0 < n < old):
            for chosen in dict.fromkeys([tuple(sites), *filter(None, subsets)]):
                yield _with_tensors(example, _cropped(tensors, chosen, old, new))
            for group in (sites, multiples):
                yield _retold(example, tensors, _cropped(tensors, group, old, new), old, new)


def _retold(example: Example, tensors: Mapping[str, Any], changed: dict[str, Any], old: int, new: int) -> Example:
    for name, tensor in (dict(tensors) | changed).items():
        if tensor.dtype == np.int64 and tensor.ndim < 2:
            changed[name] = np.where(tensor == old, new, tensor)
    copy = _with_tensors(example, changed)
    for attribute in (a for node in all_nodes(copy.model.graph.node) for a in node.attribute):
        if attribute.name in ("group", "hidden_size", "num_groups") and attribute.i == old:
            attribute.i = new
        elif attribute.name in ("kernel_shape", "output_shape"):
            attribute.ints[:] = [new if extent == old else extent for extent in attribute.ints]
    return copy


def lower_ranks(example: Example) -> Iterator[Example]:
    """Takes an axis from all tensors of the highest rank, with its part of a window, or an axis of 1 from one."""
    tensors = tensors_of(example)
    rank = max((tensor.ndim for tensor in tensors.values()), default=0)
    for axis in range(rank):
        highest = {name: tensor for name, tensor in tensors.items() if tensor.ndim == rank and tensor.size}
        copy = _with_tensors(example, {name: np.take(t, [0], axis).squeeze(axis) for name, t in highest.items()})
        for attribute in (a for node in all_nodes(copy.model.graph.node) for a in node.attribute):
            if attribute.name in _PER_SPATIAL_AXIS and axis >= 2:
                keep(attribute.ints, [n % (rank - 2) != axis - 2 for n in range(len(attribute.ints))])
            elif attribute.name == "perm":
                attribute.ints[:] = [n - (n > axis) for n in attribute.ints if n != axis]
        yield copy
    for name, tensor in tensors.items():
        if is_float(tensor.dtype) and tensor.shape[:1] == (1,):
            yield _with_tensors(example, {name: tensor.squeeze(0)})


def _plain_forms(tensor: Any) -> list[Any]:
    """The plainest comes first. Small integer tensors are shapes and axes, whose values have a meaning."""
    if not is_float(tensor.dtype) and (tensor.dtype.kind not in "iu" or tensor.ndim < 2):
        return []
    counting = 1 + np.arange(tensor.size).reshape(tensor.shape) % 9
    rounded = [np.round(tensor.astype(np.float64), digits) for digits in (0, 1)] if is_float(tensor.dtype) else []
    return [np.asarray(form).astype(tensor.dtype) for form in (np.ones(tensor.shape), counting, *rounded)]


def intricacy(tensor: Any) -> int:
    forms = _plain_forms(tensor)
    return next((n for n, form in enumerate(forms) if form.tobytes() == tensor.tobytes()), len(forms))


def plainer_values(example: Example) -> Iterator[Example]:
    for name, tensor in tensors_of(example).items():
        yield from (_with_tensors(example, {name: form}) for form in _plain_forms(tensor)[: intricacy(tensor)])
