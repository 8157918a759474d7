"""--watchdog: calls of a hook, so that only so many operations pass between two of them.

An operation is a multiply-add or another statement on one element. The hooks need no counter, so calls stay reentrant.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from emx_cgen.ir import statements as st
from emx_cgen.ir.dtypes import BOOL
from emx_cgen.ir.expr import walk
from emx_cgen.ir.extents import typical
from emx_cgen.ir.functions import Invoke
from emx_cgen.ir.rewrite import is_costly
from emx_cgen.ir.scalar import helper
from emx_cgen.ir.tensor import Address

HOOK = "EMX_WATCHDOG"
_COSTLY = 16  # the operations that a function such as exp counts for


class Pacer:
    """Paces one function, which does `macs` multiply-adds in a call."""

    def __init__(self, most: int, body: Sequence[st.Statement], macs: float = 0) -> None:
        self.longest_call = 0.0  # of a C helper, inside which no hook can go
        self._most, self._hook = most, st.Call(helper(HOOK, BOOL))
        self._shares = {id(call): macs / count for call, count in _calls(body, 1)}
        self.body = self._paced(body)

    def _cost(self, statement: st.Statement) -> float:
        match statement:
            case st.For(_, start, stop, step, body):
                return math.ceil(max((stop - start).hi, 0) / step) * max(sum(map(self._cost, body)), 1)
            case st.If(_, then, otherwise):
                return max(sum(map(self._cost, then)), sum(map(self._cost, otherwise)))
            case st.While() | Invoke():
                return math.inf
            case st.Call(call) if (lanes := max((arg.dtype.lanes for arg in call.args), default=1)) > 1:
                return lanes
            case st.Call(call, writes):
                reads_weights = any(isinstance(arg, Address) and arg.tensor.root.is_constant for arg in call.args)
                written = sum(typical(tensor.size) for tensor in writes)
                return self._shares[id(statement)] if reads_weights and self._shares[id(statement)] else written
            case st.Store(_, value) | st.Assign(_, value) | st.Declare(_, value):
                return value.dtype.lanes * (1 + _COSTLY * sum(map(is_costly, walk(value))))
        return 0

    def _paced(self, block: Sequence[st.Statement]) -> list[st.Statement]:
        """A hook comes before the first work of the result, and at most the limit follows the last hook."""
        result: list[st.Statement] = []
        since: float = self._most
        for statement in block:
            if (cost := self._cost(statement)) > self._most:
                result += self._divided(statement, cost)
                since = self._most
                continue
            if since + cost > self._most:
                result.append(self._hook)
                since = 0
            result.append(statement)
            since += cost
        return result

    def _divided(self, statement: st.Statement, cost: float) -> list[st.Statement]:
        match statement:
            case st.For(index, start, _, step, body) if (each := max(sum(map(self._cost, body)), 1)) <= self._most / 2:
                period = step * 2 ** int(math.log2(self._most / each))
                due = st.If(index % period < step, [self._hook])
                return [*[self._hook] * (start != 0), replace(statement, body=[due, *body], unroll=None)]
            case st.For():
                return [replace(statement, body=self._paced(statement.body), unroll=None)]
            case st.While():
                return [replace(statement, body=self._paced(statement.body))]
            case st.If():
                return [
                    replace(statement, then=self._paced(statement.then), otherwise=self._paced(statement.otherwise))
                ]
            case Invoke():
                return [statement]
        self.longest_call = max(self.longest_call, cost)
        return [self._hook, statement]


def _calls(block: Sequence[st.Statement], count: float) -> Iterator[tuple[st.Call, float]]:
    """Each call of a helper, and how often it runs."""
    for statement in block:
        if isinstance(statement, st.Call):
            yield statement, count
        trips = (
            math.ceil(typical(statement.stop - statement.start) / statement.step)
            if isinstance(statement, st.For)
            else 1
        )
        for inner in statement.blocks():
            yield from _calls(inner, count * max(trips, 1))
