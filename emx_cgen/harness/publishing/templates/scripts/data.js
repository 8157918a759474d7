// The data that page_data.py packs, unpacked into objects.

const data = JSON.parse(document.getElementById("data").textContent);
const columns = data.columns;

// A case's status, or a cell's state: its word and its mark. The worst comes first.
const STATUSES = {
  fail: ["failed", "✗"],
  error: ["error", "!"],
  flaky: ["flaky", "≈"],
  unsupported: ["refused", "⊘"],
  do_not_run: ["do not run", "–"],
  skipped: ["skipped", "○"],
  unrecorded: ["untested", "○"],
  pass: ["passed", "✓"],
};
const CELL_STATES = {
  passed: ["passed", "✓"],
  failed: ["failed", "✗"],
  refused: ["refused", "⊘"],
  partial: ["partly tested", "◐"],
  untested: ["untested", "○"],
};
const RUN_TIME = "run-time operands";
const WITHIN_EPSILON = 0.5; // stands for the ULP of a result that is not exact, but counts as 0
const ULP_RANGES = [
  [0, 0],
  [WITHIN_EPSILON, WITHIN_EPSILON, "epsilon"],
  [1, 1],
  [2, 4],
  [5, 16],
  [17, 64],
  [65, 256],
  [257, 1024],
  [1025, 4096],
  [4097, Infinity],
].map(([low, high, name]) => ({
  low,
  high,
  name: name || (low === high ? `${low}` : `${low}-${high === Infinity ? "" : high}`),
}));

const results = data.results.map(([status, ulp, error, stage, reason, link, stamp, widened, accepted, ranAs]) => ({
  status,
  ulp: ulp === 0 && error ? WITHIN_EPSILON : ulp,
  error,
  stage,
  reason: data.reasons[reason],
  link,
  stamp,
  widened: data.reasons[widened],
  accepted: data.reasons[accepted],
  ranAs, // the numbers of the cells that it tested, if an older opset made those others than the case's own
}));
const cells = data.cells.map(([operator, version, type, reason], index) => ({
  index,
  operator: data.groups[operator],
  version,
  type: data.types[type],
  notJudged: data.reasons[reason],
  states: columns.map((column) => data.states[column.cells[index]]),
  cases: [],
}));
const cases = data.cases.map(([name, suite, group, opset, tested, types, outcomes, nodes, feedsShapes, versions]) => {
  const item = { name, suite: data.suites[suite], group: data.groups[group], opset, feedsShapes };
  item.cells = tested.map((index) => cells[index]);
  item.types = types.map((index) => data.types[index]); // of its data; without cells, of its inputs and outputs
  item.lacksCells = Boolean(versions); // it may test a cell, but its entry does not say which
  item.versions = versions || item.cells.map((cell) => cell.version);
  item.results = outcomes.map((index) => results[index]);
  item.nodes = nodes.map(([title, ...own]) => ({
    name: data.titles[title],
    results: own.map((index) => results[index]), // empty if every node has the case's results
  }));
  if (!feedsShapes) for (const cell of item.cells) cell.cases.push(item);
  return item;
});

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}

function countBy(items, key) {
  const counts = {};
  for (const item of items) {
    const name = key(item);
    counts[name] = (counts[name] || 0) + 1;
  }
  return counts;
}

const unique = (items) => [...new Set(items)];
const cellsByOperator = groupBy(cells, (cell) => cell.operator);
const groupsWithCases = new Set(cases.map((item) => item.group));
const isOfficial = (item) => data.officialSuites.includes(item.suite);
const wasRun = (status) => !["do_not_run", "skipped", "unrecorded", "untested", "partial"].includes(status);
const isPass = (status) => status === "pass" || status === "passed";
const versionsOf = new Map(Object.entries(data.versions));
// The version of an operator that an opset has, or 0.
const versionAt = (operator, opset) => Math.max(0, ...(versionsOf.get(operator) || []).filter((one) => one <= opset));

// The cases that decide a cell in one column. Under an older opset, a case counts for the version that really ran.
const borrowed = columns.map((_, column) => {
  const pairs = cases.flatMap((item) => (item.results[column].ranAs || []).map((index) => [index, item]));
  return groupBy(pairs.filter(([, item]) => !item.feedsShapes), ([index]) => index);
});
function casesOfCell(cell, chosen) {
  const others = (borrowed[chosen].get(cell.index) || []).map(([, item]) => item);
  return unique([...cell.cases, ...others]).map((item) => {
    const standIns = item.results.map(({ ranAs, status }) => {
      if (ranAs ? ranAs.includes(cell.index) : item.cells.includes(cell)) return undefined;
      const reason = `it ran at another version than ${cell.version}, with the result “${STATUSES[status][0]}”`;
      return { status: "unrecorded", ulp: null, reason, text: "" };
    });
    const shown = (own) => own.map((result, column) => standIns[column] || result);
    const nodes = item.nodes.map((node) => ({ ...node, results: shown(node.results) }));
    return { ...item, results: shown(item.results), nodes };
  });
}
