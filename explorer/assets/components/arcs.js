// Diagrams of words in a row, with arcs between them or with lines to a second row.
//
// A word is {idx, form, intensity, tag}. An ellipsis is drawn wherever positions of the text are left out.
// An arc is {src, dst, weight, kind, label}. Its kind is used as its CSS class: attends, hit, miss or parse.
import { html, svg } from "components/dom.js";

const measuringContext = Object.assign(document.createElement("canvas").getContext("2d"), {
  font: "14px system-ui, sans-serif",
});
const strength = (arc) => Math.min(Math.abs(arc.weight ?? 0.5), 1);
const weightTooltip = (arc) => arc.weight != null && svg("title", {}, arc.weight.toFixed(3));

// Give each word a width and an x coordinate. The full text has the positions from `first` up to `length`.
function layOutRow(words, first, length) {
  const items = [];
  const dots = { form: "…", gap: true };
  let nextIdx = first;
  for (const word of words) {
    if (word.idx !== nextIdx) items.push(dots);
    items.push(word);
    nextIdx = word.idx + 1;
  }
  if (words.at(-1)?.idx < length - 1) items.push(dots);
  let width = 2;
  const placed = items.map((word) => {
    const form = word.form.trim() || "␣";
    const textWidth = (text) => measuringContext.measureText(text).width;
    const wordWidth = Math.max(textWidth(form) + 12, 0.8 * textWidth(word.tag ?? "") + 6, 24);
    width += wordWidth;
    return { ...word, form, wordWidth, x: width - wordWidth / 2 };
  });
  return { placed, width: width + 2, centres: new Map(placed.map((word) => [word.idx, word.x])) };
}

function drawWords(placed, y) {
  return placed.map(({ form, x, wordWidth, intensity, tag, gap }) => [
    intensity > 0 &&
      svg("rect", {
        x: x - wordWidth / 2 + 1,
        y: y - 15,
        width: wordWidth - 2,
        height: 21,
        rx: 4,
        opacity: 0.6 * intensity,
      }),
    svg("text", { x, y, class: gap && "faint" }, form),
    tag && svg("text", { x, y: y + 18, class: "faint small" }, tag),
  ]);
}

// The diagram shrinks by up to a quarter to fit its container. If that is not enough, it scrolls.
function svgFrame({ width, height }, ...parts) {
  const style = `max-width: ${width}px; min-width: ${0.75 * width}px`;
  return html(
    "div",
    { class: "diagram" },
    svg("svg", { viewBox: `0 0 ${width} ${height}`, style, role: "img" }, parts),
  );
}

// The parse is drawn below the words, and every other kind of arc above them.
export function arcDiagram(words, allArcs, length) {
  const { placed, width, centres } = layOutRow(words, 0, length);
  const arcs = allArcs.filter((arc) => centres.has(arc.src) && centres.has(arc.dst));
  const isBelow = (arc) => arc.kind === "parse";
  const rise = (arc) => Math.min(8 + 2 * Math.sqrt(Math.abs(centres.get(arc.src) - centres.get(arc.dst))), 84);
  const heightNeeded = (someArcs) => Math.max(2, ...someArcs.map((arc) => rise(arc) + (arc.label ? 14 : 3)));
  const baseline = heightNeeded(arcs.filter((arc) => !isBelow(arc))) + 17;
  const underside = baseline + (words.some((word) => word.tag) ? 24 : 6);

  const paths = arcs
    .toSorted((a, b) => (a.kind === "hit") - (b.kind === "hit"))
    .map((arc) => {
      const direction = isBelow(arc) ? 1 : -1;
      const y = isBelow(arc) ? underside : baseline - 17;
      const top = y + (direction * rise(arc) * 4) / 3;
      const end = centres.get(arc.dst);
      const start = centres.get(arc.src) + (arc.dst > arc.src ? 7 : -7);
      const curve = `M${start},${y} C${start},${top} ${end},${top} ${end},${y + direction * 4}`;
      return svg(
        "g",
        { class: `arc ${arc.kind}`, opacity: arc.kind === "attends" ? 0.25 + 0.55 * strength(arc) : 1 },
        weightTooltip(arc),
        svg("path", { d: curve, class: "curve", "stroke-width": 0.8 + 1.6 * strength(arc) }),
        svg("path", { d: `M${end},${y} l-3.5,${direction * 6} h7 z` }),
        arc.label && svg("text", { x: (start + end) / 2, y: y - rise(arc) - 4, class: "small halo" }, arc.label),
      );
    });
  return svgFrame(
    { width, height: underside + heightNeeded(arcs.filter(isBelow)) },
    drawWords(placed, baseline),
    paths,
  );
}

// Cross-attention, with the source text above and the target text below. The target starts at position `first`.
export function linkDiagram(source, target, arcs, first, length) {
  const rows = [layOutRow(source, 0, first), layOutRow(target, first, length)];
  const width = Math.max(...rows.map((row) => row.width));
  const [above, below] = rows.map((row) => row.placed.map((word) => ({ ...word, x: (word.x * width) / row.width })));
  const centres = new Map([...above, ...below].map((word) => [word.idx, word.x]));
  const paths = arcs
    .filter((arc) => centres.has(arc.dst))
    .map((arc) =>
      svg(
        "g",
        { class: `arc ${arc.kind}`, opacity: 0.2 + 0.8 * strength(arc) },
        weightTooltip(arc),
        svg("path", {
          d: `M${centres.get(arc.dst)},24 L${centres.get(arc.src)},120`,
          class: "curve",
          "stroke-width": 0.8 + 2.4 * strength(arc),
        }),
      ),
    );
  return svgFrame({ width, height: 146 }, drawWords(above, 16), drawWords(below, 138), paths);
}
