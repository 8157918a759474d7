"""How calls of NAME that overlap in time share its static memory.

On a hosted system a call waits for another thread. It spins, because the C calls no operating system, and only for so
long, because the other call may never end. Nothing waits for a call that it has interrupted.
"""

from __future__ import annotations

from emx_cgen.targets import Target

# Portable C may be built for a desktop or for firmware, which only the preprocessor can tell.
IS_UNIX = "defined(__linux__) || defined(__unix__) || defined(__APPLE__)"
IS_HOSTED = f"{IS_UNIX} || defined(_WIN32)"
SMALL_WORKSPACE = 4096  # bytes that the stack of any thread on a hosted system can spare
PARTS = 64  # with an unbounded dimension, static memory has so many parts, so that smaller calls run side by side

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

#ifndef {prefix}_MOST_SPINS
#define {prefix}_MOST_SPINS 2000000000u
#endif

/* The thread that uses each part of the static workspace, or 0; and one that has waited long, which goes first. */
static volatile uintptr_t emx_users[{parts}];
static volatile uintptr_t emx_next_user;

/* Reads the word, and tells the CPU that it is spinning if another thread has set it. */
static uintptr_t emx_look(const volatile uintptr_t *word)
{{
#ifdef __GNUC__
    const uintptr_t found = __atomic_load_n(word, __ATOMIC_RELAXED);
    if (found != 0u) {{
#if defined(__x86_64__) || defined(__i386__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }}
    return found;
#else
    return *word;
#endif
}}

static void emx_release(int first, int count)
{{
    for (int part = first; part < (first + count); ++part) {{
        (void)emx_swap(&emx_users[part], (uintptr_t)&errno, 0u);
    }}
}}

/* Takes `count` parts in a row and gives the first. It gives -1 if it has waited too long, or interrupts their user. */
static int emx_claim(int count)
{{
    const uintptr_t self = (uintptr_t)&errno; /* Each thread has its own. */
    const uint64_t most_spins = {prefix}_MOST_SPINS;
    uint64_t spins = 0u;
    bool interrupts = false;
    int first = -1;
    do {{
        const uintptr_t next = emx_look(&emx_next_user);
        const bool may_take = (next == 0u) || (next == self);
        int vacant = 0;
        for (int part = 0; (part < {parts}) && (first < 0); ++part) {{
            const uintptr_t user = emx_look(&emx_users[part]);
            interrupts = interrupts || (user == self);
            spins += (user != 0u) ? 1u : 0u;
            vacant = (user == 0u) ? (vacant + 1) : 0;
            if (may_take && (vacant == count)) {{
                const int start = (part + 1) - count;
                int taken = 0;
                while ((taken < count) && (emx_swap(&emx_users[start + taken], 0u, self) == 0u)) {{
                    ++taken;
                }}
                first = (taken == count) ? start : -1;
                emx_release(start, (first < 0) ? taken : 0);
                vacant = 0;
            }}
        }}
        ++spins;
        if ((next == 0u) && (spins > (most_spins / 64u))) {{
            (void)emx_swap(&emx_next_user, 0u, self);
        }}
    }} while ((first < 0) && !interrupts && (spins < most_spins));
    if (emx_look(&emx_next_user) == self) {{
        (void)emx_swap(&emx_next_user, self, 0u);
    }}
    return first;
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


def waiting_source(prefix: str, parts: int) -> str:
    """Defines emx_claim and emx_release on a hosted system, for static memory of that many parts."""
    return _WAITING.format(prefix=prefix, parts=parts)


def claim_source(prefix: str, may_wait: bool) -> str:
    """Defines emx_claim and emx_release on any system, for static memory that serves one call at a time."""
    return f"#if {IS_HOSTED}\n{waiting_source(prefix, 1)}#else\n{_REFUSING}#endif\n" if may_wait else _REFUSING
