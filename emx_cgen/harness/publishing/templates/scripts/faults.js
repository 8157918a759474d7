// What is wrong: the groups of triage, and the reduced faults.

function causeRows([status, cause, count, operators, examples, reason]) {
  const links = examples.map((name) =>
    element("p", {}, link({ ...NO_FILTERS, view: "operators", q: name }, { tabindex: -1 }, name)),
  );
  return [
    element(
      "tr",
      {},
      element("th", { scope: "row" }, chip(status, STATUSES[status][0]), ` ${cause}`),
      element("td", { class: "number" }, figure(count)),
      element("td", {}, element("p", {}, element("b", {}, operators)), links, element("code", {}, data.reasons[reason])),
    ),
  ];
}

function causesView() {
  const { causes, label } = columns[state.column];
  const total = causes.reduce((sum, [, , count]) => sum + count, 0);
  if (!total) return ["", element("div", { id: "empty" }, element("p", {}, `Nothing fails or is refused on ${label}.`))];
  const head = headingRow(heading("Likely cause"), heading("Count", { class: "number" }), heading("Where, and examples"));
  return [
    `${figure(total)} cases or nodes in ${counted(causes.length, "group")} on ${label}`,
    element("table", { id: "causes", class: "list arrows" }, head, element("tbody", {}, inPortions(causes, causeRows, 3))),
  ];
}

function selectFaults({ q }) {
  const words = q.toLowerCase().split(/\s+/);
  return data.faults.filter((fault) => words.every((word) => Object.values(fault).join(" ").toLowerCase().includes(word)));
}

function faultRows({ backend, version, kind, operators, specification, report, download }) {
  const title = [element("b", {}, `${backend} ${version}`), element("code", {}, `${operators.join(", ")}: ${kind}`)];
  const details = element("details", {}, element("summary", {}, "The report"), element("pre", {}, report));
  return [
    element(
      "tr",
      {},
      element("th", { scope: "row" }, title),
      element("td", {}, element("p", {}, specification), details),
      element("td", { class: "number" }, element("a", { href: download, download: "", tabindex: -1 }, "Download")),
    ),
  ];
}

function faultsView() {
  const selected = selectFaults(state);
  const count = `${figure(selected.length)} of ${counted(data.faults.length, "fault")}`;
  if (!selected.length) return [count, emptyResult(selectFaults, "fault", "No fault matches.")];
  const head = headingRow(heading("Backend"), heading("Against the specification"), heading("Case", { class: "number" }));
  return [
    count,
    element("p", {}, "Each download is a reduced case. Its reproduce.py needs only onnx and that backend."),
    element("table", { id: "faults", class: "list arrows" }, head, element("tbody", {}, inPortions(selected, faultRows, 3))),
  ];
}
