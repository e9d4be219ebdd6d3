"""`caplabd coordinator` as an operator meets it: starting, stopping, and mistakes in its files."""

import os
import shutil
import socket
import subprocess

import pytest

from ensemble import Ensemble, connected
from support import PATIENCE, wait_for


def refusal(server):
    done = subprocess.run(server.command, capture_output=True, text=True, timeout=PATIENCE)
    return done.returncode, done.stderr.splitlines()[-1]


def test_a_standalone_server_stops_cleanly_and_keeps_its_data(tmp_path):
    with Ensemble(tmp_path, size=1, settings="autopurge.purgeInterval=1\n") as ensemble:
        (server,) = ensemble
        assert server.mode() == "standalone"
        assert server.log.read_text().count("autopurge.purgeInterval") == 1
        with connected(server.address) as client:
            client.create("/kept", b"value")
        status, message = refusal(server)
        assert status == 1 and "in use by another process" in message
        server.child.terminate()
        assert server.child.wait(PATIENCE) == 0
        ensemble.start()
        with connected(server.address) as client:
            assert client.get("/kept")[0] == b"value"


def test_acknowledged_writes_survive_killing_leaders_and_then_everyone(tmp_path):
    with Ensemble(tmp_path, settings="snapCount=150\n") as ensemble:
        paths = []
        for victims in (lambda: [ensemble.leader()],) * 3 + (lambda: ensemble,):
            doomed = victims()
            with connected(ensemble.hosts) as client:
                writes = [client.create_async("/n", sequence=True) for _ in range(200)]
                paths += [write.get(PATIENCE) for write in writes]
            for server in doomed:
                server.kill()
            ensemble.start()
        for server in ensemble:
            with connected(server.address) as client:
                assert {f"/{name}" for name in client.get_children("/")} == {*paths, "/zookeeper"}
        assert len(set(paths)) == 800


def test_a_clone_is_told_of_its_duplicate_myid(tmp_path):
    with Ensemble(tmp_path) as ensemble:
        first, _, clone = ensemble
        clone.kill()
        shutil.copy(first.data / "myid", clone.data)
        status, message = refusal(clone)
        assert status == 2
        assert f"{clone.config}:10: " in message
        assert f"{clone.data / 'myid'} is a duplicate" in message
        wait_for(first.mode, "the real server 1 to serve on")


@pytest.mark.parametrize("size", [1, 3])
def test_the_client_port_is_on_loopback_and_the_servers_own_host(tmp_path, size):
    def listens_on(host):
        with socket.socket() as link:
            return link.connect_ex((host, server.client_port)) == 0

    ensemble = Ensemble(tmp_path, size=size)
    server = ensemble[0]
    text = server.config.read_text().replace("clientPortAddress=127.0.0.1\n", "")
    server.config.write_text(text.replace("server.1=127.0.0.1", "server.1=127.0.0.2"))
    with server:
        wait_for(lambda: server.word("ruok"), "an answer on loopback")
        assert listens_on("127.0.0.2") == (size > 1)
        assert not listens_on("127.0.0.3")
        assert "set clientPortAddress=0.0.0.0" in server.log.read_text()


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_standalone_server_refuses_a_segment_that_is_cut_short(tmp_path, share):
    with Ensemble(tmp_path, size=1) as (server,), connected(server.address) as client:
        for _ in range(20):
            client.create("/n", sequence=True)
    segment = max(server.data.glob("*.segment"))
    os.truncate(segment, int(segment.stat().st_size * share))
    before = server.files()
    for _ in range(2):
        status, message = server.refusal()
        assert status == 1 and f"{segment} is damaged" in message
    assert server.files() == before


@pytest.mark.parametrize("pattern", ["epochs", "snapshot", "manifest*"])
def test_a_damaged_member_keeps_its_files_until_a_leader_replaces_them(tmp_path, pattern):
    with Ensemble(tmp_path, settings="snapCount=10\n") as ensemble:
        victim, witness, _ = ensemble
        with connected(victim.address) as client:
            paths = {client.create("/n", sequence=True)[1:] for _ in range(25)}
        wait_for((victim.data / "snapshot").exists, "a snapshot")
        ensemble.kill()
        for path in victim.data.glob(pattern):
            content = bytearray(path.read_bytes())
            content[9] ^= 1
            path.write_bytes(content)
        data = [victim.data / "snapshot", *victim.data.glob("*.segment")]
        before = [path.read_bytes() for path in data]
        victim.start()
        witness.start()
        wait_for(lambda: "is damaged" in victim.log.read_text(), "the damage to be seen")
        assert not victim.mode() and not witness.mode()
        victim.kill()
        assert [path.read_bytes() for path in data] == before
        ensemble.start()
        with connected(victim.address) as client:
            assert set(client.get_children("/")) == paths | {"zookeeper"}


def test_a_server_with_a_lower_request_limit_still_follows(tmp_path):
    ensemble = Ensemble(tmp_path)
    roomy, narrow, _ = ensemble
    roomy.config.write_text(roomy.config.read_text() + "jute.maxbuffer=4000000\n")
    with ensemble, connected(roomy.address) as writer, connected(narrow.address) as reader:
        writer.create("/large", bytes(2_000_000))
        reader.sync("/")
        assert reader.exists("/large").dataLength == 2_000_000


def test_only_whitelisted_words_are_answered(tmp_path):
    with Ensemble(tmp_path, size=1, settings="4lw.commands.whitelist=ruok\n") as (server,):
        assert server.word("ruok") == "imok"
        assert "not in the whitelist" in server.word("stat")


def test_the_words_have_apaches_fields(ours, apache):
    def fields(server, word, separator):
        lines = server.word(word).splitlines()
        return [line.split(separator)[0] for line in lines if line[:1].isalpha()]

    our_leader, their_leader = ours.leader(), apache.leader()
    for word in ("srvr", "stat"):
        theirs = [it for it in fields(their_leader, word, ":") if not it.startswith("Proposal")]
        assert fields(our_leader, word, ":") == theirs
    assert set(fields(our_leader, "mntr", "\t")) <= set(fields(their_leader, "mntr", "\t"))
    assert "zk_synced_followers\t2\n" in our_leader.word("mntr")
