"""NAME_board.c, which serves `verify --board` and `bench --board`. runner/board.py is the other end.

The host writes into one block of the board's memory, has the model run there, and reads the results. It sends a
request only when the one before has been answered, and may repeat any.

A frame lies between two DELIMITERs. Inside it, that byte and ESCAPE are sent as ESCAPE and then the byte ^ 0x20.
Numbers are little-endian, and the last four bytes are the CRC-32 of the others.

    request:  command, number, session (4), offset or flags (4), count (4), data
    answer:   Answer, the request's number, data
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, IntFlag

from emx_cgen.codegen.interface.call_memory import CallMemory
from emx_cgen.codegen.interface.signature import Signature
from emx_cgen.codegen.interface.weights_crc import CRC_STEP
from emx_cgen.codegen.printing.statements import call_lines, comment_lines, indented

DELIMITER, ESCAPE = 0x7E, 0x7D
MOST_DATA = 256  # bytes in a frame
# The block starts with 32-bit words: these three, the dims, the extents that the C reports, and each step's cycles.
STATUS, CYCLES, SEED, FIRST_DIM = range(4)


class Command(IntEnum):
    HELLO = 1  # starts a session. The answer has the ids of both C files, the weights' CRC, and a native 1.
    WRITE = 2
    READ = 3
    RUN = 4


class Answer(IntEnum):
    DONE = 0x81
    STARTED = 0x82  # the model is running, and DONE will follow
    DAMAGED = 0x83
    NO_SESSION = 0x84
    BOOTED = 0x85  # sent unasked, so that a reset during a long run shows at once
    REFUSED = 0x86


class RunFlag(IntFlag):
    RESET = 1
    BY_LAYER = 2


@dataclass(frozen=True)
class BoardLayout:
    memory: CallMemory
    first_extent: int  # a word, as is the next
    first_step: int
    step_count: int

    @classmethod
    def of(cls, signature: Signature, workspace_bytes: int | None, step_count: int) -> BoardLayout:
        first_extent = FIRST_DIM + len(signature.dims)
        first_step = first_extent + len(signature.extent_names)
        memory = CallMemory.of(signature, workspace_bytes, "the board runner", 4 * (first_step + step_count))
        return cls(memory, first_extent, first_step, step_count)


_SOURCE = """\
/* Serves `emx-cgen verify --board` and `bench --board`. The header says what to supply. */

{crc_step}
enum {{ {constants} }};

static uint32_t emx_sent_crc;
static uint32_t emx_layer_start;
static uint32_t *emx_layer_cycles;

static uint32_t emx_word_of(const uint8_t *bytes)
{{
    return (uint32_t)bytes[0] | ((uint32_t)bytes[1] << 8) | ((uint32_t)bytes[2] << 16) | ((uint32_t)bytes[3] << 24);
}}

static void emx_send(uint8_t byte)
{{
    const bool is_special = (byte == {delimiter}u) || (byte == {escape}u);
    emx_sent_crc = emx_crc_step(emx_sent_crc, byte);
    if (is_special) {{
        {name}_board_write({escape}u);
    }}
    {name}_board_write(is_special ? (uint8_t)(byte ^ 0x20u) : byte);
}}

static void emx_send_word(uint32_t word)
{{
    for (unsigned shift = 0u; shift < 32u; shift += 8u) {{
        emx_send((uint8_t)(word >> shift));
    }}
}}

static void emx_begin(int answer, uint8_t number)
{{
    {name}_board_write({delimiter}u);
    emx_sent_crc = 0xFFFFFFFFu;
    emx_send((uint8_t)answer);
    emx_send(number);
}}

static void emx_end(void)
{{
    emx_send_word(~emx_sent_crc);
    {name}_board_write({delimiter}u);
}}

static void emx_time_layer(int step, bool has_ended)
{{
    const uint32_t now = {name}_board_clock();
    if (has_ended) {{
        emx_layer_cycles[step] += now - emx_layer_start;
    }}
    emx_layer_start = now;
}}

static void emx_run(unsigned char *bytes, uint32_t flags)
{{
    uint32_t *const words = (void *)bytes;
{before}    emx_layer_cycles = &words[{first_step}];
    (void)memset(emx_layer_cycles, 0, 4u * {step_count}u);
    {name}_layer_hook = ((flags & (uint32_t)EMX_BY_LAYER) != 0u) ? emx_time_layer : NULL;
    const uint32_t start = {name}_board_clock();
{call}
    words[{cycles}] = {name}_board_clock() - start;
    {name}_layer_hook = NULL;
    words[{status}] = (uint32_t)status;
{after}}}

static void emx_answer(unsigned char *bytes, const uint8_t *frame, size_t length)
{{
    static uint32_t session; /* A reset makes it 0, which no host uses. */
    static int last_number = -1;
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t at = 0u; (at + 4u) < length; ++at) {{
        crc = emx_crc_step(crc, frame[at]);
    }}
    if ((length < 18u) || (~crc != emx_word_of(&frame[length - 4u]))) {{
        emx_begin(EMX_DAMAGED, 0u);
        emx_end();
        return;
    }}
    const int command = frame[0];
    const uint8_t number = frame[1];
    const uint32_t offset = emx_word_of(&frame[6]);
    const uint32_t count = emx_word_of(&frame[10]);
    const bool is_inside = (offset <= {prefix}_BOARD_BYTES) && (count <= ({prefix}_BOARD_BYTES - offset));
    if (command == EMX_HELLO) {{
        const uint32_t one = 1u;
        const uint32_t weights = {name}_weights_crc();
        session = emx_word_of(&frame[2]);
        emx_begin(EMX_DONE, number);
        emx_send_word(0x{id[0]:08X}u);
        emx_send_word(0x{id[1]:08X}u);
        emx_send_word({name}_code_id[0]);
        emx_send_word({name}_code_id[1]);
        emx_send_word(weights);
        emx_send_word(emx_word_of((const uint8_t *)&one));
    }} else if (session != emx_word_of(&frame[2])) {{
        emx_begin(EMX_NO_SESSION, number);
    }} else if ((command == EMX_WRITE) && is_inside && (count == (length - 18u))) {{
        (void)memcpy(&bytes[offset], &frame[14], (size_t)count);
        emx_begin(EMX_DONE, number);
    }} else if ((command == EMX_READ) && is_inside) {{
        emx_begin(EMX_DONE, number);
        for (uint32_t at = 0u; at < count; ++at) {{
            emx_send(bytes[offset + at]);
        }}
    }} else if (command == EMX_RUN) {{
        if ((int)number != last_number) {{ /* A repeated request must not move a stream on twice. */
            emx_begin(EMX_STARTED, number);
            emx_end();
            emx_run(bytes, offset);
        }}
        emx_begin(EMX_DONE, number);
    }} else {{
        emx_begin(EMX_REFUSED, number);
    }}
    emx_end();
    last_number = number;
}}

void {name}_board_serve(void *memory)
{{
    static uint8_t frame[18u + {most_data}u];
    static size_t length;
    static bool is_escaped;
    static bool has_started;
    if (!has_started) {{
        has_started = true;
        emx_begin(EMX_BOOTED, 0u);
        emx_end();
    }}
    for (int byte = {name}_board_read(); byte >= 0; byte = {name}_board_read()) {{
        if (byte == {delimiter}) {{
            if (length > 0u) {{
                emx_answer(memory, frame, length);
            }}
            length = 0u;
        }} else if ((byte != {escape}) && (length < sizeof frame)) {{
            frame[length] = (uint8_t)(is_escaped ? ((unsigned)byte ^ 0x20u) : (unsigned)byte);
            ++length;
        }} else {{
            /* An escape only marks the next byte, and the CRC shows that a frame was too long. */
        }}
        is_escaped = byte == {escape};
    }}
}}
"""


def id_words(code_digest: bytes) -> tuple[int, int]:
    return int.from_bytes(code_digest[:4], "little"), int.from_bytes(code_digest[4:8], "little")


def board_declarations(layout: BoardLayout) -> list[str]:
    name, prefix = layout.memory.signature.name, layout.memory.signature.macro_prefix
    about = (
        f"Answers `emx-cgen verify --board` and `bench --board` until {name}_board_read has no byte. Call it again and "
        f"again with the same {prefix}_BOARD_BYTES bytes, at an address divisible by 8, and leave them alone meanwhile."
    )
    return [
        f"#define {prefix}_BOARD_BYTES {layout.memory.size}u",
        *comment_lines(about),
        f"void {name}_board_serve(void *memory);",
        "/* You define these: the next byte or -1, a byte to send, and cycles that count up and wrap at 2^32. */",
        f"int {name}_board_read(void);",
        f"void {name}_board_write(uint8_t byte);",
        f"uint32_t {name}_board_clock(void);",
        "/* These are for the board runner alone. */",
        f"extern const uint32_t {name}_code_id[2];",
        f"extern void (*{name}_layer_hook)(int step, bool has_ended);",
    ]


def layer_hook_call(name: str, has_ended: bool) -> str:
    """What a layer's hook does, unless the user defines it."""
    return f"(({name}_layer_hook != NULL) ? {name}_layer_hook((step), {str(has_ended).lower()}) : (void)0)"


def model_part(name: str, code_digest: bytes) -> str:
    """It goes into the model's own C, so that a stale copy of that is noticed."""
    words = ", ".join(f"0x{word:08X}u" for word in id_words(code_digest))
    return f"const uint32_t {name}_code_id[2] = {{{words}}};\nvoid (*{name}_layer_hook)(int step, bool has_ended);\n"


def board_source(layout: BoardLayout, code_digest: bytes, is_random: bool) -> str:
    signature = layout.memory.signature
    name, extents = signature.name, range(len(signature.extent_names))
    dims = [f"(int)words[{FIRST_DIM + n}]" for n in range(len(signature.dims))]
    arguments = layout.memory.arguments(dims, [f"&extents[{n}]" for n in extents])
    before = [f"int extents[{len(extents)}] = {{0}};"] * bool(extents) + [f"{name}_seed = words[{SEED}];"] * is_random
    if signature.state:
        before += [
            "if ((flags & (uint32_t)EMX_RESET) != 0u) {",
            f"    {name}_reset(&bytes[{layout.memory.state}]);",
            "}",
        ]
    after = [f"words[{layout.first_extent + n}] = (uint32_t)extents[{n}];" for n in extents]
    return _SOURCE.format(
        name=name,
        prefix=signature.macro_prefix,
        crc_step=CRC_STEP,
        constants=", ".join(f"EMX_{item.name} = {item.value}" for item in (*Command, *Answer, *RunFlag)),
        delimiter=hex(DELIMITER),
        escape=hex(ESCAPE),
        most_data=MOST_DATA,
        status=STATUS,
        cycles=CYCLES,
        first_step=layout.first_step,
        step_count=layout.step_count,
        id=id_words(code_digest),
        before="".join(f"{line}\n" for line in indented(before)),
        call="\n".join(indented(call_lines(f"const int status = {signature.function}", arguments, ";"))),
        after="".join(f"{line}\n" for line in indented(after)),
    )
