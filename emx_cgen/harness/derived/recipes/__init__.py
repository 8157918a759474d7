"""Seeds of our own: for the operators, attributes, edges and sizes that the official cases leave out."""

import functools

from emx_cgen.harness.derived.recipes import containers, conversions, elementwise, layers, ml, movement, reductions
from emx_cgen.harness.derived.seeds import Seed
from emx_cgen.harness.suites.cells import live_schemas


@functools.cache
def _recipes() -> dict[str, list[Seed]]:
    recipes: dict[str, list[Seed]] = {}
    for module in (elementwise, reductions, movement, containers, conversions, layers, ml):
        for seed in module.seeds():
            recipes.setdefault(seed.operator, []).append(seed)
    return recipes


def recipes_for(operator: str) -> list[Seed]:
    """Less those that need a version or an attribute which the installed onnx lacks."""
    versions = {schema.since_version for schema in live_schemas()[operator]}
    seeds = [seed for seed in _recipes().get(operator, []) if not seed.version or seed.version in versions]
    return [seed for seed in seeds if seed.attributes.keys() <= seed.schema.attributes.keys()]
