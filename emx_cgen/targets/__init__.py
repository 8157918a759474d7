"""What the generated code may assume of its machine."""

from emx_cgen.targets.presets import TARGET_NAMES, Feature, Target, find_target
from emx_cgen.targets.profiles import FP, INT, Profile, parse_profile

__all__ = ["FP", "INT", "TARGET_NAMES", "Feature", "Profile", "Target", "find_target", "parse_profile"]
