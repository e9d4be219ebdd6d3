"""Messages and timers for a node. Your own code goes into main.py.

A message is a line of JSON on standard input or output, so print only with `log`.
One handler or timer runs at a time: none needs a lock, and none should sleep.
"""

import heapq
import itertools
import json
import os
import select
import sys
import time
from collections.abc import Callable

NOT_SUPPORTED = 10


class Message:
    def __init__(self, src: str, body: dict) -> None:
        self.src = src
        self.body = body


Handler = Callable[[Message], None]


def log(*values: object) -> None:
    """Writes a line to this node's log, which the report shows."""
    print(*values, file=sys.stderr, flush=True)


class Node:
    def __init__(self) -> None:
        # These three are empty until `init` has come, which is before any other message.
        self.id = ""
        self.ids: list[str] = []  # All nodes, in the same order everywhere.
        self.peers: list[str] = []  # All but this one.
        self._handlers: dict[str, Handler] = {}
        self._calls: dict[int, Callable[[dict | None], None]] = {}
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count(1)

    def on(self, kind: str, handler: Handler) -> None:
        """Gives `handler` each message of this type. One for `init` need not reply."""
        self._handlers[kind] = handler

    def send(self, dest: str, body: dict) -> None:
        """Sends a message once. Nothing tells whether it arrived."""
        sys.stdout.write(json.dumps({"src": self.id, "dest": dest, "body": body}) + "\n")
        sys.stdout.flush()

    def reply(self, request: Message, body: dict) -> None:
        """Answers a client's request, or another node's `call`."""
        self.send(request.src, {**body, "in_reply_to": request.body["msg_id"]})

    def call(
        self, dest: str, body: dict, timeout_ms: float, then: Callable[[dict | None], None]
    ) -> None:
        """Sends a request once. `then` gets the body of its reply, or None after the timeout."""
        number = next(self._numbers)
        self._calls[number] = then
        self.send(dest, {**body, "msg_id": number})
        self.after(timeout_ms, lambda: self._end_call(number, None))

    def after(self, ms: float, action: Callable[[], None]) -> None:
        """Runs `action` once, so many milliseconds from now."""
        heapq.heappush(self._timers, (time.monotonic() + ms / 1000, next(self._numbers), action))

    def every(self, ms: float, action: Callable[[], None]) -> None:
        """Runs `action` again and again, so many milliseconds apart."""

        def tick() -> None:
            action()
            self.every(ms, action)

        self.after(ms, tick)

    def run(self) -> None:
        """Handles messages and timers until the input ends."""
        unfinished = b""
        while True:
            wait = max(0, self._timers[0][0] - time.monotonic()) if self._timers else None
            if select.select([sys.stdin], [], [], wait)[0]:
                # sys.stdin would keep lines in a buffer, where select does not see them.
                received = os.read(sys.stdin.fileno(), 65536)
                if not received:
                    return
                *lines, unfinished = (unfinished + received).split(b"\n")
                for fields in map(json.loads, lines):
                    self._receive(Message(fields["src"], fields["body"]))
            if self._timers and self._timers[0][0] <= time.monotonic():
                heapq.heappop(self._timers)[2]()

    def _end_call(self, number: int, answer: dict | None) -> None:
        if then := self._calls.pop(number, None):
            then(answer)

    def _receive(self, message: Message) -> None:
        body = message.body
        handler = self._handlers.get(body["type"])
        if "in_reply_to" in body:
            self._end_call(body["in_reply_to"], body)
        elif body["type"] == "init":
            self.id, self.ids = body["node_id"], body["node_ids"]
            self.peers = [it for it in self.ids if it != self.id]
            if handler:
                handler(message)
            self.reply(message, {"type": "init_ok"})
        elif handler:
            handler(message)
        else:
            text = f"no handler for {body['type']}"
            log(text)
            if "msg_id" in body:
                self.reply(message, {"type": "error", "code": NOT_SUPPORTED, "text": text})
