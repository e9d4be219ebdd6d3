"""A leaderless node whose peers have yet to be upgraded."""

import socket

from leaderless import Nodes
from support import HERE, LOOPBACK, PATIENCE


def greet(nodes, sender, receiver):
    """As format 1's release greets, with 3 members, n = 3 and logical versions."""
    body = bytes([sender - 1, receiver - 1, 3, 3, 1, 0x85, 0x07, 0])
    port = int(nodes.members[receiver - 1].rpartition(":")[2])
    with socket.create_connection((LOOPBACK, port), PATIENCE) as peer:
        peer.sendall(len(body).to_bytes(4, "big") + body)
        assert peer.recv(100) == b""


def test_a_peer_of_the_previous_release_is_named_once_with_the_remedy(tmp_path):
    with Nodes(tmp_path, 3) as nodes:
        node = nodes[1]
        node.start()
        node.wait_for_info("mode:leaderless")
        for sender in (1, 3, 1, 3):
            greet(nodes, sender, 2)
        log = node.log.read_text()
        for sender in (1, 3):
            assert log.count(f"node {sender} seems to run the previous release") == 1
        assert "upgraded together" in log and "malformed" not in log


def test_a_node_that_waits_for_such_peers_tells_its_clients_why(tmp_path):
    with Nodes(tmp_path, 3) as nodes:
        node = nodes[1]
        node.replace_data(HERE / "fixtures/format-1/kv-leaderless/2")
        node.start()
        node.wait_for_info("role:waiting")
        greet(nodes, 1, 2)
        assert "node 1 seems to run the previous release" in node.ask("get", "key")
