// The page of all alerts, and an alert's own: its groups, or one of them.

import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { budgetLeft, groupView, stateBadge } from "./group.js";
import { viewPath } from "./link.js";
import { keyColumns, list } from "./list.js";
import { groupPage, noticeList } from "./notices.js";
import { badge, empty, heading, label } from "./parts.js";
import { viewOf } from "./route.js";

const KINDS = { threshold: "threshold", budget: "error budget", absent: "absence", change: "change", spike: "spike" };
const STATES = {
  firing: "firing",
  pending: "pending",
  unsure: "unsure",
  learning: "learning",
  history: "with old data",
  ok: "ok",
};

export function allAlerts({ rules, table, time }) {
  const firing = rules.reduce((sum, rule) => sum + rule.firing, 0);
  return [
    heading("Alerts", [
      firing ? `${counted(firing, "group")} firing` : "Nothing is firing",
      `${counted(rules.length, "alert")} set`,
    ]),
    list({
      id: "alerts",
      title: "Rules",
      rows: rules,
      none: "The config has no alerts.",
      identity: ({ name }) => name,
      columns: [
        { field: "firing", title: "State", cell: ruleBadge },
        { field: "name", title: "Alert", cell: ({ name }) => h("a", { href: groupPage(name) }, label(name)) },
        { field: "kind", title: "Kind", kind: "roomy", cell: ({ kind }) => KINDS[kind] },
        { field: "stream" },
        { field: "rule", title: "Rule", kind: "wraps" },
      ],
    }),
    noticeList({ remote: { ...table, csv: viewPath("csv") }, now: time }),
  ];
}

const ruleBadge = ({ firing, failure }) =>
  failure ? badge("firing", "Failed") : firing ? badge("firing", `${count(firing)}\u00a0firing`) : badge("", "Quiet");

export function alertView(view) {
  const { name, stream, by, table, group, failure } = view;
  const toGroups = by.length > 0 && !table && h("a.button", { href: groupPage(name) }, "All its groups");
  return [
    heading(
      name,
      [`${KINDS[view.kind]} alert`, view.severity && `severity ${view.severity}`],
      toGroups,
      h("a.button", { href: viewOf("streams", stream.name) }, label(`Stream ${stream.name}`)),
    ),
    failure && h("p.banner", `This alert has failed with ${failure}. Reload the config.`),
    group ? groupView(view, rule(view)) : h("section.card", rule(view)),
    table && groups(view),
    !group && !table && !failure && h("div.card", empty("This alert has had no events for such a group.")),
  ];
}

/** Of the annotations, only a web address becomes a link. */
const rule = ({ rule, annotations }) => [
  h("p.muted", rule),
  Object.entries(annotations).map(([name, text]) =>
    h(
      "p",
      h("span.muted", `${name}: `),
      /^https?:\/\/\S+$/.test(text) ? h("a.back", { href: text, rel: "noreferrer" }, text) : text,
    ),
  ),
];

function groups({ name, by, kind, table, groups, explained }) {
  const note = `The ${count(explained)} nearest to firing, of ${count(groups)}. Search for any other.`;
  return list({
    id: name,
    title: "Groups",
    remote: { ...table, csv: viewPath("csv") },
    statuses: STATES,
    beside: groups > explained && h("span.muted.small", note),
    none: "It has had no events yet.",
    identity: ({ key }) => key,
    columns: [
      ...keyColumns(by, ({ key }) => groupPage(name, key)),
      { field: "status", title: "State", cell: ({ status }) => stateBadge(status) },
      kind === "budget" && {
        field: "budget_left",
        title: "Budget",
        kind: "number",
        cell: (row) => budgetLeft(row.budget_left),
      },
      { field: "reason", title: "Why", kind: kind === "budget" ? "wraps.roomy" : "wraps" },
    ].filter(Boolean),
  });
}
