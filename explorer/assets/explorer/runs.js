// The Runs page: a list of the warehouse's runs, and the contents and main findings of the selected one.
import { linkTo } from "components/address.js";
import { findings } from "components/card.js";
import { commandBox, hint, html } from "components/dom.js";
import { capitalised, formatCount } from "components/numbers.js";
import { table } from "components/table.js";
import { RANKING_MESSAGE, fetchPanel, panel } from "explorer/panel.js";
import { inAnotherRun, toTab } from "explorer/place.js";

const STORED = { all: "all", sparse: "only the large ones", none: "none" };
const STACKS = { cross: "from target to source", decoder: "within the decoder" };

export function runsPage({ run }, about, runList) {
  const runLink = (row) =>
    html("a", { href: linkTo(inAnotherRun(row.run)), "aria-current": row.run === run && "true" }, row.run);
  const runTable = ({ rows }) =>
    table(
      [
        { title: "Run", value: (row) => row.run, render: runLink },
        { title: "Model", value: (row) => row.model },
        { title: "Corpus", value: (row) => row.corpus },
        {
          title: "Sequences",
          numeric: true,
          value: (row) => row.sequences,
          render: (row) => formatCount(row.sequences),
        },
        { title: "Layers × heads", numeric: true, render: (row) => `${row.layers} × ${row.heads}` },
        {
          title: "Created",
          numeric: true,
          value: (row) => row.created,
          render: (row) => new Date(row.created).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
        },
      ],
      rows,
    );
  requestAnimationFrame(() => {
    const [list, row] = ["#runs .scroll", "#runs tr:has([aria-current])"].map((part) => document.querySelector(part));
    if (row) list.scrollTop = row.offsetTop - list.clientHeight / 2;
  });
  const pageButton = (page, text) => html("a", { class: "button", href: linkTo(toTab(page)) }, text);
  const findingList = ({ rows }) => [
    findings(rows, ({ head, metric }) => linkTo({ page: "head", run, head, metric })),
    html(
      "p",
      { class: "controls" },
      pageButton("heads", "All heads"),
      pageButton("sequences", "Sequences"),
      pageButton("figures", "Figures"),
    ),
  ];
  return html(
    "div",
    { class: "stack" },
    panel("runs", "Runs", Promise.resolve(runList), runTable),
    html(
      "div",
      { class: "halves" },
      panel("holdings", `What ${run} holds`, fetchPanel("holdings", { run }), ({ rows }) => holdings(about, rows)),
      panel("findings", `What stands out in ${run}`, fetchPanel("findings", { run }), findingList, RANKING_MESSAGE),
    ),
  );
}

function holdings(about, rows) {
  const keptRows = about.sources === "all" ? "" : `, for these rows only: ${about.sources}`;
  const has = (what) => rows.some((row) => row.what === what && row.n > 0);
  const hasText = about.modality === "text" || about.causal || about.stack !== "encoder";
  const positions = [has("patches") && "patches", has("frames") && "frames", hasText && `${about.level}s`];
  const facts = [
    [
      "Attention",
      [
        STACKS[about.stack] ?? (about.causal ? "causal" : "bidirectional"),
        `between ${positions.filter(Boolean).join(" and ")}`,
        about.kind !== "raw" && about.kind,
      ]
        .filter(Boolean)
        .join(", "),
    ],
    ["Weights stored", `${STORED[about.stored] ?? about.stored}${keptRows}`],
    ["Model", about.random_init && "untrained, with random weights"],
    ["Annotator", about.annotator],
    ["Sequences", formatCount(about.sequences)],
    ["Skipped", about.skipped > 0 && formatCount(about.skipped)],
    ...rows.filter(({ n }) => n > 0).map(({ what, n }) => [capitalised(what), formatCount(n)]),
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
    about.command
      ? commandBox(about.command)
      : hint("This run was made from Python objects, so there is no equivalent command."),
  ];
}
