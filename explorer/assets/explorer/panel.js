// Asking the server, and the frame around each answer: its loading and error states, its notes and its query.
import { go, link, place } from "components/address.js";
import { failure, fill, html, notes, query, section } from "components/dom.js";

const token = new URLSearchParams(location.search).get("token"),
  KEPT = 200;
export const answers = new Map(); // by address, until the warehouse changes

export async function request(path, given = {}, options = {}) {
  const known = Object.entries({ ...given, token }).filter(([, value]) => value != null);
  const response = await fetch(`${path}?${new URLSearchParams(known)}`, options).catch((error) => {
    throw options.signal?.aborted
      ? error
      : Error("The explorer has stopped. Start `attnwh ui` again, and open the address that it prints.");
  });
  if (response.ok) return response;
  if (response.status === 500)
    throw Error("The explorer met a fault of its own. The terminal that runs `attnwh ui` has the details.");
  throw Error(response.status === 403 ? await response.text() : (await response.json()).error);
}

export function ask(name, given) {
  const key = JSON.stringify([name, given]);
  if (!answers.has(key)) {
    if (answers.size >= KEPT) answers.delete(answers.keys().next().value);
    answers.set(
      key,
      request(`/panels/${name}`, given).then((response) => response.json()),
    );
    answers.get(key).catch(() => answers.delete(key));
  }
  return answers.get(key);
}

export const loading = (text = "Loading…") => html("p", { class: "loading", role: "status" }, text);
export const shownQuery = (sql) =>
  query(sql, html("a", { href: link({ page: "sql", run: place().run, query: sql }) }, "Open in the console"));

// What `draw` makes of an answer, once that is here.
export function awaited(asked, draw, waiting) {
  const node = html("div", { "aria-busy": "true" }, loading(waiting));
  asked
    .then(draw)
    .catch(failure)
    .then((drawn) => (fill(node, drawn).ariaBusy = null));
  return node;
}

export function panel(id, title, asked, draw, waiting) {
  const body = awaited(
    asked,
    (found) => [notes(found.notes), draw(found), found.sql && shownQuery(found.sql)],
    waiting,
  );
  return section(id, title, body);
}

export const RANKING = "Ranking every head on every measure. This is done once for a run…";

// A menu of [value, text, group]. A choice goes to the address that `to(value)` gives.
export function menu(id, label, options, chosen, to) {
  const option = ([value, text]) => html("option", { value, selected: value === chosen }, text ?? value);
  const known = options.some(([value]) => value === chosen) ? options : [[chosen], ...options];
  const groups = Array.from(
    Map.groupBy(known, ([, , group]) => group),
    ([group, own]) => (group ? html("optgroup", { label: group }, own.map(option)) : own.map(option)),
  );
  return html("label", {}, label, html("select", { id, onchange: ({ target }) => go(to(target.value)) }, groups));
}

// The run's metrics: the first few at once, and all of them when they are known.
export function metricMenu(state) {
  const holder = html("span");
  const offer = ({ metrics }) => {
    const options = Object.entries(metrics).map(([name, { label, family }]) => [name, label, family]);
    const made = menu("metric", "Metric", options, state.metric, (metric) => ({ ...place(), metric })),
      old = holder.querySelector("select");
    old ? (fill(old, [...made.querySelector("select").children]).value = state.metric) : fill(holder, made);
  };
  offer({ metrics: {} });
  const list = (whole) => ask("listing", { run: state.run, whole }).then(offer);
  list(false)
    .then(() => list(true))
    .catch(() => {}); // the page's panels say what is wrong
  return holder;
}
