// The report of a sweep.

import { gridUp, labelsAcross, linearScale, logScale } from "./axes.js";
import { caption, fitted, html, svg } from "./dom.js";
import { count, lapse } from "./format.js";
import { command, hint, omissions, section, table, tiles, verdictLine } from "./parts.js";

/** @param {Distribution} distribution */
function histogram({ title, counted, unit, buckets }) {
  const label = unit === "%" ? (/** @type {number} */ value) => `${count(value)}%` : lapse;
  const { element } = fitted((width) => {
    /** @type {[number, number]} */
    const room = [56, width - 18];
    const x = unit === "%" ? linearScale([0, 100], room, 44) : logScale(buckets.flatMap(([from, to]) => [from, to]), room, 56);
    const y = linearScale([0, Math.max(5, ...buckets.map((it) => it[2]))], [150, 30], 24);
    const bars = buckets.map(([from, to, number]) => {
      // One run in ten thousand is the one to see.
      const height = Math.max(2, y.from - y.at(number));
      const box = { x: x.at(from), y: y.from - height, width: Math.max(1, x.at(to) - x.at(from) - 1), height };
      return svg("rect", { ...box, class: "column" }, svg("title", {}, `${label(from)} to ${label(to)}: ${count(number)}`));
    });
    return svg(
      "svg",
      { width, height: 174, role: "img", "aria-label": `${title}: ${counted} from ${label(buckets[0][0])} up` },
      caption(0, 10, counted, "quiet"),
      gridUp(y, x, count),
      bars,
      labelsAcross(x, 163, width, label),
    );
  });
  return html("figure", {}, html("figcaption", {}, title), element);
}

/** @param {Failures} failures */
function failureGroup({ check, count: total, runs, shrink }) {
  const rows = runs.map((it) => [html("span", { class: "whole" }, it.seed), [it.summary, command(it.replay)]]);
  return [
    html("h3", {}, `${check}: ${count(total)} ${total === 1 ? "run" : "runs"}`),
    table(["Seed", "What happened, and its replay"], rows.slice(0, 3)),
    rows.length > 3 && html("details", {}, html("summary", {}, `${rows.length - 3} more`), table(["Seed", "What happened"], rows.slice(3))),
    hint("To make the first of them small:"),
    command(shrink),
  ];
}

/** @param {SweepData} sweep */
export function sweepReport(sweep) {
  const violations = sweep.violations.map(([check, demand, runs]) => [html("strong", { class: "whole" }, check), count(runs), demand]);
  const probes = Object.entries(sweep.probes).map(([name, times]) => [name, times > 0 ? count(times) : html("strong", {}, "never")]);
  const charts = sweep.distributions.filter((it) => it.buckets.length > 0).map(histogram);
  return [
    html("h1", {}, sweep.title),
    verdictLine(sweep.verdict, sweep.headline, sweep.isHarmed),
    tiles(sweep.figures),
    sweep.problems.length > 0 && section("Problems with the shards", html("ul", {}, sweep.problems.map((it) => html("li", {}, it)))),
    sweep.failed.length > 0 && section("Failures, by check", sweep.failed.map(failureGroup)),
    sweep.undecided.length > 0 && section("Undecided, by check", sweep.undecided.map(failureGroup)),
    section("Distributions", html("div", { class: "pair" }, charts)),
    violations.length > 0 && section("Violations, promised or not", table(["Check", "Runs", "It demands"], violations)),
    probes.length > 0 && section("Rare paths", table(["Path", "Times reached"], probes)),
    hint(`Digest ${sweep.digest}`),
    omissions(sweep.omitted),
  ];
}
