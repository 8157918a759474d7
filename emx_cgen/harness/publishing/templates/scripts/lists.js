// What judges no backend: cells without a trustworthy case, and cases whose witnesses disagree.

const selectGaps = (settings) => selectCells({ ...settings, cell: "", compare: "" }).filter((cell) => cell.notJudged);

function gapRows([reason, own]) {
  const lines = [...groupBy(own, (cell) => cell.operator)].map(([operator, ofOperator]) => {
    const versions = [...groupBy(ofOperator, (cell) => cell.version)].map(([version, ofVersion]) => ({
      version,
      types: ofVersion.map((cell) => cell.type).join(", "),
    }));
    const parts = [...groupBy(versions, ({ types }) => types)].map(
      ([types, same]) => `${same.map(({ version }) => version).join(", ")} in ${types}`,
    );
    return element(
      "p",
      {},
      link({ ...NO_FILTERS, view: "heatmap", operator }, { tabindex: -1 }, operator),
      ` ${parts.join("; ")}`,
    );
  });
  return [
    element(
      "tr",
      {},
      element("th", { scope: "row" }, reason),
      element("td", { class: "number" }, figure(own.length)),
      element("td", {}, lines),
    ),
  ];
}

function gapsView() {
  const selected = selectGaps(state);
  const count = `${figure(selected.length)} of ${counted(cells.filter((cell) => cell.notJudged).length, "cell")} not judged`;
  if (!selected.length) return [count, emptyResult(selectGaps, "cell", "No cell that is not judged matches.")];
  const reasons = [...groupBy(selected, (cell) => cell.notJudged)].sort((a, b) => b[1].length - a[1].length);
  const head = headingRow(
    heading("Reason"),
    heading("Cells", { class: "number" }),
    heading("Operators, versions and types"),
  );
  return [
    count,
    element(
      "p",
      {},
      "The standard allows these, but no case with trustworthy expected values tests them. They count as untested on every backend.",
    ),
    element("table", { id: "gaps", class: "list arrows" }, head, element("tbody", {}, inPortions(reasons, gapRows, 3))),
  ];
}

function selectDisagreements({ operator, witness, search }) {
  return data.disagreements.filter((item) => {
    const text = `${item.name} ${item.nodes} ${item.testimony.flat().join(" ")}`.toLowerCase();
    return (
      (!operator || item.operator === operator) &&
      (!witness || witnessesOf(item).includes(witness)) &&
      fitsOperators(search, item.operator, [Number(item.name.split("-")[1])]) &&
      [...search.words, ...search.types].every((word) => text.includes(word))
    );
  });
}

function disagreementRows({ name, operator, nodes, testimony, model }) {
  const download = model ? element("a", { href: model, download: "", tabindex: -1 }, "Download") : "not available";
  const facts = [name, nodes].map((text) => element("code", {}, text));
  const title = element("th", { scope: "row" }, element("b", {}, operator), facts);
  const lines = testimony.map(([witness, text]) => element("p", {}, element("b", {}, witness), ` ${text}`));
  return [element("tr", {}, title, element("td", {}, lines), element("td", { class: "number" }, download))];
}

function disagreementsView() {
  const selected = selectDisagreements(state);
  const count = `${figure(selected.length)} of ${counted(data.disagreements.length, "disagreement")}`;
  if (!selected.length) return [count, emptyResult(selectDisagreements, "disagreement", "No disagreement matches.")];
  const head = headingRow(heading("Case"), heading("What the witnesses gave"), heading("Model", { class: "number" }));
  return [
    count,
    element(
      "p",
      {},
      "The witnesses that supply expected values disagree on these models, so they judge no backend. " +
        "Each points to a fault in a witness or a gap in the specification. A download holds the model that each witness was asked, and what it gave.",
    ),
    element(
      "table",
      { id: "disagreements", class: "list arrows" },
      head,
      element("tbody", {}, inPortions(selected, disagreementRows, 3)),
    ),
  ];
}
