// The operations that show a violation, as intervals. Their order is exact; their lengths are not to scale.

import { cycleView } from "./cycle.js";
import { caption, firstThatFits, fitted, html, svg } from "./dom.js";
import { hint } from "./parts.js";

/** @type {Record<string, string>} */
const INTERVAL_LOOKS = { ok: "served", fail: "failed" };

/** @param {Witness} witness */
export function witnessView(witness) {
  const { summary, operations, anomalies, cycle } = witness;
  const ends = operations.flatMap((it) => (it.outcome === "info" || it.last === null ? [it.first] : [it.first, it.last]));
  ends.sort((a, b) => a - b);
  const isAnyOpen = ends.length < 2 * operations.length;
  /** @param {Witness["operations"][number]} operation */
  const interval = ({ label, text, outcome, first, last }) => {
    const look = INTERVAL_LOOKS[outcome] ?? "unknown";
    const { element } = fitted((width) => {
      const pitch = (width - 2) / (ends.length - (isAnyOpen ? 0 : 1));
      const across = (/** @type {number} */ position) => 1 + pitch * ends.indexOf(position);
      const [x, end] = [across(first), look === "unknown" || last === null ? width - 1 : across(last)];
      const point = look === "unknown" ? `H${end - 10}l10 11l-10 11` : `H${end}v22`;
      return svg(
        "svg",
        { width, height: 30, "aria-hidden": "true" },
        ends.map((it) => svg("line", { x1: across(it), x2: across(it), y1: 0, y2: 30, class: "life" })),
        svg("path", { d: `M${x} 4${point}H${x}z`, class: `interval ${look}` }),
        caption(x + 6, 15, firstThatFits(end - x - 12, label, label.split(" ")[0]), `strong on ${look}`),
      );
    });
    return html("li", {}, text, element);
  };
  return [
    html("p", {}, summary),
    cycle.length > 0 && cycleView(witness),
    anomalies.length > 1 && html("p", {}, `Also found: ${anomalies.slice(1).join(", ")}.`),
    operations.length > 0 && [
      html("ol", { class: "intervals" }, operations.map(interval)),
      hint(
        "Time runs to the right, in order but not to scale. Each bar lasts from a request to its answer.",
        isAnyOpen && " A pointed bar got no answer, so it may take effect at any later time, or never.",
      ),
    ],
  ];
}
