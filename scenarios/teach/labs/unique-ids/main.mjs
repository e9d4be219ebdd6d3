// Makes ids from the node's name and a count.

import { Node } from "./node.mjs";

const node = new Node();
let count = 0;

node.on("generate", (request) => {
  count += 1;
  node.reply(request, { type: "generate_ok", id: `${node.id}-${count}` });
});

node.run();
