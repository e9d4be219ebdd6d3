"""Kafka's clients, with their default settings, against the three brokers of `caplabd up`.

By default a group without an offset starts at the end. So each client seeks to the beginning the
first time, and what it reads after that shows that its commit was kept.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import confluent_kafka as confluent
import kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

import kafka_wire
from streams import Stream
from support import PATIENCE, wait_for
from up import Up

FIRST = [f"first-{n:03}" for n in range(300)]
SECOND = [f"second-{n:03}" for n in range(100)]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    with Up(tmp_path_factory.mktemp("stream"), "coordinator,stream", 3) as up:
        yield Stream(up.addresses("stream"))


def take(count, poll):
    """The next `count` values that `poll` gives, and any that came with them, in sorted order."""
    values, deadline = [], time.monotonic() + PATIENCE
    while len(values) < count:
        assert time.monotonic() < deadline, f"only {len(values)} of {count} records came"
        values += poll()
    return sorted(value.decode() for value in values)


def kafka_python_member(stream, topic, **settings):
    """A consumer of `topic`, in the group of the same name."""
    member = kafka.KafkaConsumer(
        topic, bootstrap_servers=stream.addresses, group_id=topic, **settings
    )
    # Metadata that comes after the join causes a second, which the client loses between two polls.
    wait_for(lambda: member.partitions_for_topic(topic), "the topic's metadata")
    return member


def test_kcat(stream):
    stream.kcat("-P", "-t", "kcat", lines=FIRST)
    assert stream.kcat("-G", "kcat", "-o", "beginning", "-e", "kcat") == FIRST
    stream.kcat("-P", "-t", "kcat", lines=SECOND)
    assert stream.kcat("-G", "kcat", "-e", "kcat") == SECOND
    assert stream.read("kcat", "-o", 298) == FIRST[298:] + SECOND


def test_kafka_python(stream):
    topic = "kafka-python"
    stream.create(topic, partitions=3)
    producer = kafka.KafkaProducer(bootstrap_servers=stream.addresses)

    def send(values):
        for sent in [producer.send(topic, it.encode(), key=it.encode()) for it in values]:
            sent.get(PATIENCE)

    def join():
        return kafka_python_member(stream, topic)

    def poll():
        return [record.value for records in consumer.poll(100).values() for record in records]

    send(FIRST)
    consumer = join()
    wait_for(lambda: poll() or consumer.assignment(), "an assignment")
    consumer.seek_to_beginning()
    assert take(len(FIRST), poll) == FIRST
    consumer.commit()
    consumer.close()

    between = time.time_ns() // 1_000_000
    send(SECOND)
    producer.close()
    consumer = join()
    assert take(len(SECOND), poll) == SECOND
    times = dict.fromkeys(consumer.assignment(), between)
    for partition, found in consumer.offsets_for_times(times).items():
        consumer.seek(partition, found.offset)
    assert take(len(SECOND), poll) == SECOND
    consumer.seek_to_beginning()
    assert take(len(FIRST + SECOND), poll) == FIRST + SECOND
    consumer.close()


def send_confluent(stream, topic, values, **settings):
    producer, errors = confluent.Producer(stream.settings | settings), []
    for value in values:
        producer.produce(topic, value, key=value, on_delivery=lambda error, _: errors.append(error))
    producer.flush(PATIENCE)
    assert errors == [None] * len(values)


def values_of(messages):
    assert [message.error() for message in messages] == [None] * len(messages)
    return [message.value() for message in messages]


def from_the_beginning(consumer, partitions):
    start = confluent.OFFSET_BEGINNING
    consumer.assign([confluent.TopicPartition(it.topic, it.partition, start) for it in partitions])


def test_confluent_kafka(stream):
    topic = "confluent"
    stream.create(topic, partitions=3)
    settings = stream.settings | {"group.id": topic}

    def poll():
        return values_of(consumer.consume(100, 0.1))

    send_confluent(stream, topic, FIRST)
    consumer = confluent.Consumer(settings)
    consumer.subscribe([topic], on_assign=from_the_beginning)
    assert take(len(FIRST), poll) == FIRST
    consumer.commit(asynchronous=False)
    consumer.close()

    send_confluent(stream, topic, SECOND)
    consumer = confluent.Consumer(settings)
    consumer.subscribe([topic])
    assert take(len(SECOND), poll) == SECOND
    from_the_beginning(consumer, consumer.assignment())
    assert take(len(FIRST + SECOND), poll) == FIRST + SECOND
    consumer.close()


def share_of(member):
    return sorted(it.partition for it in member.assignment())


@contextmanager
def polled(consumer):
    """Hands a confluent-kafka consumer to a thread. Gives a list that follows its partitions."""
    share, stop = [], threading.Event()

    def poll():
        while not stop.is_set():
            consumer.poll(0.05)
            share[:] = share_of(consumer)

    with closing(consumer), ThreadPoolExecutor(1) as pool:
        polling = pool.submit(poll)
        try:
            yield share
        finally:
            stop.set()
        polling.result()


def test_two_makes_of_client_share_a_group(stream):
    stream.create("shared", partitions=4)
    quick = {"group.id": "shared", "heartbeat.interval.ms": 100}
    one = confluent.Consumer(stream.settings | quick)
    one.subscribe(["shared"])
    other = kafka_python_member(stream, "shared", heartbeat_interval_ms=100)

    # Not by turns: kafka-python repeats a join that ends between its polls, as all then would.
    with polled(one) as share:

        def has_half():
            other.poll(1000)
            return sorted([share, share_of(other)]) == [[0, 1], [2, 3]]

        wait_for(has_half, "each member to get half")
        other.close()
        wait_for(lambda: len(share) == 4, "the last member to get all")


@pytest.mark.parametrize(("number", "codec"), list(enumerate(["gzip", "snappy", "lz4", "zstd"], 1)))
def test_compressed_batches_are_kept_as_they_were_sent(stream, number, codec):
    stream.create(codec)
    stream.kcat("-P", "-t", codec, "-z", codec, "-X", "linger.ms=100", lines=FIRST)
    send_confluent(stream, codec, SECOND, **{"compression.type": codec, "linger.ms": 100})
    leader = stream.leader(codec)
    # A batch that would not shrink is sent as it is.
    large = [batch for batch in kafka_wire.fetch(leader, codec) if len(batch) > 250]
    assert {batch[22] & 7 for batch in large} == {number}
    assert stream.read(codec) == FIRST + SECOND


def test_what_is_not_implemented_gets_an_error(stream):
    admin = AdminClient(stream.settings)
    compacted = NewTopic("compacted", 1, 3, config={"cleanup.policy": "compact"})
    with pytest.raises(confluent.KafkaException, match="INVALID_CONFIG"):
        admin.create_topics([compacted])["compacted"].result(PATIENCE)
    with pytest.raises(confluent.KafkaException) as refusal:
        confluent.Producer(stream.settings | {"transactional.id": "t"}).init_transactions(PATIENCE)
    assert refusal.value.args[0].fatal()


def test_a_deleted_topic_comes_back_empty(stream):
    stream.kcat("-P", "-t", "deleted", lines=FIRST)
    admin = AdminClient(stream.settings)
    admin.delete_topics(["deleted"])["deleted"].result(PATIENCE)
    stream.create("deleted")
    stream.kcat("-P", "-t", "deleted", lines=["new"])
    assert stream.read("deleted", "-f", r"%o %s\n") == ["0 new"]
