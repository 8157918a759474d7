// Builders of the page's parts. Names and reasons become text nodes, never HTML.

function fill(node, attributes, children) {
  for (const name in attributes) if (attributes[name] !== undefined) node.setAttribute(name, attributes[name]);
  for (const child of children.flat()) node.append(child);
  return node;
}

const element = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (...children) => element("p", { class: "note" }, ...children);
const panel = (heading, ...children) => element("section", {}, element("h2", {}, heading), ...children);
const link = (changes, attributes, ...children) =>
  Object.assign(element("a", { href: address(changes), ...attributes }, ...children), { changes });
const numberFormat = new Intl.NumberFormat("en");
const figure = (number) => numberFormat.format(number);
const ulpFigure = (ulp) => (ulp === WITHIN_EPSILON ? "≤ 1 ε" : figure(ulp));
const counted = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const wordsOf = (status) => STATUSES[status] || CELL_STATES[status];
const chip = (status, text, title) =>
  element("span", { class: `chip ${status}`, title }, `${wordsOf(status)[1]} ${text}`);
const headingRow = (...headings) => element("thead", {}, element("tr", {}, ...headings));
const heading = (content, attributes) => element("th", { scope: "col", ...attributes }, content);
const breakingAtDots = (text) =>
  text.split(".").flatMap((part, index) => (index ? [".", element("wbr", {}), part] : [part]));
const columnRemarks = () =>
  [...groupBy(columns, (column) => column.remark)]
    .filter(([remark]) => remark)
    .map(([remark, own]) => note(`${own.length > 1 ? "Each of " : ""}${own.map(({ label }) => label).join(", ")} ${remark}.`));

// The statuses that occur in `counts`, passes first.
const present = (counts) =>
  unique(["pass", ...Object.keys(STATUSES), ...Object.keys(CELL_STATES)]).filter((status) => counts[status]);
const breakdown = (counts) =>
  present(counts)
    .map((status) => `${figure(counts[status])} ${wordsOf(status)[0]}`)
    .join(", ");

function legend(statuses) {
  return element(
    "p",
    { class: "legend" },
    statuses.map((status) => chip(status, wordsOf(status)[0])),
  );
}

// One bar for each backend, split by status. `tallies` are the sets of bars to show side by side.
function backendBars(tallies) {
  const rows = columns.map((column, index) => {
    const bars = tallies.flatMap(({ counts }) => {
      const own = counts[index];
      const total = Object.values(own).reduce((sum, count) => sum + count, 0);
      const parts = present(own).map((status) => element("i", { class: status, style: `flex-grow: ${own[status]}` }));
      const ran = present(own).some((status) => wasRun(status) || status === "partial");
      const score = ran ? `${figure(own.pass || own.passed || 0)}/${figure(total)}` : "untested";
      const bar = element(
        "div",
        { class: "stack", role: "img", title: breakdown(own), "aria-label": breakdown(own) },
        parts,
      );
      return [
        element("td", { style: `width: ${50 / tallies.length}%` }, bar),
        element("td", { class: "score" }, score),
      ];
    });
    const attributes = { "data-key": `backend ${index}`, "aria-current": index === state.column ? "true" : undefined };
    const name = link({ backend: column.key, q: state.search.withoutColumn }, attributes, column.label);
    return element("tr", {}, element("th", { scope: "row" }, name), bars);
  });
  const head = headingRow(
    heading("Backend"),
    tallies.map(({ name }) => heading(name, { colspan: 2 })),
  );
  return element("table", { id: "backends", class: "arrows" }, head, element("tbody", {}, rows));
}

// The first rows of a long list, and a row that adds the next ones. `rowsOf` makes the rows of one item.
function inPortions(items, rowsOf, width, start = 0) {
  const PORTION = 100;
  const end = Math.min(items.length, start + Math.max(PORTION, start));
  const rows = items.slice(start, end).flatMap(rowsOf);
  if (end === items.length) return rows;
  const button = element(
    "button",
    { type: "button", tabindex: -1 },
    `Show more: ${figure(items.length - end)} are left`,
  );
  const more = element("tr", { class: "more" }, element("td", { colspan: width }, button));
  button.onclick = () => {
    const added = inPortions(items, rowsOf, width, end);
    more.replaceWith(...added);
    added[0].tabIndex = -1;
    added[0].focus();
  };
  return [...rows, more];
}
