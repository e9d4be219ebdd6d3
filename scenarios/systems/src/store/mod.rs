//! The `[store]` table, for the services that run on the replicated store, and its invariants.

mod audit;
mod commits;
mod facts;
mod logs;
mod mastership;
mod promises;
mod reads;
mod reigns;
mod terms;
mod voters;

use std::time::Duration;

use caplab_core::{Damage, Invariant, ScenarioError, Site, Table, Timeout, Tolerance};
use caplab_env::{Bug, Probe};
use caplab_faults::Kind;
use caplab_store::{Config, Sizes, SyncMode};

use self::terms::Terms;
use crate::{
    coordinator::service as coordinator,
    recovery::{may_be_crowded, may_limp},
    vary,
};

/// The faults that can take away what was written and not synced.
const LOSE_UNSYNCED: &[Kind] = &[
    Kind::PowerLoss,
    Kind::DiskError,
    Kind::DiskWipe,
    Kind::BitRot,
    Kind::FileTruncate,
    Kind::ForeignDisk,
];

/// How many round trips between regions a session's timeout must hold. A candidate that yields to a
/// better replica waits a quarter of it, and then claims again. The other needs four round trips to
/// claim first. If it never does, nobody leads.
const ROUND_TRIPS: u32 = 18;

#[derive(Clone, Debug)]
pub(crate) struct Store {
    sync: SyncMode,
    session_timeout: Duration,
    sizes: Sizes,
    /// Whether each replica has its host's number as its weight.
    is_weighted: bool,
    /// The host whose replica outweighs all others.
    pub(crate) preferred_leader: Option<usize>,
    hosts: usize,
}

impl Store {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let table = top.table("store")?;
        let modes = SyncMode::ALL.iter().map(|mode| (mode.name(), *mode));
        let timeouts = Duration::from_millis(10)..=Duration::from_secs(600);
        let for_distance = top.longest_round_trip()? * (ROUND_TRIPS + 2);
        let usual = Duration::from_secs((for_distance.as_secs_f64().ceil() as u64).max(4));
        let others = [2, 2, 2, 3, 6].map(Duration::from_secs);
        let mut sizes = Sizes::default();
        vary!(table, sizes, {
            segment_bytes: [2 << 10, 8 << 10, 8 << 10, 64 << 10, 256 << 10],
            checkpoint_bytes: [4 << 10, 12 << 10, 32 << 10, 128 << 10, 512 << 10],
            cache_bytes: [1, 1 << 10, 16 << 10],
            batch_bytes: [1, 64, 512, 8 << 10],
            window_bytes: [64, 512, 16 << 10],
        });
        let hosts = top.hosts()?;
        Ok(Self {
            sizes,
            is_weighted: table.vary("weighted", false, &[false, true])?,
            sync: table.choice("sync", SyncMode::default(), modes)?,
            session_timeout: table.vary_within("session_timeout", usual, &others, timeouts)?,
            preferred_leader: Some(table.integer("preferred_leader", 0, 0..=hosts)?)
                .filter(|it| *it > 0),
            hosts,
        })
    }

    /// The settings of the replica at `site`, whose peers reach it on `port`.
    pub(crate) fn config(&self, site: &Site, port: u16) -> Config {
        let coordinators = site.addresses(coordinator::CLIENT_PORT);
        let mut config = Config::new(site.directory(), site.listen(port), coordinators);
        config.hostname = Some(site.address(site.host(), port).host().to_owned());
        config.first_coordinator = Some(site.host() - 1);
        config.replicas = self.hosts;
        config.sync = self.sync;
        config.session_timeout = self.session_timeout;
        config.sizes = self.sizes;
        if Some(site.host()) == self.preferred_leader {
            config.weight = self.hosts as u32 + 1;
        } else if self.is_weighted {
            config.weight = site.host() as u32;
        }
        config
    }

    /// Those among the replicas, and for an application that `confirms_reads`, that of its reads.
    pub(crate) fn invariants(&self, faults: &[Kind], confirms_reads: bool) -> Vec<Invariant> {
        let [of_replicas @ .., of_reads] = audit::invariants(Terms::new(self, faults));
        let of_reads = confirms_reads.then_some(of_reads);
        of_replicas.into_iter().chain(of_reads).collect()
    }

    /// How many round trips and syncs it takes to commit so many `records`.
    pub(crate) fn steps(&self, records: usize) -> u32 {
        // Through a small window they go one by one, and each may begin a segment.
        match self.sizes.window_bytes < Sizes::default().window_bytes {
            true => 3 * records as u32,
            false => 1,
        }
    }

    pub(crate) fn timeouts(&self) -> Vec<Timeout> {
        // A master steps down, its session ends, a claim fails, and the claimant stands back.
        vec![
            Timeout::new("`store.session_timeout`", self.session_timeout)
                .waits(5)
                .spans(3)
                .round_trips(ROUND_TRIPS),
        ]
    }

    pub(crate) fn recovers_from(&self, damage: &Damage) -> bool {
        let timeout = self.session_timeout;
        damage.broken() <= damage.spare_hosts()
            && !may_limp(damage, timeout, timeout)
            && !may_be_crowded(damage)
    }

    fn syncs_on_a_majority(&self) -> bool {
        Terms::new(self, LOSE_UNSYNCED).lasts
    }

    /// Whether what was committed outlasts these kinds of fault.
    pub(crate) fn is_durable(&self, faults: &[Kind]) -> bool {
        faults.is_empty() || Terms::new(self, faults).lasts
    }

    pub(crate) fn tolerance(&self, hosts: usize) -> Tolerance {
        let mut tolerance = Tolerance::guarded(hosts);
        if !self.syncs_on_a_majority() {
            tolerance = tolerance.without(LOSE_UNSYNCED);
            tolerance.expendable_hosts = 0;
        }
        tolerance
    }

    pub(crate) fn probes() -> Vec<&'static Probe> {
        [caplab_store::PROBES, caplab_journal::PROBES].concat()
    }

    pub(crate) fn bugs() -> Vec<&'static Bug> {
        [caplab_store::BUGS, caplab_journal::BUGS].concat()
    }
}
