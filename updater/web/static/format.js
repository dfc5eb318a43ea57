// Numbers and times as people read them.

const NONE = "–";
const formats = new Map();

function written(value, options) {
  const name = JSON.stringify(options);
  if (!formats.has(name)) formats.set(name, new Intl.NumberFormat("en-US", options));
  return formats.get(name).format(value).replace("-", "−");
}

export function number(value, digits = 3) {
  if (!Number.isFinite(value)) return NONE;
  const size = Math.abs(value);
  if (size && (size < 1e-5 || size >= 1e15)) return value.toExponential(digits - 1).replaceAll("-", "−");
  if (!size || size >= 10 ** digits) return written(value, { maximumFractionDigits: 0 });
  return written(value, { minimumSignificantDigits: digits, maximumSignificantDigits: digits });
}

/** Counts are fractions in a stream that forgets. */
export const count = (value) =>
  Number.isFinite(value) ? written(value, { maximumFractionDigits: Math.abs(value) < 100 ? 1 : 0 }) : NONE;

export const counted = (value, thing) => `${count(value)} ${thing}${value === 1 ? "" : "s"}`;

export const percent = (value) => `${written(100 * value, { maximumFractionDigits: 2 })}%`;

/** A stream's parameter, with enough digits to tell the ends of the interval `within` apart. */
export function estimate(stream, value, within = {}) {
  if (!Number.isFinite(value)) return NONE;
  const needed = Math.ceil(Math.log10(Math.abs(value) / (within.upper - within.lower))) + 1;
  const digits = Number.isFinite(needed) ? Math.min(10, Math.max(3, needed)) : 3;
  return stream.is_share ? `${number(100 * value, digits)}%` : number(value, digits);
}

export const interval = (stream, row) =>
  row.lower === null
    ? NONE
    : `${estimate(stream, row.lower, row)} ${row.upper === null ? "or more" : `to ${estimate(stream, row.upper, row)}`}`;

export function lift(value) {
  if (!Number.isFinite(value)) return "any";
  return `${written(100 * value, { signDisplay: "exceptZero", minimumFractionDigits: 1, maximumFractionDigits: 1 })}%`;
}

/** Never rounded to a certainty. */
export function chance(value) {
  if (!Number.isFinite(value)) return NONE;
  return value > 0.999 ? "> 99.9%" : value < 0.001 ? "< 0.1%" : `${(100 * value).toFixed(1)}%`;
}

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/** As the config spells it. */
export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds % size === 0) ?? UNITS.at(-1);
  return `${seconds / size}${unit}`;
}

export function ago(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
  return unit ? `${Math.floor(seconds / size)}${unit} ago` : "just now";
}

export const moment = (time) =>
  new Date(1000 * time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });

export const keyName = (key) => key.map((label) => label || '""').join(" · ");
