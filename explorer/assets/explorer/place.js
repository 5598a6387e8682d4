// Keeps the user's place when the run or the tab changes.
import { readAddress } from "components/address.js";

export const TAB_OF = { head: "heads", sequence: "sequences", connection: "figures" };
export const SEARCH_KEYS = ["text", "label", "correct", "field", "value"];
// What each tab goes back to. These mean the same in any run.
const KEPT = {
  heads: ["sort"],
  sequences: SEARCH_KEYS,
  figures: ["name", "forms", "mass", "size"],
};
const places = {};

export const pick = (state, keys) => Object.fromEntries(keys.map((key) => [key, state[key]]));

export function rememberPlace() {
  const state = readAddress();
  const tab = state.page === "sequence" ? "sequences" : state.page;
  places[tab] = state;
}

// The address of a tab as it was left, with the present run, metric and head.
export function toTab(tab) {
  const shared = pick(readAddress(), ["run", "metric", "head"]);
  const last = places[tab] ?? {};
  const isSame = last.page === tab && last.run === shared.run && (tab !== "heads" || last.metric === shared.metric);
  // The console opens on the draft, and does not run its last query again.
  return { ...(isSame && tab !== "sql" ? last : pick(last, KEPT[tab] ?? [])), ...shared, page: tab };
}

// The present page in another run. Only what counts in the old run's own rows is dropped.
export function inAnotherRun(run) {
  const state = readAddress();
  const other = state.other === run ? state.run : state.other;
  return { ...state, run, other, skip: null, source: null };
}
