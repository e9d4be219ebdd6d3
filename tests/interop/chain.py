"""The whole pipeline under `caplabd up`, and the counts that it should give."""

import json
import subprocess
from collections import Counter, defaultdict
from datetime import UTC, datetime

from support import CAPLABD, LOOPBACK, PATIENCE
from up import Up

FIELDS = ["what", "where", "who", "why", "how"]


def expected_counts(path):
    """Each tally that the file should give, by its key."""
    counts = defaultdict(Counter)
    for line in filter(bytes.strip, path.open("rb")):
        try:
            event = json.loads(line.decode("utf-8-sig"))
            hour = _time(event["when"]).astimezone(UTC).strftime("%Y-%m-%dT%H:00:00Z")
        except ValueError:
            counts["totals"]["dead"] += 1
            continue
        counts["totals"]["events"] += 1
        counts["windows"][hour] += 1
        for field in event.keys() & FIELDS:
            counts[f"top:{field}"][event[field].lower()] += 1
            counts[f"top:{field}:{hour}"][event[field].lower()] += 1
    return counts


def _time(when):
    if isinstance(when, int):
        return datetime.fromtimestamp(when // 1000, UTC)
    if "/" in when:
        return datetime.strptime(when, "%d/%b/%Y:%H:%M:%S %z")
    time = datetime.fromisoformat(when)
    return time.replace(tzinfo=time.tzinfo or UTC)


def _output(*command):
    return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=True).stdout


class Chain(Up):
    """Hosts, each with a coordinator, an agent, a broker, a worker and a key-value server."""

    def __init__(self, directory, hosts=3):
        super().__init__(directory, "agent,analytics", hosts)

    def listed(self, role):
        return ",".join(self.addresses(role))

    def follow(self, path):
        """Has the first agent send the file to the stream."""
        flow = [CAPLABD, "flow", "--coordinators", self.listed("coordinator")]
        ends = ["--source", f"file:{path}", "--sink", f"stream:{self.listed('stream')}/events"]
        _output(*flow, "create", "agent-1", path.stem, *ends)

    def redis(self, *words):
        port = self.addresses("kv")[0].split(":")[1]
        return _output("redis-cli", "-c", "--raw", "-h", LOOPBACK, "-p", port, *words).decode()

    def tally(self, key):
        """It is empty while the key-value service has no master."""
        reply = self.redis("ZREVRANGE", f"analytics:{key}", "0", "-1", "WITHSCORES")
        words = reply.strip().splitlines()
        return Counter({member: int(n) for member, n in zip(words[::2], words[1::2], strict=False)})

    def lines_counted(self):
        totals = self.tally("totals")
        return totals["events"] + totals["dead"]

    def differences(self, expected):
        """The keys whose stored counts are not the expected ones."""
        stored = {key: self.tally(key) for key in expected}
        del stored["totals"]["late"], stored["totals"]["duplicates"]
        return [key for key in expected if stored[key] != expected[key]]

    def kcat(self, *words):
        return _output("kcat", "-b", self.listed("stream"), *words)

    def busiest_partition(self):
        def offset(partition):
            position = self.redis("GET", f"analytics:partition:{partition}").strip()
            return json.loads(position)["offset"] if position else 0

        return max(range(3), key=offset)

    def leader_of(self, partition):
        (topic,) = json.loads(self.kcat("-L", "-J", "-t", "events"))["topics"]
        (leader,) = (it["leader"] for it in topic["partitions"] if it["partition"] == partition)
        return self.members[f"stream-{leader}"]

    def worker_of(self, partition):
        """The worker that logged the last claim. A line begins with its time."""
        claim, workers = f"counting partition {partition} ", self.with_role("analytics")

        def last_claim(worker):
            return max(
                (it for it in worker.log.read_text().splitlines() if claim in it), default=""
            )

        return max(workers, key=last_claim)
