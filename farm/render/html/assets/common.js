// What the other scripts share. They are joined into one module, in the order that page.py gives.

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// The reader's choices live in the history's entry, so that Back and Reload bring them back.
const choices = history.state ?? {};
const keepChoices = () => history.replaceState(choices, "");
addEventListener("popstate", keepChoices);

// As in farm/text/words.py.
function figure(value) {
  if (value >= 999.95) return value.toLocaleString("en", { maximumFractionDigits: 0 });
  return value >= 9.995 ? value.toFixed(1) : value >= 1 || !value ? value.toFixed(2) : value.toPrecision(3);
}

const times = (ratio) => `${ratio >= 0.1 && ratio < 100 ? ratio.toFixed(2) : figure(ratio)}×`;
const whole = (count) => count.toLocaleString("en");
