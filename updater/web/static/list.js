// A table that can be searched, filtered, sorted, paged and downloaded. Its choices are in the address.
// The daemon does that work for a page's one long list, which is `remote`. A short list, and any in a report, is here whole.

import { h } from "./dom.js";
import { capital, count, size } from "./format.js";
import { download, save } from "./link.js";
import { card, empty, label } from "./parts.js";
import { changed, chosen, chosenNumber } from "./route.js";

const PAGE_ROWS = 25;
const WORTH_A_SEARCH = 10;
const FORMULA = /^([\t\r\n']|\s*[-=+@＝＋－＠])/;

/**
 * A column is {field, title, kind, cell(row), value(row)}. With no `field` it only shows, and with no `title` it is only
 * in the file. `remote` is the daemon's table with the address of its `csv`. `statuses` names the filters.
 */
export function list({ id, title, columns, rows, remote, statuses, beside, none, identity, isCurrent }) {
  const own = (choice) => (remote ? choice : `${id}.${choice}`);
  const fields = columns.filter((it) => it.field).map((it) => ({ value: (row) => row[it.field], ...it }));
  const table = remote || worked(rows, fields, own);
  const shown = columns.filter((column) => column.title !== undefined);
  const isNarrowed = Boolean(chosen(own("search")) || chosen(own("only")));
  const file = `${id}.csv`;
  const fetchFile = remote ? () => download(remote.csv, file) : () => save(csv(table.all, fields), file);
  const body = table.rows.map((row) =>
    h(
      "tr",
      { "data-key": identity && JSON.stringify(identity(row)), "aria-current": isCurrent?.(row) && "true" },
      shown.map(({ kind = "", field, cell = (it) => it[field] }) => h(`td.${kind}`, cell(row))),
    ),
  );
  const heads = shown.map((column) => head(column, table.sort, own));
  const made = card(
    title,
    [
      beside,
      (table.matched > (remote ? 0 : WORTH_A_SEARCH) || isNarrowed) && searchBox(title, own("search")),
      body.length > 0 &&
        h("button.quiet", { type: "button", "aria-label": `Download CSV: ${title}`, act: fetchFile }, "CSV ↓"),
    ],
    statuses && (table.matched > 0 || isNarrowed) && filters(table.tally, statuses, own),
    body.length
      ? h("div.scroll", h("table", h("thead", h("tr", heads)), h("tbody", body)))
      : empty(isNarrowed || table.matched ? "Nothing matches." : (none ?? "None.")),
    pager(table, own),
  );
  return Object.assign(made, { id: `list-${id}`, tabIndex: -1 });
}

/** A column for each label. Each leads to `href(row)`, but only the first is a stop for the keyboard. */
export const keyColumns = (labels, href) =>
  labels.map((name, place) => ({
    field: name,
    title: name,
    value: (row) => row.key[place] ?? null,
    cell(row) {
      const text = label((row.key[place] ?? "(past the limit)") || '""');
      return href(row) ? h("a", { href: href(row), tabindex: place ? -1 : null }, text) : text;
    },
  }));

export const sizeColumn = (stream) => ({
  field: "n",
  title: stream.per ? "Time" : capital(stream.units.n),
  kind: "number.roomy",
  cell: ({ n }) => size(stream, n),
});

/** What the daemon's `listing` does. */
function worked(rows, fields, own) {
  const words = chosen(own("search")).toLowerCase().split(/\s+/);
  const text = (row) => fields.map(({ value }) => value(row)).filter((it) => typeof it === "string");
  const found = rows.filter((row) => words.every((word) => text(row).join(" ").toLowerCase().includes(word)));
  const tally = {};
  for (const { status } of found) tally[status] = (tally[status] ?? 0) + 1;
  const all = found.filter(({ status }) => [status, ""].includes(chosen(own("only"))));
  const sort = chosen(own("sort"));
  const value = fields.find(({ field }) => field === sort.replace(/^-/, ""))?.value;
  if (value) all.sort((one, other) => compare(value(one) ?? null, value(other) ?? null, sort.startsWith("-") ? -1 : 1));
  const page = chosenNumber(own("page")) ?? 1;
  const part = all.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS);
  return { all, rows: part, matched: all.length, tally, sort, page, page_rows: PAGE_ROWS };
}

function compare(one, other, direction) {
  if (one === null || other === null) return (one === null) - (other === null);
  return direction * ((one > other) - (one < other));
}

/** As the daemon writes it: text is quoted, and cannot pass for a formula. */
function csv(rows, fields) {
  const cell = (it) =>
    typeof it === "string" ? `"${FORMULA.test(it) ? "'" : ""}${it.replaceAll('"', '""')}"` : (it ?? "");
  const lines = [fields.map(({ field }) => field), ...rows.map((row) => fields.map(({ value }) => value(row)))];
  return new Blob(["\ufeff", ...lines.map((line) => `${line.map(cell).join(",")}\r\n`)], { type: "text/csv" });
}

/** Numbers are sorted from the greatest at first, and text from A. */
function head({ field, title, kind = "" }, sort, own) {
  if (!field) return h(`th.${kind}`, { scope: "col" }, title);
  const order = sort === field ? "ascending" : sort === `-${field}` ? "descending" : null;
  const next = order === "ascending" || (!order && kind.includes("number")) ? `-${field}` : field;
  const href = changed({ [own("sort")]: next, [own("page")]: null });
  return h(`th.${kind}`, { scope: "col", "aria-sort": order }, h("a", { href }, title));
}

const searchBox = (title, choice) =>
  h("input", {
    id: `search-${choice}`,
    type: "search",
    "data-choice": choice,
    maxlength: 200,
    placeholder: "Search",
    "aria-label": `Search: ${title}`,
    value: chosen(choice),
  });

function filters(tally, statuses, own) {
  const only = chosen(own("only"));
  const filter = (status, text) =>
    h(
      `a.badge.filter.${status}`,
      {
        href: changed({ [own("only")]: status, [own("page")]: null }),
        "data-key": status || "all",
        "aria-current": status === only && "true",
      },
      text,
    );
  const total = Object.values(tally).reduce((sum, it) => sum + it, 0);
  return h(
    "div.legend",
    filter("", `All ${count(total)}`),
    Object.entries(statuses).map(
      ([status, name]) =>
        (status in tally || status === only) && filter(status, `${count(tally[status] ?? 0)} ${name}`),
    ),
  );
}

function pager({ rows, matched, page, page_rows }, own) {
  const first = (page - 1) * page_rows;
  const hasMore = first + page_rows < matched;
  const step = (text, to, isOpen) =>
    h(
      "a.button",
      { href: changed({ [own("page")]: isOpen ? to : page }), "aria-disabled": isOpen ? null : "true" },
      text,
    );
  if (page === 1 && !hasMore) return null;
  return h(
    "nav.head",
    { "aria-label": "Pages" },
    h("span.muted", rows.length ? `${count(first + 1)} to ${count(first + rows.length)} of ${count(matched)}` : ""),
    step("Previous", Math.max(1, Math.min(page - 1, Math.ceil(matched / page_rows))), page > 1),
    step("Next", page + 1, hasMore),
  );
}
