import { armRange, colouredArms, liftChart, rateWithCounts, verdictBadge } from "./arms.js";
import { h } from "./dom.js";
import { ago, count, counted, estimate, interval, keyName, percent } from "./format.js";
import {
  badge,
  card,
  overdispersedMark,
  empty,
  label,
  named,
  notices,
  seriesColour,
  streamFacts,
  streamLines,
  table,
  tile,
} from "./parts.js";
import { viewOf } from "./route.js";
import { streamRange } from "./scales.js";
import { intervalBar, sparkline } from "./sparks.js";

const ARMS = 6;

export function overview(view) {
  const { streams, experiments } = view;
  return [
    view.reload_failed &&
      h(
        "p.banner",
        { id: "reload" },
        "The last reload was refused, so the earlier config is still in force. The daemon's log says why.",
      ),
    h("div.halves.pulse", tiles(view), alerts(view)),
    experiments.length > 0 && [h("h2.section", "Experiments"), h("div.halves", experiments.map(experimentCard))],
    h("h2.section", "Streams"),
    streams.length
      ? h(
          "div.grid",
          streams.map((stream) => streamCard(stream, view.firing)),
        )
      : empty("The config has no streams."),
    view.rejections.length > 0 && rejections(view),
  ];
}

function tiles({ rate, rates, streams, rejected }) {
  const lines = [{ ...rates, colour: seriesColour(0) }];
  const top = 1.1 * Math.max(1, ...rates.mean);
  return h(
    "div.tiles",
    h(
      "div.card.tile.wide",
      h(
        "div.beside",
        h("div", h("span.muted", "Events a second"), h("strong", { id: "rate" }, count(rate))),
        rates.time.length > 1 &&
          sparkline(
            "Events a second over time",
            [{ ...lines[0], lower: rates.mean.map(() => 0), upper: rates.mean }],
            [0, top],
          ),
      ),
    ),
    tile("Accepted", count(streams.reduce((sum, stream) => sum + stream.accepted, 0))),
    tile("Rejected", count(rejected)),
  );
}

function alerts({ alerts, firing, firing_count, resolved, time }) {
  const shown = [...firing.toReversed(), ...resolved.toReversed().slice(0, Math.max(0, 2 - firing.length))];
  return h(
    `section.card.alerts.${firing_count ? "firing" : ""}`,
    h(
      "div.head",
      h("h2", "Alerts"),
      h(
        "span.muted.small",
        alerts ? `${firing_count ? count(firing_count) : "None"} firing · ${counted(alerts, "alert")} set` : "",
      ),
    ),
    shown.length
      ? notices(shown, firing_count - firing.length, time)
      : h("p.muted.notice", alerts ? "All is quiet." : "The config has no alerts."),
  );
}

function experimentCard(experiment) {
  const { name, each, result, stream, verdicts, control } = experiment;
  const title = h("h3", h("a.opens", { href: viewOf("experiments", name) }, name));
  if (!result) return h("article.card.verdict", title, empty("No data yet."));
  const arms = colouredArms(experiment).slice(0, ARMS),
    range = armRange(arms),
    lifts = liftChart(arms);
  const tally = Object.entries(verdicts).map(([verdict, tests]) => badge(verdict, `${count(tests)} ${verdict}`));
  return h(
    `article.card.verdict.${each.length ? "" : result.verdict}`,
    h("div.head", title, each.length ? tally : verdictBadge(result)),
    each.length > 0 && h("div.muted.small", label(`The busiest test: ${keyName(Object.values(result.labels))}`)),
    h("p", result.reason),
    h(
      "div.duo",
      h(
        "div.rates",
        arms.map((arm) => [
          named(arm.name, arm.colour),
          intervalBar(arm, range, arm.colour),
          rateWithCounts(stream, arm),
        ]),
      ),
      lifts.lines.length > 0 &&
        h(
          "div.lifts",
          h("div.muted.small", label(`Lift over ${control}`)),
          sparkline("The lift over time", lifts.lines, lifts.range, (end) => (end > 0 ? "+" : "") + percent(end)),
        ),
    ),
    result.arms.length > ARMS && h("p.muted.small", `and ${counted(result.arms.length - ARMS, "more arm")}`),
  );
}

function streamCard(stream, allFiring) {
  const firing = allFiring.filter((notice) => notice.stream === stream.name);
  const lines = streamLines(stream.lines, stream.labels.length ? "All keys pooled" : "Mean");
  const isFiring = ({ key }) =>
    key && firing.some(({ labels }) => stream.labels.every((name, place) => labels[name] === key[place]));
  const values = stream.lines.map((line, place) =>
    h(
      `li.${isFiring(line) ? "firing" : ""}`,
      h("div.muted.small", named(lines[place].name, lines[place].colour)),
      h("strong", estimate(stream, line.mean, line)),
      lines.length === 1 && h("span.muted.aside", interval(stream, line)),
      h("span.aside", overdispersedMark(line)),
    ),
  );
  const write = (end) => (stream.is_share ? percent(end) : String(Number(end.toPrecision(6))));
  return h(
    `article.card.${firing.length ? "firing" : ""}`,
    h(
      "div.head",
      h("h3", h("a.opens", { href: viewOf("streams", stream.name) }, stream.name)),
      h("span.muted.small", streamFacts(stream).filter(Boolean).join(" · ")),
    ),
    lines.length
      ? [h("ul.values", values), sparkline(`${stream.name} over time`, lines, streamRange(stream, lines), write)]
      : empty("No data yet."),
  );
}

function rejections({ rejections, time }) {
  const rows = rejections.map((it) =>
    h(
      "tr",
      h("td", it.stream === null ? "–" : label(it.stream)),
      h("td.roomy", it.reason),
      h("td.wraps", it.example),
      h("td.number", count(it.count)),
      h("td.number.muted.roomy", it.time ? ago(time - it.time) : "before the start"),
    ),
  );
  const heads = [
    h("th", "Stream"),
    h("th.roomy", "Reason"),
    h("th", "Latest"),
    h("th.number", "Events"),
    h("th.number.roomy", "When"),
  ];
  return card("Rejections", null, table(heads, rows));
}
