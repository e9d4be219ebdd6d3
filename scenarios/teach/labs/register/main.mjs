// The first node is the primary, and the others keep copies.
//
// They pass their requests on to it. If it does not answer, they use their copy.

import { Node } from "./node.mjs";

const KEY_DOES_NOT_EXIST = 20;
const PRECONDITION_FAILED = 22;

const node = new Node();
/** @type {Map<number, number>} */
const values = new Map();

/**
 * Carries out a request on this node's values, and gives the answer.
 * @param {import("./node.mjs").Body} body
 */
function apply({ type, key, value, from, to }) {
  if (type !== "write" && !values.has(key)) return { type: "error", code: KEY_DOES_NOT_EXIST };
  if (type === "read") return { type: "read_ok", value: values.get(key) };
  if (type === "cas" && values.get(key) !== from) return { type: "error", code: PRECONDITION_FAILED };
  values.set(key, type === "cas" ? to : value);
  for (const peer of node.peers) node.send(peer, { type: "copy", key, value: values.get(key) });
  return { type: `${type}_ok` };
}

/** @param {import("./node.mjs").Message} request */
async function serve(request) {
  const [primary] = node.ids;
  if (node.id === primary) {
    node.reply(request, apply(request.body));
  } else {
    const answer = await node.call(primary, request.body, 500);
    node.reply(request, answer ?? apply(request.body));
  }
}

node.on("read", serve);
node.on("write", serve);
node.on("cas", serve);
node.on("copy", (news) => values.set(news.body.key, news.body.value));
node.run();
