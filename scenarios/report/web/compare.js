// The report of a comparison: what each variant paid for its availability.

import { gridUp, labelsAcross, linearScale, logScale } from "./axes.js";
import { caption, fitted, html, svg, textWidth } from "./dom.js";
import { count, lapse } from "./format.js";
import { hint, omissions, section, table, verdictLine } from "./parts.js";

/** @import { Scale } from "./axes.js" */
/** @typedef {{ left: number, top: number, right: number, bottom: number }} Box */
/** @typedef {{ x: number, y: number, names: string[], numbers: number[] }} Spot */

/**
 * Finds each spot's label a place where it covers no other, with a line to it if that is far.
 * Where its names have no room, the variants' numbers in the table stand for them.
 * @param {Spot[]} spots
 * @param {Box} frame
 */
function labelSpots(spots, frame) {
  /** @type {Box[]} */
  const taken = spots.map(({ x, y }) => ({ left: x - 7, right: x + 7, top: y - 7, bottom: y + 7 }));
  const isFree = (/** @type {Box} */ box) =>
    box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom &&
    taken.every((it) => it.right <= box.left || box.right <= it.left || it.bottom <= box.top || box.bottom <= it.top);
  /**
   * @param {Spot} spot
   * @param {string[]} lines
   * @param {number} reach
   */
  const place = ({ x, y }, lines, reach) => {
    const [width, height] = [Math.max(...lines.map((it) => textWidth(it))), 16 * lines.length];
    for (let shift = 0; Math.abs(shift) <= reach; shift = shift > 0 ? -shift : 8 - shift) {
      for (const left of [x + 10, x - 10 - width, x - width / 2, frame.left, frame.right - width]) {
        const box = { left, right: left + width, top: y + shift - height / 2, bottom: y + shift + height / 2 };
        if (box.left > x + 10 || box.right < x - 11 || !isFree(box)) continue;
        taken.push(box);
        const end = { x2: Math.max(left, Math.min(x, box.right)), y2: Math.max(box.top, Math.min(y, box.bottom)) };
        const words = lines.map((line, number) => caption(left, box.top + 8 + 16 * number, line, "halo"));
        return [shift !== 0 && svg("line", { x1: x, y1: y, ...end, class: "leader-line" }), words];
      }
    }
    return null;
  };
  return spots.map((spot) => {
    const numbers = spot.numbers.map((it) => `#${it}`);
    return place(spot, spot.names, 80) ?? place(spot, [numbers.join(" ")], 240) ?? place(spot, [`${numbers[0]} +${numbers.length - 1}`], 240);
  });
}

/**
 * Its values, with their keys where they would not explain themselves.
 * @param {Variant} variant
 */
function shortName({ settings }) {
  return settings.map((it) => it.replace(/^[^=]*=(?!\d|true$|false$)|^[^=]*\./, "")).join(", ");
}

/**
 * Availability upwards, against `cost`.
 * @param {Variant[]} variants
 * @param {string} title
 * @param {(variant: Variant) => number | null} cost
 * @param {(pixels: [number, number]) => Scale} scale
 * @param {(value: number) => string} label
 */
function scatter(variants, title, cost, scale, label) {
  const { element } = fitted((width) => {
    const lowest = Math.min(...variants.map((it) => it.availability.overall * 100));
    const y = linearScale([Math.max(0, Math.floor(lowest / 5) * 5 - 5), 100], [300, 44], 36);
    const x = scale([64, width - 20]);
    /** @type {Spot[]} */
    const spots = [];
    variants.forEach((variant, number) => {
      const value = cost(variant);
      if (value === null) return;
      const spot = { x: x.at(value), y: y.at(variant.availability.overall * 100), names: [], numbers: [] };
      const twin = spots.find((it) => Math.hypot(it.x - spot.x, it.y - spot.y) < 4) ?? spots[spots.push(spot) - 1];
      twin.names.push(`#${number + 1} ${shortName(variant)}`);
      twin.numbers.push(number + 1);
    });
    return svg(
      "svg",
      { width, height: 346, role: "img", "aria-label": `Operations served against ${title}` },
      caption(0, 8, "operations served", "quiet"),
      gridUp(y, { ...x, from: x.from - 14 }, (it) => `${count(it)}%`),
      labelsAcross(x, 318, width, label),
      caption((x.from + x.to) / 2, 336, title, "middle quiet"),
      labelSpots(spots, { left: x.from - 12, right: width, top: 18, bottom: 308 }),
      spots.map((it) => svg("circle", { cx: it.x, cy: it.y, r: 5, class: "spot" }, svg("title", {}, it.names.join("\n")))),
    );
  });
  return element;
}

/**
 * A table with a row for each variant.
 * @param {Variant[]} variants
 * @param {[heading: string, cell: string | ((variant: Variant) => Child)][]} columns A string is the path of a figure.
 */
function variantTable(variants, columns) {
  const rows = variants.map((variant, number) => [
    html("div", { class: "whole" }, `#${number + 1}`),
    variant.settings.map((it) => html("div", { class: "whole" }, it)),
    ...columns.map(([, cell]) => (typeof cell === "string" ? figureAt(cell, variant.figures[cell]) : cell(variant))),
  ]);
  return table(["", "Variant", ...columns.map(([heading]) => heading)], rows);
}

/**
 * @param {string} path Where the result's JSON has it.
 * @param {string} text
 */
function figureAt(path, text) {
  return html("span", { class: "whole", "data-figure": path }, text);
}

/** @param {Variant} variant */
function anomalyList({ runs, violations, undecided }) {
  const lines = (/** @type {string} */ path, /** @type {string} */ verb, /** @type {Record<string, number>} */ counts) =>
    Object.entries(counts).map(([check, times]) =>
      html("div", { class: "whole" }, `${check} ${verb} in `, figureAt(`${path}.${check}`, count(times)), ` of ${count(runs)}`),
    );
  const all = [...lines("violations", "violated", violations), ...lines("undecided", "undecided", undecided)];
  return all.length > 0 ? all : "none";
}

/** @param {Variant} variant */
function promiseList({ promises }) {
  const names = promises.map((check, number) => [number > 0 && ", ", figureAt(`promises.${number}`, check)]);
  return html("div", { class: "promises" }, names.length > 0 ? names : "nothing");
}

/** @param {CompareData} comparison */
export function compareReport({ title, refusal, variants, omitted }) {
  const heading = [html("h1", {}, title), refusal && verdictLine("unknown", `the comparison ended early: ${refusal.replace(/\.$/, "")}`)];
  if (variants.length === 0) return heading;
  const anomalous = (/** @type {Variant} */ it) => (100 * it.anomalous) / Math.max(1, it.runs);
  const medians = variants.flatMap((it) => it.latency.p50 ?? []);
  const byAnomalies = scatter(variants, "runs with an anomaly", anomalous, (pixels) => linearScale([0, 100], pixels, 48), (it) => `${count(it)}%`);
  const byLatency = scatter(variants, "median latency", (it) => it.latency.p50, (pixels) => logScale(medians, pixels, 56), lapse);
  return [
    heading,
    hint("Every variant ran the same seeds with the same fault plans. In both pictures, the top left is best."),
    html("div", { class: "pair" }, section("Availability against anomalies", byAnomalies), section("Availability against latency", byLatency)),
    section(
      "Variants",
      hint("A run has an anomaly if it violated any check, promised or not."),
      variantTable(variants, [["Runs", "runs"], ["With an anomaly", "anomalous_runs"], ["Anomalies", anomalyList], ["Promises", promiseList]]),
    ),
    section(
      "Operations served",
      hint("A failed operation had no effect. One with an unknown outcome may have taken effect. The two sides are those of a partition."),
      variantTable(variants, [
        ["Overall", "availability.overall"],
        ["During faults", "availability.during_faults"],
        ["Majority side", "availability.majority"],
        ["Minority side", "availability.minority"],
        ["Served", "ops.ok"],
        ["Failed", "ops.failed"],
        ["Unknown", "ops.unknown"],
      ]),
    ),
    section(
      "Latency and faults",
      hint("A planned fault takes effect if it comes due and has a target."),
      variantTable(variants, [
        ["Median latency", "latency_ms.p50"],
        ["99th percentile", "latency_ms.p99"],
        ["Slowest", "latency_ms.max"],
        ["Median failover", "failover_ms"],
        ["Faults planned", "faults.planned"],
        ["Took effect", "faults.struck"],
      ]),
    ),
    omissions(omitted),
  ];
}
