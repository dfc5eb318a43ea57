// The address holds all that is chosen: #/streams/NAME?key=…&search=…&sort=…&page=…&category=…&range=…&until=…

/** A report is not live: it holds all its data, and has no other views to go to. */
export const isLive = !document.querySelector("#report");

export function route() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [kind, name] = path.split("/");
  const choices = new URLSearchParams(query);
  if (name && ["streams", "experiments", "alerts"].includes(kind)) return { kind, path: `${kind}/${name}`, choices };
  return kind === "alerts" ? { kind: "notices", path: kind, choices } : { kind: "overview", path: "", choices };
}

export const chosen = (name) => route().choices.get(name) ?? "";

/** People edit addresses, so a number that makes no sense counts as none. */
export function chosenNumber(name, most = 1e12) {
  const value = Math.floor(Number(chosen(name)));
  return value >= 1 && value <= most ? value : null;
}

/** A list of labels in JSON. Anything else is taken for a single label. */
export function chosenKey() {
  if (!chosen("key")) return null;
  try {
    return JSON.parse(chosen("key")).map(String);
  } catch {
    return [chosen("key")];
  }
}

function address(path, choices, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === undefined || value === "") choices.delete(name);
    else choices.set(name, Array.isArray(value) ? JSON.stringify(value) : value);
  }
  return `#/${path}${choices.size ? `?${choices}` : ""}`;
}

/** This view with some choices changed. */
export function changed(changes) {
  const { path, choices } = route();
  return address(path, choices, changes);
}

/** Another view, over the same range of time. */
export function viewOf(kind, name, choices = {}) {
  const path = [kind, name && encodeURIComponent(name)].filter(Boolean).join("/");
  return address(path, new URLSearchParams(), { range: chosen("range"), until: chosen("until"), ...choices });
}
