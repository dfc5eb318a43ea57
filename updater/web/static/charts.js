// The large charts. plotly is fetched only when a page has one.

import { h } from "./dom.js";
import { banded, extent } from "./scales.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
const drawn = new Set();
const READING_MS = 5000;
let loading,
  pointedAt = -Infinity;

addEventListener("pointermove", () => (pointedAt = performance.now()));

/** Drawing again would take away the label under the pointer. */
const isBeingRead = (node) => node.querySelector(".hoverlayer > *") && performance.now() - pointedAt < READING_MS;

export const chart = (description, figure) => h("div.chart", { role: "img", "aria-label": description, figure });

export async function drawCharts(root) {
  if (root.querySelector(".chart") && !window.Plotly) await (loading ??= loadPlotly());
  if (!window.Plotly) return;
  for (const node of drawn) if (!node.isConnected && drawn.delete(node)) Plotly.purge(node);
  for (const node of root.querySelectorAll(".chart")) {
    if (isBeingRead(node)) continue;
    const { data, layout } = node.figure();
    drawn.add(node);
    const tickWidth = (layout.xaxis.type === "date" ? 8 : 5.5) * layout.font.size;
    layout.xaxis.nticks = Math.max(3, Math.floor(node.clientWidth / tickWidth));
    Plotly.react(node, data, layout, CONFIG);
  }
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
export function densities(curves, isShare, isWide) {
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
  return { data, layout: frame({ ...ticks(isShare), range: [low, high] }, yaxis) };
}

/** A density may rise without bound at an end, and would then flatten all the rest. */
function peak({ x, density }) {
  const margin = (x.at(-1) - x[0]) / 500;
  return Math.max(0, ...density.filter((_, place) => x[place] > x[0] + margin && x[place] < x.at(-1) - margin));
}

/** Lines are {name, colour, time, mean, lower, upper}. */
export function overTime(lines, { isShare, span, range, hasZero }) {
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
        mode: x.length > 1 ? "lines" : "markers",
        line: { color: resolved(colour), width: 2 },
      },
    ];
  });
  const zero = hasZero ? { zeroline: true, zerolinecolor: resolved("var(--neutral)") } : {};
  const clock = span[1] - span[0] < 86400 ? { tickformat: span[1] - span[0] < 900 ? "%H:%M:%S" : "%H:%M" } : {};
  const xaxis = {
    type: "date",
    range: span.map((seconds) => new Date(1000 * seconds)),
    hoverformat: "%e %b %H:%M:%S",
    ...clock,
  };
  return { data, layout: { ...frame(xaxis, { ...ticks(isShare), range, ...zero }), hovermode: "x unified" } };
}
