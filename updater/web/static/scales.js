// What part of time and of the values a chart shows.

import { rangeSeconds } from "./route.js";

const finite = (values) => values.filter(Number.isFinite);
export const extent = (values) => [Math.min(...finite(values)), Math.max(...finite(values))];

/** The lower ends of a band, which is drawn only where there is an upper end too. */
export const banded = (lower, upper) => lower.map((end, place) => (upper[place] === null ? null : end));

export function timeSpan(lines, isLive = true) {
  const [first, last] = extent(lines.flatMap(({ time }) => [time[0], time.at(-1)]));
  const seconds = isLive ? rangeSeconds() : Infinity;
  return [Math.min(last - 10, Math.max(first, last - seconds)), last];
}

/** The first moments of a line have little data and wild values, which must not squeeze all that follows. */
export function valueRange(lines, including = []) {
  const values = lines.flatMap(({ time, mean, lower = mean, upper = mean }) => {
    const settled = (column, share) =>
      column.filter((_, place) => time[place] - time[0] >= share * (time.at(-1) - time[0]));
    return [...settled(mean, 0.03), ...settled(lower, 0.3), ...settled(upper, 0.3)];
  });
  if (!finite(values).length) return [0, 1];
  const [low, high] = extent([...values, ...including]);
  const step = roundStep((high - low || Math.abs(high) || 1) / 8);
  const bottom = step * Math.floor(low / step - 0.2);
  return [low >= 0 ? Math.max(0, bottom) : bottom, step * Math.ceil(high / step + 0.2)];
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= least);
}

/** For a stream's parameter. */
export function streamRange(stream, lines) {
  const [low, high] = valueRange(lines);
  return [low, stream.is_share ? Math.min(1, high) : high];
}
