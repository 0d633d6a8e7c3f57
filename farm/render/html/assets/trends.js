// The table of every case over the runs. A case's plot is put together here, from what trends.py packed.

const trends = document.getElementById("trend-cases");

async function loadCase(number) {
  const parts = trends.dataset.cases.split(" ");
  const size = Number(trends.dataset.part);
  const [{ spec, captions }, part] = await Promise.all([parts[0], parts[1 + Math.floor(number / size)]].map(unpack));
  const { runs, us, failures, changes, bounds } = part[number % size];
  spec.data[0].values = runs.map((x, at) => ({ line: 0, x, y: us[at], failed: at in failures }));
  spec.data[1].values = changes;
  spec.scales[1].domain = bounds;
  spec.axes[1].title = "median µs";
  const tips = runs.map((x, at) => {
    const value = us[at] ? `${figure(us[at])} µs` : (failures[at] ?? "not timed");
    return [x, null, [...captions[x], value, ...changes.filter((one) => one.x === x).map((one) => one.words)]];
  });
  return { spec, tips };
}

function toggleCase(button) {
  const line = button.closest("tr");
  const opens = button.ariaExpanded !== "true";
  button.ariaExpanded = opens;
  if (opens) {
    line.after(trends.querySelector("template").content.cloneNode(true));
    new Plot(line.nextElementSibling.querySelector(".chart"), () => loadCase(Number(button.dataset.case)));
  } else {
    line.nextElementSibling.remove();
    discardRemovedPlots();
  }
}

function discardRemovedPlots() {
  for (const plot of plots.values()) if (!plot.box.isConnected) plot.discard();
}

if (trends) {
  const sheet = sheets.get(trends.querySelector(".sheet"));
  sheet.root.addEventListener("shown", discardRemovedPlots);
  sheet.root.onclick = ({ target }) => target.matches(".case") && toggleCase(target);
  for (const link of document.querySelectorAll("[data-query]")) {
    if (sheet.search) link.onclick = () => void sheet.show({ query: link.dataset.query, start: 0 });
  }
}
