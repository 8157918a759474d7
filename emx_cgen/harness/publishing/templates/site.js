"use strict";
// Names and reasons reach the page only as text nodes, never as HTML.

const data = JSON.parse(document.getElementById("data").textContent);
const form = document.getElementById("filters");
const FILTERS = ["q", "backend", "status", "suite", "type", "operator"];
const STATUSES = ["pass", "fail", "unsupported", "error"];
const ULP_BUCKETS = [0, 1, 4, 16, 64, 256, 1024, 4096, 16384, Infinity];
const OPENED_UP_TO = 60; // a selection of so few cases shows them without a click
const opsets = new Map(data.operators);
const toggled = new Set();
let view = "operators";

for (const item of data.cases) {
  item.results = item.results.map((result) => {
    if (!result) return null;
    const [status, ulp, error, stage, reason] = result;
    return { status, ulp: ulp ?? 0, error, stage, reason };
  });
}
const byName = (a, b) => a.localeCompare(b, "en", { numeric: true });
const allTypes = [...new Set(data.cases.flatMap((item) => item.types))].sort(byName);
const groupsWithCases = new Set(data.cases.map((item) => item.group));
const groupRank = (group) => (group.startsWith("suite-") ? 2 : Number(group.includes(".")));
const allGroups = [...new Set([...opsets.keys(), ...groupsWithCases])].sort(
  (a, b) => groupRank(a) - groupRank(b) || byName(a, b),
);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((heading) => element("th", { scope: "col" }, heading)));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...rows));
}

const cell = (...children) => element("td", {}, ...children);
const faintCell = (text) => element("td", { className: "faint" }, text);
const filter = (name) => form.elements[name].value;
const chosenColumn = () => Math.max(0, form.elements.backend.selectedIndex);
const resultsOf = (cases, column) => cases.map((item) => item.results[column]).filter(Boolean);
const passing = (results) => results.filter((result) => result.status === "pass");

function mentionsSearch(...texts) {
  const haystack = texts.join(" ").toLowerCase();
  return filter("q").toLowerCase().split(/\s+/).every((word) => haystack.includes(word));
}

function selectedCases() {
  const [status, suite, type, operator] = ["status", "suite", "type", "operator"].map(filter);
  const column = chosenColumn();
  return data.cases.filter((item) => {
    const result = item.results[column];
    return (
      (!status || (status === "not passing" ? result && result.status !== "pass" : result?.status === status)) &&
      (!suite || item.suite === suite) &&
      (!type || item.types.includes(type)) &&
      (!operator || item.group === operator) &&
      mentionsSearch(item.name, item.group, result?.reason ?? "")
    );
  });
}

function score(results) {
  const passed = passing(results).length;
  const refused = results.every((result) => result.status === "unsupported");
  const tone = passed === results.length ? "pass" : passed ? "partial" : refused ? "unsupported" : "fail";
  return { tone, text: `${passed}/${results.length}` };
}

function backendBars(cases) {
  return data.columns.flatMap((name, column) => {
    const results = resultsOf(cases, column);
    const stack = element("div", { className: "stack" });
    for (const status of STATUSES) {
      const count = results.filter((result) => result.status === status).length;
      const part = element("span", { className: status, title: `${count} ${status}` });
      part.style.flexGrow = count;
      if (count) stack.append(part);
    }
    const label = element(column === chosenColumn() ? "b" : "span", {}, name);
    return [label, stack, element("span", {}, results.length ? score(results).text : "not recorded")];
  });
}

function ulpBars(cases) {
  const counts = ULP_BUCKETS.map(() => 0);
  for (const { ulp } of passing(resultsOf(cases, chosenColumn()))) {
    counts[ULP_BUCKETS.findIndex((limit) => ulp <= limit)] += 1;
  }
  return ULP_BUCKETS.map((limit, index) => {
    const bar = element("div", { className: "bar" });
    // A logarithmic height, or the exact cases would flatten all the others.
    bar.style.height = `${(120 * Math.log1p(counts[index])) / Math.log1p(Math.max(1, ...counts))}px`;
    const tick = limit === Infinity ? "more" : limit <= 1 ? limit : `≤${limit >= 1024 ? `${limit / 1024}k` : limit}`;
    return element("div", {}, counts[index], bar, element("div", { className: "tick" }, tick));
  });
}

function resultCell(result) {
  if (!result) return faintCell("–");
  const chip = element("span", { className: `chip ${result.status}` }, result.status);
  if (result.status !== "pass") return cell(chip, element("small", {}, `${result.stage}: ${result.reason}`));
  const title = `largest absolute error: ${result.error ?? 0}`;
  return cell(chip, element("span", { className: "faint", title }, ` ${result.ulp}\u00a0ULP`));
}

function caseRow(item) {
  const name = element("td", { title: item.ops.join(", ") }, item.name);
  const facts = [faintCell(item.opset ?? ""), faintCell(item.types.join(", ")), cell()];
  return element("tr", { className: "case" }, name, ...facts, ...item.results.map(resultCell));
}

function operatorRows(group, cases, openByDefault) {
  const open = openByDefault !== toggled.has(group);
  const button = element("button", { type: "button", ariaExpanded: String(open), value: group }, group);
  button.onclick = () => {
    if (!toggled.delete(group)) toggled.add(group);
    render();
    [...document.querySelectorAll(".operator button")].find((other) => other.value === group).focus();
  };
  const passed = cases.filter((item) => item.results[chosenColumn()]?.status === "pass");
  const types = allTypes.filter((type) => passed.some((item) => item.types.includes(type)));
  const worst = passed.length ? Math.max(...resultsOf(passed, chosenColumn()).map((result) => result.ulp)) : "";
  const scores = data.columns.map((_, column) => {
    const results = resultsOf(cases, column);
    const { tone, text } = score(results);
    return results.length ? cell(element("span", { className: `chip ${tone}` }, text)) : faintCell("–");
  });
  const facts = [faintCell((opsets.get(group) ?? []).join(", ")), faintCell(types.join(", ")), cell(worst)];
  return [element("tr", { className: "operator" }, cell(button), ...facts, ...scores), ...(open ? cases.map(caseRow) : [])];
}

function rowWithoutCases(group) {
  const used = data.cases.some((item) => item.ops.includes(group));
  const note = used ? "only within other cases" : "no official case";
  const rest = element("td", { className: "faint", colSpan: data.columns.length + 2 }, note);
  return element("tr", { className: "untested" }, cell(group), faintCell(opsets.get(group).join(", ")), rest);
}

function operatorTable(cases) {
  const groups = Map.groupBy(cases, (item) => item.group);
  const open = cases.length <= OPENED_UP_TO || groups.size === 1;
  const narrowed = filter("status") || filter("suite") || filter("type");
  const rows = allGroups.flatMap((group) => {
    if (groups.has(group)) return operatorRows(group, groups.get(group), open);
    const wanted = !narrowed && [group, ""].includes(filter("operator")) && mentionsSearch(group);
    return wanted && !groupsWithCases.has(group) ? [rowWithoutCases(group)] : [];
  });
  if (!rows.length) return element("p", { className: "faint" }, "No case matches.");
  // The main backend's other targets go by their own names, or the table would not fit the page.
  const prefix = `${data.columns[0].split(" (")[0]} (`;
  const headings = data.columns.map((name, column) =>
    column && name.startsWith(prefix) ? name.slice(prefix.length, -1) : name);
  return table(["Operator", "Opsets", "Types passed", "Worst ULP", ...headings], rows);
}

function heatCell(group, type, cases) {
  const results = resultsOf(cases.filter((item) => item.types.includes(type)), chosenColumn());
  if (!results.length) return cell();
  const { tone, text } = score(results);
  const button = element("button", { type: "button", title: `${group}, ${type}: ${text} pass` }, text);
  button.onclick = () => {
    form.elements.operator.value = group;
    form.elements.type.value = type;
    view = "operators";
    refilter();
  };
  return element("td", { className: `heat ${tone}` }, button);
}

function heatMap(cases) {
  const groups = Map.groupBy(cases, (item) => item.group);
  const types = allTypes.filter((type) => cases.some((item) => item.types.includes(type)));
  const rows = allGroups.filter((group) => groups.has(group)).map((group) => {
    const cells = types.map((type) => heatCell(group, type, groups.get(group)));
    return element("tr", {}, element("th", { scope: "row" }, group), ...cells);
  });
  const legend = "Cases passed, by the element types of their inputs and outputs. A blank has no case.";
  const grid = table(["Operator", ...types.map((type) => element("span", {}, type))], rows);
  return element("div", {}, element("p", { className: "legend" }, legend), grid);
}

function render() {
  const cases = selectedCases();
  const show = (id, ...children) => document.getElementById(id).replaceChildren(...children);
  show("count", `${cases.length} of ${data.cases.length} cases`);
  show("backends", ...backendBars(cases));
  show("ulp", ...ulpBars(cases));
  show("operators", view === "operators" ? operatorTable(cases) : "");
  show("heatmap", view === "heatmap" ? heatMap(cases) : "");
  for (const button of document.querySelectorAll("#views button")) button.ariaPressed = String(button.value === view);
}

// The filters live in the address, so that any view can be linked to.
function refilter() {
  const settings = [...FILTERS.map((name) => [name, filter(name)]), ["view", view]];
  history.replaceState(null, "", `#${new URLSearchParams(settings.filter(([, value]) => value))}`);
  toggled.clear();
  render();
}

function readAddress() {
  const settings = new URLSearchParams(location.hash.slice(1));
  for (const name of FILTERS) {
    const control = form.elements[name];
    control.value = settings.get(name) ?? "";
    if (control.selectedIndex === -1) control.selectedIndex = 0;
  }
  view = settings.get("view") === "heatmap" ? "heatmap" : "operators";
  render();
}

const choices = { status: ["not passing", ...STATUSES], suite: data.suites, type: allTypes, operator: allGroups };
for (const [name, values] of Object.entries(choices)) {
  form.elements[name].append(new Option("all", ""), ...values.map((value) => new Option(value, value)));
}
form.elements.backend.append(...data.columns.map((name) => new Option(name, name)));
form.oninput = refilter;
form.onreset = () => setTimeout(refilter);
form.onsubmit = (event) => event.preventDefault();
for (const button of document.querySelectorAll("#views button")) {
  button.onclick = () => {
    view = button.value;
    refilter();
  };
}
window.onhashchange = readAddress;
readAddress();
