import assert from "node:assert/strict";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { MARKUP, assertLegible, assertShownAsText, caplab, open, region, scratch } from "./support.js";

const loss = caplab("run", "async-replication-loss");

test("a run's report tells the story, and its pictures follow the chosen moment", async (t) => {
  const { report, result } = loss;
  const page = await open(t, report);
  assert.match(page.url(), /^file:/);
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
  await story.getByRole("listitem").filter({ hasText: "logged message" }).getByRole("button").click();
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

test("a report begins with what led to the violation, and opens at the takeover that hid the message", async (t) => {
  const page = await open(t, loss.report);
  const lines = await region(page, "What happened").locator("h3, li").allInnerTexts();
  const cause = lines.slice(0, lines.indexOf("The whole run"));
  assert.equal(cause[0], "What led to it");
  assert.match(cause.at(-1), /violated no-loss/);
  const [, time] = /^At ([\d.]+) s/.exec(cause.find((it) => it.includes("without message")));
  assert.ok(Math.abs(parseFloat(await page.getByRole("slider").inputValue()) - parseFloat(time)) < 0.05);
});

/** The times at the edges of the timeline. */
async function period(page) {
  return (await page.locator(".period").innerText()).split(" to ").map(parseFloat);
}

test("the timeline zooms by buttons, keys and the mouse, and a click still picks the time under it", async (t) => {
  const page = await open(t, loss.report);
  const [picture, reading] = [page.locator(".zoomable"), async () => parseFloat(await page.locator(".reading").innerText())];
  const press = (name) => page.getByRole("button", { name }).click();
  const length = async () => (await period(page)).reduce((start, end) => end - start);
  const [whole, moment] = [await period(page), await reading()];
  for (let times = 0; times < 4; times++) await press("Zoom in");
  const [start, end] = await period(page);
  assert.ok(start <= moment && moment <= end && end - start < whole[1] / 15, `${start} to ${end}`);
  await assertLegible(page, "zoomed");

  const tick = picture.locator("text.middle").nth(2);
  const [time, label] = [parseFloat(await tick.textContent()), await tick.boundingBox()];
  await picture.click({ position: { x: label.x + label.width / 2 - (await picture.boundingBox()).x, y: 60 } });
  assert.ok(Math.abs((await reading()) - time) < (end - start) / 200);

  await picture.press("ArrowRight");
  assert.ok((await period(page))[0] > start);
  await region(page, "What happened").getByRole("button", { name: "At 10.0 s" }).first().click();
  assert.ok((await period(page))[0] < 10, "it follows the moment");
  for (let times = 0; times < 9; times++) await picture.press("+");
  assert.ok(Math.abs((await length()) - 0.02) < 0.002);
  await assertLegible(page, "zoomed-most");
  await picture.press("0");
  assert.deepEqual(await period(page), whole);

  await picture.hover({ position: { x: 300, y: 10 } });
  const { x, y } = await picture.boundingBox();
  await page.mouse.down();
  await page.mouse.move(x + 500, y + 10);
  await page.mouse.up();
  const dragged = await length();
  assert.ok(dragged > whole[1] / 10 && dragged < whole[1] / 3, `${dragged}`);
  await page.keyboard.down("Control");
  await page.mouse.wheel(0, -120);
  await page.waitForFunction((most) => document.querySelector(".period").textContent.split(" to ").map(parseFloat).reduce((a, b) => b - a) < most, dragged * 0.6);
  await page.keyboard.up("Control");
  await press("Whole run");
  assert.deepEqual(await period(page), whole);
});

test("on a phone, two fingers zoom the timeline and leave the moment alone", async (t) => {
  const page = await open(t, loss.report, { device: "phone" });
  const picture = page.locator(".zoomable");
  await picture.evaluate((it) => it.scrollIntoView());
  const [[, end], moment] = [await period(page), await page.locator(".reading").innerText()];
  const session = await page.context().newCDPSession(page);
  const touch = (type, ...places) => session.send("Input.dispatchTouchEvent", { type, touchPoints: places.map((x, id) => ({ x, y: 100, id })) });
  await touch("touchStart", 190, 230);
  for (const spread of [20, 40, 60]) await touch("touchMove", 190 - spread, 230 + spread);
  await touch("touchEnd");
  const [from, to] = await period(page);
  assert.ok(to - from < end / 2, `${from} to ${to}`);
  assert.equal(await page.locator(".reading").innerText(), moment);
  await picture.tap({ position: { x: 300, y: 100 } });
  const picked = parseFloat(await page.locator(".reading").innerText());
  assert.ok((from + to) / 2 < picked && picked < to);
});

test("idle time is folded, which leaves more room for the fault", async (t) => {
  const page = await open(t, caplab("run", "zookeeper-failover", "--set", "duration=200s", "--set", "workload.rate=10").report);
  const width = async () => (await page.locator(".timeline rect.fault").boundingBox()).width;
  const [folded, folds] = [await width(), page.locator(".timeline .fold")];
  assert.equal(await folds.count(), 1);
  await assertLegible(page, "folded");
  await page.getByLabel("Fold idle time").uncheck();
  assert.equal(await folds.count(), 0);
  assert.ok((await width()) < folded / 3);
});

/** What each arrow that is shown says of itself. */
function arrows(page, which = "") {
  return page.locator(`.message${which} title`).allTextContents();
}

test("a lost message can be followed, and does not look delivered for having been prefetched", async (t) => {
  const page = await open(t, loss.report);
  const diagram = region(page, "Messages around this moment");
  const [lost, twice] = ["no-loss", "no-duplicates"].map((name) => loss.result.checks.find((it) => it.name === name).witness.operations[0].value);
  await diagram.getByRole("button", { name: `«${lost}»` }).click();
  // Some clients speak OpenWire, and others STOMP.
  const inStomp = { BytesMessage: "SEND", Response: "RECEIPT", MessageDispatch: "MESSAGE", MessageAck: "ACK" };
  const names = async () => (await arrows(page)).map((it) => it.split(":")[0]).map((it) => inStomp[it] ?? it);
  assert.deepEqual(await names(), ["SEND", "append", "append", "RECEIPT", "MESSAGE"]);
  assert.equal((await arrows(page, ".stopped")).length, 2, "no slave read it");
  assert.match((await arrows(page, ".stranded")).join(), new RegExp(`^\\w+: «${lost}» to prefetch from .* never handed to the application$`));
  assert.match(await diagram.getByRole("status").innerText(), /prefetch buffer of .* never handed to the application/);
  await assertLegible(page, "followed-lost");

  await diagram.getByLabel("Follow one").fill(` ${twice} `);
  for (const arrow of await arrows(page)) assert.ok(arrow.includes(`«${twice}»`), arrow);
  assert.deepEqual(new Set(await names()), new Set(["SEND", "append", "ack", "RECEIPT", "MESSAGE", "ACK"]));
  assert.equal((await arrows(page, ":not(.stranded)")).filter((it) => it.includes("to prefetch")).length, 2);
  await assertLegible(page, "followed-twice");

  await diagram.getByLabel("Follow one").fill("ballot");
  assert.match(await diagram.getByRole("status").innerText(), /^\d+ arrows mention ballot/);
  await diagram.getByLabel("Follow one").fill("(none[");
  assert.match(await diagram.getByRole("status").innerText(), /^No arrow/);
  await diagram.getByRole("button", { name: "All arrows" }).click();
  const name = diagram.locator(".name").first();
  const text = await name.textContent();
  await name.click();
  assert.equal(`«${await diagram.getByLabel("Follow one").inputValue()}»`, text);
  for (const arrow of await arrows(page)) assert.ok(arrow.includes(text), arrow);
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
  const { report, result } = loss;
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

test("a report that leaves messages out keeps those of its witnesses", async (t) => {
  const { report, result } = caplab("run", "async-replication-loss", "--set", "workload.rate=400");
  const page = await open(t, report);
  assert.match(await region(page, "Left out").innerText(), /messages, [\d,]+ are kept[^]*summaries of messages/);
  const [send, , again] = result.checks.find((it) => it.name === "no-duplicates").witness.operations;
  await page.getByRole("button", { name: `«${send.value}»` }).click();
  const all = await arrows(page);
  assert.match(all[0], /^(SEND|BytesMessage):/);
  assert.match(all.at(-1), new RegExp(`^(ACK|MessageAck):.* to ${again.node},`));
  assert.ok(all.filter((it) => it.includes("to prefetch")).length >= 2);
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

/** Each number and text in `value`, under its path. */
function leaves(value, path = []) {
  const isLeaf = typeof value !== "object" || value === null;
  return isLeaf ? [[path.join("."), value]] : Object.entries(value).flatMap(([key, it]) => leaves(it, [...path, key]));
}

test("a comparison's page has every figure of its JSON", async (t) => {
  const comparison = caplab("compare", "async-replication-loss", "--seeds", "1..2", "--vary", "store.sync=local_mem,quorum_disk");
  const { format, scenario, variants, ...others } = comparison.result;
  assert.deepEqual(others, {}, `format ${format} has a figure that this test does not look for`);
  const page = await open(t, comparison.report);
  assert.ok((await page.locator("h1").innerText()).includes(scenario));
  assert.ok(variants.some((it) => it.failover_ms !== null) && variants.some((it) => it.anomalous_runs > 0));
  for (const [number, { set, ...figures }] of variants.entries()) {
    const rows = page.getByRole("row").filter({ has: page.getByText(`#${number + 1}`, { exact: true }) });
    for (const [key, value] of Object.entries(set)) assert.ok((await rows.first().innerText()).includes(`${key}=${value}`));
    const shown = Object.fromEntries(await rows.locator("[data-figure]").evaluateAll((all) => all.map((it) => [it.dataset.figure, it.innerText])));
    for (const [path, value] of leaves(figures)) {
      const complaint = `${path} is ${value}, and the page has ${shown[path]}`;
      if (typeof value === "number") {
        const [, digits, unit] = /^([\d,.]+) ?(.*)$/.exec(shown[path]) ?? assert.fail(complaint);
        const [size, step] = [{ "": 1, "%": 0.01, µs: 0.001, ms: 1, s: 1000 }[unit], 10 ** -(digits.split(".")[1]?.length ?? 0)];
        assert.ok(Math.abs(Number(digits.replaceAll(",", "")) - value / size) < step, complaint);
      } else {
        assert.equal(shown[path], value ?? "–", complaint);
      }
    }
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
