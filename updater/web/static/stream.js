import { chart, densities, overTime } from "./charts.js";
import { h } from "./dom.js";
import { ago, count, estimate, interval, keyName, number, percent } from "./format.js";
import {
  card,
  overdispersedMark,
  empty,
  heading,
  isOverdispersed,
  keyCells,
  label,
  legend,
  notices,
  pager,
  searchBox,
  seriesColour,
  streamFacts,
  streamLines,
  table,
  tile,
} from "./parts.js";
import { changed, route } from "./route.js";
import { extent, streamRange, timeSpan } from "./scales.js";
import { intervalBar } from "./sparks.js";

export function streamView(view, isLive = true) {
  const { subject, firing } = view;
  return [
    heading(
      view,
      [...streamFacts(view), isLive && `${count(view.rate)} events a second`],
      isLive,
      isLive && [categoryPicker(view), csvLink(view)],
    ),
    isLive &&
      firing.length > 0 &&
      h(
        "section.card.alerts.firing",
        { id: "firing" },
        notices(firing.toReversed(), view.firing_count - firing.length, view.time),
      ),
    h(
      "div.stack",
      subject
        ? closeLook(view, isLive)
        : [subjectHead("No such key", true), h("div.card", empty("This key has no data, or has expired."))],
    ),
    view.table && keys(view, isLive),
  ];
}

function categoryPicker({ categories, category, is_histogram }) {
  const options = categories.map((name) => h("option", { value: name, selected: name === category && "" }, name));
  const name = is_histogram ? "Quantile" : "Category";
  return options.length > 0 && h("select", { "data-choice": "category", "aria-label": name }, options);
}

function csvLink({ name }) {
  const search = route().choices.get("search"),
    query = new URLSearchParams({ format: "csv", ...(search && { search }) });
  return h(
    "a.button",
    { href: `api/streams/${encodeURIComponent(name)}?${query}`, download: `${name}.csv` },
    "Download CSV",
  );
}

const subjectHead = (name, isKey) =>
  h(
    "div.head",
    h("h2", { id: "subject" }, label(name)),
    isKey && h("a.back", { href: changed({ key: null }) }, "Show all keys pooled"),
  );

function closeLook(view, isLive) {
  const { subject, category, labels } = view;
  const place = Math.max(
      0,
      subject.lines.findIndex((line) => line.category === category),
    ),
    row = subject.lines[place];
  const name = subject.key
    ? labels.map((it, at) => `${it} = ${keyName([subject.key[at]])}`).join(", ")
    : "All keys pooled";
  const [nName, totalName] = countNames(view);
  return [
    labels.length > 0 && subjectHead(name, Boolean(subject.key)),
    h(
      "div.tiles.figures",
      tile(figureName(view), estimate(view, row.mean, row)),
      tile(`${percent(view.level)} interval`, interval(view, row)),
      tile(nName, count(row.n)),
      view.is_histogram ? tile("Mean", number(row.average)) : tile(totalName, count(row.total)),
    ),
    isOverdispersed(row) && h("p.banner", { id: "overdispersed" }, overdispersion(row, !subject.key && view.keys > 1)),
    subject.learned && h("p.muted.small", { id: "learned" }, learnedPrior(view, subject)),
    h(
      "div.halves",
      view.is_histogram ? shares(view) : beliefs(view, seriesColour(place), isLive),
      past(view, isLive) ?? (category !== null && !view.is_histogram && shares(view)),
    ),
  ];
}

function figureName({ category, is_histogram }) {
  return category === null ? "Mean" : is_histogram ? category : `Share of ${category}`;
}

function learnedPrior(view, { key, learned: { learned_by, fewest_keys, priors } }) {
  const [prior] = priors,
    by = learned_by.join(" and ");
  if (!prior && by && !key) return `A prior is learned for each ${by}. Choose a key to see its own.`;
  if (!prior) return `The prior is the default: one is learned from ${fewest_keys} keys or more${by && ` of a ${by}`}.`;
  const whose = learned_by.map((it) => `${it} = ${keyName([prior.labels[it]])}`).join(", "),
    mean = view.category === null ? prior.mean : prior.mean[view.categories.indexOf(view.category)];
  return (
    `The prior is learned from ${count(prior.keys)} keys${whose && ` with ${whose}`}: ` +
    `mean ${estimate(view, mean)}, strength ${number(prior.strength)}.`
  );
}

function overdispersion({ dispersion }, isPooled) {
  const effect = isPooled
    ? "The keys differ, or events come in bursts"
    : `The interval is about ${number(Math.sqrt(dispersion), 2)} times too narrow`;
  return `These counts are overdispersed: their variance is ${number(dispersion, 2)} times their mean. ${effect}.`;
}

function countNames({ category, is_share, counts_events, is_histogram }) {
  if (category !== null && !is_histogram) return ["All counts", "In category"];
  return is_share ? ["Trials", "Successes"] : counts_events ? ["Exposure", "Events"] : ["Values", "Sum"];
}

function beliefs({ subject: { prior, posterior }, is_share }, colour, isLive) {
  const title = "Prior and posterior";
  if (!posterior.x?.length)
    return card(title, null, empty(`No posterior yet: ${posterior.problem ?? "it is too narrow to draw"}.`));
  const isWide = route().choices.has("wide");
  const curves = [
    ...(prior.x?.length ? [{ ...prior, name: "Prior", colour: "var(--neutral)", faint: true }] : []),
    { ...posterior, name: "Posterior", colour },
  ];
  const zoom =
    curves.length > 1 &&
    !prior.is_discrete &&
    isLive &&
    h(
      "a.back.small",
      { href: changed({ wide: isWide ? null : 1 }) },
      isWide ? "Zoom to posterior" : "Show whole prior",
    );
  return card(
    title,
    [legend(curves), zoom, prior.problem && h("span.muted.small", "The prior is improper")],
    chart("The densities of the prior and the posterior", () => densities(curves, is_share, isWide)),
  );
}

function past(view, isLive) {
  const lines = streamLines(view.subject.lines, "Mean");
  if (!isLive && lines[0].time.length < 3) return null;
  if (lines[0].lower.every((end) => end === null)) return card("Over time", null, empty("Nothing to draw yet."));
  const scales = { isShare: view.is_share, span: timeSpan(lines, isLive), range: streamRange(view, lines) };
  const key =
    lines.length > 1 ? legend(lines) : h("span.muted.small", `${figureName(view)}, with its ${percent(view.level)} interval`);
  return card(
    "Over time",
    key,
    chart("The mean and its interval over time", () => overTime(lines, scales)),
  );
}

function shares(view) {
  const { lines } = view.subject,
    range = [0, extent(lines.map((line) => line.upper ?? line.mean))[1]];
  return card(
    view.is_histogram ? "Quantiles" : "Commonest categories",
    null,
    h(
      "div.rates",
      lines.map((line, place) => [
        label(line.category),
        intervalBar(line, range, seriesColour(place)),
        h("strong", estimate(view, line.mean, line)),
      ]),
    ),
  );
}

function keys(view, isLive) {
  const { rows, sort } = view.table,
    chosen = JSON.stringify(view.subject?.key);
  const range = extent(rows.flatMap(({ lower, mean, upper }) => [lower, upper ?? mean])),
    ends = { lower: range[0], upper: range[1] };
  const head = (kind, text, field, first = `-${field}`) => {
    const order = sort === field ? "ascending" : sort === `-${field}` ? "descending" : null;
    const next = { ascending: `-${field}`, descending: field }[order] ?? first;
    return h(kind, { "aria-sort": order }, isLive ? h("a", { href: changed({ sort: next, page: null }) }, text) : text);
  };
  const [nName, totalName] = countNames(view);
  const heads = [
    view.labels.map((name) => head("th", name, name, name)),
    head("th.number", nName, "n"),
    view.is_histogram
      ? [head("th.number.roomy", "Mean", "mle"), view.categories.map((name) => head("th.number", name, name))]
      : [head("th.number.roomy", totalName, "total"), head("th.number", "Mean", "mean")],
    h(
      "th.bars",
      h(
        "div.axis.roomy",
        range.map((end) => h("span", estimate(view, end, ends))),
      ),
    ),
    view.is_histogram
      ? [h("th.number.roomy", "Lower"), h("th.number.roomy", "Upper")]
      : [head("th.number.roomy", "Lower", "lower"), head("th.number.roomy", "Upper", "upper")],
  ];
  const quantileCell = (value, place) =>
    h("td.number", view.categories[place] === view.category ? h("strong", number(value)) : number(value));
  const body = rows.map((row) =>
    h(
      "tr",
      { "aria-current": JSON.stringify(row.key) === chosen && "true" },
      keyCells(row.key, isLive),
      h("td.number", count(row.n)),
      view.is_histogram
        ? [h("td.number.roomy", number(row.average)), row.quantiles.map(quantileCell)]
        : [
            h("td.number.roomy", count(row.total)),
            h("td.number", overdispersedMark(row), h("strong", estimate(view, row.mean, row))),
          ],
      h("td.bars", intervalBar(row, range, seriesColour(0))),
      [row.lower, row.upper].map((end) => h("td.number.muted.roomy", estimate(view, end, row))),
    ),
  );
  return card(
    view.category === null ? "Keys" : `${figureName(view)}, by key`,
    isLive && [h("span.muted.small", view.table.age > 5 && `Sorted ${ago(view.table.age)}`), searchBox("keys")],
    rows.length ? table(heads, body) : empty(view.keys ? "No key matches." : "No data yet."),
    pager(view.table, isLive),
  );
}
