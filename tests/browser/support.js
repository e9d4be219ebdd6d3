// Runs caplab, opens its pages, and holds every page to the same standard.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";

import { launch } from "./chromium.js";

export const CAPLAB = join(process.env.BINARIES, "caplab");
export const WIDTHS = { laptop: 1366, phone: 375 };
/** Text that would run or vanish if a page took it for markup. */
export const MARKUP = "</script><img src=x onerror=alert(1)>&amp;";

export const scratch = mkdtempSync(join(tmpdir(), "caplab-browser-"));
const browser = await launch();
after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

/** Runs a command with `--out`, and gives its folder and its result. */
export function caplab(...words) {
  const folder = mkdtempSync(join(scratch, "out-"));
  const { status, stderr } = spawnSync(CAPLAB, [...words, "--out", folder], { encoding: "utf8" });
  assert.ok([0, 1, 3].includes(status), stderr);
  const url = (name) => pathToFileURL(join(folder, name)).href;
  return { folder, url, report: url("report.html"), result: JSON.parse(readFileSync(join(folder, "result.json"), "utf8")) };
}

/**
 * Opens `url`. The test fails on a console error, a dialog, or a request outside the folder or the server of `url`.
 * The page may also go to `others`, and get the error `statuses`. A phone has a touch screen.
 */
export async function open(test, url, { device = "laptop", others = [], statuses = [] } = {}) {
  const page = await browser.newPage({ viewport: { width: WIDTHS[device], height: 800 }, hasTouch: device === "phone" });
  const [homes, problems] = [[new URL(".", url).href, ...others], []];
  const isExpected = (text) => statuses.some((it) => text.includes(`responded with a status of ${it}`));
  page.setDefaultTimeout(40_000);
  page.on("console", (it) => ["error", "warning"].includes(it.type()) && !isExpected(it.text()) && problems.push(it.text()));
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("dialog", (dialog) => problems.push("a dialog") && dialog.dismiss());
  await page.route(
    (it) => !homes.some((home) => it.href.startsWith(home)),
    (route) => problems.push(`a request for ${route.request().url()}`) && route.abort(),
  );
  test.after(async () => {
    await page.close();
    assert.deepEqual(problems, []);
  });
  await page.goto(url);
  assert.deepEqual(problems, []);
  return page;
}

/** In the browser: labels that touch or are cut off, controls without a name, and a page that scrolls sideways. */
function layoutFlaws() {
  const flaws = [];
  if (document.documentElement.scrollWidth > window.innerWidth) flaws.push("the page scrolls sideways");
  for (const picture of document.querySelectorAll(".picture > svg")) {
    const frame = picture.getBoundingClientRect();
    const labels = [...picture.querySelectorAll("text")].filter((it) => it.textContent);
    const boxes = labels.map((it) => it.getBoundingClientRect());
    boxes.forEach((box, number) => {
      const excess = Math.max(frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom);
      if (excess > 1.5) flaws.push(`"${labels[number].textContent}" is cut off`);
      const overlap = (it) =>
        Math.min(it.right - box.left, box.right - it.left) > 1 && Math.min(it.bottom - box.top, box.bottom - it.top) > 2;
      const other = boxes.slice(0, number).findIndex(overlap);
      if (other >= 0) flaws.push(`"${labels[number].textContent}" overlaps "${labels[other].textContent}"`);
    });
  }
  for (const control of document.querySelectorAll("input:not([type=hidden]), select, button, [role=button], [role=slider], [role=img]")) {
    const hasName = control.ariaLabel || control.labels?.length || (control.localName === "button" && control.textContent);
    if (!hasName) flaws.push(`a ${control.localName} has no name`);
  }
  return flaws;
}

/** Checks the layout at phone and then at laptop width. */
export async function assertLegible(page, name) {
  for (const device of ["phone", "laptop"]) {
    await page.setViewportSize({ width: WIDTHS[device], height: 800 });
    for (let frame = 0; frame < 3; frame++) await page.evaluate(() => new Promise(requestAnimationFrame));
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${device}.png`), fullPage: true });
    assert.deepEqual(await page.evaluate(layoutFlaws), [], `${name} on a ${device}`);
  }
}

/** Checks that `MARKUP` can be read in `place`, and became no element. */
export async function assertShownAsText(page, place) {
  assert.ok((await place.innerText()).includes(MARKUP), await place.innerText());
  assert.equal(await page.locator("img, b").count(), 0);
  assert.equal(await page.locator("script").count(), 2);
}

export function region(page, name) {
  return page.getByRole("region", { name });
}
