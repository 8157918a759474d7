"""What a build is told when the C compiler was not given the instructions that the code is tuned for."""

from __future__ import annotations

from emx_cgen.targets import Feature, Target

# A feature's name for the reader, and the macros that a compiler defines when it may use it.
_FEATURES = {
    Feature.AVX2: ("AVX2, FMA", ("__AVX2__", "__FMA__")),
    Feature.AVX512: ("AVX-512", ("__AVX512F__", "__AVX512BW__", "__AVX512VL__")),
    Feature.VNNI: ("VNNI", ("__AVX512VNNI__",)),
    Feature.NEON: ("NEON", ("__ARM_NEON",)),
    Feature.SIMD128: ("WebAssembly SIMD", ("__wasm_simd128__",)),
    Feature.DOTPROD: ("dot products", ("__ARM_FEATURE_DOTPROD",)),
}


def feature_note(target: Target, macro_prefix: str) -> str:
    """A note for code with vectors. It is a pragma, since #warning is not C99 and stops a build with -Werror."""
    needed = [about for feature, about in _FEATURES.items() if feature in target.features]
    if not needed or target.levels:
        return ""
    has_all = " \\\n    && ".join(" && ".join(f"defined({macro})" for macro in macros) for _, macros in needed)
    names = ", ".join(name for name, _ in needed)
    remedy = f"Build it with {' '.join(target.flags)}" if target.flags else "Build it for that machine"
    return (
        f"#if !defined({macro_prefix}_ALLOW_SLOW_BUILD) \\\n    && !({has_all})\n"
        f'#pragma message("warning: this model is tuned for {names}, and is many times " \\\n'
        f'    "slower without. {remedy}, or write it anew with another --target.")\n'
        "#endif\n\n"
    )
