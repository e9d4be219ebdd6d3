"""Apache's own clients must print the same against our ensemble as against Apache's."""

import os
import re
import subprocess

import pytest
from kazoo.exceptions import NoAuthError, UnimplementedError

from ensemble import JAVA, connected
from support import HERE, PATIENCE

ZKCLI = "/usr/share/zookeeper/bin/zkCli.sh"
CONFIG = "/zookeeper/config"
COMMANDS = """\
create /cli hello
create /cli again
create -s /cli/job- first
create -s -e /cli/job- second
create -c /cli/box
ls /cli
ls -R /cli
get -s /cli
set -v 0 /cli changed
set -v 0 /cli stale
stat /cli
getAllChildrenNumber /cli
getEphemerals /cli
addauth digest ann:secret
create /cli/private hidden auth::cdrwa
getAcl /cli/private
setAcl /cli/private world:anyone:cd
get /cli/private
delete /cli
delete /cli/private
deleteall /cli
get /cli
ls /zookeeper
"""


def output(command, **options):
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=PATIENCE,
        **options,
    )
    assert done.returncode == 0, done.stdout
    return [line for line in done.stdout.splitlines() if line and not line.startswith("SLF4J")]


def test_the_java_client(ours, apache):
    def tour(ensemble):
        source = HERE / "java" / "ZooKeeperTour.java"
        return output([*JAVA, "-Dfile.encoding=UTF-8", source, ensemble.hosts])

    transcript = tour(ours)
    assert transcript == tour(apache)
    assert transcript[-1] == "done"


def test_zkcli(ours, apache):
    def session(ensemble):
        lines = output(
            [ZKCLI, "-server", ensemble.hosts, "-waitforconnection"],
            input=COMMANDS,
            env=os.environ | {"CLIENT_JVMFLAGS": "-XX:TieredStopAtLevel=1"},
        )
        text = "\n".join(lines)
        text = re.sub(r"\[zk: .*?\] ", "", text[text.index("Created /cli") :])
        return re.sub(r"(Zxid|time) = .*", r"\1", text).splitlines()

    transcript = session(ours)
    assert transcript == session(apache)
    assert "[box, job-0000000000, job-0000000001]" in transcript
    assert "Node does not exist: /cli" in transcript


def test_the_configuration_reads_as_apaches(ours, apache):
    def shown(ensemble):
        lines = output([ZKCLI, "-server", ensemble.hosts, "config"])
        printed = [line for line in lines if line.startswith(("server.", "version="))]
        answers = []
        for server in ensemble:
            with connected(server.address) as client:
                answers.append(client.get(CONFIG)[0].decode())
                acl = client.get_acls(CONFIG)[0]
                with pytest.raises(NoAuthError):
                    client.set(CONFIG, b"mine")
        assert answers == ["\n".join(printed)] * 3
        text = answers[0]
        for n, server in enumerate(ensemble):
            text = text.replace(f":{server.quorum_port}:{server.election_port}:", f":ports-{n}:")
        return text, acl

    assert shown(ours) == shown(apache)


def test_a_quota_is_refused_rather_than_left_uncounted(ours):
    with connected(ours.hosts) as client, pytest.raises(UnimplementedError):
        client.create("/zookeeper/quota/cli")
