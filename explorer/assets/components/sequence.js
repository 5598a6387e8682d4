// One sequence under any head: its words, arcs against the parse or lines from target to source, and the weights.
//
// The address has the `head`, the `word` whose attention is shown, `at`, the first row in view, and the arcs' `rule`.
import { place, remember } from "components/address.js";
import { arcDiagram, linkDiagram } from "components/arcs.js";
import { RULES } from "components/card.js";
import { failure, fill, floats, html, notes, quiet, section } from "components/dom.js";
import { headGrid, ramp } from "components/grid.js";
import { depthOf, heatMap, overview, strongest } from "components/heatmap.js";
import { count, nameOf, titled, withUnit, written } from "components/numbers.js";
import { shadedText } from "components/words.js";

const STORED = {
  sparse: "The run was ingested with `--min-weight` or `--top-k`, so small weights are missing.",
  none: "The run stores no weights, so a word shows its top target only. For the others, ingest it again with weights.",
};

// The weights that a sequence came with, in the form in which a server gives them.
function held({ held: heads, weights, focus, overview: side }, rows, columns) {
  const all = floats(weights),
    of = (head) => all.subarray(heads.indexOf(head) * rows * columns).subarray(0, rows * columns);
  return {
    focus: (head) => focus[head],
    window: (head, offset) => of(head).subarray(offset * columns),
    overview(head, step) {
      const squares = new Float32Array(side * side).fill(NaN);
      of(head).forEach((weight, n) => {
        const square = Math.floor(n / columns / step) * side + Math.floor((n % columns) / step);
        if (!Number.isNaN(weight) && !(weight <= squares[square])) squares[square] = weight;
      });
      return squares;
    },
  };
}

// `asked` gives the weights that the sequence does not hold, and `footer(part, state)` what follows each part.
export function sequenceView(sequence, { head, asked, footer }) {
  const { first, window: size, stored, metric } = sequence,
    words = sequence.words.map((word, idx) => ({ ...word, form: word.text, idx }));
  const rows = words.slice(first),
    columns = words.slice(0, first || undefined);
  const source = sequence.held.length ? held(sequence, rows.length, columns.length) : asked;
  const heads = sequence.heads.filter((row) => !sequence.held.length || sequence.held.includes(nameOf(row)));
  const links = new Map(sequence.links.map(({ src, dst, sure }) => [`${src} ${dst}`, sure ? "sure" : "possible"]));
  const link = (row, column) => links.get(`${row.idx} ${column.idx}`);
  const step = Math.ceil(Math.max(rows.length, columns.length) / sequence.overview);
  const rowAt = (idx) => (words[idx]?.idx >= first ? words[idx] : undefined);
  const startOf = (row) => first + size * Math.floor(((row?.idx ?? first) - first) / size);

  const names = heads.map(nameOf),
    given = place(),
    word = rowAt(given.word);
  let state = {
    head: names.includes(given.head) ? given.head : (head ?? names[0]),
    rule: Object.hasOwn(RULES, given.rule) ? given.rule : "any",
    word: word?.idx,
    at: startOf(rowAt(given.at) ?? word),
  };
  const pick = (row) => row && change({ word: row.idx === state.word ? undefined : row.idx, at: startOf(row) });
  const text = shadedText({ ...sequence, words }, (idx) => pick(rowAt(idx)));
  const [caption, below, arcs, weights] = [
    html("div"),
    html("div"),
    html("section", { id: "arcs" }),
    html("section", { id: "weights" }),
  ];
  const picker = headGrid(heads, {
    label: titled(metric),
    unit: metric.unit,
    small: true,
    chosen: state.head,
    lines: (row) => [`${metric.label}: ${withUnit(row.value, metric.unit)}`],
    open: (name) => change({ head: name }, { step: true }),
  });
  const node = html(
    "div",
    { class: "stack" },
    html(
      "div",
      { class: "beside" },
      html("div", { class: "stack wide" }, html("section", {}, caption, text.node, below), arcs),
      section("heads", "Heads", picker, footer?.("heads", state)),
    ),
    weights,
  );

  function change(changes, how) {
    const before = state;
    remember((state = { ...state, ...changes }), how);
    draw(["head", "at", "rule"].some((key) => state[key] !== before[key]));
  }

  async function draw(all) {
    const drawn = state,
      { head, at } = state,
      long = Math.max(rows.length, columns.length) > size;
    node.ariaBusy = true;
    try {
      const cells = stored !== "none" && source.window(head, at - first, columns.length);
      const found = await Promise.all([source.focus(head), cells, cells && long && source.overview(head, step)]);
      if (drawn.head === state.head && drawn.at === state.at) show(all, ...found);
    } catch (error) {
      fill(caption, failure(error));
    }
    if (drawn === state) node.ariaBusy = null;
  }

  function show(all, focus, cells, squares) {
    const shown = rows.slice(state.at - first).slice(0, size),
      chosen = words[state.word];
    const weight = (row, column) => {
      if (cells) return cells[(row.idx - state.at) * columns.length + column.idx];
      return focus.top[row.idx] === column.idx ? (focus.weight[row.idx] ?? NaN) : NaN;
    };
    const clear = html("button", { onclick: () => pick(chosen) }, "Show what each receives");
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
      quiet(
        `Shade is the root of a word's share over the largest. Choose a word${first ? " of the target" : ""} to see where it attends.`,
      ),
    );
    const values = chosen ? columns.map((column) => weight(chosen, column)) : focus.share;
    const most = columns
      .filter(({ idx }) => values[idx] > 0)
      .sort((a, b) => values[b.idx] - values[a.idx])
      .slice(0, 6);
    const target = ({ idx, form }) =>
      html(
        "button",
        { onclick: () => text.reveal(idx) },
        form,
        html("span", { class: "faint" }, ` ${written(values[idx], "share")}`),
      );
    text.paint(values, state.word);
    fill(
      below,
      most.length > 0 && html("p", { class: "most quiet" }, "Most ", most.map(target)),
      footer?.("words", state),
    );
    if (!all) return;
    const kept = strongest(columns, shown, weight, size),
      pressed = document.activeElement.id;
    fill(arcs, first ? lines(shown, kept, weight) : parse(shown, focus, weight), footer?.("arcs", state));
    fill(
      weights,
      html("h3", {}, "Weights"),
      notes([STORED[stored]].filter(Boolean)),
      cells && [map(shown, kept, weight, squares), footer?.("weights", state)],
    );
    document.getElementById(pressed)?.focus({ preventScroll: true });
  }

  function heading(title, shown) {
    const turn = (id, to) =>
      html("button", { id, disabled: !rowAt(to), onclick: () => change({ at: to, word: undefined }) }, id);
    const range = `Positions ${count(state.at)} to ${count(shown.at(-1).idx)} of ${count(words.length)}`;
    return html(
      "h3",
      {},
      title,
      rows.length > size &&
        html("span", { class: "pager" }, range, turn("Earlier", state.at - size), turn("Later", state.at + size)),
    );
  }

  function lines(shown, kept, weight) {
    const all = shown.flatMap((row) =>
      kept.map((column) => ({
        src: row.idx,
        dst: column.idx,
        weight: weight(row, column),
        kind: link(row, column) ? "hit" : "attends",
      })),
    );
    return [
      heading("Source and target", shown),
      quiet(
        `Weights of 0.1 or more, from the target below to the source above.${links.size ? " Orange is a right link." : ""}`,
      ),
      linkDiagram(
        kept,
        shown,
        all.filter((arc) => Math.abs(arc.weight) >= 0.1),
        first,
        words.length,
      ),
    ];
  }

  function parse(shown, focus, weight) {
    const reverse = state.rule === "reverse",
      others = focus[{ any: "top", word: "top_word", reverse: "top_giver" }[state.rule]];
    const attends = shown
      .filter((row) => others[row.idx] != null)
      .map(({ idx, parent }) => {
        const [src, dst] = reverse ? [others[idx], idx] : [idx, others[idx]],
          hit = others[idx] === parent;
        const known = (focus.top[src] === dst && focus.weight[src]) || weight(words[src], words[dst]) || null;
        return { src, dst, weight: known, kind: hit ? "hit" : "attends", label: hit && known?.toFixed(2) };
      });
    const rules = html(
      "select",
      { id: "rule", "aria-label": "Rule", onchange: () => change({ rule: rules.value }) },
      Object.entries(RULES).map(([value, text]) => html("option", { value, selected: value === state.rule }, text)),
    );
    const rule = {
      any: "Each word's top target among all positions",
      word: "Each word's top target among the other words",
      reverse: "To each word, from the word that gives it most",
    };
    const parsed = shown
      .filter((row) => row.parent != null)
      .map((row) => ({ src: row.idx, dst: row.parent, kind: "parse" }));
    const ends = new Set([
      ...shown.map((row) => row.idx),
      ...[...attends, ...parsed].flatMap((arc) => [arc.src, arc.dst]),
    ]);
    const set = words
      .filter((word) => ends.has(word.idx))
      .map((word) => ({ ...word, tag: word.deprel, depth: depthOf(focus.share[word.idx]) }));
    return [
      heading(["Arcs", rules], shown),
      quiet(
        rule[state.rule],
        parsed.length ? ", orange if that is its parent. Below is the parse, from word to parent." : ".",
      ),
      arcDiagram(set, [...attends, ...parsed], words.length),
    ];
  }

  function map(shown, kept, weight, squares) {
    const sides = [columns, rows].map(({ length }) => Math.ceil(length / step)),
      reach = sides[1] * step;
    const band = [shown[0].idx, shown.at(-1).idx + 1].map((idx) => (idx - first) / reach);
    const jump = (share) => pick(rows[Math.min(Math.floor(share * reach), rows.length - 1)]);
    return [
      quiet(
        ramp("0", "1"),
        "Rows attend to columns. Shade is the root of the weight, orange if negative, and hatched if masked or not stored. ",
        links.size > 0 && "A frame is a sure link, and a dot a possible one. ",
        kept.length < columns.length &&
          `These are the ${kept.length} of ${count(columns.length)} columns with these rows' largest weights.`,
      ),
      html(
        "div",
        { class: "beside" },
        heatMap(shown, kept, weight, link, pick),
        squares &&
          html(
            "div",
            { class: "narrow" },
            overview(squares, sequence.overview, sides, band, jump),
            quiet(
              `The whole matrix${step > 1 ? `, as the largest weight in each square of ${step} positions` : ""}. Click to go to a row.`,
            ),
          ),
      ),
    ];
  }

  draw(true);
  return [
    html(
      "p",
      { class: "about" },
      sequence.label != null && html("span", { class: "chip" }, sequence.label),
      html("span", { class: "faint meta", title: sequence.meta }, sequence.meta),
    ),
    notes(sequence.caveats),
    given.head &&
      !names.includes(given.head) &&
      notes([`There is no head ${given.head} here, so this opens with ${state.head}.`]),
    sequence.truncated && notes(["The model saw only part of this text."]),
    heads.length < sequence.heads.length &&
      notes(["The sequence is long, so only some heads are here. Choose others with `--head`."]),
    node,
  ];
}
