// A page keeps its state in its address, as #page?name=value, so that reload, Back and copied links all work.

export function readAddress() {
  const [, page, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { ...Object.fromEntries(new URLSearchParams(query)), page };
}

export function linkTo({ page, ...state }) {
  const query = String(new URLSearchParams(Object.entries(state).filter(([, value]) => value != null)));
  return `#${page ?? ""}${query && "?"}${query}`;
}

// Change the address, which makes the page redraw.
export const navigate = (state) => (location.hash = linkTo(state));

// Record in the address a change that has already been drawn. With `addToHistory`, the Back button undoes it.
export function updateAddress(changes, { addToHistory = false } = {}) {
  const address = Object.assign(new URL(location.href), { hash: linkTo({ ...readAddress(), ...changes }) });
  if (addToHistory && address.href !== location.href) history.pushState(history.state, "", address);
  else history.replaceState(history.state, "", address);
  dispatchEvent(new Event("addressupdate"));
}
