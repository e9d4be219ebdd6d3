// What a `[[fault]]` table says about time, and the same table at another time.

import { pageData } from "../../report/web/dom.js";

/** @typedef {{ at: number, length: number }} Timing */

/** The shortest fault that an edit leaves, and the step of every edit, in seconds. */
export const TIME_STEP = 0.1;
const { instantKinds } = /** @type {PlaygroundData} */ (pageData());
/** Each unit by how its spellings begin, and its seconds. @type {[RegExp, number][]} */
const TIME_UNITS = [[/^n/, 1e-9], [/^[uµ]|^mic/, 1e-6], [/^ms|^mil/, 1e-3], [/^s/, 1], [/^m/, 60], [/^h/, 3_600], [/^d/, 86_400]];

/**
 * The seconds of a duration such as `1m 2s 500ms`, or NaN for anything else.
 * @param {unknown} text
 */
export function secondsOf(text) {
  const parts = [...String(text).toLowerCase().matchAll(/([\d.]+)\s*([a-zµ]+)/g)];
  const sum = parts.reduce((total, [, number, unit]) => total + Number(number) * (TIME_UNITS.find(([it]) => it.test(unit))?.[1] ?? NaN), 0);
  return parts.length > 0 ? Number(sum.toFixed(9)) : NaN;
}

/** @param {number} seconds */
export function durationText(seconds) {
  return `${Number(seconds.toFixed(6))}s`;
}

/** @param {number} seconds */
export function stepBefore(seconds) {
  return Math.floor(seconds / TIME_STEP + 1e-6) / (1 / TIME_STEP);
}

/** @param {FaultTable} fault */
export function isInstant(fault) {
  return instantKinds.includes(fault.kind);
}

/**
 * That of its first repetition. A fault that starts with the recovery has none.
 * @param {FaultTable} fault
 * @param {number} duration Of the load.
 * @returns {Timing | null}
 */
export function timingOf(fault, duration) {
  const at = secondsOf(fault.at ?? "0s");
  if (Number.isNaN(at)) return null;
  return { at, length: isInstant(fault) ? 0 : fault.for ? secondsOf(fault.for) : Math.max(0, duration - at) };
}

/**
 * @param {FaultTable} fault
 * @param {Timing} timing
 * @returns {FaultTable}
 */
export function retimed(fault, { at, length }) {
  return { ...fault, at: durationText(at), for: isInstant(fault) ? undefined : durationText(length) };
}

/**
 * What it does and to whom, whenever that is.
 * @param {FaultTable} fault
 */
export function faultName({ kind, targets, from, on, rolling }) {
  const listed = (/** @type {unknown} */ names) => [names].flat().join(", ");
  return `${kind} of ${listed(targets)}${rolling ? " in turn" : ""}${from ? ` from ${listed(from)}` : ""}${on ? `, on ${on}` : ""}`;
}
