// The faults as bars that move along the time axis, by pointer or by keyboard.

import { labelsAcross, linearScale } from "../../report/web/axes.js";
import { fill, fitted, html, svg } from "../../report/web/dom.js";
import { clamp, count } from "../../report/web/format.js";
import { hint } from "../../report/web/parts.js";
import { TIME_STEP, durationText, faultName, isInstant, retimed, secondsOf, timingOf } from "./fault-table.js";
import { textField } from "./panels.js";

/** @import { Timing } from "./fault-table.js" */
/** @typedef {(replacement: FaultTable[]) => void} Replace */

/** More repetitions than this would merge into one bar. */
const MOST_REPETITIONS_DRAWN = 200;

/**
 * Every fault heals when the load ends, and one with a cue only begins to wait for it at its time.
 * @param {FaultTable} fault
 * @param {Timing} timing
 * @param {number} duration
 */
function timingText(fault, { at, length }, duration) {
  if (at >= duration) return `never: the load ends at ${count(duration)} s`;
  if (fault.on) return `awaited from ${count(at)} s${isInstant(fault) ? "" : `, for up to ${count(length)} s`}`;
  return isInstant(fault) ? `at ${count(at)} s` : `${count(at)} to ${count(Math.min(at + length, duration))} s`;
}

/**
 * When `fault` starts again before the load ends, if it first starts `at`.
 * @param {FaultTable} fault
 * @param {number} at
 * @param {Answer} answer It alone knows how many turns a rolling fault takes.
 */
function laterStarts(fault, at, { run, faults }) {
  const turns = fault.rolling ? faults.find((it) => faultName(it.table) === faultName(fault))?.count : Infinity;
  const every = secondsOf(fault.every);
  const times = Math.min(fault.times ?? turns ?? 1, Math.ceil((run.duration - at) / every), MOST_REPETITIONS_DRAWN);
  return Array.from({ length: times - 1 }, (_, number) => at + (number + 1) * every);
}

/**
 * @param {FaultTable} fault
 * @param {number} number
 * @param {Replace} replace
 */
function repetitionFields(fault, number, replace) {
  const name = faultName(fault);
  // A fault with a cue can repeat on that alone.
  const once = { ...fault, every: undefined, times: fault.on ? fault.times : undefined, rolling: fault.on ? fault.rolling : undefined };
  const setEvery = (/** @type {string} */ every) => replace([every ? { ...fault, every } : once]);
  // What is no number goes to the server as it was typed, which then says what is wrong.
  const setTimes = (/** @type {string} */ times) => replace([Object.assign({}, fault, { times: /^\d+$/.test(times) ? Number(times) : times || undefined })]);
  const every = textField(`Time between repetitions of ${name}`, fault.every ?? "", setEvery, { "data-focus": `repeat ${number}` });
  const usual = fault.rolling ? "one each" : fault.every ? "to the end" : "1";
  const times = textField(`Number of repetitions of ${name}`, `${fault.times ?? ""}`, setTimes, { "data-focus": `times ${number}`, inputmode: "numeric", placeholder: usual });
  return html("div", { class: "repetition" }, html("label", {}, "Every ", every), html("label", {}, "Times ", times));
}

/**
 * @param {FaultTable} fault
 * @param {Timing} timing
 * @param {number} number
 * @param {Answer} answer
 * @param {Replace} replace
 */
function faultTrack(fault, timing, number, answer, replace) {
  const { duration } = answer.run;
  const [when, repetitions] = [html("span", { class: "quiet whole" }), html("div")];
  /** @type {(element: HTMLElement, at: number, length: number) => HTMLElement} */
  const place = (element, at, length) => {
    const left = clamp(at / duration, 0, 1);
    element.style.left = element === bar ? `min(${100 * left}%, 100% - 24px)` : `${100 * left}%`;
    element.style.width = `${100 * Math.min(length / duration, 1 - left)}%`;
    return element;
  };
  /** @param {Timing} shown */
  const show = ({ at, length }) => {
    place(bar, at, length);
    fill(repetitions, laterStarts(fault, at, answer).map((it) => place(html("div", { class: "again" }), it, length)));
    when.textContent = timingText(fault, { at, length }, duration);
    bar.setAttribute("aria-valuenow", String(at));
    bar.setAttribute("aria-valuetext", when.textContent);
  };
  // Most faults must end before they return to the same targets.
  const period = fault.rolling ? NaN : secondsOf(fault.every);
  const longest = timing.length < period ? Math.max(timing.length, period - TIME_STEP) : duration;
  /**
   * @param {number} seconds
   * @param {boolean} isEnd Whether only the end moves.
   */
  const shifted = (seconds, isEnd) => {
    const rounded = (/** @type {number} */ time) => Math.round(time / TIME_STEP) * TIME_STEP;
    return isEnd && !isInstant(fault)
      ? { ...timing, length: clamp(rounded(timing.length + seconds), TIME_STEP, longest) }
      : { ...timing, at: clamp(rounded(timing.at + seconds), 0, duration - TIME_STEP) };
  };
  /** @param {PointerEvent} down */
  const drag = (down) => {
    if (down.button !== 0) return;
    const width = track.clientWidth;
    const dragged = (/** @type {PointerEvent} */ event) => shifted(((event.clientX - down.clientX) / width) * duration, down.target === grip);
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
    // With Alt or Meta, an arrow is the browser's Back or Forward.
    const seconds = event.altKey || event.metaKey ? 0 : { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (seconds) replace([retimed(fault, shifted(seconds, event.shiftKey))]);
    else if (event.key === "Delete" || event.key === "Backspace") replace([]);
    else return;
    event.preventDefault();
  };
  const grip = html("span", { class: "grip", hidden: isInstant(fault) });
  const range = { role: "slider", tabindex: 0, "aria-label": faultName(fault), "aria-valuemin": 0, "aria-valuemax": duration };
  const bar = html("div", { class: "bar", ...range, "data-focus": `fault ${number}`, pointerdown: drag, keydown: press }, grip);
  const track = html("div", { class: "track" }, repetitions, bar);
  show(timing);
  return { when, track };
}

/**
 * @param {FaultTable} fault
 * @param {number} number
 * @param {Answer} answer
 * @param {Replace} replace
 */
function faultRow(fault, number, answer, replace) {
  const [name, timing] = [faultName(fault), timingOf(fault, answer.run.duration)];
  /** @type {(words: string, replacement: FaultTable[]) => HTMLElement} */
  const button = (words, replacement) => {
    // The second click of a double click would hit the row that has moved into this place.
    const click = (/** @type {MouseEvent} */ event) => event.detail !== 2 && replace(replacement);
    return html("button", { type: "button", "aria-label": `${words} ${name}`, "data-focus": `${words.toLowerCase()} ${number}`, click }, words);
  };
  if (!timing) return html("li", {}, html("div", { class: "caption" }, html("span", {}, `${name}, during recovery`), button("Remove", [])));
  const { when, track } = faultTrack(fault, timing, number, answer, replace);
  const repeats = fault.every !== undefined || fault.times !== undefined || fault.rolling;
  const repeated = { ...retimed(fault, timing), every: durationText(2 * timing.length || 10) };
  const buttons = [repeats ? repetitionFields(fault, number, replace) : button("Repeat", [repeated]), button("Remove", [])];
  return html("li", {}, html("div", { class: "caption" }, html("span", {}, name, " ", when), buttons), track);
}

/**
 * @param {FaultTable[]} faults
 * @param {Answer} answer The latest run.
 * @param {(faults: FaultTable[]) => void} onEdit
 */
export function faultEditor(faults, answer, onEdit) {
  if (faults.length === 0) return hint("None. Pick a time, and click a host or a link.");
  const row = (/** @type {FaultTable} */ fault, /** @type {number} */ number) =>
    faultRow(fault, number, answer, (replacement) => onEdit(faults.toSpliced(number, 1, ...replacement)));
  const axis = fitted((width) => {
    const labels = labelsAcross(linearScale([0, answer.run.duration], [0, width], 72), 10, width, (it) => `${count(it)} s`);
    return svg("svg", { width, height: 20, "aria-hidden": "true" }, labels);
  });
  return [
    html("ul", { class: "faults", "data-keeps-scroll": true }, faults.map(row)),
    axis.element,
    hint("Drag a bar to move it, or its right end to stretch it. Keys: ← and → move, with Shift they stretch, Delete removes."),
  ];
}
