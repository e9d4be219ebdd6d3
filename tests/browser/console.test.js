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
const slave = brokers.find((it) => it !== master);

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
  const metrics = await (await fetch(`${home(master)}metrics`)).text();
  assert.ok(metrics.includes('\ncaplab_broker_pending_messages{destination="/queue/a\\"b"} 1\n'), metrics);
});

test("a slave names the master by its console, and links to it", async (t) => {
  await send("linked", ["x"]);
  const page = await open(t, home(slave), { others: [home(master)], statuses: [421] });
  assert.equal(await page.locator("#role").innerText(), "slave");
  assert.equal(await page.locator("#master").innerText(), master.listen.console);
  await assertLegible(page, "console-slave");
  await page.locator("#master a").click();
  assert.equal(await page.locator("#role").innerText(), "master");
  await page.goto(`${home(slave)}messages?name=/queue/linked`);
  await assertLegible(page, "console-not-master");
  await page.getByRole("link", { name: "Open linked on the master" }).click();
  assert.deepEqual(await page.locator("td.body").allInnerTexts(), ["x"]);
  for (const status of await statuses()) assert.equal(`${status.master_console}/`, home(master));
});

test("an unknown queue is not shown as an empty one", async (t) => {
  const query = new URLSearchParams({ name: `/queue/${MARKUP}` });
  const page = await open(t, `${home(master)}messages?${query}`, { statuses: [404] });
  assert.equal(await page.locator("main p").first().textContent(), `there is no queue or subscription "/queue/${MARKUP}".`);
  assert.equal(await page.locator("img, script").count(), 0);
  await assertLegible(page, "console-unknown");
  const response = await fetch(`${home(master)}api/messages?${query}`, { headers: { accept: "text/html" } });
  assert.deepEqual([response.status, response.headers.get("content-type")], [404, "text/plain; charset=utf-8"]);
});

test("a delete stays on its page", async (t) => {
  await send("pages", Array.from({ length: 53 }, (_, number) => `item ${number}`));
  const page = await open(t, `${home(master)}messages?name=/queue/pages`);
  const [bodies, click] = [() => page.locator("td.body").allInnerTexts(), async (it) => (await it.first().click(), page.waitForLoadState())];
  const remove = () => click(page.getByRole("button", { name: "Delete" }));
  await click(page.getByRole("link", { name: "Later messages" }));
  await remove();
  assert.deepEqual(await bodies(), ["item 51", "item 52"]);
  await click(page.locator("#messages a"));
  await remove();
  assert.deepEqual(await bodies(), ["item 52"]);
  await remove();
  await page.getByText("No later message is pending").waitFor();
  await click(page.getByRole("link", { name: "First messages" }));
  assert.equal((await bodies()).length, 50);
});

test("every error page has a way back", async (t) => {
  await send("errors", ["gone", "kept"]);
  const page = await open(t, home(master), { statuses: [400, 404, 405, 409] });
  for (const path of ["nowhere", "messages", "purge", "message?name=/queue/errors&from=999999"]) {
    await page.goto(home(master) + path);
    await page.getByRole("link", { name: "Back to the overview" }).click({ timeout: 5000 });
    assert.equal(await page.locator("#role").innerText(), "master");
  }
  await page.getByRole("link", { name: "errors" }).click();
  const { epoch, messages } = await (await fetch(`${home(master)}api/messages?name=/queue/errors`)).json();
  await fetch(`${home(master)}delete`, { method: "POST", body: new URLSearchParams({ name: "/queue/errors", epoch, order: messages[0].order }) });
  await page.getByRole("button", { name: "Delete" }).first().click();
  await page.getByRole("heading", { name: "Conflict" }).waitFor();
  await assertLegible(page, "console-error");
  await page.getByRole("link", { name: "Back to errors" }).click();
  await page.locator("#messages").waitFor();
  assert.deepEqual(await page.locator("td.body").allInnerTexts(), ["kept"]);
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
