"""Carries out lin-kv requests on this host's etcd, through its JSON gateway.

With --serializable, the member answers reads from its own copy.
"""

import json
import os
import socket
import sys
from binascii import a2b_base64, b2a_base64

ADDRESS = os.environ["CAPLAB_ADDRESS"]
SERIALIZABLE = "--serializable" in sys.argv
# Seconds to connect, and again to answer. Together they are less than the workload's timeout.
TIMEOUT = 1

# Maelstrom's error codes. Only UNKNOWN leaves open whether the request took effect.
UNAVAILABLE, UNKNOWN, NO_KEY, MISMATCH = 11, 13, 20, 22


class Gateway:
    """One kept-alive HTTP connection. Importing http.client would double the time to start."""

    def __init__(self) -> None:
        self.socket = socket.socket()
        self.socket.settimeout(TIMEOUT)
        self.socket.connect((ADDRESS, 2379))
        self.reader = self.socket.makefile("rb")

    def post(self, method: str, request: dict) -> dict:
        text = json.dumps(request)
        head = f"POST /v3/kv/{method} HTTP/1.1\r\nHost: {ADDRESS}\r\nContent-Length: {len(text)}"
        self.socket.sendall(f"{head}\r\n\r\n{text}".encode())
        status = self.reader.readline()
        if not status.startswith(b"HTTP/1.1 200"):
            raise OSError(status.decode().strip() or "etcd closed the connection")
        length = 0
        while line := self.reader.readline().strip():
            if line.startswith(b"Content-Length:"):
                length = int(line.split()[1])
        # An answer that is cut short is no JSON, and raises ValueError.
        answer: dict = json.loads(self.reader.read(length))
        return answer


def encode(value: object) -> str:
    return b2a_base64(json.dumps(value).encode(), newline=False).decode()


def error(code: int, text: str) -> dict:
    return {"type": "error", "code": code, "text": text}


def carry_out(etcd: Gateway, request: dict) -> dict:
    key = encode(request["key"])
    if request["type"] == "read":
        found = etcd.post("range", {"key": key, "serializable": SERIALIZABLE}).get("kvs")
        if not found:
            return error(NO_KEY, "no such key")
        return {"type": "read_ok", "value": json.loads(a2b_base64(found[0]["value"]))}
    if request["type"] == "write":
        etcd.post("put", {"key": key, "value": encode(request["value"])})
        return {"type": "write_ok"}
    swap = {
        "compare": [{"key": key, "target": "VALUE", "value": encode(request["from"])}],
        "success": [{"request_put": {"key": key, "value": encode(request["to"])}}],
        "failure": [{"request_range": {"key": key}}],
    }
    answer = etcd.post("txn", swap)
    if answer.get("succeeded"):
        return {"type": "cas_ok"}
    if answer["responses"][0]["response_range"].get("kvs"):
        return error(MISMATCH, "the key has another value")
    return error(NO_KEY, "no such key")


def main() -> None:
    etcd = None
    for line in sys.stdin:
        message = json.loads(line)
        request = message["body"]
        try:
            if request["type"] == "init":
                reply = {"type": "init_ok"}
            else:
                etcd = etcd or Gateway()
                reply = carry_out(etcd, request)
        except (OSError, ValueError) as cause:
            # A write that was sent may yet take effect, even after an error from etcd.
            in_doubt = etcd is not None and request["type"] != "read"
            reply = error(UNKNOWN if in_doubt else UNAVAILABLE, str(cause))
            etcd = None
        body = reply | {"in_reply_to": request["msg_id"]}
        print(
            json.dumps({"src": message["dest"], "dest": message["src"], "body": body}), flush=True
        )


main()
