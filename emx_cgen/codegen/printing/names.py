"""Users' text as C identifiers, comments and string literals."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Iterable

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed
sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# Macros of the C library and of compilers, and the functions that generated code calls.
_LIBRARY = """
I L_tmpnam L_ctermid P_tmpdir assert complex errno i386 imaginary linux main math_errhandling mips noreturn offsetof
pixel powerpc sparc stderr stdin stdout sun unix va_arg va_copy va_end va_list va_start vector std
fclose fgetc fopen fputs fread free fwrite malloc memcmp memcpy memmove memset printf strcmp strlen
fpclassify isfinite isgreater isgreaterequal isinf isless islessequal islessgreater isnan isnormal isunordered signbit
"""
_MATH = """
acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor fma fmax fmin
fmod frexp ldexp log log10 log1p log2 lrint nearbyint pow rint round sin sinh sqrt tan tanh trunc
"""
# Harmless as a parameter, but a clash at file scope.
_GLOBALS = """
abort abs access alloca atexit atof atoi atol basename bcmp bcopy brk bsearch bzero cabs calloc carg cexp cimag clock
clog close conj creal dev_t div drem dup exit exp10 fdim feof ferror fflush ffs fgets finite fork fprintf fputc fscanf
fseek ftell gamma getc getchar getenv getline gets hypot ilogb index isalnum isalpha isascii isblank iscntrl isdigit
isgraph islower isprint ispunct isspace isupper isxdigit j0 j1 jn kill labs ldiv lgamma link llabs llrint llround logb
lround memchr modf nan nextafter nexttoward nice open pause perror pipe poll pow10 putc putchar puts qsort raise rand
random read realloc remainder remove remquo rename rewind rindex roundeven scalb scalbn scanf select signal signgam
significand sincos sleep snprintf sprintf srand sscanf stat strcat strchr strcpy strdup strncmp strncpy strstr strtod
strtok strtol sync system tgamma time timer_start timer_stop tmpfile tolower toupper uint ulong ushort wait write y0
y1 yn aligned_alloc clearerr dprintf fdopen fgetpos fileno freopen fsetpos getw initstate lldiv mblen mbtowc memccpy
mkstemp mktemp pclose popen putenv putw realpath scalbln setbuf setenv setstate setvbuf srandom stpcpy strcasecmp
strcoll strcspn strerror strncat strndup strnlen strpbrk strrchr strsep strsignal strspn strtof strtoul ungetc valloc
"""


def _with_suffixes(names: str) -> set[str]:
    return {name + suffix for name in names.split() for suffix in ("", "f", "l")}


_RESERVED = frozenset({*_KEYWORDS.split(), *_LIBRARY.split(), *_with_suffixes(_MATH)})
_RESERVED_GLOBALLY = frozenset(_with_suffixes(_GLOBALS))
# Names in capitals, past the shortest, are the custom for macros; the rest are prefixes and suffixes of libraries.
_MACRO_LIKE = re.compile(r"[A-Z][A-Z0-9_]{2,}|(PRI|SCN|M_)\w+")
_FOREIGN = re.compile(r"emx_\w*|\w+_t")
_LIBRARY_MACRO = re.compile(
    r"NAN|NULL|EOF|INFINITY|FILE|BUFSIZ|TRUE|FALSE|[A-Z0-9_]+_(MAX|MIN|BIT|C|DIG|ENDIAN|ORDER)"
    r"|(U?INT\d*|M|FP|HUGE|EXIT|SEEK|MATH|FD|FLT|L?DBL|EMX)_\w+"
)
_LONGEST = 48
_SHORT = 28
_PIECE = 64  # characters of a string literal


def identifier(text: str, fallback: str = "value") -> str:
    """A valid identifier, as close to the text as is safe in C and C++."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall(r"[A-Za-z0-9]+", plain))[-_LONGEST:].strip("_") or fallback
    if _MACRO_LIKE.fullmatch(name):
        name = name.lower()
    if name[0].isdigit() or name.lower().startswith("emx_"):
        name = f"{fallback}_{name}"
    return f"{name}_{fallback}" if name in _RESERVED or _FOREIGN.fullmatch(name) else name


def _loses_its_words(text: str) -> bool:
    """Whether an identifier would lack more of the text than its punctuation, its accents and rare Latin letters."""
    plain = unicodedata.normalize("NFKD", text)
    lost = (c for c in plain if not c.isascii() and not unicodedata.name(c, "").startswith("LATIN"))
    return not re.search(r"[A-Za-z0-9]|^$", plain) or any(unicodedata.category(c)[0] not in "MPZ" for c in lost)


def symbol_prefix(text: str) -> str:
    """The name of the entry point. A valid one is kept as it is, and one in another script gets a digest of itself."""
    valid = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", text) and text not in _RESERVED and not _FOREIGN.fullmatch(text)
    name = text if valid and not _LIBRARY_MACRO.fullmatch(text) else identifier(text, "model")
    if _loses_its_words(text):
        digest = hashlib.sha256(unicodedata.normalize("NFC", text).encode(errors="surrogatepass")).hexdigest()
        name = f"{name}_{digest[:8]}"
    return f"{name}_model" if name in _RESERVED_GLOBALLY or name.lower() == "emx" else name


def short_name(text: str) -> str:
    """The telling end of an exporter's long name, such as "dense_1_BiasAdd" of "net/dense_1/BiasAdd;net/dense_1"."""
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r":\d+$|/ReadVariableOp\w*|_output_0$", "", text.partition(";")[0]))
    del words[:-_SHORT]
    while len(words) > 1 and len("_".join(words)) > _SHORT:
        del words[0]
    return "_".join(words)[:_SHORT]


class Namer:
    """Hands out identifiers that differ from each other."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._next: dict[str, int] = {}

    def fresh(self, text: str, fallback: str = "value") -> str:
        name = base = identifier(text, fallback)
        while name in self.taken:
            self._next[base] = self._next.get(base, 1) + 1
            name = f"{base}_{self._next[base]}"
            name = name.lower() if _MACRO_LIKE.fullmatch(name) else name
        self.taken.add(name)
        return name

    def release(self, name: str) -> None:
        """Frees the name of a variable whose scope has ended."""
        self.taken.discard(name)
        self._next.clear()


def comment_text(text: str) -> str:
    """Text that can neither end a comment, start one, nor form a trigraph or a line continuation."""
    printable = "".join(c if " " <= c <= "~" and c != "\\" else f"<U+{ord(c):04X}>" for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=[*/])|(?<=\?)(?=\?)", " ", printable)


def string_literal(text: str) -> str:
    """A long one comes in adjacent pieces, between which a line may be broken."""
    content = text.encode(errors="surrogateescape")
    spelt = [chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in content]
    pieces = re.findall(rf"(?:.{{1,{_PIECE}}}(?<!\\)(?<!\\\d)(?<!\\\d\d))", "".join(spelt))
    return " ".join(f'"{piece}"' for piece in pieces or [""])
