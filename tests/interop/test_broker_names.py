"""What a destination's name says holds across a failover, and for names that format 1 stored."""

import shutil

from brokers import Broker, Cluster
from ensemble import Ensemble
from stomp_client import Client
from support import HERE

TOPIC = "/topic/VirtualTopic.T"
QUEUES = [f"/queue/Consumer.{group}.VirtualTopic.T" for group in "AB"]


def test_a_virtual_topic_fills_an_empty_queue_after_a_failover(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.await_replicas()
        first = cluster.master()
        for queue in QUEUES:
            with Client(first.listen["stomp"]) as client:
                client.subscribe(queue)
        first.kill()
        address = cluster.master().listen["stomp"]
        with Client(address) as client:
            for number, body in [(1, "a"), (1, "resent"), (2, "end")]:
                client.send(TOPIC, body, **{"caplab.producer": "p", "caplab.sequence": number})
        for queue in QUEUES:
            with Client(address) as client:
                client.subscribe(queue)
                assert [it.body for it in client.until("end")] == ["a"]


def test_what_format_1_stored_under_a_name_with_options_is_delivered(tmp_path):
    """The fixture has `a` and `c` in `/queue/q?consumer.exclusive=true`, `b` in `/queue/q`,
    `direct` in the first of QUEUES, and `news` for a durable subscriber of `/topic/t?…`."""
    with Ensemble(tmp_path, size=1) as ensemble:
        broker = Broker(tmp_path / "broker", ensemble.hosts)
        shutil.copytree(HERE / "fixtures/format-1/broker-names", tmp_path / "broker/data")
        with broker:
            broker.await_service()
            with Client(broker.stomp) as client:
                client.send(TOPIC, "routed")
            durable = {"activemq.subscriptionName": "s"}
            for destination, headers, bodies in [
                ("/queue/q?consumer.exclusive=true", {}, ["a", "b", "c"]),
                (QUEUES[0], {}, ["direct", "routed"]),
                ("/topic/t?consumer.prefetchSize=1", durable, ["news"]),
            ]:
                with Client(broker.stomp, headers={"client-id": "c"}) as client:
                    client.subscribe(destination, headers=headers)
                    assert client.bodies(len(bodies)) == bodies
