// The Sequences page, which searches by text or label, and the page of a single sequence.
import { linkTo, navigate, readAddress } from "components/address.js";
import { decodeFloats, hint, html, unpackFloats } from "components/dom.js";
import { countWithNoun, formatCount } from "components/numbers.js";
import { sequenceView } from "components/sequence.js";
import { table } from "components/table.js";
import { fetchPanel, menu, panel, sqlWithConsoleLink, whenLoaded } from "explorer/panel.js";
import { sceneView } from "media/view.js";

export function sequencesPage(state) {
  const { run, head, text, label } = state;
  const page = Number(state.skip ?? 0);
  const searchState = (changes) => ({ ...readAddress(), skip: null, ...changes });
  const box = html("input", {
    id: "search",
    type: "search",
    value: text,
    placeholder: "Text, label or number",
    "aria-label": "Text, label or number",
  });
  const search = (event) => {
    event.preventDefault();
    navigate(searchState({ text: box.value || null }));
  };
  const labels = ({ rows }) =>
    rows.length > 0 &&
    menu(
      "label",
      "Label",
      [["", "any"], ...rows.map(({ value, name, sequences }) => [value, `${name} (${formatCount(sequences)})`])],
      label ?? "",
      (label) => searchState({ label: label || null }),
    );

  function resultTable({ rows, page: size }) {
    if (!rows.length) return hint("No sequence matches. Try a shorter search text, or set the label to “any”.");
    const linkFor = (row) => linkTo({ page: "sequence", run, seq: row.seq, head });
    const [{ found: total }] = rows;
    const pageButton = (id, skip) =>
      html(
        "button",
        { id, disabled: skip < 0 || skip * size >= total, onclick: () => navigate(searchState({ skip })) },
        id,
      );
    return [
      html(
        "p",
        { class: "controls quiet" },
        `${formatCount(page * size + 1)} to ${formatCount(page * size + rows.length)} `,
        `of ${countWithNoun(total, "sequence")}`,
        pageButton("Previous", page - 1),
        pageButton("Next", page + 1),
      ),
      table(
        [
          { title: "Seq", numeric: true, render: (row) => row.seq },
          { title: "Text", render: (row) => html("a", { class: "text", href: linkFor(row) }, row.text || row.files) },
          rows.some((row) => row.text && row.files) && { title: "Files", render: (row) => row.files },
          rows.some((row) => row.label != null) && { title: "Label", render: (row) => row.label },
          { title: "Positions", numeric: true, render: (row) => formatCount(row.length) },
        ].filter(Boolean),
        rows,
      ),
    ];
  }

  return html(
    "div",
    { class: "stack" },
    html(
      "form",
      { class: "controls", onsubmit: search },
      box,
      html("button", {}, "Search"),
      whenLoaded(fetchPanel("labels", { run }), labels, ""),
    ),
    panel("found", `Sequences of ${run}`, fetchPanel("search", { run, text, label, page }), resultTable),
  );
}

export function sequencePage({ run, seq, metric }) {
  function view(sequence) {
    const cells = (name, parameters) =>
      fetchPanel(name, { run, seq, ...parameters }).then(({ weights }) => decodeFloats(weights));
    const fromServer = {
      focus: (head) => fetchPanel("focus", { run, seq, head }),
      window: (head, offset, columns) => cells("window", { head, start: sequence.first + offset, columns }),
      overview: (head, step) => cells("overview", { head, first: sequence.first, step }),
      received: async (head) => (await fetchPanel("focus", { run, seq, head })).share,
      async means(head, groups) {
        const { weights } = await fetchPanel("mean_rows", { run, seq, head, groups: groups.join(";") });
        const [means, width] = [await unpackFloats(weights), sequence.words.length];
        return groups.map((_, n) => means.subarray(n * width, (n + 1) * width));
      },
    };

    // Below each part of the view goes the SQL that returns its data.
    function footer(part, { head, word, at, rows }) {
      const [layer, number] = head.split("-");
      const filter = `${sequence.where} AND layer = ${layer} AND head = ${number}`;
      const edges = (condition) =>
        `SELECT src, src_form, dst, dst_form, weight\nFROM edges\nWHERE ${filter} AND ${condition}\nORDER BY src, dst`;
      const focus = `SELECT idx, form, parent, top_any, top_word, top_giver, top_weight,
    received / count(top_any) OVER () AS share
FROM focus\nJOIN words USING (run, seq, idx)\nWHERE ${filter}\nORDER BY idx`;
      const sql = {
        heads:
          `SELECT layer, head, ${sequence.metric.name}\nFROM head_measures\n` +
          `WHERE ${sequence.where}\nORDER BY layer, head`,
        words: word == null || sequence.stored === "none" ? focus : edges(`src = ${word}`),
        weights: edges(`src BETWEEN ${at} AND ${at + sequence.window - 1}`),
      };
      if (rows && sequence.stored !== "none") sql[part] = edges(`src IN (${rows.join(", ")})`);
      const toHead =
        part === "words" &&
        html("p", {}, html("a", { href: linkTo({ page: "head", run, head, metric }) }, `More about head ${head}`));
      return [toHead, sqlWithConsoleLink(sql[part] ?? (sequence.first ? sql.weights : focus))];
    }

    return (sequence.files ? sceneView : sequenceView)(sequence, { fromServer, footer });
  }

  return [html("h1", {}, `Sequence ${seq}`), whenLoaded(fetchPanel("sequence", { run, seq }), view)];
}
