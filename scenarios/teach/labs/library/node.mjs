// Messages for a node. Your own code goes into main.mjs.
//
// A message is a line of JSON on standard input or output, so print only with `console.error`,
// whose lines the report shows. For timers, use `setTimeout` and `setInterval`.

import process from "node:process";
import { createInterface } from "node:readline";

const NOT_SUPPORTED = 10;

/** @typedef {Record<string, any>} Body */
/** @typedef {{ src: string, body: Body }} Message */

export class Node {
  // These three are empty until `init` has come, which is before any other message.
  id = "";
  /** @type {string[]} All nodes, in the same order everywhere. */
  ids = [];
  /** @type {string[]} All but this one. */
  peers = [];

  /** @type {Map<string, (message: Message) => void>} */
  #handlers = new Map();
  /** @type {Map<number, (answer: Body | null) => void>} */
  #calls = new Map();
  #lastCall = 0;

  /**
   * Gives `handler` each message of this type. One for `init` need not reply.
   * @param {string} type
   * @param {(message: Message) => void} handler
   */
  on(type, handler) {
    this.#handlers.set(type, handler);
  }

  /**
   * Sends a message once. Nothing tells whether it arrived.
   * @param {string} dest
   * @param {Body} body
   */
  send(dest, body) {
    process.stdout.write(`${JSON.stringify({ src: this.id, dest, body })}\n`);
  }

  /**
   * Answers a client's request, or another node's `call`.
   * @param {Message} request
   * @param {Body} body
   */
  reply(request, body) {
    this.send(request.src, { ...body, in_reply_to: request.body.msg_id });
  }

  /**
   * Sends a request once, and gives the body of its reply, or null after the timeout.
   * @param {string} dest
   * @param {Body} body
   * @param {number} timeoutMs
   * @returns {Promise<Body | null>}
   */
  call(dest, body, timeoutMs) {
    const number = ++this.#lastCall;
    this.send(dest, { ...body, msg_id: number });
    setTimeout(() => this.#endCall(number, null), timeoutMs);
    return new Promise((resolve) => this.#calls.set(number, resolve));
  }

  /** Handles messages until the input ends. */
  run() {
    createInterface({ input: process.stdin })
      .on("line", (line) => this.#receive(JSON.parse(line)))
      .on("close", () => process.exit());
  }

  /**
   * @param {number} number
   * @param {Body | null} answer
   */
  #endCall(number, answer) {
    this.#calls.get(number)?.(answer);
    this.#calls.delete(number);
  }

  /** @param {Message} message */
  #receive(message) {
    const { body } = message;
    const handler = this.#handlers.get(body.type);
    if ("in_reply_to" in body) {
      this.#endCall(body.in_reply_to, body);
    } else if (body.type === "init") {
      this.id = body.node_id;
      this.ids = body.node_ids;
      this.peers = this.ids.filter((it) => it !== this.id);
      handler?.(message);
      this.reply(message, { type: "init_ok" });
    } else if (handler) {
      handler(message);
    } else {
      const text = `no handler for ${body.type}`;
      console.error(text);
      if ("msg_id" in body) this.reply(message, { type: "error", code: NOT_SUPPORTED, text });
    }
  }
}
