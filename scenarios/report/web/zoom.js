// Zooms and pans a timeline: by buttons, keys, wheel, mouse and fingers.

import { html } from "./dom.js";
import { count } from "./format.js";

/** @import { Moment } from "./moment.js" */
/** @import { TimeScale, Viewport } from "./viewport.js" */

/** The height of a row of times, in pixels. */
export const AXIS_HEIGHT = 20;
/** A shorter drag is a click, in pixels. */
const LEAST_DRAG = 6;

/**
 * @param {Viewport} viewport
 * @param {Moment} moment
 */
function zoomCommands(viewport, moment) {
  return [
    { name: "Zoom in", sign: "+", keys: ["+", "="], act: () => viewport.zoom(2, moment.time), isSpent: () => viewport.isNarrowest },
    { name: "Zoom out", sign: "−", keys: ["-"], act: () => viewport.zoom(0.5, moment.time), isSpent: () => viewport.isWhole },
    { name: "Pan left", sign: "←", keys: ["ArrowLeft"], act: () => viewport.pan(-0.4), isSpent: () => viewport.left === 0 },
    { name: "Pan right", sign: "→", keys: ["ArrowRight"], act: () => viewport.pan(0.4), isSpent: () => viewport.right === viewport.length },
    { name: "Whole run", sign: "Whole run", keys: ["0"], act: () => viewport.show([0, viewport.end]), isSpent: () => viewport.isWhole },
  ];
}

/**
 * @param {Viewport} viewport
 * @param {Moment} moment
 */
export function zoomControls(viewport, moment) {
  const commands = zoomCommands(viewport, moment);
  const buttons = commands.map(({ name, sign, keys, act }) => html("button", { type: "button", "aria-label": name, title: `${name} (${keys[0]})`, click: act }, sign));
  const folding = html("input", { type: "checkbox", change: () => viewport.fold(folding.checked) });
  const period = html("span", { class: "period quiet whole", "aria-live": "polite" });
  const update = () => {
    // A button that is really disabled would lose the focus.
    buttons.forEach((button, number) => button.setAttribute("aria-disabled", String(commands[number].isSpent())));
    folding.checked = viewport.isFolded;
    period.textContent = `${viewport.period.map(count).join(" to ")} s`;
  };
  viewport.listeners.push(update);
  update();
  const label = html("label", { class: "whole", hidden: viewport.idle.length === 0 }, folding, " Fold idle time");
  return html("div", { class: "controls zoom" }, buttons, label, period);
}

/**
 * Lets `element` take the keys and the gestures. It outlasts the pictures that are drawn in it.
 * @param {HTMLElement} element
 * @param {Viewport} viewport
 * @param {Moment} moment
 * @param {() => TimeScale} scale That of the present picture.
 */
export function takeGestures(element, viewport, moment, scale) {
  const across = (/** @type {MouseEvent} */ event) => event.clientX - element.getBoundingClientRect().left;
  const panBy = (/** @type {number} */ pixels) => viewport.pan(pixels / (scale().to - scale().from));
  const selection = html("div", { class: "selection" });
  /** Where each pointer that is down was last. @type {Map<number, number>} */
  const pointers = new Map();
  /** @type {"point" | "select" | "pinch"} */
  let gesture = "point";
  let origin = 0;

  element.addEventListener("keydown", (event) => {
    const asked = zoomCommands(viewport, moment).find((it) => it.keys.includes(event.key));
    if (!asked || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    asked.act();
  });
  element.addEventListener("dblclick", (event) => viewport.zoom(2, scale().timeAt(across(event))));
  // A plain wheel scrolls the page. A touchpad's pinch comes as the wheel with Ctrl.
  element.addEventListener("wheel", (event) => {
    const sideways = event.shiftKey ? event.deltaX + event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (event.ctrlKey || event.metaKey) viewport.zoom(2 ** (-event.deltaY / 120), scale().timeAt(across(event)));
    else if (sideways && !viewport.isWhole) panBy(sideways);
    else return;
    event.preventDefault();
  }, { passive: false });

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const { top, bottom } = element.getBoundingClientRect();
    const isOnAxis = Math.min(event.clientY - top, bottom - event.clientY) < AXIS_HEIGHT;
    origin = across(event);
    pointers.set(event.pointerId, origin);
    element.setPointerCapture(event.pointerId);
    if (pointers.size > 1) gesture = "pinch";
    else gesture = isOnAxis || event.shiftKey ? "select" : "point";
    // A finger may be about to scroll the page, or to be joined by another.
    if (gesture === "point" && event.pointerType !== "touch") moment.moveTo(scale().timeAt(origin));
  });
  element.addEventListener("pointermove", (event) => {
    const [before, x] = [pointers.get(event.pointerId), across(event)];
    if (before === undefined) return;
    pointers.set(event.pointerId, x);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other !== undefined) {
      // The time under the other finger stays there, so two fingers that move together pan.
      const apart = (/** @type {number} */ place) => Math.max(4 * LEAST_DRAG, Math.abs(place - other));
      viewport.zoom(apart(x) / apart(before), scale().timeAt(other));
    } else if (gesture === "select") {
      Object.assign(selection.style, { left: `${Math.min(origin, x)}px`, width: `${Math.abs(x - origin)}px` });
      element.append(selection);
    } else if (gesture === "point" && (event.pointerType !== "touch" || Math.abs(x - origin) >= LEAST_DRAG)) {
      moment.moveTo(scale().timeAt(x));
    }
  });
  element.addEventListener("pointerup", (event) => {
    if (!pointers.has(event.pointerId) || gesture === "pinch") return;
    const [{ timeAt }, x] = [scale(), across(event)];
    if (gesture === "select" && Math.abs(x - origin) >= LEAST_DRAG) viewport.show([timeAt(Math.min(origin, x)), timeAt(Math.max(origin, x))]);
    else moment.moveTo(timeAt(x));
  });
  for (const ending of /** @type {const} */ (["pointerup", "pointercancel"])) {
    element.addEventListener(ending, (event) => {
      pointers.delete(event.pointerId);
      selection.remove();
    });
  }
}
