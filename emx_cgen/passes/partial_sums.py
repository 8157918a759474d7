"""A product of integers stays in integers where its results move or are added up before they are quantised.

That is what ConvTranspose does. If they only move, the quantiser goes ahead of them, into the product's epilogue.
Otherwise the product stores its sums as they are, and the reader adds those up and scales them.
"""

from __future__ import annotations

from collections import defaultdict

from emx_cgen.ir.build import building, compute
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT32, INT32
from emx_cgen.ir.evaluate import constant_value
from emx_cgen.ir.expr import Expr, Reduce, Sum, as_expr, const, is_reduction, variable, walk
from emx_cgen.ir.graph import Graph, Map, Node, walk_nodes
from emx_cgen.ir.index import product
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.rewrite import loads_in, reads_only_constants, replace, tensors_in
from emx_cgen.ir.scalar import cast, clamp, guard, reduction
from emx_cgen.ir.tensor import Access, Tensor
from emx_cgen.targets import FP, Feature, Target


def keep_sums_whole(graph: Graph, target: Target, numerics: Numerics) -> None:
    if Feature.MCU not in target.features and target.admits(FP):
        return
    readers: defaultdict[Tensor, list[Node]] = defaultdict(list)
    for node in walk_nodes(graph.nodes):
        for tensor in node.reads():
            readers[tensor].append(node)
    for node in walk_nodes(graph.nodes):
        if not isinstance(node, Contraction) or not node.accumulator.is_integer or node.out.dtype is not FLOAT32:
            continue
        match readers[node.out]:
            case [Map() as reader] if reader.out.dtype.is_integer and not node.out.is_pinned:
                load, *others = (load for load in loads_in(reader.body) if load.tensor is node.out)
                with building(numerics):
                    if not others and not _quantize_first(node, reader, load):
                        _scale_last(node, reader, load)


def _retyped(node: Contraction, epilogue: Expr, load: Access) -> Expr:
    node.epilogue, node.out = epilogue, Tensor(epilogue.dtype, node.out.shape, node.out.name, order=node.out.order)
    return node.out[load.args]


def _is_read_outside(part: Expr, reader: Map, tensor: Tensor) -> bool:
    return tensor in tensors_in(replace(reader.body, {part: variable("part", part.dtype)}))


def _quantize_first(node: Contraction, reader: Map, load: Access) -> bool:
    """Valid where the codes depend on the place only through the load, and through constants for each channel."""
    channel, read_channel = node.axes[node.channel_axis], load.args[node.channel_axis]
    parts = (e for e in walk(reader.body) if e.dtype.is_integer and e.dtype.bits <= 16 and load in loads_in(e))
    if (codes := next(parts, None)) is None or codes.contains(Op.REDUCE) or _is_read_outside(codes, reader, node.out):
        return False
    moved: dict[Expr, Expr] = {load: node.epilogue}
    for table in (other for other in loads_in(codes) if other is not load and other.variables):
        found = [(i, extent) for i, extent in zip(table.args, table.tensor.shape) if not i.is_const]
        if not table.tensor.is_constant or len(found) != 1 or (read_channel - found[0][0]) % found[0][1] != 0:
            return False
        moved[table] = table.tensor[[i if i.is_const else channel % found[0][1] for i in table.args]]
    stand_ins = {old: variable("operand", old.dtype) for old in moved}
    rest = replace(codes, stand_ins)
    if not rest.variables.issubset(stand_ins.values()) or not reads_only_constants(rest):
        return False
    reader.body = replace(reader.body, {codes: _retyped(node, replace(codes, moved), load)})
    return True


def _scale_last(node: Contraction, reader: Map, load: Access) -> None:
    """Valid where the sums that are added have one scale, and their total fits 32 bits."""
    scaled, scale = node.epilogue, const(1.0)
    while scaled.op is Op.MUL:
        scaled, scale = scaled.args[0], scale * scaled.args[1]
    channel, read_channel = node.axes[node.channel_axis], load.args[node.channel_axis]
    if scaled is not cast(node.total, FLOAT32) or node.accumulator is not INT32:
        return
    if not (scale.variables <= {channel} and reads_only_constants(scale)):
        return
    outer = next((e for e in walk(reader.body) if isinstance(e, Reduce) and load in loads_in(e)), None)
    is_guarded = outer is not None and outer.term.op is Op.GUARD and outer.term.args[1:] == (load, const(0.0))
    if outer is not None and not (is_reduction(outer, Op.ADD) and (is_guarded or outer.term is load)):
        return
    reach = min(node.total.hi, as_expr(product(node.depth)).hi * 2 ** (node.x.dtype.bits + node.w.dtype.bits - 1))
    reach *= 1 if outer is None else as_expr(product(outer.extents)).hi
    whole, period = load if outer is None else outer, _period(scale, node, read_channel) if scale.variables else 1
    if reach >= 2**31 or period is None or _is_read_outside(whole, reader, node.out):
        return
    if outer is not None and not (read_channel % period).variables.isdisjoint(outer.axes):
        return
    total = _retyped(node, node.total, load)
    if outer is not None:
        total = reduction(Op.ADD, outer.loops, guard(outer.term.args[0], total, 0) if is_guarded else total)
    value = cast(clamp(total, -int(reach), int(reach)), FLOAT32)  # the bounds tell `fixed-point` how exact it can be
    scale = replace(scale, {channel: read_channel % period}) if scale.variables else scale
    reader.body = replace(reader.body, {whole: value * scale})


def _period(scale: Expr, node: Contraction, read_channel: Expr) -> int | None:
    """The channels after which the scales repeat, as they do for each tap of a transposed convolution."""
    channel = node.axes[node.channel_axis]
    scales = constant_value(compute([node.out.shape[node.channel_axis]], lambda i: replace(scale, {channel: i})))
    if scales is None or not isinstance(read_channel, Sum):
        return None
    periods = (step for step in sorted(map(abs, read_channel.coefficients)) if step > 1 and len(scales) % step == 0)
    return next((period for period in periods if (scales.reshape(-1, period) == scales[:period]).all()), None)
