// The cluster at one moment: its links, and each process's role, epoch and log position.

import { caption, fill, firstThatFits, fitted, html, svg } from "./dom.js";
import { count } from "./format.js";
import { processesOf } from "./moment.js";
import { hint, legend, stroke, table } from "./parts.js";

/** @import { Moment } from "./moment.js" */
/** @typedef {{ host(host: number): void, link(one: number, other: number): void }} Picks */
/** @typedef {{ x: number, y: number }} Point */

/** In a larger cluster, only the links that are at fault are drawn. */
const MOST_LINKED_HOSTS = 9;

/**
 * For each kind of fault on links, how many pairs of places it affects from each host to each other.
 * @param {Moment} moment
 */
function affectedPairs(moment) {
  const { places, hosts } = moment.run;
  const size = places.length;
  const [cut, slow] = [new Set(), new Set()];
  for (const fault of moment.faults()) {
    const pairs = fault.kind === "partition" ? cut : slow;
    for (const near of fault.places) {
      for (const far of fault.others) {
        pairs.add(near * size + far);
        if (!fault.oneWay) pairs.add(far * size + near);
      }
    }
  }
  /** @param {Set<number>} pairs */
  const byHosts = (pairs) => {
    const counts = Array.from({ length: hosts + 1 }, () => new Array(hosts + 1).fill(0));
    for (const pair of pairs) counts[places[Math.floor(pair / size)].host][places[pair % size].host]++;
    return counts;
  };
  return { cut: byHosts(cut), slow: byHosts(slow), whole: (size / hosts) ** 2 };
}

/**
 * @param {ReturnType<typeof affectedPairs>} affected
 * @param {number} one
 * @param {number} other
 * @param {string[]} hostNames
 */
function linkState({ cut, slow, whole }, one, other, hostNames) {
  const [there, back] = [cut[one][other], cut[other][one]];
  if (there === whole && back === whole) return { look: "cut", words: "cut" };
  if (there > 0 && back > 0) return { look: "partial", words: "cut for some processes" };
  if (there + back > 0) {
    const silenced = there > 0 ? one : other;
    return { look: "partial", words: `cut for messages from ${hostNames[silenced - 1]}`, silenced };
  }
  return slow[one][other] + slow[other][one] > 0 ? { look: "slow", words: "slow or lossy" } : { look: "sound", words: "working" };
}

/**
 * What makes a shape a button, if there is something for it to do.
 * @param {string} name
 * @param {(() => void) | undefined} action
 */
function pressable(name, action) {
  if (!action) return {};
  /** @param {KeyboardEvent} event */
  const keydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    action();
  };
  return { role: "button", tabindex: 0, "aria-label": name, "data-focus": name, click: action, keydown };
}

/**
 * @param {Moment} moment
 * @param {Point[]} points By host.
 * @param {Picks | undefined} picks
 */
function links(moment, points, picks) {
  const { hosts, hostNames } = moment.run;
  const affected = affectedPairs(moment);
  const shapes = [];
  for (let one = 1; one <= hosts; one++) {
    for (let other = one + 1; other <= hosts; other++) {
      const { look, words, silenced } = linkState(affected, one, other, hostNames);
      if (look === "sound" && hosts > MOST_LINKED_HOSTS) continue;
      const [from, to] = silenced === one ? [points[other], points[one]] : [points[one], points[other]];
      const ends = { x1: from.x, y1: from.y, x2: to.x, y2: to.y };
      const degrees = (Math.atan2(to.y - from.y, to.x - from.x) * 180) / Math.PI;
      const transform = `translate(${(from.x + to.x) / 2} ${(from.y + to.y) / 2}) rotate(${degrees})`;
      const sign = silenced ? "M-5-6l9 6l-9 6" : look === "cut" ? "M-5-5l10 10M5-5l-10 10" : "";
      const name = `Link between ${hostNames[one - 1]} and ${hostNames[other - 1]}`;
      shapes.push(
        svg(
          "g",
          { "data-link": `${one}-${other}`, "data-state": look, ...pressable(name, picks && (() => picks.link(one, other))) },
          svg("title", {}, `${name}: ${words}`),
          svg("line", { ...ends, class: "reach" }),
          svg("line", { ...ends, class: `link ${look}` }),
          hosts <= MOST_LINKED_HOSTS && sign && svg("path", { d: sign, transform, class: "sign" }),
        ),
      );
    }
  }
  return shapes;
}

/**
 * @param {Moment} moment
 * @param {number} width
 * @param {Picks | undefined} picks
 */
function drawCluster(moment, width, picks) {
  const { hosts, hostNames } = moment.run;
  const size = Math.min(width, hosts > 3 ? 360 : 300);
  const radius = Math.min(38, (1.15 * size) / (hosts + 3));
  const ring = hosts === 1 ? 0 : size / 2 - radius - 4;
  const points = Array.from({ length: hosts + 1 }, (_, host) => {
    const angle = (2 * Math.PI * (host - 1)) / hosts - (hosts === 2 ? Math.PI / 2 : 0);
    return { x: width / 2 + ring * Math.sin(angle), y: -ring * Math.cos(angle) };
  });
  const heights = points.slice(1).map((it) => it.y);
  const [top, bottom] = [Math.min(...heights) - radius - 4, Math.max(...heights) + radius + 4];
  const discs = processesOf(moment.run)[0].map((place) => {
    const { host, name } = moment.run.places[place];
    const state = moment.state(place);
    const [role, { x, y }] = [state.isPaused ? "paused" : state.role, points[host]];
    const lines = [firstThatFits(2 * radius - 8, hostNames[host - 1], String(host)), firstThatFits(2 * radius - 4, role, role.split(" ")[0])];
    return svg(
      "g",
      pressable(hostNames[host - 1], picks && (() => picks.host(host))),
      svg("title", {}, `${name}: ${role}`),
      svg("circle", { cx: x, cy: y, r: radius, class: `host role ${role}` }),
      caption(x, lines[1] ? y - 8 : y, lines[0], `middle strong on role ${role}`),
      caption(x, y + 8, lines[1], `middle on role ${role}`),
    );
  });
  const frame = { width, height: bottom - top, viewBox: `0 ${top} ${width} ${bottom - top}` };
  return svg("svg", { ...frame, role: "group", "aria-label": "Hosts and the links between them" }, links(moment, points, picks), discs);
}

/**
 * @param {number | null} position
 * @param {number} furthest
 */
function logPosition(position, furthest) {
  if (position === null) return "–";
  return [count(position), position < furthest && [" ", html("span", { class: "quiet whole" }, `(${count(furthest - position)} behind)`)]];
}

/** @param {Moment} moment */
function processTable(moment) {
  const rows = processesOf(moment.run).flatMap((places) => {
    const states = places.map((place) => moment.state(place));
    const furthest = Math.max(...states.map((it) => it.position ?? 0));
    return states.map(({ role, epoch, isPaused, position }, number) => [
      html("span", { class: "whole" }, moment.run.places[places[number]].name),
      html(role === "leader" ? "strong" : "span", {}, isPaused ? `${role}, paused` : role),
      epoch > 0 && role !== "down" ? String(epoch) : "–",
      logPosition(position, furthest),
    ]);
  });
  return table(["Process", "Role", "Epoch", "Log position"], rows);
}

/**
 * With `picks`, hosts and links are buttons.
 * @param {Moment} moment
 * @param {Picks} [picks]
 */
export function clusterGraph(moment, picks) {
  const { element, redraw } = fitted((width) => drawCluster(moment, width, picks));
  moment.follow(redraw);
  return element;
}

/** @param {Moment} moment */
export function cluster(moment) {
  const facts = html("div");
  moment.follow(() => {
    const faults = moment.faults().map((it) => it.text);
    fill(facts, processTable(moment), hint(`In force: ${faults.join("; ") || "no fault"}.`));
  });
  const key = legend([
    [stroke("link sound"), "working"],
    [stroke("link cut"), "cut"],
    [stroke("link partial"), "partly cut; an arrow still works"],
    [stroke("link slow"), "slow or lossy"],
  ]);
  return html("div", { class: "cluster" }, html("figure", {}, clusterGraph(moment), key), facts);
}
