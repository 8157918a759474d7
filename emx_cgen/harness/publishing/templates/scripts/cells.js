// The heat map: a row for each version of an operator, and a column for each element type.

function cellTitle(cell) {
  const name = `${cellName(cell)}: ${CELL_STATES[cell.states[state.column]][0]}`;
  if (cell.notJudged) return `${name}. Not judged: ${cell.notJudged}`;
  const own = casesOfCell(cell, state.column);
  const stamped = own.some((item) => item.results[state.column].stamp) ? "; some ran with an older opset" : "";
  return `${name} (cases: ${breakdown(statusCounts(own, state.column))}${stamped})`;
}

function heatCell(cell, chosen) {
  if (!cell) return document.createElement("td");
  const status = cell.states[state.column];
  const target = new URLSearchParams({ operator: cell.operator, version: cell.version, type: cell.type });
  if (state.column) target.set("backend", columns[state.column].key);
  const attributes = { href: `#${target}`, title: cellTitle(cell), "data-key": `cell ${cellText(cell)}` };
  return element(
    "td",
    { class: chosen.has(cell) ? status : `${status} dimmed` },
    element("a", attributes, CELL_STATES[status][1]),
  );
}

function heatMap(selected) {
  const chosen = new Set(selected);
  const present = new Set(selected.map((cell) => cell.type));
  const types = data.types.filter((type) => present.has(type));
  const bodies = [...groupBy(selected, (cell) => cell.operator)].map(([operator, own]) => {
    const byVersion = groupBy(cellsByOperator.get(operator), (cell) => cell.version);
    const versions = unique(own.map((cell) => cell.version));
    return element(
      "tbody",
      {},
      versions.map((version, index) => {
        const byType = new Map(byVersion.get(version).map((cell) => [cell.type, cell]));
        const name = index
          ? []
          : element("th", { scope: "rowgroup", rowspan: versions.length, class: "name" }, breakingAtDots(operator));
        return element(
          "tr",
          {},
          name,
          element("th", { scope: "row", class: "version" }, version),
          types.map((type) => heatCell(byType.get(type), chosen)),
        );
      }),
    );
  });
  const head = headingRow(
    heading("Operator", { class: "name" }),
    [heading(element("span", {}, "version"), { class: "version" })],
    types.map((type) => heading(element("span", {}, type))),
  );
  const table = element(
    "table",
    { id: "heatmap", class: "arrows", style: `--columns: ${types.length + 1}` },
    head,
    bodies,
  );
  return element("div", { class: "scrolls", tabindex: -1 }, table);
}

function cellsView() {
  if (!cells.some((cell) => cell.cases.length))
    return ["", element("div", { id: "empty" }, element("p", {}, data.cellRemark))];
  const selected = selectCells(state);
  const count = `${figure(selected.length)} of ${counted(cells.length, "cell")}`;
  if (!selected.length) return [count, emptyResult(selectCells, "cell")];
  const tally = {
    name: "Cells passed",
    counts: columns.map((_, column) => countBy(selected, (cell) => cell.states[column])),
  };
  const meaning = panel(
    "Reading the map",
    element("p", {}, data.cellRule),
    element(
      "p",
      {},
      `The map shows ${columns[state.column].label}. A cell leads to its cases on every backend. `,
      data.knowsAllCells
        ? "A blank is a type that the standard does not allow there."
        : "A blank has no recorded case.",
    ),
    data.cellRemark ? note(data.cellRemark) : [],
  );
  const totals = panel("Backends", backendBars([tally]), legend(Object.keys(CELL_STATES)), columnRemarks());
  return [count, element("div", { class: "pair" }, totals, meaning), heatMap(selected)];
}
