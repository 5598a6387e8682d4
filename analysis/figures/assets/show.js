// One sequence: a head picker, a heat map, and arcs against the parse.
"use strict";

const { words, heads } = data, size = words.length;
const weights = new Float32Array(Uint8Array.from(atob(data.weights), (c) => c.charCodeAt(0)).buffer); // [head, src, dst]
const rowOf = (head, src) => weights.subarray((head * size + src) * size, (head * size + src + 1) * size);
const map = document.getElementById("map");
const CELL = Math.max(2, Math.min(24, Math.floor(1100 / size))), MARGIN = CELL >= 8 ? 90 : 0;
let current = 0;

function colour(weight) {
  if (Number.isNaN(weight)) return [228, 228, 228];
  const depth = Math.sqrt(Math.min(Math.abs(weight), 1)); // small weights would all look white
  return (weight < 0 ? [213, 94, 0] : [8, 69, 148]).map((channel) => Math.round(255 + (channel - 255) * depth));
}

function pixels(head) {
  const canvas = html("canvas", { width: size, height: size }), image = new ImageData(size, size);
  for (let cell = 0; cell < size * size; cell++) image.data.set([...colour(weights[head * size * size + cell]), 255], 4 * cell);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function drawMap() {
  const side = MARGIN + CELL * size, sharpness = MARGIN ? 2 : 1, pen = map.getContext("2d");
  map.width = map.height = side * sharpness;
  map.style.width = `${side}px`;
  pen.scale(sharpness, sharpness);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(pixels(current), MARGIN, MARGIN, CELL * size, CELL * size);
  if (!MARGIN) return;
  pen.font = `${Math.min(CELL, 12)}px Helvetica, Arial, sans-serif`;
  pen.textBaseline = "middle";
  const label = (x) => words.forEach(({ form }, n) => pen.fillText(form, x, MARGIN + (n + 0.5) * CELL, MARGIN - 6));
  pen.textAlign = "right";
  label(MARGIN - 4);
  pen.rotate(-Math.PI / 2);
  pen.textAlign = "left";
  label(4 - MARGIN);
}

function drawArcs() {
  const arcs = words.flatMap(({ parent }, from) => {
    const row = rowOf(current, from);
    const to = row.reduce((best, weight, dst) => (weight > (row[best] ?? -Infinity) ? dst : best), -1);
    const found = [];
    if (to >= 0) {
      const right = to === parent, tip = row[to].toFixed(2);
      found.push({ from, to, weight: row[to], colour: right ? ORANGE : BLUE, label: right && tip, tip });
    }
    if (parent !== null) found.push({ from, to: parent, weight: 0, colour: GREY, below: true });
    return found;
  });
  const forms = words.map((word) => word.form), relations = words.map((word) => word.deprel ?? "");
  document.getElementById("arcs").replaceChildren(arcDiagram(forms, arcs, relations));
}

function choose(head) {
  current = head;
  document.getElementById("name").textContent = heads[head];
  document.querySelectorAll("#heads button").forEach((button, n) => button.setAttribute("aria-pressed", n === head));
  document.getElementById("cell").textContent = "";
  drawMap();
  drawArcs();
}

const layers = new Map();
heads.forEach((name, head) => {
  const layer = name.split("-")[0], button = html("button", { title: name, "aria-label": name }, pixels(head));
  if (!layers.has(layer)) layers.set(layer, html("div", {}, html("span", { class: "quiet" }, layer)));
  button.onclick = () => choose(head);
  layers.get(layer).append(button);
});
document.getElementById("heads").append(...layers.values());

const stops = Array.from({ length: 21 }, (_, step) => `rgb(${colour(step / 20)})`);
document.getElementById("ramp").style.background = `linear-gradient(to right, ${stops})`;
if (weights.some((weight) => weight < 0)) document.getElementById("cell").before("(orange is negative)");

map.onmousemove = ({ offsetX, offsetY }) => {
  const [src, dst] = [offsetY, offsetX].map((offset) => Math.floor((offset - MARGIN) / CELL));
  if (!words[src] || !words[dst]) return;
  const weight = rowOf(current, src)[dst], shown = Number.isNaN(weight) ? "none" : weight.toFixed(3);
  document.getElementById("cell").textContent = `${words[src].form} → ${words[dst].form}: ${shown}`;
};
choose(heads.indexOf(data.head));
