import { armRange, colouredArms, liftCell, liftChart, rateWithCounts, verdictBadge } from "./arms.js";
import { chart, densities, overTime } from "./charts.js";
import { h } from "./dom.js";
import { metrics, segments } from "./details.js";
import { chance, count, moment, percent } from "./format.js";
import { badge, card, empty, heading, keyCells, label, legend, named, pager, searchBox, table } from "./parts.js";
import { viewOf } from "./route.js";
import { timeSpan } from "./scales.js";
import { intervalBar } from "./sparks.js";

const SPLIT_STATUSES = {
  ok: "No sign of a fault",
  doubtful: "The split is doubtful",
  mismatch: "Traffic is not split as intended",
};

export function experimentView(view, isLive = true) {
  const { stream, result } = view;
  const facts = [
    `arms by ${view.arm}`,
    view.category !== null && `share of ${view.category}`,
    [view.goal, view.primary, "is better"].filter(Boolean).join(" "),
    view.control !== null && `${percent(view.alpha)} risk of a false winner`,
    view.margin && `margin ${percent(view.margin)}`,
    view.effect && `planned for a lift of ${percent(view.effect)}`,
  ];
  return [
    heading(
      view,
      facts,
      isLive,
      isLive && h("a.button", { href: viewOf("streams", stream.name) }, label(`Stream ${stream.name}`)),
    ),
    h("div.stack", result ? test(view, isLive) : h("div.card", empty("This test has no data yet."))),
    view.table && tests(view, isLive),
  ];
}

function test(view, isLive) {
  const { result } = view,
    arms = colouredArms(view);
  const name = Object.entries(result.labels)
    .map(([it, value]) => `${it} = ${value}`)
    .join(", ");
  return [
    h(
      `section.card.verdict.${result.verdict}`,
      h(
        "div.head",
        h("div.named", verdictBadge(result), name && h("h2.clipped", label(name))),
        h("span.muted.small", course(result)),
      ),
      h("p.sentence", result.reason),
      result.withdrawn.toReversed().map(withdrawal),
    ),
    arms.length > 0 && [
      h("section.card.flush", { "aria-label": "Arms" }, armsTable(view, arms)),
      result.adjusted &&
        h(
          "p.muted.small",
          "Rates and chances compare the arms within periods and allow for overdispersion or a covariate, as the verdict does.",
        ),
      metrics(view),
      h("div.halves", overlaid(view, arms), past(view, arms, isLive)),
      split(view, arms),
      segments(view),
    ],
  ];
}

/** Where the test stands in its life. */
function course({ decided, ended, progress, days_left }) {
  const isRunning = ended === null;
  const facts = [
    decided && decided.time !== ended && `Decided ${moment(decided.time)}`,
    !isRunning && `Ended ${moment(ended)}`,
    isRunning && progress !== undefined && `${Math.round(100 * progress)}% of the planned size`,
    isRunning && days_left >= 0.1 && `about ${count(days_left)} days left`,
  ];
  return facts.filter(Boolean).join(" · ");
}

function withdrawal({ winner, withdrawn_at, reason }) {
  const claim = winner === null ? "the arms are equivalent" : `${winner} wins`;
  return h("p.muted.small", `Withdrawn ${moment(withdrawn_at)}: ${claim}. ${reason}`);
}

function armsTable({ stream, control, primary }, arms) {
  const range = armRange(arms),
    hasLift = arms.some((arm) => arm.lift);
  const heads = [
    h("th", "Arm"),
    h("th.number", primary ?? (stream.counts_events ? "Rate" : "Mean")),
    h("th.bars.roomy", `${percent(stream.level)} interval`),
    hasLift && h("th.number", "Lift", h("span.roomy", ", safe at every look")),
    h(`th.number.${hasLift ? "roomy" : ""}`, "Chance of being best"),
    hasLift && h("th.number.roomy", "Status"),
  ];
  return table(
    heads,
    arms.map((arm) =>
      h(
        "tr",
        h("td", h("strong", named(arm.name, arm.colour))),
        h("td", rateWithCounts(stream, arm)),
        h("td.bars.roomy", intervalBar(arm, range, arm.colour)),
        hasLift && h("td.number", liftCell(arm, arm.name === control)),
        h(`td.number.${hasLift ? "roomy" : ""}`, chance(arm.p_best)),
        hasLift && h("td.number.muted.roomy", arm.status ?? "–"),
      ),
    ),
  );
}

function overlaid({ stream }, arms) {
  const curves = arms
    .filter(({ curve }) => curve.x?.length)
    .map(({ name, colour, curve }) => ({ name, colour, ...curve }));
  const drawn = curves.length
    ? chart("The posterior density of each arm", () => densities(curves, stream.is_share))
    : empty("Too little data yet.");
  return card("Posteriors", legend(curves), drawn);
}

function past({ control }, arms, isLive) {
  const { lines, range } = liftChart(arms);
  if (!lines.some(({ time }) => isLive || time.length > 2)) return null;
  const scales = { isShare: true, hasZero: true, span: timeSpan(lines, isLive), range };
  return card(
    `Lift over ${control}`,
    h("span.muted.small", "The band holds at every look"),
    chart("The lift over time", () => overTime(lines, scales)),
  );
}

function split({ result, split }, arms) {
  const title = "Split check",
    twice = result.users_in_two_arms > 0 && h("p", `Users seen in two arms: ${count(result.users_in_two_arms)}.`);
  if (result.split.status === "unchecked") return card(title, badge("", "Not checked"), twice);
  const shares = (weights) => weights.map((weight) => weight / (weights.reduce((sum, it) => sum + it) || 1));
  const intended = shares(arms.map(({ name }) => (split?.constructor === Object ? (split[name] ?? 0) : 1)));
  const seen = shares(arms.map(({ n }) => n));
  const bar = (name, parts) => [
    h("span.muted", name),
    h(
      "div.split",
      arms.map(({ colour }, place) => h("span", { vars: { colour, share: parts[place] } })),
    ),
  ];
  const written = arms.map(({ name, colour }, place) =>
    h(
      "span.named",
      named(`${name}:`, colour),
      h("span.whole", `${(100 * seen[place]).toFixed(1)}%, meant ${(100 * intended[place]).toFixed(1)}%`),
    ),
  );
  const tone = result.verdict === "invalid" && result.split.mismatch ? "invalid" : "";
  return card(
    title,
    badge(tone, SPLIT_STATUSES[result.split.status]),
    h("div.splits", bar("Seen", seen), bar("Meant", intended)),
    h("div.legend", written),
    twice,
  );
}

function tests(view, isLive) {
  const chosen = JSON.stringify(Object.values(view.result?.labels ?? {}));
  const heads = [
    view.each.map((name) => h("th", name)),
    h("th.number.roomy", "Arms"),
    h("th.number", view.stream.is_share ? "Trials" : view.stream.counts_events ? "Exposure" : "Values"),
    h("th.number", "Verdict"),
  ];
  const rows = view.table.rows.map((row) =>
    h(
      "tr",
      { "aria-current": JSON.stringify(row.key) === chosen && "true" },
      row.key.length ? keyCells(row.key, isLive) : h("td", { colspan: view.each.length }, "Tests past the limit"),
      h("td.number.roomy", count(row.arms)),
      h("td.number", count(row.n)),
      h("td.number", h("div.named", verdictBadge(row))),
    ),
  );
  return card(
    "Tests",
    isLive && searchBox("tests"),
    rows.length ? table(heads, rows) : empty("No test matches."),
    pager(view.table, isLive),
  );
}
