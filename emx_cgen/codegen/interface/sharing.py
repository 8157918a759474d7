"""How calls of NAME that overlap in time share its static memory.

On a hosted system a call waits for another thread. Nothing ever waits for a call that cannot go on meanwhile: one
that it has interrupted, or one that was running in the parent of a fork.
"""

from __future__ import annotations

from emx_cgen.targets import Target

# Portable C may be built for a desktop or for firmware, which only the preprocessor can tell.
IS_UNIX = "defined(__linux__) || defined(__unix__) || defined(__APPLE__)"
IS_HOSTED = f"{IS_UNIX} || defined(_WIN32)"
SMALL_WORKSPACE = 4096  # bytes that the stack of any thread on a hosted system can spare
PARTS = 64  # of the static memory of a model with an unbounded dimension, so that smaller calls run side by side

_SWAP = """\
/* Gives the word, and replaces it if it is `expected`. */
static uintptr_t emx_swap(volatile uintptr_t *word, uintptr_t expected, uintptr_t next)
{{
#if defined(__GNUC__) && ({is_atomic})
    return __sync_val_compare_and_swap(word, expected, next);
{for_other_compilers}#else
    /* This is enough for interrupts, which end before the code that they interrupted goes on. */
#ifdef __GNUC__
    __asm__ volatile("" ::: "memory");
#endif
    const uintptr_t found = *word;
    if (found == expected) {{
        *word = next;
    }}
#ifdef __GNUC__
    __asm__ volatile("" ::: "memory");
#endif
    return found;
#endif
}}
"""
_IS_LOCK_FREE = "defined(__GCC_ATOMIC_POINTER_LOCK_FREE) && (__GCC_ATOMIC_POINTER_LOCK_FREE == 2)"
_FOR_MSVC = "#if defined(_MSC_VER) && !defined(__GNUC__)\n#include <intrin.h>\n#endif\n"
_FOR_OTHER_COMPILERS = """\
#elif defined(_MSC_VER)
    return (uintptr_t)_InterlockedCompareExchangePointer((void *volatile *)word, (void *)next, (void *)expected);
#elif defined(__TINYC__) && (defined(__x86_64__) || defined(__i386__))
    __asm__ volatile("lock; cmpxchg %2, (%1)" : "+a"(expected) : "r"(word), "r"(next) : "memory");
    return expected;
"""

_WAITING = """\
#include <errno.h>
#ifdef _WIN32
__declspec(dllimport) unsigned long __stdcall SleepEx(unsigned long, int);
#define EMX_PROCESS 0
#define EMX_PAUSE() SleepEx(1u, 0)
#else
#include <poll.h>
int getpid(void);
#define EMX_PROCESS getpid()
#define EMX_PAUSE() poll(NULL, 0u, 1)
#endif
#define EMX_PROCESS_BITS ((sizeof(uintptr_t) > 4u) ? 24u : 8u)

/* The caller that uses each part of the static workspace, or 0. Its low bits are its process, the rest its thread. */
static volatile uintptr_t emx_users[{parts}];
static volatile uintptr_t emx_is_awaited;

static void emx_release(int first, int count)
{{
    for (int part = first; part < (first + count); ++part) {{
        (void)emx_swap(&emx_users[part], emx_swap(&emx_users[part], 0u, 0u), 0u);
    }}
}}

/* Takes `count` parts in a row and gives the first, or -1 if it would wait for a call that it has interrupted. */
static int emx_claim(int count)
{{
    const uintptr_t process = ((uintptr_t)1u << EMX_PROCESS_BITS) - 1u;
    const uintptr_t self = (((uintptr_t)&errno >> 8) << EMX_PROCESS_BITS) | ((uintptr_t)EMX_PROCESS & process);
    bool interrupts = false;
    if (emx_swap(&emx_is_awaited, 1u, 0u) != 0u) {{
        (void)EMX_PAUSE(); /* A thread that has waited goes first. */
    }}
    while (!interrupts) {{
        int taken = 0;
        for (int part = 0; part < {parts}; ++part) {{
            uintptr_t user = emx_swap(&emx_users[part], 0u, self);
            const bool is_foreign = (user != 0u) && (((user ^ self) & process) != 0u);
            if (is_foreign && (emx_swap(&emx_users[part], user, self) == user)) {{
                user = 0u; /* That call stayed behind in the parent of a fork. */
            }}
            if (user == 0u) {{
                ++taken;
            }} else {{
                interrupts = interrupts || (user == self);
                emx_release(part - taken, taken);
                taken = 0;
            }}
            if (taken == count) {{
                return (part + 1) - count;
            }}
        }}
        emx_release({parts} - taken, taken);
        if (!interrupts) {{
            (void)emx_swap(&emx_is_awaited, 0u, 1u);
            (void)EMX_PAUSE();
        }}
    }}
    return -1;
}}
"""

_REFUSING = """\
static volatile uintptr_t emx_user;

/* Takes the static workspace and gives 0, or gives -1 if another call is using it. It never waits. */
static int emx_claim(int count)
{
    (void)count;
    return (emx_swap(&emx_user, 0u, 1u) == 0u) ? 0 : -1;
}

static void emx_release(int first, int count)
{
    (void)first;
    (void)count;
    (void)emx_swap(&emx_user, 1u, 0u);
}
"""


def swap_source(target: Target) -> str:
    """Defines emx_swap, the one atomic operation that the rest is made of."""
    if target.bare_metal:
        return _SWAP.format(is_atomic=_IS_LOCK_FREE, for_other_compilers="")
    is_atomic = f"defined(__linux__) || ({_IS_LOCK_FREE})"  # where the core has no such instruction, Linux helps
    return _FOR_MSVC + _SWAP.format(is_atomic=is_atomic, for_other_compilers=_FOR_OTHER_COMPILERS)


def waiting_source(parts: int) -> str:
    """Defines emx_claim and emx_release on a hosted system, for static memory of that many parts."""
    return _WAITING.format(parts=parts)


def claim_source(may_wait: bool) -> str:
    """Defines emx_claim and emx_release on any system, for static memory that serves one call at a time."""
    return f"#if {IS_HOSTED}\n{waiting_source(1)}#else\n{_REFUSING}#endif\n" if may_wait else _REFUSING
