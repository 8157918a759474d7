"""`package --for web`, installed by npm and run by Node, and the example page in Chromium."""

import json
import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from firmware_support import require_target
from support import floats, parse_model

from emx_cgen.cli import main
from emx_cgen.runner.machines import find_tool

EXAMPLES = Path(__file__).parents[2] / "examples"
W = floats(200, 150)
MODEL = parse_model(
    """g (float[N, 200] x, int64[M] i, string[1] word, float[1] s) => (y, found, picked, twice, count, t) {
        y = MatMul(x, w) found = NonZero(i) picked = Gather(table, i) twice = StringConcat(word, word)
        t = Add(s, one) count = Identity(t) }""",
    weights={"w": W, "one": np.float32(1), "table": np.int8([-5, 6, 7])},
)
SCRIPT = """
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { load } from "tagger";

const model = await load();
assert.deepEqual(model.inputs[0], { name: "x", type: "tensor(float)", shape: ["N", 200], keys: [] });
const x = Float32Array.from(JSON.parse(readFileSync("x.json")));
const feeds = { x, i: BigInt64Array.of(2n, 0n, 1n), word: ["né"] };
const first = model.run(feeds);
const large = model.run({ ...feeds, x: { data: new Float32Array(3000 * 200), dims: [3000, 200] } });
assert.deepEqual([large.y.dims, large.count.data[0]], [[3000, 150], 2]);
assert.deepEqual(first.found, { data: BigInt64Array.of(0n, 2n), dims: [1, 2] });
assert.deepEqual([first.picked.data, first.twice.data], [Int8Array.of(7, -5, 6), ["néné"]]);
assert.throws(() => model.run({ ...feeds, x: x.subarray(1) }), /599 elements/);
assert.throws(() => model.run({ ...feeds, x: { data: x, dims: [6, 100] } }), /has the shape/);
assert.throws(() => model.run({ ...feeds, i: Int32Array.of(0) }), /is no BigInt64Array/);
assert.throws(() => model.run({ x }), /the inputs given/);
assert.throws(() => model.run({ ...feeds, i: BigInt64Array.of(3n) }), { status: 1, message: /'picked' \\(Gather\\)/ });
model.reset();
assert.deepEqual(model.run(feeds), first);
const weights = readFileSync("node_modules/tagger/weights.bin");
weights[1000] ^= 1;
await assert.rejects(load({ weights }), /damaged/);
console.log(JSON.stringify([...first.y.data]));
"""


@pytest.mark.slow
def test_npm_installs_it_and_node_runs_it(tmp_path):
    require_target("wasm32")
    onnx.save(MODEL, tmp_path / "tagger.onnx")
    assert main(["package", str(tmp_path / "tagger.onnx"), str(tmp_path / "module"), "--for=web", "--state=s=t"]) == 0
    assert '"i": Input<BigInt64Array>;' in (tmp_path / "module" / "index.d.ts").read_text()
    (app := tmp_path / "app").mkdir()
    (app / "package.json").write_text('{"type": "module"}')
    (app / "x.json").write_text(json.dumps((x := floats(3, 200)).ravel().tolist()))
    (app / "main.js").write_text(SCRIPT)
    install = [find_tool("npm", "npm"), "install", "--offline", "--no-audit", "--install-links", "../module"]
    subprocess.run(install, cwd=app, check=True)
    shutil.rmtree(tmp_path / "module")
    y = json.loads(subprocess.check_output(["node", "main.js"], cwd=app))
    np.testing.assert_allclose(np.reshape(y, (3, 150)), x @ W, atol=1e-4)


def test_what_a_browser_could_not_take_is_refused(tmp_path, capsys):
    onnx.save(parse_model("g (float[1] x) => (y) { y = SequenceConstruct(x) }"), tmp_path / "m.onnx")
    for flags, words in (([], "only tensors"), (["--target=generic"], "cannot run code for generic")):
        assert main(["package", str(tmp_path / "m.onnx"), str(tmp_path / "out"), "--for=web", *flags]) != 0
        assert words in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_example_page_classifies_a_drawing(browser, tmp_path):
    require_target("wasm32")
    shutil.copy(EXAMPLES / "web" / "index.html", tmp_path)
    assert main(["package", str(EXAMPLES / "shapes.onnx"), str(tmp_path / "shapes"), "--for=web"]) == 0
    page = browser.new_page()
    page.route("**/*", lambda route: route.fulfill(path=tmp_path / route.request.url.split("/", 3)[3]))
    page.goto("http://localhost/index.html")
    page.get_by_text("Draw a shape").wait_for()
    box = page.locator("canvas").bounding_box()
    circle = [(0.5 + 0.3 * math.cos(k * math.pi / 10), 0.5 + 0.3 * math.sin(k * math.pi / 10)) for k in range(21)]
    for name, points in {"circle": circle, "triangle": [(0.5, 0.2), (0.8, 0.8), (0.2, 0.8), (0.5, 0.2)]}.items():
        page.get_by_role("button", name="Clear").click()
        for count, (x, y) in enumerate(points):
            page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
            if count == 0:
                page.mouse.down()
        page.mouse.up()
        assert page.locator("output").inner_text().startswith(f"A {name}")
