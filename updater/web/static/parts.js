// Pieces that several views share.

import { h } from "./dom.js";
import { counted, duration, keyName } from "./format.js";

export const seriesColour = (place) => `var(--series-${place % 6})`;
export const label = (text) => h("span.label.clipped", { title: text }, text);
export const named = (name, colour) => h("span.named", h("span.dot", { vars: { colour } }), label(name));
export const legend = (entries) =>
  h(
    "div.legend",
    entries.map(({ name, colour }) => named(name, colour)),
  );
export const badge = (tone, ...text) => h(`span.badge.${tone}`, text);
export const empty = (text) => h("p.empty", text);
export const card = (title, beside, ...content) => h("section.card", h("div.head", h("h2", title), beside), content);
export const unit = (text) => Boolean(text) && h("span.unit", ` ${text}`);
export const tile = (name, value, its) =>
  h("div.card.tile", h("span.muted.clipped", name), h("strong", value, unit(its)));

export function meter(name, part) {
  const percent = Math.round(100 * Math.max(0, Math.min(1, part)));
  return h("div.meter", { role: "meter", "aria-label": name, "aria-valuenow": percent, vars: { part: `${percent}%` } });
}

// Dispersion is noisy while counts are few.
export const isOverdispersed = ({ dispersion, total }) => dispersion > 2 && total >= 50;
export const overdispersedMark = (row) =>
  isOverdispersed(row) &&
  h(
    "span.overdispersed",
    { title: "Varies far more than Poisson counts do, so the interval is too narrow" },
    "overdispersed",
  );

export const heading = (name, facts, ...controls) =>
  h("div.head", h("div", h("h1", name), h("p.muted", facts.filter(Boolean).join(" · "))), controls);

export function streamFacts(stream) {
  return [
    stream.family,
    stream.half_life && `half-life ${duration(stream.half_life)}`,
    stream.window && `window ${duration(stream.window)}`,
    stream.labels.length && counted(stream.keys, "key"),
  ];
}

export function streamLines(lines, whole) {
  return lines.map((line, place) => ({
    ...line.history,
    name: line.category ?? (line.key ? keyName(line.key) : whole),
    colour: seriesColour(place),
  }));
}
