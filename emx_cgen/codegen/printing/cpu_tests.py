"""Tests that stop a build for the wrong CPU with a message, before the assembler meets instructions that it lacks."""

from __future__ import annotations

from collections.abc import Collection

from emx_cgen.targets import Feature, Target

# A helper that needs a unit has the unit's name in its own.
_UNITS = {
    Feature.DSP: ("Arm's DSP extension", "defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32)"),
    Feature.HELIUM: ("Helium, which -mfloat-abi=soft turns off", "defined(__ARM_FEATURE_MVE)"),
    Feature.RVV: ("RISC-V vectors", "defined(__riscv_vector)"),
}
_HELIUM_FLOATS = "Helium with floats, which -mfloat-abi=soft turns off", "(__ARM_FEATURE_MVE & 2) != 0"


def cpu_tests(helpers: Collection[str], target: Target) -> str:
    needs = []
    for unit, (about, holds) in _UNITS.items():
        names = [name for name in helpers if unit in target.features and unit in name.lower().split("_")]
        if unit is Feature.HELIUM and any("float" in name for name in names):
            about, holds = _HELIUM_FLOATS[0], f"{holds} && ({_HELIUM_FLOATS[1]})"
        needs += [(about, holds)] * bool(names)
    remedy = f"Build it with {' '.join(target.flags)}, or choose another --target."
    # Static analysers skip the system's headers, which CHAR_BIT tells.
    return "".join(
        f'#if defined(CHAR_BIT) && !({holds})\n#error "This model uses {about}."\n#error "{remedy}"\n#endif\n\n'
        for about, holds in needs
    )
