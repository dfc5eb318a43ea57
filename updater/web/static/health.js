// What comes in: the first event, rejections, and the inputs.

import { h } from "./dom.js";
import { ago, count } from "./format.js";
import { hasToken } from "./link.js";
import { list } from "./list.js";
import { badge, label } from "./parts.js";

const forShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** The address is the one that this page came from, so it holds behind a proxy too. */
export function firstEvent({ name, example }) {
  const address = new URL(`api/streams/${encodeURIComponent(name)}/events`, location.href).href;
  const token = hasToken() ? ' -H "Authorization: Bearer $TOKEN"' : "";
  const command = `curl ${forShell(address)}${token} -d ${forShell(JSON.stringify(example))}`;
  const copy = () => navigator.clipboard.writeText(command);
  return h(
    "div.first",
    h("p.muted", `No events yet. This sends one${token && ", with a token that may write in $TOKEN"}:`),
    h("code", command),
    navigator.clipboard &&
      h("button", { type: "button", act: copy, "aria-label": `Copy the command for ${name}` }, "Copy"),
  );
}

export const rejectionList = ({ rejections, time }) =>
  rejections.length > 0 &&
  list({
    id: "rejections",
    title: "Rejections",
    rows: rejections,
    columns: [
      { field: "stream", title: "Stream", cell: ({ stream }) => label(stream ?? "–") },
      { field: "reason", title: "Reason", kind: "roomy" },
      { field: "example", title: "Latest", kind: "wraps" },
      { field: "count", title: "Events", kind: "number", cell: (row) => count(row.count) },
      {
        field: "time",
        title: "When",
        kind: "number.roomy",
        cell: (row) => (row.time ? ago(time - row.time) : "before the start"),
      },
    ],
  });

export const inputList = ({ inputs }) =>
  inputs.length > 0 &&
  list({
    id: "inputs",
    title: "Inputs",
    rows: inputs,
    columns: [
      { field: "name", title: "Input", cell: ({ name }) => label(name) },
      { field: "kind", title: "Kind", kind: "roomy" },
      { field: "error", title: "Health", cell: ({ error }) => (error ? badge("firing", "Failing") : badge("", "OK")) },
      {
        field: "figures",
        title: "Details",
        kind: "wraps",
        cell: ({ error, figures }) => [error && h("p", error), h("p.muted", figures)],
      },
    ],
  });
