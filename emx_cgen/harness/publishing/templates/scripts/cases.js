// The view of cases: totals for each backend, the histogram of ULP, and the table of operators.

const OPENED_UP_TO = 60; // a selection of so few cases shows them without a click
const NAMED_UP_TO = 3; // more types in one state are counted instead

const statusCounts = (items, column) => countBy(items, (item) => item.results[column].status);
const worstStatus = (counts) => Object.keys(STATUSES).find((status) => counts[status]);
const ulpOf = (item) => item.results[state.column].ulp ?? -1; // only passes have one, and not all of them
const worstUlp = (items) => items.reduce((worst, item) => Math.max(worst, ulpOf(item)), -1);
const columnClass = (column) => (column === state.column ? "result chosen" : "result");
const columnHeadings = () =>
  columns.map((column, index) =>
    heading(breakingAtDots(column.short), { class: columnClass(index), title: column.label }),
  );
const tableClass = columns.length > 8 ? "arrows many" : "arrows";
const tableWidth = columns.length + 4;

function caseTotals(selected) {
  const parts = [
    ["Official cases", selected.filter(isOfficial)],
    ["Further cases", selected.filter((item) => !isOfficial(item))],
  ];
  const tallies = parts
    .filter(([, items]) => items.length)
    .map(([name, items]) => ({
      name: items.every((item) => item.suite === "derived") ? "Derived cases" : name,
      counts: columns.map((_, column) => statusCounts(items, column)),
    }));
  const seen = Object.assign({}, ...tallies.flatMap((tally) => tally.counts));
  return panel("Backends", backendBars(tallies), legend(present(seen)), columnRemarks());
}

function histogram() {
  const passes = selectCases({ ...state, ulp: "" }).filter((item) => item.results[state.column].status === "pass");
  const ulps = passes.map(ulpOf);
  const counts = ULP_RANGES.map(({ low, high }) => ulps.filter((ulp) => low <= ulp && ulp <= high).length);
  const bars = ULP_RANGES.map(({ name, low, high }, index) => {
    // A logarithmic height, or the exact cases would flatten all the others.
    const height = (130 * Math.log1p(counts[index])) / Math.log1p(Math.max(1, ...counts));
    const short = high >= 1024 ? `${high / 1024}k` : high;
    const tick = high === Infinity ? "more" : low === WITHIN_EPSILON ? "≤ε" : low === high ? `${low}` : `≤${short}`;
    const parts = [figure(counts[index]), element("i", { style: `height: ${height}px` }), element("span", {}, tick)];
    if (!counts[index]) return element("div", {}, parts);
    const chosen = state.ulp === name;
    const attributes = {
      "data-key": `ulp ${name}`,
      "aria-current": chosen ? "true" : undefined,
      "aria-label": `${counted(counts[index], "case")} ${low === WITHIN_EPSILON ? "within one epsilon" : `with ${name} ULP`}`,
    };
    return link(chosen ? { ulp: "" } : { ulp: name, sort: "ulp" }, attributes, parts);
  });
  const unmeasured = ulps.filter((ulp) => ulp < 0).length;
  const rule =
    "Passing cases by their worst distance from the expected value, in steps of the output's type (ULP); " +
    "log scale. 0 is exact, and ≤ε is off by at most one machine epsilon. A bar leads to its cases." +
    (unmeasured ? ` No ULP is recorded for ${counted(unmeasured, "further case")}.` : "");
  return panel(
    `Accuracy on ${columns[state.column].label}`,
    element("div", { id: "ulp", class: "arrows" }, bars),
    note(rule),
  );
}

function resultCell(result, column) {
  const attributes = { class: columnClass(column) };
  if (result.ulp === null) return element("td", attributes, chip(result.status, STATUSES[result.status][0]));
  const withinEpsilon = result.ulp === WITHIN_EPSILON;
  const title = `largest absolute error: ${result.error}${withinEpsilon ? ", within one machine epsilon" : ""}`;
  return element("td", attributes, chip("pass", withinEpsilon ? "≤ 1 ε" : `${figure(result.ulp)} ULP`, title));
}

// One line for each different thing that the columns have to say, the chosen column's first.
function remarkLines(results) {
  const order = unique([state.column, ...columns.keys()]).filter(
    (column) => ["reason", "stamp", "widened", "accepted"].some((member) => results[column][member]),
  );
  const text = (result) => JSON.stringify({ ...result, ulp: 0, error: 0, ranAs: 0 });
  return [...groupBy(order, (column) => text(results[column])).values()].map((sharing) => {
    const { status, stage, reason, link: url, stamp, widened, accepted } = results[sharing[0]];
    const outcome =
      STATUSES[status][0] +
      (stage && status !== "pass" ? ` at ${stage}` : "") +
      (stamp ? `, stamped with opset ${stamp}` : "");
    const who = element("b", {}, sharing.map((column) => columns[column].short).join(", "));
    const source = url ? [" ", element("a", { href: url, rel: "noopener noreferrer", tabindex: -1 }, url)] : [];
    return element(
      "p",
      { class: status },
      who,
      ` ${outcome}${reason ? ": " : ""}`,
      element("span", {}, reason),
      source,
      widened ? [". Its tolerance is widened to ", element("span", {}, widened)] : [],
      accepted ? [". Accepted: ", element("span", {}, accepted)] : [],
    );
  });
}

function remarkRows(results) {
  const lines = remarkLines(results);
  return lines.length ? [element("tr", { class: "reasons" }, element("td", { colspan: tableWidth }, lines))] : [];
}

// A node has a row of its own where the nodes differ in some column. A result that they share stays with the case.
function nodeRows(item) {
  if (!item.nodes.some((node) => node.results.length)) {
    const names = element("td", { colspan: tableWidth }, `Tests ${item.nodes.map((node) => node.name).join(", ")}`);
    return [...(item.nodes.length ? [element("tr", { class: "node" }, names)] : []), ...remarkRows(item.results)];
  }
  const shared = item.results.map((result, column) => item.nodes.every((node) => node.results[column] === result));
  const ofCase = item.results.map((result, column) => (shared[column] ? result : { ...result, reason: "", link: "" }));
  const rows = item.nodes.flatMap(({ name, results }) => [
    element(
      "tr",
      { class: "node" },
      element("th", { scope: "row" }, name),
      ["fact", "fact", "worst"].map((kind) => element("td", { class: kind })),
      results.map(resultCell),
    ),
    ...remarkRows(results.map((result, column) => (shared[column] ? {} : result))),
  ]);
  return [...remarkRows(ofCase), ...rows];
}

function caseRows(item) {
  const versions = unique(item.versions).join(", ");
  const types =
    item.cells.length || !item.types.length ? item.types.join(", ") : `in and out: ${item.types.join(", ")}`;
  const row = element(
    "tr",
    { class: "case" },
    element("th", { scope: "row" }, item.name),
    element("td", { class: "fact" }, versions || (item.opset ? `opset ${item.opset}` : "")),
    element("td", { class: "fact" }, types, item.feedsShapes ? `, with ${RUN_TIME}` : ""),
    element("td", { class: "worst" }),
    item.results.map(resultCell),
  );
  return [row, ...nodeRows(item)];
}

// The versions or the types that the cases test, each under its worst result, and the standard's others as untested.
function testedFact(group, items, member) {
  const statuses = new Map();
  for (const item of items) {
    for (const value of member === "version" ? item.versions : item.cells.map((cell) => cell.type)) {
      if (!statuses.has(value)) statuses.set(value, {});
      statuses.get(value)[item.results[state.column].status] = 1;
    }
  }
  const unknown = items.some((item) => item.lacksCells);
  if (unknown && !statuses.size) return element("td", { class: "fact" }, "not recorded");
  // Under a filter, a value may have cases that are not selected.
  const own = unknown ? [] : cellsByOperator.get(group) || [];
  const tested = new Set(own.filter((cell) => cell.cases.length).map((cell) => cell[member]));
  const values = unique([...own.map((cell) => cell[member]), ...statuses.keys()]).filter(
    (value) => statuses.has(value) || !tested.has(value),
  );
  const byStatus = groupBy(values, (value) => (statuses.has(value) ? worstStatus(statuses.get(value)) : "unrecorded"));
  const chips = unique(["pass", ...Object.keys(STATUSES)])
    .filter((status) => byStatus.has(status))
    .map((status) => {
      const names = byStatus.get(status);
      const text = member === "type" && names.length > NAMED_UP_TO ? `${names.length} types` : names.join(", ");
      return chip(status, text, `${STATUSES[status][0]}: ${names.join(", ")}`);
    });
  return element("td", { class: "fact" }, chips);
}

function scoreCell(items, column) {
  const counts = statusCounts(items, column);
  const text = present(counts).some(wasRun) ? `${counts.pass || 0}/${items.length}` : STATUSES[worstStatus(counts)][0];
  return element("td", { class: columnClass(column) }, chip(worstStatus(counts), text, breakdown(counts)));
}

// An operator's row, and its cases while it is open. Opening it redraws nothing else.
function operatorBody(group, items, openByDefault) {
  const list = openByDefault ? "closed" : "open";
  const worst = worstUlp(items);
  const toggle = element("button", { type: "button" }, breakingAtDots(group));
  const row = element(
    "tr",
    { class: "operator" },
    element("th", { scope: "row" }, toggle),
    testedFact(group, items, "version"),
    testedFact(group, items, "type"),
    element("td", { class: "worst" }, worst < 0 ? "" : ulpFigure(worst)),
    columns.map((_, column) => scoreCell(items, column)),
  );
  const body = element("tbody", {}, row);
  const showCases = () => {
    const open = openByDefault !== state[list].includes(group);
    toggle.setAttribute("aria-expanded", String(open));
    while (row.nextSibling) row.nextSibling.remove();
    if (open) body.append(...inPortions(items, caseRows, tableWidth));
  };
  toggle.onclick = () => {
    amendAddress({
      [list]: state[list].includes(group) ? state[list].filter((other) => other !== group) : [...state[list], group],
    });
    showCases();
  };
  showCases();
  return body;
}

function bodyWithoutCases(group) {
  const text = data.withinOtherCases.includes(group)
    ? "only within other cases"
    : data.knowsAllCases
      ? "no case"
      : "no recorded case";
  const parts = [
    element("th", { scope: "row" }, breakingAtDots(group)),
    element("td", { colspan: tableWidth - 1 }, `○ ${text}`),
  ];
  return element("tbody", {}, element("tr", { class: "without-cases" }, parts));
}

function operatorTable(selected) {
  const groups = groupBy(selected, (item) => item.group);
  const open = selected.length <= OPENED_UP_TO || groups.size === 1;
  const unfiltered = selected.length === cases.length;
  const names = data.groups.filter((group) => groups.has(group) || (unfiltered && !groupsWithCases.has(group)));
  const byUlp = () => inPortions([...selected].sort((a, b) => ulpOf(b) - ulpOf(a)), caseRows, tableWidth);
  const bodies = state.sort
    ? element("tbody", {}, byUlp())
    : names.map((group) => (groups.has(group) ? operatorBody(group, groups.get(group), open) : bodyWithoutCases(group)));
  const sorter = (text, sort, order, attributes) =>
    heading(link({ sort }, { "data-key": `sort ${sort}` }, text), {
      "aria-sort": state.sort === sort ? order : undefined,
      ...attributes,
    });
  const head = headingRow(
    sorter("Operator", "", "ascending"),
    heading("Versions tested", { class: "fact versions" }),
    heading("Data types tested", { class: "fact types" }),
    sorter("Worst ULP", "ulp", "descending", { class: "worst" }),
    columnHeadings(),
  );
  return element("table", { id: "operators", class: tableClass, style: `--columns: ${columns.length}` }, head, bodies);
}

function casesView() {
  const selected = selectCases(state);
  const count = `${figure(selected.length)} of ${counted(cases.length, "case")}`;
  if (!selected.length) return [count, emptyResult(selectCases, "case")];
  return [count, element("div", { class: "pair" }, caseTotals(selected), histogram()), operatorTable(selected)];
}

function runTimeView() {
  const selected = cases.filter((item) => item.feedsShapes);
  const tally = { name: "Cases passed", counts: columns.map((_, column) => statusCounts(selected, column)) };
  const byOperator = groupBy(selected, (item) => item.group);
  const rows = [...byOperator.keys()].sort().map((operator) => {
    const target = { ...NO_FILTERS, view: "operators", suite: RUN_TIME, operator };
    return element(
      "tr",
      {},
      element("th", { scope: "row" }, link(target, { "data-key": `runtime ${operator}` }, operator)),
      element("td", { class: "fact" }, data.runTimeOperands[operator].join(", ")),
      columns.map((_, column) => scoreCell(byOperator.get(operator), column)),
    );
  });
  const head = headingRow(heading("Operator"), heading("Operands", { class: "fact" }), columnHeadings());
  const style = `--columns: ${columns.length}`;
  const totals = panel("Backends", backendBars([tally]), legend(present(Object.assign({}, ...tally.counts))));
  return [
    counted(selected.length, "case"),
    element("div", { class: "pair" }, totals, panel("A capability of its own", element("p", {}, data.runTimeRule))),
    element("table", { id: "operators", class: tableClass, style }, head, element("tbody", {}, rows)),
  ];
}
