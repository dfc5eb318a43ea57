// One group of an alert: where it stands, its level against the threshold, and which keys moved.

import { chart, overTime } from "./charts.js";
import { h } from "./dom.js";
import { ago, capital, count, counted, estimate, labelled, moment, number, share, span, withUnit } from "./format.js";
import { keyColumns, list, sizeColumn } from "./list.js";
import { noticeList } from "./notices.js";
import { badge, card, empty, label, meter, seriesColour, tile } from "./parts.js";
import { viewOf } from "./route.js";
import { streamRange, timeSpan } from "./scales.js";

export const stateBadge = (state) => badge(state ?? "", state === "ok" ? "OK" : capital(state ?? "gone"));

export const budgetLeft = (left) =>
  left === null ? "–" : left >= 0 ? `${share(left)} left` : `spent ${number(1 - left)} times over`;

export function groupView(view, rule) {
  const { group, by, time } = view;
  const { status, reason, fired } = group;
  return [
    h(
      `section.card.verdict.${status ?? ""}`,
      { id: "standing" },
      h(
        "div.named",
        stateBadge(status),
        h("h2.clipped", label(by.length ? labelled(by, group.key) : "All keys pooled")),
      ),
      h("p.sentence", reason ?? "Its keys have expired or been reset."),
      fired.time && h("p", h("span.muted", `Fired ${moment(fired.time)}, ${ago(time - fired.time)}: `), fired.text),
      rule,
    ),
    level(view),
    view.kind === "budget" && budget(group),
    group.moved && moved(view),
    noticeList({ rows: group.notices.map((row) => ({ ...row, is_declared: true })), now: time }),
  ];
}

function level({ stream, group, span: period }) {
  const { history, marks, firings, figure } = group;
  const title = withUnit(stream, figure);
  if (!history.time.length) return card(title, null, empty("The history has no events of this group in this time."));
  const lines = [{ ...history, name: figure, colour: seriesColour(0) }];
  const range = streamRange(
    stream,
    lines,
    marks.map(({ value }) => value),
  );
  const scales = { isShare: stream.is_share, span: timeSpan(lines, period), range, marks, firings };
  return card(
    title,
    h("span.muted.small", "Each point is from its own step. Shaded while firing."),
    chart("The group's level over time, with its threshold and when it fired", () => overTime(lines, scales)),
  );
}

function budget({ budget, burn_rates }) {
  const burns = Object.entries(burn_rates ?? {}).map(([length, rate]) =>
    tile(`Burn over ${length}`, number(rate), "times"),
  );
  return [
    budget &&
      card(
        "Error budget",
        h("strong", budgetLeft(budget.left)),
        meter("Error budget left", budget.left),
        h(
          "p.muted",
          `${count(budget.failed)} failed in the last ${span(budget.period)}, where the traffic allows ${count(budget.allowed)}.`,
        ),
      ),
    h("div.tiles", burns),
  ];
}

function moved({ stream, group }) {
  const { rows, keys, since, until } = group.moved;
  const figure = (field, title) => ({
    field,
    title: withUnit(stream, title),
    kind: "number",
    cell: (row) => estimate(stream, row[field]),
  });
  return list({
    id: "moved",
    title: "Which keys moved",
    none: "No key moved in this time.",
    rows,
    beside: h(
      "span.muted.small",
      `${count(rows.length)} of ${counted(keys, "key")}, in the ${span(until - since)} from ${moment(since)}`,
    ),
    identity: ({ key }) => key,
    columns: [
      ...keyColumns(stream.labels, ({ key }) => viewOf("streams", stream.name, { key })),
      figure("before", "Before"),
      figure("during", "Then"),
      sizeColumn(stream),
      { field: "share", title: "Part of the move", kind: "number.folds", cell: (row) => share(row.share) },
    ],
  });
}
