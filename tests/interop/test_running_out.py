"""Servers outlast a crowd of idle clients, clients that vanish, and names that are slow."""

import os
import resource
import select
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from confluent_kafka import Producer

from agents import Agent, connect, hand_over
from brokers import split
from ensemble import connected
from stomp_client import Client
from streams import Stream
from support import CAPLABD, HERE, PATIENCE, wait_for
from up import Up

LIMIT = 256
# More than a server can hold, and fewer than it and its backlog can.
CROWD = LIMIT + 50
LARGE = "x" * 900_000
KEEPALIVE_TIMER = "02"
ESTABLISHED = "01"


def limited(command, limits=f"{LIMIT}:{LIMIT}"):
    return ["prlimit", f"--nofile={limits}", *command]


def descriptors(pid):
    """What each open descriptor of a process is."""
    found = []
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(os.readlink(entry))
    return found


class Crowd(ExitStack):
    """Idle connections to one port of a server."""

    def __init__(self, server, address):
        super().__init__()
        self.server, self.address = server, address

    def press(self):
        """Returns once the server is full, or has turned one of them away."""
        if len(descriptors(self.server.pid)) >= LIMIT * 3 // 4:
            return
        self.close()
        closed = select.poll()
        for _ in range(CROWD):
            link = socket.create_connection(split(self.address), PATIENCE)
            closed.register(self.enter_context(link), select.POLLRDHUP)
        wait_for(lambda: closed.poll(0) or len(descriptors(self.server.pid)) == LIMIT, "a crowd")


@contextmanager
def broker_client(address):
    with Client(address) as client:
        yield lambda: client.send("/queue/crowded", LARGE)


@contextmanager
def coordinator_client(address):
    with connected(address) as client:
        client.ensure_path("/crowded")
        yield lambda: client.set("/crowded", LARGE.encode())


@contextmanager
def kv_client(address):
    def write():
        link.sendall(f"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${len(LARGE)}\r\n{LARGE}\r\n".encode())
        assert replies.readline() == "+OK\n"

    with connect(address) as link, link.makefile() as replies:
        yield write


@contextmanager
def stream_client(address):
    def write():
        errors = []
        producer.produce("crowded", LARGE, on_delivery=lambda error, _: errors.append(error))
        producer.flush(PATIENCE)
        assert errors == [None]

    stream = Stream([address])
    if not stream.partitions("crowded"):
        stream.create("crowded", config={"segment.bytes": str(2 << 20)})
    producer = Producer(stream.settings)
    yield write


@contextmanager
def agent_client(address):
    with connect(address) as link:
        yield lambda: hand_over(link, [LARGE[:1000]] * 10)


def outlasts_a_crowd(server, address, client):
    def segments():
        return set(server.log.with_name("data").rglob("*.segment"))

    with client(address) as write:
        write()
        with Crowd(server, address) as crowd:
            crowd.press()
            before = segments()
            while segments() <= before:
                crowd.press()
                write()
            write()
    wait_for(lambda: len(descriptors(server.pid)) < LIMIT // 2, "the crowd to leave")
    with client(address) as write:
        write()


@pytest.mark.parametrize(
    ("role", "options", "port", "client"),
    [
        ("broker", [], "stomp", broker_client),
        ("coordinator", [], "client", coordinator_client),
        ("kv", ["--kv-mode", "primary"], "client", kv_client),
        ("kv", ["--kv-mode", "leaderless"], "client", kv_client),
        ("stream", [], "client", stream_client),
    ],
    ids=["broker", "coordinator", "kv-primary", "kv-leaderless", "stream"],
)
def test_a_crowd_does_not_keep_a_server_from_its_next_segment(
    tmp_path, role, options, port, client
):
    launcher = tmp_path / "caplabd"
    launcher.write_text(f'#!/bin/sh\nexec {" ".join(limited([]))} "$CAPLABD" "$@"\n')
    launcher.chmod(0o755)
    with mock.patch("up.CAPLABD", launcher), Up(tmp_path / "up", role, 1, *options) as cluster:
        (server,) = cluster.with_role(role)
        outlasts_a_crowd(server, server.listen[port], client)


def test_a_crowd_does_not_keep_an_agent_from_its_next_segment(tmp_path):
    agent = Agent(tmp_path)
    address = agent.add_port("lines", "files:out", "acknowledge = true\nspool_bytes = 131072")
    agent.command = limited(agent.command)
    with agent:
        outlasts_a_crowd(agent, address, agent_client)


@pytest.fixture
def every_role(tmp_path):
    with Up(tmp_path, "broker,agent,analytics", 1) as cluster:
        assert len(cluster.members) == 6
        yield cluster.members.values()


def test_every_role_raises_its_soft_limit(every_role):
    def is_raised(member):
        is_caplabd = Path(f"/proc/{member.pid}/exe").samefile(CAPLABD)
        return is_caplabd and resource.prlimit(member.pid, resource.RLIMIT_NOFILE) == (1000, 1000)

    for member in every_role:
        # `caplabd up` would hand down its own raised limit.
        member.kill()
        member.command = limited(member.command, f"{LIMIT}:1000")
        member.start()
        wait_for(lambda it=member: is_raised(it), f"{member.name} to raise its limit")


def test_accepted_and_dialled_connections_have_keepalive(every_role):
    def has_keepalive(member):
        own = descriptors(member.pid)
        rows = map(str.split, Path(f"/proc/{member.pid}/net/tcp").read_text().splitlines())
        timers = {it[5][:2] for it in rows if it[3] == ESTABLISHED and f"socket:[{it[9]}]" in own}
        # Another timer shows for a moment while something is unacknowledged.
        return timers == {KEEPALIVE_TIMER}

    # The coordinator's connections are all accepted, and the agent's and the worker's all dialled.
    for member in every_role:
        wait_for(lambda it=member: has_keepalive(it), f"keepalive in {member.name}")


def test_two_slow_names_do_not_hold_up_the_disk(tmp_path):
    library, agent = tmp_path / "slow_names.so", Agent(tmp_path)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "slow_names.c"], check=True)
    agent.command = ["env", f"LD_PRELOAD={library}", *agent.command]
    ports = {}
    for name in ["one", "two"]:
        collectors = ",".join(f"{name}.invalid:{port}" for port in range(1, 5))
        ports[name] = agent.add_port(name, f"collector:{collectors}", 'timeout = "100ms"')
    address = agent.add_port("lines", "files:out", "acknowledge = true")
    with agent, connect(address) as link:
        assert str(library) in Path(f"/proc/{agent.pid}/maps").read_text()
        for name, port in ports.items():
            with connect(port) as slow:
                slow.sendall(b"1\n")
            agent.await_log(f"{name}.invalid:4: ")
        for number in range(100):
            hand_over(link, [number])
