"""However a client ends its connection, all that it sent is applied, and it takes nothing more."""

import fcntl
import json
import socket
import struct
import termios

import pytest

from brokers import Cluster, get, split
from stomp_client import Client
from support import PATIENCE, wait_for

CONNECT = b"CONNECT\naccept-version:1.2\n\n\0"
MEMORY_USAGE = 64 << 20


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("endings"), hosts=1) as cluster:
        yield cluster.master().listen


def half_close(address, sent):
    with socket.create_connection(split(address), PATIENCE) as link:
        link.sendall(sent)
        link.shutdown(socket.SHUT_WR)
        return link.makefile("rb").read()


def send(queue, body, headers="persistent:true\nreceipt:r\n"):
    return f"SEND\ndestination:{queue}\n{headers}\n{body}\0".encode()


def summary(ports, queue):
    queues = json.loads(get(ports["console"], "/api/status"))["queues"]
    return next((it for it in queues if it["name"] == queue), {"pending": 0, "consumers": 0})


def test_every_frame_before_a_half_close_is_applied_and_receipted(ports):
    bodies = [f"{number:0300}" for number in range(2000)]
    sent = CONNECT + b"".join(send("/queue/stomp", body) for body in bodies)
    assert half_close(ports["stomp"], sent).count(b"RECEIPT") == len(bodies)
    with Client(ports["stomp"]) as client:
        client.subscribe("/queue/stomp")
        assert client.bodies(len(bodies)) == bodies


def test_a_frame_that_is_cut_short_is_refused_after_the_whole_ones(ports):
    sent = CONNECT + send("/queue/cut", "whole") + send("/queue/cut", "part")[:-1]
    answers = half_close(ports["stomp"], sent).split(b"\0")
    assert answers[1].startswith(b"RECEIPT") and b"middle of a frame" in answers[2]
    assert summary(ports, "/queue/cut")["pending"] == 1


def test_openwire_is_answered_after_a_half_close(ports):
    def frame(fields):
        return struct.pack(">I", len(fields)) + fields

    def command(kind, number, fields):
        # Zeros leave every later field null or false.
        return frame(struct.pack(">Bi?", kind, number, True) + fields + bytes(100))

    name, durable_topic = b"\x01\0\x01c", b"\x01\x65\x01\0\x01t"
    consumer = b"\x01\x7a" + name + bytes(16) + b"\0" + durable_topic + bytes(11) + name
    sent = frame(b"\x01ActiveMQ\0\0\0\x0c\0") + command(3, 1, b"\x01\x78" + name + name)
    answers = half_close(ports["openwire"], sent + command(5, 77, consumer))
    assert answers.endswith(frame(b"\x1e" + bytes(5) + struct.pack(">i", 77)))
    assert "c:c" in get(ports["console"], "/api/status")


@pytest.mark.parametrize(("action", "left"), [("purge", 1), ("remove", 0)])
def test_the_console_acts_and_answers_after_a_half_close(ports, action, left):
    queue = f"/queue/Consumer.A.VirtualTopic.{action}"
    half_close(ports["stomp"], CONNECT + send(queue, "before"))
    form = f"name={queue}"
    head = f"POST /{action} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(form)}"
    assert b" 303 " in half_close(ports["console"], f"{head}\r\n\r\n{form}".encode())
    half_close(ports["stomp"], CONNECT + send(f"/topic/VirtualTopic.{action}", "after"))
    assert summary(ports, queue)["pending"] == left


@pytest.mark.parametrize("path", ["/admin", "/admin/", "/admin/queues.jsp"])
def test_the_console_is_also_where_activemq_has_it(ports, path):
    assert "<h2>Queues</h2>" in get(ports["console"], path)


def test_a_client_that_closes_while_it_is_not_read_loses_nothing_and_takes_nothing(ports):
    # Somewhat more than the 256 KiB that the broker reads ahead, with its overhead for each.
    count, body = 240, "x" * 1000
    with Client(ports["stomp"]) as client:
        client.send("/queue/ballast", "x" * MEMORY_USAGE, persistent="false")
        with socket.create_connection(split(ports["stomp"]), PATIENCE) as link:
            # The broker's heart-beats tell it that the client has gone.
            link.sendall(b"CONNECT\naccept-version:1.2\nheart-beat:0,100\n\n\0")
            link.sendall(send("/queue/paused", body, headers="persistent:false\n") * count)
            link.sendall(b"SUBSCRIBE\nid:0\ndestination:/queue/paused\n\n\0")
            wait_for(lambda: summary(ports, "/queue/paused")["pending"] > 100, "the first sends")
            # The client's own kernel would discard what it still held at the reset.
            wait_for(lambda: not any(fcntl.ioctl(link, termios.TIOCOUTQ, bytes(4))), "the bytes")
            assert summary(ports, "/queue/paused")["pending"] < count
        # A slower heart-beat on another connection shows that several of those have been sent.
        with socket.create_connection(split(ports["stomp"]), PATIENCE) as clock:
            clock.sendall(b"CONNECT\naccept-version:1.2\nheart-beat:0,500\n\n\0")
            heard = b""
            while not heard.partition(b"\0")[2].startswith(b"\n\n"):
                heard += clock.recv(1000)
        client.subscribe("/queue/ballast")
        client.receive()
    wait_for(lambda: summary(ports, "/queue/paused")["pending"] == count, "the rest")
    wait_for(lambda: summary(ports, "/queue/paused")["consumers"] == 0, "the consumer to go")
    assert summary(ports, "/queue/paused")["dequeued"] == 0
