// The view of one sequence, for a head that the user picks: its shaded words, an arc diagram, and a heat map.
//
// Its state is kept in the address: the `head`, the `word` whose attention is shown, the first row in view (`at`), and
// the `rule` by which arcs are chosen.
import { readAddress, updateAddress } from "components/address.js";
import { arcDiagram, linkDiagram } from "components/arcs.js";
import { RULES } from "components/card.js";
import { decodeFloats, errorBox, fill, hint, html, notes, section } from "components/dom.js";
import { colourLegend } from "components/grid.js";
import { heatMap, intensityOf, overview, strongestColumns } from "components/heatmap.js";
import { formatCount, formatValue, headName } from "components/numbers.js";
import { MISSING_WEIGHTS_NOTES, NO_FOCUS_NOTE, aboutSequence, headPicker } from "components/sequence_parts.js";
import { shadedText } from "components/words.js";

// Reads the weights that are embedded in a page from `attnwh show`. It has the same methods as `fromServer` below.
function embeddedWeights({ held: heads, weights, focus, overview: side }, rows, columns) {
  const allWeights = decodeFloats(weights);
  const matrixOf = (head) => allWeights.subarray(heads.indexOf(head) * rows * columns).subarray(0, rows * columns);
  return {
    focus: (head) => focus[head],
    window: (head, offset) => matrixOf(head).subarray(offset * columns),
    overview(head, step) {
      const squares = new Float32Array(side * side).fill(NaN);
      matrixOf(head).forEach((weight, n) => {
        const square = Math.floor(n / columns / step) * side + Math.floor((n % columns) / step);
        if (!Number.isNaN(weight) && !(weight <= squares[square])) squares[square] = weight;
      });
      return squares;
    },
  };
}

// `fromServer` fetches the weights if none are embedded. `footer(part, state)` returns what to show below each part.
export function sequenceView(sequence, { head, fromServer, footer }) {
  const { first, window: pageSize, stored, metric } = sequence;
  const words = sequence.words.map((word, idx) => ({ ...word, form: word.text, idx }));
  const rows = words.slice(first);
  const columns = words.slice(0, first || undefined);
  const provider = sequence.held.length ? embeddedWeights(sequence, rows.length, columns.length) : fromServer;
  const heads = sequence.heads.filter((row) => !sequence.held.length || sequence.held.includes(headName(row)));
  const links = new Map(sequence.links.map(({ src, dst, sure }) => [`${src} ${dst}`, sure ? "sure" : "possible"]));
  const link = (row, column) => links.get(`${row.idx} ${column.idx}`);
  const step = Math.ceil(Math.max(rows.length, columns.length) / sequence.overview);
  const rowAt = (idx) => (words[idx]?.idx >= first ? words[idx] : undefined);
  const pageStartOf = (row) => first + pageSize * Math.floor(((row?.idx ?? first) - first) / pageSize);

  const names = heads.map(headName);
  const address = readAddress();
  const word = rowAt(address.word);
  let state = {
    head: names.includes(address.head) ? address.head : (head ?? names[0]),
    rule: Object.hasOwn(RULES, address.rule) ? address.rule : "any",
    word: word?.idx,
    at: pageStartOf(rowAt(address.at) ?? word),
  };
  const toggleWord = (row) =>
    row && change({ word: row.idx === state.word ? undefined : row.idx, at: pageStartOf(row) });
  const text = shadedText({ ...sequence, words }, (idx) => toggleWord(rowAt(idx)));
  const [caption, below, arcs, weights] = [
    html("div"),
    html("div"),
    html("section", { id: "arcs" }),
    html("section", { id: "weights" }),
  ];
  const picker = headPicker(heads, metric, state.head, (name) => change({ head: name }, { addToHistory: true }));
  const node = html(
    "div",
    { class: "stack" },
    html(
      "div",
      { class: "beside" },
      html("div", { class: "stack wide" }, html("section", {}, caption, text.node, below), sequence.has_focus && arcs),
      section("heads", "Heads", picker, footer?.("heads", state)),
    ),
    sequence.has_focus && weights,
  );

  function change(changes, options) {
    const before = state;
    state = { ...state, ...changes };
    updateAddress(state, options);
    draw(["head", "at", "rule"].some((key) => state[key] !== before[key]));
  }

  async function draw(withDiagrams) {
    if (!sequence.has_focus) return fill(caption, notes([NO_FOCUS_NOTE]));
    const requested = state;
    const { head, at } = state;
    const needsOverview = Math.max(rows.length, columns.length) > pageSize;
    node.ariaBusy = true;
    try {
      const cells = stored !== "none" && provider.window(head, at - first, columns.length);
      const loaded = await Promise.all([
        provider.focus(head),
        cells,
        cells && needsOverview && provider.overview(head, step),
      ]);
      if (requested.head === state.head && requested.at === state.at) render(withDiagrams, ...loaded);
    } catch (error) {
      fill(caption, errorBox(error));
    }
    if (requested === state) node.ariaBusy = null;
  }

  function render(withDiagrams, focus, cells, squares) {
    const pageRows = rows.slice(state.at - first).slice(0, pageSize);
    const chosen = words[state.word];
    const weight = (row, column) => {
      if (cells) return cells[(row.idx - state.at) * columns.length + column.idx];
      return focus.top[row.idx] === column.idx ? (focus.weight[row.idx] ?? NaN) : NaN;
    };
    const clear = html("button", { onclick: () => toggleWord(chosen) }, "Show what each word receives");
    fill(
      caption,
      html(
        "h3",
        {},
        "Head ",
        html("span", { id: "name" }, state.head),
        chosen ? `: where “${chosen.form}” attends ` : ": what each word receives",
        chosen && clear,
      ),
      hint(
        "Stronger shading means more attention, on a square-root scale up to the largest value. ",
        `Click a word${first ? " of the target" : ""} to see where it attends.`,
      ),
    );
    const values = chosen ? columns.map((column) => weight(chosen, column)) : focus.share;
    const topTargets = columns
      .filter(({ idx }) => values[idx] > 0)
      .sort((a, b) => values[b.idx] - values[a.idx])
      .slice(0, 6);
    const targetButton = ({ idx, form }) =>
      html(
        "button",
        { onclick: () => text.reveal(idx) },
        form,
        html("span", { class: "faint" }, ` ${formatValue(values[idx], "share")}`),
      );
    text.paint(values, state.word);
    fill(
      below,
      topTargets.length > 0 && html("p", { class: "most quiet" }, "Most attended: ", topTargets.map(targetButton)),
      footer?.("words", state),
    );
    if (!withDiagrams) return;
    const keptColumns = strongestColumns(columns, pageRows, weight, pageSize);
    const focusedId = document.activeElement.id;
    fill(
      arcs,
      first ? linksSection(pageRows, keptColumns, weight) : arcsSection(pageRows, focus, weight),
      footer?.("arcs", state),
    );
    fill(
      weights,
      html("h3", {}, "Weights"),
      notes([MISSING_WEIGHTS_NOTES[stored]].filter(Boolean)),
      cells && [weightsSection(pageRows, keptColumns, weight, squares), footer?.("weights", state)],
    );
    document.getElementById(focusedId)?.focus({ preventScroll: true });
  }

  function heading(title, pageRows) {
    const pageButton = (id, to) =>
      html("button", { id, disabled: !rowAt(to), onclick: () => change({ at: to, word: undefined }) }, id);
    const [from, to, total] = [state.at, pageRows.at(-1).idx, words.length].map(formatCount);
    const range = `Positions ${from} to ${to} of ${total}`;
    return html(
      "h3",
      {},
      title,
      rows.length > pageSize &&
        html(
          "span",
          { class: "pager" },
          range,
          pageButton("Earlier", state.at - pageSize),
          pageButton("Later", state.at + pageSize),
        ),
    );
  }

  function linksSection(pageRows, keptColumns, weight) {
    const allArcs = pageRows.flatMap((row) =>
      keptColumns.map((column) => ({
        src: row.idx,
        dst: column.idx,
        weight: weight(row, column),
        kind: link(row, column) ? "hit" : "attends",
      })),
    );
    return [
      heading("Source and target", pageRows),
      hint(
        "Each line is a weight of 0.1 or more, from the target below to the source above.",
        links.size > 0 && " It is orange if the gold alignment has that link.",
      ),
      linkDiagram(
        keptColumns,
        pageRows,
        allArcs.filter((arc) => Math.abs(arc.weight) >= 0.1),
        first,
        words.length,
      ),
    ];
  }

  function arcsSection(pageRows, focus, weight) {
    const reverse = state.rule === "reverse";
    const partners = focus[{ any: "top", word: "top_word", reverse: "top_giver" }[state.rule]];
    const attends = pageRows
      .filter((row) => partners[row.idx] != null)
      .map(({ idx, parent }) => {
        const [src, dst] = reverse ? [partners[idx], idx] : [idx, partners[idx]];
        const hit = partners[idx] === parent;
        const arcWeight = (focus.top[src] === dst && focus.weight[src]) || weight(words[src], words[dst]) || null;
        return { src, dst, weight: arcWeight, kind: hit ? "hit" : "attends", label: hit && arcWeight?.toFixed(2) };
      });
    const ruleMenu = html(
      "select",
      { id: "rule", "aria-label": "Rule", onchange: () => change({ rule: ruleMenu.value }) },
      Object.entries(RULES).map(([value, text]) => html("option", { value, selected: value === state.rule }, text)),
    );
    const explanations = {
      any: "An arc leads from each word to the position that it attends to most.",
      word: "An arc leads from each word to the other word that it attends to most, ignoring special tokens.",
      reverse: "An arc leads to each word from the word that attends to it most.",
    };
    const parsed = pageRows
      .filter((row) => row.parent != null)
      .map((row) => ({ src: row.idx, dst: row.parent, kind: "parse" }));
    const ends = new Set([
      ...pageRows.map((row) => row.idx),
      ...[...attends, ...parsed].flatMap((arc) => [arc.src, arc.dst]),
    ]);
    const arcWords = words
      .filter((word) => ends.has(word.idx))
      .map((word) => ({ ...word, tag: word.deprel, intensity: intensityOf(focus.share[word.idx]) }));
    return [
      heading(["Arcs", ruleMenu], pageRows),
      hint(
        explanations[state.rule],
        parsed.length > 0 &&
          " It is orange if that is the word's parent. The parse is drawn below, from each word to its parent.",
      ),
      arcDiagram(arcWords, [...attends, ...parsed], words.length),
    ];
  }

  function weightsSection(pageRows, keptColumns, weight, squares) {
    const sides = [columns, rows].map(({ length }) => Math.ceil(length / step));
    const coveredRows = sides[1] * step;
    const band = [pageRows[0].idx, pageRows.at(-1).idx + 1].map((idx) => (idx - first) / coveredRows);
    const jumpToRow = (share) => toggleWord(rows[Math.min(Math.floor(share * coveredRows), rows.length - 1)]);
    return [
      hint(
        colourLegend("0", "1"),
        "Rows attend to columns. The shading is on a square-root scale. ",
        "A cell is orange if its weight is negative, and hatched if it is masked or not stored. ",
        links.size > 0 && "A frame marks a sure link of the gold alignment, and a dot marks a possible one. ",
        keptColumns.length < columns.length &&
          `Of ${formatCount(columns.length)} columns, the ${keptColumns.length} with the largest weights are shown.`,
      ),
      html(
        "div",
        { class: "beside" },
        heatMap(pageRows, keptColumns, weight, link, toggleWord),
        squares &&
          html(
            "div",
            { class: "narrow" },
            overview(squares, sequence.overview, sides, band, jumpToRow),
            hint(
              "The whole matrix. ",
              step > 1 && `Each pixel shows the largest weight in a square of ${step} by ${step} positions. `,
              "Click to go to a row.",
            ),
          ),
      ),
    ];
  }

  draw(true);
  return [aboutSequence(sequence, heads, state.head), node];
}
