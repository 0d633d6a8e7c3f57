// Sorts, filters and pages a table. sheets.py says what its packed parts hold.

const collator = new Intl.Collator("en", { numeric: true });

// A cell with no value is last in either order.
function sorted(indices, keyOf, sign) {
  const compare = (a, b) => {
    if (a === null || b === null) return (a === null) - (b === null);
    if (typeof a !== typeof b) return typeof a === "number" ? -sign : sign;
    return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  };
  const keyed = indices.map((index) => [keyOf(index), index]);
  return keyed.sort((a, b) => compare(a[0], b[0])).map((pair) => pair[1]);
}

const labelKey = (text) => (text === "" ? null : Number.isNaN(asNumber(text)) ? text : Number(text));

class Sheet {
  constructor(root) {
    this.root = root;
    this.size = Number(root.dataset.page);
    this.parts = [];
    this.turn = 0;
    this.search = root.querySelector("input");
    this.sorters = [...root.querySelectorAll("thead button")];
    this.state = { metric: 0, query: "", column: null, sign: 1, start: 0 };
    this.sorters.forEach((button, column) => {
      button.onclick = () => this.show({ column, sign: column === this.state.column ? -this.state.sign : 1, start: 0 });
    });
    for (const step of root.querySelectorAll("[data-step]")) {
      step.onclick = () => this.show({ start: this.state.start + this.size * step.dataset.step });
    }
    if (this.search) this.search.oninput = () => this.show({ query: this.search.value, start: 0 });
    // A report that was written again may have other tables under the same ids, and other metrics, which the tabs restore.
    const kept = choices[root.id];
    if (kept?.shape === this.shape) this.show({ ...kept, metric: 0 });
  }

  get shape() {
    return this.sorters.map((button) => button.textContent).join();
  }

  part(number) {
    return (this.parts[number] ??= unpack(this.root.dataset.parts.split(" ")[number]));
  }

  // With an anchor, it turns to the page that has that line.
  async show(change, anchor) {
    const state = Object.assign(this.state, change, { shape: this.shape });
    const turn = ++this.turn;
    if (this.search && this.search.value !== state.query) this.search.value = state.query;
    const [index, body] = await Promise.all([this.part(0), this.part(1 + state.metric)]);
    if (turn !== this.turn) return;
    const { lines } = index;
    const passes = finder(state.query, index);
    let found = [...lines.keys()].filter((number) => passes(lines[number]));
    if (state.column !== null) {
      const labels = lines[0].labels?.length ?? 0;
      const keyOf = (n) => (state.column < labels ? labelKey(lines[n].labels[state.column]) : body.keys[n][state.column - labels]);
      found = sorted(found, keyOf, state.sign);
    }
    const wanted = anchor ? found.findIndex((number) => lines[number].anchor === anchor) : state.start;
    state.start = Math.floor(Math.max(0, Math.min(wanted, found.length - 1)) / this.size) * this.size;
    this.drawLines(found.slice(state.start, state.start + this.size), lines, body);
    this.drawFooter(found, lines, body);
    this.drawControls(found.length);
    choices[this.root.id] = state;
    keepChoices();
    this.root.dispatchEvent(new Event("shown"));
  }

  // The only HTML here is what sheets.py wrote and escaped.
  drawLines(shown, lines, body) {
    const line = (n) => `<tr${lines[n].anchor ? ` id="${lines[n].anchor}"` : ""}>${lines[n].head ?? ""}${body.cells[n]}</tr>`;
    this.root.querySelector("tbody").innerHTML = shown.map(line).join("");
    this.root.querySelector("table").style = body.style;
  }

  drawFooter(found, lines, body) {
    const footer = this.root.querySelector("tfoot");
    let remark = body.about_footer;
    footer.innerHTML = body.footer;
    if (body.means && found.length < lines.length) {
      let line;
      [line, remark] = meansOf(found, lines, body);
      footer.replaceChildren(line ?? "");
    }
    const remarks = [remark, ...body.remarks].filter(Boolean).map((text) => element("p", "", text));
    this.root.querySelector(".remarks").replaceChildren(...remarks);
  }

  drawControls(total) {
    const { column, sign, start } = this.state;
    const order = sign > 0 ? "ascending" : "descending";
    for (const button of this.sorters) {
      button.className = "";
      button.closest("th").removeAttribute("aria-sort");
    }
    this.sorters[column]?.classList.add(order);
    this.sorters[column]?.closest("th").setAttribute("aria-sort", order);
    if (!this.search) return;
    const last = Math.min(start + this.size, total);
    this.root.querySelector("output").textContent = total ? `${whole(start + 1)}–${whole(last)} of ${whole(total)}` : "Nothing matches";
    // Not `disabled`, which would take the keyboard's focus away.
    for (const step of this.root.querySelectorAll("[data-step]")) {
      step.ariaDisabled = step.dataset.step < 0 ? start === 0 : last === total;
    }
  }
}

const sheets = new Map([...document.querySelectorAll(".sheet")].map((root) => [root, new Sheet(root)]));
