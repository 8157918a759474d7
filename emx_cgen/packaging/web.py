"""`package --for web`: an ES module with types, which runs the model as WebAssembly in a browser or in Node."""

import json
from dataclasses import replace

from emx_cgen.compiler import Compilation
from emx_cgen.errors import OptionError, UnsupportedError
from emx_cgen.packaging import Kind
from emx_cgen.packaging.filling import filled, require_self_contained
from emx_cgen.runner.contract import STRING, Port, Slot
from emx_cgen.runner.library import build_library
from emx_cgen.runner.shim import EXPORTS, Shim
from emx_cgen.runner.toolchain import BuildOptions
from emx_cgen.targets import Feature

_LINKING = (
    "-nostartfiles",
    "-Wl,--no-entry,--strip-all" + "".join(f",--export={x}" for x in (*EXPORTS, "__heap_base")),
)


def _array_type(slot: Slot) -> str:
    """JavaScript has no narrow floats, so those cross as their bits."""
    if slot.type == STRING:
        return "Array"
    kind, bits = slot.stored[0], 8 * int(slot.stored[1:])
    if slot.type in ("float32", "float64"):
        return f"Float{bits}Array"
    return f"{'Big' * (bits == 64)}{'Int' if kind == 'i' else 'Uint'}{bits}Array"


def _fields(ports: list[Port], form: str) -> str:
    types = (_array_type(port.slots[0]) for port in ports)
    written = (form.format("string[]" if name == "Array" else name) for name in types)
    return "\n".join(f"  {json.dumps(port.name)}: {text};" for port, text in zip(ports, written))


def _files(compilation: Compilation) -> dict[str, str | bytes]:
    program, target = compilation.program, compilation.target
    if Feature.SIMD128 not in target.features:
        raise OptionError(f"a browser cannot run code for {target.name}", "drop --target")
    require_self_contained(program)
    if libraries := " ".join(program.link_flags):
        raise UnsupportedError(f"the model needs host libraries ({libraries})", "decode images before the model")
    shim = Shim(program)
    contract = shim.contract
    for port in (*contract.inputs, *contract.outputs):
        if port.is_optional or port.kind not in ("tensor", "rows"):
            raise UnsupportedError(
                f"{port.name!r} is a {port.type}, and the module takes and gives only tensors",
                "choose other outputs with --output, or export the model without it",
            )
    slots = (*contract.input_slots, *contract.output_slots)
    values = {
        "NAME": json.dumps(program.signature.name.lower().strip("_")),
        "RECORD": json.dumps(shim.record),
        "ARRAYS": ", ".join(dict.fromkeys(f"{slot.type}: {_array_type(slot)}" for slot in slots)),
        "WEIGHTS": 'new URL("./weights.bin", import.meta.url)' if shim.weights else "new Uint8Array(0)",
        "INPUTS": _fields(contract.inputs, "Input<{}>"),
        "OUTPUTS": _fields(contract.outputs, "Tensor<{}>"),
    }
    texts = {file: filled(f"web/{file}.txt", values) for file in ("package.json", "index.js", "index.d.ts")}
    return {**texts, **({"weights.bin": shim.weights} if shim.weights else {})}


def _built(compilation: Compilation, options: BuildOptions) -> dict[str, bytes]:
    program = compilation.program
    return {
        "model.wasm": build_library(program, Shim(program), compilation.target, replace(options, link=()), _LINKING)
    }


def _usage(compilation: Compilation, folder: str) -> str:
    path = json.dumps(f"{folder}/index.js" if folder.startswith(("/", "../")) else f"./{folder}/index.js")
    return f"In a page or in Node:\n  import {{ load }} from {path};\n  const outputs = (await load()).run(feeds);"


KIND = Kind(_files, _usage, {"target": "wasm32"}, _built)
