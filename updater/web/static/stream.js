// A stream's page: what is firing on it, a close look at one key or at all of them pooled, and its keys.

import { chart, densities, overTime } from "./charts.js";
import { h } from "./dom.js";
import { capital, count, estimate, figureName, interval, labelled, number, percent, size, withUnit } from "./format.js";
import { firstEvent, rejectionList } from "./health.js";
import { keyList } from "./keys.js";
import { download } from "./link.js";
import { latestNotices } from "./notices.js";
import {
  card,
  empty,
  heading,
  isOverdispersed,
  label,
  legend,
  seriesColour,
  streamFacts,
  streamLines,
  tile,
} from "./parts.js";
import { changed, chosen, isLive } from "./route.js";
import { extent, streamRange, timeSpan } from "./scales.js";
import { intervalBar } from "./sparks.js";

export function streamView(view) {
  const { name, subject, firing, table, example } = view;
  const facts = [...streamFacts(view), isLive && !example && `${count(view.rate)} records arrive a second`];
  const title = heading(name, facts, isLive && !example && [categoryPicker(view), !table && csvButton(view)]);
  if (example)
    return [title, h("div.card", isLive ? firstEvent(view) : empty("No events.")), isLive && rejectionList(view)];
  const missing = [subjectHead("No such key", true), h("div.card", empty("This key has no data, or has expired."))];
  return [
    title,
    isLive &&
      firing.length > 0 &&
      h(
        "section.card.alerts.firing",
        { id: "firing" },
        latestNotices(firing, view.firing_count - firing.length, view.time),
      ),
    h("div.stack", subject ? closeLook(view) : missing),
    table && keyList(view),
    isLive && rejectionList(view),
  ];
}

function categoryPicker({ categories, category, is_histogram }) {
  const options = categories.map((name) => h("option", { value: name, selected: name === category && "" }, name));
  const name = is_histogram ? "Quantile" : "Category";
  return options.length > 0 && h("select", { "data-choice": "category", "aria-label": name }, options);
}

function csvButton({ name }) {
  const act = () => download(`api/streams/${encodeURIComponent(name)}?format=csv`, `${name}.csv`);
  return h("button", { type: "button", act }, "Download CSV");
}

const subjectHead = (name, isKey) =>
  h(
    "div.head",
    h("h2", { id: "subject" }, label(name)),
    isKey && h("a.back", { href: changed({ key: null }) }, "Show all keys pooled"),
  );

function closeLook(view) {
  const { subject, category, labels } = view;
  const place = Math.max(
      0,
      subject.lines.findIndex((line) => line.category === category),
    ),
    row = subject.lines[place];
  const { units } = view;
  return [
    labels.length > 0 &&
      subjectHead(subject.key ? labelled(labels, subject.key) : "All keys pooled", Boolean(subject.key)),
    h(
      "div.tiles.figures",
      tile(figureName(view), estimate(view, row.mean, row), units.rate),
      tile(`${percent(view.level)} interval`, interval(view, row), units.rate),
      tile(view.per ? "Time" : capital(units.n), size(view, row.n)),
      view.is_histogram ? tile("Mean", number(row.average)) : tile(capital(units.total), count(row.total)),
    ),
    isOverdispersed(row) && h("p.banner", { id: "overdispersed" }, overdispersion(row, !subject.key && view.keys > 1)),
    subject.learned && h("p.muted.small", { id: "learned" }, learnedPrior(view, subject)),
    h(
      "div.halves",
      view.is_histogram ? shares(view) : beliefs(view, seriesColour(place)),
      past(view) ?? (category !== null && !view.is_histogram && shares(view)),
    ),
  ];
}

function learnedPrior(view, { key, learned: { learned_by, fewest_keys, priors } }) {
  const [prior] = priors,
    by = learned_by.join(" and ");
  if (!prior && by && !key) return `A prior is learned for each ${by}. Choose a key to see its own.`;
  if (!prior) return `The prior is the default: one is learned from ${fewest_keys} keys or more${by && ` of a ${by}`}.`;
  const whose = labelled(
      learned_by,
      learned_by.map((it) => prior.labels[it]),
    ),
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

function beliefs(view, colour) {
  const { prior, posterior } = view.subject;
  const title = "Prior and posterior";
  if (!posterior.x?.length)
    return card(title, null, empty(`No posterior yet: ${posterior.problem ?? "it is too narrow to draw"}.`));
  const isWide = Boolean(chosen("wide"));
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
    chart("The densities of the prior and the posterior", () => densities(curves, view, isWide)),
  );
}

function past(view) {
  const lines = streamLines(view.subject.lines, figureName(view));
  if (!isLive && lines[0].time.length < 3) return null;
  if (lines[0].lower.every((end) => end === null)) return card("Over time", null, empty("No history in this time."));
  const scales = { isShare: view.is_share, span: timeSpan(lines, view.span), range: streamRange(view, lines) };
  const key =
    lines.length > 1
      ? legend(lines)
      : h("span.muted.small", `${withUnit(view, figureName(view))}, with its ${percent(view.level)} interval`);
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
        h("div.rate", h("strong", estimate(view, line.mean, line)), h("span.muted.small", interval(view, line))),
      ]),
    ),
  );
}
