// The geomean of the lines that a filter leaves, by the rules of farm/analysis/grid.py.

const [NOTHING, UNCHECKED] = "02"; // a cell's role
const SPELLINGS = { speedup: times, share: (share) => `${(100 * share).toFixed(1)}%` };

// Gives the footer's line, or null, and a remark.
function meansOf(found, lines, { keys, means: rules }) {
  const pick = rules.lessIsBetter ? Math.min : Math.max;
  const columns = [...keys[0].keys()];
  const byPoint = new Map();
  const unchecked = new Set();
  for (const index of found) {
    const point = lines[index].point ?? 0;
    if (!byPoint.has(point)) byPoint.set(point, []);
    const values = byPoint.get(point);
    for (const column of columns) {
      const [role, value] = [rules.roles[index][column], keys[index][column]];
      if (role === NOTHING || value <= 0) continue;
      values[column] = pick(values[column] ?? value, value);
      if (role === UNCHECKED) unchecked.add(column);
    }
  }
  const points = [...byPoint.values()];
  const counts = columns.map((column) => points.filter((values) => values[column]).length);
  const rivals = columns.filter((column) => counts[column] && counts[column] >= rules.coverage * Math.max(...counts));
  const shared = points.filter((values) => rivals.every((column) => values[column]));
  if (!rivals.length || shared.length < 2) return [null, ""];

  const means = [];
  for (const column of rivals) {
    means[column] = Math.exp(shared.reduce((sum, values) => sum + Math.log(values[column]), 0) / shared.length);
  }
  const mayWin = columns.filter((column) => counts[column] && !unchecked.has(column) && !rules.barred.includes(column));
  const contenders = mayWin.filter((column) => rivals.includes(column));
  const hasRatios = rules.hasRatios && contenders.length === mayWin.length;
  const cells = columns.map((column) => {
    const own = means[column];
    const others = contenders.filter((other) => other !== column).map((other) => means[other]);
    const lead = own && others.length ? (pick(...others) / own) ** (rules.lessIsBetter ? 1 : -1) : 0;
    const kind = own && unchecked.has(column) ? "unchecked" : contenders.includes(column) && lead >= 1 ? "best" : "";
    const ratio = element("b", "", lead && hasRatios ? times(lead) : "");
    return element("td", kind, own ? (SPELLINGS[rules.metric] ?? figure)(own) : "", ratio, element("small", ""));
  });
  const remarks = [
    `over ${shared.length < points.length ? `${whole(shared.length)} of ` : ""}the ${whole(points.length)} points that pass the filter`,
    rules.isTuned && "at each point's best config",
    rivals.length < counts.filter(Boolean).length && "none for a provider that lacks over a fifth of the points",
    ...rules.failures,
  ];
  return [element("tr", "", element("th", "", "geomean"), ...cells), `geomean: ${remarks.filter(Boolean).join("; ")}`];
}
