// The address holds all that is chosen: #/streams/NAME?key=…&search=…&sort=…&page=…&category=…&range=…

export function route() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [kind, name] = path.split("/");
  const isDetail = ["streams", "experiments"].includes(kind) && name;
  return {
    kind: isDetail ? kind : "overview",
    path: isDetail ? `${kind}/${name}` : "",
    choices: new URLSearchParams(query),
  };
}

export const rangeSeconds = () => route().choices.get("range") ?? 3600;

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
  const path = kind ? `${kind}/${encodeURIComponent(name)}` : "";
  return address(path, new URLSearchParams(), { ...choices, range: route().choices.get("range") });
}
