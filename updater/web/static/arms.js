// How an experiment's arms and verdict look. Every colour follows the result's `action`: a mere lead has none.

import { h } from "./dom.js";
import { count, estimate, lift, size } from "./format.js";
import { badge, label, unit } from "./parts.js";
import { extent, valueRange } from "./scales.js";

const VARIANTS = [0, 2, 3, 1, 4, 5];
const VERDICTS = {
  collecting: "Collecting",
  equivalent: "Equivalent",
  inconclusive: "Inconclusive",
  invalid: "Invalid",
};
const WIDEST_LIFT = 2;

export const ACTIONS = { ship: "to ship", check: "to check", fix: "to fix", stop: "to stop", wait: "collecting" };

/** Only the name is cut short. */
export function verdictBadge({ verdict, winner }, action) {
  const doubt = action === "check" ? ", in doubt" : "";
  if (verdict !== "winner") return badge(action, VERDICTS[verdict] + doubt);
  return badge(action, label(winner), h("span.kept", doubt ? ` won${doubt}` : " wins"));
}

export function colouredArms({ control, result }) {
  let variants = 0;
  return result.arms.map((arm) => {
    const own = arm.name === control ? "var(--neutral)" : `var(--series-${VARIANTS[variants++ % VARIANTS.length]})`;
    return { ...arm, colour: result.action === "ship" && result.winner === arm.name ? "var(--good)" : own };
  });
}

export const isUntrusted = ({ verdict, split }) => verdict === "invalid" || split.mismatch;

/** Nothing is better, or has passed, in a test that cannot be trusted. */
export const trusted = (result, status) => (status && isUntrusted(result) ? "not trusted" : status);

export const armRange = (arms) => extent(arms.flatMap(({ lower, upper }) => [lower, upper]));

export const rate = (stream, arm) =>
  h("strong", estimate(stream, arm.mean, arm), arm.mean !== null && unit(stream.units.rate));

export const rateWithCounts = (stream, arm) =>
  h("div.rate", rate(stream, arm), h("span.muted.small", counts(stream, arm)));

function counts(stream, { total, n }) {
  const whole = stream.per ? size(stream, n) : `${count(n)} ${stream.units.n}`;
  if (stream.counts_users || !stream.counts_events) return whole;
  return stream.is_share ? `${count(total)} of ${whole}` : `${count(total)} ${stream.units.total} in ${whole}`;
}

function safeLift({ lower, upper }) {
  if (lower === null) return upper === null ? "no bounds yet" : `at most ${lift(upper)}`;
  return upper === null ? `at least ${lift(lower)}` : `${lift(lower)} to ${lift(upper)}`;
}

export const liftWithBounds = (median, bounds) =>
  h("div.rate", h("strong", lift(median)), h("span.muted.small", safeLift(bounds)));

/** A list's columns for the lift of a row that is an arm: the control, a variant, or one with no lift yet. */
export const liftColumns = (isControl) => [
  {
    field: "lift",
    title: ["Lift", h("span.roomy", ", safe at every look")],
    kind: "number",
    value: (arm) => arm.lift?.median,
    cell: (arm) =>
      arm.lift ? liftWithBounds(arm.lift.median, arm.safe_lift) : h("span.muted", isControl(arm) ? "control" : "–"),
  },
  { field: "safe_lower", value: (arm) => arm.safe_lift?.lower },
  { field: "safe_upper", value: (arm) => arm.safe_lift?.upper },
];

/** The band is the interval that holds at every look. Where it has no bound, it runs off the chart. */
export function liftChart(arms) {
  const lines = arms
    .filter((arm) => arm.history?.time.length)
    .map(({ name, colour, history }) => ({ name, colour, ...history }));
  const present = lines
    .flatMap((line) => [line.safe_lower.at(-1), line.safe_upper.at(-1)])
    .filter((end) => Math.abs(end) < WIDEST_LIFT);
  // A vast lift sets the scale only once it is sure to be a lift at all.
  const sure = lines.filter((line) => line.safe_lower.at(-1) > 0 || line.safe_upper.at(-1) < 0);
  const widest = Math.max(WIDEST_LIFT, ...sure.map((line) => 1.5 * Math.abs(line.mean.at(-1))));
  const within = (value) => value && Math.max(-widest, Math.min(widest, value));
  const scaled = lines.map(({ time, mean }) => ({ time, mean: mean.map(within) }));
  const range = valueRange(scaled, [0, ...present.flatMap((end) => [within(1.3 * end), -0.1 * end])], true);
  const beyond = 2 * (range[1] - range[0]);
  for (const line of lines) {
    line.lower = line.safe_lower.map((end) => Math.max(end ?? -Infinity, range[0] - beyond));
    line.upper = line.safe_upper.map((end) => Math.min(end ?? Infinity, range[1] + beyond));
  }
  return { lines, range };
}
