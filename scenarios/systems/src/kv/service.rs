//! The key-value service, and the `[kv]` table.

use std::{sync::Arc, time::Duration};

use caplab_core::{Damage, Invariant, ScenarioError, Service, Site, Table, Timeout, Tolerance};
use caplab_env::{Address, Bug, Env, Probe};
use caplab_faults::{Happening, Kind};
use caplab_history::Check;
use caplab_kv::{
    leaderless::{self, ReadRepair, Versions},
    primary::{self, Reads},
};
use caplab_servers::{KvToml, read_replication};
use futures::{FutureExt, TryFutureExt, future::LocalBoxFuture};

use super::quorums;
use crate::{
    coordinator::service::Coordinator,
    recovery::{DAMAGE_FILES, LOSE_SYNCED},
    store::Store,
    vary,
};

pub(crate) const CLIENT_PORT: u16 = 6379;
const PEER_PORT: u16 = 16379;

const MILLISECOND: Duration = Duration::from_millis(1);
const DAY: Duration = Duration::from_secs(24 * 3_600);
/// How long replicas may take to agree, apart from anti-entropy.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(PartialEq)]
enum Mode {
    Primary,
    Leaderless,
}

#[derive(Clone)]
pub(crate) enum Kv {
    Primary {
        reads: Reads,
        store: Store,
        coordinator: Box<Coordinator>,
    },
    /// The settings that all nodes share.
    Leaderless(leaderless::Config),
}

impl Kv {
    /// Both modes' keys are read, so that one file serves either.
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let table = top.table("kv")?;
        let has_primary = !Self::is_leaderless(top)?;
        let primary = Self::Primary {
            reads: table.choice("reads", Reads::Linearizable, Reads::NAMES.iter().copied())?,
            store: Store::read(&top.used_if(has_primary))?,
            coordinator: Box::new(Coordinator::read(&top.used_if(has_primary))?),
        };
        let leaderless = Self::Leaderless(read_leaderless(&table.used_if(!has_primary))?);
        Ok(if has_primary { primary } else { leaderless })
    }

    pub(super) fn is_leaderless(top: &Table) -> Result<bool, ScenarioError> {
        let modes = [("primary", Mode::Primary), ("leaderless", Mode::Leaderless)];
        Ok(top.table("kv")?.choice("mode", Mode::Primary, modes)? == Mode::Leaderless)
    }

    fn config(&self, site: &Site) -> KvToml {
        let listen = site.listen(CLIENT_PORT);
        match self {
            Self::Primary { reads, store, .. } => {
                let mut config = primary::Config::new(listen, store.config(site, PEER_PORT));
                config.store.name = Some(site.address(site.host(), CLIENT_PORT).to_string());
                config.reads = *reads;
                KvToml::Primary(config)
            }
            Self::Leaderless(shared) => {
                let mut config = shared.clone();
                (config.id, config.members) = (site.host(), site.addresses(PEER_PORT));
                (config.listen, config.bind) = (listen, Some(site.listen(PEER_PORT)));
                config.directory = site.directory().to_owned();
                KvToml::Leaderless(config)
            }
        }
    }

    pub(crate) fn services(&self) -> Vec<Arc<dyn Service>> {
        let mut services: Vec<Arc<dyn Service>> = vec![Arc::new(self.clone())];
        if let Self::Primary { coordinator, .. } = self {
            services.insert(0, Arc::new(Coordinator::clone(coordinator)));
        }
        services
    }

    pub(crate) fn has_compare_and_set(&self) -> bool {
        matches!(self, Self::Primary { .. })
    }

    /// Whether an acknowledged write stays until a newer one replaces it.
    pub(crate) fn is_durable(&self, faults: &[Kind]) -> bool {
        match self {
            Self::Primary { store, .. } => store.is_durable(faults),
            Self::Leaderless(config) => {
                // A host gets its own disk back after a foreign one.
                let destroys = |it: &Kind| it.is_destructive() && *it != Kind::ForeignDisk;
                self.keeps_strangers_out(faults) && (config.w > 1 || !faults.iter().any(destroys))
            }
        }
    }

    /// Whether no client is served from another cluster's directory. A node that may serve alone
    /// has nobody to ask whose directory it has.
    pub(crate) fn keeps_strangers_out(&self, faults: &[Kind]) -> bool {
        let serves_alone =
            matches!(self, Self::Leaderless(config) if quorums::may_serve_alone(config));
        !(serves_alone && faults.contains(&Kind::ForeignDisk))
    }

    /// Whether every node comes back, and gets what it missed while the run still waits.
    pub(crate) fn converges(&self, faults: &[Kind]) -> bool {
        let is_sole_owner = matches!(self, Self::Leaderless(config) if config.n == 1);
        let stays_down = is_sole_owner && faults.iter().any(|it| DAMAGE_FILES.contains(it));
        !stays_down && self.settles()
    }

    /// Whether the copies of a key come to agree within the [settling time](Self::settling_time).
    fn settles(&self) -> bool {
        match self {
            Self::Primary { .. } => true,
            // Even with no fault, a write may leave out a replica that is slow.
            Self::Leaderless(config) => {
                (config.n == 1 && !config.sloppy) || repair_time(config).is_some()
            }
        }
    }

    /// Whether a read sees every write that was acknowledged before it began.
    pub(crate) fn reads_are_fresh(&self, has_deletes: bool) -> bool {
        match self {
            Self::Primary { reads, .. } => *reads == Reads::Linearizable,
            Self::Leaderless(config) => {
                // No run lasts this long, and a step of the wall clock ages no tombstone.
                let keeps_deletes = !has_deletes || config.tombstone_grace > 2 * DAY;
                quorums::overlap(config) && config.versions == Versions::Logical && keeps_deletes
            }
        }
    }

    /// Whether a fresh read also sees all that an earlier read saw of unfinished writes.
    pub(crate) fn reads_are_final(&self) -> bool {
        match self {
            Self::Primary { .. } => true,
            Self::Leaderless(config) => config.read_repair == ReadRepair::Blocking,
        }
    }

    /// Whether concurrent read-modify-writes all take effect.
    pub(crate) fn keeps_concurrent_updates(&self) -> bool {
        match self {
            Self::Primary { .. } => true,
            Self::Leaderless(config) => config.versions == Versions::Vector,
        }
    }

    pub(crate) fn tolerance(&self, hosts: usize) -> Tolerance {
        let config = match self {
            Self::Primary { store, .. } => return store.tolerance(hosts),
            Self::Leaderless(config) => config,
        };
        let candidates = if config.sloppy { hosts } else { config.n };
        let mut tolerance = Tolerance::guarded(hosts);
        tolerance.spare_hosts = candidates - config.r.max(config.w);
        // A replica refills only while all others are up, so only one that may stay down is wiped.
        tolerance.expendable_hosts = tolerance.spare_hosts.min(config.w - 1);
        let is_drawn = |kind: &Kind| !kind.is_destructive() || tolerance.expendable_hosts > 0;
        tolerance.kinds.retain(is_drawn);
        tolerance
    }

    /// How many round trips and syncs a write takes that no other shares.
    pub(crate) fn write_steps(&self) -> u32 {
        match self {
            Self::Primary { store, .. } => store.steps(1),
            Self::Leaderless(_) => 1,
        }
    }

    /// How long the replicas may take to agree once all is quiet.
    pub(crate) fn settling_time(&self) -> Duration {
        match self {
            Self::Primary { .. } => SETTLING,
            Self::Leaderless(config) => SETTLING + repair_time(config).unwrap_or_default(),
        }
    }
}

/// Three rounds in which each node meets all others. `None` if that is longer than a run waits.
fn repair_time(config: &leaderless::Config) -> Option<Duration> {
    Some(3 * config.anti_entropy * config.members.len() as u32).filter(|it| *it <= DAY)
}

fn read_leaderless(table: &Table) -> Result<leaderless::Config, ScenarioError> {
    let (hosts, unplaced) = (table.hosts()?, Address::new("", 0));
    let mut config = leaderless::Config::new(1, vec![unplaced.clone(); hosts], unplaced, "".into());
    let usual = config.clone();
    config.n = table.count("n", hosts.min(3), "hosts", hosts)?;
    config.r = table.count("r", config.n / 2 + 1, "n", config.n)?;
    config.w = table.count("w", config.n / 2 + 1, "n", config.n)?;
    let times = MILLISECOND..=3_650 * DAY;
    read_replication(table, &mut config, times.clone())?;
    // Faults are planned for the usual `n`, and none of these tolerates fewer. Two owners leave a
    // stand-in among three hosts.
    let owners: &[usize] = if config.sloppy { &[2] } else { &[3, 4, 5] };
    let owners = Vec::from_iter(owners.iter().copied().filter(|it| *it <= hosts));
    config.n = table.vary_within("n", hosts.min(3), &owners, 1..=hosts)?;
    let time = |key, usual, millis: [u64; 2]| {
        table.vary_within(
            key,
            usual,
            &millis.map(Duration::from_millis),
            times.clone(),
        )
    };
    config.anti_entropy = time("anti_entropy", usual.anti_entropy, [400, 3_000])?;
    config.patience = time("patience", usual.patience, [20, 600])?;
    config.timeout = time("timeout", usual.timeout, [1_000, 4_000])?;
    vary!(table, config, {
        segment_bytes: [4 << 10, 32 << 10, 256 << 10],
        batch_bytes: [1, 200],
    });
    Ok(config)
}

impl Service for Kv {
    fn name(&self) -> &'static str {
        "kv"
    }

    fn ports(&self) -> Vec<u16> {
        vec![CLIENT_PORT, PEER_PORT]
    }

    fn start(&self, env: Env, site: &Site) -> LocalBoxFuture<'static, Result<(), String>> {
        let running = match self.config(site) {
            KvToml::Primary(config) => primary::run(env, config).left_future(),
            KvToml::Leaderless(config) => leaderless::run(env, config).right_future(),
        };
        Box::pin(running.map_err(|error| error.to_string()))
    }

    fn preferred_leader(&self) -> Option<usize> {
        match self {
            Self::Primary { store, .. } => store.preferred_leader,
            Self::Leaderless(_) => None,
        }
    }

    fn timeouts(&self) -> Vec<Timeout> {
        let of_servers = match self {
            Self::Primary { store, .. } => store.timeouts(),
            Self::Leaderless(config) => {
                // A node looks at a command's deadline only when its patience is up.
                let name = "the longer of `kv.timeout` and `kv.patience`";
                let timeout = Timeout::new(name, config.timeout.max(config.patience));
                // No probe has to wait for it: one that hangs is followed by another.
                vec![timeout.waits(0).spans(2)]
            }
        };
        [of_servers, vec![crate::connection_timeout(1)]].concat()
    }

    fn recovers_from(&self, damage: &Damage) -> bool {
        let away = match self {
            Self::Primary { store, .. } => return store.recovers_from(damage),
            Self::Leaderless(config) if config.n == 1 && damage.hit_by(DAMAGE_FILES) > 0 => {
                return false;
            }
            // A replica that lost data answers no reads until it has refilled from all the others.
            Self::Leaderless(config) if quorums::overlap(config) && damage.broken() > 0 => {
                damage.broken_or_hit_by(LOSE_SYNCED)
            }
            Self::Leaderless(_) => damage.broken(),
        };
        away <= damage.spare_hosts()
    }

    fn files(&self, site: &Site) -> Result<Vec<(&'static str, String)>, String> {
        let text = self
            .config(site)
            .write()
            .map_err(|error| error.to_string())?;
        Ok(vec![("kv.toml", text)])
    }

    fn helper(&self) -> Option<&'static str> {
        matches!(self, Self::Primary { .. }).then_some("coordinator")
    }

    fn checks(&self) -> Vec<Check> {
        match self {
            Self::Primary { .. } => vec![Check::SingleLeader, Check::ReplicasAgree],
            Self::Leaderless(_) => Vec::new(),
        }
    }

    fn invariants(&self, faults: &[Kind]) -> Vec<Invariant> {
        match self {
            Self::Primary { store, reads, .. } => {
                store.invariants(faults, *reads == Reads::Linearizable)
            }
            Self::Leaderless(config) => super::leaderless::invariants(config),
        }
    }

    fn happenings(&self) -> Option<Vec<Happening>> {
        crate::happenings_but(&[])
    }

    fn probes(&self) -> Vec<&'static Probe> {
        match self {
            Self::Primary { .. } => [primary::PROBES, &Store::probes()].concat(),
            Self::Leaderless(config) => {
                // It keeps all its data in memory, and so never reads the journal back.
                let journal = caplab_journal::PROBES.iter().copied();
                let journal = journal.filter(|it| it.name != "journal.disk-read");
                journal.chain(config.probes()).collect()
            }
        }
    }

    fn bugs(&self) -> Vec<&'static Bug> {
        match self {
            Self::Primary { .. } => Store::bugs(),
            Self::Leaderless(_) => [leaderless::BUGS, caplab_journal::BUGS].concat(),
        }
    }
}
