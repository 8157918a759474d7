// What the cells say of a model that is dropped on the page. lookup.py is its twin, and has onnx to infer the types.

const MOST_DEPTH = 100; // of subgraphs and calls; a function that calls itself would never end
const cellsByText = new Map(cells.map((cell) => [cellText(cell), cell]));
const LITERALS = { value_int: "int64", value_ints: "int64", value_string: "string", value_strings: "string" };
let dropped; // the model's name, and its nodes or why it cannot be read

// The types of a node's outputs, where the standard's type constraints alone do not tell them.
function specialTypes({ operator, attributes }, given, inner) {
  const stated = attributes.find(({ name }) => ["to", "dtype", "output_dtype", "output_datatype"].includes(name));
  const has = (part) => attributes.some(({ name }) => name.includes(part));
  if (stated?.integer) return [data.typing.names[stated.integer]];
  if (operator === "Constant" || operator === "ConstantOfShape" || (operator === "Optional" && !given[0])) {
    return [data.typing.names[attributes[0]?.code] || LITERALS[attributes[0]?.name] || "float32"];
  }
  if (inner.length) return inner[0].slice(operator === "Loop" ? 1 : 0);
  if (operator === "QuantizeLinear") return [given[2] || "uint8"];
  if (operator === "DequantizeLinear") return [given[1]];
  if (operator.endsWith("Classifier")) return [has("classlabels_strings") ? "string" : "int64"];
  if (operator === "LabelEncoder") return [has("values_strings") ? "string" : has("values_int") ? "int64" : undefined];
  return /Window$|^MelWeight|^Random(Normal|Uniform)$|^SequenceEmpty/.test(operator) ? ["float32"] : [];
}

// Adds each node with its cell to `found`, and returns the types of the graph's outputs.
function walkGraph(graph, scope, given, found) {
  if (scope.depth > MOST_DEPTH) throw new Error("its functions or subgraphs nest too deeply");
  const types = new Map([...scope.types, ...graph.inputs.map((name, index) => [name, given[index]])]);
  const declared = new Map(graph.codes.map(([name, code]) => [name, data.typing.names[code]]));
  for (const [name, type] of declared) types.set(name, type);
  const inside = { ...scope, types, depth: scope.depth + 1 };
  for (const written of graph.nodes) {
    const attributes = written.attributes.flatMap((own) => {
      const passed = own.reference ? scope.attributes.find(({ name }) => name === own.reference) : own;
      return passed ? [{ ...passed, name: own.name }] : [];
    });
    const node = { ...written, attributes };
    const inputs = node.inputs.map((name) => types.get(name));
    const assign = (results) =>
      node.outputs.forEach((name, index) => name && types.set(name, declared.get(name) || results(index)));
    const body = scope.functions.get([node.domain, node.operator, node.overload].join(" "));
    if (body) {
      const call = { ...inside, types: [], attributes: [...attributes, ...body.defaults], opsets: body.opsets };
      const results = walkGraph(body, call, inputs, found);
      assign((index) => results[index]);
      continue;
    }
    const operator = node.domain ? `${node.domain}.${node.operator}` : node.operator;
    const opset = scope.opsets.get(node.domain) || 0;
    const version = node.domain || opset <= data.typing.newest ? versionAt(operator, opset) : 0;
    const entry = { name: node.name, operator, version, type: "" };
    found.push(entry);
    const bodyInputs = node.operator === "Loop" ? ["int64", "bool", ...inputs.slice(2)] : inputs;
    const inner = attributes.flatMap(({ graphs }) => graphs).map((one) => walkGraph(one, inside, bodyInputs, found));
    const [isOutput, position, ...rules] = data.typing.rules[`${operator}-${version}`] || [0, 0];
    const special = specialTypes(node, inputs, inner);
    assign((index) => {
      const rule = rules[Math.min(index, rules.length - 1)];
      if (rule === undefined) return undefined;
      return special[index] || (typeof rule === "string" ? rule : inputs[rule ?? 0]);
    });
    entry.type = (version && types.get((isOutput ? node.outputs : node.inputs)[position])) || "";
  }
  return graph.outputs.map((name) => types.get(name));
}

function nodesOfModel(bytes) {
  const { graph, opsets, functions } = readModel(bytes);
  const found = [];
  walkGraph(graph, { opsets, functions, types: [], attributes: [], depth: 0 }, [], found);
  return found;
}

async function takeFile(file) {
  try {
    dropped = { name: file.name, nodes: nodesOfModel(new Uint8Array(await file.arrayBuffer())) };
  } catch (error) {
    dropped = { name: file.name, problem: error.message };
  }
  go(address({ view: "lookup" }), { replaces: state.view === "lookup" });
}

function lookupTable(nodes) {
  const uses = [...groupBy(nodes, cellText)].map(([text, own]) => ({ own, cell: cellsByText.get(text) }));
  const stateOf = ({ cell }, column) => (cell ? cell.states[column] : "untested");
  const verdictOf = (use, column) => stateOf(use, column).replace("partial", "untested");
  const rows = columns.map(({ label, key }, column) => {
    const verdict = ["failed", "refused", "untested"].find((one) => uses.some((use) => verdictOf(use, column) === one));
    const lines = uses
      .filter((use) => verdictOf(use, column) === verdict)
      .map((use) => {
        const [{ operator, version, type, name }] = use.own;
        const text = version ? `${operator}-${version} ${type || "of an unknown type"}` : `${operator}, not in the standard`;
        const target = { ...NO_FILTERS, view: "operators", backend: key, operator, version, type };
        const partly = stateOf(use, column) === "partial" ? ", partly tested" : "";
        const where = `${partly}: ${counted(use.own.length, "node")}, such as “${name}”`;
        return element("p", {}, use.cell ? link(target, { tabindex: -1 }, text) : text, where);
      });
    const result = element("td", { class: "number" }, chip(verdict || "passed", verdict || "passed"));
    return element("tr", {}, element("th", { scope: "row" }, label), result, element("td", {}, lines));
  });
  const head = headingRow(heading("Backend"), heading("Verdict", { class: "number" }), heading("Decided by"));
  return element("table", { id: "lookup", class: "list arrows" }, head, element("tbody", {}, rows));
}

function lookupView() {
  const picker = element("input", { type: "file", accept: ".onnx", "aria-label": "An ONNX model" });
  picker.onchange = () => picker.files[0] && takeFile(picker.files[0]);
  const invitation = "Drop an ONNX model anywhere on this page, or choose one. It never leaves your browser.";
  const box = element("div", { id: "drop" }, element("p", {}, invitation), picker);
  if (!dropped) return ["", box];
  if (dropped.problem) return [`${dropped.name} is not an ONNX model: ${dropped.problem}.`, box];
  const count = `${dropped.name}: ${counted(dropped.nodes.length, "node")}`;
  return [count, box, element("p", {}, data.lookupCaveat), lookupTable(dropped.nodes)];
}

document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  takeFile(event.dataTransfer.files[0]);
});
