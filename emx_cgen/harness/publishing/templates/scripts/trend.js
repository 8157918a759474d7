// Passes and ULP at each commit that changed the expectations.

const PLOT = { left: 52, right: 388, top: 12, bottom: 150 };

// `lines` are [label, class, value of a point]. A point whose value is null is left out.
function chart(title, points, lines, logarithmic) {
  const scale = logarithmic ? Math.log1p : (value) => value;
  const values = lines.flatMap(([, , value]) => points.map(value)).filter((value) => value !== null);
  if (!values.length) return [];
  const [least, high] = [Math.min(...values), Math.max(...values)];
  const low = logarithmic ? 0 : Math.max(0, 2 * least - high); // room below, or the least would look like none
  const x = (index) => PLOT.left + (PLOT.right - PLOT.left) * (points.length > 1 ? index / (points.length - 1) : 0.5);
  const share = (value) => (high > low ? (scale(value) - scale(low)) / (scale(high) - scale(low)) : 0.5);
  const y = (value) => PLOT.bottom - (PLOT.bottom - PLOT.top) * share(value);
  const middle = Math.round(logarithmic ? Math.expm1(scale(high) / 2) : (low + high) / 2);
  const grid = unique([low, middle, high]).flatMap((value) => [
    shape("line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
    shape("text", { x: PLOT.left - 8, y: y(value) + 4, "text-anchor": "end" }, figure(value)),
  ]);
  const dates = unique([0, points.length - 1]).map((index) =>
    shape(
      "text",
      { x: x(index), y: PLOT.bottom + 20, "text-anchor": index ? "end" : "start" },
      points[index].date || "now",
    ),
  );
  const curves = lines.map(([label, name, value]) => {
    const known = points.map((point, index) => [point, index]).filter(([point]) => value(point) !== null);
    const dots = known.map(([point, index]) =>
      shape(
        "circle",
        { cx: x(index), cy: y(value(point)), r: 3 },
        shape("title", {}, `${label}: ${figure(value(point))}\n${point.commit} ${point.subject}`),
      ),
    );
    const path = known.map(([point, index]) => `${x(index)},${y(value(point))}`).join(" ");
    return shape("g", { class: name }, shape("polyline", { points: path }), dots);
  });
  const key = lines.map(([label, name]) => element("span", { class: `key ${name}` }, label));
  return panel(
    title,
    shape("svg", { viewBox: "0 0 400 178", role: "img", "aria-label": title }, grid, dates, curves.reverse()),
    note(key),
  );
}

// The worse ones come first. A few are shown at once.
function changedCases({ changes, changed }) {
  if (!changed) return [];
  const lines = changes.map(([step, name, target, before, after]) => {
    const text = `${name}${target && ` on ${target}`}: ${before} → ${after}`;
    return element("li", { class: ["better", "", "worse"][step + 1] }, text);
  });
  const rest = changed > changes.length ? element("li", {}, `and ${figure(changed - changes.length)} more`) : [];
  const summary = element("summary", {}, `${counted(changed, "result")} changed`);
  return element("details", { open: changed <= 5 ? "" : undefined }, summary, element("ul", {}, lines, rest));
}

function trendView() {
  const { points, remark } = data.trend;
  if (!points.length) return ["", element("div", { id: "empty" }, element("p", {}, remark))];
  const suites = [
    ["official", "Official"],
    ["derived", "Derived"],
  ].filter(([suite]) => points.some((point) => point[suite]));
  const of = (suite, member) => (point) => (point[suite] ? point[suite][member] : null);
  const charts = suites.flatMap(([suite, name]) => [
    chart(`${name} cases`, points, [
      ["passed", "passes", of(suite, "passed")],
      ["recorded", "second", of(suite, "recorded")],
    ]),
    chart(
      `ULP of passing ${suite} cases`,
      points,
      [
        ["worst", "first", of(suite, "worst")],
        ["99th percentile", "second", of(suite, "percentile")],
      ],
      true,
    ),
  ]);
  const change = (index, value, better) => {
    const [now, before] = [value(points[index]), index ? value(points[index - 1]) : null];
    const step = now === null || before === null ? 0 : now - before;
    const mark = step
      ? element(
          "small",
          { class: step * better > 0 ? "better" : "worse" },
          ` ${step > 0 ? "+" : "−"}${figure(Math.abs(step))}`,
        )
      : [];
    return element("td", { class: "number" }, now === null ? "" : figure(now), mark);
  };
  const rows = points.map((point, index) =>
    element(
      "tr",
      {},
      element(
        "th",
        { scope: "row" },
        point.subject,
        element("code", {}, `${point.date} ${point.commit} · onnx ${point.onnx}`),
        changedCases(point),
      ),
      suites.flatMap(([suite]) => [change(index, of(suite, "passed"), 1), change(index, of(suite, "worst"), -1)]),
    ),
  );
  const head = headingRow(
    heading("Commit"),
    suites.flatMap(([, name]) => [`${name} passes`, "Worst ULP"].map((text) => heading(text, { class: "number" }))),
  );
  return [
    `${columns[0].label}, at the commits that changed a result on any of its targets. ${remark}`,
    element("div", { class: "charts" }, charts.flat()),
    element("table", { id: "trend" }, head, element("tbody", {}, rows.reverse())),
  ];
}
