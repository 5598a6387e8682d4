// The entry point of `attnwh ui`. It draws the page that the address names, and redraws it when the warehouse changes.
import { linkTo, readAddress, updateAddress } from "components/address.js";
import {
  commandBox,
  data,
  debounced,
  errorBox,
  fill,
  hideTooltip,
  hint,
  html,
  main,
  notes,
  section,
} from "components/dom.js";
import { consolePage } from "explorer/console.js";
import { figuresPage } from "explorer/figures.js";
import { headPage } from "explorer/head.js";
import { headsPage } from "explorer/heads.js";
import { fetchPanel, loading, menu, panelCache, request } from "explorer/panel.js";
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
const header = html("header");
const banner = html("div", { id: "banner" });
document.body.prepend(header, banner);
history.scrollRestoration = "manual";
let drawnState = {};
let drawCount = 0;
let focusedId; // the id of the element that had the focus before the last redraw

function updateTabLinks() {
  const { run, metric, head } = readAddress();
  for (const page in TABS)
    document.getElementById(`tab-${page}`)?.setAttribute("href", linkTo({ page, run, metric, head }));
}

function drawHeader({ page, run, metric, head }, runs) {
  const tab = page in TABS ? page : `${page}s`;
  fill(
    header,
    html("a", { class: "brand", href: linkTo({ page: "runs", run }) }, "attnwh"),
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
        (run) => ({ page: tab, run, metric, name: readAddress().name }),
      ),
  );
  updateTabLinks();
  document.title = [page === "head" ? `Head ${head}` : TABS[tab], run, "attnwh"].filter(Boolean).join(" · ");
}

function pageBody(state, runList) {
  const run = runList.rows.find(({ run }) => run === state.run);
  const page = PAGES.get(state.page);
  if (page && (run || state.page === "sql")) return page({ metric: run?.metric, ...state }, run, runList);
  if (runList.rows.length) {
    const problem = page ? `There is no run ${state.run}.` : "There is no such page.";
    return section("lost", problem, html("a", { href: "#runs" }, "See the warehouse's runs"));
  }
  return section(
    "empty",
    "This warehouse has no runs yet",
    notes(runList.notes),
    hint(
      "Ingest a run in a terminal, and it will appear here. ",
      "This command runs BERT over a small corpus that comes with attnwh:",
    ),
    commandBox(`attnwh ingest --model bert${data.db}`),
  );
}

async function draw() {
  const thisDraw = ++drawCount;
  const top = history.state?.top;
  focusedId = document.activeElement.id;
  main.ariaBusy = true;
  if (!drawnState.page) fill(main, loading());
  const runList = await fetchPanel("runs").catch((error) => ({ error, rows: [] }));
  if (thisDraw !== drawCount) return; // the address changed again while this was waiting
  // A head may be written as L7H9, which counts from 0.
  const head = readAddress().head?.replace(
    /^L(\d+)\.?H(\d+)$/i,
    (_, layer, head) => `${Number(layer) + 1}-${Number(head) + 1}`,
  );
  updateAddress({ page: readAddress().page || "runs", run: readAddress().run ?? runList.rows[0]?.run, head });
  const state = readAddress();
  const isSameView = ["page", "run", "head", "seq", "skip"].every((key) => state[key] === drawnState[key]);
  // Keep the page tall while its panels load, so that the scroll position is not lost.
  const height = Math.max(isSameView ? main.offsetHeight : 0, (top ?? 0) + innerHeight);
  main.style.minHeight = isSameView || top ? `${height}px` : "";
  hideTooltip();
  dispatchEvent(new Event("leave"));
  drawnState = state;
  drawHeader(state, runList.rows);
  fill(main, runList.error ? errorBox(runList.error) : pageBody(state, runList));
  main.ariaBusy = null;
  if (top != null || !isSameView) scrollTo(0, top ?? 0);
}

// Ask the server regularly whether the warehouse has changed. If it has, clear the cache and redraw the page, unless
// that is the console, where a redraw would run the user's query again.
async function pollWarehouse(lastState) {
  let state = lastState;
  try {
    state = await (await request("/state")).json();
    fill(banner);
    if (lastState && state !== lastState) {
      panelCache.clear();
      if (readAddress().page !== "sql") draw();
      else {
        if (main.querySelector("#result :is(table, .chart)"))
          fill(document.getElementById("status"), notes(["The warehouse has changed since this query ran."]));
        drawHeader(readAddress(), (await fetchPanel("runs")).rows);
      }
    }
  } catch (error) {
    fill(banner, errorBox(error));
  }
  setTimeout(pollWarehouse, 1500, state);
}

// A redraw replaces the focused element, so give the focus to its replacement as soon as that appears.
function restoreFocus() {
  if (document.activeElement === document.body) document.getElementById(focusedId)?.focus({ preventScroll: true });
}
new MutationObserver(restoreFocus).observe(main, { childList: true, subtree: true });
addEventListener("pointerdown", () => (focusedId = null));
addEventListener("addressupdate", updateTabLinks);
addEventListener("hashchange", draw);
addEventListener(
  "scroll",
  debounced(() => history.replaceState({ top: scrollY }, "")),
);
await pollWarehouse();
draw();
