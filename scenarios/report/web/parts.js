// The pieces that several reports share.

import { html, svg } from "./dom.js";

/** @type {Record<string, [tone: string, symbol: string]>} */
const OUTCOMES = {
  pass: ["good", "✓"],
  held: ["good", "✓"],
  valid: ["good", "✓"],
  fail: ["bad", "✕"],
  violated: ["bad", "✕"],
  invalid: ["bad", "✕"],
};

/**
 * A word with a symbol and a colour that say the same.
 * @param {string} outcome
 */
export function badge(outcome) {
  const [tone, symbol] = OUTCOMES[outcome] ?? ["unsure", "?"];
  return html("span", { class: `badge ${tone}` }, `${symbol} ${outcome}`);
}

/**
 * @param {Verdict} verdict
 * @param {string} headline
 * @param {boolean} [isHarmed] Of a pass in which something went wrong. That comes first, and nothing is green.
 */
export function verdictLine(verdict, headline, isHarmed) {
  const sentence = `${headline[0].toUpperCase()}${headline.slice(1)}.`;
  const parts = isHarmed ? [html("strong", {}, sentence), " ", html("span", { class: "badge plain" }, verdict)] : [badge(verdict), " ", sentence];
  return html("p", { class: "verdict" }, parts);
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function section(title, ...children) {
  return html("section", { "aria-label": title }, html("h2", {}, title), children);
}

/** @param {Child[]} children */
export function hint(...children) {
  return html("p", { class: "hint" }, children);
}

/** @param {Figure[]} figures */
export function tiles(figures) {
  const tile = (/** @type {Figure} */ [name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "tiles" }, figures.map(tile));
}

/**
 * A table that scrolls sideways when the page is too narrow for it.
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = html("tr", {}, headings.map((it) => html("th", { scope: "col" }, it)));
  const body = rows.map((row) => html("tr", {}, row.map((it) => html("td", {}, it))));
  return html("div", { class: "scrolls" }, html("table", {}, html("thead", {}, head), html("tbody", {}, body)));
}

/** @param {string} text */
export function command(text) {
  return html("pre", { class: "command" }, html("code", {}, text));
}

/** @param {string[]} omitted */
export function omissions(omitted) {
  const list = html("ul", {}, omitted.map((it) => html("li", {}, it)));
  return omitted.length > 0 && section("Left out, to keep this page small", list);
}

/** @param {[sample: SVGElement, meaning: string][]} entries Each sample is 24 by 14 pixels. */
export function legend(entries) {
  const entry = (/** @type {[SVGElement, string]} */ [sample, meaning]) =>
    html("li", {}, svg("svg", { width: 24, height: 14, "aria-hidden": "true" }, sample), meaning);
  return html("ul", { class: "legend" }, entries.map(entry));
}

/** @param {string} classes */
export function swatch(classes) {
  return svg("rect", { x: 1, y: 1, width: 22, height: 12, class: classes });
}

/** @param {string} classes */
export function stroke(classes) {
  return svg("line", { x1: 0, x2: 24, y1: 7, y2: 7, class: classes });
}

/** The textures that stand in for colours. A page needs them once. */
export function patterns() {
  const texture = (/** @type {string} */ id, /** @type {string} */ d) =>
    svg(
      "pattern",
      { id, width: 6, height: 6, patternUnits: "userSpaceOnUse" },
      svg("rect", { width: 6, height: 6 }),
      svg("path", { d }),
    );
  const rising = "M-1 1l2-2M0 6l6-6M5 7l2-2";
  const falling = "M-1 5l2 2M0 0l6 6M5-1l2 2";
  return svg(
    "svg",
    { class: "patterns", "aria-hidden": "true" },
    texture("rising", rising),
    texture("falling", falling),
    texture("crossed", rising + falling),
    texture("dotted", "M2 3h2"),
    texture("level", "M0 3h6"),
    texture("upright", "M3 0v6"),
    texture("pleated", "M1 0l4 3l-4 3"),
  );
}
