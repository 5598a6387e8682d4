// A sortable table. All its links together are a single tab stop, and the arrow keys move between them.
import { fill, html } from "components/dom.js";

const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));

// A column is {title, value(row), render(row), numeric}. `render` returns a cell's content, and defaults to `value`.
// Only a column with a `value` can be sorted. `sort` is a column's title, with a leading minus for descending order.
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
  const headers = columns.map((column) => {
    const [ascending, descending] = [column.title, `-${column.title}`];
    const onclick = () => {
      if (sort === descending) sortBy(ascending);
      else if (sort === ascending) sortBy(descending);
      else sortBy(column.numeric ? descending : ascending);
      onSort?.(sort);
    };
    return html(
      "th",
      { scope: "col", class: classOf(column) },
      column.value ? html("button", { onclick }, ascending) : ascending,
    );
  });

  function sortBy(by) {
    sort = by;
    const sorted = [...rows];
    columns.forEach(({ title, value }, n) => {
      const sign = value && { [title]: 1, [`-${title}`]: -1 }[sort];
      headers[n].ariaSort = sign ? (sign > 0 ? "ascending" : "descending") : null;
      if (sign) sorted.sort((a, b) => (value(a) == null) - (value(b) == null) || sign * compare(value(a), value(b)));
    });
    fill(
      body,
      sorted.map((row) => rowElements.get(row)),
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

  sortBy(sort ?? "");
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, headers)), body));
}
