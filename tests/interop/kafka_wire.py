"""Just enough of Kafka's protocol to send what no client would, and to see what is stored."""

import gzip
import socket
import struct

from kafka.record.util import calc_crc32c

from brokers import split
from support import PATIENCE, wait_for

PRODUCE, FETCH, METADATA, API_VERSIONS = 0, 1, 3, 18
NOT_LEADER = 6


def string(text):
    return struct.pack(">h", len(text)) + text.encode()


def request(api, version, body):
    frame = struct.pack(">hhi", api, version, 7) + string("test") + body
    return struct.pack(">i", len(frame)) + frame


def connect(address):
    return socket.create_connection(split(address), timeout=PATIENCE)


def call(address, api, version, body):
    """The response, after its correlation id."""
    with connect(address) as link, link.makefile("rb") as replies:
        link.sendall(request(api, version, body))
        (length,) = struct.unpack(">i", replies.read(4))
        return replies.read(length)[4:]


def batch(value, magic=2, attributes=0, count=1):
    """A batch with one record, whose value is shorter than 58 bytes."""
    return _seal(_record(value), count, magic=magic, attributes=attributes)


def timed_batch(first, claimed, compressed):
    """Three records, a millisecond apart from `first` on. The header's latest time is `claimed`."""
    records = b"".join(_record(b"%d" % (first + n), n) for n in range(3))
    body = gzip.compress(records) if compressed else records
    return _seal(body, 3, attributes=int(compressed), times=(first, claimed))


def _record(value, delta=0):
    record = bytes([0, 2 * delta, 2 * delta, 1, 2 * len(value)]) + value + b"\0"
    return bytes([2 * len(record)]) + record


def _seal(body, count, magic=2, attributes=0, times=(0, 0)):
    covered = struct.pack(">hiqqqhii", attributes, count - 1, *times, -1, -1, -1, count) + body
    return struct.pack(">qiibI", 0, len(covered) + 9, -1, magic, calc_crc32c(covered)) + covered


def _only_partition(topic):
    return struct.pack(">i", 1) + string(topic) + struct.pack(">ii", 1, 0)


def produce_body(topic, records, acks=-1):
    """A request of version 3, for partition 0 of `topic`."""
    target = _only_partition(topic)
    return (
        struct.pack(">hhi", -1, acks, 60_000) + target + struct.pack(">i", len(records)) + records
    )


def produce(address, topic, records):
    """The error code that partition 0 of `topic` answers."""
    target, body = _only_partition(topic), produce_body(topic, records)

    def answer():
        fields = struct.unpack_from(">h", call(address, PRODUCE, 3, body), len(target))
        # A new topic is announced before its log is open. Real clients ask again too.
        return fields[0] != NOT_LEADER and fields

    return wait_for(answer, f"the leader of {topic}")[0]


def fetch(address, topic):
    """The batches in partition 0 of `topic`, each as it is stored."""
    target, most = _only_partition(topic), 1 << 20
    body = struct.pack(">iiiib", -1, 0, 0, most, 0) + target + struct.pack(">qi", 0, most)
    # Before them are the throttle, the target, an error code, two offsets and two lengths.
    records, batches = call(address, FETCH, 4, body)[4 + len(target) + 26 :], []
    while records:
        size = 12 + struct.unpack_from(">i", records, 8)[0]
        batches.append(records[:size])
        records = records[size:]
    return batches
