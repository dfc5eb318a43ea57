// Requests to the daemon. A token stays in this browser, and leaves it only in a header.

import { rangeSeconds } from "./route.js";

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

async function request(path, signal) {
  const headers = hasToken() ? { Authorization: `Bearer ${localStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(path, { headers, signal });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  return response;
}

export async function fetchView({ path, choices }) {
  const query = new URLSearchParams({ seconds: rangeSeconds() });
  for (const name of ["key", "search", "sort", "category", "page"])
    if (choices.has(name)) query.set(name, choices.get(name));
  const response = await request(`api/views/${path || "overview"}?${query}`, AbortSignal.timeout(PATIENCE_MS));
  return { ...(await response.json()), age: Number(response.headers.get("Age")) };
}

/** A plain link cannot carry the token. */
export async function download(link) {
  const href = URL.createObjectURL(await (await request(link.href)).blob());
  Object.assign(document.createElement("a"), { href, download: link.download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
