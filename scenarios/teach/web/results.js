// The report of one run, or of two side by side.

import { cluster } from "../../report/web/cluster.js";
import { html, textWidth } from "../../report/web/dom.js";
import { spaceTime } from "../../report/web/messages.js";
import { hint, omissions, section, tiles } from "../../report/web/parts.js";
import { checkTable, runVerdict, story, variedTable, witnesses } from "../../report/web/run.js";
import { timeline } from "../../report/web/timeline.js";
import { Viewport } from "../../report/web/viewport.js";

/** @import { Moment } from "../../report/web/moment.js" */

/** Starts the axis of each run at the same pixel, whichever has the longest name beside a lane. */
export class AlignedViewport extends Viewport {
  /** @param {RunData[]} runs */
  constructor(runs) {
    super(runs);
    const names = runs.flatMap((run) => run.places.filter((it) => it.service !== null).map((it) => it.name));
    this.gutter = Math.max(...names.map((it) => textWidth(it))) + 10;
  }

  /** @type {Viewport["scale"]} */
  scale([from, to], spacing) {
    return super.scale([Math.max(from, Math.min(this.gutter, to / 2)), to], spacing);
  }
}

/**
 * Its rows are counted in play.css.
 * @param {Side} side
 * @param {Moment} moment
 * @param {Viewport} viewport
 * @param {string | undefined} key The setting in which the sides differ, if there are two.
 */
export function resultColumn({ run, file, value }, moment, viewport, key) {
  const href = `data:application/toml;charset=utf-8,${encodeURIComponent(file)}`;
  const download = html("a", { href, download: `${run.scenario}.toml` }, "Download as a scenario file");
  const rows = html(
    "div",
    { class: "rows" },
    runVerdict(run),
    timeline(moment, viewport),
    html("div", {}, tiles(run.figures), hint(download, `, which caplab run replays with the digest ${run.digest}.`)),
    section("What happened", story(moment)),
    html("div", {}, witnesses(run)),
    section("The cluster at this moment", cluster(moment)),
    section("Messages around this moment", spaceTime(moment)),
    html("div", {}, section("Checks", checkTable(run)), variedTable(run), omissions(run.omitted)),
  );
  return html("article", { "data-digest": run.digest }, key && html("h2", { class: "side" }, `${key} = ${value || "default"}`), rows);
}
