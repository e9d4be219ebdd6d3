// What the playground shows: the cluster, its regions, and two runs side by side.

import assert from "node:assert/strict";
import { test } from "node:test";

import { assertInView, digests, download, enter, field, listed, play, saved, settled } from "./playground-support.js";
import { WIDTHS, assertLegible, caplab, open, region } from "./support.js";

const REGIONS = `hosts = 5
duration = "10s"
workload = { kind = "znode", rate = 5 }
[network]
regions = { east = [1, 4], west = [2, 5], europe = [3] }
latency = { "west-east" = "35ms", "east-europe" = "45ms" }
`;

function labels(place) {
  return place.locator("text").allTextContents();
}

test("the picture shows a process that is down on a host that is up", async (t) => {
  const page = await play(t, "flume-collector-crash");
  const picture = region(page, "Break something");
  const tagged = async (time) => {
    await picture.getByRole("slider").fill(time);
    return (await labels(picture)).filter((it) => it === "collector down").length;
  };
  assert.deepEqual([await tagged("2"), await tagged("7"), await tagged("12")], [0, 1, 3]);
  assert.match(await picture.innerText(), /Down: collector-1, collector-2, collector-3\./);
  await assertLegible(page, "play-collectors-down");
});

test("side by side, the titles stay in view and the charts line up", async (t) => {
  const page = await play(t, "cap-partition");
  await page.getByLabel("Side by side").selectOption("kv.mode");
  await settled(page);
  // Where each label of the time axis and each chart is within its column.
  const layout = () => page.locator("article").evaluateAll((all) => all.map((article) => {
    const texts = (pattern) => [...article.querySelectorAll(".timeline text")].filter((it) => pattern.test(it.textContent)).map((it) => it.getBoundingClientRect());
    const { left } = article.getBoundingClientRect();
    const [fault, tiles] = ["rect.fault", ".tiles"].map((it) => article.querySelector(it).getBoundingClientRect());
    const scales = [...article.querySelectorAll(".timeline text.end.quiet")].map((it) => `${it.textContent} at ${Math.round(it.getBoundingClientRect().top)}`);
    return { scales, fault: [fault.left - left, fault.width].map(Math.round), charts: texts(/^Clients/).map((it) => Math.round(it.top)), tiles: tiles.top };
  }));
  const [one, other] = await layout();
  assert.equal(one.charts.length, 2);
  assert.ok(one.scales.length >= 8);
  assert.deepEqual(one, other);
  await page.getByRole("button", { name: "Zoom in" }).last().click();
  const [zoomed, otherZoomed] = await layout();
  assert.deepEqual(zoomed, otherZoomed);
  assert.notDeepEqual(zoomed.fault, one.fault);

  await region(page, "Checks").first().evaluate((it) => it.scrollIntoView());
  for (const title of await page.locator(".side").all()) await assertInView(title);
  await page.setViewportSize({ width: WIDTHS.phone, height: 800 });
  for (const article of await page.locator("article").all()) {
    await region(article, "The cluster at this moment").evaluate((it) => it.scrollIntoView());
    await assertInView(article.locator(".side"));
  }
});

test("a run is never compared with itself", async (t) => {
  const page = await play(t, saved("mine.toml", `duration = "5s"\nworkload = { kind = "register", rate = 5 }`));
  const titles = async () => {
    await settled(page);
    return page.locator(".side").allInnerTexts();
  };
  for (const [key, values] of [["hosts", [3, 5]], ["seed", [1, 2]], ["duration", ["5s", "10s"]]]) {
    await page.getByLabel("Side by side").selectOption(key);
    assert.deepEqual(await titles(), values.map((it) => `${key} = ${it}`));
  }
  await enter(page, "Value on the other side", "5000ms");
  assert.equal((await digests(page)).length, 1);
  assert.ok(await page.getByText("a value that differs from 5s").isVisible());
  await enter(page, "Value on the other side", "long");
  assert.equal(await field(page, "Value on the other side").getAttribute("aria-invalid"), "true");

  await page.getByLabel("Side by side").selectOption("kv.mode");
  await settled(page);
  assert.deepEqual(await field(page, "Value on the other side").locator("option").allInnerTexts(), ["leaderless"]);
  await field(page, "kv.mode").selectOption("leaderless");
  assert.deepEqual(await titles(), ["kv.mode = leaderless", "kv.mode = primary"]);
});

test("the tiles tell the stale reads from all reads", async (t) => {
  const page = await play(t, "stale-read");
  const { reads, stale } = caplab("run", "stale-read").result.staleness;
  const tile = (name) => page.locator(".tiles div", { has: page.getByText(name, { exact: true }) }).locator("dd").innerText();
  assert.ok(0 < stale && stale < reads);
  assert.deepEqual([await tile("Reads served"), await tile("Stale reads")], [reads, stale].map((it) => it.toLocaleString("en-US")));
  assert.doesNotMatch(await page.locator(".tiles").innerText(), /Staleness/);
});

test("regions are drawn with their latencies, which can be changed, and a region can be cut off", async (t) => {
  const file = saved("regions.toml", REGIONS);
  const page = await play(t, file);
  const picture = region(page, "Break something");
  const latencies = async () => (await labels(picture.locator("[data-latency]"))).sort();
  assert.deepEqual(await labels(picture.locator("[data-region]")), ["east", "west", "europe"]);
  assert.deepEqual(await latencies(), ["35 ms", "45 ms"]);

  await enter(page, "network.latency.west-east", "20ms");
  await enter(page, "network.latency.west-europe", "70ms");
  assert.deepEqual(await latencies(), ["20 ms", "45 ms", "70 ms"]);
  const changes = ["--set", "network.latency.west-east=20ms", "--set", "network.latency.west-europe=70ms"];
  assert.deepEqual(await digests(page), [caplab("run", file, ...changes).result.digest]);

  await picture.getByRole("slider").fill("3");
  await picture.getByRole("button", { name: "Region west" }).click();
  assert.deepEqual(await listed(page), ["partition of region:west 3 to 10 s"]);
  assert.deepEqual(await picture.locator("[data-state=cut]").evaluateAll((all) => all.map((it) => it.dataset.link)), ["1-2", "1-5", "2-3", "2-4", "3-5", "4-5"]);
  await assertLegible(page, "play-regions");

  const report = await open(t, caplab("run", await download(page)).report);
  const shown = region(report, "The cluster at this moment");
  assert.deepEqual(await labels(shown.locator("[data-region]")), ["east", "west", "europe"]);
  assert.match(await shown.innerText(), /west has host-2, host-5.*west to east 20 ms/);
  await assertLegible(report, "report-regions");
});

test("the picture stays legible with many regions, long names and hosts in no region", async (t) => {
  const names = ["a-region-with-a-very-long-name", "b", "c", "d", "e", "f"];
  const pairs = names.flatMap((one, at) => names.slice(at + 1).map((other) => `"${one}-${other}" = "${10 + at}ms"`));
  const page = await play(t, saved("crowded.toml", `hosts = 9\nduration = "3s"\nworkload = { kind = "register", rate = 2 }
    fault = [{ kind = "crash", at = "1s", targets = ["coordinator:all"] }]
    network.regions = { ${names.map((it, at) => `${it} = [${at + 1}${at === 1 ? ", 8" : ""}]`).join(", ")} }\nnetwork.latency = { ${pairs.join(", ")} }`));
  await region(page, "Break something").getByRole("slider").fill("2");
  assert.equal(await region(page, "Break something").getByRole("button", { name: "Region" }).count(), names.length);
  await assertLegible(page, "play-crowded");
});
