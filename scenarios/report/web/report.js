// Draws whichever report the page holds.

import { checkReport } from "./check.js";
import { compareReport } from "./compare.js";
import { pageData, showPage } from "./dom.js";
import { patterns } from "./parts.js";
import { runReport } from "./run.js";
import { sweepReport } from "./sweep.js";

/** @param {RunData | SweepData | CompareData | CheckData} data */
function report(data) {
  switch (data.kind) {
    case "run":
      return runReport(data);
    case "sweep":
      return sweepReport(data);
    case "compare":
      return compareReport(data);
    case "check":
      return checkReport(data);
  }
}

showPage(patterns(), report(/** @type {Parameters<typeof report>[0]} */ (pageData())));
