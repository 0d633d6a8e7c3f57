// Has Vega draw each plot when it comes into view, and shows its values on pointing.

const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };

class Plot {
  // `load` gives the specification and the tips, as charts.py makes them.
  constructor(box, load) {
    this.box = box;
    this.load = load;
    this.place = -1;
    plots.set(box, this);
    nearby.observe(box);
    box.onpointermove = box.onpointerdown = (event) => this.point(event);
    box.onpointerleave = ({ pointerType }) => pointerType === "mouse" && hideTip();
    box.onblur = () => tipOwner === box && hideTip();
    box.onfocus = () => box.matches(":focus-visible") && this.step(0);
    box.onkeydown = (event) => {
      if (!(event.key in STEPS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.step(STEPS[event.key]);
    };
  }

  prepare() {
    return (this.prepared ??= this.load());
  }

  draw() {
    return (this.drawn ??= this.prepare().then(async ({ spec, tips }) => {
      const holder = this.box.appendChild(element("div", ""));
      // `ast` spares Vega from eval, which the page's policy forbids.
      const options = { mode: "vega", renderer: "svg", ast: true, actions: false, tooltip: false, hover: false, defaultStyle: false };
      const { view } = await vegaEmbed(holder, { ...spec, width: this.box.clientWidth }, options);
      Object.assign(this, { view, tips, width: this.box.clientWidth, cursor: this.box.appendChild(element("i", "cursor")) });
      resizes.observe(this.box);
    }));
  }

  fit() {
    const width = this.box.clientWidth;
    if (width && width !== this.width) this.view.width((this.width = width)).runAsync();
  }

  discard() {
    plots.delete(this.box);
    nearby.unobserve(this.box);
    resizes.unobserve(this.box);
    this.drawn?.then(() => this.view.finalize());
  }

  // In pixels from the box's corner; null for an axis that the tip spans.
  placeOf([x, y]) {
    const [left, top] = this.view.origin();
    const padding = this.view.padding();
    return [x === null ? null : padding.left + left + this.view.scale("x")(x), y === null ? null : padding.top + top + this.view.scale("y")(y)];
  }

  point({ clientX, clientY, pointerType }) {
    if (!this.tips?.length) return;
    const { left, top } = this.box.getBoundingClientRect();
    let least = Infinity;
    this.tips.forEach((one, index) => {
      const [x, y] = this.placeOf(one);
      const distance = Math.hypot(x === null ? 0 : left + x - clientX, y === null ? 0 : top + y - clientY);
      if (distance < least) [least, this.place] = [distance, index];
    });
    this.showPlace(clientX, clientY, pointerType === "touch");
  }

  async step(by) {
    await this.draw();
    if (!this.tips.length) return;
    this.place = Math.max(0, Math.min(this.place + by, this.tips.length - 1));
    const { left, top, width } = this.box.getBoundingClientRect();
    const [x, y] = this.placeOf(this.tips[this.place]);
    this.showPlace(left + (x ?? width / 2), top + (y ?? 0));
  }

  showPlace(clientX, clientY, isAbove) {
    const [x, y] = this.placeOf(this.tips[this.place]);
    this.cursor.className = `cursor ${x === null ? "level" : y === null ? "upright" : "ring"}`;
    Object.assign(this.cursor.style, { left: `${x ?? 0}px`, top: `${y ?? 0}px` });
    showTip(this.box, this.tips[this.place][2], clientX, clientY, isAbove);
  }
}

const plots = new Map();
const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => plots.get(target)?.fit()));

// One at a time, so that the page answers in between. A plot that has been scrolled past is dropped from the queue.
const waiting = new Set();
let isDrawing = false;
const nearby = new IntersectionObserver(
  async (entries) => {
    for (const { target, isIntersecting } of entries) isIntersecting ? waiting.add(target) : waiting.delete(target);
    if (isDrawing) return;
    isDrawing = true;
    for (const box of waiting) {
      waiting.delete(box);
      await plots.get(box)?.draw().catch(reportError);
      await new Promise((resume) => setTimeout(resume));
    }
    isDrawing = false;
  },
  { rootMargin: "200px" },
);

for (const box of document.querySelectorAll("[data-chart]")) new Plot(box, () => unpack(box.dataset.chart));

// Printing does not wait for unpacking, so the plots of the open tabs are unpacked ahead.
const openPlots = () => [...plots.values()].filter((plot) => !plot.box.closest("[hidden], details:not([open])"));
const prepareToPrint = () => setTimeout(() => openPlots().forEach((plot) => plot.prepare()), 1000);
addEventListener("beforeprint", () => openPlots().forEach((plot) => plot.draw()));

// Pointing at a rival's name highlights it, and pressing the name keeps it so.
function highlight(group, rival) {
  group.dataset.rival = rival ?? "";
  for (const mark of group.querySelectorAll(".rival, .key")) {
    mark.classList.toggle("faded", rival !== undefined && !mark.classList.contains(`rival-${rival}`));
  }
}

for (const group of document.querySelectorAll(".plots")) {
  let held;
  group.onpointerover = ({ target, pointerType }) => {
    const rival = (pointerType === "mouse" ? target.closest(".key")?.dataset.rival : undefined) ?? held;
    if (rival !== undefined || group.dataset.rival) highlight(group, rival);
  };
  group.onpointerleave = () => highlight(group, held);
  group.onclick = ({ target }) => {
    const rival = target.closest(".key")?.dataset.rival;
    if (rival === undefined) return;
    held = held === rival ? undefined : rival;
    for (const key of group.querySelectorAll(".key")) key.ariaPressed = key.dataset.rival === held;
    highlight(group, held);
  };
}
