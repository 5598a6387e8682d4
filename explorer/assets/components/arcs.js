// Words in a row, with arcs between them or lines to a second row.
//
// A word is {idx, form, depth, tag}. Where some of a text's `length` positions are left out, dots stand for them.
// An arc is {src, dst, weight, kind, label}. Its kind is its class: attends, hit, miss or parse.
import { html, svg } from "components/dom.js";

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "14px system-ui, sans-serif" });
const strength = (arc) => Math.min(Math.abs(arc.weight ?? 0.5), 1);
const tipOf = (arc) => arc.weight != null && svg("title", {}, arc.weight.toFixed(3));

function setInRow(words, first, length) {
  const set = [],
    dots = { form: "…", gap: true };
  words.forEach((word, n) => set.push(...(word.idx === (words[n - 1]?.idx ?? first - 1) + 1 ? [] : [dots]), word));
  if (words.at(-1)?.idx < length - 1) set.push(dots);
  let width = 2;
  const placed = set.map((word) => {
    const form = word.form.trim() || "␣",
      measured = (text) => ruler.measureText(text).width;
    const room = Math.max(measured(form) + 12, 0.8 * measured(word.tag ?? "") + 6, 24);
    width += room;
    return { ...word, form, room, x: width - room / 2 };
  });
  return { placed, width: width + 2, centres: new Map(placed.map((word) => [word.idx, word.x])) };
}

function drawnWords(placed, y) {
  return placed.map(({ form, x, room, depth, tag, gap }) => [
    depth > 0 &&
      svg("rect", { x: x - room / 2 + 1, y: y - 15, width: room - 2, height: 21, rx: 4, opacity: 0.6 * depth }),
    svg("text", { x, y, class: gap && "faint" }, form),
    tag && svg("text", { x, y: y + 18, class: "faint small" }, tag),
  ]);
}

// It shrinks a little to fit, and beyond that scrolls.
function framed({ width, height }, ...parts) {
  const style = `max-width: ${width}px; min-width: ${0.75 * width}px`;
  return html(
    "div",
    { class: "diagram" },
    svg("svg", { viewBox: `0 0 ${width} ${height}`, style, role: "img" }, parts),
  );
}

export function arcDiagram(words, given, length) {
  const { placed, width, centres } = setInRow(words, 0, length);
  const arcs = given.filter((arc) => centres.has(arc.src) && centres.has(arc.dst)),
    below = (arc) => arc.kind === "parse";
  const rise = (arc) => Math.min(8 + 2 * Math.sqrt(Math.abs(centres.get(arc.src) - centres.get(arc.dst))), 84);
  const room = (some) => Math.max(2, ...some.map((arc) => rise(arc) + (arc.label ? 14 : 3)));
  const line = room(arcs.filter((arc) => !below(arc))) + 17,
    under = line + (words.some((word) => word.tag) ? 24 : 6);

  const drawn = arcs
    .toSorted((a, b) => (a.kind === "hit") - (b.kind === "hit"))
    .map((arc) => {
      const up = below(arc) ? 1 : -1,
        y = below(arc) ? under : line - 17,
        top = y + (up * rise(arc) * 4) / 3;
      const end = centres.get(arc.dst),
        start = centres.get(arc.src) + (arc.dst > arc.src ? 7 : -7);
      const curve = `M${start},${y} C${start},${top} ${end},${top} ${end},${y + up * 4}`;
      return svg(
        "g",
        { class: `arc ${arc.kind}`, opacity: arc.kind === "attends" ? 0.25 + 0.55 * strength(arc) : 1 },
        tipOf(arc),
        svg("path", { d: curve, class: "curve", "stroke-width": 0.8 + 1.6 * strength(arc) }),
        svg("path", { d: `M${end},${y} l-3.5,${up * 6} h7 z` }),
        arc.label && svg("text", { x: (start + end) / 2, y: y - rise(arc) - 4, class: "small halo" }, arc.label),
      );
    });
  return framed({ width, height: under + room(arcs.filter(below)) }, drawnWords(placed, line), drawn);
}

// The source above and the target below, which starts at position `first`.
export function linkDiagram(source, target, arcs, first, length) {
  const rows = [setInRow(source, 0, first), setInRow(target, first, length)];
  const width = Math.max(...rows.map((row) => row.width));
  const [above, below] = rows.map((row) => row.placed.map((word) => ({ ...word, x: (word.x * width) / row.width })));
  const centres = new Map([...above, ...below].map((word) => [word.idx, word.x]));
  const drawn = arcs
    .filter((arc) => centres.has(arc.dst))
    .map((arc) =>
      svg(
        "g",
        { class: `arc ${arc.kind}`, opacity: 0.2 + 0.8 * strength(arc) },
        tipOf(arc),
        svg("path", {
          d: `M${centres.get(arc.dst)},24 L${centres.get(arc.src)},120`,
          class: "curve",
          "stroke-width": 0.8 + 2.4 * strength(arc),
        }),
      ),
    );
  return framed({ width, height: 146 }, drawnWords(above, 16), drawnWords(below, 138), drawn);
}
