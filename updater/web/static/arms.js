// How an experiment's arms and verdict look. Only a verdict turns anything green or red: a mere lead never does.

import { h } from "./dom.js";
import { count, counted, estimate, lift } from "./format.js";
import { badge } from "./parts.js";
import { extent, valueRange } from "./scales.js";

const VARIANTS = [0, 2, 3, 1, 4, 5];
const VERDICTS = { collecting: "Collecting", equivalent: "Equivalent", inconclusive: "Inconclusive", invalid: "Invalid" };

export const verdictBadge = ({ verdict, winner }) => badge(verdict, VERDICTS[verdict] ?? `${winner} wins`);

export function colouredArms({ control, result }) {
  let variants = 0;
  return result.arms.map((arm) => {
    const own = arm.name === control ? "var(--neutral)" : `var(--series-${VARIANTS[variants++ % VARIANTS.length]})`;
    return { ...arm, colour: result.verdict === "winner" && result.winner === arm.name ? "var(--good)" : own };
  });
}

export const armRange = (arms) => extent(arms.flatMap(({ lower, upper }) => [lower, upper]));

export const rateWithCounts = (stream, arm) =>
  h(
    "div.rate",
    h("strong", estimate(stream, arm.mean, arm)),
    h("span.muted.small", counts(stream, arm)),
  );

function counts(stream, { total, n }) {
  if (stream.counts_users) return counted(n, "user");
  return stream.counts_events ? `${count(total)} ${stream.is_share ? "of" : "in"} ${count(n)}` : counted(n, "value");
}

const safeLift = ({ lower, upper }) =>
  lower === null && upper === null ? "no bounds yet" : `${lift(lower)} to ${lift(upper)}`;

/** What to show for an arm that may be the control, or may have no lift yet. */
export const liftCell = (arm, isControl) =>
  arm.lift
    ? h(
        "div.rate",
        h("strong", arm.lift.median === null ? "–" : lift(arm.lift.median)),
        h("span.muted.small", safeLift(arm.safe_lift)),
      )
    : h("span.muted", isControl ? "control" : "–");

/** The band is the interval that holds at every look. Where it has no bound, it runs off the chart. */
export function liftChart(arms) {
  const lines = arms.filter((arm) => arm.history).map(({ name, colour, history }) => ({ name, colour, ...history }));
  const present = lines
    .flatMap((line) => [line.safe_lower.at(-1), line.safe_upper.at(-1)])
    .filter((end) => Math.abs(end) < 2);
  const range = valueRange(lines, [0, ...present.flatMap((end) => [1.3 * end, -0.1 * end])]),
    beyond = 2 * (range[1] - range[0]);
  for (const line of lines) {
    line.lower = line.safe_lower.map((end) => Math.max(end ?? -Infinity, range[0] - beyond));
    line.upper = line.safe_upper.map((end) => Math.min(end ?? Infinity, range[1] + beyond));
  }
  return { lines, range };
}
