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

// Words in a row with arrows between them. An arc is {from, to, weight, colour, label, tip, below}.
function arcDiagram(forms, arcs) {
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = "14px Helvetica, Arial, sans-serif";
  let width = 4;
  const centres = forms.map((form) => {
    const room = Math.max(ruler.measureText(form).width + 14, 34);
    width += room;
    return width - room / 2;
  });
  const rise = (arc) => Math.min(12 + 2.6 * Math.sqrt(Math.abs(centres[arc.from] - centres[arc.to])), 110);
  const room = (below) => 14 + Math.max(0, ...arcs.filter((arc) => !!arc.below === below).map(rise));
  const line = room(false) + 16;
  const picture = svg("svg", { width: width + 4, height: line + 8 + room(true), "text-anchor": "middle" });
  forms.forEach((form, place) => picture.append(svg("text", { x: centres[place], y: line, "font-size": 14 }, form)));
  for (const arc of arcs) {
    const up = arc.below ? 1 : -1, y = arc.below ? line + 7 : line - 16;
    const end = centres[arc.to], start = centres[arc.from] + (arc.to > arc.from ? 7 : -7);
    const top = y + (up * rise(arc) * 4) / 3, strength = Math.min(Math.abs(arc.weight), 1);
    const curve = `M${start},${y} C${start},${top} ${end},${top} ${end},${y + up * 4}`;
    const group = svg("g", { class: "arc", fill: arc.colour, opacity: arc.below ? 1 : 0.3 + 0.7 * strength },
      svg("title", {}, arc.tip ?? ""),
      svg("path", { d: curve, fill: "none", stroke: arc.colour, "stroke-width": 0.8 + 1.8 * strength }),
      svg("path", { d: `M${end},${y} l-4,${up * 7} h8 z` }));
    picture.append(group);
    if (arc.label) {
      const place = { x: (start + end) / 2, y: y + up * rise(arc) + (arc.below ? 11 : -4) };
      const halo = { stroke: "white", "stroke-width": 3, "paint-order": "stroke" };
      group.append(svg("text", { ...place, ...halo, "font-size": 11 }, arc.label));
    }
  }
  return picture;
}
