// Fetches panels from the server, and shows each with its loading and error states, its notes and its SQL.
import { linkTo, navigate, readAddress } from "components/address.js";
import { errorBox, fill, html, notes, section, sqlDetails } from "components/dom.js";

const token = new URLSearchParams(location.search).get("token");
const CACHE_SIZE = 200;
export const panelCache = new Map(); // app.js clears it when the warehouse changes

export async function request(path, parameters = {}, options = {}) {
  const defined = Object.entries({ ...parameters, token }).filter(([, value]) => value != null);
  const response = await fetch(`${path}?${new URLSearchParams(defined)}`, options).catch((error) => {
    throw options.signal?.aborted
      ? error
      : Error("The explorer has stopped. Start `attnwh ui` again, and open the address that it prints.");
  });
  if (response.ok) return response;
  if (response.status === 500)
    throw Error("The explorer had an internal error. The details are in the terminal that runs `attnwh ui`.");
  throw Error(response.status === 403 ? await response.text() : (await response.json()).error);
}

export function fetchPanel(name, parameters) {
  const key = JSON.stringify([name, parameters]);
  if (!panelCache.has(key)) {
    if (panelCache.size >= CACHE_SIZE) panelCache.delete(panelCache.keys().next().value);
    panelCache.set(
      key,
      request(`/panels/${name}`, parameters).then((response) => response.json()),
    );
    panelCache.get(key).catch(() => panelCache.delete(key));
  }
  return panelCache.get(key);
}

export const loading = (text = "Loading…") => html("p", { class: "loading", role: "status" }, text);
export const sqlWithConsoleLink = (sql) =>
  sqlDetails(
    sql,
    html("a", { href: linkTo({ page: "sql", run: readAddress().run, query: sql }) }, "Open in the console"),
  );

// An element that shows `loadingText` until the promise resolves, and then what `draw` returns for its value.
export function whenLoaded(promise, draw, loadingText) {
  const node = html("div", { "aria-busy": "true" }, loading(loadingText));
  promise
    .then(draw)
    .catch(errorBox)
    .then((content) => {
      fill(node, content);
      node.ariaBusy = null;
    });
  return node;
}

export function panel(id, title, promise, draw, loadingText) {
  const body = whenLoaded(
    promise,
    (answer) => [notes(answer.notes), draw(answer), answer.sql && sqlWithConsoleLink(answer.sql)],
    loadingText,
  );
  return section(id, title, body);
}

export const RANKING_MESSAGE = "Ranking every head on every measure. This is done only once for each run…";

// A drop-down menu whose options are [value, text, group]. Choosing one navigates to `stateFor(value)`.
export function menu(id, label, options, chosen, stateFor) {
  const option = ([value, text]) => html("option", { value, selected: value === chosen }, text ?? value);
  const allOptions = options.some(([value]) => value === chosen) ? options : [[chosen], ...options];
  const groups = Array.from(
    Map.groupBy(allOptions, ([, , group]) => group),
    ([group, members]) => (group ? html("optgroup", { label: group }, members.map(option)) : members.map(option)),
  );
  return html(
    "label",
    {},
    label,
    html("select", { id, onchange: ({ target }) => navigate(stateFor(target.value)) }, groups),
  );
}

// The menu of a run's metrics. It shows the common ones first, and all of them once the slower full list has loaded.
export function metricMenu(state) {
  const holder = html("span");
  const showMetrics = ({ metrics }) => {
    const options = Object.entries(metrics).map(([name, { label, family }]) => [name, label, family]);
    const newMenu = menu("metric", "Metric", options, state.metric, (metric) => ({ ...readAddress(), metric }));
    const oldSelect = holder.querySelector("select");
    if (oldSelect) {
      // Only the options are replaced, so that the menu keeps the focus.
      fill(oldSelect, [...newMenu.querySelector("select").children]);
      oldSelect.value = state.metric;
    } else {
      fill(holder, newMenu);
    }
  };
  showMetrics({ metrics: {} });
  const loadMetrics = (whole) => fetchPanel("listing", { run: state.run, whole }).then(showMetrics);
  loadMetrics(false)
    .then(() => loadMetrics(true))
    .catch(() => {}); // the page's panels show the same error
  return holder;
}
