// A text that wraps, with its spans underlined and named, and each word shaded.
import { html } from "components/dom.js";
import { roving, shade } from "components/grid.js";
import { depthOf } from "components/heatmap.js";

// Gives the element, `paint(values, chosen)`, which shades each word by its value over the largest, and `reveal(idx)`.
export function shadedText({ words, spans, first }, open) {
  let values = [];
  const within = ({ idx }) => spans.filter((span) => span.first <= idx && idx <= span.last);
  const named = ({ name, label }) => (label == null ? name : `${name}: ${label}`);
  const starting = Map.groupBy(spans, (span) => span.first);
  const items = words.map((word) => {
    const kind = `word shaded ${word.special ? "special" : ""} ${within(word).length ? "spanned" : ""}`;
    return html("span", { role: "option", class: kind }, word.form.trim() || "␣");
  });
  const node = html(
    "div",
    { id: "words", role: "listbox", "aria-label": "Words", "aria-orientation": "horizontal" },
    words.map(({ idx, opens_line }) => [
      first > 0 && (idx === 0 || idx === first) ? html("h4", {}, idx ? "Target" : "Source") : opens_line && html("br"),
      starting.get(idx)?.map((span) => html("span", { class: "chip" }, named(span))),
      items[idx],
      " ",
    ]),
  );
  const lines = (n) => [
    `${words[n].form} (${n})`,
    Number.isFinite(values[n]) ? values[n].toPrecision(3) : "No value",
    ...within(words[n]).map(named),
  ];

  function paint(given, chosen) {
    values = given;
    const most = values.reduce((most, value) => Math.max(most, Math.abs(value) || 0), 0) || 1;
    items.forEach((item, n) => (shade(item, depthOf(values[n] / most) || 0).ariaSelected = n === chosen));
    const top = items[chosen]?.offsetTop;
    if (top < node.scrollTop || top > node.scrollTop + node.clientHeight - 24)
      node.scrollTop = top - node.clientHeight / 2;
  }

  return { node: roving(node, items, { width: items.length, lines, open }), paint, reveal: (n) => items[n].focus() };
}
