"use strict";

const collator = new Intl.Collator("en", { numeric: true });

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const holder = document.createElement("tbody");
  holder.innerHTML = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  return [...holder.rows];
}

// A number, a text, or null for a cell with no value, which sorts last either way.
function sortKey(cell) {
  const text = cell.dataset.value ?? cell.textContent;
  return text === "" ? null : Number.isNaN(Number(text)) ? text : Number(text);
}

function sorted(rows, column, sign) {
  const compare = (a, b) => {
    if (a === null || b === null) return (a === null) - (b === null);
    if (typeof a !== typeof b) return typeof a === "number" ? -sign : sign;
    return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  };
  const keyed = rows.map((row) => [sortKey(row.cells[column]), row]);
  return keyed.sort((a, b) => compare(a[0], b[0])).map((pair) => pair[1]);
}

// A number has to be a whole word, so that 128 does not find 12800.
function finder(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (row) => {
    if (!words.length) return true;
    row.words ??= ` ${[...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase()} `;
    return words.every((word) =>
      /^[\d.]+$/.test(word) ? [" ", "="].some((before) => row.words.includes(`${before}${word} `)) : row.words.includes(word),
    );
  };
}

function enliven(sheet) {
  const body = sheet.querySelector("tbody");
  const search = sheet.querySelector("input");
  const steps = sheet.querySelectorAll("[data-step]");
  const size = Number(sheet.dataset.page);
  let rows = [...body.rows];
  let unpacking = null;
  let start = 0;

  async function update(change) {
    if (sheet.dataset.rest) await (unpacking ??= unpack(sheet.dataset.rest).then((rest) => (rows = rows.concat(rest))));
    change();
    const found = rows.filter(finder(search?.value ?? ""));
    body.replaceChildren(...found.slice(start, start + size));
    if (!search) return;
    const [first, last, total] = [start + 1, start + body.rows.length, found.length].map((n) => n.toLocaleString("en"));
    sheet.querySelector("output").textContent = found.length ? `${first}–${last} of ${total}` : "Nothing matches";
    steps[0].disabled = start === 0;
    steps[1].disabled = start + size >= found.length;
  }

  function sortBy(heading) {
    const order = heading.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    rows = sorted(rows, heading.cellIndex, order === "ascending" ? 1 : -1);
    start = 0;
  }

  for (const heading of sheet.querySelectorAll("th")) heading.onclick = () => update(() => sortBy(heading));
  for (const step of steps) step.onclick = () => update(() => (start += step.disabled ? 0 : size * step.dataset.step));
  if (search) search.oninput = () => update(() => (start = 0));
}

document.querySelectorAll(".sheet").forEach(enliven);

for (const section of document.querySelectorAll(".benchmark")) {
  const tabs = [...section.querySelectorAll("[role=tab]")];
  const views = section.querySelectorAll(".view");
  for (const chosen of tabs) {
    chosen.onclick = () =>
      tabs.forEach((tab, index) => {
        tab.setAttribute("aria-selected", tab === chosen);
        views[index].hidden = tab !== chosen;
      });
  }
}

for (const key of document.querySelectorAll(".key")) {
  key.onpointerenter = key.onpointerleave = (event) => {
    for (const mark of key.closest(".plots").querySelectorAll("svg > [data-rival]")) {
      mark.classList.toggle("faded", event.type === "pointerenter" && mark.dataset.rival !== key.dataset.rival);
    }
  };
}

// The browser's own tooltip is slow to come, so its text moves to ours.
const tip = document.getElementById("tip");
document.onpointermove = ({ target, clientX, clientY }) => {
  tip.hidden = !target.matches?.(".tip");
  if (tip.hidden) return;
  target.words ??= target.removeChild(target.firstChild).textContent;
  tip.textContent = target.words;
  tip.style.left = `${Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.max(0, Math.min(clientY + 14, innerHeight - tip.offsetHeight - 4))}px`;
};
