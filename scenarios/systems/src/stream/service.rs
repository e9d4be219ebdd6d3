//! The stream as a service, and the servers' keys of its `[stream]` table.

use std::time::Duration;

use caplab_core::{Damage, Invariant, ScenarioError, Service, Site, Table, Timeout, Tolerance};
use caplab_env::{Address, Bug, Env, Probe};
use caplab_faults::{Happening, Kind};
use caplab_history::Check;
use caplab_servers::ServerProperties;
use caplab_stream::{Config, Flush, Sizes};
use futures::future::LocalBoxFuture;

use super::invariants::{self, Rules};
use crate::{
    coordinator::service as coordinator,
    recovery::{DAMAGE_FILES, LOSE_SYNCED, may_be_crowded, may_limp},
    vary,
};

pub(crate) const CLIENT_PORT: u16 = 9092;
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

/// Topics are created when they are first asked for, with these partitions and replicas. The
/// service's leader is that of partition 0 of the oldest topic.
#[derive(Clone, Debug)]
pub(crate) struct Stream {
    pub(crate) partitions: usize,
    pub(crate) min_insync: usize,
    pub(crate) unclean_election: bool,
    /// How long its producers wait before they start a send anew, if they ever do.
    pub(crate) producer_timeout: Option<Duration>,
    /// Whether topics with a `retention.bytes` are cut back within a run.
    pub(super) has_retention: bool,
    replicas: usize,
    eligible_leaders: bool,
    flush: Flush,
    session_timeout: Duration,
    replica_lag: Duration,
    leader_rebalance: Duration,
    sizes: Sizes,
    hosts: usize,
}

impl Stream {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let (table, hosts) = (top.table("stream")?, top.hosts()?);
        let flushes = [("os", Flush::Os), ("every-batch", Flush::EveryBatch)];
        let timeout = |key| {
            let range = Duration::from_millis(100)..=Duration::from_secs(600);
            let others = [2, 2, 3, 6].map(Duration::from_secs);
            table.vary_within(key, Duration::from_secs(4), &others, range)
        };
        // This explains a number that is too high better than the range below does.
        table.count("replicas", hosts.min(3), "hosts", hosts)?;
        // More replicas bear all the faults that three do.
        let more = [3, 4, 5].map(|it| hosts.min(it));
        let replicas = table.vary_within("replicas", hosts.min(3), &more, 1..=hosts)?;
        let intervals = [2, 10, 300, 300].map(Duration::from_secs);
        let mut sizes = Config::new(0, "", Address::new("", 0), Vec::new()).sizes;
        vary!(table, sizes, {
            segment_bytes: [16 << 10, 64 << 10, 256 << 10],
            index_bytes: [1, 300, 4 << 10],
            watermark_batches: [100, 10_000, 10_000],
            replica_fetch_bytes: [1, 512, 4 << 10],
            cache_bytes: [8 << 10, 256 << 10],
            window_bytes: [200, 16 << 10],
            offsets_slack_bytes: [500, 4 << 10],
        });
        Ok(Self {
            leader_rebalance: table.vary("leader_rebalance", intervals[2], &intervals)?,
            sizes,
            partitions: table.vary_within("partitions", 1, &[2, 2, 3], 1..=64)?,
            min_insync: table.count("min_insync", replicas / 2 + 1, "replicas", replicas)?,
            unclean_election: table.flag("unclean_election", false)?,
            eligible_leaders: table.flag("eligible_leaders", true)?,
            flush: table.choice("flush", Flush::EveryBatch, flushes)?,
            session_timeout: timeout("session_timeout")?,
            replica_lag: timeout("replica_lag")?,
            producer_timeout: None,
            has_retention: false,
            replicas,
            hosts,
        })
    }

    fn config(&self, site: &Site) -> Config {
        let (id, listen) = (site.host() as i32, site.listen(CLIENT_PORT));
        let coordinators = site.addresses(coordinator::CLIENT_PORT);
        let mut config = Config::new(id, site.directory(), listen, coordinators);
        config.listeners[0].advertised = Some(site.address(site.host(), CLIENT_PORT));
        config.first_coordinator = Some(site.host() - 1);
        config.session_timeout = self.session_timeout;
        config.replica_lag = self.replica_lag;
        config.min_insync = Some(self.min_insync);
        config.unclean_election = self.unclean_election;
        config.eligible_leaders = self.eligible_leaders;
        config.flush = self.flush;
        (config.partitions, config.replicas) = (self.partitions, Some(self.replicas));
        config.max_connections = 100_000;
        config.leader_rebalance = Some(self.leader_rebalance);
        config.sizes = self.sizes;
        if self.has_retention {
            config.retention_check = Duration::from_secs(1);
            // A broker that starts while its clock is years ahead would rightly drop everything.
            (config.retention_time, config.groups.retention) = (None, CENTURY);
        }

        let groups = &mut config.groups;
        (groups.partitions, groups.replicas) = (1, self.replicas);
        groups.initial_delay = Duration::from_millis(100);
        groups.min_session_timeout = Duration::from_millis(100);
        config
    }

    /// Whether what `acks = "all"` acknowledged outlasts these kinds of fault.
    pub(crate) fn is_durable(&self, faults: &[Kind]) -> bool {
        let survives = |kind: &Kind| match kind {
            Kind::PowerLoss | Kind::DiskError => self.flush == Flush::EveryBatch,
            kind if kind.is_destructive() => self.eligible_leaders && self.min_insync > 1,
            _ => true,
        };
        faults
            .iter()
            .all(|it| !self.unclean_election && survives(it))
    }

    pub(crate) fn tolerance(&self, hosts: usize) -> Tolerance {
        let mut tolerance = Tolerance::guarded(hosts);
        // So many replicas besides any one are known to hold every committed record.
        let others = usize::from(self.eligible_leaders) * (self.min_insync - 1);
        let spare = others.min(self.replicas - self.min_insync);
        tolerance.spare_hosts = tolerance.spare_hosts.min(spare);
        tolerance.expendable_hosts = tolerance.expendable_hosts.min(others);
        match self.flush {
            Flush::EveryBatch => tolerance,
            _ => tolerance.without(&[Kind::PowerLoss, Kind::DiskError]),
        }
    }
}

impl Service for Stream {
    fn name(&self) -> &'static str {
        "stream"
    }

    fn ports(&self) -> Vec<u16> {
        vec![CLIENT_PORT]
    }

    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        let server = caplab_stream::run(env, self.config(site));
        Box::pin(async { server.await.map_err(|error| error.to_string()) })
    }

    fn timeouts(&self) -> Vec<Timeout> {
        vec![
            Timeout::new("`stream.session_timeout`", self.session_timeout)
                .waits(2)
                .round_trips(crate::SESSION_ROUND_TRIPS),
            // A leader drops its followers, and then resigns.
            Timeout::new("`stream.replica_lag`", self.replica_lag)
                .waits(3)
                .round_trips(8),
            // It connects, and asks for the broker's versions.
            crate::connection_timeout(2),
        ]
    }

    /// A partition needs `min_insync` running replicas, and a leader that is known to hold every
    /// committed record. Otherwise it waits for all its replicas, and takes the longest log. If
    /// that may lack what was synced, it waits for an operator.
    fn recovers_from(&self, damage: &Damage) -> bool {
        let mut losses = LOSE_SYNCED.to_vec();
        if self.flush != Flush::EveryBatch && damage.broken() > 0 {
            losses.extend([Kind::PowerLoss, Kind::DiskError, Kind::ForeignDisk]);
        }
        let has_leader = match self.eligible_leaders {
            true => damage.broken_or_hit_by(&losses) < self.min_insync,
            // The last in-sync replica leads whatever it has lost, if it can start at all.
            false => {
                damage.broken() == 0 && (self.replicas > 1 || damage.hit_by(DAMAGE_FILES) == 0)
            }
        };
        // Nothing replaces a leader whose disk is slow.
        let stalls = |delay| self.producer_timeout.is_some_and(|it| 2 * delay > it);
        let is_slow = damage.delays(Kind::SlowDisk).any(stalls)
            || may_limp(
                damage,
                self.session_timeout,
                self.session_timeout.max(self.replica_lag),
            );
        (has_leader || self.unclean_election)
            && damage.broken() + self.min_insync <= self.replicas
            && !is_slow
            && !may_be_crowded(damage)
    }

    fn files(&self, site: &Site) -> Result<Vec<(&'static str, String)>, String> {
        let text = ServerProperties::write(&self.config(site)).map_err(|it| it.to_string())?;
        Ok(vec![("server.properties", text)])
    }

    fn checks(&self) -> Vec<Check> {
        // A broker reports one digest of all that it holds.
        match self.replicas == self.hosts {
            true => vec![Check::SingleLeader, Check::ReplicasAgree],
            false => vec![Check::SingleLeader],
        }
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        invariants::all(Rules {
            min_insync: self.min_insync,
            unclean_election: self.unclean_election,
            eligible_leaders: self.eligible_leaders,
            flush: self.flush,
            replica_lag: self.replica_lag,
            leader_rebalance: self.leader_rebalance,
        })
    }

    fn happenings(&self) -> Option<Vec<Happening>> {
        // A broker that is chosen serves at once.
        crate::happenings_but(&[Happening::Elected])
    }

    fn probes(&self) -> Vec<&'static Probe> {
        [caplab_stream::PROBES, caplab_journal::PROBES].concat()
    }

    fn bugs(&self) -> Vec<&'static Bug> {
        [caplab_stream::BUGS, caplab_journal::BUGS].concat()
    }
}
