// The cluster at one moment: its regions, its links, and each process's role, epoch and log position.

import { caption, fill, firstThatFits, fitted, html, shortened, svg, textWidth } from "./dom.js";
import { clamp, count, lapse } from "./format.js";
import { processesOf } from "./moment.js";
import { hint, legend, stroke, table } from "./parts.js";

/** @import { Moment } from "./moment.js" */
/** @typedef {{ host(host: number): void, link(one: number, other: number): void, region(region: Region): void }} Picks */
/** @typedef {{ x: number, y: number }} Point */
/** @typedef {Point & { width: number, height: number }} Box Its point is its middle. */

/** In a larger cluster, only the links that are at fault are drawn. */
const MOST_LINKED_HOSTS = 9;
/** How far the ground of a region reaches beyond its hosts, in pixels. */
const REGION_MARGIN = 7;
const REGION_COLOURS = ["#d9efe6", "#ece4f7", "#fbe9d9", "#e3e6ec", "#f9e0ea", "#eef1cf"];

/**
 * Whether `fault` stops any messages between two hosts.
 * @param {RunData} run
 * @param {Fault} fault
 * @param {number} one
 * @param {number} other
 */
export function cutsLink(run, { kind, places, others }, one, other) {
  const touches = (/** @type {number[]} */ side, /** @type {number} */ host) => side.some((it) => run.places[it].host === host);
  return kind === "partition" && ((touches(places, one) && touches(others, other)) || (touches(places, other) && touches(others, one)));
}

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
    if (!event.repeat) action();
  };
  // A double click means what one click does.
  const click = (/** @type {MouseEvent} */ event) => event.detail < 2 && action();
  return { role: "button", tabindex: 0, "aria-label": name, "data-focus": name, click, keydown };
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

/** The hosts on a ring, region by region, and the room that labels have left among them. */
class Ring {
  /**
   * @param {RunData} run
   * @param {number} width
   */
  constructor({ hosts, regions }, width) {
    const size = Math.min(width, hosts > 3 || regions.length > 0 ? 360 : 300);
    this.width = width;
    this.margin = regions.length > 0 ? REGION_MARGIN : 0;
    this.hostRadius = Math.min(38, (1.15 * size) / (hosts + 3 + Math.min(regions.length, 2)));
    this.radius = hosts === 1 ? 0 : size / 2 - this.hostRadius - this.margin - 4;
    const order = [...new Set([...regions.flatMap((it) => it.hosts), ...Array.from({ length: hosts }, (_, it) => it + 1)])];
    /** By host. */
    this.points = Array.from({ length: hosts + 1 }, (_, host) => {
      const angle = (2 * Math.PI * order.indexOf(host)) / hosts - (hosts === 2 ? Math.PI / 2 : 0);
      return { x: width / 2 + this.radius * Math.sin(angle), y: -this.radius * Math.cos(angle) };
    });
    /** @type {Box[]} */
    this.labels = [];
  }

  /**
   * Takes room for `text` at the first of `spots` where it covers no host, or only `host`, and no other label.
   * @param {string} text
   * @param {Point[]} spots
   * @param {number} [host]
   */
  claim(text, spots, host) {
    const [width, height] = [textWidth(text, true) + 8, 17];
    const boxes = spots.map(({ x, y }) => ({ x: clamp(x, width / 2, this.width - width / 2), y, width, height }));
    const found = boxes.find(({ x, y }) => {
      const gap = (/** @type {Point} */ it) => Math.hypot(Math.max(0, Math.abs(it.x - x) - width / 2), Math.max(0, Math.abs(it.y - y) - height / 2));
      const touches = (/** @type {Box} */ it) => Math.abs(it.x - x) < (it.width + width) / 2 && Math.abs(it.y - y) < height;
      return this.points.every((it, other) => other === 0 || other === host || gap(it) >= this.hostRadius) && !this.labels.some(touches);
    });
    if (found) this.labels.push(found);
    return found;
  }

  /** The heights between which everything lies. */
  get extent() {
    const reach = this.hostRadius + this.margin + 4;
    const edges = [...this.points.slice(1).flatMap(({ y }) => [y - reach, y + reach]), ...this.labels.flatMap(({ y }) => [y - 11, y + 11])];
    return [Math.min(...edges), Math.max(...edges)];
  }
}

/**
 * @param {Box} box
 * @param {Record<string, string>} attributes
 */
function plate({ x, y, width, height }, attributes) {
  return svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: height / 2, ...attributes });
}

/**
 * The processes that are down or paused, service by service.
 * @param {Moment} moment
 */
function stoppedProcesses(moment) {
  return processesOf(moment.run).flat().flatMap((place) => {
    const { role, isPaused } = moment.state(place);
    return isPaused || role === "down" ? { ...moment.run.places[place], place, state: isPaused ? "paused" : "down" } : [];
  });
}

/**
 * Each host in the role of the service that clients use, with a tag if another of its processes has stopped.
 * @param {Moment} moment
 * @param {Ring} ring
 * @param {Picks | undefined} picks
 */
function discs(moment, ring, picks) {
  const [{ hostNames, places, services }, radius] = [moment.run, ring.hostRadius];
  const stopped = stoppedProcesses(moment);
  return processesOf(moment.run)[0].map((place) => {
    const { host, name } = places[place];
    const state = moment.state(place);
    const [role, { x, y }] = [state.isPaused ? "paused" : state.role, ring.points[host]];
    const lines = [firstThatFits(2 * radius - 8, hostNames[host - 1], String(host)), firstThatFits(2 * radius - 4, role, role.split(" ")[0])];
    // A disc that says "down" speaks for all on its host that are down.
    const others = stopped.filter((it) => it.host === host && it.state !== role);
    const worst = others.some((it) => it.state === "down") ? "down" : "paused";
    const alike = others.filter((it) => it.state === worst);
    const words = alike.length > 0 ? firstThatFits(2 * radius + 30, `${alike.map((it) => services[it.service ?? 0]).join(", ")} ${worst}`, `${alike.length} ${worst}`) : "";
    const tag = words && ring.claim(words, [{ x, y: y + Math.max(25, radius - 6) }], host);
    return svg(
      "g",
      { "data-host": host, ...pressable(hostNames[host - 1], picks && (() => picks.host(host))) },
      svg("title", {}, [`${name}: ${role}`, ...others.map((it) => `${it.name}: ${it.state}`)].join(", ")),
      svg("circle", { cx: x, cy: y, r: radius, class: `host role ${role}`, style: others.length > 0 && "stroke: var(--bad); stroke-width: 3; stroke-dasharray: 6 3" }),
      caption(x, lines[1] ? y - 8 : y, lines[0], `middle strong on role ${role}`),
      caption(x, y + 8, lines[1], `middle on role ${role}`),
      tag && [plate(tag, { class: `role ${worst}`, stroke: "white" }), caption(tag.x, tag.y, words, `middle on role ${worst}`)],
    );
  });
}

/**
 * The ground under the hosts of each region, and its name.
 * @param {RunData} run
 * @param {Ring} ring
 * @param {Picks | undefined} picks
 */
function regionGrounds({ regions, hostNames }, ring, picks) {
  const reach = ring.hostRadius + ring.margin;
  return regions.map((region, number) => {
    const points = region.hosts.map((it) => ring.points[it]);
    const outline = `M${points.map(({ x, y }) => `${x} ${y}`).join("L")}z`;
    // Names go outside the ring where they can, away from the links.
    const around = (/** @type {Point} */ { x, y }) => [-1, 1].flatMap((side) => [0, 24].map((shift) => ({ x: x + shift * Math.sign(x - ring.width / 2), y: y + side * (reach + 8) })));
    const spots = points.flatMap(around).sort((a, b) => Math.abs(b.y) - Math.abs(a.y));
    const [name, colour] = [shortened(region.name, ring.width / 3), REGION_COLOURS[number % REGION_COLOURS.length]];
    const label = ring.claim(name, spots);
    return svg(
      "g",
      { "data-region": region.name },
      svg("title", {}, `Region ${region.name}: ${region.hosts.map((it) => hostNames[it - 1]).join(", ")}`),
      svg("path", { d: outline, fill: colour, stroke: colour, "stroke-width": 2 * reach, "stroke-linecap": "round", "stroke-linejoin": "round" }),
      label && svg(
        "g",
        pressable(`Region ${region.name}`, picks && (() => picks.region(region))),
        plate({ ...label, width: label.width + 4, height: 20 }, { fill: colour, class: picks ? "host" : "" }),
        caption(label.x, label.y, name, "middle strong"),
      ),
    );
  });
}

/**
 * The latency between each two regions that are neighbours on the ring, outside the link between
 * them. Among the links that cross the ring, a label could belong to any.
 * @param {RunData} run
 * @param {Ring} ring
 */
function latencyLabels({ regions, latencies }, ring) {
  return latencies.map(({ between, ms }) => {
    const number = regions.findIndex((it, at) => between.includes(it.name) && between.includes(regions[(at + 1) % regions.length].name));
    if (number < 0) return null;
    const [from, to] = [regions[number].hosts.at(-1) ?? 0, regions[(number + 1) % regions.length].hosts[0]].map((it) => ring.points[it]);
    const [text, length] = [lapse(ms), Math.hypot(to.x - from.x, to.y - from.y)];
    const [across, down] = [(to.y - from.y) / length, (from.x - to.x) / length];
    // The middle of the link itself is for the sign of a cut.
    const away = Math.abs(across) * (textWidth(text) / 2 + 10) + Math.abs(down) * 15;
    const spots = [away, away + 10, away + 20, -away].map((it) => ({ x: (from.x + to.x) / 2 + it * across, y: (from.y + to.y) / 2 + it * down }));
    const label = ring.claim(text, spots);
    return label && svg("g", { "data-latency": between.join("-") }, caption(label.x, label.y, text, "middle halo"));
  });
}

/**
 * @param {Moment} moment
 * @param {number} width
 * @param {Picks | undefined} picks
 */
function drawCluster(moment, width, picks) {
  const { run } = moment;
  const ring = new Ring(run, width);
  // Tags come and go with time. They claim their room last, so that no other label moves.
  const [latencies, grounds, hosts] = [latencyLabels(run, ring), regionGrounds(run, ring, picks), discs(moment, ring, picks)];
  const [top, bottom] = ring.extent;
  const frame = { width, height: bottom - top, viewBox: `0 ${top} ${width} ${bottom - top}` };
  const label = "Hosts and the links between them";
  return svg("svg", { ...frame, role: "group", "aria-label": label }, grounds, links(moment, ring.points, picks), hosts, latencies);
}

/**
 * What has stopped, in words, since a small disc has no room for a tag.
 * @param {Moment} moment
 */
function stoppedText(moment) {
  const stopped = stoppedProcesses(moment);
  const sentences = Object.entries({ down: "Down", paused: "Paused" }).map(([state, word]) => {
    const names = stopped.filter((it) => it.state === state).map((it) => it.name);
    return names.length > 0 ? `${word}: ${names.join(", ")}.` : "";
  });
  return sentences.join(" ").trim();
}

/** @param {RunData} run */
function regionText({ regions, latencies, hostNames }) {
  const members = regions.map(({ name, hosts }) => `${name} has ${hosts.map((it) => hostNames[it - 1]).join(", ")}`);
  const times = latencies.map(({ between, ms }) => `${between.join(" to ")} ${lapse(ms)}`);
  return [members.length > 0 && `Regions: ${members.join("; ")}.`, times.length > 0 && ` Latency, each way: ${times.join("; ")}.`];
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
 * With `picks`, hosts, links and regions are buttons.
 * @param {Moment} moment
 * @param {Picks} [picks]
 */
export function clusterGraph(moment, picks) {
  const { element, redraw } = fitted((width) => drawCluster(moment, width, picks));
  const remark = hint();
  moment.follow(() => {
    redraw();
    remark.textContent = stoppedText(moment);
  });
  return [element, remark];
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
  return html("div", { class: "cluster" }, html("figure", {}, clusterGraph(moment), key, hint(regionText(moment.run))), facts);
}
