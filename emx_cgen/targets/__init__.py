"""What the generated code may assume of its machine."""

from emx_cgen.targets.presets import TARGET_NAMES, Target, find_target

__all__ = ["TARGET_NAMES", "Target", "find_target"]
