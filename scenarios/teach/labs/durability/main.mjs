// Appends each element to a file, and reads that file at every start.

import fs from "node:fs";

import { Node } from "./node.mjs";

const node = new Node();
const file = fs.openSync("elements", "a+");

// A record that was cut short lacks a bracket, so half of [12] is not taken for 1.
const records = fs.readFileSync(file, "latin1").matchAll(/\[(\d+)\]/g);
const elements = new Set(Array.from(records, (record) => Number(record[1])));

node.on("add", (request) => {
  const { element } = request.body;
  fs.appendFileSync(file, `[${element}]\n`);
  elements.add(element);
  node.reply(request, { type: "add_ok" });
});

node.on("read", (request) => node.reply(request, { type: "read_ok", value: [...elements] }));

node.run();
