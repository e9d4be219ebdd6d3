"""A server of another ensemble stops untouched, and directories of format 1 gain an identity.

In the fixtures, the ensemble has `/kept/0` to `/kept/29`, of which server 3 missed the last five,
and a client once wrote to `/zookeeper/config`. The standalone server has `/alone/0` to `/alone/9`,
and a later epoch than the ensemble.
"""

import pytest

from ensemble import FIXTURES, Ensemble, connected
from support import wait_for

QUICK = "tickTime=500\ninitLimit=120\nsyncLimit=60\nmaxSessionTimeout=60000\n"


def fill(ensemble, top, count):
    with connected(ensemble.hosts) as client:
        for n in range(count):
            client.create(f"{top}/{n}", f"value {n}".encode(), makepath=True)


def assert_holds(servers, top, count):
    for server in servers:
        with connected(server.address) as client:
            assert set(client.get_children("/")) == {top[1:], "zookeeper"}
            values = {it: client.get(f"{top}/{it}")[0] for it in client.get_children(top)}
        assert values == {str(n): f"value {n}".encode() for n in range(count)}


def assert_turned_away(stranger, cluster):
    before, own = stranger.files(), stranger.cluster()
    status, message = stranger.refusal()
    assert status == 2 and f"cluster {cluster}" in message and "empty directory" in message
    assert (f"belongs to cluster {own}" if own else "has no identity") in message
    assert stranger.files() == before


def logs(server, words):
    wait_for(lambda: words in server.log.read_text(), f"{server.log} to say {words}")


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """The third directory of an ensemble with more elections and more writes than ours."""
    with Ensemble(tmp_path_factory.mktemp("theirs"), settings=QUICK) as ensemble:
        for _ in range(4):
            ensemble.kill()
            ensemble.start()
        fill(ensemble, "/theirs", 40)
    return ensemble[2].data


@pytest.fixture
def stopped(tmp_path):
    """An ensemble that has not been started."""
    ensemble = Ensemble(tmp_path, settings=QUICK)
    yield ensemble
    ensemble.kill()


@pytest.fixture
def healthy(stopped):
    stopped.start()
    fill(stopped, "/kept", 10)
    return stopped


@pytest.fixture
def released(stopped):
    for n, server in enumerate(stopped, 1):
        server.replace_data(FIXTURES / f"server-{n}")
    return stopped


def test_a_foreign_directory_in_a_running_ensemble(healthy, theirs):
    first, second, third = healthy
    third.replace_data(theirs)
    for _ in range(2):
        assert_turned_away(third, first.cluster())
    healthy.start(first, second)
    assert_holds([first, second], "/kept", 10)
    warnings = [it.log.read_text().count("of another ensemble") for it in (first, second)]
    assert max(warnings) == 1
    third.replace_data()
    healthy.start()
    assert third.cluster() == first.cluster()
    assert_holds([third], "/kept", 10)


def test_a_stranger_that_starts_first_waits_and_serves_nobody(healthy, theirs):
    first, second, third = healthy
    healthy.kill()
    third.replace_data(theirs)
    before = third.files()
    third.start()
    wait_for(lambda: "not currently serving" in third.word("srvr"), "the stranger to start")
    first.start()
    logs(first, "of another ensemble")
    assert first.running and third.running and not third.mode()
    healthy.start(first, second)
    wait_for(lambda: not third.running, "the stranger to stop")
    assert third.child.returncode == 2 and third.files() == before
    assert_holds([first, second], "/kept", 10)


def test_a_wiped_server_does_not_side_with_a_stranger(healthy, theirs, tmp_path):
    first, second, third = healthy
    healthy.kill()
    own = third.data.rename(tmp_path / "own")
    third.data.mkdir()
    (third.data / "myid").write_text("3\n")
    third.replace_data(theirs)
    second.replace_data()
    before = third.files()
    second.start()
    third.start()
    wait_for(lambda: second.word("ruok") and third.word("ruok"), "both to start")
    first.start()
    logs(first, "of another ensemble")
    assert all(it.running and not it.mode() for it in healthy)
    assert second.cluster() is None and third.files() == before
    third.replace_data(own)
    healthy.start()
    assert second.cluster() == first.cluster()
    assert_holds(healthy, "/kept", 10)


@pytest.mark.parametrize("mishap", ["none", "down", "wiped"])
def test_a_server_of_another_ensemble_that_lists_ours(healthy, theirs, tmp_path, mishap):
    first, second, third = healthy
    stranger = Ensemble(tmp_path / "other", settings=QUICK)[2]
    stranger.replace_data(theirs)
    lines = stranger.config.read_text().splitlines()
    listed = [it for it in first.config.read_text().splitlines() if it.startswith("server.")]
    lines = [it for it in lines if not it.startswith(("server.1", "server.2"))] + listed[:2]
    stranger.config.write_text("\n".join(lines))
    if mishap == "down":
        first.kill()
    elif mishap == "wiped":
        first.replace_data()
        first.start()
    assert_turned_away(stranger, second.cluster())
    healthy.start()
    assert first.cluster() == second.cluster() == third.cluster()
    assert_holds(healthy, "/kept", 10)


def test_a_member_that_ran_standalone_cannot_overrule_its_ensemble(healthy):
    first, second, third = healthy
    healthy.kill()
    text = third.config.read_text()
    third.config.write_text(text.replace("\nserver.", "\n#server."))
    for _ in range(3):
        healthy.start(third)
        assert_holds([third], "/kept", 10)
        third.kill()
    third.config.write_text(text)
    healthy.start(first, second)
    assert_turned_away(third, first.cluster())


def test_a_survivors_directory_starts_an_ensemble_of_other_servers(healthy, tmp_path):
    survivor = healthy.leader()
    healthy.kill()
    larger = Ensemble(tmp_path / "larger", size=4, settings=QUICK)
    for server in larger[:3]:
        server.replace_data(survivor.data)
    with larger:
        assert_holds(larger, "/kept", 10)
        assert {it.cluster() for it in larger} == {survivor.cluster()}
        with connected(larger.hosts) as client:
            assert f":{larger[3].quorum_port}:" in client.get("/zookeeper/config")[0].decode()


def test_an_ensemble_of_format_1_opens_whole(released):
    released.start()
    assert_holds(released, "/kept", 30)
    assert released[0].cluster() and len({it.cluster() for it in released}) == 1
    answers = set()
    for server in released:
        with connected(server.address) as client:
            answers.add(client.get("/zookeeper/config"))
    ((text, stat),) = answers
    assert text.decode().count(":participant\n") == 3 and stat.version == 2


def test_a_standalone_server_of_format_1_opens_whole_and_keeps_its_identity(tmp_path):
    ensemble = Ensemble(tmp_path, size=1)
    ensemble[0].replace_data(FIXTURES / "standalone")
    clusters = set()
    for _ in range(2):
        with ensemble:
            assert_holds(ensemble, "/alone", 10)
            clusters.add(ensemble[0].cluster())
    assert len(clusters) == 1 and None not in clusters


def test_a_server_that_missed_the_migration_makes_a_majority_afterwards(released):
    first, second, third = released
    released.start(first, second)
    released.kill()
    assert first.cluster() and not third.cluster()
    released.start(first, third)
    assert first.cluster() == second.cluster() == third.cluster()
    assert_holds([first, third], "/kept", 30)


@pytest.mark.parametrize("migrated", [False, True])
def test_a_foreign_directory_of_format_1(released, migrated):
    first, second, third = released
    third.replace_data(FIXTURES / "standalone")
    before = third.files()
    if not migrated:
        third.start()
        first.start()
        logs(first, "of another ensemble")
    released.start(first, second)
    assert_turned_away(third, first.cluster())
    assert third.files() == before
    assert_holds([first, second], "/kept", 30)
