// A sequence as running text, in which each word is shaded and each span is underlined and labelled.
import { html } from "components/dom.js";
import { addKeyboardNavigation, shade } from "components/grid.js";
import { intensityOf } from "components/heatmap.js";

// Returns {node, paint, reveal}. `paint(values, chosen)` shades each word by its value relative to the largest, and
// marks the chosen word. `reveal(idx)` moves the focus to a word.
export function shadedText({ words, spans, first }, open) {
  let values = [];
  const spansAt = ({ idx }) => spans.filter((span) => span.first <= idx && idx <= span.last);
  const spanLabel = ({ name, label }) => (label == null ? name : `${name}: ${label}`);
  const spansByStart = Map.groupBy(spans, (span) => span.first);
  const items = words.map((word) => {
    const className = `word shaded ${word.special ? "special" : ""} ${spansAt(word).length ? "spanned" : ""}`;
    return html("span", { role: "option", class: className }, word.form.trim() || "␣");
  });
  const node = html(
    "div",
    { id: "words", role: "listbox", "aria-label": "Words", "aria-orientation": "horizontal" },
    words.map(({ idx, opens_line }) => [
      first > 0 && (idx === 0 || idx === first) ? html("h4", {}, idx ? "Target" : "Source") : opens_line && html("br"),
      spansByStart.get(idx)?.map((span) => html("span", { class: "chip" }, spanLabel(span))),
      items[idx],
      " ",
    ]),
  );
  const lines = (n) => [
    `${words[n].form} (${words[n].position ?? n})`,
    Number.isFinite(values[n]) ? values[n].toPrecision(3) : "No value",
    ...spansAt(words[n]).map(spanLabel),
  ];

  function paint(newValues, chosen) {
    values = newValues;
    const largest = values.reduce((largest, value) => Math.max(largest, Math.abs(value) || 0), 0) || 1;
    items.forEach((item, n) => {
      shade(item, intensityOf(values[n] / largest) || 0);
      item.ariaSelected = n === chosen;
    });
    const top = items[chosen]?.offsetTop;
    if (top < node.scrollTop || top > node.scrollTop + node.clientHeight - 24)
      node.scrollTop = top - node.clientHeight / 2;
  }

  return {
    node: addKeyboardNavigation(node, items, { width: items.length, lines, open }),
    paint,
    reveal: (n) => items[n].focus(),
  };
}
