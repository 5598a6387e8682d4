// `attnwh report`: findings, contents, figures and cards. The address has the figure in view and the open head.
import { go, link, place, remember } from "components/address.js";
import { examples, findings, measures, relations, traits } from "components/card.js";
import { titledFigure } from "components/chart.js";
import { data, debounced, fill, html, main, notes, quiet, section, unpacked } from "components/dom.js";
import { headGrid } from "components/grid.js";
import { counted, titled, withUnit } from "components/numbers.js";

const cards = await unpacked(data.cards),
  dialog = html("dialog", { id: "card", "aria-labelledby": "card-title" });
const open = (run, head) => go({ ...place(), run, head });

function cardOf(run, head) {
  if (!Object.hasOwn(cards, run) || !Object.hasOwn(cards[run].heads, head)) return null;
  const { columns, heads, ...shared } = cards[run];
  const rows = heads[head].rows.map((row) => Object.fromEntries(columns.map((column, n) => [column, row[n]])));
  return { ...shared, ...heads[head], rows };
}

function showCard() {
  const { run, head } = place(),
    card = cardOf(run, head);
  if (!card) return dialog.close();
  fill(
    dialog,
    html(
      "div",
      { class: "stack" },
      html(
        "h2",
        {},
        html("span", { id: "card-title" }, `Head ${head} of ${run}`),
        html("button", { onclick: () => dialog.close() }, "Close"),
      ),
      section("traits", "What it does", traits(card)),
      section("examples", "Examples", examples(card.examples, card.metrics[card.examples.metric])),
      html(
        "div",
        { class: "halves" },
        section("measures", "Measures", measures(card)),
        section("relations", "Relations", relations(card)),
      ),
    ),
  );
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function summary({ run, model, corpus, sequences, findings: found }) {
  const { usual, metrics, caveats } = cards[run],
    metric = metrics[usual];
  const heads = Object.keys(cards[run].heads).map((name) => {
    const [layer, head] = name.split("-").map(Number),
      card = cardOf(run, name);
    return { layer, head, value: card.rows.find((row) => row.metric === usual)?.value, trait: card.traits[0] };
  });
  const lines = (row) => [
    `${metric.label}: ${withUnit(row.value, metric.unit)}`,
    ...(row.trait ? [`It ${row.trait.text}`] : []),
  ];
  return html(
    "section",
    { class: "beside summary" },
    html(
      "div",
      { class: "wide" },
      html(
        "h3",
        {},
        run,
        " ",
        html("span", { class: "quiet" }, `${model} on ${corpus}, ${counted(sequences, "sequence")}`),
      ),
      notes(caveats),
      findings(found, ({ head }) => link({ page: "findings", run, head })),
    ),
    headGrid(heads, { label: titled(metric), unit: metric.unit, small: true, lines, open: (head) => open(run, head) }),
  );
}

const entry = ({ name, title, spec }) =>
  html("li", {}, html("a", { href: `#figure-${name}`, class: !spec && "faint" }, title, !spec && " (no data)"));
const parts = Object.entries(data.sections),
  all = parts.flatMap(([, own]) => own);
const slots = new Map(
  all.map((panel) => [panel, html("section", { id: `figure-${panel.name}` }, html("h3", {}, panel.title))]),
);
fill(
  main,
  html("h1", {}, document.title),
  html("h2", { id: "findings" }, "Findings"),
  quiet(
    "The heads that lead on a measure and stand out from its baseline. Choose a head, here or in any figure, for its card.",
  ),
  html("div", { class: "stack" }, data.runs.map(summary)),
  html("h2", { id: "contents" }, "Contents"),
  html(
    "nav",
    { class: "contents" },
    parts.map(([title, own]) => html("div", {}, html("h4", {}, title), html("ul", {}, own.map(entry)))),
  ),
  parts.map(([title, own]) => [
    html("h2", {}, title),
    html(
      "div",
      { class: "stack" },
      own.map((panel) => slots.get(panel)),
    ),
  ]),
  dialog,
);

// Figures grow as they are drawn, so until the reader moves, the page is held at the place that the address names.
let moved = false;
const hold = () => moved || document.getElementById(place().page)?.scrollIntoView();
const inView = () =>
  [...main.querySelectorAll("h2[id], [id^=figure-]")].findLast((part) => part.getBoundingClientRect().top < 60);
history.scrollRestoration = "manual";
for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, () => (moved = true));
addEventListener(
  "scroll",
  debounced(() => (moved || !main.ariaBusy) && remember({ page: inView()?.id })),
);
addEventListener("hashchange", () => {
  if (!dialog.open && !place().head) (document.getElementById(place().page) ?? main).scrollIntoView();
  showCard();
});
dialog.onclose = () => remember({ run: null, head: null });
dialog.onclick = (event) => event.target === dialog && dialog.close();

main.ariaBusy = true;
showCard();
for (const [panel, slot] of slots) {
  const drawn = titledFigure(panel, open);
  slot.replaceWith(drawn);
  await drawn.querySelector(".chart")?.drawn;
  hold();
  await new Promise((resume) => setTimeout(resume)); // let the page paint
}
main.ariaBusy = null;
