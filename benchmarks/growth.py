"""Families of models that could grow out of proportion, for benchmarks/scale.py. Each takes a path and a size."""

WEIGHTS = """float[1, 1, 3] k = {0.25, 0.5, 0.25}, int64[1] one = {1}, int64[1] last = {-1}, int64[1] axis = {2},
    int64[1] first = {-9999999999}, int64[6] pads = {0, 0, 2, 0, 0, 1}, float[3] scales = {1, 1, 0.99}"""
# Each makes {y} from {x}; `#` makes a name unique.
STEPS = {
    "unpadded Conv": "{y} = Conv({x}, k)",
    "pooling": "{y} = MaxPool<kernel_shape = [2]>({x})",
    "Slice": "{y} = Slice({x}, one, last, axis)",
    "reversing Slice": "{y} = Slice({x}, last, first, axis, last)",
    "Pad": "{y} = Pad({x}, pads)",
    "reflecting Pad": '{y} = Pad<mode = "reflect">({x}, pads)',
    "Resize": "{y} = Resize({x}, , scales)",
    "cropped residual": "a# = Conv({x}, k)  b# = Slice({x}, one, last, axis)  {y} = Add(a#, b#)",
}


def save(path, inputs, nodes, output):
    import onnx

    graph = f"growth ({inputs}) => ({output}) <{WEIGHTS}> {{ {' '.join(nodes)} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}'), path)


def chain(step, path, depth):
    nodes = [STEPS[step].format(x=f"t{n}", y=f"t{n + 1}").replace("#", str(n)) for n in range(depth)]
    save(path, "float[1, 1, W] t0", nodes, f"t{depth}")


def wide_split(path, parts):
    """Each part gets a layer of its own before the Concat."""
    pieces, results = (", ".join(f"{name}{n}" for n in range(parts)) for name in "pq")
    nodes = [f"{pieces} = Split<axis = 1, num_outputs = {parts}>(x)"]
    nodes += [f"q{n} = Softmax(p{n})" for n in range(parts)]
    save(path, "float[B, W] x", [*nodes, f"y = Concat<axis = 1>({results})"], "y")


def many_dimensions(path, count):
    """A Concat of inputs that each have a dimension of their own."""
    inputs = ", ".join(f"float[d{n}] x{n}" for n in range(count))
    save(path, inputs, [f"y = Concat<axis = 0>({', '.join(f'x{n}' for n in range(count))})"], "y")


def folded_chain(path, depth):
    """Each step reads the one before twice, and all of it is constant."""
    nodes = ["size = Constant<value_ints = [20000]>()  t0 = ConstantOfShape<value = float[1] {1}>(size)"]
    nodes += [f"s{n} = Sin(t{n})  t{n + 1} = Add(t{n}, s{n})" for n in range(depth)]
    save(path, "float[20000] x", [*nodes, f"y = Add(x, t{depth})"], "y")


def folded_product(path, thousands):
    """A few bytes of model describe a constant of that many thousand elements, and its product with itself."""
    side = round((1000 * thousands) ** 0.5)
    nodes = [f"size = Constant<value_ints = [{side}, {side}]>()  c = ConstantOfShape<value = float[1] {{1}}>(size)"]
    nodes += ["d = CumSum(c, one)  p = MatMul(d, d)  s = ReduceSum(p, one)  y = Add(x, s)"]
    save(path, "float[1] x", nodes, "y")


def parallel_branches(path, count):
    """Each branch has two layers, and all meet in one Concat."""
    nodes = [f"a{n} = Conv<pads = [1, 1]>(x, k)  b{n} = Tanh(a{n})  c{n} = Conv(b{n}, k)" for n in range(count)]
    save(path, "float[1, 1, 256] x", [*nodes, f"y = Concat<axis = 1>({', '.join(f'c{n}' for n in range(count))})"], "y")


def equal_layers(path, depth):
    nodes = [f"a{n} = Conv<pads = [1, 1]>(t{n}, k)  t{n + 1} = Relu(a{n})" for n in range(depth)]
    save(path, "float[1, 1, 1024] t0", nodes, f"t{depth}")


def category_chain(path, count):
    """One categorical split of a tree, spelt as a test of equality for each member."""
    import onnx

    size = 2 * count + 1
    leaves = [*range(1, size, 2), size - 1]
    lists = {
        "nodes_nodeids": range(size),
        "nodes_modes": ["BRANCH_EQ", "LEAF"] * count + ["LEAF"],
        "nodes_values": map(float, range(size)),
        "nodes_truenodeids": range(1, size + 1),
        "nodes_falsenodeids": range(2, size + 2),
        "target_nodeids": leaves,
        "target_weights": [1.0] * count + [2.0],
        **dict.fromkeys(("nodes_treeids", "nodes_featureids"), (0,) * size),
        **dict.fromkeys(("target_treeids", "target_ids"), (0,) * len(leaves)),
    }
    text = "g (float[N, 1] x) => (y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1>(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> {text}')
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(name, list(items)) for name, items in lists.items())
    onnx.save(model, path)
