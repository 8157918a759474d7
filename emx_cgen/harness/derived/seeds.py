"""A seed is one node with its inputs, from which cases in other types, versions and forms grow."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx.defs import OpSchema

from emx_cgen.comparing.compare import Tolerance
from emx_cgen.harness.derived.elements import Array, random_state
from emx_cgen.harness.suites.cells import live_schemas

# What a seed is for, which decides the cells that get it; see selection.py.
PLAIN, ATTRIBUTES, EDGES, SIZES = "plain", "attributes", "edges", "sizes"


@dataclass(frozen=True)
class Maybe:
    """An input of an optional type."""

    value: Any


@dataclass(frozen=True)
class Official:
    """The case that a seed was taken from."""

    name: str
    inputs: tuple[Any, ...]
    attributes: Mapping[str, Any]
    outputs: list[Any]
    tolerance: Tolerance


@dataclass(frozen=True, eq=False)
class Seed:
    operator: str
    role: str
    inputs: tuple[Any, ...]  # arrays, lists of arrays, dicts, Maybe; None for an input that is left out
    attributes: Mapping[str, Any] = field(default_factory=dict)
    outputs: str = "y"  # a letter for each output: y is wanted, - is left out, ? is of an optional type
    version: int = 0  # the opset that it is written for; 0 for the newest
    versions: Collection[int] = ()  # the only versions that it holds for; all that can say the same, if empty
    types: Collection[str] = ()  # the only data types that it holds for
    formula: Callable[..., Any] | None = None  # the specification in numpy: takes the inputs, gives the outputs
    signed_zeros: bool = False  # whether the specification tells -0 from 0 in its result
    steps_off: int = 0  # how far an 8-bit result may be off, where many sums are rounded to it
    official: Official | None = None
    label: str = ""  # what it tests, where its attributes and shapes do not tell

    def but(self, **changes: Any) -> "Seed":
        return replace(self, **changes)

    def at(self, *versions: int) -> "Seed":
        """Written for the last of these versions, and used for no others."""
        return replace(self, version=versions[-1], versions=versions)

    def testing(self, label: str) -> "Seed":
        return replace(self, label=label)

    def giving(self, *outputs: Any) -> "Seed":
        """Returns the seed with results that were worked out from the specification."""
        return replace(self, formula=lambda *inputs: outputs)

    @property
    def schema(self) -> OpSchema:
        schemas = live_schemas()[self.operator]
        return [schema for schema in schemas if schema.since_version <= (self.version or 10**6)][-1]

    @property
    def name(self) -> str:
        return self.operator.rpartition(".")[2]

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None


def parameter_at(parameters: Sequence[OpSchema.FormalParameter], position: int) -> OpSchema.FormalParameter:
    return parameters[min(position, len(parameters) - 1)]  # only the last can be variadic


def map_tensors(function: Callable[[Array], Array], value: Any) -> Any:
    if isinstance(value, Maybe):
        return Maybe(map_tensors(function, value.value))
    if isinstance(value, list):
        return [map_tensors(function, item) for item in value]
    return function(value) if isinstance(value, np.ndarray) else value


def tensors_in(value: Any) -> list[Array]:
    if isinstance(value, Maybe):
        return tensors_in(value.value)
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [np.asarray(value)] if isinstance(value, np.ndarray | np.generic) else []


def reals(shape: tuple[int, ...], key: object = 0) -> Array:
    """Draws numbers of either sign, and none so small that a sum could lose it unnoticed.

    The store draws large inputs again from this, so it must give the same bits everywhere. numpy's `uniform` does
    not, since its product and sum are fused on some CPUs.
    """
    random = random_state(shape, key)
    return np.asarray((0.5 + 1.5 * random.random_sample(shape)) * random.choice([-1, 1], shape))


def between(low: float, high: float, *shape: int) -> Array:
    return np.asarray(random_state(low, high, shape).uniform(low, high, shape))


def whole(name: str, low: int, high: int, *shape: int) -> Array:
    """Integers of this type, from `low` to `high`."""
    return np.asarray(random_state(name, low, high, shape).randint(low, high + 1, shape, np.int64)).astype(name)


def f64(values: Any) -> Array:
    return np.array(values, np.float64)


def f32(values: Any) -> Array:
    return np.array(values, np.float32)


def i32(values: Any) -> Array:
    return np.array(values, np.int32)


def text(values: Any) -> Array:
    return np.array(values, object)


def operand(given: Any, key: object) -> Any:
    """The shorthand of the recipes. A tuple is the shape of random data, and a list of tuples a sequence of such.
    Python's floats are data too, in float64, which stands for every type. Python's integers are int64."""
    if isinstance(given, tuple):
        return reals(given, key)
    if isinstance(given, Maybe):
        return Maybe(operand(given.value, key))
    if isinstance(given, list) and all(isinstance(item, tuple | np.ndarray) for item in given):
        return [operand(item, (key, index)) for index, item in enumerate(given)]
    return given if given is None or isinstance(given, dict) else np.asarray(given)


def _seed(role: str, operator: str, /, *inputs: Any, **attributes: Any) -> Seed:
    return Seed(operator, role, tuple(operand(given, index) for index, given in enumerate(inputs)), attributes)


plain = functools.partial(_seed, PLAIN)
variant = functools.partial(_seed, ATTRIBUTES)
edge = functools.partial(_seed, EDGES)
large = functools.partial(_seed, SIZES)
