// The SQL console, with the schema beside it. The address keeps the last query that ran, and any edits made since.
import { updateAddress } from "components/address.js";
import { chart } from "components/chart.js";
import { data, debounced, errorBox, fill, hint, html, notes, withCodeSpans } from "components/dom.js";
import { countWithNoun } from "components/numbers.js";
import { table } from "components/table.js";
import { fetchPanel, loading, request, whenLoaded } from "explorer/panel.js";

const EXAMPLE_QUERY = "SELECT run, layer, head, entropy\nFROM head_stats";
const DOWNLOAD_FORMATS = {
  csv: ["CSV", "csv"],
  spreadsheet: ["CSV for a spreadsheet", "csv"],
  json: ["JSON", "json"],
  parquet: ["Parquet", "parquet"],
};

export function consolePage({ query, draft, shape = "table" }) {
  const editor = html(
    "textarea",
    { id: "query", rows: 8, spellcheck: "false", "aria-label": "Query" },
    draft ?? query ?? EXAMPLE_QUERY,
  );
  const result = html(
    "div",
    { id: "result" },
    hint(
      `Enter one SELECT statement, which may run for up to ${data.seconds} seconds. `,
      withCodeSpans("To draw a chart, select `layer`, a numeric column, and optionally `head`."),
    ),
  );
  const status = html("div", { id: "status" });
  const cancel = html("button", { disabled: true, onclick: () => running.abort() }, "Cancel");
  let running;

  async function send(query, shape, handleResponse) {
    running?.abort();
    const controller = new AbortController();
    running = controller;
    const started = performance.now();
    cancel.disabled = false;
    status.ariaBusy = true;
    fill(status, loading("Running…"));
    const outcome = await request(
      "/sql",
      {},
      { method: "POST", body: JSON.stringify({ query, shape }), signal: controller.signal },
    )
      .then(handleResponse)
      .then((summary) => hint(`${summary} in ${((performance.now() - started) / 1000).toFixed(1)} s.`))
      .catch((error) => (controller.signal.aborted ? hint("Cancelled.") : errorBox(error)));
    if (controller !== running) return; // a newer query has taken over
    cancel.disabled = true;
    fill(status, outcome);
    status.ariaBusy = null;
  }

  function run(query, shape) {
    fill(result);
    send(query, shape, async (response) => {
      const answer = await response.json();
      fill(result, notes(answer.notes), shape === "chart" ? chart(answer.spec) : resultTable(answer));
      return shape === "chart" ? "Drawn" : countWithNoun(answer.rows.length, "row");
    });
  }

  function submit(shape) {
    updateAddress({ query: editor.value, draft: null, shape }, { addToHistory: true });
    query = editor.value;
    run(query, shape);
  }

  function tryExample(text) {
    editor.value = text;
    submit("table");
  }

  function download({ target }) {
    const [shape, ending] = [target.value, DOWNLOAD_FORMATS[target.value][1]];
    target.value = "";
    send(editor.value, shape, async (response) => {
      const href = URL.createObjectURL(await response.blob());
      html("a", { href, download: `query.${ending}` }).click();
      setTimeout(URL.revokeObjectURL, 60_000, href);
      return "Downloaded";
    });
  }

  editor.oninput = debounced(
    () => editor.isConnected && updateAddress({ draft: editor.value === query ? null : editor.value }),
  );
  editor.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit("table");
  };
  addEventListener("leave", () => running?.abort(), { once: true });
  if (query) run(query, shape === "chart" ? "chart" : "table");

  const formats = Object.entries(DOWNLOAD_FORMATS).map(([value, [text]]) => html("option", { value }, text));
  return html(
    "div",
    { class: "beside" },
    html(
      "section",
      { class: "list", id: "schema" },
      whenLoaded(fetchPanel("relations"), (answer) => schemaBrowser(answer, tryExample)),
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

// A truncated result cannot be sorted, since the top of the rows shown would be mistaken for the top of all the rows.
function resultTable({ columns, rows, whole }) {
  return table(
    columns.map(({ name, numeric }, n) => ({
      title: name,
      numeric,
      value: whole && ((row) => (numeric && row[n] != null ? Number(row[n]) : row[n])),
      render: (row) => row[n] ?? html("span", { class: "faint" }, "NULL"),
    })),
    rows,
  );
}

function schemaBrowser(groups, runQuery) {
  function entry({ name, description, example, signature }) {
    const columnList = ({ rows }) =>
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
            about && hint(withCodeSpans(about)),
          ),
        ),
      );
    // The description and the columns are loaded when the entry is first opened.
    const ontoggle = ({ target }) =>
      target.children.length === 1 &&
      target.append(
        html(
          "div",
          {},
          signature && html("code", {}, signature),
          hint(withCodeSpans(description)),
          example && html("button", { onclick: () => runQuery(`FROM ${example}\nLIMIT 100`) }, "Try it"),
          whenLoaded(fetchPanel("columns", { name }), columnList),
        ),
      );
    return Object.assign(html("details", { ontoggle }, html("summary", {}, name)), {
      searchText: `${name} ${description}`.toLowerCase(),
    });
  }

  const list = html(
    "div",
    {},
    Object.entries(groups).map(
      ([title, relations]) => relations.length > 0 && [html("h4", {}, title), relations.map(entry)],
    ),
  );
  const oninput = ({ target }) =>
    list
      .querySelectorAll("details")
      .forEach((details) => (details.hidden = !details.searchText.includes(target.value.toLowerCase())));
  return [
    html("input", { type: "search", placeholder: "Find a relation", "aria-label": "Find a relation", oninput }),
    list,
  ];
}
