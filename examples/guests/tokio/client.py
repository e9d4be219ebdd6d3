"""Carries out lin-kv requests on this host's tiny-kv. Keys and values are numbers."""

import json
import os
import socket
import sys

# Maelstrom's error codes. Only UNKNOWN leaves open whether the request took effect.
UNAVAILABLE, UNKNOWN, NO_KEY, MISMATCH = 11, 13, 20, 22

COMMANDS = {"read": "read {key}", "write": "write {key} {value}", "cas": "cas {key} {from} {to}"}


def connect() -> socket.socket:
    server = socket.socket()
    # A second to connect and one to answer are less than the workload's timeout.
    server.settimeout(1)
    server.connect((os.environ["CAPLAB_ADDRESS"], 7000))
    return server


def carry_out(server: socket.socket, request: dict) -> dict:
    command = COMMANDS[request["type"]].format_map(request)
    server.sendall(f"{command}\n".encode())
    answer = server.makefile().readline()
    if answer == "ok\n":
        return {"type": request["type"] + "_ok"}
    if answer == "missing\n":
        return {"type": "error", "code": NO_KEY}
    if answer == "mismatch\n":
        return {"type": "error", "code": MISMATCH}
    if answer.startswith("ok ") and answer.endswith("\n"):
        return {"type": "read_ok", "value": int(answer[3:])}
    raise OSError(f"the server answered {answer!r}")


def main() -> None:
    server = None
    for line in sys.stdin:
        message = json.loads(line)
        request = message["body"]
        try:
            if request["type"] == "init":
                reply: dict = {"type": "init_ok"}
            else:
                server = server or connect()
                reply = carry_out(server, request)
        except OSError as cause:
            # With no connection, nothing was sent. With one, there is no telling.
            reply = {
                "type": "error",
                "code": UNKNOWN if server else UNAVAILABLE,
                "text": str(cause),
            }
            server = None
        body = reply | {"in_reply_to": request["msg_id"]}
        print(
            json.dumps({"src": message["dest"], "dest": message["src"], "body": body}), flush=True
        )


main()
