// The state of the page lives in the fragment of its address, so that any view can be linked to.

const VIEWS = {
  operators: ["Cases", "q backend operator version type suite status compare ulp sort"],
  heatmap: ["Operator × version × type", "q backend operator version type cell compare"],
  runtime: ["Run-time operands", "backend"],
  causes: ["Causes", "backend"],
  faults: ["Faults", "q"],
  lookup: ["Look up a model", ""],
  gaps: ["Not judged", "q operator version type"],
  disagreements: ["Disagreements", "q operator witness"],
  trend: ["Trend", ""],
};
const filtersOf = (view) => VIEWS[view][1].split(" ").filter(Boolean);
const COMPARISONS = { ahead: "They fail, we pass", behind: "They pass, we fail" };

const witnessesOf = ({ testimony }) => testimony.flatMap(([witness]) => witness.split(" and "));

// For each filter: what a wrong value is called, and the choices as [value, label, group]. The first is the default.
const named = (values) => [["", "all"], ...values.map((value) => [String(value), String(value)])];
const labelled = (words) => Object.entries(words).map(([value, [word]]) => [value, word]);
const CHOICES = {
  backend: ["backend", columns.map((column, index) => [index ? column.key : "", column.short])],
  operator: ["operator", named(data.groups)],
  version: ["version", named(unique(cells.map((cell) => cell.version)).sort((a, b) => a - b))],
  witness: ["witness", named(unique(data.disagreements.flatMap(witnessesOf)).sort())],
  type: ["type", named(data.types)],
  suite: ["suite", named(unique(["official", ...data.suites, ...(cases.some((item) => item.feedsShapes) ? [RUN_TIME] : [])]))],
  status: ["result", [...named(["not passing"]), ...labelled(STATUSES)]],
  cell: ["result", [...named([]), ...labelled(CELL_STATES)]],
  compare: [
    "comparison",
    [
      ["", "off"],
      ...Object.entries(COMPARISONS).flatMap(([side, group]) =>
        [{ key: "", short: "any other" }, ...columns].map(({ key, short }) => [
          key ? `${side}:${key}` : side,
          `${group}: ${short}`,
          group,
        ]),
      ),
    ],
  ],
  ulp: [
    "range of ULP",
    [["", "any"], ...ULP_RANGES.map(({ name }) => [name, name.replace(/-$/, " or more").replace("-", "–")])],
  ],
  sort: [
    "order",
    [
      ["", "name"],
      ["ulp", "worst ULP"],
    ],
  ],
  view: ["view", Object.keys(VIEWS).map((view) => [view, view])],
};

let state;
const chosenLabel = (name) => CHOICES[name][1].find(([value]) => value === state[name])[1];

// A backend is known by its name and target. Links of earlier pages also held its version.
function columnKey(text) {
  const keys = columns.map((column) => column.key);
  return [text, text.replace(/^(\S+) [^\s(]+/, "$1")].find((key) => keys.includes(key)) || text;
}

function readAddress() {
  const settings = new URLSearchParams(location.hash.slice(1));
  state = { q: settings.get("q") || "", open: settings.getAll("open"), closed: settings.getAll("closed"), unknown: [] };
  for (const [name, [noun, choices]] of Object.entries(CHOICES)) {
    let value = settings.get(name) || "";
    if (name === "backend") value = columnKey(value) === columns[0].key ? "" : columnKey(value);
    const match = choices.find(([choice]) => choice.toLowerCase() === value.toLowerCase());
    if (value && !match) state.unknown.push([noun, value]);
    state[name] = (match || choices[0])[0];
  }
  for (const name of ["open", "closed"]) {
    for (const group of state[name]) if (!data.groups.includes(group)) state.unknown.push(["operator", group]);
    state[name] = state[name].filter((group) => data.groups.includes(group));
  }
  for (const name of unique([...settings.keys()])) {
    if (!["q", "open", "closed", ...Object.keys(CHOICES)].includes(name)) state.unknown.push(["setting", name]);
  }
  state = interpreted(state);
}

// With what follows from the settings: the parsed search, and the column that is looked at.
function interpreted(settings) {
  const search = parseSearch(settings.q);
  const chosen = Math.max(
    0,
    columns.findIndex((column) => column.key === settings.backend),
  );
  return { ...settings, search, column: search.column === undefined ? chosen : search.column };
}

// The address of the present state with some changes. Filters that the view lacks are dropped.
function address(changes) {
  const next = { ...state, ...changes };
  if (next.backend === columns[0].key) next.backend = "";
  const pairs = filtersOf(next.view).map((name) => [name, next[name]]);
  if (next.view !== "operators") pairs.unshift(["view", next.view]);
  else for (const name of ["open", "closed"]) pairs.push(...next[name].map((group) => [name, group]));
  return `#${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

// Change the state with no redraw and no step in the history. The page's links keep up.
function amendAddress(changes) {
  Object.assign(state, changes);
  history.replaceState(history.state, "", address({}));
  for (const anchor of document.links) if (anchor.changes) anchor.setAttribute("href", address(anchor.changes));
}

const NO_FILTERS = { open: [], closed: [] };
for (const name of ["q", ...Object.keys(CHOICES)]) if (!["view", "backend"].includes(name)) NO_FILTERS[name] = "";
