// Small charts, drawn without a library.

import { h } from "./dom.js";
import { banded } from "./scales.js";

/** Lines are {colour, time, mean, lower, upper}. With `write`, the ends of the range are written beside them. */
export function sparkline(description, lines, [start, end], [low, high], write) {
  const y = (value) => Math.max(-500, Math.min(600, (100 * (high - value)) / (high - low))).toFixed(2);
  const points = (time, values) =>
    values.flatMap((value, place) =>
      value === null ? [] : `${((100 * (time[place] - start)) / (end - start)).toFixed(2)},${y(value)}`,
    );
  const visible = (corners) => (corners.length === 1 ? [...corners, ...corners] : corners); // drawn as a dot
  const path = (kind, colour, corners) =>
    corners.length > 1 && h(kind, { d: `M${corners.join("L")}`, vars: { colour } });
  const level = (kind, value) => h(kind, { x1: 0, x2: 100, y1: y(value), y2: y(value) });
  const plot = h(
    "div.plot",
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": description },
      write && [level("line.floor", high), level("line.floor", low)],
      low < 0 && high > 0 && level("line.zero", 0),
      lines.map(
        ({ colour, time, lower, upper }) =>
          lower && path("path.band", colour, [...points(time, banded(lower, upper)), ...points(time, upper).reverse()]),
      ),
      lines.map(({ colour, time, mean }) =>
        path(time.length > 1 ? "path" : "path.lone", colour, visible(points(time, mean))),
      ),
    ),
  );
  return write ? h("div.scaled", plot, h("div.scale", h("span", write(high)), h("span", write(low)))) : plot;
}

/** An interval with no upper end runs to the end of the range. */
export function intervalBar({ lower, mean, upper }, [low, high], colour) {
  if (!Number.isFinite(lower)) return h("span.interval");
  const at = (value) => `${Math.max(0, Math.min(100, (100 * (value - low)) / (high - low || 1))).toFixed(2)}%`;
  return h(
    "span.interval",
    { vars: { colour, from: at(lower), to: at(upper ?? high), at: at(mean ?? lower) } },
    h("span.span"),
    mean !== null && h("span.point"),
  );
}

/** The lifts that the evidence allows, with a mark at zero. */
export function liftBar({ lift, safe_lift: { lower, upper } }, [low, high]) {
  const bar = intervalBar({ lower: lower ?? low, mean: lift.median, upper }, [low, high], "var(--series-0)");
  bar.append(h("span.nought", { vars: { at: `${(100 * low) / (low - high)}%` } }));
  return bar;
}
