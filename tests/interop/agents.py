"""Agents on loopback: one under `caplabd up`, or one from a file of its own."""

import json
import socket
import subprocess

from brokers import listens, split
from support import CAPLABD, LOOPBACK, PATIENCE, Process, free_ports, wait_for
from up import Up


def stored(folder):
    """The lines in the rolling files of `folder`."""
    return [line for file in sorted(folder.glob("*.log")) for line in file.read_text().splitlines()]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def connect(address):
    """A connection to a source, once that listens."""
    wait_for(lambda: listens(address), f"the source at {address}")
    return socket.create_connection(split(address), PATIENCE)


def hand_over(link, lines):
    """Sends lines to a source with `acknowledge`, and waits for their answers."""
    link.sendall("".join(f"{line}\n" for line in lines).encode())
    with link.makefile() as answers:
        assert answers.read(3 * len(lines)) == "OK\n" * len(lines)


class Agent(Process):
    """`caplabd agent` with `home` as its working directory, and these `settings` in its file."""

    def __init__(self, home, settings="", name="web"):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.data, self.config = home, home / "data", home / "agent.toml"
        self.config.write_text(f'name = "{name}"\ndirectory = "data"\n{settings}\n')
        command = ["env", "-C", home, CAPLABD, "agent", "--config", self.config]
        super().__init__(command, home / "log")

    def add_port(self, node, sink, settings=""):
        """Gives it a flow of its own from a new port, and returns the address."""
        address = f"{LOOPBACK}:{free_ports(1)[0]}"
        ends = f'source = "tcp:{address}"\nsink = "{sink}"'
        append(self.config, f"[flows.{node}]\n{ends}\n{settings}\n")
        return address

    def await_log(self, text):
        wait_for(lambda: text in self.log.read_text(), f"{text!r} in the log")


class Cluster(Up):
    """One host under `caplabd up`, whose flows may use the folder `files`."""

    def __init__(self, directory, roles):
        super().__init__(directory, roles, 1, "--allow-command", "echo 'a b'")
        self.files = self.directory / "files"
        (self.coordinator,) = self.addresses("coordinator")

    def flow(self, *words, status=0):
        command = [CAPLABD, "flow", "--coordinators", self.coordinator, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr if status else done.stdout

    def create(self, node, source, sink, *words, agent="agent-1", status=0):
        ends = ["--source", source, "--sink", sink]
        return self.flow("create", agent, node, *ends, *words, status=status)

    def row(self, node):
        return next((row for row in json.loads(self.flow("--json")) if row["node"] == node), None)

    def stored(self, folder):
        return stored(self.files / folder)
