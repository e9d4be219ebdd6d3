"""Leaderless nodes whose files were damaged while they were stopped."""

import pytest

from leaderless import Nodes
from support import wait_for

KEYS = [f"key-{number}" for number in range(10)]
SECTOR = 512
WARNING = "acknowledged writes may be missing"


def fill_and_stop(nodes):
    nodes.start()
    for key in KEYS:
        nodes.put(key, f"value of {key}")
    nodes.kill()


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def spoil(node, how, text=b"value of key-5"):
    """Damages the record with `text`, and gives its segment."""
    segment = next(it for it in sorted(node.data.glob("*.segment")) if text in it.read_bytes())
    offset = segment.read_bytes().index(text)
    if how == "flipped":
        flip(segment, offset)
    elif how == "erased":
        # The whole write, so that its parity cannot mend it.
        content, start = bytearray(segment.read_bytes()), offset - offset % SECTOR
        content[start : start + 2 * SECTOR] = bytes(2 * SECTOR)
        segment.write_bytes(content)
    else:
        segment.write_bytes(segment.read_bytes()[:offset])
    return segment


def test_a_flipped_bit_in_the_manifest_of_a_lone_node_loses_nothing(tmp_path):
    with Nodes(tmp_path, 1) as nodes:
        fill_and_stop(nodes)
        flip(nodes[0].data / "manifest", -1)
        nodes.start()
        assert [nodes[0].ask("get", key) for key in KEYS] == [f"value of {key}" for key in KEYS]


@pytest.mark.parametrize("how", ["flipped", "cut"])
def test_a_lone_node_starts_after_damage_only_when_told_to(tmp_path, how):
    with Nodes(tmp_path, 1) as nodes:
        fill_and_stop(nodes)
        node = nodes[0]
        segment = spoil(node, how)
        before = node.files()
        node.start()
        message = node.last_words()
        assert segment.name in message and "backup" in message and "accept-loss" in message
        assert node.files() == before

        (node.data / "accept-loss").touch()
        for _ in range(2):
            nodes.start()
            assert node.ask("get", "key-4") == "value of key-4"
            node.kill()
        assert "accept-loss" not in node.files()
        assert before[segment.name] in node.files().values()


def test_a_damaged_replica_keeps_its_files_until_it_has_refilled(tmp_path):
    with Nodes(tmp_path, 3) as nodes:
        fill_and_stop(nodes)
        damaged, present, _ = nodes
        intact = [it.read_bytes() for it in damaged.data.glob("*.segment")]
        for manifest in damaged.data.glob("manifest*"):
            flip(manifest, -1)
        present.start()
        for _ in range(2):
            damaged.start()
            damaged.wait_for_info("role:refilling", f"keys:{len(KEYS)}")
            present.wait_for_info("role:peer")
            assert damaged.ask("get", "key-9").startswith("TRYAGAIN")
            damaged.kill()
            assert all(content in damaged.files().values() for content in intact)

        nodes.start()
        wait_for(lambda: not any(damaged.data.glob("*.aside")), "the old files to go")
        assert [damaged.ask("get", key) for key in KEYS] == [f"value of {key}" for key in KEYS]
        assert not any(WARNING in node.log.read_text() for node in nodes)


@pytest.mark.parametrize("how", ["flipped", "erased"])
def test_replicas_that_are_all_damaged_pool_what_is_legible_and_keep_their_files(tmp_path, how):
    with Nodes(tmp_path, 3) as nodes:
        fill_and_stop(nodes)
        nodes.start()
        assert nodes[0].ask("del", "key-0") == "1"
        nodes.put("later", "in the second segment")
        nodes.kill()
        for node, key in zip(nodes, ["key-3", "key-5", "key-7"], strict=True):
            spoil(node, how, f"value of {key}".encode())
        before = [[it.read_bytes() for it in node.data.glob("*.segment")] for node in nodes]

        for starts in (1, 2):
            nodes.start()
            for node, segments in zip(nodes, before, strict=True):
                assert [node.ask("get", it) for it in KEYS[1:]] == [
                    f"value of {it}" for it in KEYS[1:]
                ]
                assert node.ask("get", "key-0") == ""
                assert node.ask("get", "later") == "in the second segment"
                node.wait_for_info("writes_may_be_missing:1")
                assert node.log.read_text().count(WARNING) >= starts
                assert all(content in node.files().values() for content in segments)
            nodes.put(f"start-{starts}", "written after the refill")
            nodes.kill()

        (nodes[0].data / "writes-may-be-missing").unlink()
        nodes.start()
        nodes[0].wait_for_info("writes_may_be_missing:0")
        assert all(content in nodes[0].files().values() for content in before[0])


def test_a_write_that_is_gone_from_both_its_replicas_is_not_missed_in_silence(tmp_path):
    with Nodes(tmp_path, 3) as nodes:
        fill_and_stop(nodes)
        cut, wiped, absent = nodes
        cut.start()
        wiped.start()
        cut.wait_until("OK", "set", "lost", "on two nodes")
        nodes.kill()
        spoil(cut, "cut", b"on two nodes")
        wiped.replace_data()
        nodes.start()
        assert absent.ask("get", "lost") == ""
        for node in (cut, wiped):
            node.wait_for_log(WARNING)
            node.wait_for_info("writes_may_be_missing:1")


def test_later_damage_brings_no_deleted_value_back_from_files_that_were_kept(tmp_path):
    with Nodes(tmp_path, 1, 'tombstone_grace = "1s"') as nodes:
        fill_and_stop(nodes)
        node = nodes[0]
        spoil(node, "flipped")
        (node.data / "accept-loss").touch()
        nodes.start()
        assert node.ask("del", "key-9") == "1"
        node.wait_for_info("tombstones:0")
        # Another delete causes a rewrite that leaves no record of the first.
        segments = list(node.data.glob("*.segment"))
        assert node.ask("del", "key-0") == "1"
        wait_for(lambda: not any(it.exists() for it in segments), "a rewrite")
        node.kill()
        assert not any(b"key-9" in it.read_bytes() for it in node.data.glob("*.segment"))

        spoil(node, "flipped")
        (node.data / "accept-loss").touch()
        nodes.start()
        assert node.ask("get", "key-9") == ""
        assert node.ask("get", "key-8") == "value of key-8"


def test_a_deleted_value_leaves_the_disk_so_that_damage_cannot_bring_it_back(tmp_path):
    with Nodes(tmp_path, 1, 'tombstone_grace = "1s"') as nodes:
        nodes.start()
        nodes.put("gone", "deleted value")
        nodes.put("kept", "living value")
        node = nodes[0]
        assert node.ask("del", "gone") == "1"
        node.wait_for_info("tombstones:0")
        wait_for(lambda: not (node.data / "0000000001.segment").exists(), "a rewrite")
        node.kill()
        stored = b"".join(node.files().values())
        assert b"living value" in stored and b"deleted value" not in stored
