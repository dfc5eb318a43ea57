// Requests to the daemon. A token stays in this browser, and leaves it only in a header.

import { rangeSeconds } from "./period.js";
import { chosen, chosenKey, chosenNumber, route } from "./route.js";

const TOKEN = "updater.token";
const PATIENCE_MS = 20_000;

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => Boolean(localStorage.getItem(TOKEN));
export const keepToken = (token) => localStorage.setItem(TOKEN, token.replace(/[^ -~]/g, "").trim());

/** Paths are relative, so that a proxy may serve the page under any prefix. */
async function request(path, signal) {
  const headers = hasToken() ? { Authorization: `Bearer ${localStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(path, { headers, signal });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  return response;
}

export const withQuery = (path, query) =>
  `${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;

/** Where the daemon has the view that is in the address. */
export const viewPath = (format) =>
  withQuery(`api/views/${route().path || "overview"}`, {
    ...Object.fromEntries(["search", "only", "sort", "category"].map((name) => [name, chosen(name)])),
    key: chosenKey() && JSON.stringify(chosenKey()),
    page: chosenNumber("page", 1e9),
    seconds: rangeSeconds(),
    until: chosenNumber("until"),
    format,
  });

export async function fetchView() {
  const response = await request(viewPath(), AbortSignal.timeout(PATIENCE_MS));
  return { ...(await response.json()), age: Number(response.headers.get("Age")) };
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A plain link cannot carry the token. */
export async function download(path, name) {
  try {
    save(await (await request(path)).blob(), name);
  } catch (error) {
    alert(`The download failed: ${error.message}`);
  }
}
