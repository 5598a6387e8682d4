// Helpers that build DOM elements. Text is only ever added as a text node, so a corpus cannot inject HTML.

export const data = JSON.parse(document.getElementById("data").textContent);
export const main = document.querySelector("main");

// Replace a node's children. They may be nested in arrays, and any that is null, undefined or false is skipped.
export function fill(node, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) fragment.append(child);
  node.replaceChildren(fragment);
  return node;
}

// An attribute whose value is a function, such as `onclick`, is set as an event listener.
function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  return fill(node, children);
}

export const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Text between backticks becomes a <code> element.
export const withCodeSpans = (text) => text.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));
export const hint = (...parts) => html("p", { class: "quiet" }, parts);
export const notes = (texts = []) => texts.map((text) => html("p", { class: "note" }, withCodeSpans(text)));
// `error.quote` is a line of SQL, cut in two at the fault. With `retry`, the box has a button that calls it.
export const errorBox = ({ message, quote }, retry) =>
  html(
    "div",
    { class: "error", role: "alert" },
    notes([message.replace(/^Invalid Input Error: /, "")]),
    quote && html("pre", { dir: "ltr" }, quote[0], html("span", { class: "caret" }), quote[1]),
    retry && html("button", { onclick: retry }, "Try again"),
  );
export const loading = (text = "Loading…") => html("p", { class: "loading", role: "status" }, text);
export const section = (id, title, ...parts) => html("section", { id }, html("h3", {}, title), parts);
export const optionalLink = (href, text) => (href ? html("a", { href }, text) : text);
// `terms` are [term, value].
export const definitionList = (terms) =>
  html(
    "dl",
    {},
    terms.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]),
  );
export const sqlDetails = (sql, ...more) =>
  html("details", { class: "sql" }, html("summary", {}, "SQL"), html("pre", {}, sql), more);

export function commandBox(text) {
  const code = html("code", {}, text);
  const copy = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(text);
  };
  return html("div", { class: "command" }, code, html("button", { onclick: copy }, "Copy"));
}

// The tooltip is looked up once, because it is off the page for a while when the dialog that holds it is emptied.
const tooltip = document.getElementById("tip");
let tooltipFrame; // the animation frame that has been requested to show a tooltip

export function hideTooltip() {
  tooltip.hidden = true;
}

// Call `show` in the next frame, when the browser has finished scrolling, unless another tooltip is shown first.
export function showTooltipAfterScrolling(show) {
  cancelAnimationFrame(tooltipFrame);
  tooltipFrame = requestAnimationFrame(show);
}

// Show lines of text beside an element, and announce them to screen readers. For a wide one, `near` says at which x.
export function showTooltip(anchor, lines, near) {
  cancelAnimationFrame(tooltipFrame);
  tooltip.hidden = false;
  const announcer = document.getElementById("spoken");
  (anchor.closest("dialog") ?? document.body).append(tooltip); // outside an open dialog, it would be covered
  fill(
    tooltip,
    lines.map((line) => html("div", {}, line)),
  );
  announcer.textContent = Array.from(tooltip.children, (line) => line.textContent).join(". ");
  const { top, bottom, ...sides } = anchor.getBoundingClientRect().toJSON();
  const [left, right] = [near ?? sides.left, near ?? sides.right];
  const { offsetWidth, offsetHeight } = tooltip;
  const x = right + offsetWidth + 24 < innerWidth ? right + 6 : left - offsetWidth - 6;
  const y = bottom + offsetHeight + 12 < innerHeight ? bottom + 4 : top - offsetHeight - 4;
  Object.assign(tooltip.style, { left: `${Math.max(x, 0)}px`, top: `${Math.max(y, 0)}px` });
}

// Run `action` only when the calls have stopped for a quarter of a second.
export function debounced(action) {
  let timer;
  return (...args) => {
    clearTimeout(timer);
    timer = setTimeout(action, 250, ...args);
  };
}
