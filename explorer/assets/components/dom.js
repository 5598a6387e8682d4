// What every page is made of. Text only ever enters the document as a text node.

export const data = JSON.parse(document.getElementById("data").textContent);
export const main = document.querySelector("main");

// Children may be nested in arrays, and those that are null, undefined or false are left out.
export function fill(node, ...children) {
  const all = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) all.append(child);
  node.replaceChildren(all);
  return node;
}

// An attribute that is a function is a listener.
function made(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  return fill(node, children);
}

export const html = (tag, attributes = {}, ...children) => made(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  made(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const prose = (text) => text.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));
export const quiet = (...parts) => html("p", { class: "quiet" }, parts);
export const notes = (texts = []) => texts.map((text) => html("p", { class: "note" }, prose(text)));
export const failure = (error) =>
  html("div", { class: "error", role: "alert" }, notes([error.message.replace(/^Invalid Input Error: /, "")]));
export const section = (id, title, ...parts) => html("section", { id }, html("h3", {}, title), parts);
export const query = (sql, ...more) =>
  html("details", { class: "sql" }, html("summary", {}, "SQL"), html("pre", {}, sql), more);

export function command(text) {
  const code = html("code", {}, text);
  const copy = () => (getSelection().selectAllChildren(code), navigator.clipboard?.writeText(text));
  return html("div", { class: "command" }, code, html("button", { onclick: copy }, "Copy"));
}

// Show some lines beside an element and say them to a screen reader or, given nothing, hide them.
export function tip(beside, lines) {
  const shown = document.getElementById("tip");
  shown.hidden = !beside;
  if (!beside) return;
  const spoken = document.getElementById("spoken");
  (beside.closest("dialog") ?? document.body).append(shown); // an open dialog covers all else
  fill(
    shown,
    lines.map((line) => html("div", {}, line)),
  );
  spoken.textContent = lines.join(". ");
  const { left, right, top, bottom } = beside.getBoundingClientRect(),
    { offsetWidth, offsetHeight } = shown;
  const x = right + offsetWidth + 24 < innerWidth ? right + 6 : left - offsetWidth - 6;
  const y = bottom + offsetHeight + 12 < innerHeight ? bottom + 4 : top - offsetHeight - 4;
  Object.assign(shown.style, { left: `${Math.max(x, 0)}px`, top: `${Math.max(y, 0)}px` });
}

const bytes = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
export const floats = (text) => new Float32Array(bytes(text).buffer);
export const unpacked = (text) =>
  new Response(new Blob([bytes(text)]).stream().pipeThrough(new DecompressionStream("gzip"))).json();

export function debounced(action) {
  let timer;
  return (...given) => (clearTimeout(timer), (timer = setTimeout(action, 250, ...given)));
}
