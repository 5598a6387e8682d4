// `attnwh ui`: draws the page that the address names, and again when the warehouse changes.
import { link, place, remember } from "components/address.js";
import { command, data, debounced, failure, fill, html, main, notes, quiet, section, tip } from "components/dom.js";
import { consolePage } from "explorer/console.js";
import { figuresPage } from "explorer/figures.js";
import { headPage } from "explorer/head.js";
import { headsPage } from "explorer/heads.js";
import { answers, ask, loading, menu, request } from "explorer/panel.js";
import { runsPage } from "explorer/runs.js";
import { sequencePage, sequencesPage } from "explorer/sequences.js";

const TABS = { runs: "Runs", heads: "Heads", sequences: "Sequences", figures: "Figures", sql: "SQL" };
const PAGES = new Map([
  ["runs", runsPage],
  ["heads", headsPage],
  ["head", headPage],
  ["sequences", sequencesPage],
  ["sequence", sequencePage],
  ["figures", figuresPage],
  ["sql", consolePage],
]);
const header = html("header"),
  banner = html("div", { id: "banner" });
document.body.prepend(header, banner);
history.scrollRestoration = "manual";
let drawn = {},
  turn = 0,
  focused; // the id of what had the focus before the page was drawn again

function linkTabs() {
  const { run, metric, head } = place();
  for (const page in TABS)
    document.getElementById(`tab-${page}`)?.setAttribute("href", link({ page, run, metric, head }));
}

function drawHeader({ page, run, metric, head }, runs) {
  const tab = page in TABS ? page : `${page}s`;
  fill(
    header,
    html("a", { class: "brand", href: link({ page: "runs", run }) }, "attnwh"),
    html(
      "nav",
      {},
      Object.entries(TABS).map(([page, title]) =>
        html("a", { id: `tab-${page}`, "aria-current": page === tab && "page" }, title),
      ),
    ),
    html("span", { class: "faint" }, data.warehouse),
    runs.length > 0 &&
      menu(
        "run",
        "Run",
        runs.map(({ run }) => [run]),
        run,
        (run) => ({ page: tab, run, metric, name: place().name }),
      ),
  );
  linkTabs();
  document.title = [page === "head" ? `Head ${head}` : TABS[tab], run, "attnwh"].filter(Boolean).join(" · ");
}

function body(state, found) {
  const run = found.rows.find(({ run }) => run === state.run),
    page = PAGES.get(state.page);
  if (page && (run || state.page === "sql")) return page({ metric: run?.metric, ...state }, run, found);
  if (found.rows.length) {
    const lacking = page ? `There is no run ${state.run}.` : "There is no such page.";
    return section("lost", lacking, html("a", { href: "#runs" }, "See the warehouse's runs"));
  }
  return section(
    "empty",
    "This warehouse has no runs yet",
    notes(found.notes),
    quiet(
      "Make one in a terminal, and it will appear here. This runs BERT over a small corpus that comes with attnwh:",
    ),
    command(`attnwh ingest --model bert${data.db}`),
  );
}

async function draw() {
  const mine = ++turn,
    top = history.state?.top;
  focused = document.activeElement.id;
  main.ariaBusy = true;
  if (!drawn.page) fill(main, loading());
  const found = await ask("runs").catch((error) => ({ error, rows: [] }));
  if (mine !== turn) return;
  const head = place().head?.replace(
    /^L(\d+)\.?H(\d+)$/i,
    (_, layer, head) => `${Number(layer) + 1}-${Number(head) + 1}`,
  );
  remember({ page: place().page || "runs", run: place().run ?? found.rows[0]?.run, head });
  const state = place(),
    stays = ["page", "run", "head", "seq", "skip"].every((key) => state[key] === drawn[key]);
  main.style.minHeight = stays || top ? `${Math.max(main.offsetHeight * stays, (top ?? 0) + innerHeight)}px` : ""; // while panels load
  tip();
  dispatchEvent(new Event("leave"));
  drawHeader((drawn = state), found.rows);
  fill(main, found.error ? failure(found.error) : body(state, found)).ariaBusy = null;
  if (top != null || !stays) scrollTo(0, top ?? 0);
}

async function watch(known) {
  let state = known;
  try {
    state = await (await request("/state")).json();
    fill(banner);
    if (known && state !== known) {
      answers.clear();
      if (place().page !== "sql") draw();
      else {
        if (main.querySelector("#result :is(table, .chart)"))
          fill(document.getElementById("status"), notes(["The warehouse has changed since this answer."]));
        drawHeader(place(), (await ask("runs")).rows);
      }
    }
  } catch (error) {
    fill(banner, failure(error));
  }
  setTimeout(watch, 1500, state);
}

const refocus = () =>
  document.activeElement === document.body && document.getElementById(focused)?.focus({ preventScroll: true });
new MutationObserver(refocus).observe(main, { childList: true, subtree: true });
addEventListener("pointerdown", () => (focused = null));
addEventListener("remember", linkTabs);
addEventListener("hashchange", draw);
addEventListener(
  "scroll",
  debounced(() => history.replaceState({ top: scrollY }, "")),
);
await watch();
draw();
