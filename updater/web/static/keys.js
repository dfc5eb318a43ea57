// The list of a stream's keys.

import { h } from "./dom.js";
import { ago, capital, count, estimate, figureName, interval, number, withUnit } from "./format.js";
import { withQuery } from "./link.js";
import { keyColumns, list, sizeColumn } from "./list.js";
import { groupPage } from "./notices.js";
import { overdispersedMark, seriesColour } from "./parts.js";
import { changed, chosen, isLive } from "./route.js";
import { extent } from "./scales.js";
import { intervalBar } from "./sparks.js";

export function keyList(view) {
  const { name, table, category, categories, units, is_histogram } = view;
  const range = extent(table.rows.flatMap(({ lower, mean, upper }) => [lower, upper ?? mean]));
  const axis = h(
    "div.axis",
    range.map((end) => h("span", estimate(view, end, { lower: range[0], upper: range[1] }))),
  );
  const query = { format: "csv", search: chosen("search"), sort: table.sort, category: !is_histogram && category };
  const figure = (row) => [
    overdispersedMark(row),
    h("strong", estimate(view, row.mean, row)),
    h("div.narrow.muted.small", interval(view, row)),
  ];
  const quantile = (field, place) => ({
    field,
    title: field,
    kind: `number.${field === category ? "" : "roomy"}`,
    value: (row) => row.quantiles[place],
    cell: (row) => (field === category ? figure(row) : number(row.quantiles[place])),
  });
  const bound = (end) => ({
    field: !is_histogram && end,
    title: capital(end),
    kind: "number.muted.roomy",
    cell: (row) => estimate(view, row[end], row),
  });
  const figures = is_histogram
    ? [
        {
          field: "mle",
          title: "Mean",
          kind: "number.roomy",
          value: (row) => row.average,
          cell: (row) => number(row.average),
        },
        ...categories.map(quantile),
      ]
    : [
        { field: "total", title: capital(units.total), kind: "number.roomy", cell: (row) => count(row.total) },
        { field: "mean", title: withUnit(view, figureName(view)), kind: "number.folds", cell: figure },
      ];
  const isPart = !isLive && table.matched > table.rows.length;
  const note = isPart
    ? `The ${count(table.rows.length)} busiest of ${count(table.matched)}`
    : table.age > 5 && `Sorted ${ago(table.age)}`;
  return list({
    id: name,
    title: category === null ? "Keys" : `${figureName(view)}, by key`,
    rows: table.rows,
    remote: isLive && { ...table, csv: withQuery(`api/streams/${encodeURIComponent(name)}`, query) },
    beside: h("span.muted.small", note),
    identity: ({ key }) => key,
    isCurrent: ({ key }) => JSON.stringify(key) === JSON.stringify(view.subject?.key),
    columns: [
      ...keyColumns(view.labels, ({ key }) => isLive && changed({ key })),
      ...(isLive && view.firing_count ? [{ title: "Alert", cell: firingMarks }] : []),
      sizeColumn(view),
      ...figures,
      { title: axis, kind: "bars.roomy", cell: (row) => intervalBar(row, range, seriesColour(0)) },
      bound("lower"),
      bound("upper"),
    ],
  });
}

const firingMarks = ({ firing }) =>
  firing.map(({ alert, key }) =>
    h("a.badge.firing", { href: groupPage(alert, key) }, h("span.roomy", `${alert} `), "firing"),
  );
