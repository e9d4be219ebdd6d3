// The playground's page.

import { fill, html, pageData, showPage } from "../../report/web/dom.js";
import { Moment } from "../../report/web/moment.js";
import { patterns, section } from "../../report/web/parts.js";
import { Bench, isSameBase, untouched } from "./bench.js";
import { breaker } from "./breaker.js";
import { faultEditor } from "./fault-editor.js";
import { Panel } from "./panels.js";
import { AlignedViewport, resultColumn } from "./results.js";
import { faultyKey, settingsForm, versusForm } from "./settings.js";

const { opening, scenarios, largestFile } = /** @type {PlaygroundData} */ (pageData());
const bench = new Bench(opening, update);

const scenarioChoice = html("select", { change: () => bench.change(untouched(offered(scenarioChoice.value))) });
const fileChoice = html("input", { type: "file", accept: ".toml", hidden: true, "aria-label": "File to open", change: openChosenFile });
const undoButton = html("button", { type: "button", click: () => bench.undo() }, "Undo");
const statusLine = html("span", { role: "status", class: "quiet" });
const errorLine = html("pre", { role: "alert", class: "error banner" });
const description = html("p", { class: "lead" });
const [breakPanel, settingsPanel, versusPanel, faultPanel] = Array.from({ length: 4 }, () => new Panel());
const resultPanel = new Panel("results");

/** What is on the page: the runs, the moment of each, and their time axis. @type {{ shown: NonNullable<Bench["shown"]>, moments: Moment[], viewport: AlignedViewport } | null} */
let drawn = null;
/** The last failure that was scrolled into view. @type {Failure | null} */
let revealed = null;

/** @param {string} scenario */
function offered(scenario) {
  return scenario === opening.scenario ? opening : { scenario, file: null };
}

function openChosenFile() {
  const [chosen] = fileChoice.files ?? [];
  // Otherwise the same file could not be chosen twice.
  fileChoice.value = "";
  if (!chosen) return;
  bench.open(async () => {
    if (chosen.size > largestFile) throw new Error(`it may have ${largestFile / 1024} KiB at most; \`caplab play FILE\` takes more`);
    const bytes = await chosen.arrayBuffer();
    try {
      return { scenario: chosen.name.replace(/(.)\.[^.]*$/, "$1"), file: new TextDecoder("utf-8", { fatal: true }).decode(bytes) };
    } catch {
      throw new Error("it is not UTF-8 text; save it as UTF-8");
    }
  });
}

function startOver() {
  const { scenario, file } = bench.experiment;
  // A scenario that has never run here may be one that this playground lacks or refuses.
  bench.change(untouched(bench.answer || (file === null && scenarios.includes(scenario)) ? bench.experiment : opening));
}

/** @param {NonNullable<Bench["shown"]>} shown */
function drawRuns(shown) {
  const runs = shown.sides.map((it) => it.run);
  const [moments, viewport] = [runs.map((it) => new Moment(it)), new AlignedViewport(runs)];
  const earlier = isSameBase(shown.to, drawn?.shown.to) ? drawn : null;
  if (earlier && !earlier.viewport.isFolded) viewport.fold(false);
  if (earlier && !earlier.viewport.isWhole) viewport.show(earlier.viewport.period);
  for (const moment of moments) {
    moment.moveTo(earlier ? earlier.moments[0].time : runs[0].focus);
    moment.listeners.push(() => follow(moment));
  }
  drawn = { shown, moments, viewport };
  const key = runs.length > 1 ? shown.to.versus?.[0] : undefined;
  resultPanel.show(() => shown.sides.map((side, number) => resultColumn(side, moments[number], viewport, key)));
  breakPanel.show(() => breaker(bench, moments[0], showLastFault));
  description.textContent = runs[0].description;
}

let isFollowing = false;

/**
 * Moves every picture to the time of `leader`, which may be of an earlier run whose slider is still held.
 * @param {Moment} leader
 */
function follow(leader) {
  if (isFollowing) return;
  isFollowing = true;
  drawn?.moments.filter((it) => it !== leader).forEach((it) => it.moveTo(leader.time));
  isFollowing = false;
}

function showLastFault() {
  // After the panel has put the list back where it was.
  queueMicrotask(() => {
    const list = faultPanel.element.querySelector(".faults");
    list?.scrollTo({ top: list.scrollHeight });
  });
}

function revealFieldError() {
  const error = document.getElementById("field-error");
  if (!error || bench.isBusy || revealed === bench.failure) return;
  revealed = bench.failure;
  error.scrollIntoView({ block: "nearest" });
}

function drawScenarioChoice() {
  const { scenario, file } = bench.experiment;
  const isOffered = scenarios.includes(scenario) && (file === null || isSameBase(opening, bench.experiment));
  const stranger = !isOffered && html("option", { value: "", disabled: true }, file === null ? scenario : `${scenario} (opened file)`);
  if (scenarioChoice.length === 0 || stranger || scenarioChoice.options[0].disabled) {
    fill(scenarioChoice, stranger, scenarios.map((it) => html("option", { value: it }, it)));
  }
  scenarioChoice.value = isOffered ? scenario : "";
  document.title = `${scenario} – caplab playground`;
}

function update() {
  const { isBusy, failure, shown, answer } = bench;
  const isStale = failure !== null && !failure.isOfOtherSide;
  drawScenarioChoice();
  undoButton.disabled = bench.depth <= 0;
  statusLine.textContent = isBusy ? "Simulating…" : isStale && shown ? "The pictures show the last run that worked." : "";
  errorLine.textContent = isBusy ? "" : bench.refusal || (isStale && faultyKey(bench) === null ? failure.message : "");
  resultPanel.element.setAttribute("aria-busy", String(isBusy));
  resultPanel.element.classList.toggle("stale", isBusy || isStale);
  // Until the chosen scenario has run, these are of another one.
  for (const panel of [breakPanel, settingsPanel, versusPanel, faultPanel]) panel.element.inert = !answer;
  if (shown && shown !== drawn?.shown) drawRuns(shown);
  if (!answer) return;
  const { faults } = bench;
  faultPanel.show(() => faultEditor(faults, answer, (edited) => bench.changeFaults(edited, answer.shape)));
  if (isBusy) return;
  settingsPanel.show(() => settingsForm(bench, answer), revealFieldError);
  versusPanel.show(() => versusForm(bench, answer), revealFieldError);
}

showPage(
  patterns(),
  html(
    "header",
    { class: "controls" },
    html("h1", {}, "caplab playground"),
    html("label", {}, "Scenario ", scenarioChoice),
    html("button", { type: "button", click: () => fileChoice.click() }, "Open a file"),
    fileChoice,
    undoButton,
    html("button", { type: "button", click: startOver }, "Start over"),
    statusLine,
  ),
  errorLine,
  description,
  html(
    "div",
    { class: "workshop" },
    html("div", {}, section("Break something", breakPanel.element), section("Settings", settingsPanel.element)),
    html("div", {}, section("Faults", faultPanel.element), versusPanel.element, resultPanel.element),
  ),
);
addEventListener("popstate", () => bench.followAddress());
bench.followAddress();
