"""What an operator may do to a broker's directory costs no record that was acknowledged."""

import os
import shutil

import pytest

from brokers import listens
from streams import Broker, running
from support import HERE, wait_for

TOPIC = "numbers"
NUMBERS = [str(n) for n in range(300)]
QUICK = "zookeeper.session.timeout.ms=2000\ngroup.initial.rebalance.delay.ms=0\n"
LAZY = f"log.flush.interval.messages={2**63 - 1}\n"


def send(stream, lines):
    """In three writes or more, so that neither the first nor the last holds most of them."""
    for part in filter(None, [lines[:1], lines[1:-1], lines[1:][-1:]]):
        stream.kcat("-P", "-t", TOPIC, "-X", "batch.num.messages=10", lines=part)


def await_reading(stream):
    """All that the topic holds, once all its replicas are back."""
    stream.await_in_sync(TOPIC)
    return stream.read(TOPIC)


def cut(broker, share):
    """Leaves `share` of the data in the topic's fullest segment, and gives that file."""
    segments = broker.data.glob(f"{TOPIC}-0.*/*.segment")
    size, segment = max((len(it.read_bytes().rstrip(b"\0")), it) for it in segments)
    os.truncate(segment, int(size * share))
    return segment


def end_in_turn(stream, brokers, end):
    """Broker 3 is left as the only replica in sync."""
    for n in (1, 2):
        end(brokers[n])
        stream.await_in_sync(TOPIC, 3 - n)
    end(brokers[3])


def start_the_third_first(brokers):
    for n in (3, 1, 2):
        brokers[n].start()
        wait_for(lambda n=n: listens(brokers[n].address), f"broker {n} to listen")


@pytest.mark.parametrize(
    ("settings", "end"),
    [
        ("", Broker.stop),
        ("", Broker.kill),
        (LAZY, Broker.stop),
        (LAZY, Broker.kill),
        ("min.insync.replicas=1\n", Broker.stop),
    ],
    ids=["stopped", "killed", "lazy-stopped", "lazy-killed", "none-eligible"],
)
def test_the_last_replica_in_sync_loses_half_its_log(tmp_path, settings, end):
    with running(tmp_path, 3, QUICK + settings) as (stream, brokers):
        stream.create(TOPIC)
        send(stream, NUMBERS)
        end_in_turn(stream, brokers, end)
        cut(brokers[3], 0.5)
        start_the_third_first(brokers)
        assert await_reading(stream) == NUMBERS
        # Where no replica was known to be whole, they could be the only copy of some records.
        kept = "min.insync" in settings
        wait_for(lambda: any(brokers[3].data.glob("*/*.aside")) == kept, "the damaged files' fate")


def test_the_last_replica_in_sync_is_restored_from_an_old_backup(tmp_path):
    with running(tmp_path, 3, QUICK) as (stream, brokers):
        stream.create(TOPIC)
        send(stream, NUMBERS[:100])
        brokers[3].stop()
        shutil.copytree(brokers[3].data, tmp_path / "backup")
        brokers[3].start()
        stream.await_in_sync(TOPIC)
        send(stream, NUMBERS[100:])
        end_in_turn(stream, brokers, Broker.stop)
        shutil.rmtree(brokers[3].data)
        (tmp_path / "backup").rename(brokers[3].data)
        start_the_third_first(brokers)
        assert await_reading(stream) == NUMBERS


@pytest.mark.parametrize(("settings", "share"), [("", 0), ("", 0.5), (LAZY, 0.5)], ids=range(3))
def test_a_single_replica_that_lost_records_refuses_to_start(tmp_path, settings, share):
    with running(tmp_path, 1, settings) as (stream, brokers):
        send(stream, NUMBERS)
        brokers[1].stop()
        brokers[1].start()
        assert await_reading(stream) == NUMBERS
        brokers[1].kill()
        # As after a disk error or a power loss, which explain no loss from before the last start.
        (brokers[1].data / "failed").touch()
        segment = cut(brokers[1], share)
        before = segment.read_bytes()
        status, words = brokers[1].refusal()
        assert status == 1 and f"{segment} is damaged" in words, words
        assert segment.read_bytes() == before

        with brokers[1].config.open("a") as config:
            config.write("unclean.leader.election.enable=true\n")
        brokers[1].start()
        left = await_reading(stream)
        assert left == NUMBERS[: len(left)] and bool(left) == bool(share)


def test_a_broker_of_another_cluster_stops_untouched(tmp_path):
    with running(tmp_path / "other", 1) as (other, strangers):
        send(other, ["foreign"])
    with running(tmp_path / "own", 1) as (stream, brokers):
        send(stream, NUMBERS)
        stranger = Broker(tmp_path, 1, brokers[1].coordinators)
        strangers[1].data.rename(stranger.data)
        # Its name is enough to tell whose it is.
        for rotten in (False, True):
            if rotten:
                (stranger.data / "identity").write_text("rot")
            before = stranger.files()
            status, words = stranger.refusal()
            assert status == 2 and "zookeeper.connect" in words, words
            for broker in (stranger, brokers[1]):
                (mark,) = broker.data.glob("cluster-*")
                assert mark.name.replace("-", " ") in words
            assert stranger.files() == before
        assert stream.read(TOPIC) == NUMBERS


def test_the_directories_of_format_1_open_whole(tmp_path):
    """They were written without syncs. Broker 1 was stopped, and the others killed.

    The group `readers` has read 200 of the numbers. `times` has four batches of three records, of
    which the headers claim -1 or the first record's time as the latest.
    """
    fixture = HERE / "fixtures/format-1/stream"
    with running(tmp_path, 3, QUICK, fixture) as (stream, brokers):
        assert await_reading(stream) == NUMBERS
        stream.await_in_sync("times")
        found = [stream.offset_at("times", time) for time in (1001, 2001, 3001, 4001, 4003)]
        assert found == [1, 4, 7, 10, -1]
        assert stream.kcat("-G", "readers", "-e", TOPIC) == NUMBERS[200:]
        send(stream, ["300"])
        for broker in brokers.values():
            broker.kill()
        start_the_third_first(brokers)
        assert await_reading(stream) == [*NUMBERS, "300"]
