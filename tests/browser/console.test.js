// The broker's web console, on a real cluster.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { MARKUP, assertLegible, open } from "./support.js";

const folder = mkdtempSync(join(tmpdir(), "caplab-console-"));
// Browsers refuse port 10080, and the kernel hands out those from 32768.
const words = ["up", "--json", "--dir", folder, "--base-port", `${randomInt(11_000, 32_000)}`];
const up = spawn(join(process.env.BINARIES, "caplabd"), words, { stdio: ["ignore", "pipe", "inherit"] });
const ended = once(up, "exit");
after(async () => {
  up.kill();
  await ended;
  rmSync(folder, { recursive: true });
});
const [line] = await Promise.race([once(createInterface(up.stdout), "line"), ended]);
const brokers = JSON.parse(line).processes.filter((it) => it.role === "broker");
const home = (broker) => `http://${broker.listen.console}/`;
const statuses = () => Promise.all(brokers.map(async (it) => (await fetch(`${home(it)}api/status`)).json()));
const master = brokers[(await statuses()).findIndex((it) => it.role === "master")];

/** Sends STOMP frames, and waits until they are stored. */
async function stomp(frames) {
  const [host, port] = master.listen.stomp.split(":");
  const socket = connect(port, host);
  socket.write(["CONNECT\nclient-id:shop\n\n", ...frames, "DISCONNECT\nreceipt:bye\n\n", ""].join("\0"));
  assert.doesNotMatch((await socket.toArray()).join(""), /ERROR/);
}

function send(queue, bodies) {
  return stomp(bodies.map((body) => `SEND\ndestination:/queue/${queue}\npersistent:true\nnote:${MARKUP}\n\n${body}`));
}

async function allReplicasCount(queue, count) {
  const counts = async () => (await statuses()).map((it) => it.queues.find(({ name }) => name === `/queue/${queue}`)?.pending);
  for (let tries = 0; tries < 400 && (await counts()).some((it) => it !== count); tries++) await setTimeout(100);
  assert.deepEqual(await counts(), [count, count, count]);
}

test("it shows the master, its slaves, queues and topics", async (t) => {
  await send('a"b', ["x"]);
  await stomp([
    "SUBSCRIBE\nid:0\ndestination:/topic/prices.>\nactivemq.subscriptionName:prices\nack:client\n\n",
    "SEND\ndestination:/topic/prices.eur\npersistent:true\n\n1.07",
  ]);
  const page = await open(t, home(master));
  assert.equal(await page.locator("#role").innerText(), "master");
  assert.deepEqual(await page.locator("#replicas td:nth-child(2)").allInnerTexts(), ["following", "following"]);
  assert.deepEqual(await page.locator("#topics td").allInnerTexts(), ["prices.eur", "1", "1"]);
  assert.match(await page.locator("#subscriptions").innerText(), /shop:prices on \/topic\/prices.>\s+1\s/);
  await assertLegible(page, "console");
  const slave = await open(t, home(brokers.find((it) => it !== master)));
  assert.equal(await slave.locator("#role").innerText(), "slave");
  assert.equal(await slave.locator("#master").innerText(), await page.locator("#master").innerText());
  const metrics = await (await fetch(`${home(master)}metrics`)).text();
  assert.ok(metrics.includes('\ncaplab_broker_pending_messages{destination="/queue/a\\"b"} 1\n'), metrics);
});

test("names, headers and bodies are text", async (t) => {
  const name = "<b>é&#=</b>";
  await send(name, [MARKUP]);
  const page = await open(t, home(master));
  await page.getByRole("link", { name }).click();
  await page.locator("#messages a").click();
  assert.equal(await page.locator("#body").innerText(), MARKUP);
  assert.ok((await page.locator("#headers").innerText()).includes(MARKUP));
  assert.equal(await page.locator("img, b, script").count(), 0);
  await assertLegible(page, "console-message");
});

test("a delete and a purge reach every replica", async (t) => {
  await send("orders", Array.from({ length: 53 }, (_, number) => `order ${number}`));
  const page = await open(t, home(master));
  await page.getByRole("link", { name: "orders" }).click();
  await page.getByRole("button", { name: "Delete" }).first().click();
  await allReplicasCount("orders", 52);
  await page.getByRole("link", { name: "Later messages" }).click();
  await page.getByText("Purge…").click();
  assert.deepEqual(await page.locator("td.body").allInnerTexts(), ["order 51", "order 52"]);
  await assertLegible(page, "console-queue");
  await page.getByRole("button", { name: "Purge all messages" }).click();
  await page.getByText("No message is pending").waitFor();
  await allReplicasCount("orders", 0);
});

test("neither a link nor another site's form changes anything", async (t) => {
  await send("safe", ["x"]);
  assert.equal((await fetch(`${home(master)}purge?name=/queue/safe`)).status, 405);
  const form = `<!doctype html><form method=post action="${home(master)}purge"><button name=name value=/queue/safe>Go`;
  const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end(form));
  await once(site.listen(0, "127.0.0.1"), "listening");
  t.after(() => site.close().closeAllConnections());
  // Unlike the pages of `open`, this one may leave its server.
  const browser = (await open(t, home(master))).context().browser();
  const page = await browser.newPage();
  await page.goto(`http://127.0.0.1:${site.address().port}/`);
  await page.getByRole("button").click();
  await page.getByText("another origin").waitFor();
  await allReplicasCount("safe", 1);
});
