"""Carries out g-set requests on the Redis that this host's Sentinel names as the master."""

import json
import os
import socket
import sys

SENTINEL = (os.environ["CAPLAB_ADDRESS"], 26379)
# Seconds for each wait. A request has five at most, which is less than the workload's timeout.
TIMEOUT = 0.5

# Maelstrom's error codes. Only UNKNOWN leaves open whether the request took effect.
UNAVAILABLE, UNKNOWN = 11, 13


class Redis:
    """One connection to a Redis or a Sentinel."""

    def __init__(self, address: tuple[str, int]) -> None:
        self.address = address
        self.socket = socket.socket()
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(address)
        self.reader = self.socket.makefile("rb")

    def call(self, *words: str) -> list[str]:
        """Runs a command whose words are ASCII. Gives the parts of its answer, flattened."""
        parts = "".join(f"${len(word)}\r\n{word}\r\n" for word in words)
        self.socket.sendall(f"*{len(words)}\r\n{parts}".encode())
        return self.answer()

    def answer(self) -> list[str]:
        line = self.line()
        kind, rest = line[0], line[1:]
        if kind == "-":
            raise OSError(rest)
        if kind == "*":
            return [part for _ in range(int(rest)) for part in self.answer()]
        # No string that this client asks for is null, or has a line break.
        return [self.line() if kind == "$" else rest]

    def line(self) -> str:
        line = self.reader.readline()
        if not line.endswith(b"\r\n"):
            raise OSError("the server closed the connection")
        return line[:-2].decode()


class Client:
    """Keeps its connections until one fails, or the master changes."""

    def __init__(self) -> None:
        self.sentinel: Redis | None = None
        self.master: Redis | None = None

    def find_master(self) -> Redis:
        self.sentinel = self.sentinel or Redis(SENTINEL)
        host, port = self.sentinel.call("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")
        if not self.master or self.master.address != (host, int(port)):
            self.master = Redis((host, int(port)))
            # Once is enough, since Sentinel drops the clients of a master that it demotes.
            if self.master.call("ROLE")[0] != "master":
                raise OSError(f"{host} is not the master")
        return self.master

    def carry_out(self, request: dict) -> dict:
        if request["type"] == "init":
            return {"type": "init_ok"}
        code = UNAVAILABLE
        try:
            master = self.find_master()
            if request["type"] == "read":
                elements = ",".join(master.call("SMEMBERS", "set"))
                return {"type": "read_ok", "value": json.loads(f"[{elements}]")}
            code = UNKNOWN
            master.call("SADD", "set", json.dumps(request["element"]))
            return {"type": "add_ok"}
        except OSError as cause:
            self.sentinel = self.master = None
            return {"type": "error", "code": code, "text": str(cause)}


def main() -> None:
    client = Client()
    for line in sys.stdin:
        message = json.loads(line)
        body = client.carry_out(message["body"]) | {"in_reply_to": message["body"]["msg_id"]}
        print(
            json.dumps({"src": message["dest"], "dest": message["src"], "body": body}), flush=True
        )


main()
