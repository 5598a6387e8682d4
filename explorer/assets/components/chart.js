// Draws a Vega-Lite chart, alone or as a figure with a title and caption.
// The mouse and the keyboard both move one highlighted mark, which is what the tooltip describes and a click opens.
import { hideTooltip, hint, html, notes, showTooltip, sqlDetails } from "components/dom.js";

const HOVER_DISTANCE = 12; // the pointer highlights a dot from this many pixels away

const isHead = (row) => row?.name && row.head !== null; // an MLP has a name too

// `open(run, head)` is called when the user clicks a head. The returned element has a promise, `drawn`, which resolves
// when the chart has been rendered.
export function chart(spec, open) {
  const canvas = html("div");
  const ring = html("div", { class: "ring", hidden: true });
  const label = "Chart. Use the arrow keys to read its values.";
  const node = html("div", { class: "chart", tabindex: 0, role: "application", "aria-label": label }, canvas, ring);
  let marks = [];
  let current;

  function highlight(mark) {
    current = mark;
    ring.hidden = !mark;
    node.classList.toggle("opens", Boolean(open && mark?.datum.name));
    if (!mark) return hideTooltip();
    const { x, y, width, height } = mark._svg.getBoundingClientRect();
    const origin = canvas.getBoundingClientRect();
    ring.style.cssText = `left: ${x - origin.x}px; top: ${y - origin.y}px; width: ${width}px; height: ${height}px`;
    showTooltip(
      ring,
      Object.entries(mark.tooltip).map(([name, value]) => `${name}: ${value}`),
    );
  }

  // Pointing at a head's label selects its dot. Among overlapping dots, the one with the nearest centre is selected,
  // even if another is drawn on top of it.
  function markUnderPointer({ target, clientX, clientY }) {
    const item = target.__data__;
    const isSameHead = (mark) => ["name", "run", "panel_number"].every((key) => mark.datum[key] === item.datum[key]);
    if (item?.text && item.text === item.datum?.name) return marks.find(isSameHead);
    if (item?.tooltip && item.mark.marktype !== "symbol" && !marks.some((mark) => mark.shape)) return item;
    let nearest;
    let nearestDistance = HOVER_DISTANCE;
    for (const mark of marks) {
      const { x, y, width, height } = mark._svg.getBoundingClientRect();
      const distance = Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
      if (distance < nearestDistance) [nearest, nearestDistance] = [mark, distance];
    }
    return nearest;
  }

  const openCurrent = () => isHead(current?.datum) && open?.(current.datum.run?.trim(), current.datum.name);
  node.onpointermove = (event) => highlight(markUnderPointer(event));
  node.onclick = (event) => {
    if (!current) highlight(markUnderPointer(event));
    openCurrent();
  };
  node.onpointerleave = node.onblur = () => highlight();
  node.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (event.altKey || event.metaKey || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) highlight(marks[marks.indexOf(current) + step] ?? marks.at(step > 0 ? 0 : -1));
    else openCurrent();
  };

  node.ariaBusy = true;
  const options = { renderer: "svg", actions: false, tooltip: false };
  node.drawn = window.vegaEmbed(canvas, { ...spec, background: "transparent" }, options).then(({ view }) => {
    const items = canvas.querySelectorAll(".role-mark:is(.mark-symbol, .mark-rect) > *");
    marks = Array.from(items, (item) => item.__data__).filter((item) => item.tooltip);
    Object.assign(node, { view, ariaBusy: null });
  });
  return node;
}

// The body of a figure: its chart or, if there is no data, the notes that say why.
export function figure(panel, open) {
  if (panel.spec) return [hint(panel.caption), notes(panel.notes), chart(panel.spec, open)];
  return [hint("No data yet."), notes(panel.notes)];
}

export function titledFigure(panel, open) {
  const title = html("h3", {}, panel.title, " ", html("span", { class: "quiet" }, panel.source));
  const className = panel.spec ? "drawn" : "absent";
  return html(
    "section",
    { id: `figure-${panel.name}`, class: className },
    title,
    figure(panel, open),
    panel.sql && sqlDetails(panel.sql),
  );
}
