"""Measures the C helpers that are too large to be inlined, and writes emx_cgen/codegen/c/sizes.json.

    python benchmarks/helper_sizes.py

The sizes are those of arm-none-eabi-gcc -O3 for a Cortex-M55, which builds every helper but the image codecs'
and those for RISC-V.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from emx_cgen.codegen import helpers
from emx_cgen.targets import find_target

FOLDER = Path(helpers.__file__).parent / "c"
LEFT_OUT = ("image_codecs.c", "images.c", "mcu_rvv.c", "threads.c", "vector_dots.c", "vector_math.c", "vectors.c")
INLINED_BYTES = 64  # a helper this small is counted at each call instead
PREAMBLE = "".join(f"#include <{name}.h>\n" for name in ("math", "stdbool", "stddef", "stdint", "stdio", "string"))


def main():
    known = helpers.definitions_in("\n".join(p.read_text() for p in FOLDER.glob("*.c") if p.name not in LEFT_OUT))
    defined = r"^(static|EMX_SHARED)\b.* {0}\(|^EMX_\w+\({0},"
    functions = [name for name, helper in known.items() if re.search(defined.format(name), helper.text, re.M)]
    code = f"void (*const kept[])(void) = {{{', '.join(f'(void (*)(void)){name}' for name in functions)}}};\n"
    generated = {"EMX_STRING_CAPACITY": "#define EMX_STRING_CAPACITY 64\n", "EMX_SEED": "uint64_t EMX_SEED;\n"}
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(folder, "helpers.c"), Path(folder, "helpers.o")
        own = {name: helpers.HelperCode(text) for name, text in generated.items()}
        source.write_text(PREAMBLE + helpers.Helpers(functions, own).source + code)
        flags = find_target("cortex-m55").flags
        subprocess.run(["arm-none-eabi-gcc", "-O3", *flags, "-c", source, "-o", built], check=True)
        listing = subprocess.check_output(["arm-none-eabi-nm", "-S", built], text=True)
    sizes = {name: int(size, 16) for size, name in re.findall(r" (\w+) t (\w+)$", listing, re.M) if name in functions}
    sizes = {name: size for name, size in sizes.items() if size > INLINED_BYTES}
    (FOLDER / "sizes.json").write_text(json.dumps(sizes, indent=2, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
