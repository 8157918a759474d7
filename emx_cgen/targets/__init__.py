"""What the generated code may assume of its machine."""

from emx_cgen.targets.cores import Caches
from emx_cgen.targets.presets import GENERIC, TARGET_NAMES, Feature, Target, find_target
from emx_cgen.targets.profiles import FP, INT, Profile, parse_profile

__all__ = [
    "FP",
    "GENERIC",
    "INT",
    "TARGET_NAMES",
    "Caches",
    "Feature",
    "Profile",
    "Target",
    "find_target",
    "parse_profile",
]
