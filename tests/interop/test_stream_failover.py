"""Leaders are killed under a real producer, and nothing that was acknowledged is lost."""

import itertools
import threading
from contextlib import contextmanager

from confluent_kafka import Producer

from streams import running
from support import PATIENCE, wait_for

TOPIC = "numbers"
SETTINGS = "zookeeper.session.timeout.ms=800\n"


@contextmanager
def producing(stream):
    """Sends numbers with `acks=all`. Gives the offset and the value of each acknowledged one."""
    acknowledged, errors, stop = [], [], threading.Event()
    # Only idempotence and the pauses between attempts differ from the defaults.
    pauses = ["reconnect.backoff.max.ms", "retry.backoff.max.ms"]
    settings = {"acks": "all", "enable.idempotence": True, "log_level": 0}
    producer = Producer(stream.settings | settings | dict.fromkeys(pauses, 100))

    def note(error, message):
        if error:
            errors.append(error)
        else:
            acknowledged.append(f"{message.offset()} {message.value().decode()}")

    def produce():
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            producer.produce(TOPIC, str(number), on_delivery=note)
            producer.poll(0.001)

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        thread.join(PATIENCE)
    assert (producer.flush(PATIENCE), errors) == (0, [])


def await_progress(acknowledged):
    before = len(acknowledged)
    wait_for(lambda: len(acknowledged) > before + 20, "more acknowledgements")


def test_ten_kills_of_the_leader_and_one_of_every_broker(tmp_path):
    with running(tmp_path, 3, SETTINGS) as (stream, brokers):
        stream.create(TOPIC)
        with producing(stream) as acknowledged:
            for _ in range(10):
                await_progress(acknowledged)
                leader = brokers[stream.await_in_sync(TOPIC)[0]["leader"]]
                leader.kill()
                await_progress(acknowledged)
                leader.start()
            for broker in brokers.values():
                broker.kill()
            for broker in brokers.values():
                broker.start()
            await_progress(acknowledged)
        stream.await_in_sync(TOPIC)
        print(f"{len(acknowledged)} acknowledged")
        assert stream.read(TOPIC, "-f", r"%o %s\n") == acknowledged
