import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { digests, download, play, settled, told } from "./playground-support.js";
import { MARKUP, assertLegible, assertShownAsText, caplab, region, scratch } from "./support.js";

test("the playground runs the real simulator, for two settings side by side", async (t) => {
  const page = await play(t, "cap-partition");
  const digest = (...changes) => caplab("run", "cap-partition", ...changes).result.digest;
  assert.deepEqual(await digests(page), [digest()]);
  await assertLegible(page, "play");

  await page.getByLabel("Side by side").selectOption("kv.mode");
  await settled(page);
  assert.deepEqual(await digests(page), [digest(), digest("--set", "kv.mode=leaderless")]);
  assert.deepEqual(await page.locator(".side").allInnerTexts(), ["kv.mode = primary", "kv.mode = leaderless"]);
  await assertLegible(page, "play-side-by-side");

  await page.getByLabel("kv.reads", { exact: true }).selectOption("local");
  assert.match(await told(page), /violated linearizable/);
  await page.getByRole("button", { name: "Undo" }).click();
  await page.waitForURL((it) => !it.hash.includes("kv.reads"));
  assert.doesNotMatch(await told(page), /violated/);
});

test("faults are made and moved by pointer and keyboard, and the download replays them", async (t) => {
  const page = await play(t, "async-replication-loss");
  const [breaker, faults] = [region(page, "Break something"), region(page, "Faults")];
  const bar = faults.getByRole("slider").first();
  await bar.press("ArrowRight");
  await page.keyboard.press("ArrowRight");
  await page.keyboard.press("Shift+ArrowLeft");
  assert.match(await told(page), /At 12\.0 s host-\d was cut off[^]*At 26\.0 s the partition/);

  const [box, track] = [await bar.boundingBox(), await faults.locator(".track").boundingBox()];
  await page.mouse.move(box.x + 10, box.y + 10);
  await page.mouse.down();
  await page.mouse.move(box.x + 10 - (7 / 30) * track.width, box.y + 10, { steps: 3 });
  await page.mouse.up();
  assert.match(await told(page), /At 5\.0 s host-\d was cut off/);
  await bar.press("Delete");
  assert.doesNotMatch(await told(page), /cut off/);

  await breaker.getByRole("slider").fill("3");
  const link = breaker.getByRole("button", { name: "Link between host-1 and host-2" });
  await link.press("Enter");
  assert.match(await told(page), /At 3\.0 s host-1 was cut off from host-2/);
  assert.equal(await link.getAttribute("data-state"), "cut");
  await page.keyboard.press("Enter");
  assert.doesNotMatch(await told(page), /cut off/);

  for (const [action, host, sentence] of [["crash it", "host-3", /broker-3 crashed/], ["pause it", "host-1", /broker-1 were paused/]]) {
    await breaker.getByRole("combobox").selectOption(action);
    await breaker.getByRole("button", { name: host, exact: true }).click();
    assert.match(await told(page), sentence);
  }

  assert.deepEqual([caplab("run", await download(page)).result.digest], await digests(page));
});

test("a fault that outlasts the load is listed up to its real end", async (t) => {
  const file = join(scratch, "late.toml");
  writeFileSync(file, `duration = "20s"\nworkload.kind = "znode"\nfault = [{ kind = "partition", at = "15s", for = "10s", targets = ["host-1"] }]`);
  const page = await play(t, file);
  assert.match(await region(page, "Faults").first().innerText(), /15 to 20 s/);
  assert.match(await told(page), /At 20\.0 s the partition/);
});

test("a chaos scenario's faults can be edited", async (t) => {
  const page = await play(t, "stale-read");
  await page.getByLabel("Scenario").selectOption("zookeeper-chaos");
  await settled(page);
  const removers = page.getByRole("button", { name: "Remove" });
  const { faults, digest, hosts } = caplab("run", "zookeeper-chaos").result;
  assert.deepEqual([await removers.count(), await digests(page)], [faults.length, [digest]]);
  const drawn = page.getByLabel("hosts", { exact: true });
  assert.notEqual(hosts, 3, "the seed should draw an unusual cluster");
  assert.equal(await drawn.inputValue(), String(hosts));
  await assertLegible(page, "play-chaos");
  await removers.first().click();
  await settled(page);
  assert.deepEqual([await removers.count(), await drawn.inputValue()], [faults.length - 1, String(hosts)]);
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("a bad setting is explained and loses nothing, and markup stays text", async (t) => {
  const file = join(scratch, "mine.toml");
  writeFileSync(file, `description = ${JSON.stringify(MARKUP)}\nduration = "5s"\n[workload]\nkind = "znode"\n`);
  const page = await play(t, file);
  await assertShownAsText(page, page.locator(".lead"));
  const [before, hosts] = [await digests(page), page.getByLabel("hosts", { exact: true })];
  for (const [typed, cause] of [[MARKUP, /whole number/], ["50", /9 hosts at most/]]) {
    await hosts.fill(typed);
    await hosts.press("Enter");
    await settled(page);
    assert.match(await page.getByRole("alert").innerText(), cause);
    if (typed === MARKUP) await assertShownAsText(page, page.getByRole("alert"));
    assert.deepEqual([await digests(page), await hosts.inputValue()], [before, typed]);
  }
  await hosts.fill("5");
  await hosts.press("Enter");
  assert.match(await told(page), /has 5 hosts/);
});
