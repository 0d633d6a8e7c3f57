// The one tip, which a mouse, a finger or the keyboard brings up.

const tip = document.getElementById("tip");
let tipOwner = null;

// Beside that place on the screen; above it for a finger, which would hide what is below.
function showTip(owner, lines, x, y, isAbove) {
  if (owner !== tipOwner) hideTip();
  tipOwner = owner;
  owner.classList.add("pointed");
  tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", "", line)));
  tip.hidden = false;
  tip.style.left = tip.style.top = "0";
  const { clientWidth, clientHeight } = document.documentElement;
  const [width, height] = [tip.offsetWidth, tip.offsetHeight];
  const left = x + 14 + width < clientWidth ? x + 14 : x - 14 - width;
  const top = isAbove || y + 14 + height > clientHeight ? y - 20 - height : y + 14;
  tip.style.left = `${scrollX + Math.max(4, left)}px`;
  tip.style.top = `${scrollY + Math.max(4, top)}px`;
}

function hideTip() {
  tipOwner?.classList.remove("pointed");
  tipOwner = null;
  tip.hidden = true;
}

for (const type of ["pointerover", "focusin", "click"]) {
  document.addEventListener(type, ({ target }) => {
    const owner = target.closest("[data-tip]");
    if (owner?.dataset.tip && !(type === "click" && owner.hash)) {
      const { left, bottom } = owner.getBoundingClientRect();
      showTip(owner, [owner.dataset.tip], left, bottom - 8);
    } else if (!tipOwner?.contains(target) || type === "click") {
      if (!target.closest(".chart")) hideTip();
    }
  });
}
document.addEventListener("keydown", ({ key }) => key === "Escape" && hideTip());
