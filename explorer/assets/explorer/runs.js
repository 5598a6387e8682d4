// The Runs page: a list of the warehouse's runs, and the contents and main findings of the selected one.
import { linkTo } from "components/address.js";
import { findings } from "components/card.js";
import { commandBox, definitionList, hint, html } from "components/dom.js";
import { capitalised, formatCount } from "components/numbers.js";
import { table } from "components/table.js";
import { RANKING_MESSAGE, fetchPanel, panel } from "explorer/panel.js";
import { inAnotherRun, toTab } from "explorer/place.js";

const STORED = { all: "all", sparse: "only the large ones", none: "none" };
const STACKS = { cross: "from target to source", decoder: "within the decoder" };

export function runsPage({ run }, runDetails, runList) {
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
      panel("holdings", `What ${run} holds`, fetchPanel("holdings", { run }), ({ rows }) => holdings(runDetails, rows)),
      panel("findings", `What stands out in ${run}`, fetchPanel("findings", { run }), findingList, RANKING_MESSAGE),
    ),
  );
}

function holdings(runDetails, rows) {
  const keptRows = runDetails.sources === "all" ? "" : `, for these rows only: ${runDetails.sources}`;
  const has = (what) => rows.some((row) => row.what === what && row.n > 0);
  const hasText = runDetails.modality === "text" || runDetails.causal || runDetails.stack !== "encoder";
  const positions = [has("patches") && "patches", has("frames") && "frames", hasText && `${runDetails.level}s`];
  const facts = [
    [
      "Attention",
      [
        STACKS[runDetails.stack] ?? (runDetails.causal ? "causal" : "bidirectional"),
        `between ${positions.filter(Boolean).join(" and ")}`,
        runDetails.kind !== "raw" && runDetails.kind,
      ]
        .filter(Boolean)
        .join(", "),
    ],
    ["Weights stored", `${STORED[runDetails.stored] ?? runDetails.stored}${keptRows}`],
    ["Measures", runDetails.no_focus && "for each sequence, and not for each position (--no-focus)"],
    ["Model", runDetails.random_init && "untrained, with random weights"],
    ["Annotator", runDetails.annotator],
    ["Sequences", formatCount(runDetails.sequences)],
    ["Skipped", runDetails.skipped > 0 && formatCount(runDetails.skipped)],
    ...rows.filter(({ n }) => n > 0).map(({ what, n }) => [capitalised(what), formatCount(n)]),
    ["Your measures", runDetails.measures?.join(", ")],
    [
      "Analyses",
      rows
        .filter(({ n }) => n == null)
        .map(({ what }) => what)
        .join(", "),
    ],
  ];
  return [
    definitionList(facts.filter(([, value]) => value)),
    html("h4", {}, "The command that made it"),
    runDetails.command
      ? commandBox(runDetails.command)
      : hint("This run was made from Python objects, so there is no equivalent command."),
  ];
}
