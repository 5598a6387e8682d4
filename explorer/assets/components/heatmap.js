// A head's weights on a sequence: some rows cell by cell, and of a long sequence, the whole as a small picture.
import { html } from "components/dom.js";
import { grid } from "components/grid.js";

export const depthOf = (weight) => Math.sign(weight) * Math.sqrt(Math.abs(weight ?? NaN)); // or most would be blank

// Of more than `most` columns, those with the largest weights.
export function strongest(columns, rows, weight, most) {
  if (columns.length <= most) return columns;
  const peaks = columns.map((column) => [
    Math.max(0, ...rows.map((row) => Math.abs(weight(row, column)) || 0)),
    column,
  ]);
  const kept = peaks
    .filter(([peak]) => peak > 0)
    .sort(([a], [b]) => b - a)
    .slice(0, most);
  return kept.length ? kept.map(([, column]) => column).sort((a, b) => a.idx - b.idx) : columns.slice(0, most);
}

// `weight(row, column)` and `link(row, column)` take two words.
export function heatMap(rows, columns, weight, link, open) {
  const cell = (y, x) => {
    const [row, column] = [rows[y], columns[x]],
      value = weight(row, column);
    const gap = x > 0 && column.idx > columns[x - 1].idx + 1 ? "after-gap" : "";
    const lines = () => [
      `${row.form} (${row.idx}) → ${column.form} (${column.idx})`,
      Number.isNaN(value) ? "Masked or not stored" : value.toFixed(4),
    ];
    return { depth: depthOf(value), class: `${gap} ${link(row, column) ?? ""}`, lines };
  };
  const forms = (words) => words.map((word) => word.form),
    kind = columns.length > 36 ? "weights small" : "weights";
  const drawn = grid({
    label: "Weights",
    kind,
    rows: forms(rows),
    columns: forms(columns),
    cell,
    open: (y) => open(rows[y]),
  });
  return html("div", { id: "map", class: "diagram" }, drawn);
}

// `squares` has `side` to a row, of which `width` by `height` are in use. `band` is the part to frame, from 0 to 1.
export function overview(squares, side, [width, height], band, open) {
  const canvas = html("canvas", { width, height, role: "img", "aria-label": "The whole matrix" });
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const depth = depthOf(squares[y * side + x]) || 0;
      image.data.set(
        [...(depth < 0 ? [230, 110, 30] : [40, 125, 225]), 255 * Math.min(Math.abs(depth), 1)],
        4 * (y * width + x),
      );
    }
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.onclick = ({ offsetY }) => open(offsetY / canvas.clientHeight);
  const frame = html("div", { class: "band", style: `top: ${100 * band[0]}%; bottom: ${100 - 100 * band[1]}%` });
  return html("div", { id: "overview" }, canvas, frame);
}
