// From what a reader types to a test of a table's line.

const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
};

const asNumber = (text) => (text?.trim() ? Number(text) : NaN);
const isSame = (a, b) => a.toLowerCase() === b.toLowerCase() || asNumber(a) === asNumber(b);

const ungrouped = (text) => (/^-?\d{1,3}(,\d{3})+$/.test(text) ? text.replaceAll(",", "") : text);
const unquoted = (text) => text.replace(/^(["'])(.*)\1$/, "$2");

// The page writes conditions in several ways: "m=4096", "m = 4,096", "d = x, y or z, 2 ≤ k ≤ 8", "shape=[1, 2]".
// Alternatives come back joined by "|".
function conditionsOf(query) {
  const tidy = query
    .replaceAll("≤", "<=")
    .replaceAll("≥", ">=")
    .replace(/\s*([<>=!]=|[<>=])\s*/g, "$1")
    .replace(/\s+or\s+/g, "|")
    .replace(/(^|\s)([-\d.,]+)<(=?)([^\s<>=]+)(?=<)/g, "$1$4>$3$2 $4");
  const words = [];
  for (const word of tidy.match(/(?:\[[^=]*\]|"[^"]*"|'[^']*'|\S)+/g) ?? []) {
    const continuesList = /^[^<>]+=.*,$/.test(words.at(-1) ?? "") && !/[<>=]/.test(word) && word !== "and";
    words.push(continuesList ? `${words.pop().slice(0, -1)}|${word}` : word);
  }
  return words.map((word) => word.replace(/[,;]$/, "")).filter((word) => word && word !== "and");
}

function finder(query, { lines, constants }) {
  const names = [...new Set([constants, ...lines.map((line) => line.terms)].flatMap(Object.keys))];

  function testOf(condition) {
    const [, typed, sign, value] = condition.match(/^([^<>=!]+)([<>=!]=|[<>=])(.*)$/) ?? [];
    // m and M may both be there.
    const name = names.includes(typed) ? typed : names.find((one) => one.toLowerCase() === typed?.toLowerCase());
    if (name === undefined) return wordTest(condition, lines, constants);
    const where = (holds) => ({ terms }) => [terms, constants].some((some) => Object.hasOwn(some, name) && holds(some[name]));
    return where(valueTest(sign, value, (wanted) => lines.some(where((own) => own === wanted))));
  }

  const tests = conditionsOf(query).map((condition) => condition.split(/\|(?=[^|]*[<>=])/).map(testOf));
  return (line) => tests.every((alternatives) => alternatives.some((test) => test(line)));
}

function valueTest(sign, value, isThere) {
  if (!value) return () => true; // still being typed
  if (sign in COMPARISONS) return (own) => COMPARISONS[sign](asNumber(own), asNumber(ungrouped(value)));
  // 128,256 is two values, unless some line has 128256.
  const valuesOf = (text) => (/,0\d/.test(text) || isThere(ungrouped(text)) ? [ungrouped(text)] : text.split(","));
  const wanted = [value, ...value.split("|").flatMap(valuesOf).map(unquoted)];
  return (own) => wanted.some((one) => isSame(own, one)) !== (sign === "!=");
}

// Where some line has the whole word, only that is found: 128 is not in 12800, nor float16 in bfloat16.
function wordTest(typed, lines, constants) {
  const textOf = (line) =>
    (line.text ??= ` ${[...Object.values(line.terms), ...Object.values(constants), line.words ?? ""].join(" ")} `
      .replace(/[=,:;()]/g, " ")
      .toLowerCase());
  const tests = typed.split("|").map((one) => {
    const word = unquoted(ungrouped(one)).replace(/[=,:;()]/g, " ").toLowerCase();
    const isWhole = /^[\d.]+$/.test(word) || one.includes("=") || lines.some((line) => textOf(line).includes(` ${word} `));
    return isWhole ? ` ${word} ` : word;
  });
  return (line) => tests.some((word) => textOf(line).includes(word));
}
