"use strict";

// Only the rows on show are in the document, so that a table of any length sorts and filters at once.
function enliven(grid) {
  const body = grid.querySelector("tbody"), more = grid.querySelector(".more");
  const search = grid.querySelector("input"), count = grid.querySelector(".count");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const step = Number(grid.dataset.step);
  let rows = Array.from(body.rows, (element) => ({ element, text: null })), limit = step;

  function textOf(row) {
    return (row.text ??= Array.from(row.element.cells, (cell) => cell.textContent).join(" ").toLowerCase());
  }

  function show() {
    const words = (search ? search.value : "").toLowerCase().split(/\s+/).filter(Boolean);
    const matching = rows.filter((row) => words.every((word) => textOf(row).includes(word)));
    const shown = document.createDocumentFragment();
    body.replaceChildren();
    for (const { element } of matching.slice(0, limit)) {
      element.hidden = false;
      shown.append(element);
    }
    body.append(shown);
    more.hidden = matching.length <= limit;
    if (count) count.textContent = `${matching.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows`;
  }

  function sortBy(header) {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const isFigure = header.classList.contains("n");
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    for (const row of rows) {
      const cell = row.element.cells[header.cellIndex];
      row.key = isFigure ? parseFloat(cell.dataset.v) : cell.textContent;
    }
    // A cell without a figure goes last, either way.
    rows.sort(isFigure
      ? (a, b) => isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) || 0
      : (a, b) => sign * collator.compare(a.key, b.key));
    show();
  }

  for (const header of grid.querySelectorAll("th")) header.addEventListener("click", () => sortBy(header));
  search?.addEventListener("input", () => { limit = step; show(); });
  more.addEventListener("click", () => { limit *= 3; show(); });
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

document.querySelectorAll(".grid").forEach(enliven);
addEventListener("hashchange", openTarget);
openTarget();
addEventListener("click", ({ target }) => {
  if (!target.matches(".command button")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  if (document.execCommand("copy")) target.textContent = "Copied";
});
