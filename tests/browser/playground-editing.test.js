// Clicks, drags and typing do what they seem to, also while a run is on its way.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { assertInView, digests, download, enter, field, holdRuns, listed, play, saved, settled } from "./playground-support.js";
import { WIDTHS, assertLegible, caplab, region } from "./support.js";

function playFaults(t, ...faults) {
  return play(t, saved("mine.toml", `duration = "30s"\nworkload = { kind = "znode", rate = 5 }\nfault = [${faults.map((it) => `{ ${it} }`).join(", ")}]`));
}

function pressable(page, name) {
  return region(page, "Break something").getByRole("button", { name, exact: true });
}

/** A level line has no height, so the pointer is aimed by hand. */
async function middle(place) {
  const { x, y, width, height } = await place.boundingBox();
  return [x + width / 2, y + height / 2];
}

test("a double click adds one fault, and a second click removes it before its run has come", async (t) => {
  const page = await playFaults(t);
  await region(page, "Break something").getByRole("slider").fill("3");
  await page.mouse.dblclick(...(await middle(pressable(page, "Link between host-1 and host-2"))));
  await settled(page);
  await pressable(page, "host-3").dblclick();
  const both = ["partition of host-1 from host-2 3 to 13 s", "partition of host-3 3 to 13 s"];
  assert.deepEqual(await listed(page), both);

  await region(page, "Break something").getByRole("combobox").selectOption("crash it");
  const release = await holdRuns(page);
  await pressable(page, "host-2").press("Enter");
  assert.equal(await page.locator(".faults li").count(), 3);
  await pressable(page, "host-2").press("Enter");
  release();
  assert.deepEqual(await listed(page), both);
});

test("a click on a cut link ends the fault that cuts it, however that names its targets", async (t) => {
  const page = await playFaults(t, `kind = "pause", at = "1s", for = "1s", every = "2s", times = 2, targets = "host-1"`, `kind = "partition", at = "5s", for = "20s", targets = ["coordinator:leader:host"]`);
  const [slider, cut] = [region(page, "Break something").getByRole("slider"), region(page, "Break something").locator("[data-state=cut]")];
  await slider.fill("12");
  await page.mouse.click(...(await middle(cut.first())));
  assert.deepEqual(await listed(page), ["pause of host-1 1 to 2 s", "partition of coordinator:leader:host 5 to 12 s"]);
  assert.equal(await cut.count(), 0);
  await slider.fill("5");
  await page.mouse.click(...(await middle(cut.last())));
  assert.deepEqual(await listed(page), ["pause of host-1 1 to 2 s"]);
});

test("the fault list stays where it is scrolled, and shows a new fault", async (t) => {
  const page = await playFaults(t, ...Array.from({ length: 14 }, (_, at) => `kind = "pause", at = "${at}s", for = "500ms", targets = ["host-1"]`));
  const [list, rows] = [page.locator(".faults"), page.locator(".faults li")];
  await list.evaluate((it) => it.scrollTo({ top: 300 }));
  for (const edit of [() => rows.nth(7).getByRole("slider").press("ArrowRight"), () => rows.nth(7).getByRole("button", { name: "Remove" }).click(), () => enter(page, "seed", "2")]) {
    const before = await digests(page);
    await edit();
    assert.notDeepEqual(await digests(page), before);
    assert.equal(await list.evaluate((it) => it.scrollTop), 300);
  }
  await pressable(page, "host-2").click();
  assert.match((await listed(page)).at(-1), /partition of host-2/);
  await assertInView(rows.last());
});

test("a drag, and what is being typed, outlast the arrival of a run", async (t) => {
  const page = await playFaults(t, `kind = "partition", at = "5s", for = "10s", targets = ["host-1"]`);
  const interrupted = async (seed, begin) => {
    const [before, release] = [await digests(page), await holdRuns(page)];
    await field(page, "seed").fill(seed);
    await field(page, "seed").press("Enter");
    await begin();
    release();
    assert.notDeepEqual(await digests(page), before);
  };
  const grab = async (x, y) => {
    await page.mouse.move(x, y);
    await page.mouse.down();
    await page.mouse.move(x + 20, y);
  };

  const [[x, y], track] = [await middle(page.locator(".bar")), await page.locator(".track").boundingBox()];
  await interrupted("2", () => grab(x, y));
  await page.mouse.move(x + (4 / 30) * track.width, y);
  await page.mouse.up();
  assert.deepEqual(await listed(page), ["partition of host-1 9 to 19 s"]);

  const slider = region(page, "Break something").getByRole("slider");
  const box = await slider.boundingBox();
  await interrupted("3", () => grab(box.x + 10, box.y + box.height / 2));
  await page.mouse.move(box.x + box.width / 2, box.y + box.height / 2);
  await page.mouse.up();
  await settled(page);
  assert.ok(Math.abs((await slider.inputValue()) / (await slider.getAttribute("max")) - 0.5) < 0.05);
  assert.match(await region(page, "The cluster at this moment").innerText(), /In force: partition/);

  await interrupted("4", () => field(page, "hosts").fill("5"));
  await page.keyboard.press("Tab");
  await settled(page);
  assert.match(page.url(), /hosts%3D5/);
  assert.equal(await page.evaluate(() => document.activeElement.ariaLabel), "seed");
});

test("on a phone, an error is on the screen beside its field", async (t) => {
  const page = await playFaults(t, `kind = "partition", at = "5s", for = "2s", every = "10s", targets = ["host-1"]`);
  await page.setViewportSize({ width: WIDTHS.phone, height: 600 });
  await page.getByText("More settings").click();
  for (const [key, typed, cause] of [["hosts", "50", /9 hosts at most/], ["workload.timeout", "5", /no unit/], ["Time between repetitions of partition of host-1", "soon", /`every` must be/]]) {
    await field(page, key).evaluate((it) => it.scrollIntoView({ block: "end" }));
    await enter(page, key, typed);
    assert.match(await page.getByRole("alert").innerText(), cause);
    await assertInView(page.getByRole("alert"));
    await assertInView(field(page, key));
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/play-error-${typed}.png` });
    await enter(page, key, "");
    assert.equal(await page.getByRole("alert").count(), 0);
  }
});

test("a repeating fault is one row, and keeps its repetition through every edit", async (t) => {
  const page = await playFaults(t, `kind = "Stop", at = "2s", for = "1s", every = "3s", rolling = true, targets = ["all"]`, `kind = "partition", at = "12s", for = "2s", every = "5 sec", targets = ["host-1"]`);
  const rows = page.locator(".faults li");
  const starts = async () => {
    const { faults, digest } = caplab("run", await download(page)).result;
    assert.deepEqual([digest], await digests(page));
    assert.equal(await page.locator(".bar, .again").count(), faults.length);
    return faults.map((it) => Math.round(it.start_s));
  };
  assert.deepEqual(await listed(page), ["stop of all in turn 2 to 3 s", "partition of host-1 12 to 14 s"]);
  assert.deepEqual(await starts(), [2, 5, 8, 12, 17, 22, 27]);
  await assertLegible(page, "play-repeating");

  await rows.first().getByRole("slider").press("ArrowLeft");
  for (let press = 0; press < 4; press++) await rows.last().getByRole("slider").press("Shift+ArrowRight");
  await enter(page, "Number of repetitions of partition of host-1", "2");
  assert.equal((await listed(page))[1], "partition of host-1 12 to 16.9 s");
  assert.deepEqual(await starts(), [1, 4, 7, 12, 17]);
  assert.match(readFileSync(await download(page), "utf8"), /rolling = true/);

  await enter(page, "Time between repetitions of partition of host-1", "");
  assert.deepEqual(await starts(), [1, 4, 7, 12]);
  await page.getByRole("button", { name: "Repeat partition" }).click();
  assert.deepEqual(await starts(), [1, 4, 7, 12, 22]);
});

test("a finger drags a fault, and the timeline keeps its zoom through the new run", async (t) => {
  const page = await playFaults(t, `kind = "partition", at = "5s", for = "10s", targets = ["host-1"]`);
  await page.setViewportSize({ width: WIDTHS.phone, height: 800 });
  await page.getByRole("button", { name: "Zoom in" }).click();
  const period = await page.locator(".period").innerText();
  await page.locator(".bar").scrollIntoViewIfNeeded();
  const [[x, y], track] = [await middle(page.locator(".bar")), await page.locator(".track").boundingBox()];
  const screen = await page.context().newCDPSession(page);
  for (const [type, seconds] of [["touchStart", 0], ["touchMove", 3], ["touchMove", 6], ["touchEnd"]]) {
    await screen.send("Input.dispatchTouchEvent", { type, touchPoints: type === "touchEnd" ? [] : [{ x: x + (seconds / 30) * track.width, y }] });
  }
  await page.waitForURL(/faults=/);
  assert.deepEqual([await listed(page), await page.locator(".period").innerText()], [["partition of host-1 11 to 21 s"], period]);
});
