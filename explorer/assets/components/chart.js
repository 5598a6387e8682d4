// A Vega-Lite chart, and a figure around one. One choice of mark serves the tip, the click and the keyboard.
import { html, notes, query, quiet, tip } from "components/dom.js";

const REACH = 12; // pixels from a dot

// `open(run, head)` is called with a head that is chosen. The element's `drawn` resolves when the chart is there.
export function chart(spec, open) {
  const canvas = html("div"),
    ring = html("div", { class: "ring", hidden: true });
  const label = "Chart. The arrow keys read its values.";
  const node = html("div", { class: "chart", tabindex: 0, role: "application", "aria-label": label }, canvas, ring);
  let marks = [],
    current;

  function choose(mark) {
    current = mark;
    ring.hidden = !mark;
    node.classList.toggle("opens", Boolean(open && mark?.datum.name));
    if (!mark) return tip();
    const { x, y, width, height } = mark._svg.getBoundingClientRect(),
      origin = canvas.getBoundingClientRect();
    ring.style.cssText = `left: ${x - origin.x}px; top: ${y - origin.y}px; width: ${width}px; height: ${height}px`;
    tip(
      ring,
      Object.entries(mark.tooltip).map(([name, value]) => `${name}: ${value}`),
    );
  }

  // A head's name stands for its dot. Else it is the mark whose centre is nearest, whichever lies on top.
  function pointedAt({ target, clientX, clientY }) {
    const item = target.__data__,
      same = (mark) => ["name", "run", "panel_number"].every((key) => mark.datum[key] === item.datum[key]);
    if (item?.text && item.text === item.datum?.name) return marks.find(same);
    if (item?.tooltip && item.mark.marktype !== "symbol" && !marks.some((mark) => mark.shape)) return item;
    let best,
      least = REACH;
    for (const mark of marks) {
      const { x, y, width, height } = mark._svg.getBoundingClientRect();
      const distance = Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
      if (distance < least) [best, least] = [mark, distance];
    }
    return best;
  }

  const opened = () => current?.datum.name && open?.(current.datum.run?.trim(), current.datum.name);
  node.onpointermove = (event) => choose(pointedAt(event));
  node.onclick = (event) => (current || choose(pointedAt(event)), opened());
  node.onpointerleave = node.onblur = () => choose();
  node.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (event.altKey || event.metaKey || !(step || event.key === "Enter")) return;
    event.preventDefault();
    step ? choose(marks[marks.indexOf(current) + step] ?? marks.at(step > 0 ? 0 : -1)) : opened();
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

// The body of a figure's panel: its chart or, without data, the notes that say why.
export function figure(panel, open) {
  if (panel.spec) return [quiet(panel.caption), notes(panel.notes), chart(panel.spec, open)];
  return [quiet("No data yet."), notes(panel.notes)];
}

export function titledFigure(panel, open) {
  const title = html("h3", {}, panel.title, " ", html("span", { class: "quiet" }, panel.source));
  const kind = panel.spec ? "drawn" : "absent";
  return html(
    "section",
    { id: `figure-${panel.name}`, class: kind },
    title,
    figure(panel, open),
    panel.sql && query(panel.sql),
  );
}
