"""The `main` that the runner links with a model. It exchanges raw bytes through two files in its working folder.

The request holds, as 32-bit integers, the dims, each tensor's size in bytes, and a seed; then the inputs. The response
holds the status and the run-time extents; then the outputs, or after a failure its line in the C. Any state comes last
in both, and a request without it starts a stream.
"""

from __future__ import annotations

from emx_cgen.codegen.program import Program
from emx_cgen.runner.statuses import LINE, line_tracking
from emx_cgen.runner.toolchain import board_file

REQUEST, RESPONSE, WEIGHTS = "request.bin", "response.bin", "weights.bin"
OUT_OF_MEMORY = "out of memory"
_PLAIN_CALL = "#define EMX_DRIVER_CALL(status, run, arguments) status = run arguments"

_SOURCE = """\
#define {prefix}_NO_STATIC_WORKSPACE
{tracking}
{probe}
#include "model.c"
#include <stdio.h>
#include <stdlib.h>

static void emx_driver_check(bool holds, const char *problem)
{{
    if (!holds) {{
        fputs(problem, stderr);
        exit(3);
    }}
}}

/* Exactly as much as was asked for, so that a sanitizer sees any overrun; and never zeroed by luck. */
static void *emx_driver_allocate(size_t bytes)
{{
    void *const memory = malloc((bytes > 0u) ? bytes : 1u);
    emx_driver_check(memory != NULL, "{out_of_memory}");
    return memset(memory, 0x7F, bytes);
}}

int main(void)
{{
    enum {{ emx_dims = {dims}, emx_inputs = {inputs}, emx_tensors = {tensors}, emx_extents = {extents} }};
    static uint32_t emx_sizes[emx_dims + emx_tensors + 1];
    static void *emx_data[emx_tensors + 1];
    static int emx_results[1 + emx_extents];
    FILE *emx_file = fopen("{request}", "rb");
    emx_driver_check(emx_file != NULL, "no request");
    emx_driver_check(fread(emx_sizes, sizeof emx_sizes, 1u, emx_file) == 1u, "short request");
#ifdef EMX_SEED
    EMX_SEED = emx_sizes[emx_dims + emx_tensors];
#endif
    for (int i = 0; i < emx_tensors; ++i) {{
        const size_t bytes = emx_sizes[emx_dims + i];
        emx_data[i] = emx_driver_allocate(bytes);
        emx_driver_check((i >= emx_inputs) || (fread(emx_data[i], 1u, bytes, emx_file) == bytes), "short request");
    }}
{read_state}    fclose(emx_file);
    emx_driver_check({name}_load("../{weights}"), "the weights did not load");
    void *const emx_workspace = emx_driver_allocate({name}_workspace_bytes({dim_arguments}));
    EMX_DRIVER_CALL(emx_results[0], {function}, ({arguments}));
    free(emx_workspace);
    emx_file = fopen("{response}", "wb");
    emx_driver_check(emx_file != NULL, "cannot write the response");
    fwrite(emx_results, sizeof emx_results, 1u, emx_file);
    fwrite(&{line}, sizeof {line}, emx_results[0] != 0, emx_file);
    for (int i = emx_inputs; (i < emx_tensors) && (emx_results[0] == 0); ++i) {{
        fwrite(emx_data[i], 1u, emx_sizes[emx_dims + i], emx_file);
    }}
{write_state}    return fclose(emx_file) != 0;
}}
"""
_READ_STATE = """\
    void *const emx_state = emx_driver_allocate({prefix}_STATE_BYTES);
    if (fread(emx_state, 1u, {prefix}_STATE_BYTES, emx_file) != {prefix}_STATE_BYTES) {{
        {name}_reset(emx_state);
    }}
    unsigned char emx_head[{head_bytes} + 1];
    memcpy(emx_head, emx_state, {head_bytes});
"""
_WRITE_STATE = "    fwrite(emx_state, 1u, {prefix}_STATE_BYTES, emx_file);\n"


def driver_source(program: Program, probe: str = _PLAIN_CALL) -> str:
    """`probe` comes before the model, and defines how it is called. What it measures tracks no lines."""
    signature = program.signature
    dims = [f"(int)emx_sizes[{i}]" for i in range(len(signature.dims))]
    tensors = [f"emx_data[{i}]" for i in range(len(signature.parameters))]
    extents = [f"&emx_results[{1 + i}]" for i in range(len(signature.extent_names))]
    head_bytes = signature.state.head_bytes if signature.state else 0
    state = {"name": signature.name, "prefix": signature.macro_prefix, "head_bytes": head_bytes}
    # A timer repeats the call, so each one starts from the same lengths.
    memories = [f"memcpy(emx_state, emx_head, {head_bytes})"] * bool(signature.state) + ["emx_workspace"]
    return _SOURCE.format(
        function=signature.function,
        read_state=_READ_STATE.format(**state) if signature.state else "",
        write_state=_WRITE_STATE.format(**state) if signature.state else "",
        probe=probe,
        tracking=line_tracking(program) if probe == _PLAIN_CALL else f"static const int {LINE} = 0;",
        line=LINE,
        out_of_memory=OUT_OF_MEMORY,
        name=signature.name,
        prefix=signature.macro_prefix,
        dims=len(dims),
        inputs=len(signature.inputs),
        tensors=len(tensors),
        extents=len(extents),
        dim_arguments=", ".join(dims),
        arguments=", ".join([*memories, *dims, *tensors, *extents]),
        request=REQUEST,
        response=RESPONSE,
        weights=WEIGHTS,
    )


def probe_source(name: str, **settings: object) -> str:
    """boards/NAME.c, with each setting as a macro EMX_NAME_SETTING."""
    macros = "".join(f"#define EMX_{name.upper()}_{key.upper()} {value}\n" for key, value in settings.items())
    return macros + board_file(f"{name}.c")
