"""Agents as real processes: central control, crashes, and the broker and the stream as sinks."""

import socket
import subprocess

import pytest

from agents import Cluster, append, connect
from stomp_client import Client
from support import CAPLABD, LOOPBACK, PATIENCE, Process, free_ports, wait_for

MESSY = b"\xef\xbb\xbfone\r\n\r\n" + b"x" * 70_000 + b"\n\xff\ntwo"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("agent"), "broker,stream,agent") as cluster:
        yield cluster


def test_a_flow_is_created_changed_stopped_and_deleted(cluster):
    log, files = cluster.files / "life.log", cluster.files
    log.write_text("1\n")
    assert "running" in cluster.create("life", f"file:{log}", f"files:{files}/a")
    wait_for(lambda: cluster.stored("a") == ["1"], "the first line")
    assert "stopped" in cluster.flow("stop", "agent-1", "life")
    append(log, "2\n")
    cluster.flow("change", "agent-1", "life", "--sink", f"files:{files}/b")
    cluster.flow("start", "agent-1", "life")
    wait_for(lambda: cluster.stored("b") == ["2"], "the second line")
    cluster.flow("delete", "agent-1", "life")
    assert cluster.row("life") is None
    assert cluster.stored("a") == ["1"]


def test_a_key_of_another_kind_is_refused_and_hinders_no_change_of_kind(cluster):
    log, out = f"file:{cluster.files}/kind.log", f"files:{cluster.files}/kind"
    key = ["--set", "acknowledge=true"]
    assert "`acknowledge`" in cluster.create("kind", log, out, *key, status=2)
    assert cluster.row("kind") is None
    cluster.create("kind", f"tcp:{LOOPBACK}:{free_ports(1)[0]}", out, *key)
    (cluster.files / "kind.log").write_text("1\n")
    cluster.flow("change", "agent-1", "kind", "--source", log)
    wait_for(lambda: cluster.stored("kind") == ["1"], "the line")
    assert "`every`" in cluster.flow("change", "agent-1", "kind", "--set", "every=1s", status=2)


def test_a_node_without_its_collector_is_stuck_until_that_comes(cluster):
    lines, collector = (f"{LOOPBACK}:{port}" for port in free_ports(2))
    settings = ["--set", "stuck_after=1s", "--set", "acknowledge=true"]
    cluster.create("edge", f"tcp:{lines}", f"collector:{collector}", *settings)

    with connect(lines) as client:
        client.sendall(b"1\r\n\n2")
        client.shutdown(socket.SHUT_WR)
        assert client.makefile().read() == "OK\nOK\n"
    wait_for(lambda: cluster.row("edge")["state"] == "stuck", "the node to be stuck")
    row = cluster.row("edge")
    assert (row["lag"], row["agent_alive"]) == (2, True) and collector in row["error"]
    cluster.create("hub", f"collector:{collector}", f"files:{cluster.files}/hub")
    wait_for(lambda: cluster.row("edge")["lag"] == 0, "the node to catch up")
    assert cluster.stored("hub") == ["1", "2"]


def test_only_what_the_agents_file_allows_is_run_or_touched(cluster):
    files = cluster.files
    for source, sink, cause in [
        (f"file:{files}/../hosts", f"files:{files}/no", "without `..`"),
        (f"file:{files}-too/a.log", f"files:{files}/no", "allow.read"),
        (f"file:{files}/a.log", f"files:{files}-too", "allow.write"),
        ("command:echo a b", f"files:{files}/no", "allow.commands"),
    ]:
        assert cause in cluster.create("no", source, sink, status=2)
    assert cluster.row("no") is None
    cluster.create("echo", "command:echo 'a b'", f"files:{files}/echo")
    wait_for(lambda: cluster.row("echo")["state"] == "finished", "the command")
    assert cluster.stored("echo") == ["a b"]

    # Set while its agent is away, a flow can only be refused by the agent itself.
    cluster.create("early", f"command:touch {files}/ran", f"files:{files}/no", agent="late")
    config = cluster.directory / "late.toml"
    config.write_text(
        f'name = "late"\ndirectory = "late"\ncoordinators = ["{cluster.coordinator}"]\n'
    )
    with Process([CAPLABD, "agent", "--config", config], cluster.directory / "late.log"):
        wait_for(lambda: cluster.row("early")["state"] == "refused", "the refusal")
    assert not (files / "ran").exists() and not (files / "no").exists()


def test_a_queue_gets_the_lines_and_another_the_dead_letters(cluster):
    log, stomp = cluster.files / "queue.log", cluster.addresses("broker", "stomp")[0]
    log.write_bytes(MESSY)
    cluster.create("queue", f"file:{log}", f"queue:{stomp}/logs", "--set", "last_line_after=0.1s")
    with Client(stomp) as good, Client(stomp, auto_decode=False) as dead:
        good.subscribe("/queue/logs")
        dead.subscribe("/queue/logs.dead")
        assert good.bodies(2) == ["one", "two"]
        letters = [body.split(b"\t")[1:] for body in dead.bodies(2)]
        assert letters == [[b"too-long", b"x" * 65_536], [b"not-utf8", b"\xff"]]


def test_the_stream_gets_each_line_with_its_identity_and_its_flaw(cluster):
    log, stream = cluster.files / "stream.log", cluster.addresses("stream")[0]
    log.write_bytes(MESSY)
    sink = f"stream:{stream}/logs"
    cluster.create("stream", f"file:{log}", sink, "--set", "last_line_after=0.1s")
    wait_for(lambda: cluster.row("stream")["delivered"] == 4, "the records")
    command = ["kcat", "-C", "-q", "-b", stream, "-t", "logs", "-c", "4", "-f", "%k %h %S\n"]
    records = subprocess.check_output(command, text=True, timeout=PATIENCE).splitlines()
    expected = ["-0  3", "-1 flaw=too-long 65536", "-2 flaw=not-utf8 1", "-3  3"]
    assert [record[16:] for record in records] == expected


def test_an_agent_killed_with_the_coordinator_away_goes_on_and_loses_nothing(tmp_path):
    lines = [f"line {number}" for number in range(200_000)]
    with Cluster(tmp_path, "agent") as cluster:
        log, out = cluster.files / "app.log", cluster.files / "out"
        log.write_text("")
        cluster.create("app", f"file:{log}", f"files:{out}", "--set", "with_ids=true")
        cluster.members["coordinator-1"].kill()
        append(log, "\n".join(lines[:150_000]) + "\n")
        wait_for(out.exists, "the first lines")
        cluster.members["agent-1"].kill()
        log.rename(f"{log}.1")
        log.write_text("\n".join(lines[150_000:]) + "\n")
        cluster.members["agent-1"].start()
        wait_for(lambda: any(it.endswith(lines[-1]) for it in cluster.stored("out")[-1:]), "all")
        by_identity = dict(line.split("\t") for line in cluster.stored("out"))
        assert list(by_identity.values()) == lines
