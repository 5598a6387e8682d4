// SQL with the schema beside it. The address has the query that was run, and any draft of the next.
import { remember } from "components/address.js";
import { chart } from "components/chart.js";
import { data, debounced, failure, fill, html, notes, prose, quiet } from "components/dom.js";
import { counted } from "components/numbers.js";
import { table } from "components/table.js";
import { ask, awaited, loading, request } from "explorer/panel.js";

const FIRST = "SELECT run, layer, head, entropy\nFROM head_stats";
const SAVED = {
  csv: ["CSV", "csv"],
  spreadsheet: ["CSV for a spreadsheet", "csv"],
  json: ["JSON", "json"],
  parquet: ["Parquet", "parquet"],
};

export function consolePage({ query, draft, shape = "table" }) {
  const editor = html(
    "textarea",
    { id: "query", rows: 8, spellcheck: "false", "aria-label": "Query" },
    draft ?? query ?? FIRST,
  );
  const result = html(
    "div",
    { id: "result" },
    quiet(`One SELECT, for up to ${data.seconds} seconds. A chart needs a layer, perhaps a head, and a number.`),
  );
  const status = html("div", { id: "status" }),
    cancel = html("button", { disabled: true, onclick: () => running.abort() }, "Cancel");
  let running;

  async function send(query, shape, use) {
    running?.abort();
    const own = (running = new AbortController()),
      started = performance.now();
    [cancel.disabled, status.ariaBusy] = [false, true];
    fill(status, loading("Running…"));
    const outcome = await request(
      "/sql",
      {},
      { method: "POST", body: JSON.stringify({ query, shape }), signal: own.signal },
    )
      .then(use)
      .then((said) => quiet(`${said} in ${((performance.now() - started) / 1000).toFixed(1)} s.`))
      .catch((error) => (own.signal.aborted ? quiet("Cancelled.") : failure(error)));
    if (own === running) [cancel.disabled, fill(status, outcome).ariaBusy] = [true, null];
  }

  function run(query, shape) {
    fill(result);
    send(query, shape, async (response) => {
      const found = await response.json();
      fill(result, notes(found.notes), shape === "chart" ? chart(found.spec) : rows(found));
      return shape === "chart" ? "Drawn" : counted(found.rows.length, "row");
    });
  }

  function submit(shape) {
    remember({ query: editor.value, draft: null, shape }, { step: true });
    run((query = editor.value), shape);
  }

  function download({ target }) {
    const [shape, ending] = [target.value, SAVED[target.value][1]];
    target.value = "";
    send(editor.value, shape, async (response) => {
      const href = URL.createObjectURL(await response.blob());
      html("a", { href, download: `query.${ending}` }).click();
      setTimeout(URL.revokeObjectURL, 60_000, href);
      return "Downloaded";
    });
  }

  editor.oninput = debounced(
    () => editor.isConnected && remember({ draft: editor.value === query ? null : editor.value }),
  );
  editor.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit("table");
  };
  addEventListener("leave", () => running?.abort(), { once: true });
  if (query) run(query, shape === "chart" ? "chart" : "table");

  const formats = Object.entries(SAVED).map(([value, [text]]) => html("option", { value }, text));
  return html(
    "div",
    { class: "beside" },
    html(
      "section",
      { class: "list", id: "schema" },
      awaited(ask("relations"), (found) => schema(found, (text) => ((editor.value = text), submit("table")))),
    ),
    html(
      "section",
      { class: "wide" },
      editor,
      html(
        "div",
        { class: "controls" },
        html("button", { class: "primary", onclick: () => submit("table"), title: "Ctrl+Enter" }, "Run"),
        html("button", { onclick: () => submit("chart") }, "Chart"),
        cancel,
        html(
          "select",
          { id: "download", "aria-label": "Download", onchange: download },
          html("option", { value: "", hidden: true }, "Download…"),
          formats,
        ),
      ),
      status,
      result,
    ),
  );
}

// Only a whole answer sorts, since the top of its first rows would pass for the top of them all.
function rows({ columns, rows, whole }) {
  return table(
    columns.map(({ name, numeric }, n) => ({
      title: name,
      numeric,
      value: whole && ((row) => (numeric && row[n] != null ? Number(row[n]) : row[n])),
      shown: (row) => row[n] ?? html("span", { class: "faint" }, "NULL"),
    })),
    rows,
  );
}

function schema(kinds, attempt) {
  function entry({ name, description, example, signature }) {
    const listed = ({ rows }) =>
      html(
        "ul",
        {},
        rows.map(([column, type, about]) =>
          html(
            "li",
            {},
            html("code", {}, column),
            " ",
            html("span", { class: "faint" }, type.toLowerCase()),
            about && quiet(prose(about)),
          ),
        ),
      );
    const ontoggle = ({ target }) =>
      target.children.length === 1 &&
      target.append(
        html(
          "div",
          {},
          signature && html("code", {}, signature),
          quiet(prose(description)),
          example && html("button", { onclick: () => attempt(`FROM ${example}\nLIMIT 100`) }, "Try it"),
          awaited(ask("columns", { name }), listed),
        ),
      );
    return Object.assign(html("details", { ontoggle }, html("summary", {}, name)), {
      about: `${name} ${description}`.toLowerCase(),
    });
  }

  const all = html(
    "div",
    {},
    Object.entries(kinds).map(([title, own]) => own.length > 0 && [html("h4", {}, title), own.map(entry)]),
  );
  const oninput = ({ target }) =>
    all.querySelectorAll("details").forEach((each) => (each.hidden = !each.about.includes(target.value.toLowerCase())));
  return [
    html("input", { type: "search", placeholder: "Find a relation", "aria-label": "Find a relation", oninput }),
    all,
  ];
}
