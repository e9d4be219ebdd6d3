"""A log file through agent, stream and workers to the counts that `redis-cli` reads."""

import os
import shutil
import signal
from collections import Counter

import pytest
from confluent_kafka.admin import AdminClient, NewPartitions

from chain import Chain, expected_counts
from streams import Stream
from support import HERE, PATIENCE, wait_for

SAMPLE = HERE.parent.parent / "examples/pipeline/shop.log"


@pytest.fixture
def chain(tmp_path):
    with Chain(tmp_path) as chain:
        yield chain


def test_the_sample_gives_its_counts_however_it_is_saved_and_whoever_pauses(chain):
    log, expected = chain.directory / "files/shop.log", expected_counts(SAMPLE)
    lines = expected["totals"].total()
    log.write_bytes(SAMPLE.read_bytes())
    chain.follow(log)
    wait_for(lambda: chain.lines_counted() >= lines, "the counts")
    assert chain.differences(expected) == []
    assert chain.tally("late") == {"2025-03-01T09:00:00Z": 1}
    assert chain.tally("dead") == {"not-json": 1, "bad-time": 1}

    # The paused worker is sent the bad lines too, and must not count them when it wakes.
    paused = chain.worker_of(chain.busiest_partition())
    os.kill(paused.pid, signal.SIGSTOP)
    saved = b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n\r\n").strip()
    bad = b'{"what": "caf\xe9", "when": 0}\n' + b"x" * (3 << 20) + b"\n"
    second = chain.directory / "files/second.log"
    with log.open("ab") as file:
        file.write(bad)
    second.write_bytes(saved)
    chain.follow(second)
    try:
        wait_for(lambda: chain.lines_counted() >= 2 * lines + 2, "another worker's counts")
    finally:
        claims = paused.log.read_text().count("counting partition")
        os.kill(paused.pid, signal.SIGCONT)
    wait_for(lambda: paused.log.read_text().count("counting partition") > claims, "its return")
    twice = {key: tally + tally for key, tally in expected.items()}
    twice["totals"]["dead"] += 2
    assert chain.differences(twice) == []

    headers = chain.kcat("-C", "-e", "-q", "-t", "dead-letters", "-f", "%h\n").decode()
    for reason in ["not-json", "bad-time", "not-utf8", "too-long"]:
        assert f"reason={reason},detail=" in headers


def produce(cluster, partition, events):
    """Sends `(sequence, what)` pairs as one agent would."""
    when = "2025-03-01T09:30:00Z"
    lines = [f'00c0ffee00c0ffee-{n}|{{"what":"{what}","when":"{when}"}}' for n, what in events]
    Stream(cluster.addresses("stream")).kcat(
        "-P", "-t", "events", "-p", partition, "-K", "|", lines=lines
    )


def test_results_of_format_1_are_added_to_and_a_new_partition_is_counted(tmp_path):
    # A worker had counted two views and a buy from this origin, and one dead letter.
    shutil.copytree(HERE / "fixtures/format-1/analytics", tmp_path, dirs_exist_ok=True)
    with Chain(tmp_path, hosts=1) as chain:
        produce(chain, 0, [(2, "buy"), (3, "buy")])
        wait_for(lambda: chain.tally("totals")["events"] >= 4, "the new event")
        assert chain.tally("totals") == Counter(events=4, duplicates=1, dead=1)
        assert chain.tally("top:what:2025-03-01T09:00:00Z") == {"view": 2, "buy": 2}

        admin = AdminClient({"bootstrap.servers": chain.listed("stream")})
        admin.create_partitions([NewPartitions("events", 2)])["events"].result(PATIENCE)
        produce(chain, 1, [(4, "view")])
        wait_for(lambda: chain.tally("top:what")["view"] == 3, "the new partition's event")
