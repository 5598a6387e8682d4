// Numbers as a reader expects them: shares in per cent, three digits, and a dash for none.

const three = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });

export const count = (number) => number?.toLocaleString("en") ?? "–";
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const nameOf = ({ layer, head }) => `${layer}-${head}`;

export function written(value, unit) {
  if (value == null || Number.isNaN(value)) return "–";
  if (unit === "share") return `${written(100 * value)}%`;
  if (unit === "points") return `${written(100 * value)} pt`; // a difference of shares
  if (unit === "positions") value = Number(value.toFixed(4)); // or a distance of 0 would show its rounding error
  if (Math.abs(value) >= 1000 || Number.isInteger(value)) return count(Math.round(value) + 0);
  return Math.abs(value) < 1e-4 ? value.toExponential(1) : three.format(value);
}

export const withUnit = (value, unit) =>
  `${written(value, unit)} ${["share", "points"].includes(unit) ? "" : unit}`.trim();
export const interval = (low, high, unit) => (low == null ? "–" : `${written(low, unit)} to ${written(high, unit)}`);
export const titled = ({ label, unit }) => (unit && unit !== "share" ? `${label} (${unit})` : label);
