// Asks for the view in the address once a second, and says when what is on the screen is no longer current.
// It polls because a browser allows only six open streams to one address, over all its tabs.

import { alertView, allAlerts } from "./alerts.js";
import { drawCharts } from "./charts.js";
import {} from "./controls.js";
import { h, render } from "./dom.js";
import { experimentView } from "./experiment.js";
import { ago } from "./format.js";
import { Refusal, fetchView, hasToken, keepToken } from "./link.js";
import { overview } from "./overview.js";
import { pastBanner, periodControls } from "./period.js";
import { route, viewOf } from "./route.js";
import { streamView } from "./stream.js";

const EVERY_MS = 1000;
const STALE_MS = 4000;
const VIEWS = { overview, streams: streamView, experiments: experimentView, alerts: alertView, notices: allAlerts };
const [main, link, stale, period, theme] = ["main", "#link", "#stale", "#period", "#theme"].map((it) =>
  document.querySelector(it),
);

let turn = 0,
  timer,
  shownPath,
  heard = Date.now(),
  unanswered = null, // since when
  hasHeard = false,
  age = 0;

async function refresh() {
  const mine = ++turn,
    place = route();
  clearTimeout(timer);
  unanswered ??= Date.now();
  const view = await fetchView().catch((error) => error);
  if (mine !== turn) return;
  if (!document.hidden) timer = setTimeout(refresh, EVERY_MS);
  age = view.age ?? 0;
  if (!(view instanceof Error)) {
    const hasCharts = place.kind !== "notices" && (place.kind !== "alerts" || view.group);
    render(period, hasCharts ? periodControls(view) : []);
    show(place, view.name, [writeError(view), hasCharts && pastBanner(), VIEWS[place.kind](view)]);
  } else if (view.status === 401) show(place, "Token", [signIn()]);
  else if (view instanceof Refusal && view.status < 500) show(place, "Not found", [refused(view)]);
}

function show(place, title, content) {
  if (shownPath !== undefined && shownPath !== place.path) {
    main.replaceChildren();
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  [heard, unanswered, hasHeard, shownPath] = [Date.now(), null, true, place.path];
  document.title = title ? `${title} · updater` : "updater";
  render(main, content);
  showLink();
  drawCharts(main);
}

function showLink() {
  const silence = Date.now() - heard;
  // Time that the browser spends drawing is not the daemon's silence.
  const isStale = unanswered !== null && Date.now() - unanswered > STALE_MS - EVERY_MS;
  const state = isStale ? "Stale" : hasHeard ? "Live" : "Connecting";
  const text = !isStale && 1000 * age > STALE_MS ? `As of ${ago(age)}` : state;
  if (link.textContent !== text) [link.textContent, link.dataset.state] = [text, state.toLowerCase()];
  document.body.classList.toggle("stale", isStale);
  stale.hidden = !isStale;
  stale.textContent = `No answer from the daemon${hasHeard ? `: these figures are from ${ago(silence / 1000)}` : ""}. Still trying.`;
}

const writeError = ({ write_error }) =>
  write_error &&
  h(
    "p.banner",
    { id: "write-error", role: "alert" },
    `The daemon cannot write its state, and takes no events: ${write_error}.`,
  );

const refused = (error) =>
  h("div.card", h("div.empty", h("p", error.message), h("a.back", { href: viewOf() }, "Go to the overview")));

const signIn = () =>
  h(
    "form.card.sign-in",
    h("h1", "This daemon needs a token"),
    h(
      "p.muted",
      hasToken()
        ? "The daemon does not know the token that was given."
        : "Any token in its config will do. It is kept in this browser.",
    ),
    h("input", {
      type: "password",
      "aria-label": "Token",
      placeholder: "Token",
      autocomplete: "current-password",
      required: "",
    }),
    h("button", "Open the dashboard"),
  );

function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  // This leaves a stray % as it is, where decodeURIComponent would throw.
  keepToken(new URLSearchParams(location.hash.slice(1).replace(/[+&]/g, encodeURIComponent)).get("token"));
  history.replaceState(null, "", "#/");
}

function setTheme(name) {
  if (name) localStorage.setItem("updater.theme", (document.documentElement.dataset.theme = name));
}

theme.addEventListener("click", () => {
  const isDark =
    (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) ===
    "dark";
  setTheme(isDark ? "light" : "dark");
  drawCharts(main);
});

addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(event.target.querySelector("input").value);
  refresh();
});

addEventListener("hashchange", () => {
  takeTokenFromAddress();
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(showLink, 500);
setTheme(localStorage.getItem("updater.theme"));
takeTokenFromAddress();
refresh();
