// What a click on a link, a host or a region does: it starts a fault at the chosen moment, or ends
// the fault that is already there.

import { clusterGraph, cutsLink } from "../../report/web/cluster.js";
import { html } from "../../report/web/dom.js";
import { timeSlider } from "../../report/web/moment.js";
import { hint } from "../../report/web/parts.js";
import { TIME_STEP, durationText, faultName, retimed, stepBefore, timingOf } from "./fault-table.js";

/** @import { Moment } from "../../report/web/moment.js" */
/** @import { Bench } from "./bench.js" */

const NEW_FAULT_SECONDS = 10;
const HOST_FAULTS = { partition: "cut it off", crash: "crash it", stop: "stop it", pause: "pause it", "power-loss": "cut its power" };
/** It outlasts the picture, so that it keeps its choice. */
const hostFault = html("select", { "data-focus": "host fault" }, Object.entries(HOST_FAULTS).map(([value, words]) => html("option", { value }, words)));

/**
 * The table that the fault `number` of the shown run came from. The user may have changed it since.
 * @param {Bench} bench
 * @param {number} number
 */
function tableOf({ shown }, number) {
  const tables = shown?.sides[0].faults.flatMap(({ table, count }, position) => new Array(count).fill(shown.to.faults?.[position] ?? table));
  return JSON.stringify(tables?.[number]);
}

/**
 * Whether `fault` hits every process of `hosts` and no other. A partition must part them from all the rest.
 * @param {RunData} run
 * @param {Fault} fault
 * @param {number[]} hosts
 */
function hitsExactly(run, { kind, places, others }, hosts) {
  return run.places.every(({ host, service }, place) => {
    if (service === null) return true;
    return hosts.includes(host) ? places.includes(place) : !places.includes(place) && (kind !== "partition" || others.includes(place));
  });
}

/**
 * Ends the faults that are like `wanted` at this moment, or else adds it. Says whether it was added.
 * @param {Bench} bench
 * @param {Moment} moment
 * @param {FaultTable} wanted
 * @param {(fault: Fault) => boolean} isAlike
 */
function toggleFault(bench, moment, wanted, isAlike) {
  const { time, run } = moment;
  const at = stepBefore(Math.min(time, 0.95 * run.duration));
  const inForce = new Map(moment.faults().filter(isAlike).map((it) => [tableOf(bench, it.number), time - (it.start ?? 0)]));
  /** How long `fault` has been in the way. The run may not know of it yet. @param {FaultTable} fault */
  const age = (fault) => {
    const timing = faultName(fault) === faultName(wanted) ? timingOf(fault, run.duration) : null;
    const covers = timing && timing.at <= at && at < timing.at + timing.length - 1e-9;
    return covers ? at - timing.at : inForce.get(JSON.stringify(fault));
  };
  const isNew = bench.faults.every((it) => age(it) === undefined);
  const ended = bench.faults.flatMap((fault) => {
    const length = stepBefore(age(fault) ?? Infinity);
    return length === Infinity ? fault : length < TIME_STEP ? [] : { ...fault, for: durationText(length) };
  });
  bench.changeFaults(isNew ? [...bench.faults, retimed(wanted, { at, length: NEW_FAULT_SECONDS })] : ended);
  return isNew;
}

/**
 * @param {Bench} bench
 * @param {Moment} moment That of the run on the left.
 * @param {() => void} onAdd Called after a fault is added.
 */
export function breaker(bench, moment, onAdd) {
  const { regions } = moment.run;
  const strike = (/** @type {string} */ target, /** @type {number[]} */ hosts) => {
    const kind = hostFault.value;
    const isAlike = (/** @type {Fault} */ fault) => fault.kind === kind && hitsExactly(moment.run, fault, hosts);
    if (toggleFault(bench, moment, { kind, targets: [target] }, isAlike)) onAdd();
  };
  const graph = clusterGraph(moment, {
    host: (host) => strike(`host-${host}`, [host]),
    region: ({ name, hosts }) => strike(`region:${name}`, hosts),
    link: (one, other) => {
      const cut = { kind: "partition", targets: [`host-${one}`], from: [`host-${other}`] };
      if (toggleFault(bench, moment, cut, (it) => cutsLink(moment.run, it, one, other))) onAdd();
    },
  });
  return [
    timeSlider(moment),
    graph,
    html("label", { class: "controls" }, `Click a link to cut it, or a host${regions.length > 0 ? " or a region" : ""} to`, hostFault),
    hint("Click a cut link to end its fault."),
  ];
}
