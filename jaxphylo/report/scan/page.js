"use strict";
// Sort a table by the heading that was clicked, and the other way on a second click. Empty cells stay last.
const alphabet = new Intl.Collator("en", { numeric: true });

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumber = heading.classList.contains("number");
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  const rows = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, isEmpty: !cell.textContent, key: isNumber ? Number(cell.dataset.number) : cell.textContent };
  });
  const compare = isNumber ? (a, b) => a - b : alphabet.compare;
  rows.sort((a, b) => (a.isEmpty || b.isEmpty ? a.isEmpty - b.isEmpty : sign * compare(a.key, b.key)));
  body.replaceChildren();
  body.append(...rows.map((each) => each.row));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => sortBy(heading));
}
