"""What outputs say: whether there is enough to compare, and for a classifier which class is on top."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from emx_cgen.comparing.ulp import is_float
from emx_cgen.verification.judgement import Results, tensors_of

_MOST_COUNTED = 4096  # elements of each tensor


class Variety:
    """Only the outputs that are `varying` count. The others cannot depend on the inputs' values."""

    def __init__(self, results: Results, varying: Container[str]) -> None:
        self.void: dict[str, str] = {}  # the outputs that hold no number, with what they are instead
        self.constant: set[str] = set()  # those that hold one value throughout
        self.dull: set[str] = set()  # both kinds, and those that are the same in every call
        self.numbers = 0  # how many different values the richest output holds
        self.names = [name for name in dict.fromkeys(name for values in results for name in values) if name in varying]
        for name in self.names:
            calls = [[x.ravel() for _, x in tensors_of(values[name])] for values in results if name in values]
            tensors = [x for call in calls for x in call]
            numbers = [x[~np.isnan(x)] if is_float(x.dtype) else x for x in tensors]
            first = next((x[0] for x in numbers if x.size), None)
            if first is None:
                self.void[name] = "all NaN" if any(x.size for x in tensors) else "empty"
            elif sum(x.size for x in tensors) > 1 and all((x == first).all() for x in numbers):
                self.constant.add(name)
            if (
                len(calls) > 1
                and len({tuple(x.tobytes() if x.dtype != object else str(x) for x in c) for c in calls}) == 1
            ):
                self.dull.add(name)
            some = {item for x in numbers for item in x[:: x.size // _MOST_COUNTED + 1].tolist()}
            self.numbers = max(self.numbers, len(some))
        self.dull |= self.void.keys() | self.constant


@dataclass(frozen=True)
class ClassAgreement:
    output: str
    agreeing: int
    rows: int


def top_class_agreement(got: Results, wanted: Results) -> ClassAgreement | None:
    """Measures the agreement for the first output that holds one row of scores for each sample.

    Classes that tie are all on top.
    """
    for name in wanted[0]:
        rows: list[bool] = []
        for results, expected in zip(got, wanted):
            for (_, x), (_, want) in zip(tensors_of(results[name]), tensors_of(expected.get(name))):
                classes = [n for n in want.shape[1:] or want.shape if n != 1]
                is_score = is_float(want.dtype) or want.dtype.name in ("int8", "uint8", "int16", "uint16")
                if is_score and x.shape == want.shape and len(classes) == 1 and want.size:
                    scores, chosen = want.reshape(-1, *classes), x.reshape(-1, *classes).argmax(axis=1)
                    rows += (scores[np.arange(len(scores)), chosen] == scores.max(axis=1)).tolist()
        if rows:
            return ClassAgreement(name, sum(rows), len(rows))
    return None
