// Saves the timeline of a report as a picture: node picture.js REPORT.html OUT.png

import { pathToFileURL } from "node:url";

import { launch } from "./chromium.js";

const [report, path] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 940, height: 1200 } });
await page.goto(pathToFileURL(report).href);
const timeline = page.getByRole("region", { name: "Timeline" }).getByRole("figure");
await timeline.screenshot({ path, style: "figure { padding: 12px; margin: -12px } .hint { visibility: hidden } .zoom { display: none }" });
await browser.close();
