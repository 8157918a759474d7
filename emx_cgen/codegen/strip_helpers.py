"""The operations of loops/strips.py as C helpers. Most are one instruction, so they are written from tables."""

from __future__ import annotations

import re
from collections.abc import Iterator

_NARROW = {"int8": ("b", "s", 8), "uint8": ("b", "u", 8), "int16": ("h", "s", 16), "uint16": ("h", "u", 16)}
_VECTORS = {"INTS": "int32", "WORDS": "uint32", "PAIRS": "int64", "FLOATS": "float32"}
_ARITHMETIC = ("add", "sub", "mul")

# A result's type, a name, the parameters and the lines of the body. The keys of `_VECTORS` stand for types.
_Function = tuple[str, str, str, list[str]]


def _assembly(kind: str, name: str, parameters: str, text: str, inputs: str, output: str = "=w") -> _Function:
    return kind, name, parameters, [f"{kind} r;", f'__asm__("{text}" : "{output}"(r) : {inputs});', "return r;"]


def _helium() -> Iterator[_Function]:
    two, pair = "INTS a, INTS b", '"w"(a), "w"(b)'
    words = {"max": "vmax.s32", "min": "vmin.s32", "high": "vmulh.s32", "bit_and": "vand"}
    for name, instruction in (words | {name: f"v{name}.i32" for name in _ARITHMETIC}).items():
        yield _assembly("INTS", name, two, f"{instruction} %q0, %q1, %q2", pair)
    for name in _ARITHMETIC:
        by = '"w"(a), "r"(b)'
        yield _assembly("INTS", f"{name}_by", "INTS a, int32_t b", f"v{name}.i32 %q0, %q1, %2", by)
        yield _assembly("FLOATS", f"{name}_float32", "FLOATS a, FLOATS b", f"v{name}.f32 %q0, %q1, %q2", pair)
        yield _assembly("FLOATS", f"{name}_float32_by", "FLOATS a, float b", f"v{name}.f32 %q0, %q1, %2", by)
    yield _assembly("INTS", "carry", two, r"vhadd.u32 %q0, %q1, %q2\n\tvshr.u32 %q0, %q0, #31", pair)
    three = '"0"(sum), "w"(a), "r"(b)'
    yield _assembly("INTS", "multiply_add", "INTS sum, INTS a, int32_t b", "vmla.s32 %q0, %q2, %3", three)
    yield "INTS", "shift_right_by", "INTS a, int32_t b", ["return a >> b;"]
    for name, operator in (("left", "<<"), ("unsigned", ">>")):
        yield "INTS", f"shift_{name}_by", "INTS a, int32_t b", [f"return (INTS)((WORDS)a {operator} (uint32_t)b);"]
    note = "/* The NaN that Helium's sums give is positive, so as an integer it is greater than 0 and stays. */"
    yield "FLOATS", "rectify_sum", "FLOATS a, FLOATS b", [note, "return (FLOATS)emx_helium_max((INTS)a, (INTS)b);"]
    for name in ("max", "min"):
        *_, (declaration, step, _) = _assembly("FLOATS", "", "", f"v{name}nm.f32 %q0, %q1, %q2", pair)
        kept = "return (FLOATS)((INTS)r | ((0x7F800000 - ((INTS)a & INT32_MAX)) >> 31)); /* NaN stays */"
        yield "FLOATS", f"{name}_float32", "FLOATS a, FLOATS b", [declaration, step, kept]
    for name, macro in (("from_float16", "EMX_FROM_FLOAT16"), ("to_float16", "EMX_TO_FLOAT16")):
        yield (
            "FLOATS",
            name,
            "FLOATS a",
            [f'__asm__({macro}("%q0") : "+w"(a)); /* see EMX_HELIUM_CONVERT */', "return a;"],
        )
    yield "FLOATS", "round_float16", "FLOATS a", ["return emx_helium_from_float16(emx_helium_to_float16(a));"]
    for kind, name, c_type in (("INTS", "int32", "int32_t"), ("FLOATS", "float32", "float")):
        yield kind, f"splat_{name}", f"{c_type} a", [f"const {kind} r = {{a, a, a, a}};", "return r;"]
        yield kind, f"load_{name}", f"const {c_type} *from", [f"return *(const {kind} *)from;"]
        yield "void", f"store_{name}", f"{c_type} *to, {kind} a", [f"*({kind} *)to = a;"]

    def read(size: int) -> str:
        return f'"l"(from), "m"(*(const uint8_t (*)[{size}])from)'

    def store(letter: str, size: int) -> str:
        return f'__asm__("vstr{letter}.32 %q2, [%1]" : "=m"(*(uint8_t (*)[{size}])to) : "l"(to), "w"(a));'

    for name, (letter, sign, bits) in _NARROW.items():
        load = f"vldr{letter}.{sign}32 %q0, [%1"
        yield _assembly("INTS", f"load_{name}", "const void *from", f"{load}]", read(bits // 2))
        if bits == 8:
            parameters = "const void *from, INTS at"
            yield _assembly("INTS", f"look_up_{name}", parameters, f"{load}, %q3]", f'{read(256)}, "w"(at)', "=&w")
        if sign == "s":
            yield "void", f"store_{name}", "void *to, INTS a", [store(letter, bits // 2)]
    halves = "(FLOATS)emx_helium_load_uint16(from)"
    yield "FLOATS", "load_float16", "const void *from", [f"return emx_helium_from_float16({halves});"]
    yield "void", "store_float16", "void *to, FLOATS a", ["emx_helium_store_int16(to, (INTS)emx_helium_to_float16(a));"]
    text = r"vld20.32 {q2, q3}, [%2]\n\tvld21.32 {q2, q3}, [%2]"
    lines = ['register INTS low __asm__("q2");', 'register INTS high __asm__("q3");']
    lines += [f'__asm__("{text}" : "=w"(low), "=w"(high) : {read(32)});', "const PAIRS r = {low, high};", "return r;"]
    yield "PAIRS", "load_int64", "const void *from", lines
    for word in ("low", "high"):
        yield "INTS", f"{word}_words", "PAIRS a", [f"return a.{word};"]


def _rvv() -> Iterator[_Function]:
    """A vector is a group of four registers."""

    def one(kind: str, name: str, parameters: str, intrinsic: str, operands: str = "a, b") -> _Function:
        return kind, name, parameters, [f"{'' if kind == 'void' else 'return '}__riscv_{intrinsic}({operands}, count);"]

    two, by = "INTS a, INTS b", "INTS a, int32_t b"
    words = {"max": "vmax", "min": "vmin", "high": "vmulh", "bit_and": "vand"}
    for name, intrinsic in (words | {name: f"v{name}" for name in _ARITHMETIC}).items():
        yield one("INTS", name, two, intrinsic)
    for name in _ARITHMETIC:
        yield one("INTS", f"{name}_by", by, f"v{name}")
        yield one("FLOATS", f"{name}_float32", "FLOATS a, FLOATS b", f"vf{name}")
        yield one("FLOATS", f"{name}_float32_by", "FLOATS a, float b", f"vf{name}")
    yield one("INTS", "carry", two, "vmerge", "__riscv_vmv_v_x_i32m4(0, count), 1, __riscv_vmadc(a, b, count)")
    yield one("INTS", "multiply_add", "INTS sum, INTS a, int32_t b", "vmacc", "sum, b, a")
    yield one("INTS", "shift_right_by", by, "vsra", "a, (size_t)b")
    yield one("INTS", "shift_left_by", by, "vsll", "a, (size_t)b")
    shifted = "__riscv_vsrl(__riscv_vreinterpret_u32m4(a), (size_t)b, count)"
    yield "INTS", "shift_unsigned_by", by, [f"return __riscv_vreinterpret_i32m4({shifted});"]
    for name, test in (("rectify_sum", "lt"), ("max_float32", "lt"), ("min_float32", "gt")):
        yield one("FLOATS", name, "FLOATS a, FLOATS b", "vmerge", f"a, b, __riscv_vmf{test}(a, b, count)")
    yield one("INTS", "splat_int32", "int32_t a", "vmv_v_x_i32m4", "a")
    yield one("FLOATS", "splat_float32", "float a", "vfmv_v_f_f32m4", "a")
    for kind, name, c_type in (("INTS", "int32", "int32_t"), ("FLOATS", "float32", "float")):
        yield one(kind, f"load_{name}", f"const {c_type} *from", f"vle32_v_{name[0]}32m4", "from")
        yield one("void", f"store_{name}", f"{c_type} *to, {kind} a", "vse32", "to, a")
    for name, (_, sign, bits) in _NARROW.items():
        group = f"{name[0]}{bits}m{bits // 8}"
        loads = {"load": ("", f"__riscv_vle{bits}_v_{group}(from, count)")}
        if bits == 8:
            loads["look_up"] = ", INTS at", "__riscv_vluxei32(from, __riscv_vreinterpret_u32m4(at), count)"
        for verb, (more, narrow) in loads.items():
            wide = f"__riscv_v{'s' if sign == 's' else 'z'}ext_vf{32 // bits}({narrow}, count)"
            result = wide if sign == "s" else f"__riscv_vreinterpret_i32m4({wide})"
            yield "INTS", f"{verb}_{name}", f"const {name}_t *from{more}", [f"return {result};"]
    halves = "__riscv_vncvt_x(a, count)"
    yield one("void", "store_int16", "void *to, INTS a", "vse16", f"(int16_t *)to, {halves}")
    yield one("void", "store_int8", "void *to, INTS a", "vse8", f"(int8_t *)to, __riscv_vncvt_x({halves}, count)")
    yield one("PAIRS", "load_int64", "const void *from", "vlseg2e32_v_i32m4x2", "from")
    for position, word in enumerate(("low", "high")):
        yield "INTS", f"{word}_words", "PAIRS a", ["(void)count;", f"return __riscv_vget_i32m4(a, {position});"]


def strip_helpers() -> str:
    """Returns them with their declarations, as the files in c/ have theirs."""
    source = ""
    for unit, functions, count in (("helium", _helium(), ""), ("rvv", _rvv(), ", ptrdiff_t count")):
        for kind, name, parameters, body in functions:
            lines = [
                f"EMX_EXPANDED {kind} emx_{unit}_{name}({parameters}{count})",
                "{",
                *(f"    {x}" for x in body),
                "}",
            ]
            text = "\n".join(lines)
            for placeholder, element in _VECTORS.items():
                text = text.replace(placeholder, f"emx_{unit}_{element}s")
            needs = dict.fromkeys(re.findall(r"\b(?:emx_\w+|EMX_\w+|float)\b", text))
            del needs[f"emx_{unit}_{name}"]
            source += f"//: emx_{unit}_{name}: {' '.join(needs)}\n{text.replace(', count)', ', (size_t)count)')}\n"
    return source
