// What the view of a text has in common with the view of a picture or a sound: its notes and its head picker.
import { readAddress } from "components/address.js";
import { html, notes } from "components/dom.js";
import { headGrid } from "components/grid.js";
import { formatWithUnit, metricTitle } from "components/numbers.js";

export const MISSING_WEIGHTS_NOTES = {
  sparse: "The run was ingested with `--min-weight` or `--top-k`, so small weights are missing.",
  none: "The run was ingested with `--no-attention`, so each word shows only the position that it attends to most.",
};
export const NO_FOCUS_NOTE =
  "The run was ingested with `--no-focus`, so it has each head's measures for this sequence, but none for its words.";

export function headPicker(heads, metric, chosen, open) {
  return headGrid(heads, {
    label: metricTitle(metric),
    unit: metric.unit,
    small: true,
    chosen,
    lines: (row) => [`${metric.label}: ${formatWithUnit(row.value, metric.unit)}`],
    open,
  });
}

// The label and the notes above a view that has these `heads`, and opens on the one named `shown`.
export function aboutSequence(sequence, heads, shown) {
  const { head } = readAddress();
  return [
    html(
      "p",
      { class: "about" },
      sequence.label != null && html("span", { class: "chip" }, sequence.label),
      html("span", { class: "faint meta", title: sequence.meta }, sequence.meta),
    ),
    notes(sequence.caveats),
    head && head !== shown && notes([`There is no head ${head} here, so head ${shown} is shown.`]),
    sequence.truncated && notes([`The model saw only part of this ${sequence.files ? "input" : "text"}.`]),
    heads.length < sequence.heads.length &&
      notes(["The sequence is long, so this page has only some heads. Choose others with `--head`."]),
  ];
}
