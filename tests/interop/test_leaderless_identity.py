"""A leaderless cluster and a directory, or a node, of another."""

import pytest

from leaderless import Node, Nodes
from support import HERE, LOOPBACK, free_ports, wait_for

FIXTURE = HERE / "fixtures/format-1/kv-leaderless"
SLOPPY = "sloppy = true\nr = 1\nw = 1"


def twin(folder, size, settings="", members=None):
    """A stopped cluster whose value and tombstone would both win over ours."""
    with Nodes(folder / "theirs", size, settings, members) as theirs:
        theirs.start()
        for value in ("a", "b", "c", "theirs"):
            theirs.put("shared", value)
        theirs[0].wait_until("0", "del", "kept")
        theirs.put("foreign", "theirs")
        theirs[-1].wait_for_info("tombstones:1")
    return theirs


def fill(ours):
    ours.start()
    ours.put("shared", "ours")
    ours.put("kept", "ours")


def assert_unharmed(*nodes):
    for node in nodes:
        assert node.running
        for key, value in [("shared", "ours"), ("kept", "ours"), ("foreign", "")]:
            node.wait_until(value, "get", key)


@pytest.mark.parametrize("size, settings", [(3, ""), (2, ""), (3, SLOPPY)])
def test_a_node_with_a_foreign_directory_stops_untouched(tmp_path, size, settings):
    with Nodes(tmp_path, size, settings) as ours:
        theirs = twin(tmp_path, size, settings, ours.members)
        fill(ours)
        first, last = ours[0], ours[-1]
        last.replace_data(theirs[-1].data)
        for _ in range(2):
            last.start()
            message = last.last_words()
        assert first.cluster in message and last.cluster in message and "empty" in message
        assert last.files() == theirs[-1].files()
        first.wait_for_log(last.cluster)
        assert first.log.read_text().count(last.cluster) == 1

        last.replace_data()
        ours.start()
        last.wait_until("ours", "peek", "kept")
        last.wait_until("ours", "peek", "shared")
        assert_unharmed(*ours)


def test_a_stranger_that_starts_first_serves_nobody_and_names_no_wiped_node(tmp_path):
    with Nodes(tmp_path, 3) as ours:
        theirs = twin(tmp_path, 3, members=ours.members)
        fill(ours)
        ours.kill()
        survivor, wiped, stranger = ours
        stranger.replace_data(theirs[2].data)
        wiped.replace_data()
        stranger.start()
        wiped.start()
        stranger.wait_for_info("role:waiting")
        survivor.start()
        survivor.wait_for_log(stranger.cluster)
        for words in [("get", "shared"), ("peek", "shared"), ("set", "shared", "lost")]:
            assert stranger.ask(*words).startswith("TRYAGAIN")
        assert wiped.cluster is None and stranger.files() == theirs[2].files()

        # One directory against another decides nothing, so the operator says which is right.
        wiped.kill()
        (wiped.data / f"cluster-{survivor.cluster}").touch()
        wiped.start()
        assert survivor.cluster in stranger.last_words()
        assert stranger.files() == theirs[2].files()
        stranger.replace_data()
        ours.start()
        assert_unharmed(*ours)


def test_of_two_members_ours_goes_on_when_the_stranger_starts_first(tmp_path):
    theirs = twin(tmp_path, 2, SLOPPY)
    with Nodes(tmp_path, 2, SLOPPY) as ours:
        fill(ours)
        ours.kill()
        ours[1].replace_data(theirs[1].data)
        ours[1].start()
        ours[1].wait_for_info("role:waiting")
        ours[0].start()
        ours[0].wait_until("OK", "set", "more", "ours")
        assert ours[0].cluster in ours[1].last_words()
        assert_unharmed(ours[0])
        assert ours[1].files() == theirs[1].files()


def test_a_node_of_another_cluster_that_calls_ours_stops(tmp_path):
    theirs = twin(tmp_path, 3)
    with Nodes(tmp_path, 3) as ours:
        fill(ours)
        members = [*ours.members[:2], f"{LOOPBACK}:{free_ports(1)[0]}"]
        stranger = Node(tmp_path / "stranger", 3, members)
        stranger.replace_data(theirs[2].data)
        with stranger:
            assert ours[0].cluster in stranger.last_words()
        assert stranger.files() == theirs[2].files()
        assert_unharmed(*ours)


def test_with_quorums_of_one_a_node_serves_alone_new_or_restarted(tmp_path):
    with Nodes(tmp_path, 3, SLOPPY) as ours:
        ours[1].start()
        ours[1].wait_until("OK", "set", "early", "1")
        ours.start()
        ours[0].wait_for_disk("early")
        ours.kill()
        ours[0].start()
        ours[0].wait_until("1", "get", "early")


def assert_holds_the_fixture(node, verb):
    def siblings(key):
        return sorted(node.ask(verb, key).split("\n")[1:])

    wait_for(lambda: siblings("cart") == ["eggs", "milk"], "the siblings")
    for number in range(8):
        assert siblings(f"key-{number}") == ([] if number < 2 else [f"value {number}"])


def test_format_1_opens_whole_and_gains_an_identity_once_all_have_met(tmp_path):
    with Nodes(tmp_path, 3, 'versions = "vector"') as nodes:
        for number, node in enumerate(nodes, 1):
            node.replace_data(FIXTURE / str(number))
        for node in nodes[1:]:
            node.start()
        for node in nodes[1:]:
            node.wait_for_info("keys:7", "tombstones:2")
            assert_holds_the_fixture(node, "vget")
        nodes[1].wait_until("OK", "set", "new", "1")
        assert [node.cluster for node in nodes] == [None] * 3

        nodes.start()
        nodes.kill()
        nodes.start()
        for node in nodes:
            node.wait_for_info("keys:8", "tombstones:2")
            assert_holds_the_fixture(node, "peek")


def test_a_directory_of_format_1_is_a_stranger_to_a_cluster_that_formed_without_it(tmp_path):
    with Nodes(tmp_path, 3, 'versions = "vector"') as ours:
        ours.start()
        ours[2].replace_data(FIXTURE / "3")
        before = ours[2].files()
        ours[2].start()
        assert ours[0].cluster in ours[2].last_words()
        assert ours[2].files() == before
        ours[0].wait_for_info("keys:0", "tombstones:0")
