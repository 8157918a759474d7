// Draws the view that the address names, and turns clicks and filters into addresses.

const form = document.getElementById("filters");
const moreFilters = document.getElementById("more-filters");
const DRAW = {
  operators: casesView,
  heatmap: cellsView,
  runtime: runTimeView,
  causes: causesView,
  faults: faultsView,
  lookup: lookupView,
  gaps: gapsView,
  disagreements: disagreementsView,
  trend: trendView,
};
const SIZES = {
  runtime: Object.keys(data.runTimeOperands).length,
  gaps: cells.some((cell) => cell.cases.length) ? cells.filter((cell) => cell.notJudged).length : 0,
  disagreements: data.disagreements.length,
  faults: data.faults.length,
};
const TYPING_PAUSE = 120; // milliseconds
let typing;

function drawControls() {
  const shown = filtersOf(state.view).filter((name) => columns.length > 1 || name !== "compare");
  for (const control of form.querySelectorAll("[name]")) {
    control.parentNode.hidden = !shown.includes(control.name);
    const value = control.name === "backend" ? CHOICES.backend[1][state.column][0] : state[control.name];
    if (control.value !== value) control.value = value;
    control.classList.toggle("set", Boolean(value));
  }
  form.hidden = !shown.length;
  const active = shown.filter((name) => name !== "q" && state[name]).length;
  moreFilters.textContent = active ? `Filters (${active})` : "Filters";
  const tabs = Object.entries(VIEWS)
    .filter(([view]) => SIZES[view] !== 0 || view === state.view)
    .map(([view, [name]]) =>
      link(
        { view },
        { "data-key": `view ${view}`, "aria-current": view === state.view ? "page" : undefined },
        name,
        view in SIZES ? element("small", {}, figure(SIZES[view])) : [],
      ),
    );
  document.getElementById("views").replaceChildren(...tabs);
}

function draw() {
  readAddress();
  // A filter that the view does not show must not act unseen.
  for (const name in NO_FILTERS) if (NO_FILTERS[name] === "" && !filtersOf(state.view).includes(name)) state[name] = "";
  state = interpreted(state);
  drawControls();
  const notices = state.unknown.map(([noun, value]) =>
    element(
      "p",
      {},
      `This link names the ${noun} “${value}”, which this page does not have. The page is shown without it.`,
    ),
  );
  document.getElementById("notices").replaceChildren(...notices);
  const [count, ...parts] = DRAW[state.view]();
  const filtered = filtersOf(state.view).some((name) => name !== "backend" && state[name]);
  const comparing = state.compare ? ` · ${chosenLabel("compare")}` : ""; // too long for its menu to show
  const clear = filtered ? link(NO_FILTERS, { id: "clear" }, "Clear the filters") : "";
  document.getElementById("count").replaceChildren(count, comparing, clear);
  document.querySelector("main").classList.toggle("filtered", filtered);
  document.querySelector("main").replaceChildren(...parts);
  shareTabStops();
}

const withKey = (key) => (key ? document.querySelector(`[data-key="${CSS.escape(key)}"]`) : null);
const scrollBox = () => document.querySelector(".scrolls") || {};

function returnTo({ top, left, boxTop, boxLeft, key }) {
  Object.assign(scrollBox(), { scrollTop: boxTop, scrollLeft: boxLeft });
  window.scrollTo(left, top);
  const origin = withKey(key);
  if (origin) origin.focus({ preventScroll: true });
  return origin;
}

// Go to an address. The entry that is left remembers its place, so that Back returns to the very spot.
function go(target, { key, replaces }) {
  const place = { top: scrollY, left: scrollX, boxTop: scrollBox().scrollTop, boxLeft: scrollBox().scrollLeft, key };
  if (replaces) history.replaceState(null, "", target);
  else {
    history.replaceState(place, "");
    history.pushState(null, "", target);
  }
  draw();
  return returnTo(place);
}

document.addEventListener("click", (event) => {
  const anchor = event.target.closest('a[href^="#"]');
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const stillThere = go(anchor.getAttribute("href"), { key: anchor.dataset.key });
  if (stillThere) return;
  // The link led to another view: show its answer, and carry on from there with the keyboard.
  const answer = document.querySelector("#operators, #heatmap, #empty") || document.querySelector("main");
  window.scrollTo(0, 0);
  (answer.querySelector("tbody tr:nth-child(2)") || answer).scrollIntoView({ block: "nearest" });
  const entry = answer.querySelector("tbody button, td a, li a");
  if (entry) entry.focus({ preventScroll: true });
});

function search() {
  clearTimeout(typing);
  if (form.elements.q.value === state.q) return;
  // One search is one step of the history, however many pauses it has.
  go(address({ q: form.elements.q.value, closed: [] }), { replaces: history.state && history.state.typed });
  history.replaceState({ typed: true }, "");
}

form.addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  if (target.name === "q") typing = setTimeout(search, TYPING_PAUSE);
  else {
    const q = target.name === "backend" ? parseSearch(form.elements.q.value).withoutColumn : form.elements.q.value;
    go(address({ q, [target.name]: target.value }), {});
  }
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
});
moreFilters.onclick = () => moreFilters.setAttribute("aria-expanded", String(form.classList.toggle("unfolded")));
window.addEventListener("popstate", () => {
  clearTimeout(typing);
  draw();
  if (history.state && "top" in history.state) returnTo(history.state);
});

for (const select of form.querySelectorAll("select")) {
  for (const [label, choices] of groupBy(CHOICES[select.name][1], ([, , group]) => group)) {
    const options = choices.map(([value, text]) => new Option(text, value));
    select.append(...(label ? [element("optgroup", { label }, options)] : options));
  }
}
draw();
