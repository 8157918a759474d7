"""The operators of ai.onnx.ml, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_close, floats, make_model, run_compiled, run_onnxruntime

import emx_cgen
from emx_cgen.errors import InvalidModelError, StatusError, UnsupportedError

TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
LEVELS = (-np.inf, -1.0, 0.0, 0.25, 1.0, np.inf)


def ml(op_type, inputs="x", **attributes):
    return op_type, inputs.split(), attributes


def model_of(specs, inputs, version=3):
    nodes = [
        helper.make_node(op, names, [f"y{k}", f"z{k}"][: 1 + ("Classifier" in op)], domain="ai.onnx.ml", **attributes)
        for k, (op, names, attributes) in enumerate(specs)
    ]
    dims = {name: [f"{name}_rows", *value.shape[1:]] for name, value in inputs.items() if value.ndim == 2}
    model = make_model(nodes, inputs, [name for node in nodes for name in node.output], dims=dims)
    next(entry for entry in model.opset_import if entry.domain).version = version
    return model


def check(specs, inputs, version=3, model=None, **options):
    model = model or model_of(specs, inputs, version)
    got = run_compiled(model, inputs, **{"semantics": "onnxruntime", "sanitize": True, **options})
    assert_close(got, run_onnxruntime(model, inputs))


def values(count, seed=0):
    return floats(count, seed=seed).tolist()


def test_features():
    inputs = {
        "x": np.float32([[0, 0, 0], [-4, 2, 1], [-1, -2, -3]]),
        "n": np.array([[0, 5, -2], [7, 0, 0], [1, 1, 1]]),
        "d": np.array([1.5, -2, 3]),
        "gaps": np.float32([[np.nan, 1, np.nan]]),
        "at": np.array([[2, 0], [0, 1]]),
        "s": np.array(["b", "é", "zz"], object),
    }
    specs = [
        *(ml("Scaler", name, offset=[1.0, 2, 3], scale=[0.5, 2, -1]) for name in "xnd"),
        ml("Scaler", offset=[1.0], scale=[3.0]),
        *(ml("Normalizer", name, norm=norm) for name in "xnd" for norm in ("MAX", "L1", "L2")),
        ml("Binarizer", threshold=1.0),
        ml("Imputer", "gaps", imputed_value_floats=[7.0, 8, 9], replaced_value_float=np.nan),
        ml("Imputer", "n", imputed_value_int64s=[4]),
        *(ml("ArrayFeatureExtractor", f"{name} at") for name in "xds"),
        ml("FeatureVectorizer", "x x", inputdimensions=[2, 5]),
        ml("FeatureVectorizer", "d", inputdimensions=[3]),
        *(ml("OneHotEncoder", name, cats_int64s=[1, 7, -2, 0]) for name in "xnd"),
        ml("OneHotEncoder", "s", cats_strings=["é", "a", "b"]),
        *(ml("CategoryMapper", name, cats_int64s=[7, 1], cats_strings=["é", "b"], default_string="?") for name in "ns"),
        ml("ZipMap", classlabels_strings=["a", "*/", "é"]),
        ml("ZipMap", classlabels_int64s=[9, 3, 5]),
    ]
    check(specs, inputs)


@pytest.mark.parametrize("version", [1, 2, 4])
def test_label_encoder(version):
    inputs = {
        "int64s": np.array([2, 0, 9, -1]),
        "strings": np.array(["a", "b", ""], object),
        "floats": np.float32([1, np.nan, -0.0, 5]),
    }
    lists = {"int64s": [9, 2, 2, 4], "strings": ["b", "", "b", "c"], "floats": [1.0, np.nan, 0.0, 1.0]}
    specs = [
        ml("LabelEncoder", a, **{f"keys_{a}": lists[a], f"values_{b}": lists[b][::-1]}) for a in lists for b in lists
    ]
    if version == 1:
        specs = [ml("LabelEncoder", name, classes_strings=["b", "c", "a"]) for name in ("int64s", "strings")]
    check(specs, inputs, version)


def test_label_encoder_as_specified():
    inputs = {"x": np.float32([1, np.nan])}
    model = model_of([ml("LabelEncoder", keys_floats=[1.0, np.nan, 1.0], values_int64s=[1, 2, 3])], inputs, 2)
    assert run_compiled(model, inputs)[0].tolist() == [3, 2]


def map_model(specs, key_type, value_type):
    model = model_of(specs, {})
    declared = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(value_type, []))
    model.graph.input.append(helper.make_value_info("x", declared))
    return model


def test_maps_of_floats():
    specs = [ml("DictVectorizer", string_vocabulary=["é", "a", "b", "é"])]
    check(specs, {"x": {"b": 2.0, "?": 1.0, "é": 3.0}}, model=map_model(specs, TensorProto.STRING, TensorProto.FLOAT))
    specs = [
        ml("CastMap", cast_to=to, map_form=form, max_map=5)
        for to in ("TO_FLOAT", "TO_INT64")
        for form in ("DENSE", "SPARSE")
    ]
    check(specs, {"x": {7: 2.5, 0: -1.0, 2: 4.0}}, model=map_model(specs, TensorProto.INT64, TensorProto.FLOAT))


def test_maps_of_strings():
    specs = [ml("DictVectorizer", int64_vocabulary=[1, 2, 3]), ml("CastMap")]
    got = run_compiled(map_model(specs, TensorProto.INT64, TensorProto.STRING), {"x": {3: "1.5", 1: "-2"}})
    assert [y.tolist() for y in got] == [[["-2", "", "1.5"]], [[-2.0, 1.5]]]


def test_linear_models():
    specs = [
        spec
        for post in TRANSFORMS
        for n in (1, 3)
        for shared in [{"coefficients": values(4 * n), "intercepts": values(n), "post_transform": post}]
        for spec in (
            ml("LinearRegressor", targets=n, **shared),
            ml("LinearClassifier", classlabels_strings=list("abc")[: max(n, 2)], **shared),
        )
    ]
    specs.append(
        ml("LinearRegressor", targets=2, coefficients=[0.05] * 8, intercepts=[0.2, 0.85], post_transform="PROBIT")
    )
    specs.append(ml("LinearClassifier", "n", coefficients=values(8), intercepts=[0.0, 1], classlabels_ints=[4, 2]))
    check(specs, {"x": floats(9, 4).clip(-0.6, 0.6), "n": np.arange(8).reshape(2, 4)})


def svm_classifier(sizes, kernel, probabilities, post="NONE", positive=False):
    pairs, total = len(sizes) * (len(sizes) - 1) // 2, sum(sizes)
    extra = {"prob_a": values(pairs, 1), "prob_b": values(pairs, 2)} if probabilities else {}
    coefficients = values(total * (len(sizes) - 1))
    return ml(
        "SVMClassifier",
        classlabels_ints=[7, 3, 5, 1][: len(sizes)],
        vectors_per_class=sizes,
        support_vectors=values(4 * total),
        coefficients=np.abs(coefficients).tolist() if positive else coefficients,
        rho=values(pairs, 3),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3],
        post_transform=post,
        **extra,
    )


def test_support_vector_machines():
    kernels = ("LINEAR", "POLY", "RBF", "SIGMOID")
    specs = [svm_classifier([2, 3], kernel, k % 2) for k, kernel in enumerate(kernels)]
    specs += [svm_classifier([2, 1, 3, 2], "RBF", probabilities) for probabilities in (False, True)]
    specs += [svm_classifier([2, 3], "RBF", False, post) for post in TRANSFORMS[1:3]]
    specs += [
        ml(
            "SVMClassifier",
            classlabels_strings=list("abc"),
            coefficients=values(12),
            rho=[0.5],
            kernel_params=[0.0] * 3,
        )
    ]
    shared = {"rho": [0.2], "kernel_params": [0.3, 0.5, 2]}
    specs += [
        ml(
            "SVMRegressor",
            n_supports=3,
            support_vectors=values(12),
            coefficients=values(3),
            kernel_type=kernel,
            one_class=k == 2,
            **shared,
        )
        for k, kernel in enumerate(kernels)
    ]
    specs += [ml("SVMRegressor", coefficients=values(4), post_transform="LOGISTIC", **shared)]
    check(specs, {"x": floats(30, 4)})


def forest(stem, trees, depth, votes, modes=MODES):
    """`votes(rng)` gives a leaf's targets and weights."""
    rng = np.random.default_rng([trees, depth])
    nodes, leaves = [], []
    for tree in range(trees):
        depths = [0]
        for own, level in enumerate(depths):
            if level == depth or (rng.random() < 0.4 and own != len(depths) - 1):
                nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
                leaves += [(tree, own, target, weight) for target, weight in votes(rng)]
            else:
                test = f"BRANCH_{rng.choice(modes)}", rng.integers(4), rng.choice(LEVELS)
                nodes.append((tree, own, *test, len(depths), len(depths) + 1, rng.integers(2)))
                depths += [level + 1] * 2
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names.append("missing_value_tracks_true")
    attributes = {f"nodes_{name}": list(column) for name, column in zip(names, zip(*nodes))}
    return attributes | {
        f"{stem}_{name}": list(c) for name, c in zip(("treeids", "nodeids", "ids", "weights"), zip(*leaves))
    }


def samples(dtype=np.float32):
    return np.random.default_rng(1).choice([*LEVELS, np.nan, -0.0, 0.1, 0.25 + 1e-12, -7], (150, 4)).astype(dtype)


def for_each(targets):
    return lambda rng: [(target, rng.normal()) for target in range(targets)]


def for_one(targets):
    return lambda rng: [(rng.integers(targets), rng.normal())]


def test_tree_regressors():
    specs = [ml("TreeEnsembleRegressor", n_targets=1, **forest("target", 11, 4, for_each(1), [mode])) for mode in MODES]
    specs += [
        ml(
            "TreeEnsembleRegressor",
            name,
            n_targets=3,
            aggregate_function=how,
            base_values=values(3) if name == "d" else None,
            **forest("target", 3, depth, votes),
        )
        for how in ("SUM", "AVERAGE", "MIN", "MAX")
        for name, depth, votes in (("x", 13, for_one(3)), ("d", 3, for_each(3)))
    ]
    specs += [
        ml("TreeEnsembleRegressor", "n", n_targets=n, post_transform=post, **forest("target", 2, depth, for_each(n)))
        for n, depth, post in ((1, 0, "NONE"), (1, 2, "LOGISTIC"), (2, 2, "SOFTMAX"))
    ]
    check(specs, {"x": samples(), "d": samples(np.float64), "n": floats(2, 4)})


def test_tree_classifiers():
    specs = [
        ml(
            "TreeEnsembleClassifier",
            classlabels_strings=list("abc"),
            post_transform=post,
            base_values=values(3),
            **forest("class", 9, 3, votes),
        )
        for post, votes in zip(TRANSFORMS, [for_each(3), for_one(3)] * 2)
    ]
    specs += [
        ml(
            "TreeEnsembleClassifier",
            classlabels_int64s=[5, 7],
            post_transform=post,
            base_values=[0.1],
            **forest("class", 5, 3, votes),
        )
        for post in TRANSFORMS[:3]
        for votes in (for_each(1), lambda rng: [(0, rng.random() / 6)])
    ]
    check(specs, {"x": samples()}, version=1)


def test_two_classes_with_a_score_each():
    inputs, trees = {"x": samples()}, forest("class", 3, 3, for_each(2), ["LEQ"])
    model = model_of([ml("TreeEnsembleClassifier", classlabels_int64s=[5, 7], **trees)], inputs)
    scores = run_onnxruntime(model, inputs)[1]
    assert_close(run_compiled(model, inputs), [np.array([5, 7])[scores.argmax(1)], scores])
    with pytest.raises(UnsupportedError, match="semantics"):
        emx_cgen.compile(model, semantics="onnxruntime")


def test_a_target_without_a_vote_keeps_its_base_value():
    inputs, trees = {"x": samples()}, forest("target", 1, 2, for_each(1), ["LT"])
    model = model_of([ml("TreeEnsembleRegressor", n_targets=2, base_values=[0.0, 3.0], **trees)], inputs)
    assert set(run_compiled(model, inputs)[0][:, 1]) == {3}
    with pytest.raises(UnsupportedError, match="semantics"):
        emx_cgen.compile(model, semantics="onnxruntime")


@pytest.mark.parametrize(("semantics", "want"), [("onnx", 2), ("onnxruntime", 1)])
def test_nan_at_a_test_of_inequality(semantics, want):
    trees = forest("target", 1, 1, for_each(1), ["NEQ"])
    trees |= {"nodes_missing_value_tracks_true": [0] * 3, "target_weights": [1.0, 2.0]}
    inputs = {"x": np.full((1, 4), np.nan, np.float32)}
    model = model_of([ml("TreeEnsembleRegressor", n_targets=1, **trees)], inputs)
    assert run_compiled(model, inputs, semantics=semantics)[0] == want


def test_tree_ensemble_with_sets():
    tensor = numpy_helper.from_array
    trees = {
        "tree_roots": [0, 3],
        "nodes_modes": tensor(np.uint8([6, 1, 6, 2])),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": tensor(np.float32([0, 0.25, 0, 0])),
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "nodes_missing_value_tracks_true": [0, 1, 0, 1],
        "membership_values": tensor(np.float32([1, -7, 0, np.nan, -1, np.nan])),
        "leaf_targetids": [0, 1, 0, 1, 0, 1],
        "leaf_weights": tensor(floats(6)),
        "n_targets": 2,
    }
    inputs = {"x": np.trunc(samples())}
    check([ml("TreeEnsemble", aggregate_function=k, post_transform=k, **trees) for k in range(4)], inputs, 5)
    specs = [ml("TreeEnsemble", post_transform=k, **trees) for k in range(3)]
    scores, softmax, logistic = run_compiled(model_of(specs, inputs, 5), inputs)
    assert_close(
        [softmax, logistic], [np.exp(scores) / np.exp(scores).sum(1, keepdims=True), 1 / (1 + np.exp(-scores))]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "does not exist"),
        ({"nodes_featureids": [4, 0, 0]}, "features"),
        ({"nodes_featureids": [0]}, "length"),
        ({"target_ids": [0, 1]}, "target"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode"),
    ],
)
def test_malformed_trees(change, message):
    spec = ml("TreeEnsembleRegressor", n_targets=1, **forest("target", 1, 1, for_each(1)) | change)
    with pytest.raises(InvalidModelError, match=message):
        emx_cgen.compile(model_of([spec], {"x": samples()}))


@pytest.mark.parametrize("spec", [ml("OneHotEncoder", cats_int64s=[1], zeros=0), ml("ArrayFeatureExtractor", "x x")])
def test_bad_values_give_a_status(spec):
    inputs = {"x": np.array([1, 2])}
    with pytest.raises(StatusError):
        run_compiled(model_of([spec], inputs), inputs, sanitize=True)
