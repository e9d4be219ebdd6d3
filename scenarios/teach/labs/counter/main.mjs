// The first node keeps the counter, and the others pass their requests on to it.

import { Node } from "./node.mjs";

const TIMED_OUT = { type: "error", code: 0, text: "the keeper did not answer" };

const node = new Node();
let total = 0;

/** @param {import("./node.mjs").Message} request */
async function serve(request) {
  const [keeper] = node.ids;
  if (node.id !== keeper) {
    const answer = await node.call(keeper, request.body, 500);
    node.reply(request, answer ?? TIMED_OUT);
  } else if (request.body.type === "add") {
    total += request.body.delta;
    node.reply(request, { type: "add_ok" });
  } else {
    node.reply(request, { type: "read_ok", value: total });
  }
}

node.on("add", serve);
node.on("read", serve);
node.run();
