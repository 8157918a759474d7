"""Printing a model's files, once every stage has run."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from emx_cgen.codegen.code_size import program_bytes
from emx_cgen.codegen.helpers import FLOAT_TYPES, HelperCode, Helpers, definitions_in
from emx_cgen.codegen.interface.board_runner import layer_hook_call
from emx_cgen.codegen.interface.entry_points import EntryPoints, buffers_used
from emx_cgen.codegen.interface.header import header_source
from emx_cgen.codegen.interface.loader import loader_source
from emx_cgen.codegen.interface.older_abi import OlderAbi
from emx_cgen.codegen.interface.proofs import Proofs
from emx_cgen.codegen.interface.regions import region_definitions
from emx_cgen.codegen.interface.selftest import Selftest
from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.interface.testbench import testbench_source
from emx_cgen.codegen.interface.updates import port_functions, port_tables
from emx_cgen.codegen.levels import Levels
from emx_cgen.codegen.linked_weights import BINARY_SUFFIX, LinkedWeights, are_linked
from emx_cgen.codegen.lowering.small_ints import fits_small_ints
from emx_cgen.codegen.module import Module
from emx_cgen.codegen.printing.assumptions import assumption_tests
from emx_cgen.codegen.printing.cpu_tests import cpu_tests
from emx_cgen.codegen.printing.expressions import Uses
from emx_cgen.codegen.printing.feature_note import feature_note
from emx_cgen.codegen.printing.float_rules import ieee_guards
from emx_cgen.codegen.printing.layers import print_layers
from emx_cgen.codegen.printing.names import Namer
from emx_cgen.codegen.printing.own_functions import own_function
from emx_cgen.codegen.printing.statements import comment_lines
from emx_cgen.codegen.printing.workarounds import workarounds_for
from emx_cgen.codegen.printing.wrapping import wrapped
from emx_cgen.codegen.provenance import flags_of
from emx_cgen.codegen.weights import Weights
from emx_cgen.errors import OptionError
from emx_cgen.files import encoded
from emx_cgen.ir.build import constant
from emx_cgen.ir.dtypes import STRING
from emx_cgen.ir.expr import as_expr
from emx_cgen.ir.graph import Graph, Node
from emx_cgen.ir.numerics import Numerics
from emx_cgen.ir.tensor import Storage
from emx_cgen.limits import SMALL_INT_LIMIT
from emx_cgen.loops.pacing import HOOK
from emx_cgen.memory.workspace import MemoryPlan
from emx_cgen.options import Options
from emx_cgen.targets import Target
from emx_cgen.version import VERSION

DATA_FILE_MARK = "/* The constants of a model, written by emx-cgen. Build this with its other C file. */\n"
BOARD_SUFFIX = "_board.c"
_UNDECLARED = "of a kernel"  # stands for the C that kernels bring without declarations, which is always included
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
    scalar_reasons: dict[Node, str]  # why each layer without vectors has none
    model_sha256: str
    banner: str  # the comment that opens each file
    step_lines: list[tuple[int, Node]]  # each line of the main C file at which a step starts, and that step
    uses_strings: bool
    traces_layers: bool
    # What must lie beside the C if it is built as model.c and model_data.c. `files` has these under other names.
    companions: dict[str, str | bytes]
    has_floats: bool
    code_digest: bytes  # of the C that computes, without its weights
    weights_crc: int  # what NAME_weights_crc gives, if the C has it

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


def emit_program(
    module: Module,
    target: Target,
    options: Options,
    numerics: Numerics,
    model_sha256: str,
    levels: Sequence[Module] = (),
    selftest: Selftest | None = None,
) -> Program:
    """Where the target has levels, `module` is the first of them and `levels` are the others."""
    signature, plan, uses, own = module.signature, module.memory, Uses(), _own_helpers(module, target, options)
    for level in levels:
        own |= _own_helpers(level, target, options)
    if levels:
        uses.add("EMX_HAS_LEVELS")
    prefix, stem = signature.macro_prefix, options.file_stem or signature.name
    abi = OlderAbi(signature) if options.abi == "emx-onnx-cgen" else None
    shaped = abi.signature if abi else signature
    namer = Namer([*shaped.taken_names, f"{signature.name}_elements"])
    externs = {extern.name: function for function, extern in signature.externs.items()}
    layers = print_layers(module.functions, namer, prefix, externs, options.restrict_arrays, uses)
    used = (buffer for level in (module, *levels) for buffer in buffers_used(level.entry))
    constants = list(dict.fromkeys(buffer.root for buffer in used if buffer.storage is Storage.WEIGHT))
    ports = port_tables(signature) if options.updatable else []
    initial = signature.state.initial if signature.state and options.updatable else {}
    tables = {tensor: constant(value, tensor.dtype) for tensor, value in initial.items()}
    constants += [*ports, *tables.values()]
    weights = Weights([*constants, *(selftest.tensors if selftest else ())], namer, signature, target, options)
    workspace = plan.workspace_bytes(target.alignment) if plan.is_static else None
    proofs = Proofs(signature, options, workspace, len(plan.steps), weights, constants, selftest)
    linked = (
        LinkedWeights(weights, namer, signature.name, stem, target) if are_linked(weights, target, options) else None
    )
    entry = EntryPoints(module, namer, target, abi, uses)
    layer_texts = [layer.text(options.updatable) for layer in layers]
    sizes = [entry.dim_test(), entry.size(), entry.elements(), port_functions(signature, weights, ports)]
    sizes.append(region_definitions(plan, prefix, target))
    callees = {function: layer.name for layer in layers for function in layer.functions}
    run, step_starts = entry.run(callees, weights, numerics, options.trace_layers or options.emit_board_runner)
    steps = [(line, plan.steps[step]) for line, step in step_starts]
    if levels:
        run, steps = Levels(levels, target, options, numerics, namer, uses, own).run(module, run, steps, weights)
    last = [run, entry.shaped({tensor: weights.pointer(table) for tensor, table in tables.items()})]
    computing = Helpers([*uses, _UNDECLARED], own)
    is_random = "EMX_SEED" in computing.names
    code_digest = _code_digest(signature, [computing.source, *layer_texts, *sizes, *last])
    if options.updatable:
        weights.seal(code_digest)
    last += proofs.sources(code_digest, is_random)
    uses.add(
        *(tensor.dtype.c_type for tensor in (selftest.tensors if selftest else ())), *[HOOK] * bool(options.watchdog)
    )
    first = [*layer_texts, loader_source(signature, weights, target), *sizes]
    if options.emit_testbench and not options.testbench_file:
        last.append(testbench_source(signature, abi, options.testbench_output_format, uses))

    helpers = Helpers([*uses, _UNDECLARED], own)
    if numerics.reproducible:
        helpers.require_exact()
    banner = _banner(module.graph, signature, target, options, model_sha256) + "\n"
    has_floats, extras = not FLOAT_TYPES.isdisjoint(helpers.names), proofs.declarations()
    header = wrapped(
        header_source(signature, workspace, weights.file_bytes, is_random, target, shaped, bool(plan.regions), extras)
    )
    is_small = _has_small_memory(signature, plan, workspace, weights) and _suits_small_ints(module, helpers)
    is_small = is_small and not extras
    # <float.h> comes only with floats, so that a search of integer-only C for "float" finds nothing.
    includes = "".join(f"#include <{name}.h>\n" for name in ["float"] * has_floats + ["limits", "math", "string"])
    # The header is repeated in each C file, so that it builds alone wherever it is copied.
    opening = [banner, includes, "\n", header, "\n"]
    assumed = [assumption_tests(helpers.names, is_small), linked.section_test if linked else "", _section_macro(prefix)]
    note = cpu_tests(helpers.names, target) + (feature_note(target, prefix) if helpers.has_vectors else "")
    before, after = map(wrapped, ieee_guards(signature.name, numerics)) if has_floats else ("", "")
    declared = [weights.refusal(), (linked or weights).declarations(), "\n"]
    linkage = "" if options.emit_data_file else "static "
    defined = linked.definitions() if linked else weights.definitions(linkage)
    definitions = declared if options.emit_data_file else defined
    code = [wrapped(text) for text in (helpers.source, "\n".join([*filter(None, first), ""]), "\n".join(last))]
    main = _joined(
        opening, assumed, [_code_section(prefix), note, before, code[0], "\n"], definitions, [*code[1:], after]
    )

    files: dict[str, str | bytes] = {f"{stem}.c": main, f"{stem}.h": banner + header}
    if options.emit_data_file:
        types = Helpers((weight.tensor.dtype.c_type for weight in weights.embedded), own).source
        start = [DATA_FILE_MARK, *opening, *assumed, types, (linked or weights).declarations(), "\n"]
        files[f"{stem}_data.c"] = _joined(start, defined)
    companions: dict[str, str | bytes] = {}
    if linked:
        ending = f"{'_data' * options.emit_data_file}.c{BINARY_SUFFIX}"
        arrays = _joined([banner], linked.arrays(linkage))
        files |= {stem + ending: linked.binary, linked.arrays_name: arrays}
        companions = {f"model{ending}": linked.binary, linked.arrays_name: arrays}
    if board := proofs.board_source(code_digest, is_random):
        files[stem + BOARD_SUFFIX] = _joined(opening, [wrapped(board)])
    if options.testbench_file:
        if options.testbench_file in (*files, f"{signature.name}.bin"):
            raise OptionError(
                f"{options.testbench_file} is one of the model's own files", "name another --testbench-file"
            )
        testbench = testbench_source(signature, abi, options.testbench_output_format, own_uses := Uses())
        files[options.testbench_file] = _joined(opening, [wrapped(f"{Helpers(own_uses, own).source}\n{testbench}")])
    if weights.file_bytes:
        files[f"{signature.name}.bin"] = weights.file

    code_bytes = program_bytes([*(layer.functions[0].body for layer in layers), module.entry], helpers)
    first_line = 1 + main.count("\n") - (code[2] + after).count("\n")
    lines = list(itertools.accumulate((1 + wrapped(line).count("\n") for line in run.split("\n")), initial=first_line))
    return Program(
        files=files,
        signature=signature,
        plan=plan,
        weights=weights,
        workspace_bytes=workspace,
        link_flags=helpers.link_flags,
        code="".join(code),
        code_bytes=code_bytes + (signature.state.table_bytes if signature.state else 0),
        header=header,
        scalar_reasons={node: function.scalar_reason for function in module.functions for node in function.layers},
        model_sha256=model_sha256,
        banner=banner,
        step_lines=[(lines[index], step) for index, step in steps],
        uses_strings=STRING.c_type in helpers.names,
        traces_layers=_LAYER_HOOKS[0] in helpers.names,
        companions=companions,
        has_floats=has_floats,
        code_digest=code_digest,
        weights_crc=proofs.weights_crc,
    )


def _code_digest(signature: Signature, texts: Iterable[str]) -> bytes:
    """It covers all the C that computes. So even a value that found its way into the C cannot meet the wrong file."""
    return hashlib.sha256(repr([[p.tensor for p in signature.parameters], *texts]).encode()).digest()


def _own_helpers(module: Module, target: Target, options: Options) -> dict[str, HelperCode]:
    """The helpers that are not in c/, because they depend on the model or come with one of its kernels."""
    name = module.signature.name
    hooks = {
        hook: layer_hook_call(name, has_ended) if options.emit_board_runner else "((void)0)"
        for hook, has_ended in zip(_LAYER_HOOKS, (False, True))
    }
    macros = {
        "EMX_STRING_CAPACITY": f"#define EMX_STRING_CAPACITY {module.signature.string_capacity}\n",
        "EMX_HAS_LEVELS": "#define EMX_HAS_LEVELS /* parts of this file use FMA, whatever the flags say */\n",
        "EMX_SEED": f"uint64_t {name}_seed = 0u;\n#define EMX_SEED {name}_seed\n",
        **{hook: f"#ifndef {hook}\n#define {hook}(step) {call}\n#endif\n" for hook, call in hooks.items()},
        HOOK: f"#ifndef {HOOK}\n#define {HOOK}() ((void)0)\n#endif\n",
    }
    own = workarounds_for(target) | {macro: HelperCode(text, suits_small_ints=True) for macro, text in macros.items()}
    for source in module.graph.helpers:
        own |= definitions_in(source)
    if plain := sorted(source.lstrip("\n") for source in module.graph.helpers if source and not definitions_in(source)):
        own[_UNDECLARED] = HelperCode("\n".join(plain), ("float",))
    for function, (op, dtype) in module.own_functions.items():
        own |= own_function(function, op, dtype)
    return own


def _suits_small_ints(module: Module, helpers: Helpers) -> bool:
    bodies = (module.entry, *(function.body for function in module.functions))
    return all(d.suits_small_ints for d in helpers.definitions.values()) and all(map(fits_small_ints, bodies))


def _has_small_memory(signature: Signature, plan: MemoryPlan, workspace: int | None, weights: Weights) -> bool:
    sizes = [as_expr(p.capacity).hi * signature.element_bytes(p.tensor.dtype) for p in signature.parameters]
    sizes += [signature.state.size] if signature.state else []
    return workspace is not None and max(workspace, plan.peak, weights.file_bytes, *sizes) <= SMALL_INT_LIMIT


def _joined(*parts: Iterable[str]) -> str:
    """CPython grows a string in place, where `join` would hold the text of large weights twice."""
    text = ""
    for piece in itertools.chain(*parts):
        text += piece
    return text


def _banner(graph: Graph, signature: Signature, target: Target, options: Options, model_sha256: str) -> str:
    origin = (
        f", exported by {' '.join(graph.description.split())[:200]}"
        if graph.description and not options.updatable
        else ""
    )
    features = f" ({', '.join(sorted(target.features))})" if target.features else ""
    profile = f" and the profile {target.profile}" if target.profile else ""
    mode = ", with --reproducible" if options.reproducible else ""
    maker = f"Written by emx-cgen {VERSION} for the target {target.name}{features}{profile}{mode}."
    text = f"{signature.name}: an ONNX model{origin}.\n{maker}"
    if model_sha256:
        text += "" if options.updatable else f"\nModel SHA-256: {model_sha256}"
        text += f"\nOptions: {flags_of(options) or 'the defaults'}"
    return "\n".join(comment_lines(text))


def _section_macro(prefix: str) -> str:
    about = '/* Define this as __attribute__((section("..."))) to place the weights. */'
    return f"{about}\n#ifndef {prefix}_WEIGHTS_SECTION\n#define {prefix}_WEIGHTS_SECTION\n#endif\n\n"


def _code_section(prefix: str) -> str:
    about = "/* Define this in the same way to place the layers and their inner loops. */"
    return f"{about}\n#ifdef {prefix}_CODE_SECTION\n#define EMX_CODE {prefix}_CODE_SECTION\n#endif\n\n"
