// Each element of the class "arrows" is one tab stop, however many links it has. The arrow keys move inside it.

const stopsIn = (node) => [...node.querySelectorAll("a, button")];

function shareTabStops() {
  for (const group of document.querySelectorAll(".arrows")) {
    const stops = stopsIn(group);
    const entry = stops.find((stop) => stop.hasAttribute("aria-current")) || stops[0];
    for (const stop of stops) stop.tabIndex = stop === entry ? 0 : -1;
  }
}

// The link in the nearest row above or below that has one, and there the nearest sideways.
function stopInNextRow(group, from, step) {
  const left = from.getBoundingClientRect().left;
  const distance = (stop) => Math.abs(stop.getBoundingClientRect().left - left);
  for (let index = from.closest("tr").rowIndex + step; group.rows[index]; index += step) {
    const stops = stopsIn(group.rows[index]).filter((stop) => stop.offsetParent);
    if (stops.length) return stops.sort((a, b) => distance(a) - distance(b))[0];
  }
  return undefined;
}

document.addEventListener("keydown", (event) => {
  const group = event.target.closest(".arrows");
  if (!group || event.altKey || event.ctrlKey || event.metaKey) return;
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
  let next;
  if (step && group.rows && ["ArrowUp", "ArrowDown"].includes(event.key))
    next = stopInNextRow(group, event.target, step);
  else if (step || ["Home", "End"].includes(event.key)) {
    const stops = stopsIn(group);
    next = stops[step ? stops.indexOf(event.target) + step : event.key === "Home" ? 0 : stops.length - 1];
  }
  if (!next) return;
  event.preventDefault();
  next.focus();
});

document.addEventListener("focusin", (event) => {
  const group = event.target.closest(".arrows");
  if (!group) return;
  for (const stop of group.querySelectorAll('[tabindex="0"]')) stop.tabIndex = -1;
  event.target.tabIndex = 0;
});
