// A test's metrics and segments, as tables with a row for each arm.

import { liftCell } from "./arms.js";
import { h } from "./dom.js";
import { count, estimate, percent } from "./format.js";
import { badge, card, label, table } from "./parts.js";

const GUARDRAIL_TONES = { passed: "equivalent", breached: "invalid", undecided: "" };
const SPLIT_TONES = { mismatch: "invalid" };

export function metrics({ result, metrics, control }) {
  if (!result.metrics) return null;
  const rows = Object.entries(result.metrics).flatMap(([name, { arms }]) =>
    armRows(name, arms, metrics[name] ?? {}, control, ({ guardrail, status }) =>
      guardrail ? badge(GUARDRAIL_TONES[guardrail], `guardrail ${guardrail}`) : h("span.muted", status),
    ),
  );
  const margins = Object.entries(metrics)
    .filter(([, { guardrail }]) => guardrail)
    .map(([name, { guardrail }]) => `${name} may be ${percent(guardrail)} worse`);
  return card("Metrics", h("span.muted.small", margins.join(" · ")), table(heads("Metric", "Status"), rows));
}

export function segments({ result, stream, control }) {
  const rows = Object.entries(result.segments ?? {}).flatMap(([name, values]) =>
    Object.entries(values).flatMap(([value, { arms, split }]) =>
      armRows(`${name} = ${value}`, arms, stream, control, (_, isFirst) =>
        isFirst ? badge(SPLIT_TONES[split.status] ?? "", split.status) : null,
      ),
    ),
  );
  if (!rows.length) return null;
  const note = h("span.muted.small", "They describe, and decide nothing");
  return card("Segments", note, table(heads("Segment", "Split"), rows));
}

const heads = (first, last) => [
  h("th", first),
  h("th", "Arm"),
  h("th.number.roomy", "Size"),
  h("th.number", "Mean"),
  h("th.number", "Lift", h("span.roomy", ", safe at every look")),
  h("th.number", last),
];

/** `scale` says whether the means are shares, and `remark` fills a row's last cell. */
function armRows(title, arms, scale, control, remark) {
  return Object.entries(arms).map(([name, arm], place) =>
    h(
      "tr",
      h("td", place === 0 && h("strong", label(title))),
      h("td", label(name)),
      h("td.number.roomy", count(arm.n)),
      h("td.number", estimate(scale, arm.mean)),
      h("td.number", liftCell(arm, name === control)),
      h("td.number", h("div.named", remark(arm, place === 0))),
    ),
  );
}
