"""A broker that meets another cluster stops untouched, and that cluster goes on."""

import re
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest

from brokers import Cluster
from ensemble import Ensemble, connected
from replicas import ORDERS, Replica, contents, interfaces, master, refusal, standalone, waiting
from stomp_client import Client
from support import CAPLABD, HERE, LOOPBACK, PATIENCE, Process, free_ports, wait_for
from up import Up

FIXTURES = HERE / "fixtures" / "format-1"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory):
    with Ensemble(tmp_path_factory.mktemp("coordinator"), size=1) as ensemble:
        yield ensemble.hosts


@pytest.fixture
def brokers(tmp_path, coordinator, stack):
    """Three brokers that hold the orders."""
    brokers = [stack.enter_context(Replica(tmp_path / name, coordinator)) for name in "abc"]
    with Client(master(brokers).stomp) as client:
        client.send("/queue/orders", *ORDERS)
    wait_for(lambda: all(it.has_joined() for it in brokers), "every broker to join")
    return brokers


@pytest.fixture
def stranger(tmp_path, coordinator, stack):
    """A stopped broker of a cluster that has had more elections, set to the path of `brokers`."""
    path = f"/other-{tmp_path.name}"
    pair = [stack.enter_context(Replica(tmp_path / name, coordinator, path)) for name in "xy"]
    for _ in range(4):
        leader = master(pair)
        leader.stop()
        leader.start()
    master(pair)
    for broker in pair:
        broker.stop()
    pair[0].edit(path, f"/{tmp_path.name}")
    return pair[0]


def test_a_broker_of_another_cluster_deposes_nobody(brokers, stranger):
    leader = master(brokers)
    for _ in range(2):
        words = refusal(stranger, stranger.data)
    assert all(word in words for word in (stranger.cluster(), leader.cluster(), "zkAddress"))
    assert waiting(leader.stomp) == ORDERS
    assert leader.log.read_text().count(stranger.cluster()) == 1

    slave = next(it for it in brokers if it is not leader)
    slave.stop()
    shutil.rmtree(slave.data)
    shutil.copytree(stranger.data, slave.data)
    assert leader.cluster() in refusal(slave, slave.data)
    shutil.rmtree(slave.data)
    slave.start()
    wait_for(slave.has_joined, "the emptied broker to join")
    leader.stop()
    assert waiting(master(brokers).stomp) == ORDERS


def test_a_stranger_that_comes_first_to_an_emptied_coordinator(brokers, stranger, tmp_path, stack):
    ensemble = stack.enter_context(Ensemble(tmp_path, size=1))
    for broker in brokers:
        broker.stop()
    for broker in [stranger, *brokers]:
        old = broker.config.read_text().split('zkAddress="')[1].split('"')[0]
        broker.edit(old, ensemble.hosts)
    before = contents(stranger.data)
    stranger.start()
    with connected(ensemble.hosts) as client:
        wait_for(lambda: client.exists(f"/{tmp_path.name}/registry"), "the stranger to come")
    for broker in brokers:
        broker.start()
    assert stranger.child.wait(PATIENCE) == 2
    assert contents(stranger.data) == before
    assert waiting(master(brokers).stomp) == ORDERS


def test_a_second_cluster_with_empty_directories_on_one_path(brokers, coordinator, tmp_path, stack):
    def newcomer(name, **settings):
        broker = Replica(tmp_path / name, coordinator, **settings)
        stack.callback(broker.kill)
        return broker

    surplus, single, named = newcomer("d"), newcomer("e", replicas=1), newcomer("f")
    named.edit("useJmx", 'brokerName="billing" useJmx')
    assert "all 3 replicas are there" in refusal(surplus, surplus.data)
    assert "3 replicas, not 1" in refusal(single, single.data)
    assert "another name" in refusal(named, named.data)

    listen, bind = free_ports(2)
    (tmp_path / "kv.toml").write_text(
        f'directory = "kv"\nlisten = "{LOOPBACK}:{listen}"\nbind = "{LOOPBACK}:{bind}"\n'
        f'[store]\ncoordinators = ["{coordinator}"]\npath = "/{tmp_path.name}"\n'
    )
    kv = Process([CAPLABD, "kv", "--config", tmp_path / "kv.toml"], tmp_path / "kv.log")
    stack.callback(kv.kill)
    assert "cluster of broker servers" in refusal(kv, tmp_path / "kv")
    assert waiting(master(brokers).stomp) == ORDERS


def test_a_new_machine_takes_the_place_and_the_vote_of_an_absent_one(
    brokers, coordinator, tmp_path, stack
):
    leader = master(brokers)
    gone, other = (it for it in brokers if it is not leader)
    gone.stop()
    successor = stack.enter_context(Replica(tmp_path / "d", coordinator))
    wait_for(successor.has_joined, "the new broker to catch up")
    other.stop()
    with Client(leader.stomp) as client:
        client.send("/queue/orders", "order late")
    leader.stop()
    successor.stop()
    # These two lack the last order, and would be a quorum if both still had a vote.
    other.start()
    assert "its replica was replaced" in refusal(gone, gone.data)
    successor.start()
    assert waiting(master([*brokers, successor]).stomp) == [*ORDERS, "order late"]


def test_copies_of_a_single_broker_s_directory_make_a_cluster(coordinator, tmp_path, stack):
    single = standalone(tmp_path / "single")
    with single, Client(master([single]).stomp) as client:
        client.send("/queue/orders", *ORDERS)
    brokers = [Replica(tmp_path / name, coordinator) for name in "abc"]
    for broker in brokers:
        shutil.copytree(single.data, broker.data)
        stack.enter_context(broker)
    wait_for(lambda: all(it.has_joined() for it in brokers), "every broker to join")
    master(brokers).stop()
    assert waiting(master(brokers).stomp) == ORDERS


def test_a_member_of_a_cluster_that_was_built_from_a_copy_is_refused(
    brokers, coordinator, tmp_path, stack
):
    brokers[0].stop()
    path = f"/staging-{tmp_path.name}"
    copies = [Replica(tmp_path / name, coordinator, path) for name in "xy"]
    for copy in copies:
        shutil.copytree(brokers[0].data, copy.data)
        stack.enter_context(copy)
    assert waiting(master(copies).stomp) == ORDERS
    for copy in copies:
        copy.stop()
    copies[0].edit(path, f"/{tmp_path.name}")
    assert "a backup or a copy" in refusal(copies[0], copies[0].data)
    brokers[0].start()
    wait_for(brokers[0].has_joined, "the original to join")


def test_a_directory_moves_to_a_new_address_but_a_snapshot_does_not(
    brokers, coordinator, tmp_path, stack
):
    leader = master(brokers)
    original = next(it for it in brokers if it is not leader)
    moved = Replica(tmp_path / "d", coordinator)
    stack.callback(moved.kill)
    shutil.copytree(original.data, moved.data)
    assert "all 3 replicas are there" in refusal(moved, moved.data)
    original.stop()
    shutil.rmtree(moved.data)
    shutil.copytree(original.data, moved.data)
    moved.start()
    wait_for(moved.has_joined, "the moved broker to join")
    assert "not the latest directory" in refusal(original, original.data)


def test_a_directory_that_ran_standalone_cannot_go_back(brokers, tmp_path):
    broker, single = brokers[0], standalone(tmp_path / "single")
    broker.stop()
    mark = broker.data / f"cluster-{broker.cluster()}"
    mark.unlink()
    broker.data.rename(single.data)
    with single:
        master([single])
    single.data.rename(broker.data)
    assert mark.name not in refusal(broker, broker.data)
    mark.touch()
    assert "not the latest directory" in refusal(broker, broker.data)


def test_a_backup_does_not_vote_unless_all_start_on_a_new_path(brokers, tmp_path):
    def restore(broker):
        shutil.rmtree(broker.data)
        shutil.copytree(broker.data.with_name("backup"), broker.data)

    restored, intact, lagging = brokers
    for broker in brokers:
        broker.stop()
        shutil.copytree(broker.data, broker.data.with_name("backup"))
    restored.start()
    intact.start()
    with Client(master(brokers).stomp) as client:
        client.send("/queue/orders", "order late")
    restored.stop()
    intact.stop()
    restore(restored)
    lagging.start()
    assert "a backup or a copy" in refusal(restored, restored.data)
    shutil.rmtree(restored.data)
    restored.start()
    intact.start()
    assert waiting(master(brokers).stomp) == [*ORDERS, "order late"]

    for broker in brokers:
        broker.stop()
        restore(broker)
        broker.edit(f'zkPath="/{tmp_path.name}"', f'zkPath="/restored-{tmp_path.name}"')
    for broker in brokers:
        broker.start()
    wait_for(lambda: all(it.has_joined() for it in brokers), "every broker to join")
    assert waiting(master(brokers).stomp) == ORDERS


def test_brokers_of_the_last_release_open_whole_and_refuse_its_strangers(tmp_path):
    shutil.copytree(FIXTURES / "broker" / "cluster", tmp_path, dirs_exist_ok=True)
    with Cluster(tmp_path) as cluster:
        leader = cluster.master()
        assert waiting(leader.listen["stomp"]) == ORDERS
        marks = [it.name for it in tmp_path.glob("broker-*/data/cluster-*")]
        assert marks == 3 * marks[:1]

        slave = next(it for it in cluster.brokers if it is not leader)
        slave.kill()
        data = tmp_path / slave.name / "data"
        shutil.rmtree(data)
        shutil.copytree(FIXTURES / "broker" / "stranger", data)
        assert marks[0].replace("-", " ") in refusal(slave, data)
        shutil.rmtree(data)
        shutil.copytree(FIXTURES / "broker" / "cluster" / slave.name / "data", data)
        assert "names no cluster" in refusal(slave, data)
        assert waiting(cluster.master().listen["stomp"]) == ORDERS


def test_key_value_servers_of_the_last_release_open_whole(tmp_path):
    shutil.copytree(FIXTURES / "kv-primary", tmp_path, dirs_exist_ok=True)
    with Up(tmp_path, "kv", 3) as cluster:
        server, other, _ = cluster.with_role("kv")
        command = ["redis-cli", "-c", "--raw", "-u", f"redis://{other.listen['client']}"]
        for number, order in enumerate(ORDERS):
            value = subprocess.check_output([*command, "get", f"key-{number}"], timeout=PATIENCE)
            assert value.decode().strip() == order
        assert len({it.name for it in tmp_path.glob("kv-*/data/cluster-*")}) == 1

        server.kill()
        data = tmp_path / server.name / "data"
        next(data.glob("cluster-*")).rename(data / "cluster-00000000000000ff")
        assert "cluster 00000000000000ff" in refusal(server, data)


def test_a_broker_that_waits_for_its_coordinator_says_so_and_stops_when_told(tmp_path, stack):
    silent = stack.enter_context(socket.create_server((LOOPBACK, 0)))
    broker = Replica(tmp_path / "a", f"{LOOPBACK}:{silent.getsockname()[1]}")
    broker.edit('"10s"', '"100ms"')
    with broker:
        wait_for(lambda: "waiting for the coordinator" in broker.log.read_text(), "its warning")
        broker.stop()


def test_a_replication_port_that_the_file_does_not_name_stays_narrow(coordinator, tmp_path):
    broker = Replica(tmp_path / "a", coordinator, replicas=1)
    bind = re.search('bind="[^"]*"', broker.config.read_text())[0]
    broker.edit(bind, 'hostname="127.0.0.77"')
    with broker:
        broker.await_service()
        assert interfaces(broker, 61619) == {"127.0.0.77", LOOPBACK}
    assert 'bind="tcp://0.0.0.0:61619"' in broker.log.read_text()
