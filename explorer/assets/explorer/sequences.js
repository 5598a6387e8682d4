// Finding a sequence by its text or label, and looking at one.
import { go, link, place } from "components/address.js";
import { floats, html, quiet } from "components/dom.js";
import { count, counted } from "components/numbers.js";
import { sequenceView } from "components/sequence.js";
import { table } from "components/table.js";
import { ask, awaited, menu, panel, shownQuery } from "explorer/panel.js";

export function sequencesPage(state) {
  const { run, head, text, label } = state,
    page = Number(state.skip ?? 0),
    anew = (changes) => ({ ...place(), skip: null, ...changes });
  const box = html("input", {
    id: "search",
    type: "search",
    value: text,
    placeholder: "Text, label or number",
    "aria-label": "Text, label or number",
  });
  const search = (event) => (event.preventDefault(), go(anew({ text: box.value || null })));
  const labels = ({ rows }) =>
    rows.length > 0 &&
    menu(
      "label",
      "Label",
      [["", "any"], ...rows.map(({ value, name, sequences }) => [value, `${name} (${count(sequences)})`])],
      label ?? "",
      (label) => anew({ label: label || null }),
    );

  function listed({ rows, page: size }) {
    if (!rows.length) return quiet("No sequence matches. Try less of the text, or any label.");
    const to = (row) => link({ page: "sequence", run, seq: row.seq, head }),
      [{ found }] = rows;
    const turn = (id, skip) =>
      html("button", { id, disabled: skip < 0 || skip * size >= found, onclick: () => go(anew({ skip })) }, id);
    return [
      html(
        "p",
        { class: "controls quiet" },
        `${count(page * size + 1)} to ${count(page * size + rows.length)} of ${counted(found, "sequence")}`,
        turn("Previous", page - 1),
        turn("Next", page + 1),
      ),
      table(
        [
          { title: "Seq", numeric: true, shown: (row) => row.seq },
          { title: "Text", shown: (row) => html("a", { class: "text", href: to(row) }, row.text) },
          rows.some((row) => row.label != null) && { title: "Label", shown: (row) => row.label },
          { title: "Positions", numeric: true, shown: (row) => count(row.length) },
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
      awaited(ask("labels", { run }), labels, ""),
    ),
    panel("found", `Sequences of ${run}`, ask("search", { run, text, label, page }), listed),
  );
}

export function sequencePage({ run, seq, metric }) {
  function view(found) {
    const cells = (name, given) => ask(name, { run, seq, ...given }).then(({ weights }) => floats(weights));
    const asked = {
      focus: (head) => ask("focus", { run, seq, head }),
      window: (head, offset, columns) => cells("window", { head, start: found.first + offset, columns }),
      overview: (head, step) => cells("overview", { head, first: found.first, step }),
    };

    function footer(part, { head, word, at }) {
      const [layer, number] = head.split("-"),
        own = `${found.where} AND layer = ${layer} AND head = ${number}`;
      const edges = (rows) =>
        `SELECT src, src_form, dst, dst_form, weight\nFROM edges\nWHERE ${own} AND ${rows}\nORDER BY src, dst`;
      const focus = `SELECT idx, form, parent, top_any, top_word, top_giver, top_weight, received / count(top_any) OVER () AS share
FROM focus\nJOIN words USING (run, seq, idx)\nWHERE ${own}\nORDER BY idx`;
      const sql = {
        heads: `SELECT layer, head, ${found.metric.name}\nFROM head_measures\nWHERE ${found.where}\nORDER BY layer, head`,
        words: word == null || found.stored === "none" ? focus : edges(`src = ${word}`),
        weights: edges(`src BETWEEN ${at} AND ${at + found.window - 1}`),
      };
      const toHead =
        part === "words" &&
        html("p", {}, html("a", { href: link({ page: "head", run, head, metric }) }, `More about head ${head}`));
      return [toHead, shownQuery(sql[part] ?? (found.first ? sql.weights : focus))];
    }

    return sequenceView(found, { asked, footer });
  }

  return [html("h1", {}, `Sequence ${seq}`), awaited(ask("sequence", { run, seq }), view)];
}
