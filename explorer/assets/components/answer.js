// What is shown of a sequence beside its attention: the model's answer, and the fields of its `meta`.
import { directionOf } from "components/direction.js";
import { html } from "components/dom.js";
import { formatValue } from "components/numbers.js";

// A user's text in its own direction, with every occurrence of `wanted` marked.
export function marked(text, wanted) {
  const pattern = wanted && new RegExp(`(${wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")})`, "iu");
  const pieces = pattern ? text.split(pattern).map((piece, n) => (n % 2 ? html("mark", {}, piece) : piece)) : text;
  return html("bdi", { dir: directionOf(text) }, pieces);
}

export function verdict(correct) {
  const [name, sign] = correct ? ["right", "✓"] : ["wrong", "✗"];
  return correct != null && html("span", { class: `chip ${name}` }, `${sign} ${name}`);
}

// `fields` are [name, value].
export const fieldList = (fields, wanted) =>
  fields.map(([name, value]) => [
    html("span", { class: "field" }, html("bdi", { class: "faint" }, name), " ", marked(value, wanted)),
    " ",
  ]);

// An answer's text. An empty one is named, since it would look like none at all.
export const answerText = (text, wanted) =>
  text === "" ? html("span", { class: "faint" }, "nothing") : text != null && marked(text, wanted);

export function answerList({ generated, predicted, probability, score, expected, correct }) {
  const facts = [
    ["Generated", generated?.trim() !== predicted && answerText(generated)],
    [
      "Predicted",
      predicted != null && [
        answerText(predicted),
        probability != null && html("span", { class: "faint" }, ` with probability ${formatValue(probability)}`),
      ],
    ],
    ["Score", score != null && formatValue(score)],
    ["Expected", answerText(expected)],
    ["Answer", verdict(correct)],
  ].filter(([, value]) => value);
  return (
    facts.length > 0 &&
    html(
      "dl",
      { id: "answer" },
      facts.map(([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value))),
    )
  );
}
