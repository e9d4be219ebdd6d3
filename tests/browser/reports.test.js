import assert from "node:assert/strict";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { MARKUP, assertLegible, assertShownAsText, caplab, open, region, scratch } from "./support.js";

test("a run's report tells the story, and its pictures follow the chosen moment", async (t) => {
  const { report, result } = caplab("run", "async-replication-loss");
  const page = await open(t, report);
  const [story, cluster] = [region(page, "What happened"), region(page, "The cluster at this moment")];
  const [host] = result.faults[0].hit;
  const master = host.replace("host", "broker");
  assert.match(await story.innerText(), new RegExp(`${host} was cut off.*${master} acknowledged \\d+ more messages`));
  const { witness } = result.checks.find((it) => it.name === "no-loss");
  assert.equal(await region(page, "Witness: no-loss").locator(".interval").count(), witness.operations.length);
  assert.match(await region(page, "Timeline").textContent(), /minority side/);
  assert.match(await region(page, "Replay").innerText(), /caplab run async-replication-loss --seed 1/);
  await assertLegible(page, "run");

  const standing = () => cluster.getByRole("row").filter({ hasText: master }).innerText();
  assert.equal(await cluster.locator("[data-state=cut]").count(), 2);
  assert.match(await standing(), /leader/);
  await page.getByRole("slider").press("End");
  assert.equal(await cluster.locator("[data-state=cut]").count(), 0);
  assert.match(await standing(), /follower/);

  await story.getByRole("button", { name: "At 10.0 s" }).first().press("Enter");
  const [reading, messages] = [page.locator(".reading"), region(page, "Messages around this moment")];
  assert.equal(await reading.innerText(), "10.000 s");
  assert.match(await messages.textContent(), new RegExp(`partition of ${host}`));
  await messages.getByRole("button", { name: "Later" }).press("Enter");
  assert.ok(parseFloat(await reading.innerText()) > 10);
  await messages.getByRole("combobox").selectOption("any coordinator");
  for (const title of await messages.locator(".message title").allTextContents()) assert.match(title, /coordinator-\d/);

  await page.locator(".timeline").click({ position: { x: 1000, y: 60 } });
  assert.ok(parseFloat(await reading.innerText()) > 0.8 * result.simulated_s);
});

for (const [name, ...words] of [
  ["chaos", "activemq-chaos", "--seed", "3", "--set", "hosts=5"],
  ["leaderless", "cap-partition", "--set", "kv.mode=leaderless"],
  ["one-host", "zookeeper-failover", "--set", "hosts=1", "--set", "duration=1ms"],
  ["many-hosts", "sloppy-quorum", "--set", "hosts=24", "--set", "duration=12s"],
]) {
  test(`the report of an unusual run is legible: ${name}`, async (t) => {
    await assertLegible(await open(t, caplab("run", ...words).report), name);
  });
}

test("a pass that lost messages opens with the loss, and is not green", async (t) => {
  const colour = (page) => page.locator(".verdict .badge").evaluate((it) => getComputedStyle(it).backgroundColor);
  const { report, result } = caplab("run", "async-replication-loss");
  const page = await open(t, report);
  assert.match(await page.locator(".verdict").innerText(), new RegExp(`^${result.deliveries.lost} acknowledged messages were lost[^]*do not promise otherwise`));
  const clean = await open(t, caplab("run", "zookeeper-failover").report);
  assert.notEqual(await colour(page), await colour(clean));
});

test("the report of 100,000 operations is under 3 MB, and says what it left out", async (t) => {
  const { folder, report, result } = caplab("run", "activemq-failover", "--set", "duration=100s", "--set", "workload.rate=1000");
  assert.equal(result.ops.ok + result.ops.failed + result.ops.unknown, 100_000);
  const { size } = statSync(join(folder, "report.html"));
  t.diagnostic(`${size} bytes`);
  assert.ok(size < 3_000_000);
  const page = await open(t, report);
  assert.match(await region(page, "Left out").innerText(), /Of [\d,]+ messages, [\d,]+ are kept/);
  assert.match(await region(page, "Messages around this moment").textContent(), /partition of host/);
  await assertLegible(page, "large");
});

test("a sweep's report groups its failures by check", async (t) => {
  const { report, result } = caplab("sweep", "async-replication-loss", "--seeds", "0..4", "--set", "promises=no-loss");
  const page = await open(t, report);
  const failures = await region(page, "Failures, by check").innerText();
  assert.ok(failures.includes(`no-loss: ${result.failed.length} runs`) && failures.includes(result.failed[0].replay));
  const served = await page.locator("figure", { hasText: "Operations served" }).locator(".column title").allTextContents();
  assert.equal(served.reduce((sum, it) => sum + Number(it.split(": ")[1]), 0), 4);
  await assertLegible(page, "sweep");
});

test("a comparison labels every variant in both pictures", async (t) => {
  const { report, result } = caplab("compare", "cap-partition", "--seeds", "0..2", "--vary", "kv.mode=primary,leaderless", "--vary", "kv.reads=linearizable,leader,local");
  const page = await open(t, report);
  await assertLegible(page, "compare");
  for (const picture of ["Availability against anomalies", "Availability against latency"]) {
    const labels = (await region(page, picture).locator("text").allTextContents()).join("\n");
    result.variants.forEach(({ set }, number) => assert.ok(labels.includes(`#${number + 1} ${set["kv.mode"]}, ${set["kv.reads"]}`), labels));
  }
});

test("markup in a description is text", async (t) => {
  const page = await open(t, caplab("run", "zookeeper-failover", "--set", "duration=2s", "--set", `description=<!--<script>${MARKUP}`).report);
  await assertShownAsText(page, page.locator(".lead"));
  await assertShownAsText(page, region(page, "Replay"));
});

test("markup in a varied value is text", async (t) => {
  const page = await open(t, caplab("compare", "zookeeper-failover", "--seeds", "0..1", "--set", "duration=2s", "--vary", `description=a,${MARKUP}`).report);
  await assertShownAsText(page, region(page, "Variants"));
  await assertLegible(page, "compare-markup");
});

test("a checked history's witness is drawn, and markup in its keys and values is text", async (t) => {
  const operation = (process, f, value) => ["invoke", "ok"].map((type) => JSON.stringify({ process, type, f, key: MARKUP, value }));
  const [stale, sound] = [join(scratch, "<b>stale.jsonl"), join(scratch, "sound.jsonl")];
  writeFileSync(stale, [operation(0, "write", MARKUP), operation(1, "write", 2), operation(2, "read", MARKUP)].flat().join("\n"));
  writeFileSync(sound, operation(0, "write", 1).join("\n"));
  const page = await open(t, caplab("check", sound, stale, "--model", "cas-register").report);
  assert.match(await page.locator(".verdict").innerText(), /1 invalid and 1 valid/);
  const witness = region(page, `Witness: ${stale}`);
  await assertShownAsText(page, witness.locator(".intervals"));
  const edges = await witness.locator(".interval").evaluateAll((bars) => bars.flatMap((it) => [it.getBBox().x, it.getBBox().x + it.getBBox().width]));
  assert.ok(edges.length >= 4);
  assert.deepEqual(edges, edges.toSorted((a, b) => a - b), "operations that do not overlap are drawn apart");
  await assertLegible(page, "check");
});

test("a cycle of transactions is drawn, and markup in its keys is text", async (t) => {
  const transaction = (process, ...value) => ["invoke", "ok"].map((type) => JSON.stringify({ process, type, f: "txn", value }));
  const file = join(scratch, "cycle.jsonl");
  const [write, copy] = [transaction(0, ["append", MARKUP, 1]), transaction(1, ["r", MARKUP, [1]], ["append", "y", 2])];
  writeFileSync(file, [write[0], copy, transaction(2, ["r", MARKUP, []]), write[1]].flat().join("\n"));
  const page = await open(t, caplab("check", file, "--model", "list-append").report);
  const picture = page.getByRole("img", { name: "A cycle of 3 transactions" });
  assert.deepEqual(await picture.locator(".dependency").evaluateAll((all) => all.map((it) => it.classList[1])), ["wr", "realtime", "rw"]);
  assert.ok((await picture.textContent()).includes(`rw on key "${MARKUP}"`));
  await assertShownAsText(page, region(page, `Witness: ${file}`));
  await assertLegible(page, "check-cycle");
});

test("what programs wrote is shown as text, and can be narrowed to one of them", async (t) => {
  const file = join(scratch, "talker.toml");
  const reply = `{"body": {"type": "%s_ok", "in_reply_to": %d, "value": []}}`;
  writeFileSync(
    file,
    `hosts = 2
    duration = "1s"
    workload = { kind = "g-set", clients = 1, rate = 2, settling_time = "1s" }
    server.talker = { command = "echo host $CAPLAB_HOST says '${MARKUP}'; sleep 1000", ports = [] }
    client.command = '''while read -r line; do
      type=\${line#*'"type":"'}; printf '${reply}\\n' "\${type%%'"'*}" $((number += 1))
    done'''`,
  );
  const page = await open(t, caplab("run", file).report);
  const lines = page.getByRole("group", { name: "Lines of output" });
  await assertShownAsText(page, lines);
  await assertLegible(page, "output");
  await page.getByLabel("Written by").selectOption("talker-2");
  await page.getByLabel("Containing").fill("says");
  assert.deepEqual((await lines.innerText()).match(/host \d/g), ["host 2"]);
});
