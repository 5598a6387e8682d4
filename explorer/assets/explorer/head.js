// One head: what it does, the sequences that show it, its ranks, its tokens and the heads that are like it.
import { go, link } from "components/address.js";
import { examples, measures, relations, traits } from "components/card.js";
import { command, html, notes, quiet } from "components/dom.js";
import { headGrid } from "components/grid.js";
import { count, titled, withUnit, written } from "components/numbers.js";
import { table } from "components/table.js";
import { RANKING, ask, metricMenu, panel } from "explorer/panel.js";

export function headPage(state) {
  const { run, head, metric } = state,
    key = { run, head },
    card = ask("card", key);
  const toHead = (head) => ({ page: "head", run, head, metric }),
    toMetric = (metric) => link({ ...toHead(head), metric });
  const toSequence =
    ({ keys }) =>
    (row) =>
      link({
        page: "sequence",
        run,
        seq: row.seq,
        head,
        at: row.centre,
        metric,
        rule: keys.mention_type ? "word" : keys.rule,
      });
  const toExamples = ({ target }) => target.closest(".scroll a") && setTimeout(scrollTo, 0, 0, 0);
  const [layer, number] = (head ?? "").split("-").map(Number);

  const shown = (found) => [
    found.metric !== metric &&
      notes([`${found.metrics[metric].label} is a figure of the whole run, and has no examples.`]),
    examples(found, found.metrics[found.metric], toSequence(found.metrics[found.metric])),
  ];
  const picker = ({ rows, metric }) =>
    rows.length > 0 &&
    headGrid(rows, {
      label: titled(metric),
      unit: metric.unit,
      small: true,
      chosen: head,
      lines: (row) => [withUnit(row.value, metric.unit)],
      open: (name) => go(toHead(name)),
    });
  return [
    html(
      "div",
      { class: "controls title" },
      html(
        "h1",
        {},
        `Head ${head} `,
        number > 0 && html("span", { class: "quiet" }, `L${layer - 1}H${number - 1} when counted from 0`),
      ),
      metricMenu(state),
    ),
    html(
      "div",
      { class: "stack" },
      html(
        "div",
        { class: "beside" },
        html(
          "div",
          { class: "stack wide" },
          panel("traits", "What it does", card, (found) => traits(found, toMetric), RANKING),
          panel("examples", "Examples", ask("head_examples", { ...key, metric }), shown),
        ),
        html(
          "div",
          { class: "stack side" },
          panel(
            "others",
            "Among the heads",
            ask("grid", { run, metric }).then((found) => ({ ...found, notes: [] })),
            picker,
          ),
          panel("tokens", "Tokens that it favours", ask("tokens", key), tokens),
          panel("similar", "Similar heads", ask("similar", key), (found) => similar(found, toHead)),
        ),
      ),
      html(
        "div",
        { class: "halves", onclick: toExamples },
        panel("measures", "Measures", card, (found) => measures(found, toMetric), RANKING),
        panel("relations", "Relations", card, (found) => relations(found, toMetric), RANKING),
      ),
    ),
  ];
}

function tokens({ rows }) {
  if (!rows.length) return quiet("No form receives more than even attention would give it.");
  const share = (title, key) => ({ title, numeric: true, shown: (row) => written(row[key], "share") });
  return [
    quiet("The forms that most exceed even attention, in the sequences that have them."),
    table(
      [
        { title: "Form", shown: (row) => row.form },
        share("Share", "attention"),
        share("Even", "uniform"),
        { title: "Seqs", numeric: true, shown: (row) => count(row.sequences) },
      ],
      rows,
    ),
  ];
}

function similar({ rows, by, command: better }, toHead) {
  return [
    quiet(
      by === "rows"
        ? "By the Jensen-Shannon divergence of their rows, in bits."
        : "By the distance between their pattern measures.",
    ),
    table(
      [
        { title: "Head", shown: (row) => html("a", { href: link(toHead(row.name)) }, row.name) },
        { title: "Distance", numeric: true, shown: (row) => written(row.distance) },
      ],
      rows,
    ),
    better && [quiet("To compare their rows instead:"), command(better)],
  ];
}
