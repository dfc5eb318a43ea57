// What part of time and of the values a chart shows.

import { chosen } from "./route.js";

const finite = (values) => values.filter(Number.isFinite);
export const extent = (values) => [Math.min(...finite(values)), Math.max(...finite(values))];

/** The lower ends of a band, which is drawn only where there is an upper end too. */
export const banded = (lower, upper) => lower.map((end, place) => (upper[place] === null ? null : end));

/** The view's period, less the time before the first data unless its end was chosen. A report has none. */
export function timeSpan(lines, period) {
  const [first, last] = extent(lines.flatMap(({ time }) => [time[0], time.at(-1)]));
  const [since, until] = period ?? [first, last];
  if (period && chosen("until") && since > 0) return period;
  return [Math.min(until - 10, Math.max(first, since)), until];
}

/**
 * Every point of a line counts, since a spike is what people look for. In a line that `settles`, the first moments have
 * little data and wild values, which must not squeeze all that follows. Nor must a few wide intervals.
 */
export function valueRange(lines, including = [], settles = false) {
  const values = lines.flatMap(({ time, mean, lower = mean, upper = mean }) => {
    const settled = mean.filter((_, place) => time[place] - time[0] >= 0.05 * (time.at(-1) - time[0]));
    return [...(settles ? settled : mean), ...quantile(lower, 0.1), ...quantile(upper, 0.9)];
  });
  if (!finite(values).length) return [0, 1];
  const [low, high] = extent([...values, ...including]);
  const step = roundStep((high - low || Math.abs(high) || 1) / 8);
  const bottom = step * Math.floor(low / step - 0.2);
  return [low >= 0 ? Math.max(0, bottom) : bottom, step * Math.ceil(high / step + 0.2)];
}

function quantile(values, share) {
  const sorted = finite(values).sort((one, other) => one - other);
  return sorted.length ? [sorted[Math.round(share * (sorted.length - 1))]] : [];
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

/** For a stream's parameter. */
export function streamRange(stream, lines, including) {
  const [low, high] = valueRange(lines, including);
  return [low, stream.is_share ? Math.min(1, high) : high];
}
