"""stomp.py and ActiveMQ's JMS client must get the same from our broker as from Debian's."""

import json
import subprocess
import time
import uuid

import pytest

from brokers import PASSWORD, USER, USERS, Broker, java
from ensemble import Ensemble
from stomp_client import VERSIONS, Client, Closed
from support import HERE, PATIENCE

DEAD_LETTERS = "/queue/ActiveMQ.DLQ"


@pytest.fixture(scope="module", params=["activemq", "caplabd"])
def broker(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    with Ensemble(directory, size=1) as ensemble:
        coordinators = ensemble.hosts if request.param == "caplabd" else None
        with Broker(directory / "broker", coordinators, plugins=USERS) as broker:
            broker.make = request.param
            broker.await_service()
            yield broker


@pytest.fixture
def client(broker):
    with Client(broker.stomp) as client:
        yield client


@pytest.fixture
def queue():
    return f"/queue/{uuid.uuid4()}"


def left_in(broker, queue):
    """Takes what a queue holds. A redelivery ends in `*`."""
    with Client(broker.stomp) as client:
        client.send(queue, "end")
        client.subscribe(queue)
        return [it.body + "*" * ("redelivered" in it.headers) for it in client.until("end")]


def test_a_message_keeps_its_headers(client, queue):
    sent = {"correlation-id": "c", "type": "t", "priority": "7", "reply-to": "/queue/r"}
    sent["own"] = " a:b\\c\né "
    client.send(queue, "héllo", **sent)
    client.subscribe(queue)
    message = client.receive()
    assert message.body == "héllo"
    assert int(message.headers.pop("timestamp")) > 0 and message.headers.pop("message-id")
    usual = {"destination": queue, "subscription": "0", "persistent": "true", "expires": "0"}
    assert message.headers == sent | usual


def test_a_binary_body_keeps_every_byte(broker, queue):
    body = bytes(range(256)) * 4000
    with Client(broker.stomp, auto_decode=False) as client:
        client.send(queue, body, **{"content-length": len(body)})
        client.subscribe(queue)
        assert client.receive().body == body


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("mode", "left"), [("client", ["c*"]), ("client-individual", ["a*", "c*"])]
)
def test_what_is_not_acknowledged_comes_again(broker, queue, version, mode, left):
    with Client(broker.stomp, version) as client:
        client.send(queue, "a", "b", "c")
        client.subscribe(queue, mode)
        client.settle("ACK", [client.receive() for _ in range(3)][1])
    assert left_in(broker, queue) == left


def test_prefetch_leaves_the_rest_to_others(broker, client, queue):
    client.send(queue, "a", "b", "c")
    client.subscribe(queue, "client", {"activemq.prefetchSize": "2"})
    assert client.bodies(2) == ["a", "b"]
    assert left_in(broker, queue) == ["c"]


def test_rejected_and_expired_messages_become_dead_letters(broker, client, queue):
    left_in(broker, DEAD_LETTERS)
    client.send(queue, "bad")
    client.send(queue, "late", expires=int(time.time() * 1000) + 300)
    time.sleep(0.4)
    client.subscribe(queue, "client")
    client.settle("NACK", client.receive())
    with Client(broker.stomp) as undertaker:
        undertaker.subscribe(DEAD_LETTERS)
        dead = [undertaker.receive() for _ in range(2)]
    assert {(it.body, it.headers["original-destination"]) for it in dead} == {
        ("bad", queue),
        ("late", queue),
    }


@pytest.mark.parametrize(("ending", "left"), [("COMMIT", ["a", "b"]), ("ABORT", [])])
def test_a_transaction_is_hidden_until_it_commits(broker, client, queue, ending, left):
    client.do("BEGIN", {"transaction": "t"})
    client.send(queue, "a", "b", transaction="t")
    assert left_in(broker, queue) == []
    client.do(ending, {"transaction": "t"})
    assert left_in(broker, queue) == left


def test_wildcards_match_whole_words(client):
    client.subscribe("/topic/price.*.eur")
    for name in ["price.a.usd", "price.a.eur", "price.a.b.eur", "price.end.eur"]:
        client.send(f"/topic/{name}", name)
    assert [it.body for it in client.until("price.end.eur")] == ["price.a.eur"]


def test_a_durable_subscription_collects_until_it_is_removed(broker, client):
    named, durable = {"client-id": "me"}, {"activemq.subscriptionName": "news"}
    with Client(broker.stomp, headers=named) as subscriber:
        subscriber.subscribe("/topic/news", headers=durable)
        with Client(broker.stomp, headers=named) as twin:
            assert twin.greeting.cmd == "ERROR"
    client.send("/topic/news", "kept")
    with Client(broker.stomp, headers=named) as subscriber:
        subscriber.subscribe("/topic/news", headers=durable)
        assert subscriber.bodies(1) == ["kept"]
        subscriber.do("UNSUBSCRIBE", {"id": "0"})
        subscriber.do("UNSUBSCRIBE", {"id": "0", **durable})
        client.send("/topic/news", "missed")
        subscriber.subscribe("/topic/news", headers=durable)
        client.send("/topic/news", "new")
        assert subscriber.bodies(1) == ["new"]


@pytest.mark.parametrize("last_word", ["T", ">"])
def test_a_virtual_topic_fills_the_queues_of_absent_consumers(broker, client, last_word):
    name = f"VirtualTopic.{uuid.uuid4()}"
    topic = f"/topic/{name}.T"
    queues = [f"/queue/Consumer.{group}.{name}.{last_word}" for group in "AB"]
    for queue in queues:
        with Client(broker.stomp) as consumer:
            consumer.subscribe(queue)
    client.subscribe(topic)
    client.send(topic, "a")
    for ending in ["ABORT", "COMMIT"]:
        client.do("BEGIN", {"transaction": ending})
        client.send(topic, ending, transaction=ending)
        client.do(ending, {"transaction": ending})
    assert client.bodies(2) == ["a", "COMMIT"]
    for queue in queues:
        with Client(broker.stomp) as consumer:
            consumer.subscribe(queue)
            first, second = consumer.receive(), consumer.receive()
        assert (first.body, second.body) == ("a", "COMMIT")
        assert (first.headers["destination"], first.headers["original-destination"]) == (
            queue,
            topic,
        )


def test_options_are_no_part_of_a_name(broker, client, queue):
    client.send(f"{queue}?consumer.prefetchSize=5", "a")
    assert left_in(broker, queue) == ["a"]
    client.send(queue, "b")
    client.subscribe(f"{queue}?consumer.exclusive=true")
    assert client.bodies(1) == ["b"]


def test_a_lower_priority_gets_what_the_higher_has_no_room_for(broker, client, queue):
    with Client(broker.stomp) as high:
        client.subscribe(queue)
        high.subscribe(queue, "client", {"activemq.priority": "5", "activemq.prefetchSize": "3"})
        high.send(queue, "a", "b", "c", "d")
        assert (high.bodies(3), client.bodies(1)) == (["a", "b", "c"], ["d"])


def test_a_browser_takes_nothing(broker, client, queue):
    client.send(queue, "a", "b")
    client.subscribe(queue, headers={"browser": "true"})
    assert client.bodies(2) == ["a", "b"]
    assert client.receive().headers["browser"] == "end"
    assert left_in(broker, queue) == ["a", "b"]


def test_a_temporary_queue_takes_a_reply(broker, client, queue):
    client.subscribe("/temp-queue/answers")
    client.send(queue, "ping", **{"reply-to": "/temp-queue/answers"})
    with Client(broker.stomp) as server:
        server.subscribe(queue)
        server.send(server.receive().headers["reply-to"], "pong")
    assert client.bodies(1) == ["pong"]


def test_heart_beats_are_agreed(broker):
    with Client(broker.stomp, heartbeats=(10_000, 20_000)) as client:
        assert client.greeting.headers["heart-beat"] == "20000,10000"


def test_a_refused_frame_leaves_the_connection_usable(client, queue):
    assert client.ask("COMMIT", {"transaction": "none"}).cmd == "ERROR"
    client.send(queue, "a")


def test_a_wrong_password_closes_the_connection(broker):
    client = Client(broker.stomp, password="wrong")
    assert client.greeting.cmd == "ERROR"
    with pytest.raises(Closed):
        client.receive()


def tour(*arguments):
    command = java("JmsTour.java", *arguments, USER, PASSWORD)
    run = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=4 * PATIENCE)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("url", ["tcp://{}", "failover:(tcp://{})"])
def test_the_jms_tour_prints_the_same(broker, url):
    expected = (HERE / "java" / "JmsTour.txt").read_text(encoding="utf-8")
    assert tour("common", url.format(broker.openwire), broker.stomp) == expected


def test_maps_streams_and_objects_cross_between_jms_and_stomp(broker):
    if broker.make == "activemq":
        pytest.skip("it hands them to a STOMP consumer with an empty body")
    entries = {"map": {"entry": [{"string": ["city", "Tromsø"]}, {"string": "n", "long": 9}]}}
    with Client(broker.stomp, auto_decode=False, auto_content_length=False) as client:
        client.send("/queue/to-java", json.dumps(entries), transformation="jms-map-json")
        client.send("/queue/to-java", b"\xff")
        printed = tour("bodies", f"tcp://{broker.openwire}", broker.stomp).splitlines()
        assert printed[0] == "Tromsø 9 -1"
        client.subscribe("/queue/from-java")
        for _ in ["plain", "compressed"]:
            messages = [client.receive() for _ in range(3)]
            assert [it.headers["caplab.body"] for it in messages] == ["map", "stream", "object"]
            assert messages[0].headers["transformation"] == "jms-map-json"
            assert json.loads(messages[0].headers["list"]) == {"list": [{"int": 7}]}
            got = json.loads(messages[0].body)["map"]["entry"]
            assert sorted(got, key=len) == entries["map"]["entry"]
            values = [{"double": 1.5}, {"string": "€"}, {"byte-array": "AP8="}]
            assert json.loads(messages[1].body) == {"stream": values}
            assert messages[2].body == b"\xac\xed\0\x05t\0\x02hiy"


def test_what_is_not_offered_is_refused_by_name(broker):
    lines = tour("extras", f"tcp://{broker.openwire}", broker.stomp).splitlines()
    outcome = "this broker does not offer {}" if broker.make == "caplabd" else "accepted"
    extras = ["selectors", "scheduled delivery", "message groups", "XA transactions"]
    assert lines == [outcome.format(extra) for extra in extras]
