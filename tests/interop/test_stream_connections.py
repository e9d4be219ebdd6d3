"""Listeners, and clients that are ordinary but not the usual three."""

import socket
import struct
from contextlib import ExitStack

import pytest

from brokers import listens
from kafka_wire import PRODUCE, batch, connect, produce, produce_body, request, timed_batch
from streams import Broker, Stream, running
from support import LOOPBACK, free_ports, wait_for


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    with running(tmp_path_factory.mktemp("single"), 1) as (stream, brokers):
        yield stream, brokers[1]


@pytest.mark.parametrize("acks", [0, -1])
def test_requests_before_a_half_close_are_carried_out_and_answered(single, acks):
    stream, broker = single
    topic, values = f"acks{acks}", [str(n) for n in range(1000)]
    stream.create(topic)
    assert produce(broker.address, topic, batch(b"first")) == 0
    bodies = [produce_body(topic, batch(it.encode()), acks) for it in values]
    with connect(broker.address) as link, link.makefile("rb") as replies:
        link.sendall(b"".join(request(PRODUCE, 3, body) for body in bodies))
        link.shutdown(socket.SHUT_WR)
        answers = 0
        while length := replies.read(4):
            replies.read(*struct.unpack(">i", length))
            answers += 1
    assert answers == (len(values) if acks else 0)
    assert stream.read(topic) == ["first", *values]


def test_lookups_by_time_go_by_the_records_whatever_their_header_claims(single):
    stream, broker = single
    stream.create("times")
    for first, claimed, compressed in [(1000, -1, False), (2000, -1, True), (3000, 3000, True)]:
        assert produce(broker.address, "times", timed_batch(first, claimed, compressed)) == 0
    assert [stream.offset_at("times", it) for it in (1001, 1003, 3002, 3003)] == [1, 3, 8, -1]
    assert len(stream.read("times")) == 9


def test_a_follower_of_another_cluster_is_refused_and_logged_once(single):
    _, broker = single
    # The peers' prefix, the fetch's number and the cluster; then zeros for all else.
    fetch = b"\xca\xb0\0\2" + bytes([1, 7]) + bytes(7)
    for _ in range(2):
        with connect(broker.address) as link, link.makefile("rb") as replies:
            link.sendall(struct.pack(">i", len(fetch)) + fetch)
            assert replies.read(8) == bytes([0, 0, 0, 4, 1, 0, 0, 3])
    assert broker.log.read_text().count("of cluster 0000000000000007") == 1


def test_each_client_is_told_the_addresses_of_the_listener_that_it_came_by(tmp_path):
    with running(tmp_path, 2, "group.initial.rebalance.delay.ms=0\n") as (inside, brokers):
        outside = Stream([f"{LOOPBACK}:{port}" for port in free_ports(2)])
        for broker, address in zip(brokers.values(), outside.addresses, strict=True):
            broker.stop()
            with broker.config.open("a") as config:
                config.write(
                    f"listeners=OUTSIDE://{address},INSIDE://{broker.address}\n"
                    "listener.security.protocol.map=INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT\n"
                    "inter.broker.listener.name=INSIDE\n"
                )
            broker.start()
        wait_for(lambda: all(map(listens, outside.addresses)), "the brokers to listen")
        outside.kcat("-P", "-t", "both", lines=["one"])
        for stream in (inside, outside):
            stream.await_in_sync("both")
            assert [it["name"] for it in stream.describe()["brokers"]] == stream.addresses
            assert stream.kcat("-G", stream.bootstrap, "-o", "beginning", "-e", "both") == ["one"]


def test_a_listener_without_a_host_is_on_loopback_and_its_advertised_address(single, tmp_path):
    (port,) = free_ports(1)
    lines = f"listeners=PLAINTEXT://:{port}\nadvertised.listeners=PLAINTEXT://127.0.0.2:{port}\n"
    with Broker(tmp_path, 1, f"{single[1].coordinators}/hostless", lines) as broker:
        wait_for(lambda: "serves on" in broker.log.read_text(), "the broker to serve")
        assert [listens(f"127.0.0.{n}:{port}") for n in (1, 2, 3)] == [True, True, False]
        assert f"listeners=PLAINTEXT://0.0.0.0:{port}" in broker.log.read_text()


def test_a_follower_rejoins_a_leader_that_idle_clients_have_run_out_of_files(tmp_path):
    with running(tmp_path, 2) as (stream, brokers), ExitStack() as crowd:
        brokers[1].stop()
        brokers[1].command[:0] = ["prlimit", "--nofile=128"]
        brokers[1].start()
        stream.create("crowded")
        brokers[2].stop()
        stream.await_in_sync("crowded", 1)
        for _ in range(200):
            crowd.enter_context(connect(brokers[1].address))
        wait_for(lambda: "turning clients away" in brokers[1].log.read_text(), "a full broker")
        brokers[2].start()
        Stream([brokers[2].address]).await_in_sync("crowded", 2)
