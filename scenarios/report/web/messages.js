// The space-time diagram: one line for each process, time running down, and an arrow for each message.
// Rows keep the order of events and not their distance, so that every name has room.

import { caption, fill, fitted, html, shortened, svg, textWidth } from "./dom.js";
import { abridged, carriersOf, followControls, journey, mentionOf, pickable } from "./follow.js";
import { clamp, countBefore } from "./format.js";
import { hint, legend } from "./parts.js";

/** @import { Moment } from "./moment.js" */
/** @typedef {{ name: string, from: number, to: number, sent: number, received: number | null, stretch: number, isStranded: boolean }} Message */
/** @typedef {{ name: string, pick: (name: string) => void }} Following The name is "" while every arrow is shown. */
/** @typedef {{ time: number, height: number, sends?: Message, receives?: Message, remark?: string, tone?: string }} Row */

const PAGE = 18;
const MOST_REMARKS = 12;
const CLOCK_COLUMN = 84;
const WIDEST_LABEL = 420;
const LONGEST_LABEL = 440;

/** The summary of a batch may have thousands of names. @param {string} label */
function clipped(label) {
  return label.length > LONGEST_LABEL ? `${label.slice(0, LONGEST_LABEL)}…` : label;
}

/** @param {RunData} run */
function decodeMessages({ messages: { names, stretches, stranded } }) {
  const strays = new Set(stranded);
  /** @type {Message[]} */
  const messages = [];
  stretches.forEach((numbers, stretch) => {
    for (let [at, micros] = [0, 0]; at < numbers.length; at += 5) {
      const [step, flight, name, from, to] = numbers.slice(at, at + 5);
      micros += step;
      const received = flight < 0 ? null : (micros + flight) / 1e6;
      messages.push({ name: names[name], from, to, sent: micros / 1e6, received, stretch, isStranded: strays.has(messages.length) });
    }
  });
  return messages;
}

/**
 * The messages around `time`. They are from the one stretch that is nearest to it, unless they `spanGaps`.
 * @param {Message[]} messages
 * @param {number} time
 * @param {boolean} spanGaps
 */
function pageAround(messages, time, spanGaps = false) {
  const after = Math.min(countBefore(messages, (it) => it.sent < time), messages.length - 1);
  const middle = after > 0 && time - messages[after - 1].sent < messages[after].sent - time ? after - 1 : after;
  const first = clamp(after - PAGE / 2, 0, Math.max(0, messages.length - PAGE));
  return { middle: after, page: messages.slice(first, first + PAGE).filter((it) => spanGaps || it.stretch === messages[middle].stretch) };
}

/**
 * What else happened from `start` to `end`. While a message is followed, only the notes that mention it count,
 * and the roles of the `visited` places.
 * @param {RunData} run
 * @param {number} start
 * @param {number} end
 * @param {string} followed
 * @param {Set<number>} visited
 * @returns {Row[]}
 */
function remarks(run, start, end, followed, visited) {
  const isMention = mentionOf(followed);
  const changes = run.roles.map((roles, place) => (followed && !visited.has(place) ? [] : roles));
  const notes = followed ? run.notes.filter(([, , text]) => isMention(text)) : run.notes;
  const remark = (/** @type {number | null} */ time, /** @type {string} */ text, tone = "") =>
    time !== null && time > 0 && start <= time && time <= end ? [{ time, height: 22, remark: text, tone }] : [];
  return [
    ...run.checks.flatMap((it) => remark(it.witness?.time ?? null, `▲ ${it.name} violated`, "bad")),
    ...run.faults.flatMap((it) => (it.applied ? remark(it.start, it.text, "warned") : [])),
    ...run.faults.flatMap((it) => (it.end === it.start ? [] : remark(it.end, `end of ${it.text}`, "warned"))),
    ...changes.flatMap((roles, place) => roles.flatMap(([time, role]) => remark(time, `${run.places[place].name} is ${role}`))),
    ...notes.flatMap(([time, place, text]) => remark(time, `${run.places[place].name} ${text}`)),
  ].slice(0, MOST_REMARKS);
}

/**
 * @param {Moment} moment
 * @param {Message[]} page
 * @param {string} followed
 */
function rowsOf(moment, page, followed) {
  const [start, end] = [Math.min(moment.time, page[0].sent), Math.max(moment.time, page[page.length - 1].sent)];
  // A message that arrives soon after the last was sent is drawn whole, and so is each that is followed.
  const horizon = followed ? Infinity : end + Math.max(0.005, (end - start) / 4);
  const arrivals = page.filter((it) => it.received !== null && it.received <= horizon);
  /** @type {Row[]} */
  const rows = [
    ...remarks(moment.run, start, end, followed, new Set(page.flatMap((it) => [it.from, it.to]))),
    ...arrivals.map((it) => ({ time: Math.max(it.received ?? 0, it.sent + 1e-9), height: 8, receives: it })),
    ...page.map((it) => ({ time: it.sent, height: 22, sends: it })),
  ];
  return rows.sort((a, b) => a.time - b.time);
}

/**
 * How an arrow ends, and the words for that.
 * @param {Message} message
 * @param {boolean} arrives Whether it does so within the picture.
 */
function fateOf({ received, isStranded }, arrives) {
  const fate = received === null ? "never read" : `read at ${received.toFixed(3)} s`;
  if (isStranded) return { look: "stranded", tone: "warned", fate: `${fate}, and never handed to the application`, aside: "never handed over" };
  return arrives ? { look: "", tone: "", fate, aside: "" } : { look: "stopped", tone: "bad", fate, aside: fate };
}

/** @type {Record<string, string>} */
const ARROW_HEADS = { "": "M0 0l-8-3v6z", stopped: "M-4-4l8 8M4-4l-8 8", stranded: "M-12-4h8v8h-8z" };

/**
 * @param {Moment} moment
 * @param {Message[]} page
 * @param {number} room
 * @param {Following} following
 */
function drawMessages(moment, page, room, following) {
  const { places } = moment.run;
  const rows = rowsOf(moment, page, following.name);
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
    const { look, tone: colour, fate, aside } = fateOf(sends, arrival >= 0);
    const most = Math.min(WIDEST_LABEL + textWidth(aside), width - CLOCK_COLUMN - 2);
    const [full, brief] = [clipped(sends.name), clipped(abridged(sends.name, following.name))];
    const ending = aside && ` (${aside})`;
    // A narrow picture gives up the details first, and then the words that the arrow's look also says.
    const wordings = [full + ending, brief + ending, ...(brief.includes("«") ? [brief] : [])];
    const text = wordings.find((it) => textWidth(it) <= most) ?? shortened(brief, most - textWidth(ending)) + ending;
    const degrees = (Math.atan2(y2 - y, x2 - from) * 180) / Math.PI;
    const whole = `${full === sends.name ? full : brief} from ${places[sends.from].name} to ${places[sends.to].name}, ${fate}`;
    lines.push(
      svg(
        "g",
        { class: `message ${look}`.trim() },
        svg("title", {}, whole),
        svg("circle", { cx: from, cy: y, r: 2.5 }),
        svg("line", { x1: from, y1: y, x2, y2 }),
        (arrival >= 0 || sends.received === null) && svg("path", { d: ARROW_HEADS[look], transform: `translate(${x2} ${y2}) rotate(${degrees})` }),
      ),
    );
    const left = clamp(to >= from ? from + 6 : from - 6 - textWidth(text), CLOCK_COLUMN, width - textWidth(text) - 2);
    words.push(svg("g", {}, svg("title", {}, whole), fill(caption(left, y - 8, "", `halo ${colour}`), pickable(text, following.pick))));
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
  /** The arrows of the message that is followed, or all, and those of them that pass the filter. */
  let [carriers, chosen] = [all, all];
  const account = html("p", { class: "hint", role: "status" });
  const picker = followControls(run, (name) => {
    const found = name ? carriersOf(all, name) : null;
    [following.name, carriers] = [name, found?.arrows ?? all];
    fill(account, found && journey(run, name, found));
    choose();
  });
  /** @type {Following} */
  const following = { name: "", pick: picker.pick };
  const choose = () => {
    const [what, number] = filter.value.split(" ");
    const isOf = (/** @type {number} */ place) => run.places[place][what === "host" ? "host" : "service"] === Number(number);
    chosen = what === "all" ? carriers : carriers.filter((it) => isOf(it.from) || isOf(it.to));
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
    if (chosen.length === 0) return;
    const next = pageAround(chosen, moment.time).middle + direction * (PAGE - 4);
    const { sent } = chosen[clamp(next, 0, chosen.length - 1)];
    // More than a page of messages may leave in one microsecond.
    moment.moveTo(sent === moment.time ? sent + direction * 1e-6 : sent);
  };
  const gap = html("p", { class: "hint" });
  const { element, redraw } = fitted(
    (width) => (chosen.length === 0 ? hint("None.") : drawMessages(moment, pageAround(chosen, moment.time, following.name !== "").page, width, following)),
    { class: "picture scrolls", tabindex: 0, role: "group", "aria-label": "Space-time diagram" },
  );
  moment.follow(() => {
    const next = countBefore(all, (it) => it.sent < moment.time);
    const isInGap = !run.messages.complete && all[next - 1]?.stretch !== all[next]?.stretch;
    if (following.name) fill(gap, chosen.length > PAGE && `These are the ${PAGE} nearest to this moment. Earlier and Later show the others.`);
    else fill(gap, isInGap && "The messages at this moment were left out. These are the nearest that were kept.");
    redraw();
  });
  const controls = html(
    "div",
    { class: "controls" },
    html("button", { type: "button", click: () => turn(-1) }, "↑ Earlier"),
    html("button", { type: "button", click: () => turn(1) }, "↓ Later"),
    html("label", {}, "To or from ", filter),
  );
  const sample = (/** @type {string} */ look) =>
    svg("g", { class: `sample ${look}` }, svg("line", { x1: 0, x2: 18, y1: 7, y2: 7 }), svg("path", { d: ARROW_HEADS[look], transform: `translate(${look === "stopped" ? 19 : 24} 7)` }));
  /** @type {[SVGElement, string][]} */
  const entries = [[sample(""), "read by the receiver"], [sample("stopped"), "never read, or read much later"]];
  if (run.messages.stranded.length > 0) entries.push([sample("stranded"), "prefetched, and never handed to the application"]);
  return [
    hint("Time runs down. Rows keep the order of events, not their distance. Click a «name» to follow it through the run."),
    picker.element,
    account,
    controls,
    gap,
    element,
    legend(entries),
  ];
}
