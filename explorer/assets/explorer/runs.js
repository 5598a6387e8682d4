// The warehouse's runs, and of the chosen one, what it is, what it holds and what it found.
import { link } from "components/address.js";
import { findings } from "components/card.js";
import { command, html, quiet } from "components/dom.js";
import { capitalised, count } from "components/numbers.js";
import { table } from "components/table.js";
import { RANKING, ask, panel } from "explorer/panel.js";

const STORED = { all: "all", sparse: "the large ones", none: "none" };
const STACKS = { cross: "from target to source", decoder: "a decoder's" };

export function runsPage({ run }, about, all) {
  const name = (row) =>
    html("a", { href: link({ page: "runs", run: row.run }), "aria-current": row.run === run && "true" }, row.run);
  const listed = ({ rows }) =>
    table(
      [
        { title: "Run", value: (row) => row.run, shown: name },
        { title: "Model", value: (row) => row.model },
        { title: "Corpus", value: (row) => row.corpus },
        { title: "Sequences", numeric: true, value: (row) => row.sequences, shown: (row) => count(row.sequences) },
        { title: "Layers × heads", numeric: true, shown: (row) => `${row.layers} × ${row.heads}` },
        {
          title: "Made",
          numeric: true,
          value: (row) => row.created,
          shown: (row) => new Date(row.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
        },
      ],
      rows,
    );
  const onward = (page, text) => html("a", { class: "button", href: link({ page, run }) }, text);
  const found = ({ rows }) => [
    findings(rows, ({ head, metric }) => link({ page: "head", run, head, metric })),
    html(
      "p",
      { class: "controls" },
      onward("heads", "All heads"),
      onward("sequences", "Sequences"),
      onward("figures", "Figures"),
    ),
  ];
  return html(
    "div",
    { class: "stack" },
    panel("runs", "Runs", Promise.resolve(all), listed),
    html(
      "div",
      { class: "halves" },
      panel("holdings", `What ${run} holds`, ask("holdings", { run }), ({ rows }) => holdings(about, rows)),
      panel("findings", `What stands out in ${run}`, ask("findings", { run }), found, RANKING),
    ),
  );
}

function holdings(about, rows) {
  const facts = [
    [
      "Attention",
      [
        STACKS[about.stack] ?? (about.causal ? "causal" : "both ways"),
        `between ${about.level}s`,
        about.kind !== "raw" && about.kind,
      ]
        .filter(Boolean)
        .join(", "),
    ],
    [
      "Weights stored",
      `${STORED[about.stored] ?? about.stored}${about.sources === "all" ? "" : `, of the rows: ${about.sources}`}`,
    ],
    ["Model", about.random_init && "random weights, and no training"],
    ["Annotator", about.annotator],
    ["Sequences", count(about.sequences)],
    ["Skipped", about.skipped > 0 && count(about.skipped)],
    ...rows.filter(({ n }) => n > 0).map(({ what, n }) => [capitalised(what), count(n)]),
    ["Your measures", about.measures?.join(", ")],
    [
      "Analyses",
      rows
        .filter(({ n }) => n == null)
        .map(({ what }) => what)
        .join(", "),
    ],
  ];
  return [
    html(
      "dl",
      {},
      facts.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]),
    ),
    html("h4", {}, "The command that made it"),
    about.command ? command(about.command) : quiet("It was made from objects in Python, which no command can name."),
  ];
}
