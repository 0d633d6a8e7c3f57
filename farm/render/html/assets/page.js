// The tabs, and the links to failures.

for (const section of document.querySelectorAll(".benchmark")) {
  const tabs = [...section.querySelectorAll("[role=tab]")];
  const views = section.querySelectorAll(".view");
  const sheet = sheets.get(section.querySelector(".sheet"));

  function choose(chosen) {
    tabs.forEach((tab, index) => {
      tab.ariaSelected = index === chosen;
      tab.tabIndex = index === chosen ? 0 : -1;
      views[index].hidden = index !== chosen;
    });
    section.querySelector("[role=tabpanel]").setAttribute("aria-labelledby", tabs[chosen].id);
    choices[section.id] = tabs[chosen].textContent;
    sheet.root.hidden = !("hasTable" in tabs[chosen].dataset);
    sheet.root.hidden ? keepChoices() : sheet.show({ metric: chosen });
    prepareToPrint();
  }

  tabs.forEach((tab, index) => {
    tab.onclick = () => choose(index);
    tab.onkeydown = (event) => {
      const next = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
      if (next === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      tabs.at(next % tabs.length).focus();
      tabs.at(next % tabs.length).click();
    };
  });
  const kept = tabs.findIndex((tab) => tab.textContent === choices[section.id]);
  if (kept > 0) choose(kept);
}
prepareToPrint();

// The failure may be on any page of its table, or filtered out.
async function revealFailure(hash) {
  const sheet = sheets.get(document.querySelector("#failures .sheet"));
  if (!sheet || !hash.startsWith("#failure-")) return;
  await sheet.show({ query: "" }, hash.slice(1));
  const line = document.getElementById(hash.slice(1));
  if (!line) return;
  line.className = "sought";
  line.tabIndex = -1;
  line.querySelector("details")?.setAttribute("open", "");
  line.scrollIntoView();
  line.focus({ preventScroll: true });
}

addEventListener("hashchange", () => revealFailure(location.hash));
document.addEventListener("click", ({ target }) => target.hash === location.hash && revealFailure(location.hash));
revealFailure(location.hash);
