"""Leaderless key-value nodes that a test starts one by one, on directories of its choice."""

import shutil
import subprocess

from support import CAPLABD, LOOPBACK, PATIENCE, Process, free_ports, wait_for


class Node(Process):
    def __init__(self, folder, number, members, settings=""):
        folder.mkdir(parents=True)
        self.config, self.data = folder / "kv.toml", folder / "data"
        super().__init__([CAPLABD, "kv", "--config", self.config], folder / "log")
        self.port = free_ports(1)[0]
        self.config.write_text(
            f'mode = "leaderless"\ndirectory = "data"\nlisten = "{LOOPBACK}:{self.port}"\n'
            f'id = {number}\nmembers = {members}\nanti_entropy = "100ms"\n{settings}\n'
        )

    def ask(self, *words):
        command = ["redis-cli", "--raw", "-h", LOOPBACK, "-p", str(self.port), *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        return done.stdout.strip() if done.returncode == 0 else "no connection"

    def wait_until(self, reply, *words):
        wait_for(lambda: self.ask(*words) == reply, f"{reply!r} in reply to {words}")

    def wait_for_info(self, *lines):
        wait_for(lambda: set(lines) <= set(self.ask("info").split()), f"{lines} in INFO")

    def wait_for_disk(self, key):
        def is_written():
            return any(key.encode() in it.read_bytes() for it in self.data.glob("*.segment"))

        wait_for(is_written, f"{key} to be written")

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log.read_text(), f"{text!r} in the log")

    @property
    def cluster(self):
        """The identity in its directory, if there is one."""
        return next((it.name.removeprefix("cluster-") for it in self.data.glob("cluster-*")), None)

    def files(self):
        return {path.name: path.read_bytes() for path in self.data.iterdir()}

    def replace_data(self, source=None):
        """Stops the node, and gives it a copy of `source` or an empty directory."""
        self.kill()
        shutil.rmtree(self.data, ignore_errors=True)
        if source:
            shutil.copytree(source, self.data)

    def last_words(self):
        """Waits for a refusal, and gives its message."""
        assert self.child.wait(PATIENCE) == 2, self.log.read_text()
        return self.log.read_text().splitlines()[-1]


class Nodes(list):
    """The nodes of one cluster. As a context manager it ends them."""

    def __init__(self, folder, size, settings="", members=None):
        self.members = members or [f"{LOOPBACK}:{port}" for port in free_ports(size)]
        for number in range(1, size + 1):
            self.append(Node(folder / str(number), number, self.members, settings))

    def start(self):
        for node in self:
            node.start()
        for node in self:
            node.wait_for_info("role:peer", f"healthy_peers:{len(self) - 1}")
            wait_for(lambda node=node: node.cluster, "an identity")
        assert len({node.cluster for node in self}) == 1

    def put(self, key, value):
        """Returns once every node has the value."""
        self[0].wait_until("OK", "set", key, value)
        for node in self:
            node.wait_until(value, "peek", key)
            node.wait_for_disk(key)

    def kill(self):
        for node in self:
            node.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
