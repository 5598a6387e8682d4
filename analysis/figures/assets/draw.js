// What the pages share. Text only ever enters the document as a text node.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const BLUE = "#0072b2", ORANGE = "#d55e00", GREY = "#666666";

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Words side by side: each one's centre, and the width of them all.
function setInRow(forms, tags = []) {
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = "14px Helvetica, Arial, sans-serif";
  let width = 4;
  const centres = forms.map((form, place) => {
    const room = Math.max(ruler.measureText(form).width + 14, 0.8 * ruler.measureText(tags[place] ?? "").width + 8, 34);
    width += room;
    return width - room / 2;
  });
  return { centres, width };
}

// Two rows of words with lines between them. A line is {above, below, weight, colour, tip}.
function linkDiagram(above, below, lines) {
  const rows = [above, below].map((forms) => setInRow(forms)), width = Math.max(...rows.map((row) => row.width));
  const [top, bottom] = rows.map((row) => row.centres.map((x) => (x * width) / row.width));
  const words = (forms, centres, y) => forms.map((form, place) => svg("text", { x: centres[place], y, "font-size": 14 }, form));
  const drawn = lines.map(({ above, below, weight, colour, tip }) => {
    const ends = { x1: top[above], y1: 22, x2: bottom[below], y2: 122 }, strength = Math.min(Math.abs(weight), 1);
    const look = { stroke: colour, "stroke-width": 0.8 + 2.4 * strength, opacity: 0.2 + 0.8 * strength };
    return svg("line", { class: "arc", ...ends, ...look }, svg("title", {}, tip));
  });
  return svg("svg", { width: width + 4, height: 146, "text-anchor": "middle" }, ...words(above, top, 16), ...words(below, bottom, 138), ...drawn);
}

// Words in a row with arrows between them. An arc is {from, to, weight, colour, label, tip, below}.
// A word's tag goes under it.
function arcDiagram(forms, arcs, tags = []) {
  const { centres, width } = setInRow(forms, tags);
  const rise = (arc) => Math.min(12 + 2.6 * Math.sqrt(Math.abs(centres[arc.from] - centres[arc.to])), 110);
  const room = (below) => 14 + Math.max(0, ...arcs.filter((arc) => !!arc.below === below).map(rise));
  const line = room(false) + 16, under = line + (tags.length ? 20 : 0);
  const picture = svg("svg", { width: width + 4, height: under + room(true), "text-anchor": "middle" });
  forms.forEach((form, place) => picture.append(svg("text", { x: centres[place], y: line, "font-size": 14 }, form)));
  tags.forEach((tag, place) => picture.append(svg("text", { x: centres[place], y: line + 14, "font-size": 11, fill: GREY }, tag)));
  for (const arc of [...arcs].sort((a, b) => !!a.label - !!b.label)) {
    const up = arc.below ? 1 : -1, y = arc.below ? under : line - 16;
    const end = centres[arc.to], start = centres[arc.from] + (arc.to > arc.from ? 7 : -7);
    const top = y + (up * rise(arc) * 4) / 3, strength = Math.min(Math.abs(arc.weight), 1);
    const curve = `M${start},${y} C${start},${top} ${end},${top} ${end},${y + up * 4}`;
    const group = svg("g", { class: "arc", fill: arc.colour, opacity: arc.below || arc.label ? 1 : 0.25 + 0.45 * strength },
      svg("title", {}, arc.tip ?? ""),
      svg("path", { d: curve, fill: "none", stroke: arc.colour, "stroke-width": 0.8 + 1.8 * strength }),
      svg("path", { d: `M${end},${y} l-4,${up * 7} h8 z` }));
    picture.append(group);
    if (arc.label) {
      const place = { x: (start + end) / 2, y: y - rise(arc) - 4 };
      const halo = { stroke: "white", "stroke-width": 3, "paint-order": "stroke" };
      group.append(svg("text", { ...place, ...halo, "font-size": 11 }, arc.label));
    }
  }
  return picture;
}
