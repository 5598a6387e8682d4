// A metric over a run's heads, or its difference between two runs or two groups, as a grid and as a table.
import { go, link, remember } from "components/address.js";
import { chart } from "components/chart.js";
import { html, notes, quiet } from "components/dom.js";
import { headGrid } from "components/grid.js";
import { capitalised, count, interval, nameOf, titled, withUnit, written } from "components/numbers.js";
import { table } from "components/table.js";
import { ask, awaited, menu, metricMenu, panel } from "explorer/panel.js";

const LEVEL = 0.05;

export function headsPage(state, _, all) {
  const { run, metric, other, field, a, b } = state,
    groups = ask("groups", { run });
  const compared =
    other != null
      ? { name: "between_runs", given: { other }, a: run, b: other }
      : field != null && { name: "between_groups", given: { field, a, b }, a: `${field} ${a}`, b: `${field} ${b}` };
  const to = (head) => ({ page: "head", run, head, metric }),
    open = (head) => go(to(head));
  const draw = (found) =>
    found.rows.length
      ? values(found, compared, state, to)
      : quiet(
          `No head has a value for: ${found.metric.label}. Choose another metric; the menu lists those that this run has.`,
        );
  const title = compared ? `Difference: ${compared.b} less ${compared.a}` : `Heads of ${run}`;
  const byLayer = ({ spec }) => spec && chart(spec, (_, head) => open(head));
  return html(
    "div",
    { class: "stack" },
    html(
      "div",
      { class: "controls" },
      metricMenu(state),
      awaited(groups, ({ rows }) => comparisons(state, all.rows, rows), ""),
    ),
    panel("grid", title, ask(compared.name ?? "grid", { run, metric, ...compared.given }), draw),
    !compared && panel("layers", "By layer", ask("layers", { run, metric }), byLayer),
  );
}

function comparisons(state, runs, groups) {
  const { page, run, metric, other, field } = state,
    fields = Map.groupBy(groups, (group) => group.field);
  const choices = [
    ["nothing", null, {}],
    ...runs
      .filter((each) => each.run !== run)
      .map((each) => [`run ${each.run}`, "With another run", { other: each.run }]),
    ...Array.from(fields, ([field, [a, b]]) => [
      `groups by ${field}`,
      "Within this run",
      { field, a: a.value, b: b.value },
    ]),
  ];
  const chosen = other != null ? `run ${other}` : field != null ? `groups by ${field}` : "nothing";
  const compare = (choice) => ({ page, run, metric, ...choices.find(([text]) => text === choice)?.[2] });
  // A group's size depends on the metric, so it stands with the comparison and not here.
  const members = (fields.get(field) ?? []).map(({ value, name }) => [value, name ?? value]);
  const group = (side, label) => menu(side, label, members, state[side], (value) => ({ ...state, [side]: value }));
  return html(
    "div",
    { class: "controls" },
    menu(
      "compare",
      "Compare",
      choices.map(([text, heading]) => [text, text, heading]),
      chosen,
      compare,
    ),
    field != null && [group("b", "Group"), group("a", "less")],
  );
}

function values({ rows, metric }, compared, state, to) {
  const { unit } = metric,
    has = (key) => rows.some((row) => row[key] != null);
  const step = compared && unit === "share" ? "points" : unit; // of a value and its interval
  const number = (title, key, shown = (value) => written(value, step)) =>
    has(key) && { title, numeric: true, value: (row) => row[key], shown: (row) => shown(row[key], row) };
  const range = (title, prefix) =>
    number(title, `${prefix}ci_low`, (low, row) => interval(low, row[`${prefix}ci_high`], step));
  const columns = [
    number(compared ? "Difference" : "Value", "value"),
    range("95% interval", ""),
    !has("ci_low") && number("Standard error", "stderr"),
    number("Baseline", "baseline"),
    number("Adjusted p", "p_adjusted", (p) => written(p)),
    number(compared.a, "mean_a", (mean) => written(mean, unit)),
    number(compared.b, "mean_b", (mean) => written(mean, unit)),
    number("At like lengths", "matched_diff"),
    range("Its interval", "matched_"),
    number(`Sequences, ${compared.a}`, "n_a", count),
    number(`Sequences, ${compared.b}`, "n_b", count),
    !has("n_a") && number(compared ? "Sequences" : `${capitalised(metric.counts)}s`, "n", count),
  ].filter(Boolean);
  const lines = (row) => [
    `${columns[0].title}: ${withUnit(row.value, step)}`,
    ...columns.slice(1).map((column) => `${column.title}: ${column.shown(row)}`),
  ];
  const head = {
    title: "Head",
    value: nameOf,
    shown: (row) => html("a", { href: link(to(nameOf(row))) }, nameOf(row)),
  };
  const size = (key) => {
    const sizes = rows.map((row) => row[key]);
    return [...new Set([Math.min(...sizes), Math.max(...sizes)])].map(count).join(" to ");
  };
  const marked = (row) => row.p_adjusted != null && row.p_adjusted < LEVEL;
  const label = `${titled(metric)}${unit === "share" ? (compared ? " (percentage points)" : " (%)") : ""}`;
  if (!has("value")) return notes(["No head has a value here. Choose another metric, or other groups."]);
  return html(
    "div",
    { class: "beside" },
    headGrid(rows, { label, unit, lines, marked, signed: Boolean(compared), open: (name) => go(to(name)) }),
    html(
      "div",
      { class: "wide" },
      table([head, ...columns], rows, {
        sort: state.sort ?? `-${columns[0].title}`,
        onSort: (sort) => remember({ sort }),
      }),
      quiet(
        has("n_a") && `It rests on ${size("n_b")} sequences of ${compared.b}, and ${size("n_a")} of ${compared.a}. `,
        has("baseline") && `Baseline: ${metric.against}. `,
        has("p_adjusted") && `A dot in the grid marks p below ${LEVEL}, adjusted for testing every head. `,
        "Choose a head for its examples.",
      ),
    ),
  );
}
