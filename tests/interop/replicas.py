"""Brokers whose files a test changes, and what to ask of them."""

import os
import re
import socket
import sys
from pathlib import Path

from brokers import Broker, serves
from stomp_client import Client
from support import LOOPBACK, PATIENCE, wait_for

ORDERS = [f"order {number}" for number in range(10)]


class Replica(Broker):
    """One of three brokers at `path`, or at a path that is named after its parent folder."""

    def __init__(self, home, coordinators, path=None, replicas=3):
        super().__init__(home, coordinators, replicas)
        self.config, self.data = home / "activemq.xml", home / "data"
        if path:
            self.edit(f'zkPath="/{home.parent.name}"', f'zkPath="{path}"')

    def edit(self, old, new):
        text = self.config.read_text()
        assert old in text
        self.config.write_text(text.replace(old, new))

    def start(self):
        self.log.unlink(missing_ok=True)
        super().start()

    def stop(self):
        self.child.terminate()
        assert self.child.wait(PATIENCE) == 0

    def cluster(self):
        (mark,) = self.data.glob("cluster-*")
        return mark.name.removeprefix("cluster-")

    def has_joined(self):
        roles = self.log.read_text().rpartition("role: now ")[2]
        return roles.startswith(("follower", "leader"))


def standalone(home):
    """A broker with no coordinator."""
    broker = Replica(home, f"{LOOPBACK}:1")
    adapter = re.search("<replicatedLevelDB.*/>", broker.config.read_text())[0]
    broker.edit(adapter, f'<kahaDB directory="{broker.data}"/>')
    return broker


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def refusal(server, data):
    """Starts a server that must stop with status 2 and change nothing, and gives its last words."""
    before = contents(data)
    server.start()
    assert server.child.wait(PATIENCE) == 2, server.log.read_text()
    assert contents(data) == before
    return server.log.read_text().splitlines()[-1]


def interfaces(server, port):
    """The IPv4 addresses at which the kernel listens on `port`."""
    rows = map(str.split, Path(f"/proc/{server.pid}/net/tcp").read_text().splitlines())
    hosts = [row[1][:8] for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "0A"]
    return {socket.inet_ntoa(int(host, 16).to_bytes(4, sys.byteorder)) for host in hosts}


def master(brokers):
    return wait_for(lambda: [it for it in brokers if serves(it.stomp)], "a master")[0]


def waiting(address):
    """The orders that a broker has, which stay there."""
    with Client(address) as client:
        client.subscribe("/queue/orders", ack="client")
        last = os.urandom(8).hex()
        client.send("/queue/orders", last)
        return [it.body for it in client.until(last) if it.body.startswith("order")]
