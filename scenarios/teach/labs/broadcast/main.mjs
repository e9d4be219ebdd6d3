// Passes each message on to every other node, once.

import { Node } from "./node.mjs";

const node = new Node();
/** @type {Set<number>} */
const messages = new Set();

node.on("topology", (request) => node.reply(request, { type: "topology_ok" }));

node.on("broadcast", (request) => {
  const { message } = request.body;
  messages.add(message);
  for (const peer of node.peers) node.send(peer, { type: "gossip", messages: [message] });
  node.reply(request, { type: "broadcast_ok" });
});

node.on("gossip", (news) => {
  for (const message of news.body.messages) messages.add(message);
});

node.on("read", (request) => node.reply(request, { type: "read_ok", messages: [...messages] }));

node.run();
