// The time that charts show: `range` seconds up to `until`, or up to now.

import { h } from "./dom.js";
import { span } from "./format.js";
import { changed, chosenNumber, route } from "./route.js";

const HOUR = 3600;
const ALL_TIME = 1e12;
const RANGES = {
  300: "5 minutes",
  [HOUR]: "1 hour",
  21600: "6 hours",
  86400: "1 day",
  604800: "1 week",
  [ALL_TIME]: "All time",
};

/** Unless one is chosen, a test shows its whole life, and the daemon fits an alert's range to its firing. */
const usualSeconds = () =>
  ({ alerts: null, experiments: ALL_TIME, notices: null, streams: HOUR, overview: HOUR })[route().kind];

export const rangeSeconds = () => chosenNumber("range") ?? usualSeconds();

export function zoom(since, until) {
  location.hash = changed({ range: Math.max(10, Math.round(until - since)), until: Math.ceil(until) });
}

export function periodControls({ span: [since, until], time }) {
  const seconds = rangeSeconds();
  const names = { ...(usualSeconds() === null && { "": "Automatic" }), ...RANGES };
  if (seconds) names[seconds] ??= span(seconds);
  const options = Object.entries(names)
    .sort(([one], [other]) => one - other)
    .map(([value, name]) => h("option", { value, selected: Number(value) === (seconds ?? 0) && "" }, name));
  const length = Math.round(until - since);
  const step = (text, name, to, isOpen) =>
    h(
      "a.button.square",
      {
        href: changed(isOpen ? { range: length, until: to < time ? Math.round(to) : null } : {}),
        "aria-label": name,
        "aria-disabled": !isOpen && "true",
        title: name,
      },
      text,
    );
  return [
    step("‹", "Earlier", until - length / 2, since > 0),
    h("select", { id: "range", "data-choice": "range", "aria-label": "Time shown" }, options),
    step("›", "Later", until + length / 2, since > 0 && chosenNumber("until") !== null),
  ];
}

/** Says that the charts are of the past, and lets their end be typed. */
export function pastBanner() {
  const until = chosenNumber("until", 1e11);
  if (!until) return null;
  const end = new Date(1000 * until);
  const local = new Date(end - 60_000 * end.getTimezoneOffset()).toISOString().slice(0, 16);
  return h(
    "p.banner.past",
    { id: "past" },
    h("label", "Charts end at ", h("input", { type: "datetime-local", "data-choice": "until", value: local })),
    h("span.muted", "Figures and tables are of now."),
    h("a.back", { href: changed({ until: null }) }, "Back to now"),
  );
}
