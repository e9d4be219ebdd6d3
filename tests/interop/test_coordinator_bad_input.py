"""A bad frame on any port closes that connection only, and no client can grow the server."""

import random
import socket
import struct
from contextlib import ExitStack, suppress

import pytest

from ensemble import Ensemble, connected
from support import LOOPBACK, PATIENCE, wait_for

CREATE, GET_DATA, SET_DATA, PING = 1, 4, 5, 11
UNIMPLEMENTED = -6
LONGEST_FRAME = 0xFFFFF
# Well above the buffers of one connection, and far below what each test here asks for.
MAY_GROW_MEGABYTES = 30


def integers(*values):
    return struct.pack(f">{len(values)}i", *values)


def frame(body):
    return integers(len(body)) + body


HANDSHAKE = frame(struct.pack(">iqiq", 0, 0, 30_000, 0) + frame(bytes(16)))


def dial(port):
    return socket.create_connection((LOOPBACK, port), timeout=PATIENCE)


def receive(link):
    def exactly(length):
        data = b""
        while len(data) < length:
            data += (piece := link.recv(length - len(data)))
            assert piece, "the connection is closed"
        return data

    return exactly(*struct.unpack(">i", exactly(4)))


def session(server):
    link = dial(server.client_port)
    link.sendall(HANDSHAKE)
    receive(link)
    return link


def error_of(link, request):
    link.sendall(frame(request))
    return struct.unpack_from(">iqi", receive(link))[2]


def assert_closed(link):
    with suppress(ConnectionResetError):
        assert link.recv(1) == b""


@pytest.fixture
def leader(ours):
    """Checks afterwards that nobody else noticed: no lost connection, no election, no growth."""
    server = ours.leader()
    peak = server.peak_megabytes()
    with ExitStack() as stack:
        bystanders = [stack.enter_context(session(it)) for it in ours]
        yield server
        for link in bystanders:
            assert error_of(link, integers(1, SET_DATA) + frame(b"/") + integers(0, -1)) == 0
    assert server.peak_megabytes() - peak < MAY_GROW_MEGABYTES


@pytest.mark.parametrize("port", ["client_port", "quorum_port", "election_port"])
def test_a_bad_first_frame(leader, port):
    for bad in (
        integers(2**31 - 1),
        integers(-1),
        integers(2000),
        frame(b""),
        frame(b"\xff" * 40),
        b"GET / HTTP/1.1\r\n\r\n",
    ):
        with dial(getattr(leader, port)) as link:
            link.sendall(bad)
            assert_closed(link)


@pytest.mark.parametrize("port", ["client_port", "quorum_port", "election_port"])
def test_truncated_and_random_frames(leader, port):
    seeded = random.Random(1)
    truncated = [HANDSHAKE[:length] for length in range(len(HANDSHAKE))]
    for bad in truncated + [frame(seeded.randbytes(seeded.randrange(60))) for _ in range(200)]:
        with dial(getattr(leader, port)) as link, suppress(ConnectionResetError):
            link.sendall(bad)
            link.shutdown(socket.SHUT_WR)
            link.makefile("rb").read()


def test_half_a_frame_does_not_hold_a_connection_for_ever(leader):
    ports = (leader.client_port, leader.quorum_port, leader.election_port)
    with ExitStack() as stack:
        links = [stack.enter_context(dial(port)) for port in ports]
        for link in links:
            link.sendall(HANDSHAKE[:9])
        for link in links:
            assert_closed(link)


def test_a_bad_request(leader):
    for bad in (
        integers(LONGEST_FRAME + 1),
        integers(-5),
        frame(integers(1)),
        frame(integers(1, GET_DATA, 2**31 - 1)),
        frame(integers(1, GET_DATA) + frame(b"/\xff") + b"\0"),
        frame(integers(1, CREATE) + frame(b"/a") + integers(0, 2**31 - 1)),
    ):
        with session(leader) as link:
            link.sendall(bad)
            assert_closed(link)


def test_a_client_that_half_closes_has_all_its_requests_answered(leader):
    path = frame(b"/half-closed")
    with connected(leader.address) as client:
        client.create("/half-closed")
    # More than the server takes in at once, so that the end arrives behind unread requests.
    write = integers(SET_DATA) + path + frame(bytes(2000)) + integers(-1)
    requests = [frame(integers(xid) + write) for xid in range(1, 1001)]
    with dial(leader.client_port) as link:
        link.sendall(
            HANDSHAKE + b"".join(requests) + frame(integers(1001, GET_DATA) + path + b"\0")
        )
        link.shutdown(socket.SHUT_WR)
        receive(link)
        replies = [struct.unpack_from(">iqi", receive(link))[::2] for _ in range(1001)]
        assert replies == [(xid, 0) for xid in range(1, 1002)]
        assert link.recv(1) == b""
    with connected(leader.address) as client:
        assert client.get("/half-closed")[1].version == 1000


def test_a_word_is_answered_to_a_client_that_half_closes(leader):
    for rest in (b"", b"\n", bytes(100_000)):
        with dial(leader.client_port) as link:
            link.sendall(b"ruok" + rest)
            link.shutdown(socket.SHUT_WR)
            assert link.makefile("rb").read() == b"imok"


def test_an_unknown_operation_is_answered(leader):
    with session(leader) as link:
        assert error_of(link, integers(1, 9999)) == UNIMPLEMENTED
        assert error_of(link, integers(-2, PING)) == 0


READ = frame(integers(1, GET_DATA) + frame(b"/large") + b"\0")
WRITE = frame(integers(1, SET_DATA) + frame(b"/") + integers(0, -1))


@pytest.mark.parametrize("requests", [READ, WRITE + READ], ids=["reads", "reads-among-writes"])
def test_a_client_that_never_reads(leader, requests):
    with connected(leader.address) as client:
        client.ensure_path("/large")
        client.set("/large", bytes(500_000))
    with session(leader) as link:
        link.settimeout(1)
        with pytest.raises((TimeoutError, ConnectionError)):
            for _ in range(10_000):
                link.sendall(requests * 1000)


@pytest.mark.parametrize("setting", ["maxClientCnxns=5\n", "maxClientCnxns=0\nmaxCnxns=5\n"])
def test_connections_are_limited(tmp_path, setting):
    with Ensemble(tmp_path, size=1, settings=setting) as (server,), ExitStack() as stack:
        links = [stack.enter_context(session(server)) for _ in range(5)]
        with dial(server.client_port) as extra:
            assert_closed(extra)
        assert all(error_of(link, integers(-2, PING)) == 0 for link in links)
        links[0].close()
        wait_for(server.mode, "room for another connection")
