// From what a reader types to a test of a table's line.

const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

const asNumber = (text) => (text?.trim() ? Number(text) : NaN);
const isSame = (a, b) => a.toLowerCase() === b.toLowerCase() || asNumber(a) === asNumber(b);

// The page writes conditions in several ways: "m=4096", "m = 4,096", "d = x or y, 2 ≤ k ≤ 8", "shape=[1, 2]".
function conditionsOf(query) {
  const tidy = query
    .replaceAll("≤", "<=")
    .replaceAll("≥", ">=")
    .replace(/(?<![\d,])\d{1,3}(,\d{3})+(?![\d,])/g, (number) => number.replaceAll(",", ""))
    .replace(/\s*([<>=!]=|[<>=])\s*/g, "$1")
    .replace(/\s+or\s+/g, "|")
    .replace(/(^|\s)([-\d.]+)<(=?)([^\s<>=]+)(?=<)/g, "$1$4>$3$2 $4");
  const words = tidy.match(/(?:\[[^=]*\]|"[^"]*"|'[^']*'|\S)+/g) ?? [];
  return words.map((word) => word.replace(/[,;]$/, "")).filter((word) => word && word !== "and");
}

function finder(query, { lines, constants }) {
  const tests = conditionsOf(query).map((condition) => {
    const [, typed, sign, value] = condition.match(/^([^<>=!]+)([<>=!]=|[<>=])(.*)$/) ?? [];
    const names = [...new Set([constants, ...lines.map((line) => line.terms)].flatMap(Object.keys))];
    // m and M may both be there.
    const name = names.includes(typed) ? typed : names.find((one) => one.toLowerCase() === typed?.toLowerCase());
    if (name === undefined) return wordTest(condition, lines, constants);
    const holds = valueTest(sign, value);
    return ({ terms }) => [terms, constants].some((some) => Object.hasOwn(some, name) && holds(some[name]));
  });
  return (line) => tests.every((test) => test(line));
}

function valueTest(sign, value) {
  if (!value) return () => true; // still being typed
  if (sign in COMPARISONS) return (own) => COMPARISONS[sign](asNumber(own), asNumber(value));
  const wanted = [value, ...value.split(/[|,]/).map((one) => one.replace(/^(["'])(.*)\1$/, "$2"))];
  return (own) => wanted.some((one) => isSame(own, one)) !== (sign === "!=");
}

// Where some line has the whole word, only that is found: 128 is not in 12800, nor float16 in bfloat16.
function wordTest(typed, lines, constants) {
  const textOf = (line) =>
    (line.text ??= ` ${[...Object.values(line.terms), ...Object.values(constants), line.words ?? ""].join(" ")} `
      .replace(/[=,:;()]/g, " ")
      .toLowerCase());
  const tests = typed.split("|").map((one) => {
    const word = one.replace(/^(["'])(.*)\1$/, "$2").replace(/[=,:;()]/g, " ").toLowerCase();
    const isWhole = /^[\d.]+$/.test(word) || one.includes("=") || lines.some((line) => textOf(line).includes(` ${word} `));
    return isWhole ? ` ${word} ` : word;
  });
  return (line) => tests.some((word) => textOf(line).includes(word));
}
