"""A `main` that runs the model once, on inputs from a file or on seeded ones, and prints the results."""

from __future__ import annotations

import json

from emx_cgen.codegen.interface.older_abi import OlderAbi
from emx_cgen.codegen.interface.signature import Parameter, Signature
from emx_cgen.codegen.printing.expressions import ExpressionPrinter, Uses
from emx_cgen.codegen.printing.names import string_literal
from emx_cgen.codegen.printing.statements import INDENT, call_lines, function_text, indented, return_if
from emx_cgen.ir.dtypes import BOOL, FLOAT32, STRING, DType, Kind
from emx_cgen.ir.evaluate import evaluate_extent
from emx_cgen.ir.expr import variable
from emx_cgen.ir.scalar import cast
from emx_cgen.ir.statements import Status

_LITERAL_CHARACTERS = 2000  # C99 promises only 4095
_USUAL_ULP = 1000  # the limit that each line of txt-emmtrix states


def testbench_source(signature: Signature, abi: OlderAbi | None, output_format: str, uses: Uses) -> str:
    return _Testbench(signature, abi, output_format, uses).source()


class _Testbench:
    """Dynamic dimensions are 1, as the raw input file cannot state them."""

    def __init__(self, signature: Signature, abi: OlderAbi | None, output_format: str, uses: Uses) -> None:
        self._uses, self._use = uses, uses.one
        self._dims = {dim: min(1, int(dim.hi)) for dim in signature.dims}
        if abi:
            signature, self._dims = abi.signature, self._dims | abi.sizes_for(self._dims)
        self._signature = signature
        self._format, _, self._ulp = output_format.partition(":")
        self._inputs = [parameter for parameter in signature.inputs if not parameter.by_value]
        self._arrays = {parameter.name: f"emx_test_data_{parameter.name}" for parameter in signature.parameters}
        self._extents = {name: f"emx_test_extents[{n}]" for n, name in enumerate(signature.extent_names)}

    def source(self) -> str:
        signature, name = self._signature, self._signature.name
        arrays = ("true" if p.by_value else f"(void *){self._arrays[p.name]}" for p in signature.parameters)
        arguments = [*map(str, self._dims.values()), *arrays, *(f"&{extent}" for extent in self._extents.values())]
        lines = [line for parameter in (*self._inputs, *signature.outputs) for line in self._declare(parameter)]
        body = [
            "if (emx_argc > 1) {",
            *indented(self._read_inputs()),
            "} else {",
            *indented([line for parameter in self._inputs for line in self._fill(parameter)]),
            "}",
            *self._fail_if(f'!{name}_load("{name}.bin")', f"{name}.bin is missing here, damaged, or another build's"),
            *([f"int emx_test_extents[{len(self._extents)}] = {{0}};"] if self._extents else []),
            f"{self._use('EMX_TEST_TIMER')}(timer_start);",
            *call_lines(f"const int emx_status = {name}", arguments, ";"),
            "EMX_TEST_TIMER(timer_stop);",
            f"static const char *const emx_statuses[] = {{{', '.join(json.dumps(s.name) for s in Status)}}};",
            *self._fail_if("emx_status != 0", "the model returned ", "emx_statuses[emx_status]"),
            *(self._print_json() if self._format == "json" else self._print_text()),
            "return fflush(stdout) != 0;",
        ]
        return function_text([*lines, "int main(int emx_argc, char **emx_argv)"], indented(body))

    def _converted(self, text: str, source: DType, target: DType) -> str:
        value = variable("value", source)
        return ExpressionPrinter({value: text}, self._uses).text(cast(value, target))

    def _call(self, name: str, arguments: str) -> str:
        return f"{self._use(f'emx_test_{name}')}({arguments})"

    def _print(self, text: str) -> list[str]:
        pieces = (text[start : start + _LITERAL_CHARACTERS] for start in range(0, len(text), _LITERAL_CHARACTERS))
        return [f"{self._call('print', string_literal(piece))};" for piece in pieces]

    def _fail_if(self, condition: str, problem: str, subject: str = '""') -> list[str]:
        return return_if(condition, self._call("fail", f"{string_literal(problem)}, {subject}"))

    def _count(self, parameter: Parameter) -> int:
        return evaluate_extent(parameter.capacity, self._dims)

    def _declare(self, parameter: Parameter) -> list[str]:
        array, dtype = self._arrays[parameter.name], parameter.tensor.dtype
        declaration = f"static {self._use(dtype.c_type)} {array}[{max(self._count(parameter), 1)}];"
        if self._format != "json" and not parameter.is_output:
            return [declaration, ""]
        value = f"{array}[i]"
        if dtype is STRING:
            name, value = "string", f"{value}.bytes, sizeof {value}.bytes"
        elif dtype.is_float or self._format == "txt-emmtrix":
            name = "hex" if self._format == "txt-emmtrix" else "float"
            self._use(f"emx_test_print_{name}")
            value = f"(double){self._converted(value, dtype, dtype.wide) if dtype.is_float else value}"
        else:
            name = "signed" if dtype.kind is Kind.INT else "unsigned"
        statement = f"{self._call(f'print_{name}', value)};"
        return [declaration, f"static void emx_test_show_{parameter.name}(ptrdiff_t i) {{ {statement} }}", ""]

    def _read_inputs(self) -> list[str]:
        lines = ['FILE *const emx_file = fopen(emx_argv[1], "rb");']
        lines += self._fail_if("emx_file == NULL", "cannot open the input file ", "emx_argv[1]")
        for parameter in self._inputs:
            array, count = self._arrays[parameter.name], self._count(parameter)
            is_short = f"fread({array}, sizeof {array}[0], {count}u, emx_file) != {count}u"
            lines += self._fail_if(is_short, f"the input file ends before all of {parameter.name}")
            if parameter.tensor.dtype is BOOL:  # any other byte than 0 or 1 would be undefined behaviour
                lines += self._for_each(parameter, f"{array}[emx_i] = ((unsigned char *){array})[emx_i] != 0u;")
        return [*lines, "(void)fclose(emx_file);"]

    def _fill(self, parameter: Parameter) -> list[str]:
        element, dtype = f"{self._arrays[parameter.name]}[emx_i]", parameter.tensor.dtype
        if dtype is STRING:
            return self._for_each(parameter, f"{element}.bytes[0] = (char)('a' + ({self._call('random', '')} % 26u));")
        if dtype.is_float:
            value = self._converted("((float)emx_test_random() / 16777216.0f)", FLOAT32, dtype)
            self._uses.add("float", "emx_test_random")
        else:  # the wider integers are mostly indices, for which 0 and 1 are safe
            least, span = (dtype.limits[0], 2**dtype.bits) if dtype.bits <= 8 else (0, 2)
            value = f"({dtype.c_type})((int)({self._call('random', '')} % {span}u){f' - {-least}' if least else ''})"
        return self._for_each(parameter, f"{element} = {value};")

    def _for_each(self, parameter: Parameter, statement: str) -> list[str]:
        return [f"for (ptrdiff_t emx_i = 0; emx_i < {self._count(parameter)}; ++emx_i) {{", INDENT + statement, "}"]

    def _print_json(self) -> list[str]:
        lines = []
        for opening, parameters in (('{"inputs":{', self._inputs), ('},"outputs":{', self._signature.outputs)):
            lines += self._print(opening)
            for position, parameter in enumerate(parameters):
                lines += self._print(f"{',' if position else ''}{json.dumps(parameter.tensor.name)}:")
                lines.append(self._call("print_tensor", self._described(parameter)) + ";")
        return [*lines, *self._print("}}\n")]

    def _print_text(self) -> list[str]:
        """The outputs alone, as emx-onnx-cgen 1.4 prints them."""
        lines = []
        for position, parameter in enumerate(self._signature.outputs):
            if self._format == "txt":
                lines += self._print("\n" * bool(position) + f"{parameter.tensor.name}:\n")
                lines.append(self._call("print_rows", self._described(parameter)) + ";")
            else:
                label = string_literal(f"#ULP{float(self._ulp or _USUAL_ULP):.15g} {parameter.tensor.name}")
                lines.append(self._call("print_elements", f"{label}, {self._described(parameter)}") + ";")
        return lines

    def _described(self, parameter: Parameter) -> str:
        """The arguments that describe a tensor: its rank, its shape, and the function that prints an element."""
        shape = [
            self._extents[name] if (name := parameter.extent_names.get(axis)) else evaluate_extent(n, self._dims)
            for axis, n in enumerate(parameter.tensor.shape)
        ]
        extents = f"(const ptrdiff_t[]){{{', '.join(map(str, shape))}}}" if shape else "NULL"
        return f"{len(shape)}, {extents}, emx_test_show_{parameter.name}"
