// The parts of the page that are drawn afresh after each change. A run may arrive at any time, so a
// part waits while the user drags, presses or types in it. It keeps its focus and how far it is scrolled.

import { fill, html } from "../../report/web/dom.js";

/** @type {Panel[]} */
const panels = [];
/** Where each pointer that is down went down. @type {Map<number, Element>} */
const pressed = new Map();
let isFocusMoving = false;

export class Panel {
  /** @param {string} [classes] */
  constructor(classes) {
    this.element = html("div", { class: classes, tabindex: -1 });
    /** What it is to show next. @type {{ content: () => Child, then?: () => void } | null} */
    this.due = null;
    panels.push(this);
  }

  /**
   * @param {() => Child} content
   * @param {() => void} [then] Called once that is on the page.
   */
  show(content, then) {
    this.due = { content, then };
    this.draw();
  }

  get isInUse() {
    const focused = document.activeElement;
    const isTyping = focused instanceof HTMLInputElement && focused.type === "text" && focused.value !== focused.defaultValue;
    const isChoosing = CSS.supports("selector(:open)") && focused?.matches("select:open");
    const used = [...pressed.values(), isTyping || isChoosing ? focused : null];
    return isFocusMoving || used.some((it) => this.element.contains(it));
  }

  draw() {
    if (!this.due || this.isInUse) return;
    const [{ element }, { content, then }] = [this, this.due];
    const focused = element.contains(document.activeElement) && document.activeElement?.getAttribute("data-focus");
    const scroller = () => element.querySelector("[data-keeps-scroll]");
    const top = scroller()?.scrollTop ?? 0;
    this.due = null;
    fill(element, content());
    // The pictures are drawn in microtasks that were queued before this one.
    queueMicrotask(() => {
      scroller()?.scrollTo({ top });
      const successor = focused && (element.querySelector(`[data-focus="${CSS.escape(focused)}"]`) ?? element);
      if (successor instanceof HTMLElement || successor instanceof SVGElement) successor.focus({ preventScroll: true });
      then?.();
    });
  }
}

/** After the click that follows a release, and after the focus has reached its next field. */
function drawPanelsSoon() {
  setTimeout(() => {
    isFocusMoving = false;
    panels.forEach((it) => it.draw());
  });
}

addEventListener("pointerdown", ({ pointerId, button, target }) => {
  // The menu that a select or another button opens swallows the release.
  if (button === 0 && target instanceof Element && !target.closest("select")) pressed.set(pointerId, target);
}, true);
for (const release of /** @type {const} */ (["pointerup", "pointercancel"])) {
  addEventListener(release, ({ pointerId }) => {
    pressed.delete(pointerId);
    drawPanelsSoon();
  }, true);
}
addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.type === "text") {
    target.defaultValue = target.value;
    isFocusMoving = target !== document.activeElement;
  }
  drawPanelsSoon();
}, true);
addEventListener("focusout", drawPanelsSoon);

/**
 * @param {string} name For a screen reader.
 * @param {string} value
 * @param {(value: string) => void} onChange
 * @param {Record<string, string | number>} attributes
 */
export function textField(name, value, onChange, attributes = {}) {
  const plain = { spellcheck: "false", autocapitalize: "none", autocomplete: "off" };
  const field = html("input", { "aria-label": name, "data-focus": name, value, ...plain, ...attributes, change: () => onChange(field.value.trim()) });
  return field;
}
