// The parts of a head's card, for the report's dialog and the explorer's page. `to` makes an address, where there is one.
import { arcDiagram } from "components/arcs.js";
import { html, notes, quiet } from "components/dom.js";
import { count, counted, interval, titled, withUnit, written } from "components/numbers.js";
import { table } from "components/table.js";

export const RULES = { any: "Among all", word: "Among words", reverse: "In reverse" };
const FEW = 30; // words of a relation, below which its accuracy is mostly luck
const linked = (href, text) => (href ? html("a", { href }, text) : text);
const rankOf = (row) =>
  row.rank == null ? "all alike" : [row.rank, html("span", { class: "faint" }, ` of ${row.among}`)];

export function findings(found, to) {
  if (!found.length) return quiet("No head fits a common pattern well.");
  return html(
    "ul",
    { class: "traits" },
    found.map((each) => html("li", {}, linked(to(each), `Head ${each.head}`), ` ${each.text}.`)),
  );
}

export function traits({ traits: found, caveats }, to) {
  return [
    notes(caveats),
    html(
      "ul",
      { class: "traits" },
      found.every((each) => each.metric === "entropy") &&
        html("li", {}, "No common pattern fits it well. Its ranks are under Measures."),
      found.map((each) => html("li", {}, `It ${each.text}. `, to && linked(to(each.metric), "Examples"))),
    ),
  ];
}

export function measures({ rows, metrics }, to) {
  const byName = new Map(rows.map((row) => [row.metric, row]));
  const known = Object.entries(metrics).filter(([name, { family }]) => byName.has(name) && family !== "Relations");
  return [
    quiet("Rank 1 is the run's highest value. The baseline is even attention or, of a probe, its simple rule."),
    table(
      [
        { title: "Measure", value: (row) => row.label, shown: (row) => linked(to?.(row.metric), titled(row)) },
        { title: "Value", numeric: true, shown: (row) => written(row.value, row.unit) },
        { title: "95% interval", numeric: true, shown: (row) => interval(row.ci_low, row.ci_high, row.unit) },
        { title: "Baseline", numeric: true, shown: (row) => written(row.baseline, row.unit) },
        { title: "Rank", numeric: true, value: (row) => row.rank && -row.rank, shown: rankOf },
      ],
      known.map(([name, metric]) => ({ ...metric, ...byName.get(name) })),
    ),
  ];
}

export function relations({ rows, metrics, no_relations }, to) {
  const probed = rows.filter((row) => metrics[row.metric].family === "Relations");
  if (!probed.length) return notes([no_relations]);
  const lines = Array.from(
    Map.groupBy(probed, (row) => metrics[row.metric].keys.relation),
    ([relation, own]) => {
      const [{ n, baseline }] = own,
        gain = Math.max(...own.map((row) => row.value)) - baseline;
      return {
        relation,
        n,
        baseline,
        gain,
        ...Object.fromEntries(own.map((row) => [metrics[row.metric].keys.rule, row])),
      };
    },
  );
  const scored = (row) =>
    row &&
    html(
      "span",
      { class: row.n >= FEW && row.ci_low > row.baseline && "strong" },
      linked(to?.(row.metric), written(row.value, "share")),
      html("span", { class: "faint rank" }, row.value > 0 && row.rank && `#${row.rank}`),
    );
  return [
    quiet(
      "How often a word's top target is its parent, among all positions or among words, and in reverse, how often the ",
      `parent gives it most. Each has its rank. Bold is where the 95% interval lies above the best fixed offset, on ${FEW} words or more.`,
    ),
    table(
      [
        { title: "Relation", value: (line) => line.relation },
        { title: "Words", numeric: true, value: (line) => line.n, shown: (line) => count(line.n) },
        {
          title: "Offset",
          numeric: true,
          value: (line) => line.baseline,
          shown: (line) => written(line.baseline, "share"),
        },
        ...Object.entries(RULES).map(([rule, title]) => ({
          title,
          numeric: true,
          value: (line) => line[rule]?.value,
          shown: (line) => scored(line[rule]) ?? "–",
        })),
      ],
      lines.sort((a, b) => (a.n < FEW) - (b.n < FEW) || b.gain - a.gain),
    ),
  ];
}

export function examples({ rows, guesses }, metric, to) {
  if (!rows.length) return quiet(`No sequence has a value for this head on: ${metric.label}.`);
  const among = counted(rows[0].among, "sequence"),
    neutral = ["Breadth", "Your measures"].includes(metric.family);
  const lowIsStrong = metric.family === "Alignment" || (metric.family === "Causes" && rows[0].mean < 0);
  const [best, worst] = lowIsStrong ? ["lowest", "highest"] : ["highest", "lowest"];
  const why = {
    [best]: neutral ? ["Highest", `of ${among}`] : ["Strongest", `the ${best} of ${among}`],
    typical: ["Typical", "the nearest to the median"],
    [worst]: neutral ? ["Lowest"] : ["Weakest", `the ${worst}`],
  };
  const arcs = guesses
    ? "An arc is the head's guess: orange if right, and grey if wrong."
    : "An arc leads to a word's top target, and orange marks the most focused.";
  return [
    quiet(
      `Chosen by: ${titled(metric)}. Shade is the attention that a word receives. ${arcs} `,
      "Sequences under 8 positions are passed over if there are enough others, and long ones are cut.",
    ),
    Object.entries(why).map(([kind, [title, reason]]) => {
      const own = rows.filter((row) => row.kind === kind);
      return (
        own.length > 0 &&
        html(
          "div",
          { class: `examples ${kind}` },
          html("h4", {}, title, " ", html("span", { class: "quiet" }, reason)),
          own.map((row) => example(row, metric, guesses, to)),
        )
      );
    }),
  ];
}

function example(row, metric, guesses, to) {
  const words = row.words.map((word) => ({ ...word, depth: Math.sqrt(Math.abs(word.share)) }));
  const arcs = row.arcs.map((arc) => {
    if (guesses) return { ...arc, kind: arc.hit ? "hit" : "miss" };
    return arc.src === row.centre
      ? { ...arc, kind: "hit", label: arc.weight?.toFixed(2) }
      : { ...arc, kind: "attends" };
  });
  return html(
    "div",
    { class: "example" },
    html(
      "div",
      { class: "about" },
      html("b", {}, withUnit(row.value, metric.unit)),
      linked(to?.(row), `seq ${row.seq}`),
      row.label != null && html("span", { class: "chip" }, row.label),
      row.meta && html("span", { class: "faint meta", title: row.meta }, row.meta),
    ),
    arcDiagram(words, arcs, row.length),
  );
}
