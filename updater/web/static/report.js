// The report of a replay: every view on one page, from the data in the page itself.

import { drawCharts } from "./charts.js";
import { h, patch } from "./dom.js";
import { experimentView } from "./experiment.js";
import { count, moment } from "./format.js";
import { card, notices, tile } from "./parts.js";
import { streamView } from "./stream.js";

const report = JSON.parse(document.querySelector("#report").textContent),
  main = document.querySelector("main");

patch(main, [
  h(
    "div",
    h("h1", `Replay of ${report.files.join(", ")}`),
    report.start !== null && h("p.muted", `From ${moment(report.start)} to ${moment(report.time)}`),
  ),
  h("div.tiles", tile("Accepted", count(report.accepted)), tile("Rejected", count(report.rejected))),
  report.rejections.length > 0 &&
    card(
      "Rejected rows",
      null,
      h(
        "ul",
        report.rejections.map((line) => h("li", line)),
      ),
    ),
  report.notices.length > 0 &&
    card("Alerts", null, notices(report.notices, report.notice_count - report.notices.length)),
  report.experiments.map((view) => h("article.report", experimentView(view, false))),
  report.streams.map((view) => h("article.report", streamView(view, false))),
]);
drawCharts(main);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawCharts(main));
