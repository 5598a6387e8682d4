// The queries that the user has typed. The server keeps them, so that they outlast the page and the server itself.
import { request } from "explorer/panel.js";

let loaded;
let isSaving = false;
const unsaved = new Set();

// Resolves to the drafts, each {id, text}, with the one that was last changed first. The list is kept up to date.
export function loadDrafts() {
  loaded ??= request("/drafts").then((response) => response.json());
  loaded.catch(() => (loaded = undefined));
  return loaded;
}

// Save a changed draft. Requests go one at a time, so that an older text cannot overtake a newer one.
export async function saveDraft(drafts, draft) {
  if (drafts.includes(draft)) drafts.splice(drafts.indexOf(draft), 1);
  drafts.unshift(draft);
  unsaved.add(draft);
  await saveWaiting();
}

export const hasUnsaved = () => unsaved.size > 0;

// Have the browser ask before it closes or reloads a page whose text has not reached the server.
addEventListener("beforeunload", (event) => {
  if (isSaving || hasUnsaved()) event.preventDefault();
});

export async function saveWaiting() {
  if (isSaving) return;
  isSaving = true;
  try {
    // The loop also visits a draft that is added again while it is being sent.
    for (const draft of unsaved) {
      unsaved.delete(draft);
      await request("/drafts", {}, { method: "POST", body: JSON.stringify(draft) }).catch((error) => {
        unsaved.add(draft);
        throw error;
      });
    }
  } finally {
    isSaving = false;
  }
}
