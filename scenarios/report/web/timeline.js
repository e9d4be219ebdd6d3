// Faults, roles, operations and latency, on one time axis.

import { gridUp, labelsAcross, linearScale, logScale } from "./axes.js";
import { caption, firstThatFits, fitted, html, svg, textWidth } from "./dom.js";
import { clamp, count, lapse } from "./format.js";
import { processesOf } from "./moment.js";
import { legend, stroke, swatch } from "./parts.js";
import { Viewport } from "./viewport.js";
import { AXIS_HEIGHT, takeGestures, zoomControls } from "./zoom.js";

/** @import { Moment } from "./moment.js" */
/** @import { TimeScale } from "./viewport.js" */

const LANE = 22;
const PLOT = 66;
const OUTCOME_NAMES = ["served", "late", "failed", "unknown"];

/** A picture that grows downwards, as rows are added. */
class Sheet {
  /**
   * @param {RunData} run
   * @param {Viewport} viewport
   * @param {number} width
   */
  constructor(run, viewport, width) {
    this.run = run;
    /** Those of every run that shares the viewport, so that their charts have the same scales. */
    this.loads = viewport.runs.map((it) => it.load);
    this.width = width;
    this.x = timeScale(run, viewport, width);
    this.y = 0;
    /** @type {Child[]} */
    this.grids = [];
    /** What is drawn along the time axis, and cut off at its ends. @type {Child[]} */
    this.marks = [];
    /** Headings and labels, which the cursor passes behind. @type {Child[]} */
    this.labels = [];
  }

  /** Takes the next `height` pixels, and gives their top. @param {number} height */
  take(height) {
    this.y += height;
    return this.y - height;
  }

  /** @param {string} text */
  heading(text) {
    const lines = [""];
    for (const word of text.split(" ")) {
      const joined = `${lines.at(-1)} ${word}`.trim();
      if (textWidth(joined, true) <= this.width) lines[lines.length - 1] = joined;
      else lines.push(word);
    }
    this.take(10);
    this.labels.push(lines.map((line) => caption(0, this.take(16) + 8, line, "strong halo")));
    this.take(4);
  }

  axis() {
    const label = (/** @type {number} */ time) => `${count(time)} s`;
    // A label that was moved in from the edge would touch its neighbour.
    const ticks = this.x.ticks.filter((it) => this.x.at(it) + textWidth(label(it)) / 2 - 8 <= this.width);
    this.labels.push(labelsAcross({ ...this.x, ticks }, this.take(AXIS_HEIGHT) + AXIS_HEIGHT / 2, this.width, label));
  }

  /**
   * The pixels of a period that are in view, if any are.
   * @param {[start: number, end: number]} times
   */
  span([start, end]) {
    const [left, right] = [Math.max(this.x.from, this.x.at(start)), Math.min(this.x.to, this.x.at(end))];
    return left <= right ? { x: left, width: right - left } : null;
  }

  /**
   * A stretch of a lane, with the longest of `texts` that fits it.
   * @param {number} top
   * @param {[start: number, end: number]} times
   * @param {string} classes
   * @param {string} name
   * @param {string[]} texts
   */
  stretch(top, [start, end], classes, name, texts) {
    const span = this.span([start, end]);
    if (!span) return;
    const [x, width] = [span.x, Math.max(1.5, span.width)];
    const title = svg("title", {}, `${name}: ${count(start)} to ${count(end)} s`);
    this.marks.push(svg("rect", { x, y: top + 2, width, height: LANE - 4, class: classes }, title));
    const text = firstThatFits(width - 8, ...texts);
    if (text) this.labels.push(caption(x + 4, top + LANE / 2, text, `on ${classes}`));
  }
}

/**
 * The time axis of a timeline that is `width` pixels wide.
 * @param {RunData} run
 * @param {Viewport} viewport
 * @param {number} width
 */
function timeScale(run, viewport, width) {
  const names = run.places.filter((it) => it.service !== null).map((it) => it.name);
  const labels = [...names, ...run.faults.map((it) => it.kind)];
  const gutter = clamp(Math.max(...labels.map((it) => textWidth(it))) + 10, 64, width / 2);
  const [start, end] = viewport.period;
  const decimals = end - start < 2 ? "000" : "0";
  return viewport.scale([gutter, width - 4], textWidth(`${count(Math.round(end))}.${decimals} s`) + 12);
}

/**
 * One lane for each kind. A fault that overlaps another of its kind has no room for a label.
 * @param {Sheet} sheet
 */
function faultLanes(sheet) {
  const faults = sheet.run.faults.filter((it) => it.applied);
  /** @type {(fault: Fault) => [start: number, end: number]} */
  const times = (fault) => [fault.start ?? 0, fault.end ?? sheet.run.end];
  for (const kind of new Set(faults.map((it) => it.kind))) {
    const [top, alike] = [sheet.take(LANE), faults.filter((it) => it.kind === kind)];
    sheet.labels.push(caption(0, top + LANE / 2, kind, "warned"));
    for (const fault of alike) {
      const [start, end] = times(fault);
      const isAlone = alike.every((it) => it === fault || times(it)[1] <= start || end <= times(it)[0]);
      const whom = fault.text.replace(/^\S+ of /, "");
      sheet.stretch(top, [start, end], "fault", fault.text, isAlone ? [whom, whom.replace(/ \(.*/, "")] : []);
    }
  }
  return faults;
}

/**
 * The roles of a process over time. While it is paused, that is its role.
 * @param {RunData} run
 * @param {number} place
 */
function terms(run, place) {
  const pauses = run.faults.filter((it) => it.kind === "pause" && it.places.includes(place));
  const roles = run.roles[place];
  const times = [0, ...roles.map(([time]) => time), ...pauses.flatMap((it) => [it.start ?? 0, it.end ?? run.end])];
  /** @type {{ start: number, end: number, role: string, epoch: number }[]} */
  const found = [];
  let next = 0;
  for (const start of [...new Set(times)].sort((a, b) => a - b)) {
    while (next < roles.length && roles[next][0] <= start) next++;
    const [, held, epoch] = roles[next - 1] ?? [0, "down", 0];
    const isPaused = held !== "down" && pauses.some((it) => (it.start ?? 0) <= start && start < (it.end ?? Infinity));
    const [role, last] = [isPaused ? "paused" : held, found.at(-1)];
    if (last?.role === role && (last.epoch === epoch || role !== "leader")) continue;
    if (last) last.end = start;
    found.push({ start, end: run.end, role, epoch });
  }
  return found;
}

/** @param {Sheet} sheet */
function roleLanes(sheet) {
  for (const places of processesOf(sheet.run)) {
    sheet.take(6);
    for (const place of places) {
      const top = sheet.take(LANE);
      sheet.labels.push(caption(0, top + LANE / 2, sheet.run.places[place].name));
      for (const { start, end, role, epoch } of terms(sheet.run, place)) {
        const texts = role === "leader" ? [epoch > 0 ? `leader, epoch ${epoch}` : role, role, "L"] : [role];
        sheet.stretch(top, [start, end], `role ${role}`, texts[0], texts);
      }
    }
  }
}

/**
 * @param {Sheet} sheet
 * @param {Bar[]} bars
 */
function outcomePlot(sheet, bars) {
  const { load } = sheet.run;
  const length = (/** @type {number} */ number) => Math.min(load.width, load.end - number * load.width);
  const peak = (/** @type {RunData["load"]} */ { sides, end, width }) => {
    const fullBars = sides.flatMap((side) => side.bars.filter((_, number) => end - number * width > width / 2));
    return Math.max(1, ...fullBars.map(([ok, late, failed, unknown]) => ok + late + failed + unknown)) / width;
  };
  const highest = Math.max(...sheet.loads.map(peak));
  const top = sheet.take(PLOT) + 6;
  const y = linearScale([0, highest], [top + PLOT - 12, top], 18);
  sheet.grids.push(gridUp(y, sheet.x, (it) => `${count(it)} /s`));
  bars.forEach(([ok, late, failed, unknown], number) => {
    const start = number * load.width;
    const span = sheet.span([start, start + length(number)]);
    if (!span) return;
    const { x, width: room } = span;
    const title = `From ${count(start)} s: ${ok} served, ${late} served late, ${failed} failed, ${unknown} unknown`;
    let below = 0;
    [ok, late, failed, unknown].forEach((operations, outcome) => {
      const above = Math.min(highest, below + operations / length(number));
      const box = { x, y: y.at(above), width: room > 5 ? room - 1 : room, height: y.at(below) - y.at(above) };
      if (operations > 0) sheet.marks.push(svg("rect", { ...box, class: OUTCOME_NAMES[outcome] }, svg("title", {}, title)));
      below = above;
    });
  });
}

/**
 * @param {Sheet} sheet
 * @param {Bar[]} bars
 */
function latencyPlot(sheet, bars) {
  const { load } = sheet.run;
  const all = sheet.loads.flatMap((it) => it.sides).flatMap((side) => side.bars.flatMap(([, , , , median, slowest]) => [median ?? [], slowest ?? []].flat()));
  const top = sheet.take(PLOT + 8) + 14;
  const y = logScale(all, [top + PLOT - 12, top], 16);
  let [path, pen] = ["", "M"];
  const dots = bars.map(([, , , , median, slowest], number) => {
    const x = sheet.x.at((number * load.width + Math.min(load.end, (number + 1) * load.width)) / 2);
    if (median !== null) path += `${pen}${x} ${y.at(median)}h0`;
    pen = median === null ? "M" : "L";
    const title = svg("title", {}, `Median ${lapse(median)}, slowest ${lapse(slowest)}`);
    return slowest !== null && svg("circle", { cx: x, cy: y.at(slowest), r: 1.8, class: "slowest" }, title);
  });
  sheet.grids.push(gridUp(y, sheet.x, lapse));
  sheet.marks.push(dots, svg("path", { d: path, class: "median" }));
}

/** @param {Sheet} sheet */
function violationLanes(sheet) {
  for (const { name, witness } of sheet.run.checks) {
    if (!witness) continue;
    const [x, y] = [sheet.x.at(Math.min(witness.time, sheet.run.end)), sheet.take(LANE) + LANE / 2];
    if (x < sheet.x.from - 1 || x > sheet.x.to + 1) {
      const isLater = x > sheet.x.to;
      const pointer = (/** @type {string} */ words) => (isLater ? `${words} →` : `← ${words}`);
      const shown = firstThatFits(sheet.width, pointer(`${name} violated at ${count(witness.time)} s`), pointer(name));
      sheet.labels.push(caption(isLater ? sheet.width : 0, y, shown, `bad halo ${isLater ? "end" : ""}`));
      continue;
    }
    const text = firstThatFits(Math.max(x, sheet.width - x) - 12, `${name} violated`, name);
    const hasRoom = x + 12 + textWidth(text, true) <= sheet.width;
    sheet.labels.push(
      svg("path", { d: `M${x} ${y - 7}l7 13h-14z`, class: "violation" }),
      caption(hasRoom ? x + 11 : x - 11, y, text, `strong bad halo ${hasRoom ? "" : "end"}`),
    );
  }
}

/**
 * @param {RunData} run
 * @param {Viewport} viewport
 * @param {number} width
 * @param {SVGLineElement} cursor
 */
function drawTimeline(run, viewport, width, cursor) {
  const sheet = new Sheet(run, viewport, width);
  const { x } = sheet;
  sheet.axis();
  const top = sheet.y;
  const faults = faultLanes(sheet);
  violationLanes(sheet);
  roleLanes(sheet);
  for (const side of run.load.sides) {
    sheet.heading(`${side.name}: requests a second, and their latency`);
    outcomePlot(sheet, side.bars);
    latencyPlot(sheet, side.bars);
  }
  const bottom = sheet.y;
  sheet.axis();
  const spans = faults.flatMap((it) => sheet.span([it.start ?? 0, it.end ?? run.end]) ?? []);
  const bands = spans.map((it) => `M${it.x} ${top}h${it.width}V${bottom}H${it.x}z`);
  const folds = viewport.folds.map(([start, end]) => {
    const [span, title] = [sheet.span([start, end]), `Idle, and folded: ${start.toFixed(1)} to ${end.toFixed(1)} s`];
    return span && svg("rect", { ...span, y: top, height: bottom - top, class: "fold" }, svg("title", {}, title));
  });
  cursor.setAttribute("y1", String(top));
  cursor.setAttribute("y2", String(bottom));
  const frame = { x: x.from - 2, width: x.to - x.from + 4, height: sheet.y };
  const picture = svg(
    "svg",
    { width, height: sheet.y, class: "timeline", role: "img", "aria-label": "Faults, roles, operations and latency over time" },
    svg("path", { d: bands.join(""), class: "band" }),
    sheet.grids,
    svg("svg", { ...frame, viewBox: `${frame.x} 0 ${frame.width} ${frame.height}` }, sheet.marks, folds, cursor),
    sheet.labels,
  );
  return { picture, x };
}

/**
 * @param {Moment} moment
 * @param {Viewport} viewport Timelines that stand side by side share one.
 */
export function timeline(moment, viewport = new Viewport([moment.run])) {
  const { run } = moment;
  const cursor = svg("line", { class: "cursor" });
  /** @type {TimeScale} */
  let scale = viewport.scale([0, 1], 1);
  const moveCursor = () => cursor.setAttribute("transform", `translate(${scale.at(moment.time)})`);
  const { element, redraw } = fitted(
    (width) => {
      const { picture, x } = drawTimeline(run, viewport, width, cursor);
      scale = x;
      moveCursor();
      return picture;
    },
    { class: "picture zoomable", tabindex: 0, role: "group", "aria-label": "Time axis: + and - zoom, the arrow keys pan, 0 shows all" },
  );
  viewport.listeners.push(redraw);
  moment.listeners.push(() => {
    viewport.reveal(moment.time);
    moveCursor();
  });
  takeGestures(element, viewport, moment, () => scale);
  const roles = new Set(processesOf(run).flat().flatMap((place) => terms(run, place).map((it) => it.role)));
  /** @type {[SVGElement, string][]} */
  const entries = [...roles].sort().map((role) => [swatch(`role ${role}`), role]);
  entries.push(
    [swatch("served"), "served"],
    [swatch("late"), "served after 1 s, or after the fault"],
    [swatch("failed"), "failed, with no effect"],
    [swatch("unknown"), "outcome unknown"],
    [stroke("median"), "median latency"],
    [svg("circle", { cx: 12, cy: 7, r: 2.5, class: "slowest" }), "slowest served"],
  );
  if (viewport.idle.length > 0) entries.push([swatch("fold"), "idle time, folded"]);
  return html("figure", {}, zoomControls(viewport, moment), element, legend(entries));
}
