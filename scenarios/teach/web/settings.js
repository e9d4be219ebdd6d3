// The scenario's settings as a form, and the choice of one to see side by side.

import { fill, html } from "../../report/web/dom.js";

/** @import { Bench } from "./bench.js" */

/**
 * @param {Setting} setting
 * @param {string} value
 * @param {string} name
 * @param {(value: string) => void} onChange
 */
function valueControl({ choices }, value, name, onChange) {
  const attributes = { "aria-label": name, "data-focus": name, change: () => onChange(control.value) };
  const options = (choices.includes(value) ? choices : [value, ...choices]).map((it) => html("option", { value: it }, it || "default"));
  const control = choices.length > 0 ? html("select", attributes, options) : html("input", { ...attributes, spellcheck: "false" });
  control.value = value;
  return control;
}

/** Settings with named choices hold most of the trade-offs. */
const isMain = (/** @type {Setting} */ it) => (it.choices.length > 0 && it.key.includes(".")) || ["hosts", "seed"].includes(it.key);

/** @param {Setting[]} settings */
function mainFirst(settings) {
  const rank = (/** @type {Setting} */ it) => (isMain(it) ? Number(it.choices.length === 0) : 2);
  return settings.toSorted((a, b) => rank(a) - rank(b) || a.key.localeCompare(b.key));
}

/** It outlasts the form, so that it stays open. */
const otherSettings = html("details");

/**
 * @param {Bench} bench
 * @param {Setting[]} settings
 */
export function settingsForm(bench, settings) {
  const field = (/** @type {Setting} */ setting) => {
    const { key } = setting;
    const change = (/** @type {string} */ value) => {
      const set = { ...bench.experiment.set, [key]: value };
      if (value.trim() === "") delete set[key];
      bench.change({ set });
    };
    const isChanged = key in bench.experiment.set;
    const control = valueControl(setting, bench.experiment.set[key] ?? setting.value, key, change);
    return html("label", {}, html(isChanged ? "strong" : "span", {}, key), control);
  };
  const sorted = mainFirst(settings);
  fill(otherSettings, html("summary", { "data-focus": "more" }, "More settings"), sorted.filter((it) => !isMain(it)).map(field));
  return html("div", { class: "fields" }, sorted.filter(isMain).map(field), otherSettings);
}

/**
 * @param {Bench} bench
 * @param {Setting[]} settings
 */
export function versusForm(bench, settings) {
  const [key, value] = Object.entries(bench.experiment.versus ?? {})[0] ?? [];
  const chosen = settings.find((it) => it.key === key);
  const pick = () => {
    const setting = settings.find((it) => it.key === keys.value);
    bench.change({ versus: setting ? { [setting.key]: setting.choices.find((it) => it !== setting.value) ?? setting.value } : null });
  };
  const options = mainFirst(settings).map((it) => html("option", { selected: it === chosen }, it.key));
  const keys = html("select", { "data-focus": "versus", change: pick }, html("option", { value: "" }, "nothing"), options);
  return html(
    "div",
    { class: "controls" },
    html("label", {}, "Side by side with another ", keys),
    chosen && valueControl(chosen, value, "Value on the other side", (it) => bench.change({ versus: { [chosen.key]: it } })),
  );
}
