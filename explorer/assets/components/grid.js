// Grids of shaded cells. A grid is a single tab stop: the arrow keys move between its cells, Enter opens one, and a
// tooltip gives the value of the current cell.
import { hideTooltip, html, showTooltip, showTooltipAfterScrolling } from "components/dom.js";
import { formatValue, formatWithUnit, headName, metricTitle } from "components/numbers.js";

// Colour an element by an intensity from -1 to 1. NaN means that there is no value.
export function shade(node, intensity) {
  node.style.setProperty("--intensity", Math.min(Math.abs(intensity), 1) || 0);
  node.classList.toggle("negative", intensity < 0);
  node.classList.toggle("deep", Math.abs(intensity) > 0.68);
  node.classList.toggle("void", Number.isNaN(intensity));
  return node;
}

// Make `items`, which are laid out in rows of `width`, a single tab stop. For the n-th item, `lines(n)` returns the
// lines of its tooltip, and `open(n)` is called when it is clicked or Enter is pressed.
export function addKeyboardNavigation(container, items, { width, lines, open, start = 0 }) {
  const indexOf = new Map(items.map((item, n) => [item, n]));
  let current = items[Math.max(start, 0)];
  const forItem = (action) => (event) => indexOf.has(event.target) && action(indexOf.get(event.target), event);
  const describe = (n) => showTooltip(items[n], lines(n));
  for (const item of items) item.tabIndex = item === current ? 0 : -1;
  container.addEventListener(
    "focusin",
    forItem((n) => {
      current.tabIndex = -1;
      current = items[n];
      current.tabIndex = 0;
      showTooltipAfterScrolling(() => document.activeElement === items[n] && describe(n));
    }),
  );
  container.addEventListener("pointerover", forItem(describe));
  container.addEventListener(
    "click",
    forItem((n) => open?.(n)),
  );
  for (const eventName of ["focusout", "pointerleave"]) container.addEventListener(eventName, () => hideTooltip());
  container.addEventListener(
    "keydown",
    forItem((n, event) => {
      const x = n % width;
      const inRow = (to) => n - x + Math.max(0, Math.min(to, width - 1));
      const right = getComputedStyle(items[n]).direction === "rtl" ? -1 : 1;
      const moves = { ArrowLeft: inRow(x - right), ArrowRight: inRow(x + right), Home: inRow(0), End: inRow(width) };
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

// A table of shaded cells. `cell(y, x)` returns {intensity, text, id, class, lines()}.
// `chosenRow` and `chosenColumn` are the places of a row and a column to mark.
export function grid({ label, kind, rows, columns, cell, open, start, chosenRow, chosenColumn }) {
  const cells = rows.flatMap((_, y) => columns.map((_, x) => cell(y, x)));
  const width = columns.length;
  const items = cells.map((spec) =>
    shade(html("td", { id: spec.id, class: `shaded ${spec.class ?? ""}` }, spec.text), spec.intensity),
  );
  const header = (scope, text, isChosen) =>
    html("th", { scope, class: isChosen && "chosen" }, html("span", { dir: "auto" }, text));
  const element = html(
    "table",
    { role: "grid", class: `grid ${kind}`, "aria-label": label },
    html(
      "tr",
      {},
      html("th"),
      columns.map((text, x) => header("col", text, x === chosenColumn)),
    ),
    rows.map((text, y) =>
      html("tr", {}, header("row", text, y === chosenRow), items.slice(y * width, (y + 1) * width)),
    ),
  );
  const openItem = (n) => open?.(Math.floor(n / width), n % width, items[n]);
  return addKeyboardNavigation(element, items, { width, lines: (n) => cells[n].lines(), open: openItem, start });
}

export function colourLegend(low, high, signed) {
  return html("span", { class: "legend" }, low, html("span", { class: `ramp ${signed ? "signed" : ""}` }), high);
}

// A grid of layers by heads. Each of `heads` is a row {layer, head, value}, and `lines(row)` returns its tooltip.
export function headGrid(heads, { label, unit, lines, open, chosen, signed, small, marked }) {
  const [layers, headNumbers] = ["layer", "head"].map((key) =>
    [...new Set(heads.map((row) => row[key]))].sort((a, b) => a - b),
  );
  const byName = new Map(heads.map((row) => [headName(row), row]));
  const names = layers.flatMap((layer) => headNumbers.map((head) => headName({ layer, head })));
  const largest = Math.max(...heads.map((row) => Math.abs(row.value ?? 0))) || 1;
  const unitFactor = unit === "share" ? 100 : 1;
  // The number of decimals that shows three digits of the largest value. If there are too many, the cells are scaled.
  const digits = 2 - Math.floor(Math.log10(largest * unitFactor));
  const isTiny = digits > 4;
  const [scale, decimals] = isTiny ? [unitFactor * 10 ** digits, 0] : [unitFactor, Math.max(0, Math.min(digits, 3))];
  signed ||= heads.some((row) => row.value < 0);
  small ||= headNumbers.length > 16;

  function cell(y, x) {
    const name = names[y * headNumbers.length + x];
    const row = byName.get(name);
    const hasValue = row?.value != null;
    return {
      intensity: hasValue ? row.value / largest : NaN,
      text: hasValue && !small && (row.value * scale).toFixed(decimals).replace(/^-(?=[0.]*$)/, ""),
      id: name === chosen && "chosen",
      class: hasValue && marked?.(row) ? "marked" : "",
      lines: () => [`Head ${name}`, ...(hasValue ? lines(row) : ["No value"])],
    };
  }

  function openCell(y, x, item) {
    const name = names[y * headNumbers.length + x];
    if (!byName.has(name)) return;
    element.querySelector("#chosen")?.removeAttribute("id");
    if (chosen) item.id = "chosen";
    open(name);
  }

  const kind = small ? "heads small" : "heads";
  const element = grid({
    label,
    kind,
    rows: layers,
    columns: headNumbers,
    cell,
    open: openCell,
    start: names.indexOf(chosen),
  });
  return html(
    "figure",
    { class: "head-grid" },
    html("span", { class: "axis" }, "Head"),
    html("span", { class: "axis upright" }, "Layer"),
    element,
    html(
      "figcaption",
      {},
      colourLegend(formatValue(signed ? -largest : 0, unit), formatValue(largest, unit), signed),
      label,
      isTiny && !small && html("b", {}, `, multiplied by 1e${digits} in the cells`),
    ),
  );
}

// A small grid of heads, shaded by a metric, in which a click calls `open(name)`. `moreLines(row)` adds to a tooltip.
export function headPicker(heads, metric, { chosen, open, moreLines = () => [] }) {
  const lines = (row) => [`${metric.label}: ${formatWithUnit(row.value, metric.unit)}`, ...moreLines(row)];
  return headGrid(heads, { label: metricTitle(metric), unit: metric.unit, small: true, chosen, lines, open });
}
