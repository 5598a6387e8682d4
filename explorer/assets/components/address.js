// A page's state is its address: #page?name=value.

export function place() {
  const [, page, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { ...Object.fromEntries(new URLSearchParams(query)), page };
}

export function link({ page, ...state }) {
  const query = String(new URLSearchParams(Object.entries(state).filter(([, value]) => value != null)));
  return `#${page ?? ""}${query && "?"}${query}`;
}

// Go somewhere, which draws the page again.
export const go = (state) => (location.hash = link(state));

// Note a change that is already drawn. Back undoes it only if it is a `step`.
export function remember(changes, { step = false } = {}) {
  const address = Object.assign(new URL(location.href), { hash: link({ ...place(), ...changes }) });
  history[step && address.href !== location.href ? "pushState" : "replaceState"](history.state, "", address);
  dispatchEvent(new Event("remember"));
}
