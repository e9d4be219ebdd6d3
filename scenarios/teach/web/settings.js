// The scenario's settings as a form, and the choice of one to see side by side.

import { fill, html } from "../../report/web/dom.js";
import { hint } from "../../report/web/parts.js";
import { isSameValue } from "./bench.js";
import { secondsOf } from "./fault-table.js";
import { textField } from "./panels.js";

/** @import { Bench } from "./bench.js" */

const LATENCY_PREFIX = "network.latency.";

/**
 * @param {string[]} choices
 * @param {string} value
 * @param {string} name
 * @param {(value: string) => void} onChange
 */
function valueControl(choices, value, name, onChange) {
  if (choices.length === 0) return textField(name, value, onChange);
  const options = (choices.includes(value) ? choices : [value, ...choices]).map((it) => html("option", { value: it }, it || "default"));
  const control = html("select", { "aria-label": name, "data-focus": name, change: () => onChange(control.value) }, options);
  control.value = value;
  return control;
}

/**
 * An error to show under `control`, where the user is looking.
 * @param {HTMLElement} control
 * @param {string} message
 */
function fieldError(control, message) {
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-describedby", "field-error");
  return html("pre", { id: "field-error", role: "alert", class: "error" }, message);
}

/**
 * The setting that keeps the experiment from running, if one does: the one that the server names,
 * or else one that differs from the last run that worked.
 * @param {Bench} bench
 */
export function faultyKey({ failure, experiment: { set, faults }, shown, answer }) {
  if (!failure || failure.isOfOtherSide || !shown || !answer) return null;
  if (failure.key !== null && Object.hasOwn(set, failure.key)) return failure.key;
  const hasSameFaults = JSON.stringify(faults) === JSON.stringify(shown.to.faults);
  return (hasSameFaults && Object.keys(set).findLast((it) => set[it] !== shown.to.set[it])) || null;
}

/**
 * The settings that the server lists, a latency for every two regions, and whatever else an address has set.
 * @param {Bench} bench
 * @param {Answer} answer
 * @returns {Setting[]}
 */
function allSettings(bench, { settings, run: { regions, latencies } }) {
  const pairs = regions.flatMap((one, number) => regions.slice(number + 1).map((other) => [one.name, other.name]));
  const near = pairs.filter((pair) => !latencies.some((it) => pair.every((name) => it.between.includes(name))));
  const listed = [...settings, ...near.map((pair) => ({ key: LATENCY_PREFIX + pair.join("-"), value: "0s", choices: [] }))];
  const unlisted = Object.keys(bench.experiment.set).filter((key) => listed.every((it) => it.key !== key));
  const rank = (/** @type {Setting} */ it) => (isLatency(it) ? 0 : isMain(it) ? 1 + Number(it.choices.length === 0) : 3);
  return [...listed, ...unlisted.map((key) => ({ key, value: "", choices: [] }))].sort((a, b) => rank(a) - rank(b) || a.key.localeCompare(b.key));
}

const isLatency = (/** @type {Setting} */ it) => it.key.startsWith(LATENCY_PREFIX);
/** Settings with named choices hold most of the trade-offs. Those of the hardware are for finding bugs. */
const isMain = (/** @type {Setting} */ it) =>
  (it.choices.length > 0 && it.key.includes(".") && !it.key.startsWith("hardware.")) || ["hosts", "seed"].includes(it.key);

/** It outlasts the form, so that it stays open. */
const otherSettings = html("details");

/**
 * @param {Bench} bench
 * @param {Answer} answer
 */
export function settingsForm(bench, answer) {
  const faulty = faultyKey(bench);
  const field = (/** @type {Setting} */ setting) => {
    const { key } = setting;
    const before = bench.experiment.set[key] ?? setting.value;
    const change = (/** @type {string} */ value) => {
      const [set, { versus }] = [{ ...bench.experiment.set, [key]: value }, bench.experiment];
      if (value === "") delete set[key];
      // The sides trade places, since both would otherwise be the same run.
      bench.change({ set, versus: versus?.[0] === key && isSameValue(versus[1], value) ? [key, before] : versus });
    };
    const control = valueControl(setting.choices, before, key, change);
    const name = html(Object.hasOwn(bench.experiment.set, key) ? "strong" : "span", {}, key.replace(LATENCY_PREFIX, ""));
    return [html("label", {}, name, control), key === faulty && fieldError(control, bench.failure?.message ?? "")];
  };
  const settings = allSettings(bench, answer);
  const [latencies, others] = [settings.filter(isLatency), settings.filter((it) => !isLatency(it) && !isMain(it))];
  fill(otherSettings, html("summary", { "data-focus": "more" }, "More settings"), others.map(field));
  otherSettings.open ||= others.some((it) => it.key === faulty);
  const distances = latencies.length > 0 && html("fieldset", {}, html("legend", {}, "Latency between regions, one way"), latencies.map(field));
  return html("div", { class: "fields" }, distances, settings.filter(isMain).map(field), otherSettings);
}

/**
 * A value to compare with that of `setting`, or nothing if the user must think of one.
 * @param {Setting} setting
 */
function anotherValue({ key, value, choices, range }) {
  if (choices.length > 0) return choices.find((it) => it !== value) ?? "";
  const isTime = !Number.isNaN(secondsOf(value));
  const read = (/** @type {string} */ text) => (isTime ? 1_000 * secondsOf(text) : parseFloat(text));
  const [own, least, most] = [read(value), ...(range?.map(read) ?? [0, Infinity])];
  // Two more hosts keep a majority as clear as it is, and the playground runs nine at most.
  const candidates = key === "hosts" ? [own > 7 ? own - 2 : own + 2] : key === "seed" ? [own + 1] : [2 * own, own + 1, own / 2, own - 1];
  const fits = (/** @type {number} */ it) => it !== own && least <= it && it <= most && (Number.isInteger(it) || !Number.isInteger(own));
  const found = candidates.find(fits);
  return found === undefined ? "" : !isTime ? String(found) : found % 1_000 === 0 ? `${found / 1_000}s` : `${found}ms`;
}

/**
 * Why the two sides do not show a difference, if they do not.
 * @param {Bench} bench
 */
function versusRemark({ experiment, shown, failure }) {
  if (!experiment.versus || failure || shown?.to !== experiment) return "";
  const [one, other] = shown.sides;
  if (!other) return `Give the other side a value that differs from ${one.value || "the default"}.`;
  return one.run.digest === other.run.digest ? "This setting made no difference to the run: both sides have the same digest." : "";
}

/**
 * @param {Bench} bench
 * @param {Answer} answer
 */
export function versusForm(bench, answer) {
  const { set, versus } = bench.experiment;
  const [key, value] = versus ?? [];
  const settings = allSettings(bench, answer).map((it) => ({ ...it, value: set[it.key] ?? it.value }));
  if (key && settings.every((it) => it.key !== key)) settings.push({ key, value: "", choices: [] });
  const chosen = settings.find((it) => it.key === key);
  const pick = () => {
    const setting = settings.find((it) => it.key === keys.value);
    bench.change({ versus: setting ? [setting.key, anotherValue(setting)] : null });
  };
  const options = settings.map((it) => html("option", { selected: it === chosen }, it.key));
  const keys = html("select", { "data-focus": "versus", change: pick }, html("option", { value: "" }, "nothing"), options);
  const choices = chosen?.choices.filter((it) => it !== chosen.value) ?? [];
  const control = chosen && valueControl(choices, value ?? "", "Value on the other side", (it) => bench.change({ versus: [chosen.key, it] }));
  return [
    html("div", { class: "controls" }, html("label", {}, "Side by side with another ", keys), control),
    control && bench.failure?.isOfOtherSide && fieldError(control, bench.failure.message),
    hint(versusRemark(bench)),
  ];
}
