// Picks out one client's message or value, by the name that the summaries of arrows give it: «7080».

import { html, svg } from "./dom.js";
import { count } from "./format.js";

/** @import { Message } from "./messages.js" */

/**
 * A test of whether `word` is in a text, and not as a part of a longer word.
 * @param {string} word
 */
export function mentionOf(word) {
  const pattern = new RegExp(`(?<![\\p{L}\\p{N}_])${word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&")}(?![\\p{L}\\p{N}_])`, "u");
  return (/** @type {string} */ text) => pattern.test(text);
}

/**
 * The arrows that carry `name`. Users' programs name nothing, so if none does, those that mention it.
 * @param {Message[]} all
 * @param {string} name
 */
export function carriersOf(all, name) {
  const named = all.filter((it) => it.name.includes(`«${name}»`));
  const isMention = mentionOf(name);
  return { arrows: named.length > 0 ? named : all.filter((it) => isMention(it.name)), isNamed: named.length > 0 };
}

/**
 * An arrow's label with only one name, for where the whole has no room. That is `followed`, or else the first.
 * @param {string} label
 * @param {string} followed
 */
export function abridged(label, followed) {
  /** @type {string[]} */
  const names = label.match(/«[^«»]*»/g) ?? [];
  if (names.length === 0) return label;
  const others = label.endsWith("…") ? " and more" : names.length > 1 ? ` and ${count(names.length - 1)} more` : "";
  return `${label.slice(0, label.indexOf(":"))}: ${names.find((it) => it === `«${followed}»`) ?? names[0]}${others}`;
}

/**
 * The parts of a label, in which a click on a name picks it.
 * @param {string} label
 * @param {(name: string) => void} pick
 */
export function pickable(label, pick) {
  const parts = label.split(/(«[^«»]*»)/);
  return parts.map((part, number) => (number % 2 === 0 ? part : svg("tspan", { class: "name", click: () => pick(part.slice(1, -1)) }, part)));
}

/**
 * What became of the message `name`, as far as its arrows show.
 * @param {RunData} run
 * @param {string} name
 * @param {ReturnType<typeof carriersOf>} carriers
 */
export function journey({ messages, places }, name, { arrows, isNamed }) {
  const isWhole = messages.summarised || messages.witnessed.includes(name);
  const isAnyCut = messages.names.some((it) => it.endsWith("…") && it.includes("«"));
  const gaps = isWhole ? isAnyCut && "Some arrows carry more than they list" : "Some arrows or their summaries were left out of this page";
  const caveat = gaps ? ` ${gaps}, so there may have been others.` : "";
  if (arrows.length === 0) return `No arrow carries or mentions ${name}.${caveat}`;
  const one = arrows.length === 1;
  const what = isNamed ? `${one ? "carries" : "carry"} «${name}»` : `${one ? "mentions" : "mention"} ${name}`;
  const period = one ? `at ${count(arrows[0].sent)}` : `from ${count(arrows[0].sent)} to ${count(arrows[arrows.length - 1].sent)}`;
  const buffers = new Set(arrows.filter((it) => isNamed && it.isStranded).map((it) => places[it.to].name));
  const stranded = [...buffers].map((it) => ` A copy reached the prefetch buffer of ${it}, and was never handed to the application.`);
  return `${count(arrows.length)} ${one ? "arrow" : "arrows"} ${what}, ${period} s.${stranded.join("")}${caveat}`;
}

/**
 * The field that holds the name, with a button for each value of the witnesses.
 * @param {RunData} run
 * @param {(name: string) => void} onPick Gets "" when nothing is followed.
 */
export function followControls(run, onPick) {
  const { witnessed } = run.messages;
  const changed = () => {
    const name = field.value.trim().replace(/^[«"]|[»"]$/g, "");
    offers.forEach((it, number) => it.setAttribute("aria-pressed", String(witnessed[number] === name)));
    all.setAttribute("aria-disabled", String(name === ""));
    onPick(name);
  };
  const pick = (/** @type {string} */ name) => {
    field.value = name;
    changed();
  };
  const field = html("input", { type: "search", size: 12, maxlength: 200, input: changed });
  const offers = witnessed.map((name) => html("button", { type: "button", "aria-pressed": "false", click: () => pick(name) }, `«${name}»`));
  const all = html("button", { type: "button", "aria-disabled": "true", click: () => pick("") }, "All arrows");
  const label = html("label", {}, "Follow one message or value ", field);
  const element = html("div", { class: "controls" }, label, all, offers.length > 0 && html("span", {}, "In the witnesses:"), offers);
  return { element, pick };
}
