// Saves a report's cause and timeline as a picture: node picture.js REPORT.html OUT.png

import { pathToFileURL } from "node:url";

import { launch } from "./chromium.js";

const style = `
  main > :not(section, svg), .tiles, .hint, .zoom, h2, .story ~ * { display: none !important }
  main > section:nth-of-type(n + 3) { display: none }
  main { padding-block: 12px }
  figure { margin-top: 20px }`;
const [report, path] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 940, height: 1200 } });
await page.goto(pathToFileURL(report).href);
await page.getByRole("checkbox", { name: "Fold idle time" }).uncheck();
await page.getByRole("main").screenshot({ path, style });
await browser.close();
