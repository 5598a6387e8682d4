// The console's editor. Whatever the user types becomes a draft, which no other query overwrites.
import { readAddress, updateAddress } from "components/address.js";
import { errorBox, fill, html } from "components/dom.js";
import { hasUnsaved, saveDraft, saveWaiting } from "console/drafts.js";

const EXAMPLE_QUERY = "SELECT run, layer, head, entropy\nFROM head_stats";
// Only a draft that this window began is changed in place, since another window may still be changing its own.
const isOwn = ({ id }) => sessionStorage.getItem(id) != null;

// The editor opens on the draft that the address names, or else on its query, or else on the latest draft.
// Returns {node, area, show, retrySaving}. `show(text)` replaces the text.
export function editor(drafts, problem) {
  const address = readAddress();
  const text = drafts.find(({ id }) => id === address.draft)?.text ?? address.query ?? drafts[0]?.text;
  const area = html("textarea", { id: "query", rows: 8, spellcheck: "false", "aria-label": "Query" });
  const [list, saving] = [html("div", { id: "drafts" }), html("div", {}, problem && errorBox(problem))];
  let current;

  function show(text) {
    area.value = text;
    current = drafts.find((draft) => isOwn(draft) && draft.text === text);
    listOthers();
  }

  function listOthers() {
    const byText = new Map(drafts.toReversed().map((draft) => [draft.text, draft]));
    const others = drafts.filter((draft) => byText.get(draft.text) === draft && draft.text.trim());
    const button = ({ id, text }) => {
      const onclick = () => {
        show(text);
        updateAddress({ draft: id });
        area.focus();
      };
      return html("button", { onclick, title: text }, text);
    };
    const [latest, ...earlier] = others.filter((draft) => draft.text !== area.value);
    fill(
      list,
      latest && html("label", {}, "Your draft", button(latest)),
      earlier.length > 0 && html("details", {}, html("summary", {}, "Earlier drafts"), earlier.map(button)),
    );
  }

  const reportOn = (promise) =>
    promise.then(
      () => fill(saving),
      ({ message }) => fill(saving, errorBox(Error(`This text is not saved, so copy it first. ${message}`))),
    );

  area.oninput = () => {
    const isNew = !current;
    current ??= { id: crypto.randomUUID() };
    current.text = area.value;
    sessionStorage.setItem(current.id, "own");
    reportOn(saveDraft(drafts, current));
    if (readAddress().draft !== current.id) updateAddress({ draft: current.id });
    if (isNew) listOthers();
  };
  show(text ?? EXAMPLE_QUERY);
  return { node: [list, area, saving], area, show, retrySaving: () => hasUnsaved() && reportOn(saveWaiting()) };
}
