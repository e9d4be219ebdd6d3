// The part of a run that a timeline shows: how far it is zoomed, and which idle stretches are folded.

import { linearScale } from "./axes.js";
import { clamp } from "./format.js";

/** @import { Scale } from "./axes.js" */
/** @typedef {[start: number, end: number]} Period */
/** @typedef {Scale & { timeAt: (x: number) => number }} TimeScale */

/** The least that a timeline shows, in seconds. Its labels are then a millisecond apart. */
const NARROWEST_VIEW = 0.02;
/** A fold is as wide as this share of the time that is not folded. */
const FOLD_SHARE = 0.04;
/** The idle time that stays beside an event, as a share of the busy time. It shows what is normal. */
const MARGIN_SHARE = 0.15;
/** A smaller share of the run is not worth a fold. */
const LEAST_FOLDED_SHARE = 0.12;

/**
 * When a fault was in force, a request was not served in time, a role changed or a check was violated.
 * @param {RunData} run
 * @returns {Period[]}
 */
function busyPeriods({ faults, load, roles, checks, end }) {
  /** @type {Period[]} */
  const periods = faults.filter((it) => it.applied).map((it) => [it.start ?? 0, it.end ?? end]);
  // Without a fault, the load itself is what there is to see.
  if (periods.length === 0) periods.push([0, load.end]);
  for (const { bars } of load.sides) {
    bars.forEach(([, late, failed, unknown], number) => {
      if (late + failed + unknown > 0) periods.push([number * load.width, (number + 1) * load.width]);
    });
  }
  const instants = [0, ...roles.flat().map(([time]) => time), ...checks.flatMap((it) => it.witness?.time ?? [])];
  return periods.concat(instants.map((it) => [it, it]));
}

/**
 * The long stretches before `end` in which all of `runs` were idle.
 * @param {RunData[]} runs
 * @param {number} end
 * @returns {Period[]}
 */
function idlePeriods(runs, end) {
  /** @type {Period[]} */
  const gaps = [];
  let reached = 0;
  for (const [from, to] of [...runs.flatMap(busyPeriods), [end, end]].sort((a, b) => a[0] - b[0])) {
    if (reached < from && reached < end) gaps.push([reached, Math.min(from, end)]);
    reached = Math.max(reached, to);
  }
  const busy = gaps.reduce((rest, [from, to]) => rest - (to - from), end);
  const margin = Math.max(1, MARGIN_SHARE * busy);
  return gaps.flatMap(([from, to]) => (to - from - 2 * margin >= LEAST_FOLDED_SHARE * end ? [[from + margin, to - margin]] : []));
}

/**
 * Reads `value` on the rising numbers `inputs`, and gives what lies as far along `outputs`.
 * @param {number} value
 * @param {number[]} inputs
 * @param {number[]} outputs
 */
function interpolate(value, inputs, outputs) {
  const at = clamp(inputs.findLastIndex((it) => it <= value), 0, inputs.length - 2);
  return outputs[at] + ((value - inputs[at]) / (inputs[at + 1] - inputs[at])) * (outputs[at + 1] - outputs[at]);
}

/**
 * Timelines that share a viewport have one axis, and zoom together.
 * An offset is a distance along the axis: it is the time, less what the folds before it save.
 */
export class Viewport {
  /** @param {RunData[]} runs */
  constructor(runs) {
    this.runs = runs;
    this.end = Math.max(...runs.map((it) => it.end));
    this.idle = idlePeriods(runs, this.end);
    this.isFolded = false;
    /** The edges of the run and of its folds. */
    this.times = [0, this.end];
    this.offsets = this.times;
    /** The offsets at the left and the right edge of the picture. */
    this.left = 0;
    this.right = this.end;
    /** @type {(() => void)[]} */
    this.listeners = [];
    this.fold(true);
  }

  get folds() {
    return this.isFolded ? this.idle : [];
  }

  get length() {
    return this.offsets[this.offsets.length - 1];
  }

  /** The times at the edges of the picture. @returns {Period} */
  get period() {
    return [this.timeOf(this.left), this.timeOf(this.right)];
  }

  get isWhole() {
    return this.left === 0 && this.right === this.length;
  }

  get isNarrowest() {
    return this.right - this.left <= NARROWEST_VIEW * 1.001;
  }

  /** @param {number} time */
  offsetOf(time) {
    return interpolate(time, this.times, this.offsets);
  }

  /** @param {number} offset */
  timeOf(offset) {
    return interpolate(offset, this.offsets, this.times);
  }

  /** @param {boolean} isFolded */
  fold(isFolded) {
    const [start, end] = this.period;
    this.isFolded = isFolded;
    const unfolded = this.folds.reduce((rest, [from, to]) => rest - (to - from), this.end);
    this.times = [0, ...this.folds.flat(), this.end];
    this.offsets = [0];
    for (let at = 1; at < this.times.length; at++) {
      this.offsets.push(this.offsets[at - 1] + (at % 2 === 0 ? FOLD_SHARE * unfolded : this.times[at] - this.times[at - 1]));
    }
    this.show([start, end]);
  }

  /**
   * @param {number} left
   * @param {number} width
   */
  place(left, width) {
    const isAll = Math.max(width, NARROWEST_VIEW) >= this.length * (1 - 1e-9);
    const shown = isAll ? this.length : Math.max(width, NARROWEST_VIEW);
    this.left = clamp(left, 0, this.length - shown);
    this.right = left >= this.length - shown ? this.length : this.left + shown;
    this.listeners.forEach((listener) => listener());
  }

  /** @param {Period} period */
  show([start, end]) {
    this.place(this.offsetOf(start), this.offsetOf(end) - this.offsetOf(start));
  }

  /**
   * Magnifies by `factor`, and leaves `time` where it is. If that is not in view, the middle stays.
   * @param {number} factor
   * @param {number} time
   */
  zoom(factor, time) {
    const [width, wanted] = [this.right - this.left, this.offsetOf(time)];
    const anchor = this.includes(time) ? wanted : this.left + width / 2;
    const next = Math.max(NARROWEST_VIEW, width / factor);
    this.place(anchor - ((anchor - this.left) * next) / width, next);
  }

  /** Moves later by a `share` of the picture's width. @param {number} share */
  pan(share) {
    const width = this.right - this.left;
    this.place(this.left + share * width, width);
  }

  /** @param {number} time */
  includes(time) {
    const offset = this.offsetOf(time);
    return this.left - 1e-9 <= offset && offset <= this.right + 1e-9;
  }

  /** Brings `time` to the middle, unless it is in view. @param {number} time */
  reveal(time) {
    const width = this.right - this.left;
    if (!this.includes(time)) this.place(this.offsetOf(time) - width / 2, width);
  }

  /**
   * Maps what is in view to the pixels `from` and `to`, with ticks at least `spacing` pixels apart.
   * @param {[from: number, to: number]} pixels
   * @param {number} spacing
   * @returns {TimeScale}
   */
  scale([from, to], spacing) {
    const [edges, [start, end]] = [[this.left, this.right], this.period];
    const at = (/** @type {number} */ time) => interpolate(this.offsetOf(time), edges, [from, to]);
    /** @type {number[]} */
    const ticks = [];
    for (let part = 1; part < this.times.length; part++) {
      const [low, high] = [Math.max(start, this.times[part - 1]), Math.min(end, this.times[part])];
      const isNarrowFold = part % 2 === 0 && at(high) - at(low) < 2 * spacing;
      if (high <= low || isNarrowFold) continue;
      for (const tick of linearScale([low, high], [at(low), at(high)], spacing).ticks) {
        if (ticks.length === 0 || at(tick) - at(ticks[ticks.length - 1]) >= spacing - 1e-6) ticks.push(tick);
      }
    }
    return { at, timeAt: (x) => this.timeOf(interpolate(clamp(x, from, to), [from, to], edges)), ticks, from, to };
  }
}
