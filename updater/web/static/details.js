// A test's metrics, guardrails, segments and split.

import { liftColumns, rate, trusted } from "./arms.js";
import { h } from "./dom.js";
import { count, percent, share } from "./format.js";
import { list, sizeColumn } from "./list.js";
import { badge, card, label, named } from "./parts.js";
import { extent } from "./scales.js";
import { liftBar } from "./sparks.js";

const TONES = { passed: "stop", breached: "fix", mismatch: "fix", doubtful: "check" };
const SPLITS = {
  unchecked: "Not checked",
  ok: "No sign of a fault",
  doubtful: "The split is doubtful",
  mismatch: "Traffic is not split as intended",
};

const toned = (state, text = state) => badge(TONES[state] ?? "", text);

export function metrics(view) {
  const { result, metrics, primary } = view;
  if (!result.metrics) return null;
  const rows = Object.entries(result.metrics).flatMap(([of, { arms }]) =>
    armRows(of, arms, metrics[of] ?? view.stream),
  );
  const role = ({ of, scale }) =>
    of === primary ? "decides" : scale.guardrail ? `guardrail: at most ${percent(scale.guardrail)} worse` : "describes";
  const state = (row) => trusted(result, row.guardrail ?? row.status);
  const first = { field: "metric", title: "Metric", note: role };
  const cell = (row) => (row.guardrail ? toned(state(row), `guardrail ${state(row)}`) : h("span.muted", state(row)));
  return armList(view, "Metrics", rows, first, { field: "status", title: "Status", value: state, cell });
}

export function segments(view) {
  const rows = Object.entries(view.result.segments ?? {}).flatMap(([name, values]) =>
    Object.entries(values).flatMap(([value, { arms, split }]) =>
      armRows(`${name} = ${value}`, arms, view.stream).map((row) => ({ ...row, split: split.status })),
    ),
  );
  const last = { field: "split", title: "Split", cell: ({ split }) => toned(split) };
  const note = h("span.muted.small", "They describe, and decide nothing");
  return rows.length > 0 && armList(view, "Segments", rows, { field: "segment", title: "Segment" }, last, note);
}

/** `scale` says what the means are of. */
const armRows = (of, arms, scale) => Object.entries(arms).map(([arm, figures]) => ({ ...figures, of, arm, scale }));

function armList({ name, control, stream }, title, rows, first, last, beside) {
  const ends = rows.flatMap(({ safe_lift }) => Object.values(safe_lift ?? {})).filter((end) => Math.abs(end) < 2);
  const range = extent([-0.01, 0.01, ...ends]);
  const what = (row) => [h("strong", label(row.of)), first.note && h("div.muted.small.roomy", first.note(row))];
  return list({
    id: `${name}-${title.toLowerCase()}`,
    title,
    rows,
    beside,
    columns: [
      { ...first, value: ({ of }) => of, cell: what },
      { field: "arm", title: "Arm", cell: ({ arm }) => label(arm) },
      sizeColumn(stream),
      { field: "mean", title: "Mean", kind: "number.folds", cell: (row) => rate(row.scale, row) },
      ...liftColumns(({ arm }) => arm === control),
      { title: "Against no change", kind: "bars.roomy", cell: (row) => row.lift && liftBar(row, range) },
      { ...last, kind: "number" },
    ],
  });
}

/** The shares are those that the check itself used. */
export function split({ result }, arms) {
  const { status, shares } = result.split;
  const twice = result.users_in_two_arms > 0 && h("p", `Users seen in two arms: ${count(result.users_in_two_arms)}.`);
  const bar = (title, which) => [
    h("span.muted", title),
    h(
      "div.split",
      arms.map(({ name, colour }) => h("span", { vars: { colour, share: shares[name][which] } })),
    ),
  ];
  const written = ({ name, colour }) =>
    h(
      "span.named",
      named(`${name}:`, colour),
      h("span.whole", `${share(shares[name].seen)}, meant ${share(shares[name].intended)}`),
    );
  const made = card(
    "Split check",
    toned(status, SPLITS[status]),
    shares && [h("div.splits", bar("Seen", "seen"), bar("Meant", "intended")), h("div.legend", arms.map(written))],
    twice,
  );
  made.classList.add("check-of-split");
  return made;
}
