// Pieces that several views share.

import { h } from "./dom.js";
import { ago, count, counted, duration, keyName, moment } from "./format.js";
import { changed, route, viewOf } from "./route.js";

export const seriesColour = (place) => `var(--series-${place % 6})`;
export const label = (text) => h("span.label.clipped", { title: text }, text);
export const named = (name, colour) => h("span.named", h("span.dot", { vars: { colour } }), label(name));
export const legend = (entries) =>
  h(
    "div.legend",
    entries.map(({ name, colour }) => named(name, colour)),
  );
export const badge = (tone, text) => h(`span.badge.clipped.${tone}`, text);
export const empty = (text) => h("p.empty", text);
export const card = (title, beside, ...content) => h("section.card", h("div.head", h("h2", title), beside), content);
export const tile = (name, value) => h("div.card.tile", h("span.muted.clipped", name), h("strong", value));
export const table = (heads, rows) => h("div.scroll", h("table", h("thead", h("tr", heads)), h("tbody", rows)));

// Dispersion is noisy while counts are few.
export const isOverdispersed = ({ dispersion, total }) => dispersion > 2 && total >= 50;
export const overdispersedMark = (row) =>
  isOverdispersed(row) &&
  h("span.overdispersed", { title: "Varies far more than Poisson counts do, so the interval is too narrow" }, "overdispersed");

/** A report is not live: it has no other views to go to. */
export function heading(view, facts, isLive, ...controls) {
  return h(
    "div.head",
    h(
      "div",
      isLive && h("a.back.small", { href: viewOf() }, "← Overview"),
      h("h1", view.name),
      h("p.muted", facts.filter(Boolean).join(" · ")),
    ),
    controls,
  );
}

export function streamFacts(stream) {
  return [
    stream.family,
    stream.per && `per ${duration(stream.per)}`,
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

/** With no `now`, times are written in full. */
export function notices(list, more, now) {
  const rows = list.map(({ state, stream, text, time }) =>
    h(
      `li.notice.${now ? state : ""}`,
      badge(state, state === "firing" ? "Firing" : "Resolved"),
      now
        ? h(`a.says.${state === "firing" ? "" : "muted"}`, { href: viewOf("streams", stream) }, text)
        : h("span.says", text),
      h("span.muted.small", now ? ago(now - time) : moment(time)),
    ),
  );
  return h("ul", rows, more > 0 && h("li.muted", `and ${count(more)} more`));
}

export const searchBox = (what) =>
  h("input", {
    type: "search",
    "data-choice": "search",
    placeholder: `Search ${what}`,
    "aria-label": `Search ${what}`,
    value: route().choices.get("search") ?? "",
  });

/** The cells of a key's labels. Each leads to the key, but only the first is a stop for the keyboard. */
export function keyCells(key, isLive) {
  return key.map((text, place) =>
    h(
      "td",
      isLive ? h("a", { href: changed({ key }), tabindex: place ? -1 : null }, label(text || '""')) : label(text),
    ),
  );
}

export function pager({ rows, matched, page, page_rows }, isLive) {
  const first = (page - 1) * page_rows,
    hasMore = first + page_rows < matched;
  const step = (text, to, isOpen) =>
    h("a.button", { href: changed({ page: isOpen ? to : page }), "aria-disabled": isOpen ? null : "true" }, text);
  if (page === 1 && !hasMore) return null;
  return h(
    "nav.head",
    { "aria-label": "Pages" },
    h("span.muted", rows.length ? `${count(first + 1)} to ${count(first + rows.length)} of ${count(matched)}` : ""),
    isLive && [
      step("Previous", Math.max(1, Math.min(page - 1, Math.ceil(matched / page_rows))), page > 1),
      step("Next", page + 1, hasMore),
    ],
  );
}
