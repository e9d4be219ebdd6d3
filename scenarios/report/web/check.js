// The report of `caplab check`.

import { html } from "./dom.js";
import { badge, omissions, section, table, verdictLine } from "./parts.js";
import { witnessView } from "./witness.js";

/** @param {CheckData} check */
export function checkReport({ verdict, headline, files, omitted }) {
  const rows = files.map(({ file, result, operations, remark }) => [
    [file, remark && html("div", { class: "quiet" }, remark)],
    operations,
    badge(result),
  ]);
  return [
    html("h1", {}, "Checked histories"),
    verdictLine(verdict, headline),
    files.map(({ file, witness }) => witness && section(`Witness: ${file}`, witnessView(witness))),
    section("Files", table(["File", "Operations", "Result"], rows)),
    omissions(omitted),
  ];
}
