// The page that `attnwh report` writes: findings, a table of contents, the figures, and a card for each head.
// The address records the figure in view and the head whose card is open, so that a reload keeps both.
import { linkTo, navigate, readAddress, updateAddress } from "components/address.js";
import { examples, findings, measures, relations, traits } from "components/card.js";
import { titledFigure } from "components/chart.js";
import { decompressJson } from "components/decoding.js";
import { data, debounced, fill, hint, html, main, notes, section } from "components/dom.js";
import { headPicker } from "components/grid.js";
import { countWithNoun } from "components/numbers.js";
import { ROLES } from "components/roles.js";
import { leadingHeads } from "media/example.js";

const cards = await decompressJson(data.cards);
const highlights = Object.entries(await decompressJson(data.highlights)).filter(([, found]) => found);
const dialog = html("dialog", { id: "card", "aria-labelledby": "card-title" });
const openCard = (run, head) => navigate({ ...readAddress(), run, head });

function cardOf(run, head) {
  if (!Object.hasOwn(cards, run) || !Object.hasOwn(cards[run].heads, head)) return null;
  const { columns, heads, ...shared } = cards[run];
  const rows = heads[head].rows.map((row) => Object.fromEntries(columns.map((column, n) => [column, row[n]])));
  return { ...shared, ...heads[head], rows };
}

function showCard() {
  const { run, head } = readAddress();
  const card = cardOf(run, head);
  if (!card) return dialog.close();
  const links = {
    head: (head, of = run) => cardOf(of, head) && linkTo({ ...readAddress(), run: of, head }),
  };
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
      section(
        "examples",
        "Examples",
        examples({ ...card.examples, scenes: card.scenes }, card.metrics[card.examples.metric]),
      ),
      html(
        "div",
        { class: "halves" },
        Object.entries(card.roles ?? {}).map(([role, { rows }]) =>
          section(role, ROLES[role][0], ROLES[role][1](rows, links)),
        ),
        section("measures", "Measures", measures(card)),
        section("relations", "Relations", relations(card)),
      ),
    ),
  );
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function runSummary({ run, model, corpus, sequences, findings: runFindings }) {
  const { default_metric, metrics, caveats } = cards[run];
  const metric = metrics[default_metric];
  const heads = Object.keys(cards[run].heads).map((name) => {
    const [layer, head] = name.split("-").map(Number);
    const card = cardOf(run, name);
    return { layer, head, value: card.rows.find((row) => row.metric === default_metric)?.value, trait: card.traits[0] };
  });
  const moreLines = (row) => (row.trait ? [`It ${row.trait.text}`] : []);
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
        html("span", { class: "quiet" }, `${model} on ${corpus}, ${countWithNoun(sequences, "sequence")}`),
      ),
      notes(caveats),
      findings(runFindings, ({ head }) => linkTo({ page: "findings", run, head })),
    ),
    headPicker(heads, metric, { moreLines, open: (head) => openCard(run, head) }),
  );
}

const contentsEntry = ({ name, title, spec }) =>
  html("li", {}, html("a", { href: `#figure-${name}`, class: !spec && "faint" }, title, !spec && " (no data)"));
const sections = Object.entries(data.sections);
const allPanels = sections.flatMap(([, panels]) => panels);
const placeholders = new Map(
  allPanels.map((panel) => [panel, html("section", { id: `figure-${panel.name}` }, html("h3", {}, panel.title))]),
);
fill(
  main,
  html("h1", {}, document.title),
  html("h2", { id: "findings" }, "Findings"),
  hint(
    "These heads rank first or last on a measure, and differ clearly from its baseline. ",
    "Click a head, here or in any figure, to see its details.",
  ),
  html("div", { class: "stack" }, data.runs.map(runSummary)),
  highlights.length > 0 && [
    html("h2", { id: "leading" }, "Leading heads on pictures and sound"),
    hint(
      "Each head is the best of its run, which flatters its score. ",
      "The sequences are spread evenly over the run, and were not chosen for their results.",
    ),
    html(
      "div",
      { class: "stack" },
      highlights.map(([run, found]) => leadingHeads(run, found, (head) => linkTo({ page: "leading", run, head }))),
    ),
  ],
  html("h2", { id: "contents" }, "Contents"),
  html(
    "nav",
    { class: "contents" },
    sections.map(([title, panels]) =>
      html("div", {}, html("h4", {}, title), html("ul", {}, panels.map(contentsEntry))),
    ),
  ),
  sections.map(([title, panels]) => [
    html("h2", {}, title),
    html(
      "div",
      { class: "stack" },
      panels.map((panel) => placeholders.get(panel)),
    ),
  ]),
  dialog,
);

// Figures push the page down as they are drawn. Until the user scrolls, keep the section in the address in view.
let userHasMoved = false;
function scrollToAddress() {
  if (!userHasMoved) document.getElementById(readAddress().page)?.scrollIntoView();
}
const sectionInView = () =>
  [...main.querySelectorAll("h2[id], [id^=figure-]")].findLast((element) => element.getBoundingClientRect().top < 60);
history.scrollRestoration = "manual";
for (const eventName of ["wheel", "pointerdown", "keydown"]) addEventListener(eventName, () => (userHasMoved = true));
addEventListener(
  "scroll",
  debounced(() => {
    if (userHasMoved || !main.ariaBusy) updateAddress({ page: sectionInView()?.id });
  }),
);
addEventListener("hashchange", () => {
  if (!dialog.open && !readAddress().head) (document.getElementById(readAddress().page) ?? main).scrollIntoView();
  showCard();
});
dialog.onclose = () => {
  if (dialog.open) return; // the event comes a moment late, and another card has opened since
  fill(dialog);
  updateAddress({ run: null, head: null });
};
dialog.onclick = (event) => {
  if (event.target === dialog) dialog.close(); // a click on the backdrop
};

main.ariaBusy = true;
showCard();
for (const [panel, placeholder] of placeholders) {
  const figure = titledFigure(panel, { head: ({ run, head }) => openCard(run, head) });
  placeholder.replaceWith(figure);
  await figure.querySelector(".chart")?.drawn;
  scrollToAddress();
  await new Promise((resume) => setTimeout(resume)); // let the page paint
}
main.ariaBusy = null;
