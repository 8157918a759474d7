"""Deep chains of layers that each change a dynamic extent."""

from random import Random

import numpy as np

from emx_cgen.harness.findings.drawing.growing import Drawn, Guide
from emx_cgen.harness.findings.drawing.models import floats, parse_model

# Each makes {y} from {x}, of shape [N, 2, W]. {s} is a stride, {p} and {q} are 0 or 1. `#` makes a name unique.
STEPS = (
    "{y} = Conv({x}, k3)",
    "{y} = Conv<strides = [{s}], pads = [{p}, {q}]>({x}, k2)",
    "{y} = Conv<dilations = [{s}], pads = [{p}, 0]>({x}, k3)",
    '{y} = Conv<strides = [{s}], auto_pad = "SAME_UPPER">({x}, k3)',
    "{y} = ConvTranspose<strides = [{s}], pads = [{p}, {q}]>({x}, k3)",
    "{y} = MaxPool<kernel_shape = [2], strides = [{s}], pads = [1, {q}], ceil_mode = {p}>({x})",
    "{y} = AveragePool<kernel_shape = [3], strides = [{s}], pads = [1, 1], count_include_pad = {p}>({x})",
    # With the Conv, onnxruntime refuses a window that is larger than the input, where the two differ.
    "a# = MaxPool<kernel_shape = [2], strides = [{s}]>({x})  b# = Conv<strides = [{s}]>({x}, k2)  {y} = Sub(a#, b#)",
    "{y} = Slice({x}, c{p}, last, c2, c{s})",
    "{y} = Slice({x}, c{s}, end, c2)",
    "{y} = Slice({x}, last, front, c2, last)",
    "{y} = Slice({x}, tail, end, c2)",
    "{y} = Slice({x}, c{p}, head, c2)",
    "a# = Concat<axis = 0>(c{s}, c{p})  {y} = Pad({x}, a#, , c2)",
    "a# = Concat<axis = 0>(last, c{p})  {y} = Pad({x}, a#, , c2)",
    *(
        f'a# = Concat<axis = 0>(c{{p}}, c{{s}})  {{y}} = Pad<mode = "{mode}">({{x}}, a#, , c2)'
        for mode in ("edge", "reflect", "wrap")
    ),
    *(f"{{y}} = Resize({{x}}, , {scales})" for scales in ("double", "shrink", "grow")),
    "a# = Conv({x}, k3)  b# = Slice({x}, c1, last, c2)  {y} = Add(a#, b#)",
    "a# = Conv<dilations = [2]>({x}, k2)  b# = Tanh(a#)  d# = Slice({x}, c2, end, c2)  {y} = Add(b#, d#)",
    "a# = Slice({x}, c0, c{s}, c2)  {y} = Concat<axis = 2>({x}, a#)",
    "a#, b# = Split<axis = 2, num_outputs = 2>({x})  {y} = Concat<axis = 2>(b#, a#)",
    "a# = Shape<start = 2>({x})  b# = Div(a#, c2)  d# = Mul(b#, c2)  {y} = Slice({x}, c0, d#, c2)",
    "a# = Shape<start = 2>({x})  b# = Neg(a#)  d# = Mod(b#, c3)  e# = Concat<axis = 0>(c0, d#)"
    "  {y} = Pad({x}, e#, , c2)",
)
LISTS = {"c0": 0, "c1": 1, "c2": 2, "c3": 3, "last": -1, "tail": -90, "head": 150, "end": 2**62, "front": -(2**62)}
WEIGHTS = {
    **{name: np.array([value]) for name, value in LISTS.items()},
    **{name: np.array([1, 1, scale], np.float32) for name, scale in {"double": 2, "shrink": 0.75, "grow": 1.5}.items()},
    "k2": floats(2, 2, 2) / 2,
    "k3": floats(2, 2, 3) / 2,
}


def deep_chain(chance: Random, guide: Guide) -> Drawn:
    depth, lines = chance.randint(8, 24), []
    for n in range(depth):
        numbers = {"s": chance.choice([1, 1, 2]), "p": chance.randint(0, 1), "q": chance.randint(0, 1)}
        lines.append(chance.choice(STEPS).format(x=f"t{n}", y=f"t{n + 1}", **numbers).replace("#", str(n)))
    model = parse_model(f"g (float[N, 2, W] t0) => (t{depth}) {{ {'  '.join(lines)} }}", weights=WEIGHTS)
    widths = [chance.randint(least, 2 * least) for least in (2, 8, 20, 50, 200)]
    return Drawn.of(model, [{"t0": floats(chance.randint(1, 2), 2, width)} for width in widths], atol=1e-5, noise=1e-4)
