// The report of one run.

import { cluster } from "./cluster.js";
import { html } from "./dom.js";
import { spaceTime } from "./messages.js";
import { Moment, timeSlider } from "./moment.js";
import { programOutput } from "./output.js";
import { badge, command, hint, omissions, section, table, tiles, verdictLine } from "./parts.js";
import { timeline } from "./timeline.js";
import { witnessView } from "./witness.js";

/** @param {RunData} run */
export function runVerdict(run) {
  const anomalies = run.checks.filter((it) => it.witness && !it.promised).map((it) => it.name);
  const aside = anomalies.length > 0 && !run.isHarmed ? `. Not promised, and violated: ${anomalies.join(", ")}` : "";
  return verdictLine(run.verdict, run.headline + aside, run.isHarmed);
}

/**
 * What led to a violation, if the run has one, and then the whole run. Each sentence moves the pictures to its moment.
 * @param {Moment} moment
 */
export function story(moment) {
  const sentence = (/** @type {Sentence} */ { time, tone, text }) => {
    const [, lead = "", rest = text] = /^((?:At|By) [\d.]+ s)(.*)$/s.exec(text) ?? [];
    const jump = lead && html("button", { type: "button", class: "jump", click: () => moment.moveTo(time) }, lead);
    return html("li", { class: tone }, jump, rest);
  };
  const list = (/** @type {Sentence[]} */ sentences) => html("ol", { class: "story" }, sentences.map(sentence));
  const [cause, others] = [true, false].map((isCause) => moment.run.story.filter((it) => (it.part === "cause") === isCause));
  if (cause.length === 0) return list(others);
  // A long story would push the pictures far from the cause.
  const whole = others.length > 14 ? html("details", {}, html("summary", {}, `${others.length} events`), list(others)) : list(others);
  return [html("h3", {}, "What led to it"), list(cause), others.length > 0 && [html("h3", {}, "The whole run"), whole]];
}

/** @param {RunData} run */
export function witnesses(run) {
  const byWeight = [...run.checks].sort((a, b) => Number(b.promised) - Number(a.promised));
  return byWeight.map(
    ({ name, demand, witness }) => witness && section(`Witness: ${name}`, demand && hint(`It demands: ${demand}.`), witnessView(witness)),
  );
}

/** @param {RunData} run */
export function checkTable(run) {
  const rows = run.checks.map(({ name, demand, promised, result, reason }) => [
    [html("strong", { class: "whole" }, name), html("div", { class: "quiet" }, demand, reason && (demand ? ` (${reason})` : reason))],
    badge(result),
    promised ? "yes" : "no",
  ]);
  return table(["Check", "Result", "Promised"], rows);
}

/** @param {RunData} run */
function faultTable(run) {
  const when = (/** @type {number | null} */ time) => html("span", { class: "whole" }, time === null ? "–" : `${time.toFixed(3)} s`);
  const faults = [...run.faults].sort((a, b) => (a.start ?? run.end) - (b.start ?? run.end));
  const rows = faults.map((it) => [when(it.start), when(it.end), it.text]);
  const list = table(["From", "To", "Fault"], rows);
  return rows.length > 0 && section("Faults", rows.length > 12 ? html("details", {}, html("summary", {}, `${rows.length} faults`), list) : list);
}

/** @param {RunData} run */
export function variedTable({ varied }) {
  const remark = "Swarm testing drew these, or the scenario set them. Each is a key of a scenario file.";
  return varied.length > 0 && section("Unusual speeds and sizes", hint(remark), table(["Key", "In this run", "Usually"], varied));
}

/** @param {RunData} run */
export function runReport(run) {
  const moment = new Moment(run);
  return [
    // The lesson puts the reader's prediction in the fragment, and gets it back.
    run.parent && html("nav", {}, html("p", {}, html("a", { href: run.parent.page + (location.hash || "#answer") }, `← Back to lesson ${run.parent.title}`))),
    html("h1", {}, run.scenario, html("span", { class: "quiet" }, `, seed ${run.seed}`)),
    run.description && html("p", { class: "lead" }, run.description),
    runVerdict(run),
    section("What happened", story(moment), tiles(run.figures)),
    section(
      "Timeline",
      hint("Click the picture, or a time in the story, to see that moment below. To zoom, drag along the row of times, pinch, or scroll with Ctrl."),
      timeline(moment),
    ),
    html(
      "div",
      {},
      timeSlider(moment),
      section("The cluster at this moment", cluster(moment)),
      section("Messages around this moment", spaceTime(moment)),
      run.output.length > 0 && section("Output around this moment", programOutput(moment)),
    ),
    witnesses(run),
    section("Checks", checkTable(run)),
    faultTable(run),
    variedTable(run),
    section("Replay", command(run.replay), hint(`With the same version of caplab, that gives the digest ${run.digest} again.`)),
    omissions(run.omitted),
  ];
}
