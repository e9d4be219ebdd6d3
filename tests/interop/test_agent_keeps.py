"""An agent loses nothing to damage, to a stop, to a tidy operator or to an upgrade."""

import resource
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents import Agent, Cluster, append, connect, hand_over, stored
from ensemble import connected
from support import HERE, LOOPBACK, PATIENCE, free_ports, wait_for

SMALL_SEGMENTS = "spool_bytes = 131072"


def text_of(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def flip(path, *offsets):
    data = bytearray(path.read_bytes())
    for offset in offsets:
        data[offset] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("acknowledge", ["true", "false"])
def test_a_client_that_half_closes_has_every_line_taken_and_answered(tmp_path, acknowledge):
    agent, lines = Agent(tmp_path), [str(number) for number in range(100_000)]
    address = agent.add_port("lines", "files:out", f"acknowledge = {acknowledge}")
    with agent, connect(address) as link, ThreadPoolExecutor() as pool:
        answers = pool.submit(link.makefile().read)
        link.sendall(text_of(lines).rstrip())
        link.shutdown(socket.SHUT_WR)
        assert answers.result() == ("OK\n" * len(lines) if acknowledge == "true" else "")
        wait_for(lambda: stored(tmp_path / "out") == lines, "the lines")


def test_a_source_with_only_a_port_listens_on_loopback_alone(tmp_path):
    (port,) = free_ports(1)
    with Agent(tmp_path, f'[flows.lines]\nsource = "tcp:{port}"\nsink = "files:out"') as agent:
        wait_for(lambda: not agent.running or "name an interface" in agent.log.read_text(), "it")
        assert agent.running, agent.log.read_text()
        connect(f"{LOOPBACK}:{port}").close()
        with socket.socket() as probe:
            # This would be in use if the agent had the port on every interface.
            probe.bind(("127.0.0.2", port))


def test_a_stop_takes_the_lines_that_have_already_come(tmp_path):
    agent, lines = Agent(tmp_path), [f"{number:01000}" for number in range(600)]
    address = agent.add_port("lines", "files:out")
    with agent, connect(address) as link:
        link.sendall(b"first\n")
        wait_for(lambda: stored(tmp_path / "out"), "the first line")
        agent.child.send_signal(signal.SIGSTOP)
        link.sendall(text_of(lines))
        agent.child.terminate()
        agent.child.send_signal(signal.SIGCONT)
        assert agent.child.wait(PATIENCE) == 0
    with agent:
        wait_for(lambda: set(stored(tmp_path / "out")) == {"first", *lines}, "the lines")


def test_events_go_to_a_new_file_once_the_last_is_removed(tmp_path):
    agent, out = Agent(tmp_path), tmp_path / "out"
    address = agent.add_port("lines", "files:out", "acknowledge = true")
    with agent, connect(address) as link:
        hand_over(link, ["1"])
        wait_for(lambda: stored(out) == ["1"], "the first line")
        shutil.rmtree(out)
        hand_over(link, ["2"])
        wait_for(lambda: stored(out) == ["2"], "the second line")


def test_a_node_that_can_open_no_file_waits_and_loses_nothing(tmp_path):
    agent, lines = Agent(tmp_path), [f"{number:0100}" for number in range(3_000)]
    address = agent.add_port("lines", "files:out", SMALL_SEGMENTS)
    with agent, connect(address) as link, ThreadPoolExecutor() as pool:
        link.sendall(b"first\n")
        wait_for(lambda: stored(tmp_path / "out"), "the first line")
        limits = resource.prlimit(agent.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        sending = pool.submit(link.sendall, text_of(lines))
        agent.await_log("manifest.new: Too many open files")
        resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, limits)
        sending.result()
        wait_for(lambda: stored(tmp_path / "out") == ["first", *lines], "the lines")


@pytest.mark.parametrize("harm", ["manifests", "a bit", "a write", "a segment", "a bit in use"])
def test_damage_to_a_spool_costs_only_the_events_that_it_destroys(tmp_path, harm):
    agent, out = Agent(tmp_path), tmp_path / "out"
    lines = [f"<{number:03}>" + "x" * 600 for number in range(50)]
    address = agent.add_port("lines", "files:out", f"acknowledge = true\n{SMALL_SEGMENTS}")
    # A file in the place of the sink's directory keeps the events in the spool.
    out.touch()
    with agent, connect(address) as link:
        for line in lines:
            hand_over(link, [line])
        spool = agent.data / "nodes/lines"
        victim = next(it for it in spool.glob("*.segment") if b"<015>" in it.read_bytes())
        data = victim.read_bytes()
        if harm != "a bit in use":
            agent.kill()
        lost = []
        if harm == "manifests":
            for manifest in spool.glob("manifest*"):
                flip(manifest, 9)
        elif harm == "a write":
            flip(victim, data.index(b"<015>"), data.index(b"<015>") + 512)
            lost = [lines[15]]
        elif harm == "a segment":
            victim.unlink()
            lost = [line for line in lines if line[:5].encode() in data]
        else:
            with victim.open("r+b") as file:
                file.seek(data.index(b"<015>"))
                file.write(b"=")
        out.unlink()
        agent.start()
        agent.await_log("damaged")
        with connect(address) as second:
            hand_over(second, ["last"])
        wait_for(lambda: "last" in stored(out), "the spool to drain")
        assert stored(out) == [line for line in [*lines, "last"] if line not in lost]


def test_central_flows_outlast_a_damaged_file_and_a_coordinator_that_forgets_them(tmp_path):
    with Cluster(tmp_path, "agent") as cluster:
        log, agent = cluster.files / "app.log", cluster.members["agent-1"]
        log.write_text("")
        cluster.create("app", f"file:{log}", f"files:{cluster.files}/out")
        wait_for(lambda: cluster.row("app")["state"] == "running", "the flow")
        agent.kill()
        flip(agent.log.with_name("data") / "flows", 20)
        with connected(cluster.coordinator) as client:
            client.delete("/agents", recursive=True)
        agent.start()
        append(log, "1\n")
        wait_for(lambda: cluster.stored("out") == ["1"], "the line")
        wait_for(lambda: (cluster.row("app") or {}).get("flow"), "the coordinator to have the flow")


def test_a_directory_of_format_1_gives_its_flows_its_place_and_its_events(tmp_path):
    # Its central flow had delivered `one` and spooled `two`, and its own had spooled `a` and `b`.
    shutil.copytree(HERE / "fixtures/format-1/agent", tmp_path / "data")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/app.log.1").write_text("one\ntwo\nthree\n")
    (tmp_path / "logs/app.log").write_text("four\n")
    absent = f"{LOOPBACK}:{free_ports(1)[0]}"
    # The flow's paths are absolute, and so begin like this to lead to any test's folder.
    allow = '[allow]\nread = ["/proc/self/cwd/logs"]\nwrite = ["/proc/self/cwd/out"]'
    agent = Agent(tmp_path, f'coordinators = ["{absent}"]\n{allow}')
    agent.add_port("lines", "files:own")
    with agent:
        wait_for(lambda: len(stored(tmp_path / "out")) >= 3, "the central flow")
        wait_for(lambda: stored(tmp_path / "own") == ["a", "b"], "its own flow")
    events = [line[16:] for line in stored(tmp_path / "out")]
    assert events == ["-1\ttwo", "-2\tthree", "-3\tfour"]
