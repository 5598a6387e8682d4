// A table that sorts by any column. Its links are one tab stop, and the arrow keys move among them.
import { fill, html } from "components/dom.js";

const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));

// A column is {title, value(row), shown(row), numeric}, and sorts if it has a `value`.
// `sort` is a column's title, with a minus in front for the highest first.
export function table(columns, rows, { sort, onSort } = {}) {
  const body = html("tbody"),
    kind = (column) => (column.numeric ? "number" : null);
  const cell = (row, column) => html("td", { class: kind(column) }, (column.shown ?? column.value)(row));
  const lines = new Map(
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
    const [up, down] = [column.title, `-${column.title}`];
    const onclick = () => {
      arrange(sort === down || (sort !== up && !column.numeric) ? up : down);
      onSort?.(sort);
    };
    return html("th", { scope: "col", class: kind(column) }, column.value ? html("button", { onclick }, up) : up);
  });

  function arrange(by) {
    sort = by;
    const sorted = [...rows];
    columns.forEach(({ title, value }, n) => {
      const sign = value && { [title]: 1, [`-${title}`]: -1 }[sort];
      headers[n].ariaSort = sign ? (sign > 0 ? "ascending" : "descending") : null;
      if (sign) sorted.sort((a, b) => (value(a) == null) - (value(b) == null) || sign * compare(value(a), value(b)));
    });
    fill(
      body,
      sorted.map((row) => lines.get(row)),
    );
    body.querySelectorAll("a").forEach((link, n) => (link.tabIndex = n ? -1 : 0));
  }

  body.onkeydown = (event) => {
    const links = [...body.querySelectorAll("a")],
      across = event.target.closest("tr").querySelectorAll("a").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    links[links.indexOf(event.target) + step]?.focus();
  };

  arrange(sort ?? "");
  return html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, headers)), body));
}
