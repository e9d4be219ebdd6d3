// An experiment outlasts its page: in the address, in the browser's history, and in a file.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { digests, download, enter, field, listed, openFile, play, saved, serve, settled, visit } from "./playground-support.js";
import { MARKUP, assertShownAsText, caplab, region, scratch } from "./support.js";

const SMALL = `duration = "20s"\n[workload]\nkind = "register"\nrate = 5\n[[fault]]\nkind = "partition"\nat = "2s"\nfor = "12s"\ntargets = ["host-1"]\n`;

async function state(page) {
  const runs = await digests(page);
  return { runs, faults: await listed(page), seed: await field(page, "seed").inputValue(), titles: await page.locator(".side").allInnerTexts() };
}

test("the address holds the whole experiment, through reload, Back, Forward and another playground", async (t) => {
  const page = await play(t, saved("mine.toml", SMALL));
  const states = [await state(page)];
  for (const step of [
    () => enter(page, "seed", "7"),
    () => region(page, "Faults").getByRole("slider").press("ArrowRight"),
    () => page.getByLabel("Side by side").selectOption("kv.mode"),
  ]) {
    await step();
    states.push(await state(page));
  }
  assert.equal(new Set(states.map((it) => `${it.runs}`)).size, 4);
  await page.reload();
  assert.deepEqual(await state(page), states[3]);
  const { hash } = new URL(page.url());

  await field(page, "seed").focus();
  for (const expected of [states[2], states[1], states[0]]) {
    await page.goBack();
    assert.deepEqual(await state(page), expected);
  }
  assert.ok(await page.getByRole("button", { name: "Undo" }).isDisabled());
  await page.goForward();
  assert.deepEqual(await state(page), states[1]);

  // This one has never seen the file.
  const elsewhere = await serve(t, "stale-read", "--port", "0");
  const other = await visit(t, elsewhere + hash);
  assert.deepEqual(await state(other), states[3]);
  await other.goto(`${elsewhere}#scenario=stale-read&set=duration=5s`);
  assert.deepEqual(await digests(other), [caplab("run", "stale-read", "--set", "duration=5s").result.digest]);
  await other.getByRole("button", { name: "Undo" }).click();
  await other.waitForURL(elsewhere + hash);
  assert.deepEqual(await state(other), states[3]);
});

test("a damaged address is explained, and a bad setting in one can be mended", async (t) => {
  const address = await serve(t, saved("mine.toml", SMALL), "--port", "0");
  const page = await visit(t, `${address}#scenario=mine&set=hosts=50&set=seed=3`);
  assert.match(await page.getByRole("alert").innerText(), /9 hosts at most/);
  await enter(page, "hosts", "5");
  assert.deepEqual([await page.getByRole("alert").count(), await field(page, "seed").inputValue()], [0, "3"]);
  const before = await digests(page);
  for (const [hash, cause] of [["scenario=mine&faults=[{%22kind", /incomplete/], ["file=hosts", /names no scenario/], ["scenario=mine&set=hosts", /KEY=VALUE/]]) {
    await page.goto(`${address}#${hash}`);
    assert.deepEqual(await digests(page), before);
    assert.match(await page.getByRole("alert").innerText(), cause);
  }
  await page.goto(`${address}#${new URLSearchParams({ scenario: MARKUP, file: SMALL })}`);
  await settled(page);
  await assertShownAsText(page, page.getByLabel("Scenario"));
});

test("a download reopens as it was, and its promises still follow from its settings", async (t) => {
  const page = await play(t, "cap-partition");
  await enter(page, "seed", "2");
  const [before, file] = [await state(page), await download(page)];
  assert.doesNotMatch(readFileSync(file, "utf8"), /promises/);
  assert.deepEqual([caplab("run", file).result.digest], before.runs);

  await page.getByLabel("Scenario").selectOption("stale-read");
  await openFile(page, file);
  assert.deepEqual(await state(page), before);
  for (const [key, value] of [["kv.reads", "local"], ["kv.mode", "leaderless"]]) {
    await field(page, key).selectOption(value);
    await settled(page);
    assert.equal(await page.getByRole("alert").count(), 0);
    assert.match(await page.locator(".verdict").innerText(), /violated linearizable.*pass/is);
  }
});

test("a download of chaos leaves to the seed what the seed drew, and one of a lesson demands no anomaly", async (t) => {
  const page = await play(t, "zookeeper-chaos");
  const [before, file] = [await state(page), await download(page)];
  assert.doesNotMatch(readFileSync(file, "utf8"), /promises|\[\[fault|hosts|swarm|_delay/);
  await openFile(page, file);
  assert.deepEqual(await state(page), before);

  await page.getByLabel("Scenario").selectOption("stale-read");
  await settled(page);
  await field(page, "kv.reads").selectOption("linearizable");
  const { verdict, digest } = caplab("run", await download(page)).result;
  assert.deepEqual([verdict, [digest]], ["pass", await digests(page)]);
});

test("a file opens as Windows saves it, and one that cannot be opened loses nothing", async (t) => {
  const page = await play(t, saved("mine.toml", SMALL));
  const clean = await digests(page);
  await enter(page, "seed", "7");
  const [before, address] = [await state(page), page.url()];
  // The browser logs each refusal as an error.
  page.removeAllListeners("console");
  for (const [content, cause] of [
    [SMALL.replace("rate", "rte"), /bad:4.*`rate`/s],
    [SMALL.replace('"20s"', "“20s”"), /curly quotes/],
    [Buffer.from(`\ufeff${SMALL}`, "utf16le"), /save it as UTF-8/],
    ["#".repeat(200_000), /128 KiB at most/],
  ]) {
    await openFile(page, saved("bad.toml", content));
    assert.match(await page.getByRole("alert").innerText(), cause);
    assert.deepEqual([await state(page), page.url()], [before, address]);
  }
  await openFile(page, saved("windows.toml", `\ufeff${SMALL.replaceAll("\n", "\r\n")}`));
  assert.deepEqual([await digests(page), await page.getByRole("alert").count()], [clean, 0]);
});

test("neither an address nor an opened file can carry a command", async (t) => {
  const address = await serve(t, saved("mine.toml", SMALL), "--port", "0");
  const page = await visit(t, address);
  page.removeAllListeners("console");
  const [before, mark] = [await digests(page), join(scratch, "ran")];
  const file = `[workload]\nkind = "lin-kv"\n[node]\ncommand = "touch ${mark}"\n`;
  for (const attempt of [
    () => openFile(page, saved("node.toml", file)),
    () => page.goto(`${address}#${new URLSearchParams({ scenario: "node", file })}`),
    () => page.goto(`${address}#${new URLSearchParams({ scenario: "mine", set: `server.kv.command=touch ${mark}` })}`),
  ]) {
    await attempt();
    assert.deepEqual(await digests(page), before);
    assert.match(await page.getByRole("alert").innerText(), /runs no command.*\.command`.*caplab play FILE/);
  }
  assert.ok(!existsSync(mark));
  await page.getByRole("button", { name: "Start over" }).click();
  assert.deepEqual([await digests(page), await page.getByRole("alert").count()], [before, 0]);
});
