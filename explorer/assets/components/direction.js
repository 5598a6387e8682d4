// Text in scripts that run from right to left, alone or mixed with others.
import { html } from "components/dom.js";

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

// The direction of a word's first letter, or undefined if it has none.
function directionOfWord(word) {
  const [letter] = word.match(/\p{L}/u) ?? [];
  return letter && (RIGHT_TO_LEFT.test(letter) ? "rtl" : "ltr");
}

// The direction of most of a text's words, or else of its first. A browser would go by the first alone, and so would
// misread an Arabic sentence that starts with a Latin name.
export function directionOf(text) {
  const directions = text.split(/\s+/).map(directionOfWord).filter(Boolean);
  const surplus = 2 * directions.filter((direction) => direction === "rtl").length - directions.length;
  return surplus === 0 ? (directions[0] ?? "ltr") : surplus > 0 ? "rtl" : "ltr";
}

const isText = (word) => !word.special && !word.gap;
export const directionOfWords = (words) =>
  directionOf(words.flatMap((word) => (isText(word) ? [word.form] : [])).join(" "));

// A user's text inside one of our sentences, whose order it must not change.
export const isolated = (text) => html("bdi", {}, text);

// Words in the order in which they stand from left to right. This is Unicode's bidirectional algorithm, for whole
// words and without its control characters.
export function inVisualOrder(words) {
  const base = directionOfWords(words);
  const own = words.map((word) => (isText(word) ? directionOfWord(word.form) : base));
  const runs = [];
  let before = base;
  words.forEach((word, n) => {
    const after = own[n] ?? own.slice(n).find(Boolean) ?? base;
    // A number goes with the word before it, and punctuation with the words around it if those agree.
    const direction = own[n] ?? (/\p{N}/u.test(word.form) || before === after ? before : base);
    if (direction === runs.at(-1)?.direction) runs.at(-1).words.push(word);
    else runs.push({ direction, words: [word] });
    before = own[n] ?? before;
  });
  if (base === "rtl") runs.reverse();
  return runs.flatMap((run) => (run.direction === "rtl" ? run.words.toReversed() : run.words));
}
