"""Brokers on loopback: a `caplabd up` cluster, or one broker of either make from its own file."""

import socket
import urllib.request

from support import CAPLABD, HERE, LOOPBACK, PATIENCE, Process, free_ports, wait_for
from up import Up

JMS_JARS = [
    "activemq-client",
    "geronimo-jms_1.1_spec",
    "geronimo-j2ee-management-1.1-spec",
    "hawtbuf",
    "slf4j-api",
    "slf4j-nop",
]
JMS_CLASSPATH = ":".join(f"/usr/share/java/{name}.jar" for name in JMS_JARS)
# Short runs start much sooner without the optimising compiler.
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
USER, PASSWORD = "ada", "example-only"
USERS = f"""
    <plugins><simpleAuthenticationPlugin><users>
      <authenticationUser username="{USER}" password="{PASSWORD}" groups="users"/>
    </users></simpleAuthenticationPlugin></plugins>"""
FILE = """\
<beans xmlns="http://www.springframework.org/schema/beans"
  xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
  xsi:schemaLocation="http://www.springframework.org/schema/beans
    http://www.springframework.org/schema/beans/spring-beans-2.0.xsd
    http://activemq.apache.org/schema/core
    http://activemq.apache.org/schema/core/activemq-core.xsd">
  <broker xmlns="http://activemq.apache.org/schema/core" useJmx="false" dataDirectory="{data}">
    <persistenceAdapter>{store}</persistenceAdapter>{plugins}
    <transportConnectors>
      <transportConnector name="openwire" uri="tcp://{openwire}"/>
      <transportConnector name="stomp" uri="stomp://{stomp}"/>
    </transportConnectors>
  </broker>
</beans>
"""


def java(program, *arguments):
    """The command that runs one of the programs in `java/` with the JMS client."""
    return ["java", *QUICK_JVM, "-cp", JMS_CLASSPATH, HERE / "java" / program, *arguments]


def split(address):
    host, port = address.rsplit(":", 1)
    return host, int(port)


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(split(address)) == 0


def serves(address):
    """Whether STOMP is answered. Any broker that starts listens for a moment, to try its ports."""
    try:
        with socket.create_connection(split(address), PATIENCE) as probe:
            probe.sendall(b"CONNECT\n\n\0")
            return bool(probe.recv(1))
    except ConnectionError:
        return False


def get(console, path):
    """The body of a console's page, or nothing if it does not give one."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{console}{path}", timeout=PATIENCE) as response:
            return response.read().decode()
    except OSError:
        return ""


class Broker(Process):
    """`caplabd broker` on these coordinators, or with none, Debian's ActiveMQ on KahaDB."""

    def __init__(self, home, coordinators=None, replicas=1, plugins="", token="", jvm=QUICK_JVM):
        home.mkdir(parents=True)
        self.openwire, self.stomp, bind = (f"{LOOPBACK}:{port}" for port in free_ports(3))
        config, data = home / "activemq.xml", home / "data"
        if coordinators:
            command = [CAPLABD, "broker", "--config", config]
            store = (
                f'<replicatedLevelDB directory="{data}" replicas="{replicas}" sync="quorum_disk"'
                f' bind="tcp://{bind}" zkAddress="{coordinators}" zkPath="/{home.parent.name}"'
                f' zkSessionTimeout="10s" securityToken="{token}"/>'
            )
        else:
            places = {"home": "/usr/share/activemq", "base": home, "conf": home, "data": data}
            options = [f"-Dactivemq.{name}={place}" for name, place in places.items()]
            start = ["-jar", "/usr/share/activemq/bin/activemq.jar", "start"]
            command = ["java", *jvm, *options, *start, f"xbean:file:{config}"]
            store = f'<kahaDB directory="{data}"/>'
        ports = {"openwire": self.openwire, "stomp": self.stomp}
        config.write_text(FILE.format(data=data, store=store, plugins=plugins, **ports))
        super().__init__(command, home / "log")

    def await_service(self):
        wait_for(lambda: not self.running or serves(self.stomp), "the broker to listen")
        assert self.running, self.log.read_text()


def health(broker):
    return get(broker.listen["console"], "/health").strip()


class Cluster(Up):
    """A coordinator and a broker on each host."""

    def __init__(self, directory, hosts=3):
        super().__init__(directory, "coordinator,broker", hosts)
        self.brokers, self.stomp = self.with_role("broker"), self.addresses("broker", "stomp")

    def failover_url(self):
        brokers = ",".join(f"tcp://{address}" for address in self.addresses("broker", "openwire"))
        return f"failover:({brokers})?maxReconnectDelay=200"

    def master(self):
        masters = wait_for(
            lambda: [it for it in self.brokers if health(it) == "master"], "a master"
        )
        return masters[0]

    def await_replicas(self):
        wait_for(lambda: all(map(health, self.brokers)), "every broker to join")

    def restart_master(self):
        master = self.master()
        master.kill()
        master.start()
