// What the programs wrote, as one list in the order of time.

import { fill, html } from "./dom.js";
import { countBefore } from "./format.js";
import { hint } from "./parts.js";

/** @import { Moment } from "./moment.js" */

/** @param {Moment} moment */
export function programOutput(moment) {
  const { output } = moment.run;
  const width = Math.max(...output.map((it) => it.name.length));
  const all = output.flatMap(({ name, lines }) => lines.map(([time, text]) => ({ name, time, text })));
  all.sort((a, b) => a.time - b.time);
  const list = html("div", { class: "output", tabindex: 0, role: "group", "aria-label": "Lines of output" });
  const marker = html("div", { class: "now" });
  /** @type {{ time: number, element: HTMLElement }[]} */
  let shown = [];
  const mark = () => {
    marker.textContent = `${moment.time.toFixed(3)} s`;
    list.insertBefore(marker, shown[countBefore(shown, (it) => it.time <= moment.time)]?.element ?? null);
    list.scrollTop = marker.offsetTop - list.clientHeight / 2;
  };
  const choose = () => {
    const sought = search.value.toLowerCase();
    const chosen = all.filter((it) => [it.name, ""].includes(filter.value) && it.text.toLowerCase().includes(sought));
    shown = chosen.map(({ name, time, text }) => {
      const lead = html("span", { class: "quiet" }, `${time.toFixed(3).padStart(8)} ${name.padEnd(width)} `);
      return { time, element: html("div", {}, lead, text) };
    });
    fill(list, shown.map((it) => it.element));
    mark();
  };
  const filter = html(
    "select",
    { change: choose },
    html("option", { value: "" }, "every process"),
    output.map(({ name }) => html("option", { value: name }, name)),
  );
  const search = html("input", { type: "search", input: choose });
  moment.follow(mark);
  // The list has no height until it is on the page.
  queueMicrotask(choose);
  return [
    hint("Times are simulated seconds. Those before the load began are negative."),
    html("div", { class: "controls" }, html("label", {}, "Written by ", filter), html("label", {}, "Containing ", search)),
    list,
  ];
}
