"""An ensemble on loopback: of `caplabd coordinator`, or of Apache's server from the same files."""

import shutil
import socket
from contextlib import contextmanager

from kazoo.client import KazooClient

from support import CAPLABD, HERE, LOOPBACK, PATIENCE, Process, free_ports, wait_for

ZOOKEEPER_JAR = "/usr/share/java/zookeeper.jar"
FIXTURES = HERE / "fixtures" / "format-1" / "coordinator"
# Short runs start much sooner without the optimising compiler.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", ZOOKEEPER_JAR]
COMMANDS = {
    "caplabd": [CAPLABD, "coordinator", "--config"],
    "apache": [
        *JAVA,
        "-Dznode.container.checkIntervalMs=200",
        "org.apache.zookeeper.server.quorum.QuorumPeerMain",
    ],
}


class Server(Process):
    def __init__(self, home, kind, ports):
        self.config, self.data = home / "zoo.cfg", home / "data"
        self.data.mkdir(parents=True)
        self.client_port, self.quorum_port, self.election_port = ports
        self.address = f"{LOOPBACK}:{self.client_port}"
        super().__init__([*COMMANDS[kind], self.config], home / "log")

    def word(self, word):
        """The answer to a four-letter word; empty if there is none."""
        try:
            with socket.create_connection((LOOPBACK, self.client_port), timeout=5) as link:
                link.sendall(word.encode())
                return link.makefile().read()
        except OSError:
            return ""

    def mode(self):
        return self.word("srvr").partition("Mode: ")[2].split("\n")[0]

    def await_service(self):
        wait_for(lambda: not self.running or self.mode(), f"{self.address} to serve")
        assert self.running, self.log.read_text()

    def files(self):
        return {path.name: path.read_bytes() for path in self.data.iterdir()}

    def cluster(self):
        """The identity that its directory is marked with, if any."""
        marks = [path.name.removeprefix("cluster-") for path in self.data.glob("cluster-*")]
        assert len(marks) <= 1
        return marks[0] if marks else None

    def replace_data(self, source=None):
        """Stops it, and leaves it its `myid` and a copy of the rest of `source`."""
        self.kill()
        myid = (self.data / "myid").read_text()
        shutil.rmtree(self.data)
        if source:
            shutil.copytree(source, self.data)
        self.data.mkdir(exist_ok=True)
        (self.data / "myid").write_text(myid)

    def refusal(self):
        """Runs it to its end, and gives its exit status and its last words."""
        self.start()
        try:
            return self.child.wait(PATIENCE), self.log.read_text().splitlines()[-1]
        finally:
            self.kill()


class Ensemble(list):
    """Its servers. As a context manager it runs them."""

    def __init__(self, directory, kind="caplabd", size=3, settings=""):
        super().__init__(
            Server(directory / f"{kind}-{n}", kind, free_ports(3)) for n in range(1, size + 1)
        )
        self.hosts = ",".join(server.address for server in self)
        members = "".join(
            f"server.{n}={LOOPBACK}:{server.quorum_port}:{server.election_port}\n"
            for n, server in enumerate(self, 1)
            if size > 1
        )
        for n, server in enumerate(self, 1):
            (server.data / "myid").write_text(f"{n}\n")
            server.config.write_text(
                f"tickTime=2000\ninitLimit=10\nsyncLimit=5\ndataDir={server.data}\n"
                f"clientPort={server.client_port}\nclientPortAddress={LOOPBACK}\n"
                "admin.enableServer=false\n4lw.commands.whitelist=*\n"
                f"znode.container.checkIntervalMs=200\n{members}{settings}"
            )

    def start(self, *some):
        for server in some or self:
            server.start()
        for server in some or self:
            server.await_service()

    def kill(self):
        for server in self:
            server.kill()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def leader(self):
        return wait_for(lambda: [it for it in self if it.mode() == "leader"], "a leader")[0]


@contextmanager
def connected(hosts):
    """A kazoo client with a session."""
    client = KazooClient(hosts, timeout=30)
    client.start(PATIENCE)
    try:
        yield client
    finally:
        client.stop()
        client.close()
