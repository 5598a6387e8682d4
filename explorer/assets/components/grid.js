// Shaded cells that are one tab stop: the arrow keys move, Enter opens, and the value is shown and announced.
import { html, tip } from "components/dom.js";
import { nameOf, written } from "components/numbers.js";

// A depth runs from -1 to 1, and is NaN where there is no value.
export function shade(node, depth) {
  node.style.setProperty("--depth", Math.min(Math.abs(depth), 1) || 0);
  node.classList.toggle("negative", depth < 0);
  node.classList.toggle("deep", Math.abs(depth) > 0.68);
  node.classList.toggle("void", Number.isNaN(depth));
  return node;
}

// Makes `items`, in rows of `width`, one tab stop. `lines(n)` describes an item, and `open(n)` acts on it.
export function roving(container, items, { width, lines, open, start = 0 }) {
  const places = new Map(items.map((item, n) => [item, n]));
  let current = items[Math.max(start, 0)];
  const on = (act) => (event) => places.has(event.target) && act(places.get(event.target), event);
  const describe = (n) => tip(items[n], lines(n));
  for (const item of items) item.tabIndex = item === current ? 0 : -1;
  container.addEventListener(
    "focusin",
    on((n) => {
      current.tabIndex = -1;
      (current = items[n]).tabIndex = 0;
      requestAnimationFrame(() => document.activeElement === items[n] && describe(n)); // once it is scrolled to
    }),
  );
  container.addEventListener("pointerover", on(describe));
  container.addEventListener(
    "click",
    on((n) => open?.(n)),
  );
  for (const leaving of ["focusout", "pointerleave"]) container.addEventListener(leaving, () => tip());
  container.addEventListener(
    "keydown",
    on((n, event) => {
      const x = n % width,
        inRow = (to) => n - x + Math.max(0, Math.min(to, width - 1));
      const moves = { ArrowLeft: inRow(x - 1), ArrowRight: inRow(x + 1), Home: inRow(0), End: inRow(width) };
      const to = { ...moves, ArrowUp: n - width, ArrowDown: n + width }[event.key];
      if (event.altKey || event.metaKey) return;
      if (to !== undefined) items[to]?.focus();
      else if (event.key === "Enter" || event.key === " ") open?.(n);
      else return;
      event.preventDefault();
    }),
  );
  return container;
}

// `cell(y, x)` gives {depth, text, id, class, lines()}.
export function grid({ label, kind, rows, columns, cell, open, start }) {
  const cells = rows.flatMap((_, y) => columns.map((_, x) => cell(y, x))),
    width = columns.length;
  const items = cells.map((each) =>
    shade(html("td", { id: each.id, class: `shaded ${each.class ?? ""}` }, each.text), each.depth),
  );
  const header = (scope, text) => html("th", { scope }, html("span", {}, text));
  const drawn = html(
    "table",
    { role: "grid", class: `grid ${kind}`, "aria-label": label },
    html(
      "tr",
      {},
      html("th"),
      columns.map((text) => header("col", text)),
    ),
    rows.map((text, y) => html("tr", {}, header("row", text), items.slice(y * width, (y + 1) * width))),
  );
  const at = (n) => open?.(Math.floor(n / width), n % width, items[n]);
  return roving(drawn, items, { width, lines: (n) => cells[n].lines(), open: at, start });
}

export function ramp(low, high, signed) {
  return html("span", { class: "legend" }, low, html("span", { class: `ramp ${signed ? "signed" : ""}` }), high);
}

// A cell for each of some heads, which have a layer, a head and a value. `lines(row)` describes one.
export function headGrid(heads, { label, unit, lines, open, chosen, signed, small, marked }) {
  const [layers, numbers] = ["layer", "head"].map((key) =>
    [...new Set(heads.map((row) => row[key]))].sort((a, b) => a - b),
  );
  const byName = new Map(heads.map((row) => [nameOf(row), row]));
  const names = layers.flatMap((layer) => numbers.map((head) => nameOf({ layer, head })));
  const most = Math.max(...heads.map((row) => Math.abs(row.value ?? 0))) || 1,
    base = unit === "share" ? 100 : 1;
  const digits = 2 - Math.floor(Math.log10(most * base)),
    tiny = digits > 4; // decimals that give the largest three digits
  const [scale, decimals] = tiny ? [base * 10 ** digits, 0] : [base, Math.max(0, Math.min(digits, 3))];
  signed ||= heads.some((row) => row.value < 0);
  small ||= numbers.length > 16;

  function cell(y, x) {
    const name = names[y * numbers.length + x],
      row = byName.get(name),
      known = row?.value != null;
    return {
      depth: known ? row.value / most : NaN,
      text: known && !small && (row.value * scale).toFixed(decimals).replace(/^-(?=[0.]*$)/, ""),
      id: name === chosen && "chosen",
      class: known && marked?.(row) ? "marked" : "",
      lines: () => [`Head ${name}`, ...(known ? lines(row) : ["No value"])],
    };
  }

  function opened(y, x, item) {
    const name = names[y * numbers.length + x];
    if (!byName.has(name)) return;
    drawn.querySelector("#chosen")?.removeAttribute("id");
    if (chosen) item.id = "chosen";
    open(name);
  }

  const kind = small ? "heads small" : "heads";
  const drawn = grid({ label, kind, rows: layers, columns: numbers, cell, open: opened, start: names.indexOf(chosen) });
  return html(
    "figure",
    { class: "head-grid" },
    html("span", { class: "axis" }, "Head"),
    html("span", { class: "axis upright" }, "Layer"),
    drawn,
    html(
      "figcaption",
      {},
      ramp(written(signed ? -most : 0, unit), written(most, unit), signed),
      label,
      tiny && !small && html("b", {}, `, in cells times 1e${digits}`),
    ),
  );
}
