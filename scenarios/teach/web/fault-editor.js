// The faults as bars that move along the time axis, by pointer or by keyboard.

import { labelsAcross, linearScale } from "../../report/web/axes.js";
import { fitted, html, svg } from "../../report/web/dom.js";
import { clamp, count } from "../../report/web/format.js";
import { hint } from "../../report/web/parts.js";

/** @typedef {{ at: number, length: number }} Timing */

const SHORTEST = 0.1;

/**
 * @param {PlannedFault} fault
 * @param {Timing} timing
 * @returns {PlannedFault}
 */
export function retimed(fault, { at, length }) {
  const text = (/** @type {number} */ seconds) => `${Number(seconds.toFixed(6))}s`;
  const table = { ...fault.table, at: text(at), for: fault.isInstant ? undefined : text(length) };
  return { ...fault, table, at, length };
}

/** @param {FaultTable} table */
function faultName({ kind, targets, from, on }) {
  return `${kind} of ${targets.join(", ")}${from ? ` from ${from.join(", ")}` : ""}${on ? `, on ${on}` : ""}`;
}

/**
 * Every fault heals when the load ends, and one with a cue only begins to wait for it at its time.
 * @param {PlannedFault} fault
 * @param {Timing} timing
 * @param {number} duration
 */
function timingText({ table, isInstant }, { at, length }, duration) {
  if (at >= duration) return `never: the load ends at ${count(duration)} s`;
  if (table.on) return `awaited from ${count(at)} s${isInstant ? "" : `, for up to ${count(length)} s`}`;
  return isInstant ? `at ${count(at)} s` : `${count(at)} to ${count(Math.min(at + length, duration))} s`;
}

/**
 * @param {PlannedFault} fault
 * @param {number} number
 * @param {number} duration
 * @param {(replacement: PlannedFault[]) => void} replace
 */
function faultRow(fault, number, duration, replace) {
  const name = faultName(fault.table);
  const remove = html("button", { type: "button", "aria-label": `Remove ${name}`, "data-focus": `remove ${number}`, click: () => replace([]) }, "Remove");
  if (fault.at === null) return html("li", {}, html("div", { class: "caption" }, html("span", {}, `${name}, during recovery`), remove));

  const timing = { at: fault.at, length: fault.isInstant ? 0 : (fault.length ?? Math.max(0, duration - fault.at)) };
  const when = html("span", { class: "quiet whole" });
  /** @param {Timing} shown */
  const show = ({ at, length }) => {
    const left = clamp(at / duration, 0, 1);
    bar.style.left = `min(${100 * left}%, 100% - 24px)`;
    bar.style.width = `${100 * Math.min(length / duration, 1 - left)}%`;
    when.textContent = timingText(fault, { at, length }, duration);
    bar.setAttribute("aria-valuenow", String(at));
    bar.setAttribute("aria-valuetext", when.textContent);
  };
  /**
   * @param {number} seconds
   * @param {boolean} isEnd Whether only the end moves.
   */
  const shifted = (seconds, isEnd) => {
    const tenths = (/** @type {number} */ time) => Math.round(10 * time) / 10;
    return isEnd && !fault.isInstant
      ? { ...timing, length: clamp(tenths(timing.length + seconds), SHORTEST, duration) }
      : { ...timing, at: clamp(tenths(timing.at + seconds), 0, duration - SHORTEST) };
  };
  /** @param {PointerEvent} down */
  const drag = (down) => {
    const dragged = (/** @type {PointerEvent} */ event) => shifted(((event.clientX - down.clientX) / track.clientWidth) * duration, down.target === grip);
    bar.setPointerCapture(down.pointerId);
    bar.onpointermove = (event) => show(dragged(event));
    bar.onpointerup = (event) => event.clientX !== down.clientX && replace([retimed(fault, dragged(event))]);
    bar.onlostpointercapture = () => {
      bar.onpointermove = bar.onpointerup = null;
      show(timing);
    };
  };
  /** @param {KeyboardEvent} event */
  const press = (event) => {
    const seconds = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (seconds) replace([retimed(fault, shifted(seconds, event.shiftKey))]);
    else if (event.key === "Delete" || event.key === "Backspace") replace([]);
    else return;
    event.preventDefault();
  };
  const grip = html("span", { class: "grip", hidden: fault.isInstant });
  const range = { role: "slider", tabindex: 0, "aria-label": name, "aria-valuemin": 0, "aria-valuemax": duration };
  const bar = html("div", { class: "bar", ...range, "data-focus": `fault ${number}`, pointerdown: drag, keydown: press }, grip);
  const track = html("div", { class: "track" }, bar);
  show(timing);
  return html("li", {}, html("div", { class: "caption" }, html("span", {}, name, " ", when), remove), track);
}

/**
 * @param {PlannedFault[]} faults
 * @param {number} duration
 * @param {(faults: PlannedFault[]) => void} onEdit
 */
export function faultEditor(faults, duration, onEdit) {
  if (faults.length === 0) return hint("None. Pick a time, and click a host or a link.");
  const row = (/** @type {PlannedFault} */ fault, /** @type {number} */ number) =>
    faultRow(fault, number, duration, (replacement) => onEdit(faults.toSpliced(number, 1, ...replacement)));
  const axis = fitted((width) => {
    const labels = labelsAcross(linearScale([0, duration], [0, width], 72), 10, width, (it) => `${count(it)} s`);
    return svg("svg", { width, height: 20, "aria-hidden": "true" }, labels);
  });
  return [
    html("ul", { class: "faults" }, faults.map(row)),
    axis.element,
    hint("Drag a bar to move it, or its right end to stretch it. Keys: ← and → move, with Shift they stretch, Delete removes."),
  ];
}
