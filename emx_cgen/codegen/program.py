"""Assembling a model's files."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from emx_cgen.codegen.code_size import function_bytes, program_bytes
from emx_cgen.codegen.interface.entry_points import EntryPoints, buffers_used, workspace_bytes
from emx_cgen.codegen.interface.header import header_source
from emx_cgen.codegen.interface.loader import loader_source
from emx_cgen.codegen.interface.older_abi import OlderAbi
from emx_cgen.codegen.interface.signature import Signature, describe_signature
from emx_cgen.codegen.interface.testbench import testbench_source
from emx_cgen.codegen.lowering.extent_code import ExtentCode
from emx_cgen.codegen.lowering.layers import Layers
from emx_cgen.codegen.lowering.sequencing import run_statements
from emx_cgen.codegen.lowering.small_ints import fits_small_ints
from emx_cgen.codegen.printing.assumptions import assumption_tests
from emx_cgen.codegen.printing.feature_note import feature_note
from emx_cgen.codegen.printing.float_rules import ieee_guards
from emx_cgen.codegen.printing.library import helpers_in, link_flags, needed_helpers, suit_small_ints
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.printing.own_functions import own_function_bytes, own_functions_in
from emx_cgen.codegen.printing.statements import comment_lines
from emx_cgen.codegen.printing.vetting import refuse_unvetted
from emx_cgen.codegen.printing.workarounds import workarounds_for
from emx_cgen.codegen.printing.wrapping import wrapped
from emx_cgen.codegen.provenance import flags_of
from emx_cgen.codegen.storage.weights import Weights
from emx_cgen.codegen.storage.workspace import MemoryPlan, plan_memory
from emx_cgen.errors import OptionError
from emx_cgen.files import encoded
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.graph import Graph, Node
from emx_cgen.ir.tensor import Storage
from emx_cgen.limits import SMALL_INT_LIMIT
from emx_cgen.options import Options
from emx_cgen.targets import Target
from emx_cgen.version import VERSION

DATA_FILE_MARK = "/* The constants of a model, written by emx-cgen. Build this with its other C file. */\n"
_LAYER_HOOKS = ("EMX_BEFORE_LAYER", "EMX_AFTER_LAYER")


@dataclass(frozen=True)
class Program:
    files: dict[str, str | bytes]  # by file name; the main C file comes first
    signature: Signature
    plan: MemoryPlan
    weights: Weights
    workspace_bytes: int | None  # None if an unbounded dim decides it
    link_flags: tuple[str, ...]
    code: str  # the helpers and functions of the main C file, without its weights
    code_bytes: int  # an estimate of their machine code
    header: str
    scalar_reasons: dict[Node, str] = field(default_factory=dict)  # why each layer without vectors has none
    model_sha256: str = ""
    banner: str = ""  # the comment that opens each file

    def without_banner(self, text: str) -> str:
        """A file's text for the build cache, where models that give the same code share an entry. Lines keep their
        numbers, which a build holds in order to place a status."""
        return text.replace(self.banner, "\n" * self.banner.count("\n"), 1)

    @property
    def checksum(self) -> str:
        """The SHA-256 of the main C file."""
        digest = hashlib.sha256()
        for piece in encoded(next(iter(self.files.values()))):
            digest.update(piece)
        return digest.hexdigest()


def emit_program(graph: Graph, target: Target, options: Options, model_sha256: str = "") -> Program:
    signature = describe_signature(graph, options)
    prefix, stem = signature.macro_prefix, options.file_stem or signature.name
    abi = OlderAbi(signature) if options.abi == "emx-onnx-cgen" else None
    shaped = abi.signature if abi else signature
    namer = Namer([*shaped.taken_names, f"{signature.name}_elements"])
    plan = plan_memory(graph, lambda tensor: signature.element_bytes(tensor.dtype), target.alignment)
    layers = Layers(namer, prefix, target, options)
    layers.externs = {extern.name: function for function, extern in signature.externs.items()}
    layers.traced_steps = {step: n for n, step in enumerate(plan.steps) if options.trace_layers}
    layers.overlapping = plan.overlapping
    extents = ExtentCode(signature.dims)
    body = run_statements(graph.nodes, plan.steps, layers, extents, signature)
    roots = [layers.buffers.roots[buffer] for buffer in buffers_used(body)]
    weights = Weights([root for root in roots if root.storage is Storage.WEIGHT], namer, signature, target, options)
    entry = EntryPoints(signature, plan, extents, namer, target, abi)
    functions = [*layers.definitions, loader_source(signature, weights, target), entry.dim_test(), entry.size()]
    functions += [entry.elements(), entry.run(body, layers, weights), entry.shaped()]
    has_testbench = options.emit_testbench or options.testbench_file
    testbench = testbench_source(signature, abi, options.testbench_output_format) if has_testbench else ""
    functions.append("" if options.testbench_file else testbench)
    code = wrapped("\n".join(filter(None, functions)))

    macros = {
        **workarounds_for(target),
        "EMX_STRING_CAPACITY": f"#define EMX_STRING_CAPACITY {signature.string_capacity}\n",
        "EMX_SEED": f"uint64_t {signature.name}_seed = 0u;\n#define EMX_SEED {signature.name}_seed\n",
        **{hook: f"#ifndef {hook}\n#define {hook}(step) ((void)0)\n#endif\n" for hook in _LAYER_HOOKS},
    }
    generated = {**helpers_in(graph.helpers), **macros, **(own_functions_in(code) if options.reproducible else {})}
    needed = needed_helpers(code + weights.declarations(), generated)
    if options.reproducible:
        refuse_unvetted(needed.texts)
    helpers = wrapped(needed.source)
    workspace = workspace_bytes(plan, target.alignment) if plan.is_static else None
    banner = _banner(graph, signature, target, options, model_sha256) + "\n"
    header = wrapped(
        header_source(signature, workspace, weights.file_bytes, "EMX_SEED" in needed.names, target, shaped)
    )
    is_small = layers.fit_small_ints and fits_small_ints(body) and _has_small_memory(signature, workspace, weights)
    assumed = assumption_tests(helpers + code, is_small and suit_small_ints(set(needed.names) - macros.keys()))
    before, after = map(wrapped, ieee_guards(helpers + code, signature.name, options.reproducible))
    includes = _includes(assumed + before + helpers)
    # The header is repeated here, so that the C file builds alone wherever it is copied.
    opening = [banner, includes, header, "\n", assumed, _section_macro(prefix)]
    declared = [weights.refusal(), weights.declarations(), "\n"]
    constants = declared if options.emit_data_file else weights.definitions("static ")
    note = feature_note(target, helpers + code, prefix)
    files: dict[str, str | bytes] = {
        f"{stem}.c": _joined(opening, [note, before, helpers, "\n"], constants, [code, after])
    }
    files[f"{stem}.h"] = banner + header
    if options.emit_data_file:
        types = needed_helpers(weights.declarations(), generated).source
        start = [DATA_FILE_MARK, *opening, types, weights.declarations(), "\n"]
        files[f"{stem}_data.c"] = _joined(start, weights.definitions(""))
    if options.testbench_file:
        if options.testbench_file in (*files, f"{signature.name}.bin"):
            raise OptionError(
                f"{options.testbench_file} is one of the model's own files; name another --testbench-file"
            )
        own_helpers = needed_helpers(testbench, generated).source
        files[options.testbench_file] = _joined(
            [banner, includes, header, "\n", wrapped(f"{own_helpers}\n{testbench}")]
        )
    if weights.file_bytes:
        files[f"{signature.name}.bin"] = weights.file
    code_bytes = program_bytes(layers.code_bytes + function_bytes(body), needed.names)
    code_bytes += own_function_bytes(code) if options.reproducible else 0
    code_bytes += signature.state.table_bytes if signature.state else 0
    flags, reasons = link_flags(helpers), layers.scalar_reasons
    code = helpers + code
    return Program(
        files, signature, plan, weights, workspace, flags, code, code_bytes, header, reasons, model_sha256, banner
    )


def _includes(code: str) -> str:
    """<float.h> only where it is used, so that a search of integer-only C for "float" finds nothing."""
    names = ["float"] * ("FLT_" in code or "DBL_" in code) + ["limits", "math", "string"]
    return "".join(f"#include <{name}.h>\n" for name in names) + "\n"


def _has_small_memory(signature: Signature, workspace: int | None, weights: Weights) -> bool:
    sizes = [as_expr(p.capacity).hi * signature.element_bytes(p.tensor.dtype) for p in signature.parameters]
    sizes += [signature.state.size] if signature.state else []
    return workspace is not None and max(workspace, weights.file_bytes, *sizes) <= SMALL_INT_LIMIT


def _joined(*parts: Iterable[str]) -> str:
    """CPython grows a string in place, where `join` would hold the text of large weights twice."""
    text = ""
    for piece in itertools.chain(*parts):
        text += piece
    return text


def _banner(graph: Graph, signature: Signature, target: Target, options: Options, model_sha256: str) -> str:
    origin = f", exported by {' '.join(graph.description.split())[:200]}" if graph.description else ""
    features = f" ({', '.join(sorted(target.features))})" if target.features else ""
    profile = f" and the profile {target.profile}" if target.profile else ""
    mode = ", with --reproducible" if options.reproducible else ""
    maker = f"Written by emx-cgen {VERSION} for the target {target.name}{features}{profile}{mode}."
    text = f"{signature.name}: an ONNX model{origin}.\n{maker}"
    if model_sha256:
        text += f"\nModel SHA-256: {model_sha256}\nOptions: {flags_of(options) or 'the defaults'}"
    return "\n".join(comment_lines(text))


def _section_macro(prefix: str) -> str:
    about = '/* Define this as __attribute__((section("..."))) to place the weights. */'
    return f"{about}\n#ifndef {prefix}_WEIGHTS_SECTION\n#define {prefix}_WEIGHTS_SECTION\n#endif\n\n"
