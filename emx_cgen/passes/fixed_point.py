"""Quantised work without floating point: each `round_clamp` of integers becomes a multiplication and a shift.

That covers requantisation, sums and products of quantised tensors, pooling and softmax. A bound on the error is
carried along, and an expression whose bound is not well under one step stays as it was.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from emx_cgen.ir import rewrite
from emx_cgen.ir.build import constant, may_use_values
from emx_cgen.ir.contraction import Contraction
from emx_cgen.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64
from emx_cgen.ir.expr import Expr, Reduce, as_expr, const, is_reduction, walk
from emx_cgen.ir.graph import Graph, Map, Node, walk_nodes
from emx_cgen.ir.index import product
from emx_cgen.ir.lifting import to_index
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.operations import Op
from emx_cgen.ir.scalar import cast, clamp, guard, maximum, minimum, reduction, select
from emx_cgen.ir.scalar_table import apply_numpy, log2
from emx_cgen.ir.tensor import Load, Tensor
from emx_cgen.passes.affine import ONE, Affine, FixedPoint, NotAffineError, learned_number
from emx_cgen.passes.pruning import prune
from emx_cgen.passes.tables import Table, replace_float_work, tabulate, use_tables, without_zero_point
from emx_cgen.targets import FP, INT, Target
from emx_cgen.targets.presets import Feature

_MOST_ERROR = 0.125  # steps
_LARGEST_TREE = 2000  # a larger expression stays as it is
_INTERPOLATED_BITS = 18  # those of a value between the two axes of an interpolation
_FAR = 2**20  # stands for the infinity that the maximum of nothing is
_UNIT_BITS = 30  # the fraction bits of a softmax's exponentials and probabilities


def lower_quantized_work(graph: Graph, target: Target, numerics: Numerics) -> None:
    """Uses tables everywhere, and fixed point on microcontrollers, for the INT profile and under --reproducible."""
    if not target.admits(FP):
        _inline_floats(graph)
    elif Feature.MCU in target.features and target.admits(INT):
        _inline_interpolation(graph, 2 if Feature.FPU in target.features else 4)
    if target.admits(INT):
        use_tables(graph, numerics)
        wants_integers = numerics.reproducible or Feature.MCU in target.features or not target.admits(FP)
        if numerics.allows_rewrites and wants_integers:
            replace_float_work(graph, numerics, lambda node: _Converter(node).integer)


def _inline_floats(graph: Graph) -> None:
    """Where no float may be stored, each reader computes it anew, even if fusion found that too costly."""
    floats: dict[Tensor, Map] = {}

    def inlined(expr: Expr, reader: Node) -> Expr:
        loads = {
            load: floats[load.tensor]
            for load in rewrite.loads_in(expr)
            if isinstance(load, Load) and load.tensor in floats
        }
        result = rewrite.replace(expr, {load: producer.at(load.args) for load, producer in loads.items()})
        if result.tree_size > _LARGEST_TREE:
            return expr
        for producer in loads.values():
            reader.absorb(producer)
            reader.rely_on(producer.after)
        return result

    for node in walk_nodes(graph.nodes):
        if isinstance(node, Contraction):
            node.epilogue = inlined(node.epilogue, node)
        elif isinstance(node, Map) and not node.out.is_constant:
            node.body = inlined(node.body, node)
            if node.out.dtype.is_float and not node.out.is_pinned:
                floats[node.out] = node
    prune(graph)


def _inline_interpolation(graph: Graph, most_taps: int) -> None:
    """Resize works an axis at a time. Between quantised tensors both become one map, so that no float is stored."""
    nodes = list(walk_nodes(graph.nodes))
    readers = Counter(tensor for node in nodes for tensor in node.reads())
    firsts: dict[Tensor, Map] = {}
    for node in (node for node in graph.nodes if isinstance(node, Map) and not node.out.is_constant):
        for first in [firsts[tensor] for tensor in node.reads() if tensor in firsts and node.out.dtype.is_integer]:
            taps = {load: first.at(load.args) for load in rewrite.loads_in(node.body) if load.tensor is first.out}
            if 2 <= len(taps) <= most_taps and not node.body.contains(Op.REDUCE):
                node.body = rewrite.replace(node.body, taps)
                node.absorb(first)
                node.rely_on(first.after)
        is_linear = not any(map(rewrite.is_costly, walk(node.body))) and node.out.dtype is FLOAT32
        of_codes = all(x.is_constant or (x.dtype.is_integer and x.dtype.bits <= 16) for x in node.reads())
        if is_linear and of_codes and readers[node.out] == 1 and not node.out.is_pinned:
            firsts[node.out] = node
    prune(graph)


class _Converter:
    def __init__(self, node: Map | Contraction) -> None:
        self._fixed = FixedPoint(node)
        self._done: dict[Expr, Affine] = {}

    def integer(self, expr: Expr) -> Expr | None:
        if (table := tabulate(expr)) is not None:
            return table.lookup(expr.dtype)
        try:
            zero = self._fixed.number(expr.args[1]) if expr.op is Op.ADD else None
            rounding, zero = (expr, None) if zero is None or abs(zero) >= 2**16 else (expr.args[0], zero)
            if rounding.op is not Op.ROUND_CLAMP:
                return None
            value, *bounds = rounding.args
            # Bounds that are read from the weights follow a zero point, and become literals only together with it.
            lo, hi = (None if zero is None and not bound.is_const else self._fixed.number(bound) for bound in bounds)
            if lo is None or hi is None:
                return None
            result, error = self._fixed.rounded(self._affine(value), int(lo), int(hi), int(zero or 0))
        except NotAffineError:
            return None
        return result if error <= _MOST_ERROR else None

    def _affine(self, expr: Expr) -> Affine:
        if expr not in self._done:
            try:
                self._done[expr] = self._by_structure(expr)
            except NotAffineError:
                self._done[expr] = _by_table(tabulate(expr))
        return self._done[expr]

    def _unclipped(self, expr: Expr) -> Affine:
        value = self._affine(expr)
        return self._fixed.single(value) if value.is_clipped else value

    def _by_structure(self, expr: Expr) -> Affine:
        fixed, args = self._fixed, expr.args
        if fixed.is_known(expr):
            return Affine(offset=cast(expr, FLOAT64))
        if expr.dtype not in (FLOAT32, FLOAT64):
            raise NotAffineError
        if expr.op in (Op.MUL, Op.MAX, Op.MIN) and fixed.is_known(args[0]):
            args = args[::-1]
        match expr.op:
            case Op.CAST if args[0].dtype.is_float:
                return self._affine(args[0])
            case Op.CAST if INT32.holds(args[0].lo, args[0].hi):
                return Affine({cast(args[0], INT32): ONE})
            case Op.CAST if args[0].dtype is INT64 and (reach := max(-args[0].lo, args[0].hi)) < 2**62:
                shift = int(reach).bit_length() - 30
                return Affine({cast(args[0] >> shift, INT32): const(2.0**shift, FLOAT64)}, error=2.0**shift)
            case Op.ADD | Op.SUB:
                second = fixed.scaled(self._unclipped(args[1]), 1 if expr.op is Op.ADD else -1)
                return fixed.as_float(self._unclipped(args[0]).plus(second), expr.dtype)
            case Op.NEG:
                return fixed.scaled(self._affine(args[0]), -1)
            case Op.MUL | Op.DIV if fixed.is_known(args[1]):
                factor = cast(args[1], FLOAT64)
                value = self._affine(args[0])
                if len(value.terms) > 1 and _lie_across(factor, *value.terms.values()):
                    value = fixed.single(value, _INTERPOLATED_BITS)
                scaled = fixed.scaled(value, factor if expr.op is Op.MUL else ONE / factor)
                return fixed.as_float(scaled, expr.dtype)
            case Op.MUL:
                return fixed.as_float(self._product(*args), expr.dtype)
            case Op.DIV:
                return self._softmax(*args)
            case Op.MAX | Op.MIN if (bound := fixed.number(args[1])) is not None and not math.isnan(bound):
                value, pick = self._affine(args[0]), max if expr.op is Op.MAX else min
                return replace(value, lo=pick(value.lo, bound), hi=pick(value.hi, bound))
            case Op.SELECT if (slope := _slope_of(*args)) is not None and fixed.is_known(slope):
                return fixed.as_float(self._leaky(args[2], cast(slope, FLOAT64)), expr.dtype)
            case Op.SELECT | Op.GUARD:
                return self._choice(*args)
            case Op.REDUCE if is_reduction(expr, Op.ADD, Op.MAX, Op.MIN):
                return self._reduction(expr)
        raise NotAffineError

    def _product(self, left: Expr, right: Expr) -> Affine:
        a, b = (self._fixed.single(self._affine(factor), 15) for factor in (left, right))
        ((x, x_unit),), ((y, y_unit),) = a.terms.items(), b.terms.items()
        error = a.error * (self._fixed.magnitude(b) + b.error) + b.error * self._fixed.magnitude(a)
        return Affine({x * y: x_unit * y_unit}, error=error)

    def _leaky(self, x: Expr, slope: Expr) -> Affine:
        """PRelu has no jump, so an error in the sign of a value near 0 is as small as that value."""
        value = self._fixed.single(self._affine(x))
        ((atom, unit),) = value.terms.items()
        if self._fixed.values(unit).min() < 0:
            atom, unit = -atom, -unit
        error = value.error * max(self._fixed.largest(slope), 1)
        return Affine({maximum(atom, 0): unit}, error=error).plus(Affine({minimum(atom, 0): unit * slope}))

    def _choice(self, condition: Expr, then: Expr, otherwise: Expr) -> Affine:
        a, b = self._unclipped(then), self._unclipped(otherwise)
        terms = {guard(condition, atom, 0): weight for atom, weight in a.terms.items()}
        terms |= {guard(condition, 0, atom): weight for atom, weight in b.terms.items()}
        if a.offset is not b.offset:
            terms[select(condition, const(1, INT32), 0)] = a.offset - b.offset
        return Affine(terms, b.offset, max(a.error, b.error))

    def _reduction(self, expr: Reduce) -> Affine:
        function, count = expr.combiner, as_expr(product(expr.args[1:])).hi
        value = self._affine(expr.args[0])
        if len(value.terms) != 1 or value.offset != 0 or value.is_clipped:
            value = self._fixed.single(value, 16)
        ((atom, weight),) = value.terms.items()
        if function is Op.ADD and count * max(-atom.lo, atom.hi) < 2**31:
            return Affine({_reduced(expr, atom): weight}, error=value.error * count)
        if function is not Op.ADD and self._fixed.values(weight).min() > 0 and max(-atom.lo, atom.hi) < _FAR:
            return Affine({clamp(_reduced(expr, atom), -_FAR, _FAR): weight}, error=value.error)
        raise NotAffineError

    def _softmax(self, numerator: Expr, total: Expr) -> Affine:
        """exp(x - peak) / sum(exp(x - peak)). A table holds the exponential of each distance below the peak."""
        if not is_reduction(total, Op.ADD) or not _is_term_of(numerator, total):
            raise NotAffineError
        term = total.args[0]
        if term.op is not Op.EXP or term.args[0].op is not Op.SUB:
            raise NotAffineError
        element, peak = term.args[0].args
        if not is_reduction(peak, Op.MAX) or peak.args[1:] != total.args[1:]:
            raise NotAffineError
        if rewrite.replace(peak.args[0], dict(zip(peak.loops, total.loops))) is not element:
            raise NotAffineError
        (own, unit), (each, _), (other, _) = map(self._code, (numerator.args[0].args[0], element, peak.args[0]))
        distances = np.arange(int(each.hi - each.lo) + 1)
        powers = apply_numpy(Op.EXP, FLOAT64, -distances * unit)
        table = constant(np.rint(powers * 2**_UNIT_BITS), INT32, "exponentials")
        table.role = table.name
        highest = _reduced(peak, other)
        share, part = (cast(table[to_index(highest - code)], INT64) for code in (own, each))
        inverse = const(2 ** (2 * _UNIT_BITS), INT64) / maximum(_reduced(total, part), 2**_UNIT_BITS)
        probability = cast((share * inverse) >> _UNIT_BITS, INT32)
        error = (as_expr(product(total.args[1:])).hi + 3) * 2.0**-_UNIT_BITS
        return Affine({probability: const(2.0**-_UNIT_BITS, FLOAT64)}, error=error)

    def _code(self, expr: Expr) -> tuple[Expr, float]:
        """The 8-bit integer that the value grows with, and by how much for each step."""
        value = self._affine(expr)
        if (
            len(value.terms) == 1
            and self._fixed.number(value.offset) is not None
            and not value.is_clipped
            and not value.error
        ):
            ((atom, weight),) = value.terms.items()
            atom, step = atom if may_use_values() else without_zero_point(atom), self._fixed.number(weight)
            if step is not None and 0 < step < math.inf and atom.hi - atom.lo < 256:
                return atom, step
        raise NotAffineError


def _lie_across(factor: Expr, *weights: Expr) -> bool:
    """Whether they vary along different axes, so that their products would need tables over both."""
    return bool(factor.variables) and any(w.variables and w.variables.isdisjoint(factor.variables) for w in weights)


def _slope_of(condition: Expr, then: Expr, x: Expr) -> Expr | None:
    if (
        condition.op is not Op.LESS
        or condition.args != (x, const(0, x.dtype))
        or then.op is not Op.MUL
        or x not in then.args
    ):
        return None
    return then.args[then.args[0] is x]


def _reduced(like: Reduce, term: Expr) -> Expr:
    return reduction(like.combiner, like.loops, term)


def _is_term_of(value: Expr, total: Reduce) -> bool:
    """Whether `value` is the sum's term at some index that runs over the same extent."""
    if len(total.args) != 2:
        return False
    axes = (axis for axis in value.variables if axis.below is not None and total.args[1] == axis.below)
    return any(rewrite.replace(total.args[0], {total.axes[0]: axis}) is value for axis in axes)


def _by_table(table: Table | None) -> Affine:
    if table is None or not np.isfinite(values := table.values.astype(np.float64)).all():
        raise NotAffineError
    unit = 2.0 ** (math.ceil(log2(np.abs(values).max() or 1)) - 24)
    entry = clamp(Table(table.source, np.rint(values / unit)).lookup(INT32), -(2**24), 2**24)
    return Affine({entry: learned_number(unit)}, error=unit / 2)
