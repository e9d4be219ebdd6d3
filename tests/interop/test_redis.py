"""Redis's own tools and client libraries against `caplabd kv`, in both modes."""

import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from redis import Redis, RedisError, ResponseError, WatchError

from kv import Cluster, exchange, redis
from support import CAPLABD, HERE, LOOPBACK, PATIENCE, Process, free_ports, wait_for


@pytest.fixture(scope="module", params=["primary", "leaderless"])
def cluster(request, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kv"), request.param) as cluster:
        yield cluster


needs_a_master = pytest.mark.parametrize("cluster", ["primary"], indirect=True)


def connect(cluster, **options):
    return Redis(LOOPBACK, cluster.leader_or_first(), socket_timeout=PATIENCE, **options)


def test_any_server_takes_any_command(cluster):
    first, second, third = cluster.ports
    value = "two words, é\r\n+OK"
    assert redis(first, "set", "greeting", value) == "OK"
    assert redis(second, "get", "greeting") == value
    assert [redis(third, verb, "greeting") for verb in ("exists", "del", "del")] == ["1", "1", "0"]
    assert redis(first, "get", "greeting") == ""
    assert redis(first, "lpush", "list", "x").startswith("ERR unknown command 'lpush'")


def test_conditions_need_a_primary(cluster):
    port = cluster.ports[1]
    conditions = [("1", "NX"), ("2", "NX"), ("3", "IFEQ", "2"), ("4", "IFEQ", "1")]
    replies = [redis(port, "set", "slot", *words) for words in conditions]
    if cluster.mode == "primary":
        assert [*replies, redis(port, "incr", "slot")] == ["OK", "", "", "OK", "5"]
    else:
        assert all('needs mode = "primary"' in reply for reply in replies)


def test_a_value_at_the_limit_is_kept_and_a_larger_one_refused(cluster):
    port, value = cluster.leader_or_first(), b"x" * (1 << 20)
    assert redis(port, "-x", "set", "large", stdin=value) == "OK"
    assert "at most" in redis(port, "-x", "set", "large", stdin=value + b"x")
    assert redis(port, "get", "large") == value.decode()


def test_pipelined_commands_take_effect_in_order(cluster):
    script = "".join(f"SET turn -{n}\r\nSET turn {n}\r\nGET turn\r\n" for n in range(10, 60))
    with socket.create_connection((LOOPBACK, cluster.leader_or_first()), PATIENCE) as connection:
        connection.sendall(f"{script}QUIT\r\n".encode())
        replies = connection.makefile("rb").read().decode()
    assert replies == "".join(f"+OK\r\n+OK\r\n$2\r\n{n}\r\n" for n in range(10, 60)) + "+OK\r\n"


@pytest.mark.parametrize("garbage", [b"*1\r\n$999999999\r\n", b"\xff" * 20_000])
def test_garbage_on_either_port_closes_only_that_connection(cluster, garbage):
    client_port = cluster.ports[0]
    for port in (client_port, client_port + 1):
        with socket.create_connection((LOOPBACK, port), PATIENCE) as connection:
            try:
                connection.sendall(garbage)
                connection.makefile("rb").read()
            except ConnectionResetError:
                pass
    assert redis(client_port, "set", "after", "garbage") == "OK"


@pytest.mark.parametrize("pipeline", [1, 16])
def test_redis_benchmark(cluster, pipeline):
    tests = ["PING_INLINE", "PING_MBULK", "SET", "GET"]
    tests += ["INCR"] if cluster.mode == "primary" else []
    command = ["redis-benchmark", "-h", LOOPBACK, "-p", str(cluster.leader_or_first())]
    command += ["-n", "2000", "-r", "500", "-P", str(pipeline), "-t", ",".join(tests), "--csv"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.split('"')[1] for line in done.stdout.splitlines()[1:]] == tests


@pytest.mark.parametrize("options", [{}, {"protocol": 2}])
def test_redis_py(cluster, options):
    client = connect(cluster, client_name="tour", decode_responses=True, **options)
    assert client.client_getname() == "tour"
    assert client.client_info()["resp"] == str(options.get("protocol", 3))
    assert client.config_get()["databases"] == "1"
    assert (client.set("py", 10), client.get("py"), client.get("py:none")) == (True, "10", None)
    block = client.pipeline().set("py", 20).decr("py", 5).get("py")
    if cluster.mode == "leaderless":
        for refused in (block.execute, lambda: client.delete("py", "py:none")):
            with pytest.raises(ResponseError, match='needs mode = "primary"'):
                refused()
        assert client.get("py") == "10"
        return
    assert (block.execute(), client.decr("py")) == ([True, 15, "15"], 14)
    with pytest.raises(ResponseError, match="syntax error"):
        client.pipeline().set("py", 1).set("py", 2, ex=5).set("py", 3).execute()
    assert client.mset({"py:a": 1, "py:b": 2}) and not client.setnx("py:a", 3)
    assert client.mget("py", "py:none", "py:a") == ["14", None, "1"]
    keys = ["py:a", "py:b", "py:a", "py:none"]
    assert (client.exists(*keys), client.delete(*keys), client.exists(*keys)) == (3, 2, 0)


@pytest.mark.parametrize("library", ["ioredis", "node-redis"])
def test_node_clients(cluster, library):
    command = [
        "node",
        HERE / "node" / f"{library}.js",
        str(cluster.leader_or_first()),
        cluster.mode,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


@pytest.mark.parametrize("end", [["DISCARD"], ["LPUSH list x", "EXEC"], []])
def test_a_block_that_does_not_run_has_no_effect(cluster, end):
    port = cluster.leader_or_first()
    assert exchange(port, ["MULTI", "SET undone 1", *end, "QUIT"])[-1] == "+OK"
    assert redis(port, "exists", "undone") == "0"


@needs_a_master
def test_a_slave_sends_a_block_to_the_master_and_runs_none_of_it(cluster):
    master = cluster.leader_or_first()
    slave = next(port for port in cluster.ports if port != master)
    replies = exchange(slave, ["MULTI", "SET moved 1", "EXEC"])
    assert [reply.split()[0] for reply in replies] == ["-MOVED", "-ERR", "-EXECABORT"]
    assert redis(slave, stdin=b"MULTI\nINCR moved\nINCR moved\nEXEC\n").endswith("QUEUED\n1\n2")
    wait_for(lambda: redis(slave, "peek", "moved") == "\n2", "the slave to apply the block")


@needs_a_master
def test_a_watch_sees_a_change_that_was_taken_back(cluster):
    client = connect(cluster)
    client.set("watched", "same")
    with client.pipeline() as block:
        block.watch("watched")
        client.set("watched", "other")
        client.set("watched", "same")
        block.multi()
        with pytest.raises(WatchError):
            block.set("watched", "mine").execute()
    assert client.get("watched") == b"same"


@needs_a_master
def test_concurrent_transfers_lose_nothing_and_are_never_seen_half_done(cluster):
    client = connect(cluster)
    client.mset({"from": 100, "to": 0})

    def transfer(block):
        source, target = map(int, block.mget("from", "to"))
        assert source + target == 100
        block.multi()
        block.set("from", source - 1).set("to", target + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: client.transaction(transfer, "from"), range(100)))
    assert client.mget("from", "to") == [b"0", b"100"]


def test_a_refused_setting_keeps_its_connection_from_the_data(cluster):
    port = cluster.leader_or_first()
    for setting in ("SELECT 1", "AUTH secret", "HELLO 4", "CLIENT REPLY OFF", "SUBSCRIBE news"):
        replies = exchange(port, [setting, "SET barred 1", "RESET", "EXISTS barred"])
        assert "was refused" in replies[1] and replies[2:] == ["+RESET", ":0"], setting
    with pytest.raises(RedisError, match="only database 0"):
        connect(cluster, db=1).set("barred", 1)


def counting(cluster, key):
    """Commands that take `key` to 1,000, and their replies."""
    numbers = range(1, 1001)
    if cluster.mode == "primary":
        return [f"INCR {key}" for _ in numbers], [f":{number}" for number in numbers]
    return [f"SET {key} {number}" for number in numbers], ["+OK" for _ in numbers]


def test_a_client_that_half_closes_gets_every_reply(cluster):
    commands, replies = counting(cluster, "half")
    assert exchange(cluster.leader_or_first(), commands) == replies


def test_the_commands_of_a_client_that_closes_all_take_effect(cluster):
    port, (commands, _) = cluster.leader_or_first(), counting(cluster, "closed")
    with socket.create_connection((LOOPBACK, port), PATIENCE) as connection:
        connection.sendall("".join(f"{command}\r\n" for command in commands).encode())
    wait_for(lambda: redis(port, "get", "closed") == "1000", "the last command")


def test_a_client_may_send_a_long_pipeline_before_it_reads(cluster):
    block = connect(cluster).pipeline(transaction=False)
    message = b"m" * (1 << 20)
    for _ in range(50):
        block.echo(message)
    assert block.execute() == [message] * 50


@needs_a_master
def test_writes_wait_while_replication_is_behind(cluster):
    block = connect(cluster).pipeline(transaction=False)
    for _ in range(24):
        block.set("heavy", b"h" * (1 << 20))
    assert block.execute() == [True] * 24


def test_acknowledged_writes_outlast_kill_9(cluster):
    victim = cluster.leader_or_first()
    survivor = next(port for port in cluster.ports if port != victim)
    assert redis(victim, "set", "before", "1") == "OK"
    cluster.servers[victim].kill()
    wait_for(lambda: redis(survivor, "set", "during", "2") == "OK", "a write without one server")
    cluster.servers[victim].start()
    wait_for(lambda: redis(victim, "peek", "during") == "\n2", "the server to catch up")

    for server in cluster.servers.values():
        server.kill()
    for server in cluster.servers.values():
        server.start()
    wait_for(lambda: redis(victim, "set", "after", "3") == "OK", "a write after the restart")
    assert [redis(victim, "get", key) for key in ("before", "during")] == ["1", "2"]


@needs_a_master
def test_a_master_that_is_stopped_hands_over_before_its_session_expires(cluster):
    for server in cluster.servers.values():
        config = Path(server.command[-1])
        text, count = re.subn('timeout = ".*"', 'timeout = "40s"', config.read_text())
        assert count == 1
        config.write_text(text)
        server.kill()
    for server in cluster.servers.values():
        server.start()
    wait_for(lambda: redis(cluster.ports[0], "set", "handed", "over") == "OK", "a master")
    master = cluster.servers[cluster.leader_or_first()]
    survivor = next(port for port, server in cluster.servers.items() if server is not master)
    master.child.terminate()
    assert master.child.wait(PATIENCE) == 0
    stopped = time.monotonic()
    wait_for(lambda: redis(survivor, "get", "handed") == "over", "a successor")
    assert time.monotonic() - stopped < 20
    master.start()


def test_concurrent_writes_are_siblings_until_one_merges_them(tmp_path):
    port, peer_port = free_ports(2)
    config = tmp_path / "kv.toml"
    settings = f'mode = "leaderless"\ndirectory = "data"\nlisten = "{LOOPBACK}:{port}"\n'
    settings += f'bind = "{LOOPBACK}:{peer_port}"\n'
    config.write_text(settings + 'versions = "vector"\n')
    with Process([CAPLABD, "kv", "--config", config], tmp_path / "log") as server:
        wait_for(lambda: redis(port, "vset", "cart", "", "milk") == "OK", "the server")
        assert redis(port, "vset", "cart", "", "eggs") == "OK"
        context, *siblings = redis(port, "vget", "cart").split("\n")
        assert siblings == ["milk", "eggs"]
        assert redis(port, "vset", "cart", context, "milk and eggs") == "OK"
        assert redis(port, "vget", "cart").split("\n")[1:] == ["milk and eggs"]

    config.write_text(settings + 'versions = "logical"\n')
    refused = subprocess.run(server.command, capture_output=True, text=True, timeout=PATIENCE)
    assert refused.returncode != 0 and "cannot change once there is data" in refused.stderr


@pytest.mark.parametrize("mode", ["primary", "leaderless"])
def test_a_port_without_an_interface_is_on_loopback_and_the_server_s_own_address(tmp_path, mode):
    port, peer_port = free_ports(2)
    own, other = "127.0.0.2", "127.0.0.3"
    config = tmp_path / "kv.toml"
    config.write_text(f"""
        mode = "{mode}"
        directory = "data"
        listen = {port}
        bind = {peer_port}
        members = ["{own}:{peer_port}"]
        store = {{ hostname = "{own}", replicas = 1, coordinators = [] }}
    """)
    with Process([CAPLABD, "kv", "--config", config], tmp_path / "log") as server:
        wait_for(lambda: redis(port, "set", "k", "v") == "OK", "the server")
        assert exchange(port, ["GET k"], own) == ["$1", "v"]
        with pytest.raises(ConnectionRefusedError):
            exchange(port, [], other)
        assert f'listen = "0.0.0.0:{port}"' in server.log.read_text()
