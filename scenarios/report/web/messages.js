// The space-time diagram: one line for each process, time running down, and an arrow for each message.
// Rows keep the order of events and not their distance, so that every name has room.

import { caption, fill, fitted, html, shortened, svg, textWidth } from "./dom.js";
import { clamp, countBefore } from "./format.js";
import { hint } from "./parts.js";

/** @import { Moment } from "./moment.js" */
/** @typedef {{ name: string, from: number, to: number, sent: number, received: number | null, stretch: number }} Message */
/** @typedef {{ time: number, height: number, sends?: Message, receives?: Message, remark?: string, tone?: string }} Row */

const PAGE = 18;
const MOST_REMARKS = 12;
const CLOCK_COLUMN = 84;
const WIDEST_LABEL = 420;

/** @param {RunData} run */
function decodeMessages({ messages: { names, stretches } }) {
  /** @type {Message[]} */
  const messages = [];
  stretches.forEach((numbers, stretch) => {
    for (let [at, micros] = [0, 0]; at < numbers.length; at += 5) {
      const [step, flight, name, from, to] = numbers.slice(at, at + 5);
      micros += step;
      const received = flight < 0 ? null : (micros + flight) / 1e6;
      messages.push({ name: names[name], from, to, sent: micros / 1e6, received, stretch });
    }
  });
  return messages;
}

/**
 * The messages around `time`, from the one stretch that is nearest to it.
 * @param {Message[]} messages
 * @param {number} time
 */
function pageAround(messages, time) {
  const after = Math.min(countBefore(messages, (it) => it.sent < time), messages.length - 1);
  const middle = after > 0 && time - messages[after - 1].sent < messages[after].sent - time ? after - 1 : after;
  const first = clamp(after - PAGE / 2, 0, Math.max(0, messages.length - PAGE));
  return { middle: after, page: messages.slice(first, first + PAGE).filter((it) => it.stretch === messages[middle].stretch) };
}

/**
 * What else happened from `start` to `end`.
 * @param {RunData} run
 * @param {number} start
 * @param {number} end
 * @returns {Row[]}
 */
function remarks(run, start, end) {
  const remark = (/** @type {number | null} */ time, /** @type {string} */ text, tone = "") =>
    time !== null && time > 0 && start <= time && time <= end ? [{ time, height: 22, remark: text, tone }] : [];
  return [
    ...run.checks.flatMap((it) => remark(it.witness?.time ?? null, `▲ ${it.name} violated`, "bad")),
    ...run.faults.flatMap((it) => (it.applied ? remark(it.start, it.text, "warned") : [])),
    ...run.faults.flatMap((it) => (it.end === it.start ? [] : remark(it.end, `end of ${it.text}`, "warned"))),
    ...run.roles.flatMap((roles, place) => roles.flatMap(([time, role]) => remark(time, `${run.places[place].name} is ${role}`))),
    ...run.notes.flatMap(([time, place, text]) => remark(time, `${run.places[place].name} ${text}`)),
  ].slice(0, MOST_REMARKS);
}

/**
 * @param {Moment} moment
 * @param {Message[]} page
 */
function rowsOf(moment, page) {
  const [start, end] = [Math.min(moment.time, page[0].sent), Math.max(moment.time, page[page.length - 1].sent)];
  // A message that arrives soon after the last was sent is drawn whole.
  const horizon = end + Math.max(0.005, (end - start) / 4);
  const arrivals = page.filter((it) => it.received !== null && it.received <= horizon);
  /** @type {Row[]} */
  const rows = [
    ...remarks(moment.run, start, end),
    ...arrivals.map((it) => ({ time: Math.max(it.received ?? 0, it.sent + 1e-9), height: 8, receives: it })),
    ...page.map((it) => ({ time: it.sent, height: 22, sends: it })),
  ];
  return rows.sort((a, b) => a.time - b.time);
}

/**
 * @param {Moment} moment
 * @param {Message[]} page
 * @param {number} room
 */
function drawMessages(moment, page, room) {
  const { places } = moment.run;
  const rows = rowsOf(moment, page);
  const columns = [...new Set(page.flatMap((it) => [it.from, it.to]))].sort((a, b) => a - b);
  const nameWidth = Math.max(...columns.map((it) => textWidth(places[it].name, true))) + 8;
  // Where the names do not fit side by side, every second one stands a line lower.
  const stagger = CLOCK_COLUMN + nameWidth * columns.length > room ? 16 : 0;
  const margin = stagger ? nameWidth / 4 : 0;
  const width = Math.max(room, CLOCK_COLUMN + margin + (nameWidth / 2) * columns.length);
  const pitch = (width - CLOCK_COLUMN - margin) / columns.length;
  const across = (/** @type {number} */ place) => CLOCK_COLUMN + pitch * (columns.indexOf(place) + 0.5);
  let height = 26 + stagger;
  const levels = rows.map((row) => (height += row.height) - 4);
  /** @type {[Child[], Child[]]} */
  const [lines, words] = [[], []];
  rows.forEach(({ time, sends, remark, tone }, number) => {
    const y = levels[number];
    if (sends || remark) words.push(caption(CLOCK_COLUMN - 8, y - 6, `${time.toFixed(4)} s`, "end quiet"));
    if (remark) {
      lines.unshift(svg("rect", { x: CLOCK_COLUMN, y: y - 16, width: width - CLOCK_COLUMN, height: 20, class: "remark" }, svg("title", {}, remark)));
      words.push(caption(CLOCK_COLUMN + 6, y - 6, shortened(remark, width - CLOCK_COLUMN - 8), `strong ${tone}`));
    }
    if (!sends) return;
    const [from, to] = [across(sends.from), across(sends.to)];
    const arrival = rows.findIndex((it) => it.receives === sends);
    const [x2, y2] = arrival < 0 ? [from + (to - from) * 0.7, y + 3] : [to, levels[arrival]];
    const fate = sends.received === null ? "never read" : `read at ${sends.received.toFixed(3)} s`;
    const label = shortened(sends.name, Math.min(WIDEST_LABEL, width - CLOCK_COLUMN));
    const text = shortened(arrival < 0 ? `${label} (${fate})` : label, width - CLOCK_COLUMN);
    const degrees = (Math.atan2(y2 - y, x2 - from) * 180) / Math.PI;
    const head = arrival < 0 ? "M-4-4l8 8M4-4l-8 8" : "M0 0l-8-3v6z";
    const whole = `${sends.name} from ${places[sends.from].name} to ${places[sends.to].name}, ${fate}`;
    lines.push(
      svg(
        "g",
        { class: arrival < 0 ? "message stopped" : "message" },
        svg("title", {}, whole),
        svg("circle", { cx: from, cy: y, r: 2.5 }),
        svg("line", { x1: from, y1: y, x2, y2 }),
        (arrival >= 0 || sends.received === null) && svg("path", { d: head, transform: `translate(${x2} ${y2}) rotate(${degrees})` }),
      ),
    );
    const left = clamp(to >= from ? from + 6 : from - 6 - textWidth(text), CLOCK_COLUMN, width - textWidth(text) - 2);
    words.push(svg("g", {}, svg("title", {}, whole), caption(left, y - 8, text, arrival < 0 ? "halo bad" : "halo")));
  });
  const lives = columns.map((place, number) => [
    caption(across(place), 10 + stagger * (number % 2), places[place].name, "middle strong"),
    svg("line", { x1: across(place), x2: across(place), y1: 22 + stagger, y2: height + 4, class: "life" }),
  ]);
  return svg("svg", { width, height: height + 6, role: "img", "aria-label": "Messages between processes, in order" }, lives, lines, words);
}

/** @param {Moment} moment */
export function spaceTime(moment) {
  const { run } = moment;
  const all = decodeMessages(run);
  if (all.length === 0) return hint("No message was recorded.");
  let chosen = all;
  const choose = () => {
    const [what, number] = filter.value.split(" ");
    const isOf = (/** @type {number} */ place) => run.places[place][what === "host" ? "host" : "service"] === Number(number);
    chosen = what === "all" ? all : all.filter((it) => isOf(it.from) || isOf(it.to));
    moment.moveTo(moment.time);
  };
  const filter = html(
    "select",
    { change: choose },
    html("option", { value: "all" }, "every process"),
    run.services.map((name, number) => html("option", { value: `service ${number}` }, `any ${name}`)),
    run.hostNames.map((name, it) => html("option", { value: `host ${it + 1}` }, name)),
  );
  /** @param {1 | -1} direction */
  const turn = (direction) => {
    const next = pageAround(chosen, moment.time).middle + direction * (PAGE - 4);
    const { sent } = chosen[clamp(next, 0, chosen.length - 1)] ?? { sent: moment.time };
    // More than a page of messages may leave in one microsecond.
    moment.moveTo(sent === moment.time ? sent + direction * 1e-6 : sent);
  };
  const gap = html("p", { class: "hint" });
  const { element, redraw } = fitted(
    (width) => (chosen.length === 0 ? hint("None.") : drawMessages(moment, pageAround(chosen, moment.time).page, width)),
    { class: "picture scrolls", tabindex: 0, role: "group", "aria-label": "Space-time diagram" },
  );
  moment.follow(() => {
    const next = countBefore(all, (it) => it.sent < moment.time);
    const isInGap = !run.messages.complete && all[next - 1]?.stretch !== all[next]?.stretch;
    fill(gap, isInGap && "The messages at this moment were left out. These are the nearest that were kept.");
    redraw();
  });
  const controls = html(
    "div",
    { class: "controls" },
    html("button", { type: "button", click: () => turn(-1) }, "↑ Earlier"),
    html("button", { type: "button", click: () => turn(1) }, "↓ Later"),
    html("label", {}, "To or from ", filter),
  );
  return [hint("Time runs down. Rows keep the order of events, not their distance. A wide diagram scrolls sideways."), controls, gap, element];
}
