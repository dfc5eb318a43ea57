// An experiment's page: what to do about one test and why, and with `each` the list of them all.

import {
  ACTIONS,
  armRange,
  colouredArms,
  isUntrusted,
  liftChart,
  liftColumns,
  liftWithBounds,
  rateWithCounts,
  trusted,
  verdictBadge,
} from "./arms.js";
import { chart, densities, overTime } from "./charts.js";
import { metrics, segments, split } from "./details.js";
import { h } from "./dom.js";
import { chance, figureName, labelled, moment, percent } from "./format.js";
import { firstEvent } from "./health.js";
import { viewPath } from "./link.js";
import { keyColumns, list, sizeColumn } from "./list.js";
import { card, empty, heading, label, legend, meter, named } from "./parts.js";
import { changed, isLive, viewOf } from "./route.js";
import { timeSpan } from "./scales.js";
import { intervalBar } from "./sparks.js";

const ADJUSTED =
  "Rates and chances compare the arms within periods and allow for overdispersion or a covariate, as the verdict does.";

export function experimentView(view) {
  const { stream, result } = view;
  const facts = [
    `arms by ${view.arm}`,
    view.category !== null && `share of ${view.category}`,
    view.above !== null && `share above ${view.above}`,
    [view.goal, view.primary, "is better"].filter(Boolean).join(" "),
    view.control !== null && `${percent(view.alpha)} risk of a false winner`,
    view.margin && `margin ${percent(view.margin)}`,
    view.effect && `planned for a lift of ${percent(view.effect)}`,
  ];
  const toStream = isLive && h("a.button", { href: viewOf("streams", stream.name) }, label(`Stream ${stream.name}`));
  return [
    heading(view.name, facts, toStream),
    view.table && Object.keys(view.tally).length > 0 && tally(view),
    h(
      "div.stack",
      { id: `test-${view.name}` },
      result ? test(view) : !stream.example && h("div.card", empty("This test has no data yet.")),
    ),
    isLive && stream.example && h("div.card", firstEvent(stream)),
    view.table && tests(view),
  ];
}

/** The list is below the test that is shown, and each count leads to it. */
function tally({ name, tally }) {
  const jump = (action) => () => {
    location.hash = changed({ [isLive ? "only" : `${name}.only`]: action, [isLive ? "page" : `${name}.page`]: null });
    const tests = document.getElementById(`list-${name}`);
    tests.scrollIntoView();
    tests.querySelector(`.filter.${action}`)?.focus({ preventScroll: true });
  };
  const counts = Object.entries(ACTIONS).map(
    ([action, text]) =>
      action in tally &&
      h(
        `button.badge.${action}`,
        { type: "button", act: jump(action) },
        `${tally[action].toLocaleString("en-US")} ${text}`,
      ),
  );
  return h("div.legend.tally", counts);
}

function test(view) {
  const { result } = view;
  const arms = colouredArms(view);
  const name = labelled(Object.keys(result.labels), Object.values(result.labels));
  return [
    h(
      `section.card.verdict.${result.action}`,
      h(
        "div.head",
        h("p.advice", result.advice),
        name && h("h2.clipped", label(name)),
        verdictBadge(result, result.action),
      ),
      h("p.reason", result.reason),
      course(result),
      result.withdrawn.toReversed().map(withdrawal),
    ),
    arms.some(({ n }) => n > 0) && [
      h(
        `div.stack.${isUntrusted(result) ? "untrusted" : ""}`,
        armsList(view, arms),
        result.adjusted && h("p.muted.small", ADJUSTED),
        metrics(view),
        h("div.halves", overlaid(view, arms), past(view, arms)),
        segments(view),
      ),
      split(view, arms),
    ],
  ];
}

/** Where the test stands in its life. */
function course({ decided, ended, progress }) {
  const isPlanned = ended === null && progress !== undefined;
  const facts = [
    decided && decided.time !== ended && `Decided ${moment(decided.time)}`,
    ended !== null && `Ended ${moment(ended)}`,
    isPlanned && `${Number((100 * progress).toPrecision(2))}% of the planned size`,
  ].filter(Boolean);
  return [isPlanned && meter("Progress", progress), facts.length > 0 && h("p.muted.small", facts.join(" · "))];
}

function withdrawal({ winner, withdrawn_at, reason }) {
  const claim = winner === null ? "the arms are equivalent" : `${winner} wins`;
  return h("p.withdrawn", `Withdrawn ${moment(withdrawn_at)}: ${claim}. ${reason}`);
}

function armsList({ name, stream, control, primary, result }, arms) {
  const range = armRange(arms);
  const hasLift = arms.some((arm) => arm.lift);
  const status = (arm) => trusted(result, arm.status);
  const armCell = (arm) => [h("strong", named(arm.name, arm.colour)), h("div.narrow.muted.small", status(arm))];
  const best = ({ p_best }) => (isUntrusted(result) ? null : p_best);
  return list({
    id: `${name}-arms`,
    title: "Arms",
    rows: arms,
    columns: [
      { field: "name", title: "Arm", cell: armCell },
      { field: "n" },
      { field: "total" },
      {
        field: "mean",
        title: primary ?? figureName(stream),
        kind: "number.folds",
        cell: (arm) => rateWithCounts(stream, arm),
      },
      {
        title: `${percent(stream.level)} interval`,
        kind: "bars.roomy",
        cell: (arm) => intervalBar(arm, range, arm.colour),
      },
      ...(hasLift ? liftColumns((arm) => arm.name === control) : []),
      {
        field: "p_best",
        title: "Chance of being best",
        kind: `number.${hasLift ? "roomy" : "folds"}`,
        value: best,
        cell: (arm) => chance(best(arm)),
      },
      ...(hasLift
        ? [{ field: "status", title: "Status", kind: "number.roomy", value: status, cell: (arm) => status(arm) ?? "–" }]
        : []),
    ],
  });
}

function overlaid({ stream }, arms) {
  const curves = arms
    .filter(({ curve }) => curve.x?.length)
    .map(({ name, colour, curve }) => ({ name, colour, ...curve }));
  const drawn = curves.length
    ? chart("The posterior density of each arm", () => densities(curves, stream))
    : empty("Too little data yet.");
  return card("Posteriors", legend(curves), drawn);
}

function past({ control, span }, arms) {
  const { lines, range } = liftChart(arms);
  if (!lines.some(({ time }) => isLive || time.length > 2)) return null;
  const scales = { isShare: true, hasZero: true, span: timeSpan(lines, span), range };
  return card(
    `Lift over ${control}`,
    h("span.muted.small", "The band holds at every look"),
    chart("The lift over time", () => overTime(lines, scales)),
  );
}

/** A report has only its first tests in full, so each of its rows gives the reason. */
function tests({ name, each, stream, table, result, results }) {
  const isSame = ({ key }, { labels }) => JSON.stringify(key) === JSON.stringify(each.map((it) => labels[it]));
  const opens = (row) => row.key.length > 0 && (isLive || results.some((it) => isSame(row, it)));
  const liftCell = (row) =>
    row.variant === null ? "–" : liftWithBounds(row.lift, { lower: row.safe_lower, upper: row.safe_upper });
  const advice = (row) => [row.advice, !isLive && h("p.muted.small", row.reason)];
  return list({
    id: name,
    title: "Tests",
    rows: table.rows,
    remote: isLive && { ...table, csv: viewPath("csv") },
    statuses: ACTIONS,
    none: "No test has data yet.",
    identity: ({ key }) => key,
    isCurrent: (row) => result !== null && isSame(row, result),
    columns: [
      ...keyColumns(each, (row) => opens(row) && changed({ key: row.key })),
      { field: "verdict", title: "Verdict", cell: (row) => verdictBadge(row, row.status) },
      { field: "winner" },
      { field: "advice", title: "What to do", kind: "wraps.roomy", cell: advice },
      sizeColumn(stream),
      { field: "variant", title: "Best variant", kind: "roomy", cell: ({ variant }) => label(variant ?? "–") },
      {
        field: "lift",
        title: "Lift",
        kind: "number",
        cell: (row) => (row.verdict === "invalid" ? "not trusted" : liftCell(row)),
      },
      ...["safe_lower", "safe_upper", "reason"].map((field) => ({ field })),
    ],
  });
}
