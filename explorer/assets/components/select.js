// A drop-down menu that acts on a choice only when the user has finished making it.
import { html } from "components/dom.js";

const TYPING_PAUSE = 1000; // milliseconds, after which a browser takes the next letter for the start of a new word

// `options` are [value, text, group]. A `chosen` value that is not among them is added.
export function optionElements(options, chosen) {
  const option = ([value, text]) => html("option", { value, selected: value === chosen }, text ?? value);
  const allOptions = options.some(([value]) => value === chosen) ? options : [[chosen], ...options];
  return Array.from(
    Map.groupBy(allOptions, ([, , group]) => group),
    ([group, members]) => (group ? html("optgroup", { label: group }, members.map(option)) : members.map(option)),
  );
}

// A closed menu changes at every letter that is typed. Acting on each would redraw it, and cut the word short.
export function select(attributes, options, chosen, choose) {
  const node = html("select", attributes, optionElements(options, chosen));
  let timer;
  let isChanged = false;

  function finish() {
    clearTimeout(timer);
    timer = undefined;
    node.ariaBusy = null;
    if (!isChanged || !node.isConnected) return;
    isChanged = false;
    choose(node.value);
  }

  node.onkeydown = (event) => {
    if (event.key === "Shift") return;
    const isLetter = [...event.key].length === 1 && !event.ctrlKey && !event.metaKey;
    if (event.key === "Enter" && isChanged) event.preventDefault();
    if (!isLetter) return finish();
    clearTimeout(timer);
    timer = setTimeout(finish, TYPING_PAUSE);
    node.ariaBusy = true;
  };
  node.onchange = () => {
    isChanged = true;
    if (!timer) finish();
  };
  node.onblur = finish;
  return node;
}
