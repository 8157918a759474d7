// Which cases and cells the filters select, and why there are none.

const cellText = (cell) => `${cell.operator}-${cell.version} ${cell.type}`.toLowerCase();
for (const item of cases) {
  const words = [item.name, item.group, item.suite, ...item.types, ...item.nodes.map((node) => `${item.name}/${node.name}`)];
  item.text = `${words.join(" ").toLowerCase()} ${item.cells.map(cellText)}`;
}
for (const result of results) {
  const written = ["widened", "accepted"].map((name) => result[name] && `${name} ${result[name]}`);
  result.text = [result.reason, ...written].join(" ").toLowerCase();
}
const operatorsByWord = new Map([...cellsByOperator.keys()].map((name) => [name.split(".").pop().toLowerCase(), name]));
for (const name of cellsByOperator.keys()) operatorsByWord.set(name.toLowerCase(), name);
const TYPE_WORDS = new Map(Object.entries({ half: "float16", float: "float32", double: "float64" }));
const TYPE_STEMS = { f: "float", fp: "float", bf: "bfloat", i: "int", u: "uint" };

function typeNamed(word) {
  const name = TYPE_WORDS.get(word) || word.replace(/^(fp?|bf|i|u)(?=\d+$)/, (stem) => TYPE_STEMS[stem]);
  return data.types.includes(name) ? name : undefined;
}

// The column that a word names: by its whole target or backend, or by a part that nothing else has.
function columnNamed(word) {
  const names = columns.map((column) => [column.target, column.backend].map((name) => name.toLowerCase()));
  const exact = names.findIndex((pair) => pair.includes(word));
  if (exact >= 0) return exact;
  const partly = names.filter((pair) => pair.some((name) => name.includes(word)));
  const elsewhere = () => cases.some((item) => item.text.includes(word));
  return word.length > 1 && partly.length === 1 && !elsewhere() ? names.indexOf(partly[0]) : undefined;
}

// A word that is a type means that type, so that "int8" does not find uint8. One that names a column looks at it.
// Operators are alternatives, and a number beside them is an opset. One operator alone is also a part of a name.
function parseSearch(query) {
  const search = { words: [], types: [], operators: [], opset: 0, column: undefined };
  const kept = [];
  const typedWords = query.replace(/\bopset[\s=]*(?=\d)/gi, "opset").split(/,?\s+|,(?=[a-z])/i).filter(Boolean);
  const asOperator = (typed) => {
    const [, name, number] = typed.toLowerCase().match(/^(.*?)(?:-(\d+))?$/);
    return operatorsByWord.has(name) ? [{ name: operatorsByWord.get(name), opset: Number(number || 0) }] : [];
  };
  const named = typedWords.flatMap(asOperator);
  const isOpset = (typed) => (named.length ? /^(opset)?\d{1,2}$/ : /^opset\d+$/).test(typed);
  const isExact = named.length > 1 || named.some(({ opset }) => opset) || typedWords.some(isOpset);
  for (const typed of typedWords) {
    const word = typed.toLowerCase();
    const column = typeNamed(word) || isOpset(word) || asOperator(word).length ? undefined : columnNamed(word);
    if (column !== undefined) search.column = column;
    else if (typeNamed(word)) search.types.push(typeNamed(word));
    else if (isOpset(word)) search.opset = Number(word.replace("opset", ""));
    else if (isExact && asOperator(word).length) search.operators.push(...asOperator(word));
    else search.words.push(word);
    if (column === undefined) kept.push(typed);
  }
  return { ...search, withoutColumn: kept.join(" ") };
}

// Whether the search takes an operator in one of these versions.
function fitsOperators({ operators, opset }, operator, versions) {
  const own = operators.length ? operators.filter(({ name }) => name === operator) : [{}];
  return own.some((one) => !(one.opset || opset) || versions.includes(versionAt(operator, one.opset || opset)));
}

// Whether a list of statuses, one for each column, meets the comparison. Other backends are rivals before targets.
function comparison({ compare, column }) {
  if (!compare) return () => true;
  const [side, key] = compare.split(/:(.*)/);
  const others = columns.map((_, index) => index).filter((index) => index !== column);
  const backends = others.filter((index) => columns[index].backend !== columns[column].backend);
  const rivals = key ? others.filter((index) => columns[index].key === key) : backends.length ? backends : others;
  const beats = (winner, loser) => isPass(winner) && wasRun(loser) && !isPass(loser);
  return (statuses) =>
    rivals.some((rival) =>
      side === "ahead" ? beats(statuses[column], statuses[rival]) : beats(statuses[rival], statuses[column]),
    );
}

const cellFits = (cell, { operator, version, type }) =>
  (!operator || cell.operator === operator) &&
  (!version || cell.version === ((operator && versionAt(operator, version)) || Number(version))) &&
  (!type || cell.type === type);

function caseFits(item, settings) {
  const { operator, version, type, suite } = settings;
  const suites = [item.suite, isOfficial(item) && "official", item.feedsShapes && RUN_TIME];
  if (suite && !suites.includes(suite)) return false;
  if (item.cells.some((cell) => cellFits(cell, settings))) return true;
  return (
    (!version || item.versions.includes(Number(version))) &&
    (!operator || item.group === operator) &&
    (!type || item.types.includes(type))
  );
}

function selectCases(settings) {
  const { status, column, search } = settings;
  const range = ULP_RANGES.find(({ name }) => name === settings.ulp);
  const compared = comparison(settings);
  // A whole cell shows just the cases that decide it, so that they agree with the heat map.
  const isWhole = settings.operator && settings.version && settings.type && settings.suite !== RUN_TIME;
  const cell = isWhole && cells.find((one) => cellFits(one, settings) && !one.notJudged);
  const filters = cell ? { suite: settings.suite } : settings;
  return (cell ? casesOfCell(cell, column) : cases).filter((item) => {
    const result = item.results[column];
    const verdicts = [result, ...item.nodes.map((node) => node.results[column] || result)];
    const hasStatus = status === "pass" ? isPass(result.status) : verdicts.some((own) => own.status === status);
    return (
      (!status || (status === "not passing" ? result.status !== "pass" : hasStatus)) &&
      (!range || (result.ulp !== null && range.low <= result.ulp && result.ulp <= range.high)) &&
      caseFits(item, filters) &&
      fitsOperators(search, item.group, item.versions) &&
      search.types.every((type) => item.types.includes(type)) &&
      search.words.every((word) => item.text.includes(word) || verdicts.some((own) => own.text.includes(word))) &&
      (!settings.compare || compared(item.results.map((other) => other.status)))
    );
  });
}

function selectCells(settings) {
  const { search, column } = settings;
  const compared = comparison(settings);
  return cells.filter(
    (cell) =>
      cellFits(cell, settings) &&
      fitsOperators(search, cell.operator, [cell.version]) &&
      (!settings.cell || cell.states[column] === settings.cell) &&
      (!search.types.length || search.types.includes(cell.type)) &&
      search.words.every((word) => `${cellText(cell)} ${cell.notJudged.toLowerCase()}`.includes(word)) &&
      compared(cell.states),
  );
}

// The operator, version and type that are asked for, by the filters or by a search for nothing else.
function askedCell({ operator, version, type, search }) {
  const asked = { operator, version, type: type || search.types[0] || "" };
  if (search.operators.length > 1 || (search.opset && !search.operators.length)) return undefined;
  for (const { name, opset } of search.operators) {
    if (operator && operator !== name) return undefined;
    const number = opset || search.opset;
    Object.assign(asked, { operator: name, version: String(versionAt(name, number) || number) });
  }
  for (const word of search.words) {
    const [, name, number] = word.match(/^(.*?)(?:-(\d+))?$/);
    const group = data.groups.find((other) => other.toLowerCase() === name);
    if (!group || (asked.operator && asked.operator !== group)) return undefined;
    Object.assign(asked, { operator: group, version: number || version });
  }
  return search.types.every((other) => other === asked.type) ? asked : undefined;
}

function cellName({ operator, version, type }) {
  const name = operator
    ? operator + (version ? `-${version}` : "")
    : version
      ? `version ${version} of an operator`
      : "anything";
  return name + (type ? ` in ${type}` : "");
}

// Why no case tests something: the standard lacks it, or its cells are not judged.
function whyUntested(asked) {
  if (!data.knowsAllCells || (asked.operator && !cellsByOperator.has(asked.operator))) return "";
  const allowed = cells.filter((cell) => cellFits(cell, asked));
  if (!allowed.length) return " The standard does not allow that.";
  const reasons = unique(allowed.map((cell) => cell.notJudged)).filter((reason) => reason && reason !== data.noCase);
  return reasons.length ? ` Not judged: ${reasons.slice(0, 3).join("; ")}` : "";
}

function whyEmpty(select, noun) {
  const { column, status, cell, compare, ulp, suite } = state;
  const candidates = select({ ...state, status: "", cell: "", compare: "", ulp: "" });
  if (candidates.length) {
    const wanted = [
      status && `the result “${chosenLabel("status")}”`,
      cell && `the result “${chosenLabel("cell")}”`,
      ulp && `${chosenLabel("ulp")} ULP`,
      compare && `“${chosenLabel("compare")}”`,
    ].filter(Boolean);
    return `On ${columns[column].label}, none of the ${counted(candidates.length, noun)} fits ${wanted.join(" and ")}.`;
  }
  const asked = askedCell(state);
  if (!asked) return `No ${noun} matches “${state.q.trim()}”.`;
  if (noun === "cell" && data.knowsAllCells) return `The standard does not allow ${cellName(asked)}.`;
  if (cases.some((item) => item.lacksCells && !item.types.length && item.group === asked.operator)) {
    return `No recorded case tests ${cellName(asked)}. Some cases of ${asked.operator} have no entry that describes them.`;
  }
  return `No case ${suite ? `of the suite ${suite} ` : ""}tests ${cellName(asked)}.${whyUntested(asked)}`;
}

// An empty result says why, and offers each single change that would find something.
function emptyResult(select, noun, why = whyEmpty(select, noun)) {
  const offers = filtersOf(state.view)
    .filter((name) => state[name] && !["backend", "sort"].includes(name))
    .map((name) => [`Without the ${name === "q" ? "search" : CHOICES[name][0]}`, { [name]: "" }]);
  if (filtersOf(state.view).includes("backend")) {
    const q = state.search.withoutColumn;
    offers.push(...columns.map((column) => [`On ${column.label}`, { backend: column.key, q }]));
  }
  const items = offers.flatMap(([text, changes]) => {
    const found = select(interpreted({ ...state, ...changes })).length;
    return found ? [element("li", {}, link(changes, {}, text), `: ${counted(found, noun)}`)] : [];
  });
  return element("div", { id: "empty" }, element("p", {}, why), element("ul", { class: "arrows" }, items));
}
