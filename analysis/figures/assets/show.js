// One sequence: a head picker, a heat map, and arcs against the parse or lines from target to source.
"use strict";

const { words, heads, first, links } = data; // `first` is 0, but in a cross run the target's first position
const rows = words.slice(first), columns = first ? words.slice(0, first) : words, cells = rows.length * columns.length;
const forms = (words) => words.map((word) => word.form);
const weights = new Float32Array(Uint8Array.from(atob(data.weights), (c) => c.charCodeAt(0)).buffer); // [head, src, dst]
const rowOf = (head, src) => weights.subarray(head * cells + src * columns.length).subarray(0, columns.length);
const map = document.getElementById("map");
const CELL = Math.max(2, Math.min(24, Math.floor(1100 / Math.max(rows.length, columns.length)))), MARGIN = CELL >= 8 ? 90 : 0;
let current = 0;

function colour(weight) {
  if (Number.isNaN(weight)) return [228, 228, 228];
  const depth = Math.sqrt(Math.min(Math.abs(weight), 1)); // small weights would all look white
  return (weight < 0 ? [213, 94, 0] : [8, 69, 148]).map((channel) => Math.round(255 + (channel - 255) * depth));
}

function pixels(head) {
  const canvas = html("canvas", { width: columns.length, height: rows.length }), image = new ImageData(canvas.width, canvas.height);
  for (let cell = 0; cell < cells; cell++) image.data.set([...colour(weights[head * cells + cell]), 255], 4 * cell);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function drawMap() {
  const width = CELL * columns.length, height = CELL * rows.length, sharpness = MARGIN ? 2 : 1, pen = map.getContext("2d");
  [map.width, map.height] = [(MARGIN + width) * sharpness, (MARGIN + height) * sharpness];
  map.style.width = `${MARGIN + width}px`;
  pen.scale(sharpness, sharpness);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(pixels(current), MARGIN, MARGIN, width, height);
  if (!MARGIN) return;
  pen.strokeStyle = pen.fillStyle = ORANGE;
  for (const { src, dst, sure } of links) {
    const x = MARGIN + dst * CELL, y = MARGIN + (src - first) * CELL;
    sure ? pen.strokeRect(x + 0.5, y + 0.5, CELL - 1, CELL - 1) : pen.fillRect(x + CELL / 2 - 1.5, y + CELL / 2 - 1.5, 3, 3);
  }
  pen.fillStyle = "black";
  pen.font = `${Math.min(CELL, 12)}px Helvetica, Arial, sans-serif`;
  pen.textBaseline = "middle";
  const label = (words, x) => words.forEach(({ form }, n) => pen.fillText(form, x, MARGIN + (n + 0.5) * CELL, MARGIN - 6));
  pen.textAlign = "right";
  label(rows, MARGIN - 4);
  pen.rotate(-Math.PI / 2);
  pen.textAlign = "left";
  label(columns, 4 - MARGIN);
}

function lineDiagram() {
  const right = new Set(links.map(({ src, dst }) => `${src - first} ${dst}`));
  const lines = rows.flatMap((_, below) => Array.from(rowOf(current, below), (weight, above) =>
    ({ above, below, weight, colour: right.has(`${below} ${above}`) ? ORANGE : BLUE, tip: weight.toFixed(2) })));
  return linkDiagram(forms(columns), forms(rows), lines.filter((line) => Math.abs(line.weight) >= 0.1));
}

function parseDiagram() {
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
  return arcDiagram(forms(words), arcs, words.map((word) => word.deprel ?? ""));
}

function choose(head) {
  current = head;
  document.getElementById("name").textContent = heads[head];
  document.querySelectorAll("#heads button").forEach((button, n) => button.setAttribute("aria-pressed", n === head));
  document.getElementById("cell").textContent = "";
  drawMap();
  document.getElementById("arcs").replaceChildren(first ? lineDiagram() : parseDiagram());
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
  if (!rows[src] || !columns[dst]) return;
  const weight = rowOf(current, src)[dst], shown = Number.isNaN(weight) ? "none" : weight.toFixed(3);
  document.getElementById("cell").textContent = `${rows[src].form} → ${columns[dst].form}: ${shown}`;
};
choose(heads.indexOf(data.head));
