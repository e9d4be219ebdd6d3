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
FIXTURE = HERE / "fixtures/format-1/stream"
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


def await_words(broker, words):
    wait_for(lambda: words in broker.log.read_text(), f"the words {words!r}")


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_partition_that_was_copied_while_it_ran_does_not_lead(tmp_path, replicas):
    """The copy lacks only the last batch, which no follower's log shows as committed."""
    with running(tmp_path, replicas, QUICK) as (stream, brokers):
        stream.create(TOPIC)
        send(stream, NUMBERS[:-1])
        (folder,) = brokers[replicas].data.glob(f"{TOPIC}-0.*/manifest")
        shutil.copytree(folder.parent, tmp_path / "backup")
        send(stream, NUMBERS[-1:])
        if replicas == 1:
            brokers[1].stop()
        else:
            end_in_turn(stream, brokers, Broker.stop)
        shutil.rmtree(folder.parent)
        (tmp_path / "backup").rename(folder.parent)
        if replicas == 1:
            brokers[1].start()
            await_words(brokers[1], "all its replicas have lost records")
            assert stream.partitions(TOPIC)[0]["leader"] == -1
        else:
            start_the_third_first(brokers)
            assert await_reading(stream) == NUMBERS


def mislay(brokers):
    for broker in brokers.values():
        broker.data.rename(broker.data.with_name("own"))


def give_back(broker):
    broker.stop()
    shutil.rmtree(broker.data)
    broker.data.with_name("own").rename(broker.data)
    broker.start()
    wait_for(lambda: listens(broker.address), "the broker to listen")


def await_operator_and_give_back(stream, brokers):
    await_words(brokers[1], "all its replicas have lost records")
    wait_for(lambda: stream.partitions(TOPIC), "the topic")
    assert stream.partitions(TOPIC)[0]["leader"] == -1
    for broker in brokers.values():
        give_back(broker)
        stream.await_in_sync(TOPIC)
    assert await_reading(stream) == NUMBERS


def restart_on_empty_directories(stream, brokers):
    stream.create(TOPIC)
    send(stream, NUMBERS)
    end_in_turn(stream, brokers, Broker.stop)
    mislay(brokers)
    start_the_third_first(brokers)


def test_a_partition_waits_while_all_its_brokers_have_the_wrong_directories(tmp_path):
    with running(tmp_path, 3, QUICK) as (stream, brokers):
        restart_on_empty_directories(stream, brokers)
        await_operator_and_give_back(stream, brokers)


def test_so_does_one_of_format_1(tmp_path):
    with running(tmp_path, 3, QUICK, FIXTURE, mislay) as (stream, brokers):
        await_operator_and_give_back(stream, brokers)


def test_what_an_unclean_election_costs_a_follower_is_kept_aside(tmp_path):
    unclean = QUICK + "unclean.leader.election.enable=true\n"
    with running(tmp_path, 3, unclean) as (stream, brokers):
        restart_on_empty_directories(stream, brokers)
        assert await_reading(stream) == []
        segments = brokers[1].data.with_name("own").glob(f"{TOPIC}-0.*/*.segment")
        held = {it.read_bytes() for it in segments}
        give_back(brokers[1])
        assert await_reading(stream) == []
        aside = brokers[1].data.glob(f"{TOPIC}-0.*/*.segment.aside")
        assert held and held <= {it.read_bytes() for it in aside}


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_log_of_format_1_that_was_cut_does_not_lead(tmp_path, number):
    def prepare(brokers):
        cut(brokers[number], 0.5)

    with running(tmp_path, 3, QUICK, FIXTURE, prepare) as (stream, brokers):
        assert await_reading(stream) == NUMBERS
        logs = [it.log.read_text() for it in brokers.values()]
        assert any("partitions wait for the brokers" in it for it in logs)


def test_a_start_names_the_topics_with_few_replicas(tmp_path):
    with running(tmp_path, 2, QUICK + "default.replication.factor=1\n") as (stream, brokers):
        stream.create("wide")
        send(stream, NUMBERS[:1])
        brokers[1].stop()
        config = brokers[1].config
        config.write_text(config.read_text().replace("default.replication.factor=1\n", ""))
        brokers[1].start()
        await_words(brokers[1], f"fewer replicas than a new one gets (1 in all): {TOPIC}.")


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
    with running(tmp_path, 3, QUICK, FIXTURE) as (stream, brokers):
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
