// A sortable table. All its links together are a single tab stop, and the arrow keys move between them.
import { fill, html } from "components/dom.js";

const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));

// A column is {title, value(row), render(row), numeric, lowestFirst}. `render` gives a cell, and defaults to `value`.
// Only a column with a `value` can be sorted, and a row without one comes last. `sort` is a column's title, with a
// leading minus for descending order.
export function table(columns, rows, { sort, onSort } = {}) {
  const body = html("tbody");
  const classOf = (column) => (column.numeric ? "number" : null);
  const cell = (row, column) => html("td", { class: classOf(column) }, (column.render ?? column.value)(row));
  const rowElements = new Map(
    rows.map((row) => [
      row,
      html(
        "tr",
        {},
        columns.map((column) => cell(row, column)),
      ),
    ]),
  );
  // Two columns may have one title, so the sorted one is known by its place.
  let sorted = columns.findIndex(({ title, value }) => value && [title, `-${title}`].includes(sort));
  let sign = sort === columns[sorted]?.title ? 1 : -1;
  const headers = columns.map((column, n) => {
    const onclick = () => {
      const firstSign = column.numeric && !column.lowestFirst ? -1 : 1;
      [sorted, sign] = [n, sorted === n ? -sign : firstSign];
      sortRows();
      onSort?.(sign > 0 ? column.title : `-${column.title}`);
    };
    return html(
      "th",
      { scope: "col", class: classOf(column) },
      column.value ? html("button", { onclick }, column.title) : column.title,
    );
  });

  function sortRows() {
    const { value } = columns[sorted] ?? {};
    const order = (a, b) => (a == null || b == null ? (a == null) - (b == null) : sign * compare(a, b));
    headers.forEach((header, n) => (header.ariaSort = n === sorted ? (sign > 0 ? "ascending" : "descending") : null));
    fill(
      body,
      (value ? rows.toSorted((a, b) => order(value(a), value(b))) : rows).map((row) => rowElements.get(row)),
    );
    body.querySelectorAll("a").forEach((link, n) => (link.tabIndex = n ? -1 : 0));
  }

  body.onkeydown = (event) => {
    const links = [...body.querySelectorAll("a")];
    const linksPerRow = event.target.closest("tr").querySelectorAll("a").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -linksPerRow, ArrowDown: linksPerRow }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    links[links.indexOf(event.target) + step]?.focus();
  };

  sortRows();
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, headers)), body));
}
