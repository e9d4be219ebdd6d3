// Starts a playground, and reads its page.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { CAPLAB, open, region, scratch } from "./support.js";

/** Gives the address of a new playground. */
export async function serve(t, ...words) {
  const server = spawn(CAPLAB, ["play", ...words], { stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => server.kill());
  const [announcement] = await once(server.stdout, "data");
  return /http:\S+/.exec(announcement)[0];
}

export async function visit(t, address) {
  const page = await open(t, address);
  await settled(page);
  return page;
}

export async function play(t, scenario) {
  return visit(t, await serve(t, scenario, "--port", "0"));
}

export function saved(name, content) {
  const file = join(mkdtempSync(join(scratch, "file-")), name);
  writeFileSync(file, content);
  return file;
}

/** Waits for the runs, and for the parts of the page that wait for a pointer's release. */
export async function settled(page) {
  await page.locator(".results[aria-busy=false]").waitFor({ state: "attached" });
  await page.evaluate(() => new Promise((resolve) => setTimeout(resolve)));
}

export async function digests(page) {
  await settled(page);
  return page.locator("article").evaluateAll((all) => all.map((it) => it.dataset.digest));
}

export async function told(page) {
  await settled(page);
  return region(page, "What happened").first().innerText();
}

/** The caption of each fault in the list. */
export async function listed(page) {
  await settled(page);
  return page.locator(".faults .caption > span").allInnerTexts();
}

export function field(page, key) {
  return page.getByLabel(key, { exact: true });
}

export async function enter(page, key, value) {
  await field(page, key).fill(value);
  await field(page, key).press("Enter");
  await settled(page);
}

export async function download(page) {
  await settled(page);
  const [started] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Download" }).first().click()]);
  const file = saved(started.suggestedFilename(), "");
  await started.saveAs(file);
  return file;
}

export async function openFile(page, file) {
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), page.getByRole("button", { name: "Open a file" }).click()]);
  await chooser.setFiles(file);
  await settled(page);
}

/** Keeps the server's answers from the page, until the function that it gives is called. */
export async function holdRuns(page) {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/run", (route) => released.then(() => route.continue()));
  return release;
}

/** Checks that all of `place` is on the screen, with nothing over its middle. */
export async function assertInView(place) {
  const isInView = await place.evaluate((element) => {
    const { top, bottom, left, right } = element.getBoundingClientRect();
    return top >= -1 && bottom <= innerHeight + 1 && element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
  });
  assert.ok(isInView, `${await place.innerText()} is out of view`);
}
