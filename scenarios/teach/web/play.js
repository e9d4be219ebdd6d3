// The playground's page.

import { cluster, clusterGraph } from "../../report/web/cluster.js";
import { fill, html, pageData, showPage } from "../../report/web/dom.js";
import { spaceTime } from "../../report/web/messages.js";
import { Moment, timeSlider } from "../../report/web/moment.js";
import { hint, omissions, patterns, section, tiles } from "../../report/web/parts.js";
import { checkTable, runVerdict, story, variedTable, witnesses } from "../../report/web/run.js";
import { timeline } from "../../report/web/timeline.js";
import { Bench, untouched } from "./bench.js";
import { faultEditor, retimed } from "./fault-editor.js";
import { settingsForm, versusForm } from "./settings.js";

const { opening, scenarios } = /** @type {{ opening: string, scenarios: string[] }} */ (pageData());
const bench = new Bench(opening, update);
const NEW_FAULT_SECONDS = 10;
const HOST_FAULTS = { partition: "cut it off", crash: "crash it", pause: "pause it", "power-loss": "cut its power" };

const scenarioChoice = html(
  "select",
  { change: () => bench.change(untouched(scenarioChoice.value)) },
  scenarios.map((it) => html("option", { value: it }, it)),
);
const hostFault = html("select", {}, Object.entries(HOST_FAULTS).map(([value, words]) => html("option", { value }, words)));
const undoButton = html("button", { type: "button", click: () => bench.undo() }, "Undo");
const statusLine = html("span", { role: "status", class: "quiet" });
const errorLine = html("pre", { role: "alert", class: "error" });
const [descriptionPanel, breakPanel, settingsPanel, versusPanel, faultPanel] = Array.from({ length: 5 }, () => html("div"));
const resultPanel = html("div", { class: "results" });

/** The moment of each run that is shown. @type {Moment[]} */
let moments = [];
/** @type {Bench["shown"]} */
let drawn = null;

/** @param {FaultTable} table */
function addFault(table) {
  const { time, run } = moments[0];
  const at = Math.floor(10 * Math.min(time, 0.95 * run.duration)) / 10;
  const fault = retimed({ table, at, length: null, isInstant: false }, { at, length: NEW_FAULT_SECONDS });
  bench.change({ faults: [...bench.faults, fault] });
}

/**
 * Cuts a link, or mends it if it was cut like this before.
 * @param {number} one
 * @param {number} other
 */
function toggleLink(one, other) {
  const [near, far] = [`host-${one}`, `host-${other}`];
  const inForce = moments[0].faults().map((it) => bench.faults[it.number]);
  const cut = inForce.find((it) => it?.table.kind === "partition" && `${it.table.targets}` === near && `${it.table.from}` === far);
  if (cut) bench.change({ faults: bench.faults.filter((it) => it !== cut) });
  else addFault({ kind: "partition", targets: [near], from: [far] });
}

/**
 * @param {Answer} answer
 * @param {Moment} moment
 * @param {string | null} title
 */
function resultColumn({ run, file }, moment, title) {
  const href = `data:application/toml;charset=utf-8,${encodeURIComponent(file)}`;
  const download = html("a", { href, download: `${run.scenario}.toml` }, "Download as a scenario file");
  return html(
    "article",
    { "data-digest": run.digest },
    html("div", {}, title && html("h2", { class: "side" }, title), runVerdict(run)),
    timeline(moment),
    html("div", {}, tiles(run.figures), hint(download, `, which caplab run replays with the digest ${run.digest}.`)),
    section("What happened", story(moment)),
    html("div", {}, witnesses(run)),
    section("The cluster at this moment", cluster(moment)),
    section("Messages around this moment", spaceTime(moment)),
    html("div", {}, section("Checks", checkTable(run)), variedTable(run), omissions(run.omitted)),
  );
}

/** @param {NonNullable<Bench["shown"]>} shown */
function drawResults({ to, answers }) {
  const time = drawn?.to.scenario === to.scenario ? moments[0].time : answers[0].run.focus;
  const linked = answers.map((it) => new Moment(it.run));
  let isFollowing = false;
  for (const moment of linked) {
    moment.moveTo(time);
    moment.listeners.push(() => {
      if (isFollowing) return;
      isFollowing = true;
      linked.filter((it) => it !== moment).forEach((it) => it.moveTo(moment.time));
      isFollowing = false;
    });
  }
  moments = linked;
  const [key] = Object.keys(to.versus ?? {});
  const title = (/** @type {Answer} */ answer) => `${key} = ${answer.settings.find((it) => it.key === key)?.value || "default"}`;
  fill(resultPanel, answers.map((answer, number) => resultColumn(answer, moments[number], key ? title(answer) : null)));
  const host = (/** @type {number} */ number) => addFault({ kind: hostFault.value, targets: [`host-${number}`] });
  fill(breakPanel, timeSlider(moments[0]), clusterGraph(moments[0], { host, link: toggleLink }));
  fill(descriptionPanel, html("p", { class: "lead" }, answers[0].run.description));
}

function update() {
  const focused = document.activeElement;
  const typed = focused instanceof HTMLInputElement && focused.type === "text" ? focused.value : null;
  scenarioChoice.value = bench.experiment.scenario;
  undoButton.disabled = bench.past.length === 0;
  statusLine.textContent = bench.isBusy ? "Simulating…" : bench.error ? "The pictures show the last run that worked." : "";
  errorLine.textContent = bench.isBusy ? "" : bench.error;
  resultPanel.setAttribute("aria-busy", String(bench.isBusy));
  resultPanel.classList.toggle("stale", bench.isBusy || bench.error !== "");
  if (!bench.shown) return;
  if (bench.shown !== drawn) drawResults(bench.shown);
  drawn = bench.shown;
  const [{ run, settings }] = drawn.answers;
  fill(faultPanel, faultEditor(bench.faults, run.duration, (faults) => bench.change({ faults })));
  // While the server works, focus may be on its way from one field to the next.
  if (!bench.isBusy) {
    fill(settingsPanel, settingsForm(bench, settings));
    fill(versusPanel, versusForm(bench, settings));
  }
  // The pictures are drawn in microtasks that were queued before this one.
  queueMicrotask(() => refocus(focused, typed));
}

/**
 * Gives the keyboard, and what was being typed, to the element that took the place of `old`.
 * @param {Element | null} old
 * @param {string | null} typed
 */
function refocus(old, typed) {
  const name = old?.getAttribute("data-focus");
  if (!name || old?.isConnected) return;
  const successor = document.querySelector(`[data-focus="${CSS.escape(name)}"]`) ?? undoButton;
  if (successor instanceof HTMLInputElement && typed !== null) successor.value = typed;
  if (successor instanceof HTMLElement || successor instanceof SVGElement) successor.focus({ preventScroll: true });
}

showPage(
  patterns(),
  html(
    "header",
    { class: "controls" },
    html("h1", {}, "caplab playground"),
    html("label", {}, "Scenario ", scenarioChoice),
    undoButton,
    html("button", { type: "button", click: () => bench.change(untouched(scenarioChoice.value)) }, "Start over"),
    statusLine,
  ),
  descriptionPanel,
  html(
    "div",
    { class: "workshop" },
    html(
      "div",
      {},
      section("Break something", breakPanel, html("label", { class: "controls" }, "Click a link to cut it, or a host to", hostFault)),
      section("Settings", settingsPanel),
    ),
    html("div", {}, errorLine, section("Faults", faultPanel), versusPanel, resultPanel),
  ),
);
bench.run();
