// The moment that all the pictures of a run show, and the state of the cluster at it.

import { html } from "./dom.js";
import { clamp, countBefore } from "./format.js";

export class Moment {
  /** @param {RunData} run */
  constructor(run) {
    this.run = run;
    this.time = run.focus;
    /** @type {(() => void)[]} */
    this.listeners = [];
  }

  /** @param {number} time */
  moveTo(time) {
    this.time = clamp(time, 0, this.run.end);
    this.listeners.forEach((listener) => listener());
  }

  /**
   * Calls `listener` now, and after every move.
   * @param {() => void} listener
   */
  follow(listener) {
    this.listeners.push(listener);
    listener();
  }

  faults() {
    return this.run.faults.filter((it) => it.applied && (it.start ?? 0) <= this.time && this.time < (it.end ?? Infinity));
  }

  /** @param {number} place */
  state(place) {
    const [roles, positions] = [this.run.roles[place], this.run.positions[place]];
    const [, role, epoch] = roles[countBefore(roles, ([time]) => time <= this.time) - 1] ?? [0, "down", 0];
    const position = positions[countBefore(positions, ([time]) => time <= this.time) - 1];
    const isPaused = this.faults().some((it) => it.kind === "pause" && it.places.includes(place));
    return { role, epoch, isPaused: isPaused && role !== "down", position: position ? position[1] : null };
  }
}

/**
 * The places of the processes, service by service, starting with the one that clients use.
 * @param {RunData} run
 */
export function processesOf(run) {
  const of = (/** @type {number} */ service) => run.places.flatMap((it, place) => (it.service === service ? [place] : []));
  return run.services.map((_, service) => of(service)).reverse();
}

/** @param {Moment} moment */
export function timeSlider(moment) {
  const { end } = moment.run;
  const input = html("input", {
    type: "range",
    min: 0,
    max: end,
    step: 10 ** Math.floor(Math.log10(end / 300)),
    input: () => moment.moveTo(input.valueAsNumber),
  });
  const reading = html("span", { class: "reading" });
  moment.follow(() => {
    input.valueAsNumber = moment.time;
    reading.textContent = `${moment.time.toFixed(3)} s`;
    input.setAttribute("aria-valuetext", reading.textContent);
  });
  return html("label", { class: "slider" }, "Time", input, reading);
}
