// The large charts. plotly is fetched only when a page has one.

import { h } from "./dom.js";
import { zoom } from "./period.js";
import { isLive } from "./route.js";
import { banded, extent } from "./scales.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
const drawn = new Set();
const READING_MS = 5000;
let loading,
  isDragging = false,
  pointedAt = -Infinity;

addEventListener("pointermove", () => (pointedAt = performance.now()));
addEventListener("pointerdown", ({ target }) => (isDragging = Boolean(target.closest(".chart"))));
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (isDragging = false));
addEventListener("hashchange", () => (pointedAt = -Infinity));

/** Drawing again would take away the label under the pointer. */
const isBeingRead = (node) => node.querySelector(".hoverlayer > *") && performance.now() - pointedAt < READING_MS;

export const chart = (description, figure) => h("div.chart", { role: "img", "aria-label": description, figure });

export async function drawCharts(root) {
  if (root.querySelector(".chart") && !window.Plotly) await (loading ??= loadPlotly());
  if (!window.Plotly) return;
  for (const node of drawn) if (!node.isConnected && drawn.delete(node)) Plotly.purge(node);
  for (const node of root.querySelectorAll(".chart")) {
    if (isDragging || isBeingRead(node)) continue;
    const { data, layout } = node.figure();
    const tickWidth = (layout.xaxis.type === "date" ? 8 : 5.5) * layout.font.size;
    layout.xaxis.nticks = Math.max(3, Math.floor(node.clientWidth / tickWidth));
    Plotly.react(node, data, layout, CONFIG);
    if (!drawn.has(node)) node.on("plotly_relayout", dragged);
    drawn.add(node);
  }
}

/** plotly gives the ends as local times. */
function dragged({ "xaxis.range[0]": since, "xaxis.range[1]": until }) {
  if (since)
    zoom(...[since, until].map((end) => new Date(end.includes(" ") ? end.replace(" ", "T") : `${end}T00:00`) / 1000));
}

function loadPlotly() {
  return new Promise((resolve) => {
    const script = h("script", { src: "static/plotly.min.js" });
    script.onload = script.onerror = () => resolve((loading = script.remove()));
    document.head.append(script);
  });
}

/** plotly needs the value that a variable has in the present theme. */
function resolved(colour, opacity = 1) {
  const probe = document.body.appendChild(h("span"));
  probe.style.color = colour;
  const channels = getComputedStyle(probe)
    .color.match(/[\d.]+/g)
    .slice(0, 3);
  probe.remove();
  return `rgba(${channels},${opacity})`;
}

/** plotly reads a subset of HTML in names. */
const asText = (name) => name.slice(0, 40).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

function frame(xaxis, yaxis) {
  const [rule, muted, card, text] = ["rule", "muted", "card", "text"].map((name) => resolved(`var(--${name})`));
  const { fontFamily, fontSize } = getComputedStyle(document.documentElement);
  const axis = {
    fixedrange: true,
    automargin: true,
    zeroline: false,
    gridcolor: rule,
    linecolor: rule,
    ticklabelstandoff: 6,
  };
  return {
    xaxis: { ...axis, showgrid: false, showline: true, tickangle: 0, spikecolor: muted, spikethickness: -1, ...xaxis },
    yaxis: { ...axis, nticks: 6, showline: false, ...yaxis },
    margin: { l: 16, r: 16, t: 6, b: 24 },
    font: { family: fontFamily, size: 0.86 * parseFloat(fontSize), color: muted },
    hoverlabel: { namelength: -1, bgcolor: card, bordercolor: rule, font: { color: text } },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    dragmode: false,
  };
}

const ticks = (isShare) =>
  isShare ? { tickformat: ".6~p", hoverformat: ".4p" } : { hoverformat: ".5~g", exponentformat: "SI" };

/** Curves are {name, colour, x, density, is_discrete}. A `faint` one sets no scale, unless `isWide`. */
export function densities(curves, { is_share: isShare, units }, isWide) {
  const title = { text: units.rate, standoff: 6 };
  const leading = curves.filter((curve) => !curve.faint);
  const [low, high] = extent((isWide ? curves : leading).flatMap(({ x }) => [x[0], x.at(-1)]));
  const isDiscrete = leading[0].is_discrete;
  const data = curves.map(({ name, colour, x, density, faint }) => ({
    x,
    y: density,
    name: asText(name),
    ...(isDiscrete
      ? { type: "bar", marker: { color: resolved(colour, faint ? 0.4 : 1) }, hovertemplate: "%{x}: %{y}" }
      : {
          mode: "lines",
          fill: "tozeroy",
          fillcolor: resolved(colour, faint ? 0.08 : 0.18),
          hoverinfo: "x",
          line: { color: resolved(colour), width: 2, dash: faint ? "dot" : "solid" },
        }),
  }));
  if (isDiscrete) return { data, layout: frame(ticks(isShare), ticks(true)) };
  const top = 1.06 * Math.max(...leading.map(peak));
  const yaxis = { visible: false, range: [-0.01 * top, top] };
  return { data, layout: frame({ ...ticks(isShare), title, range: [low, high] }, yaxis) };
}

/** A density may rise without bound at an end, and would then flatten all the rest. Any other peak is shown whole. */
function peak({ x, density }) {
  const margin = (x.at(-1) - x[0]) / 500;
  const low = density[0] > 1.2 * density[1] ? x[0] + margin : -Infinity;
  const high = density.at(-1) > 1.2 * density.at(-2) ? x.at(-1) - margin : Infinity;
  const isSummit = (place) => density[place] > density[place - 1] && density[place] >= density[place + 1];
  return Math.max(0, ...density.filter((_, place) => (x[place] > low && x[place] < high) || isSummit(place)));
}

/** Lines are {name, colour, time, mean, lower, upper}. */
export function overTime(lines, { isShare, span, range, hasZero, marks = [], firings = [] }) {
  const data = lines.flatMap(({ name, colour, time, mean, lower, upper }) => {
    const x = time.map((seconds) => new Date(1000 * seconds)),
      edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
    return [
      { ...edge, y: banded(lower, upper) },
      { ...edge, y: upper, fill: "tonexty", fillcolor: resolved(colour, 0.15) },
      {
        x,
        y: mean,
        name: asText(name),
        mode: x.length > 12 ? "lines" : "lines+markers",
        line: { color: resolved(colour), width: 2 },
      },
    ];
  });
  const canDrag = isLive && matchMedia("(pointer: fine)").matches; // On a phone, a drag must scroll the page.
  const zero = hasZero ? { zeroline: true, zerolinecolor: resolved("var(--neutral)") } : {};
  const clock = span[1] - span[0] < 86400 ? { tickformat: span[1] - span[0] < 900 ? "%H:%M:%S" : "%H:%M" } : {};
  const xaxis = {
    type: "date",
    range: span.map((seconds) => new Date(1000 * seconds)),
    hoverformat: "%e %b %H:%M:%S",
    fixedrange: !canDrag,
    ...clock,
  };
  const shapes = [...marks.map(markShape), ...firings.flatMap((firing) => firingShapes(firing, span))];
  const layout = frame(xaxis, { ...ticks(isShare), range, ...zero });
  return { data, layout: { ...layout, shapes, hovermode: "x unified", dragmode: canDrag && "zoom" } };
}

const markShape = ({ name, value }) => ({
  type: "line",
  xref: "paper",
  x0: 0,
  x1: 1,
  y0: value,
  y1: value,
  line: { color: resolved("var(--text)"), width: 1, dash: "dash" },
  label: {
    text: name,
    textposition: "start",
    xanchor: "left",
    yanchor: "bottom",
    font: { color: resolved("var(--text)") },
  },
});

function firingShapes([from, to], [since, until]) {
  if (from > until || (to ?? until) < since) return [];
  const [x0, x1] = [Math.max(from, since), Math.min(to ?? until, until)].map((seconds) => new Date(1000 * seconds));
  const whole = { yref: "paper", y0: 0, y1: 1, x0 };
  const color = resolved("var(--bad)");
  const label = { text: "Fired", textposition: "end", textangle: 0, xanchor: "right", yanchor: "top", font: { color } };
  const shade = {
    ...whole,
    type: "rect",
    x1,
    layer: "below",
    fillcolor: resolved("var(--bad)", 0.1),
    line: { width: 0 },
  };
  return from < since ? [shade] : [shade, { ...whole, type: "line", x1: x0, line: { color, width: 1.5 }, label }];
}
