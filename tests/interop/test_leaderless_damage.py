"""Leaderless nodes whose files were damaged while they were stopped."""

import pytest

from leaderless import Nodes
from support import wait_for

KEYS = [f"key-{number}" for number in range(10)]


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
