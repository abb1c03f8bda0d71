// Sorts and filters the page's tables. It only moves and hides rows, so no text is ever read as markup.
const collator = new Intl.Collator("en", { numeric: true });

function sortKey(cell) {
  const text = cell.textContent;
  if (text === "" || text === "–") return null;
  return cell.className ? text : Number(text.replaceAll(",", "").replace(/∞|failed/, "Infinity"));
}

for (const box of document.querySelectorAll(".sheet")) {
  const body = box.querySelector("tbody"), given = [...body.rows];
  const headers = [...box.querySelector("thead tr:last-child").cells];
  const filter = box.querySelector("input"), more = box.querySelector(".more"), count = box.querySelector(".count");
  const texts = new Map(given.map(row => [row, [...row.cells].map(cell => cell.textContent).join("\n").toLowerCase()]));
  let most = Number(box.dataset.rows);

  function show() {
    const words = filter.value.toLowerCase().split(/\s+/);
    let found = 0;
    for (const row of body.rows) row.hidden = !words.every(word => texts.get(row).includes(word)) || ++found > most;
    more.hidden = found <= most;
    const [shown, all] = [Math.min(found, most), given.length].map(n => n.toLocaleString("en"));
    count.textContent = shown + " of " + all + " rows" + (found < given.length && found > most ? "; " + found + " match" : "");
  }

  // Numbers come largest first and texts from A. A second click reverses that, and a third restores the report's order.
  function sort(header) {
    const turns = header.className ? ["ascending", "descending"] : ["descending", "ascending"];
    const order = turns[turns.indexOf(header.getAttribute("aria-sort")) + 1], sign = order === "ascending" ? 1 : -1;
    headers.forEach(each => each.removeAttribute("aria-sort"));
    const keyed = given.map(row => [sortKey(row.cells[header.cellIndex]), row]);
    if (order) {
      header.setAttribute("aria-sort", order);
      keyed.sort(([a], [b]) =>
        a === null || b === null ? (a === null) - (b === null)
          : sign * (header.className ? collator.compare(a, b) : (a > b) - (a < b)));
    }
    body.append(...keyed.map(([, row]) => row));
    show();
  }

  for (const header of headers) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.addEventListener("click", () => sort(header));
    header.append(button);
  }
  filter.addEventListener("input", show);
  more.addEventListener("click", () => { most = Infinity; show(); });
  box.querySelector(".tools").hidden = given.length <= Math.min(most, 5);
  box.querySelector(".cut")?.remove();
  show();
}
