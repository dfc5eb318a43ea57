// Notices, each of which leads to its group's page.

import { h } from "./dom.js";
import { ago, count, moment } from "./format.js";
import { list } from "./list.js";
import { badge, label } from "./parts.js";
import { isLive, viewOf } from "./route.js";

const AFTERMATH_S = 900;
const NAMES = { firing: "Firing", fired: "Fired", resolved: "Resolved" };
const STATUSES = { firing: "firing", fired: "fired earlier", resolved: "resolved" };

export const groupPage = (alert, key, choices) =>
  viewOf("alerts", alert, { key, range: null, until: null, ...choices });

/** A past notice leads to its own time. */
function title({ alert, group, key, status, time, is_declared }, now) {
  const text = [alert, group].filter(Boolean).join(" · ");
  if (!is_declared) return h("strong", text);
  const until = status !== "firing" && time + AFTERMATH_S < now ? Math.round(time + AFTERMATH_S) : null;
  return h("a.back", { href: groupPage(alert, key, { until }) }, h("strong", text));
}

const statusBadge = ({ status }) => badge(status, NAMES[status]);

const sayings = ({ present, text }) =>
  present ? [h("p", `Now: ${present}`), h("p.muted.small", `When it fired: ${text}`)] : h("p.muted", text);

/** The few that another page has room for. */
export function latestNotices(rows, more, now) {
  const items = rows.map((row) =>
    h(
      "li.notice",
      { "data-key": JSON.stringify([row.alert, row.key]) },
      statusBadge(row),
      h("div.says", title(row, now), sayings(row)),
      h("span.muted.small", { title: moment(row.time) }, ago(now - row.time)),
    ),
  );
  const rest = h("a.back", { href: viewOf("alerts", null, { only: "firing" }) }, `and ${count(more)} more firing`);
  return h("ul", items, more > 0 && h("li.notice", rest));
}

export function noticeList({ rows, remote, now }) {
  const when = ({ time }) => [h("div", moment(time)), isLive && h("div.muted.small", ago(now - time))];
  return list({
    id: "notices",
    title: "Notices",
    rows,
    remote,
    statuses: STATUSES,
    none: "No alert has fired.",
    identity: ({ alert, key, time, status }) => [alert, key, time, status === "resolved"],
    columns: [
      { field: "status", title: "State", cell: statusBadge },
      {
        field: "alert",
        title: "Alert",
        kind: "wraps",
        cell: (row) => [title(row, now), sayings(row), h("div.narrow.muted.small", moment(row.time))],
      },
      { field: "group" },
      { field: "severity", title: "Severity", kind: "roomy", cell: ({ severity }) => label(severity ?? "–") },
      {
        field: "time",
        title: "When",
        kind: "number.roomy",
        cell: when,
        value: ({ time }) => new Date(1000 * time).toISOString(),
      },
      { field: "text" },
    ],
  });
}
