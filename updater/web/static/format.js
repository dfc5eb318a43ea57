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
  const magnitude = Math.abs(value);
  if (magnitude && (magnitude < 1e-5 || magnitude >= 1e15)) return value.toExponential(digits - 1).replaceAll("-", "−");
  if (!magnitude || magnitude >= 10 ** digits) return written(value, { maximumFractionDigits: 0 });
  return written(value, { minimumSignificantDigits: digits, maximumSignificantDigits: digits });
}

/** Counts are fractions in a stream that forgets. */
export function count(value) {
  if (!Number.isFinite(value)) return NONE;
  if (value && Math.abs(value) < 1) return number(value, 2).replace(/(\.\d*[1-9])0$/, "$1");
  return written(value, { maximumFractionDigits: Math.abs(value) < 100 ? 1 : 0 });
}

/** A stream's `n`, which with `per` is a length of time. */
export const size = (stream, n) => (stream.per && Number.isFinite(n) ? span(n * stream.per) : count(n));

export const counted = (value, thing) => `${count(value)} ${thing}${value === 1 ? "" : "s"}`;

export const percent = (value) => `${written(100 * value, { maximumSignificantDigits: 6 })}%`;

/** A part of a whole, which is never rounded to nothing. */
export const share = (value) => `${value && value < 5e-4 ? number(100 * value, 1) : (100 * value).toFixed(1)}%`;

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
  if (!Number.isFinite(value)) return NONE;
  const digits = Math.abs(value) < 5e-4 && Math.abs(value) > 5e-7 ? 4 : 1;
  return `${written(100 * value, { signDisplay: "exceptZero", minimumFractionDigits: 1, maximumFractionDigits: digits })}%`;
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
  const [unit, length] = UNITS.find(([, length]) => seconds % length === 0) ?? UNITS.at(-1);
  return `${seconds / length}${unit}`;
}

/** A length of time, by its two largest units. */
export function span(seconds) {
  if (seconds < 1) return `${count(seconds)}s`;
  const whole = Math.round(seconds);
  const largest = UNITS.findIndex(([, length]) => whole >= length);
  const parts = UNITS.map(([unit, length], place) => [
    Math.floor((whole % (UNITS[place - 1]?.[1] ?? Infinity)) / length),
    unit,
  ]);
  return parts
    .slice(largest, largest + 2)
    .flatMap(([amount, unit]) => (amount ? `${amount}${unit}` : []))
    .join(" ");
}

export function ago(seconds) {
  const [unit, length] = UNITS.find(([, length]) => seconds >= length) ?? [];
  return unit ? `${Math.floor(seconds / length)}${unit} ago` : "just now";
}

export const moment = (time) =>
  new Date(1000 * time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });

export const keyName = (key) => key.map((label) => label || '""').join(" · ");

export const labelled = (labels, key) => labels.map((name, place) => `${name} = ${keyName([key[place]])}`).join(", ");

export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function figureName({ category = null, is_histogram, is_share, units }) {
  if (category !== null) return is_histogram ? category : `Share of ${category}`;
  return is_share || units.rate ? "Rate" : "Mean";
}

export const withUnit = ({ units }, name) => [name, units.rate].filter(Boolean).join(" ");
