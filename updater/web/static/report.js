// The report of a replay: every view on one page, from the data in the page itself.

import { drawCharts } from "./charts.js";
import {} from "./controls.js";
import { h, render } from "./dom.js";
import { experimentView } from "./experiment.js";
import { count, moment } from "./format.js";
import { noticeList } from "./notices.js";
import { card, heading, tile } from "./parts.js";
import { chosenKey } from "./route.js";
import { streamView } from "./stream.js";

const report = JSON.parse(document.querySelector("#report").textContent);
const main = document.querySelector("main");

function withChosenTest(view) {
  const isChosen = ({ labels }) => JSON.stringify(view.each.map((it) => labels[it])) === JSON.stringify(chosenKey());
  return { ...view, result: view.results.find(isChosen) ?? view.result };
}

function show() {
  const { files, start, time, notices, notice_count, rejections } = report;
  render(main, [
    heading(`Replay of ${files.join(", ")}`, [start !== null && `From ${moment(start)} to ${moment(time)}`]),
    h("div.tiles", tile("Accepted", count(report.accepted)), tile("Rejected", count(report.rejected))),
    rejections.length > 0 &&
      card(
        "Rejected rows",
        null,
        h(
          "ul",
          rejections.map((line) => h("li", line)),
        ),
      ),
    report.experiments.map((view) => h("article.report", experimentView(withChosenTest(view)))),
    notices.length > 0 && noticeList({ rows: notices }),
    notice_count > notices.length &&
      h("p.muted", `Those are the last ${count(notices.length)} of ${count(notice_count)} notices.`),
    report.streams.map((view) => h("article.report", streamView(view))),
  ]);
  drawCharts(main);
}

addEventListener("hashchange", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
show();
