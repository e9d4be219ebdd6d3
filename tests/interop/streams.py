"""Stream brokers on loopback, and Kafka's clients pointed at them."""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

from confluent_kafka.admin import AdminClient, NewTopic

from brokers import listens
from ensemble import Ensemble
from support import CAPLABD, LOOPBACK, PATIENCE, Process, free_ports, wait_for


class Broker(Process):
    """`caplabd stream`, from a file of its own."""

    def __init__(self, directory, number, coordinators, settings=""):
        home = directory / f"stream-{number}"
        home.mkdir(parents=True)
        self.coordinators = coordinators
        self.address = f"{LOOPBACK}:{free_ports(1)[0]}"
        self.config, self.data = home / "server.properties", home / "data"
        self.config.write_text(
            f"broker.id={number}\nlog.dirs={self.data}\nlisteners=PLAINTEXT://{self.address}\n"
            f"zookeeper.connect={coordinators}\n{settings}"
        )
        super().__init__([CAPLABD, "stream", "--config", self.config], home / "log")

    def stop(self):
        self.child.terminate()
        assert self.child.wait(PATIENCE) == 0

    def refusal(self):
        """The exit status and the last words of a start that fails."""
        self.start()
        return self.child.wait(PATIENCE), self.log.read_text().splitlines()[-1]

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.data.rglob("*")}


class Stream:
    """A running cluster, as its clients see it."""

    def __init__(self, addresses):
        self.addresses = addresses
        self.bootstrap = ",".join(addresses)
        self.settings = {"bootstrap.servers": self.bootstrap}

    def kcat(self, *arguments, lines=(), check=True):
        """What kcat prints, as lines."""
        done = subprocess.run(
            ["kcat", "-b", self.bootstrap, "-q", *map(str, arguments)],
            input="".join(f"{line}\n" for line in lines),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.splitlines()

    def read(self, topic, *arguments):
        """Every record that `topic` holds."""
        return self.kcat("-C", "-t", topic, "-e", "-X", "check.crcs=true", *arguments)

    def describe(self):
        return json.loads("".join(self.kcat("-L", "-J", "-m", 1, check=False)) or "{}")

    def partitions(self, topic):
        topics = self.describe().get("topics", [])
        return [part for it in topics if it["topic"] == topic for part in it["partitions"]]

    def create(self, topic, partitions=1, config=None):
        admin = AdminClient(self.settings)
        new = NewTopic(topic, partitions, len(self.addresses), config=config or {})
        admin.create_topics([new])[topic].result(PATIENCE)
        self.await_in_sync(topic)

    def leader(self, topic):
        """The address of the broker that leads partition 0."""
        return self.addresses[self.await_in_sync(topic)[0]["leader"] - 1]

    def offset_at(self, topic, time):
        """The offset in partition 0 of the first record from `time` on."""
        return int(self.kcat("-Q", "-t", f"{topic}:0:{time}")[0].split()[-1])

    def await_in_sync(self, topic, count=None):
        """The topic's partitions, once `count` brokers, or all, are in the in-sync set of each."""

        def whole():
            partitions = self.partitions(topic)
            sizes = {len(it["isrs"]) if it["leader"] >= 0 else 0 for it in partitions}
            return sizes == {count or len(self.addresses)} and partitions

        return wait_for(whole, f"the replicas of {topic} to be in sync")


@contextmanager
def running(directory, count, settings="", fixture=None, prepare=None):
    """A `Stream` and its brokers by id, on one coordinator that allows short sessions.

    They start from copies of the data directories in `fixture`, if there is one. `prepare` is
    given the brokers before they start.
    """
    with ExitStack() as stack:
        ticks = "tickTime=100\nmaxSessionTimeout=60000\n"
        ensemble = Ensemble(directory, size=1, settings=ticks)
        brokers = {n: Broker(directory, n, ensemble.hosts, settings) for n in range(1, count + 1)}
        if fixture:
            shutil.copytree(fixture / "coordinator", ensemble[0].data, dirs_exist_ok=True)
            for n, broker in brokers.items():
                shutil.copytree(fixture / f"broker-{n}", broker.data)
        if prepare:
            prepare(brokers)
        stack.enter_context(ensemble)
        for broker in brokers.values():
            stack.callback(broker.kill)
            broker.start()
        stream = Stream([broker.address for broker in brokers.values()])
        wait_for(lambda: all(map(listens, stream.addresses)), "the brokers to listen")
        wait_for(lambda: len(stream.describe().get("brokers", [])) == count, "the brokers to join")
        yield stream, brokers
