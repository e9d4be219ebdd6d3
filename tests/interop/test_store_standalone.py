"""ActiveMQ's stock files start one broker, and what such a broker refuses to start on."""

import re
from pathlib import Path

import pytest

from brokers import Broker, serves
from replicas import ORDERS, contents, refusal, waiting
from stomp_client import Client
from support import CAPLABD, LOOPBACK, PATIENCE, Process, free_ports, wait_for

DEBIAN = Path("/etc/activemq/instances-available/main/activemq.xml")
OTHER_PROTOCOLS = ["amqp", "mqtt", "ws"]


class Stock(Process):
    """A broker on Debian's file, moved to free ports, with the connectors of Apache's own."""

    def __init__(self, home, change=lambda text: text):
        schemes = ["tcp", "stomp", *OTHER_PROTOCOLS]
        addresses = [f"{LOOPBACK}:{port}" for port in free_ports(len(schemes))]
        options = "maximumConnections=1000&amp;wireFormat.maxFrameSize=104857600"
        connectors = "".join(
            f'<transportConnector name="{scheme}" uri="{scheme}://{address}?{options}"/>'
            for scheme, address in zip(schemes, addresses, strict=True)
        )
        text, count = re.subn("<transportConnector .*/>", connectors, DEBIAN.read_text())
        assert count == 1
        (home / "activemq.xml").write_text(change(text))
        self.stomp, self.data = addresses[1], home / "data"
        super().__init__([CAPLABD, "broker", "--config", home / "activemq.xml"], home / "log")

    def fill(self):
        """Leaves the orders in its directory, and kills it."""
        with self:
            wait_for(lambda: serves(self.stomp), "the broker to listen")
            with Client(self.stomp) as client:
                client.send("/queue/orders", *ORDERS)


def without_store(text):
    return re.sub("(?s)<persistenceAdapter>.*</persistenceAdapter>", "", text)


@pytest.mark.parametrize(
    ("change", "folder"), [(str, "kahadb"), (without_store, "localhost/KahaDB")]
)
def test_a_stock_file_starts_one_broker_that_keeps_its_messages(tmp_path, change, folder):
    broker = Stock(tmp_path, change)
    broker.fill()
    assert (broker.data / folder / "vote").exists()
    with broker:
        wait_for(lambda: serves(broker.stomp), "the broker to listen")
        assert waiting(broker.stomp) == ORDERS
    log = broker.log.read_text()
    assert all(f"{scheme}:// is not implemented" in log for scheme in OTHER_PROTOCOLS)


def test_a_directory_that_activemq_wrote_is_refused_untouched(tmp_path):
    with Broker(tmp_path / "apache") as apache:
        apache.await_service()
    ours = Process([CAPLABD, "broker", "--config", tmp_path / "apache/activemq.xml"], apache.log)
    try:
        assert "KahaDB data" in refusal(ours, tmp_path / "apache/data")
    finally:
        ours.kill()


def test_a_key_value_server_refuses_a_broker_s_directory_untouched(tmp_path):
    broker = Stock(tmp_path)
    broker.fill()
    (listen,) = free_ports(1)
    (tmp_path / "kv.toml").write_text(
        f'directory = "data/kahadb"\nlisten = "{LOOPBACK}:{listen}"\n'
        "[store]\ncoordinators = []\nreplicas = 1\n"
    )
    kv = Process([CAPLABD, "kv", "--config", tmp_path / "kv.toml"], tmp_path / "kv.log")
    try:
        assert "the data of a broker server" in refusal(kv, broker.data)
    finally:
        kv.kill()


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_single_broker_names_a_segment_that_was_cut(tmp_path, share):
    broker = Stock(tmp_path)
    broker.fill()
    journal = broker.data / "kahadb" / "journal-a"
    segment = max(journal.glob("*.segment"))
    data = segment.read_bytes().rstrip(b"\0")
    segment.write_bytes(data[: int(len(data) * share)])
    before = contents(journal)
    for _ in range(2):
        with broker:
            assert broker.child.wait(PATIENCE) == 1
        assert f"{segment} is damaged" in broker.log.read_text().splitlines()[-1]
        assert contents(journal) == before
