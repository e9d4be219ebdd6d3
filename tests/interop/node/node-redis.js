// node-redis against one key-value server. Arguments: its port on loopback, and its mode.
import assert from "node:assert/strict";
import { createClient, WatchError } from "redis";

const [port, mode] = process.argv.slice(2);
const connect = (options) => createClient({ url: `redis://127.0.0.1:${port}`, ...options }).connect();

const other = await connect();
for (const options of [{}, { RESP: 2 }]) {
  const client = await connect({ name: "tour", ...options });
  assert.equal(await client.clientGetName(), "tour");
  const { resp } = await client.clientInfo();
  assert.equal(resp, options.RESP ?? 3);
  assert.deepEqual({ ...(await client.configGet("data*")) }, { databases: "1" });
  assert.equal(await client.set("node", "10"), "OK");
  assert.equal(await client.get("node:none"), null);

  const block = () => client.multi().set("node", "20").decrBy("node", 5).exec();
  if (mode === "primary") {
    await client.watch("node");
    await other.set("node", "10");
    await assert.rejects(block(), WatchError);
    assert.deepEqual(await client.mGet(["node", "node:none"]), ["10", null]);
    assert.deepEqual(await block(), ["OK", 15]);

    // A transaction with no conditions and one step: add 7 to the member m of the tally t.
    await client.del("t");
    await client.sendCommand(["TRANSACT", Buffer.from("\0\x01\x02\x01t\x01\x01m\x07\x09")]);
    assert.deepEqual(await client.zRangeWithScores("t", 0, -1), [{ value: "m", score: 7 }]);
    assert.equal(await client.zScore("t", "m"), 7);
  } else {
    await assert.rejects(block(), /needs mode = "primary"/);
    assert.equal(await client.get("node"), "10");
  }
  await client.close();
}

await other.close();
console.log("passed");
