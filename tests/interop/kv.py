"""Key-value servers, and two plain ways to talk to them."""

import socket
import subprocess

from support import LOOPBACK, PATIENCE
from up import Up


def redis(port, *words, stdin=None):
    command = ["redis-cli", "-c", "--raw", "-h", LOOPBACK, "-p", str(port), *words]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE)
    return done.stdout.decode().removesuffix("\n")


def exchange(port, commands, host=LOOPBACK):
    """Sends typed `commands` at once, half-closes, and gives the lines that come back."""
    with socket.create_connection((host, port), PATIENCE) as connection:
        connection.sendall("".join(f"{command}\r\n" for command in commands).encode())
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read().decode().splitlines()


class Cluster(Up):
    """Three key-value servers under `caplabd up`."""

    def __init__(self, directory, mode):
        super().__init__(directory, "kv", 3, "--kv-mode", mode)
        self.mode = mode
        self.servers = {int(it.listen["client"].split(":")[1]): it for it in self.with_role("kv")}
        self.ports = list(self.servers)

    def leader_or_first(self):
        leaders = (port for port in self.ports if "role:leader" in redis(port, "INFO"))
        return next(leaders, self.ports[0])
