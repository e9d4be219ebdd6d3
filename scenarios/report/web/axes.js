// Scales, with the ticks that fit them.

import { caption, svg, textWidth } from "./dom.js";
import { clamp } from "./format.js";

/** @typedef {{ at: (value: number) => number, ticks: number[], from: number, to: number }} Scale */

/**
 * The first of 1, 2, 5, 10, 20 and so on that is `least` or more.
 * @param {number} least
 */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((it) => it * power >= least) ?? 10);
}

/**
 * Maps `low` and `high` to the pixels `from` and `to`, with ticks at least `spacing` pixels apart.
 * @param {[low: number, high: number]} values
 * @param {[from: number, to: number]} pixels
 * @param {number} spacing
 * @returns {Scale}
 */
export function linearScale([low, high], [from, to], spacing) {
  const step = roundStep(((high - low) * spacing) / Math.abs(to - from));
  const ticks = [];
  for (let it = Math.ceil(low / step); it * step <= high * (1 + 1e-9); it++) ticks.push(Math.abs(it * step));
  return { at: (value) => from + ((value - low) / (high - low)) * (to - from), ticks, from, to };
}

/**
 * A logarithmic scale over the powers of ten that enclose `values`.
 * @param {number[]} values
 * @param {[from: number, to: number]} pixels
 * @param {number} spacing
 * @returns {Scale}
 */
export function logScale(values, [from, to], spacing) {
  const power = (/** @type {number} */ value) => Math.log10(Math.max(value, 0.01));
  const powers = values.length > 0 ? values.map(power) : [0];
  const low = Math.floor(Math.min(...powers) + 1e-9);
  const high = Math.max(low + 1, Math.ceil(Math.max(...powers) - 1e-9));
  const decade = Math.abs(to - from) / (high - low);
  const ticks = [];
  for (let it = low; it <= high; it += Math.ceil(spacing / decade)) {
    const hasRoom = it < high && decade * Math.log10(2) >= spacing;
    ticks.push(...(hasRoom ? [1, 2, 5] : [1]).map((factor) => factor * 10 ** it));
  }
  return { at: (value) => from + ((power(value) - low) / (high - low)) * (to - from), ticks, from, to };
}

/**
 * Labels along `scale` at the height `y`, none of which passes `width`.
 * @param {Scale} scale
 * @param {number} y
 * @param {number} width
 * @param {(value: number) => string} label
 */
export function labelsAcross(scale, y, width, label) {
  return scale.ticks.map((tick) => {
    const half = textWidth(label(tick)) / 2 + 1;
    return caption(clamp(scale.at(tick), half, width - half), y, label(tick), "middle quiet");
  });
}

/**
 * Grid lines over the length of `across`, each labelled on its left.
 * @param {Scale} scale
 * @param {Scale} across
 * @param {(value: number) => string} label
 */
export function gridUp(scale, across, label) {
  return scale.ticks.map((tick) => [
    svg("line", { x1: across.from, x2: across.to, y1: scale.at(tick), y2: scale.at(tick), class: "grid" }),
    caption(across.from - 6, scale.at(tick), label(tick), "end quiet"),
  ]);
}
