// A cycle of transactions: a column of boxes, with an arrow from each to the next and from the last back to the first.

import { caption, fitted, shortened, svg, textWidth } from "./dom.js";
import { hint } from "./parts.js";

/** In pixels: the height of a box, from one box to the next, and how far right the boxes and the arrows are. */
const RING = { box: 30, pitch: 86, left: 30, shaft: 52 };

/** @param {Witness} witness */
export function cycleView({ cycle, cycleLength }) {
  const { box, pitch, left, shaft } = RING;
  const widest = Math.max(160, ...cycle.map((it) => textWidth(`${it.name}: ${it.steps}`, true) + 20));
  const { element } = fitted((width) => {
    const boxWidth = Math.min(widest, width - left - 1);
    /** @type {(link: Witness["cycle"][number], place: number) => Child} */
    const row = ({ name, steps, relation, label, meaning }, place) => {
      const [top, bottom, next] = [1 + place * pitch, 1 + place * pitch + box, 1 + (place + 1) * pitch];
      const [line, head] =
        place === cycleLength - 1
          ? [`V${next - 6}H4V${1 + box / 2}H${left - 9}`, `M${left} ${1 + box / 2}l-10 -5v10z`]
          : [`V${next - 9}`, `M${shaft} ${next}l-5 -10h10z`];
      const room = width - shaft - 14;
      return [
        svg("rect", { x: left, y: top, width: boxWidth, height: box, rx: 6, class: "transaction" }),
        caption(left + 9, top + box / 2, shortened(`${name}: ${steps}`, boxWidth - 18), "strong"),
        svg("g", { class: `dependency ${relation}` }, svg("path", { d: `M${shaft} ${bottom}${line}`, class: "shaft" }), svg("path", { d: head })),
        caption(shaft + 12, bottom + 18, shortened(label, room), "strong"),
        caption(shaft + 12, bottom + 35, shortened(meaning, room), "quiet"),
      ];
    };
    const name = `A cycle of ${cycleLength} transactions`;
    return svg("svg", { width, height: cycle.length * pitch + 2, role: "img", "aria-label": name }, cycle.map(row));
  });
  return [
    element,
    hint(
      "Each arrow leads from a transaction to one that must come after it. No order can follow them all.",
      cycle.length < cycleLength && ` The cycle returns to T1 after ${cycleLength - cycle.length} more transactions.`,
    ),
  ];
}
