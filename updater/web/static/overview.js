// The first page: what is wrong now, and then each experiment and stream at a glance.

import { ACTIONS, armRange, colouredArms, isUntrusted, liftChart, rateWithCounts, verdictBadge } from "./arms.js";
import { h } from "./dom.js";
import { count, counted, estimate, interval, keyName, percent } from "./format.js";
import { firstEvent, inputList, rejectionList } from "./health.js";
import { latestNotices } from "./notices.js";
import {
  badge,
  empty,
  label,
  named,
  overdispersedMark,
  seriesColour,
  streamFacts,
  streamLines,
  tile,
  unit,
} from "./parts.js";
import { viewOf } from "./route.js";
import { streamRange, timeSpan } from "./scales.js";
import { intervalBar, sparkline } from "./sparks.js";

const ARMS = 6;

export function overview(view) {
  const { streams, experiments, span } = view;
  const hasData = streams.some((stream) => !stream.example);
  const tests = experiments.length > 0 && [
    h("h2.section", "Experiments"),
    h(
      "div.halves",
      experiments.map((it) => (it.each.length ? testsCard(it) : testCard(it, span))),
    ),
  ];
  const figures = [
    h("h2.section", "Streams"),
    streams.length
      ? h(
          "div.grid",
          streams.map((it) => streamCard(it, span)),
        )
      : empty("The config has no streams."),
  ];
  return [
    h("div.halves.pulse", now(view, hasData), tiles(view)),
    hasData ? [tests, figures] : [figures, tests],
    inputList(view),
    rejectionList(view),
  ];
}

function now({ alerts, firing, firing_count, resolved, troubles, experiments, time }, hasData) {
  const broken = experiments.filter(({ tally }) => tally.fix);
  const problems = troubles.length + broken.length;
  const wrong = [
    firing_count && `${counted(firing_count, "alert")} firing`,
    problems && counted(problems, "problem"),
  ].filter(Boolean);
  const calm = !hasData
    ? "Waiting for the first event"
    : alerts
      ? "Nothing is firing"
      : "No problems, and no alerts are set";
  const problem = (...content) => h("li.notice", badge("check", "Problem"), h("p.says", content));
  return h(
    `section.card.alerts.${firing_count ? "firing" : problems ? "troubled" : ""}`,
    { id: "now" },
    h(
      "div.head",
      h("h1", wrong.join(", ") || calm),
      alerts > 0 && h("a.back", { href: viewOf("alerts") }, "All alerts"),
    ),
    latestNotices(firing_count ? firing : resolved, firing_count - firing.length, time),
    h(
      "ul",
      troubles.map((text) => problem(text)),
      broken.map(({ name, tally }) =>
        problem(
          h("a.back", { href: viewOf("experiments", name, { only: "fix" }) }, name),
          ` has ${counted(tally.fix, "test")} to fix.`,
        ),
      ),
    ),
  );
}

function tiles({ rate, rates, streams, rejected, span }) {
  const lines = [{ ...rates, colour: seriesColour(0), lower: rates.mean.map(() => 0), upper: rates.mean }];
  const range = [0, 1.1 * Math.max(1, ...rates.mean)];
  return h(
    "div.tiles",
    h(
      "div.card.tile.wide",
      h("span.muted", "Records a second"),
      h("strong", { id: "rate" }, count(rate)),
      rates.time.length > 1 && sparkline("Records a second over time", lines, timeSpan(lines, span), range),
    ),
    tile("Accepted", count(streams.reduce((sum, stream) => sum + stream.accepted, 0))),
    tile("Rejected", count(rejected)),
  );
}

const title = (kind, name) => h("h3", h("a.opens", { href: viewOf(kind, name) }, name));

function testCard(experiment, span) {
  const { name, result, stream, control } = experiment;
  if (!result) return h("article.card.verdict", title("experiments", name), empty("No data yet."));
  const arms = colouredArms(experiment).slice(0, ARMS);
  const range = armRange(arms);
  const { lines, range: lifts } = liftChart(arms);
  const armRow = (arm) => [
    named(arm.name, arm.colour),
    intervalBar(arm, range, arm.colour),
    rateWithCounts(stream, arm),
  ];
  return h(
    `article.card.verdict.${result.action}`,
    h("div.head", title("experiments", name), verdictBadge(result, result.action)),
    h("p", h("strong", result.advice), " ", h("span.muted", result.reason)),
    h(
      `div.duo.${isUntrusted(result) ? "untrusted" : ""}`,
      h("div.rates", arms.map(armRow)),
      lines.some(({ time }) => time.length > 1) &&
        h(
          "div.lifts",
          h("div.muted.small", label(`Lift over ${control}`)),
          sparkline(
            "The lift over time",
            lines,
            timeSpan(lines, span),
            lifts,
            (end) => (end > 0 ? "+" : "") + percent(end),
          ),
        ),
    ),
    result.arms.length > ARMS && h("p.muted.small", `and ${counted(result.arms.length - ARMS, "more arm")}`),
  );
}

function testsCard({ name, tally, tests }) {
  const counts = Object.entries(ACTIONS).map(
    ([only, text]) =>
      only in tally &&
      h(`a.badge.over.${only}`, { href: viewOf("experiments", name, { only }) }, `${count(tally[only])} ${text}`),
  );
  const row = (test) =>
    h(
      "li.head",
      h("a.over.back", { href: viewOf("experiments", name, { key: test.key }) }, label(keyName(test.key))),
      verdictBadge(test, test.status),
    );
  return h(
    "article.card.verdict",
    title("experiments", name),
    tests.length ? [h("div.legend", counts), h("ul.leading", tests.map(row))] : empty("No data yet."),
  );
}

function streamCard(stream, span) {
  const { name, firing_count, units } = stream;
  const lines = streamLines(stream.lines, stream.labels.length ? "All keys pooled" : "All events");
  const values = stream.lines.map((line, place) =>
    h(
      `li.${line.firing?.length ? "firing" : ""}`,
      h("div.muted.small", named(lines[place].name, lines[place].colour)),
      h("strong", estimate(stream, line.mean, line)),
      unit(units.rate),
      line.firing?.length > 0 && h("div.small", "firing"),
      lines.length === 1 && h("span.muted.aside", interval(stream, line)),
      h("span.aside", overdispersedMark(line)),
    ),
  );
  const write = (end) => (stream.is_share ? percent(end) : String(Number(end.toPrecision(6))));
  const past = () =>
    lines.some(({ time }) => time.length)
      ? sparkline(`${name} over time`, lines, timeSpan(lines, span), streamRange(stream, lines), write)
      : empty("No history in this time.");
  return h(
    `article.card.${firing_count ? "firing" : ""}`,
    h(
      "div.head",
      title("streams", name),
      h("span.muted.small", streamFacts(stream).filter(Boolean).join(" · ")),
      firing_count > 0 && badge("firing", `${count(firing_count)} firing`),
    ),
    stream.example ? firstEvent(stream) : [h("ul.values", values), past()],
  );
}
