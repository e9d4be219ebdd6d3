"""What a centrally set flow can reach through symbolic links, and who may take an agent's flows."""

import pytest

from agents import Agent, Cluster, append, stored
from support import PATIENCE, Process, wait_for

REFUSAL = "a symbolic link leads out of what is allowed"
ALLOW = '[allow]\nread = ["logs", "linked", "single/app.log"]\nwrite = ["out"]'


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("bounds"), "agent") as cluster:
        yield cluster


class Host:
    """An agent that allows some of its folders, and not `private`."""

    def __init__(self, cluster, home):
        self.cluster, self.home, self.node = cluster, home, home.name[-60:]
        for folder in ["logs", "out", "private", "elsewhere", "single"]:
            (home / folder).mkdir()
        (home / "linked").symlink_to("elsewhere")
        self.secret = home / "private/app.log"
        self.secret.write_text("secret")
        settings = f'coordinators = ["{cluster.coordinator}"]\nreport_every = "50ms"\n{ALLOW}'
        self.agent = Agent(home, settings, name=self.node)

    def follow(self, source, sink="out"):
        ends = f"file:{self.home / source}", f"files:{self.home / sink}"
        quick = ["--set", "roll_bytes=1", "--set", "last_line_after=10ms"]
        self.cluster.create(self.node, *ends, *quick, agent=self.node)

    def await_lines(self, *lines):
        wait_for(lambda: stored(self.home / "out") == list(lines), f"the lines {lines}")

    def assert_refused(self):
        def has_leaked():
            out = [it for it in (self.home / "out").glob("*.log") if not it.is_symlink()]
            is_read = any("secret" in it.read_text() for it in out)
            private = {it: it.read_text() for it in self.secret.parent.iterdir()}
            return is_read or private != {self.secret: "secret"}

        def is_refused():
            row = self.cluster.row(self.node)
            return row["state"] == "failing" and REFUSAL in row["error"]

        wait_for(lambda: has_leaked() or is_refused(), "the refusal")
        assert not has_leaked()


@pytest.fixture
def host(cluster, tmp_path):
    host = Host(cluster, tmp_path.resolve())
    with host.agent:
        yield host


@pytest.mark.parametrize(
    ("link", "target", "source", "sink"),
    [
        ("logs/app.log", "private/app.log", "logs/app.log", "out"),
        ("logs/sub", "private", "logs/sub/app.log", "out"),
        ("single/app.log", "private/app.log", "single/app.log", "out"),
        ("out/sub", "private", "logs/plain.log", "out/sub"),
        ("out/sub", "private/new", "logs/plain.log", "out/sub/deeper"),
    ],
)
def test_a_link_out(host, link, target, source, sink):
    (host.home / "logs/plain.log").write_text("1\n")
    (host.home / link).symlink_to(host.home / target)
    host.follow(source, sink)
    host.assert_refused()


@pytest.mark.parametrize("place", ["file", "rotation", "allowed directory", "next file"])
def test_a_later_link_out(host, place):
    log = host.home / "logs/app.log"
    log.write_text("1\n")
    host.follow("logs/app.log")
    host.await_lines("1")
    host.secret.touch()
    if place == "file":
        log.rename(f"{log}.1")
        log.symlink_to(host.secret)
    elif place == "rotation":
        log.with_suffix(".log.1").symlink_to(host.secret)
        log.rename(f"{log}.2")
    elif place == "allowed directory":
        log.parent.rename(host.home / "moved")
        log.parent.symlink_to("private")
    else:
        (host.home / f"out/{host.node}.{host.node}.00000002.log").symlink_to(host.secret)
        append(log, "2\n")
    host.assert_refused()


def test_links_within(host):
    (host.home / "elsewhere/real.log").write_text("1\n")
    (host.home / "logs/app.log").symlink_to(host.home / "linked/real.log")
    (host.home / "linked/first.log").symlink_to("../logs/app.log")
    (host.home / "out/here").symlink_to(".")
    host.follow("linked/first.log", "out/here")
    host.await_lines("1")


def test_an_allowed_file_rotates(host):
    log = host.home / "single/app.log"
    log.write_text("1\n")
    host.follow("single/app.log")
    host.await_lines("1")
    host.cluster.flow("stop", host.node, host.node)
    append(log, "2\n")
    log.rename(log.with_name("app.old"))
    log.write_text("3\n")
    host.cluster.flow("start", host.node, host.node)
    host.await_lines("1", "2", "3")


def test_an_agents_own_flow_follows_any_link(tmp_path):
    (tmp_path / "private.log").write_text("1\n")
    (tmp_path / "app.log").symlink_to("private.log")
    with Agent(tmp_path, '[flows.app]\nsource = "file:app.log"\nsink = "files:out"'):
        wait_for(lambda: stored(tmp_path / "out") == ["1"], "the line")


def test_a_second_agent_gets_the_name_and_its_flows_only_once_the_first_is_gone(cluster, tmp_path):
    settings = f'coordinators = ["{cluster.coordinator}"]\n[allow]\nread = ["{tmp_path}"]\n'
    settings += f'write = ["{tmp_path}"]'
    first, second = (Agent(tmp_path / it, settings, name="twin") for it in ["first", "second"])
    (tmp_path / "app.log").write_text("1\n")
    with first:
        cluster.create("twin", f"file:{tmp_path}/app.log", f"files:{tmp_path}/out", agent="twin")
        wait_for(lambda: stored(tmp_path / "out") == ["1"], "the line")
        with second:
            wait_for(lambda: "twin" in second.log.read_text(), "the second agent to ask")
            assert f'is held by an agent in "{first.data}' in second.log.read_text()
            assert not (second.data / "nodes").exists()
            first.child.terminate()
            second.await_log("twin carries")


def test_a_second_agent_cannot_have_the_same_directory(tmp_path):
    first = Agent(tmp_path)
    first.add_port("lines", "files:out")
    with first:
        first.await_log("lines carries")
        with Process(first.command, tmp_path / "second.log") as second:
            assert second.child.wait(PATIENCE) != 0
        assert first.running and str(first.data) in second.log.read_text()
