// Builds elements. A string always becomes a text node, so users' text is never markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens to the event of that name.
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  return fill(element, children);
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces what `element` holds.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child) element.append(child);
  };
  element.replaceChildren();
  add(children);
  return element;
}

/**
 * A picture that is drawn for the width that it gets, so that its text keeps its size on a phone.
 * @param {(width: number) => Child} draw
 * @param {Attributes} attributes
 */
export function fitted(draw, attributes = {}) {
  const element = html("div", { class: "picture", ...attributes });
  let width = 0;
  const redraw = () => {
    if (width > 0) fill(element, draw(width));
  };
  const measure = () => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    redraw();
  };
  // Before the next paint, so that a page that replaces its pictures does not jump.
  queueMicrotask(measure);
  new ResizeObserver(() => requestAnimationFrame(measure)).observe(element);
  return { element, redraw };
}

const ruler = document.createElement("canvas").getContext("2d");

/**
 * The width of `text` in a picture.
 * @param {string} text
 * @param {boolean} bold
 */
export function textWidth(text, bold = false) {
  if (!ruler) return 7 * text.length;
  ruler.font = `${bold ? "600 " : ""}12px system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

/**
 * The first of `texts` that is no wider than `room`, or nothing.
 * @param {number} room
 * @param {string[]} texts
 */
export function firstThatFits(room, ...texts) {
  return texts.find((text) => textWidth(text, true) <= room) ?? "";
}

/**
 * As much of `text` as is no wider than `room`.
 * @param {string} text
 * @param {number} room
 */
export function shortened(text, room) {
  let shown = text;
  while (shown.length > 1 && textWidth(shown, true) > room) shown = `${shown.slice(0, -2)}…`;
  return shown;
}

/**
 * Text in a picture, centred vertically on `y`.
 * @param {number} x
 * @param {number} y
 * @param {string} text
 * @param {string} classes
 */
export function caption(x, y, text, classes = "") {
  return svg("text", { x, y: y + 4, class: classes }, text);
}

/** @returns {unknown} */
export function pageData() {
  return JSON.parse(document.getElementById("data")?.textContent ?? "");
}

/** @param {Child[]} children */
export function showPage(...children) {
  fill(document.querySelector("main") ?? document.body, children);
}
