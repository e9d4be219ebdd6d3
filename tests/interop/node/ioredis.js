// ioredis against one key-value server. Arguments: its port on loopback, and its mode.
import assert from "node:assert/strict";
import Redis from "ioredis";

const [port, mode] = process.argv.slice(2);
const connect = (options) => new Redis({ host: "127.0.0.1", port: Number(port), ...options });

const client = connect({ connectionName: "tour" });
assert.equal(await client.client("GETNAME"), "tour");
assert.equal(await client.set("io", 10), "OK");
assert.equal(await client.get("io:none"), null);

// It reports the refusal of its SELECT as an event, and goes on.
const elsewhere = connect({ db: 1 }).on("error", () => {});
await assert.rejects(elsewhere.set("io", "meant for database 1"), /SELECT was refused/);
await assert.rejects(elsewhere.get("io"), /SELECT was refused/);
await elsewhere.select(0);
assert.equal(await elsewhere.get("io"), "10");

await assert.rejects(client.multi().set("io", 1).lpush("list", "x").exec(), /EXECABORT/);
const block = () => client.multi().set("io", 20).decrby("io", 5).exec();
if (mode === "primary") {
  await client.watch("io");
  await elsewhere.set("io", 10);
  assert.equal(await block(), null);
  assert.equal(await client.get("io"), "10");
  assert.deepEqual(await block(), [
    [null, "OK"],
    [null, 15],
  ]);
} else {
  await assert.rejects(block(), /EXECABORT/);
  assert.equal(await client.get("io"), "10");
}

await Promise.all([client.quit(), elsewhere.quit()]);
console.log("passed");
