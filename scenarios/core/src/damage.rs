//! The worst that a scenario's faults can do to one service, on any seed.

use std::time::Duration;

use caplab_faults::{Effect, Fault, Kind, Lookup, Place, Rank, Start, Strike, Topology};
use rustc_hash::FxHashSet;

use crate::Tolerance;

/// The worst that a scenario's faults can do to one service, counted in hosts.
#[derive(Clone, Debug)]
pub struct Damage {
    hosts: usize,
    spare_hosts: usize,
    /// The hosts on which it stays broken while the rest must make progress.
    broken: FxHashSet<usize>,
    hits: FxHashSet<(Kind, usize)>,
    /// The kinds of the faults that keep it so.
    lasting: FxHashSet<Kind>,
    /// What the faults that last through recovery add to its links or its disk.
    delays: Vec<(Kind, Duration)>,
}

impl Damage {
    /// What `faults`, and those that chaos draws from its `kinds`, do to the service of `number`.
    pub(crate) fn to_service(
        number: usize,
        topology: &Topology,
        tolerance: &Tolerance,
        faults: &[Fault],
        chaos: &[Kind],
    ) -> Self {
        let hosts = topology.hosts();
        let mut damage = Self {
            hosts,
            spare_hosts: tolerance.spare_hosts,
            broken: FxHashSet::default(),
            hits: FxHashSet::default(),
            lasting: FxHashSet::default(),
            delays: Vec::new(),
        };
        // A fault that finds its target by role goes last, so that it can be given a fresh host.
        let (by_role, by_name): (Vec<_>, Vec<_>) = faults.iter().partition(|it| is_by_role(it));
        let mut probes_nobody = false;
        for fault in by_name.into_iter().chain(by_role) {
            let order = damage.least_harmed_first(fault.kind());
            let trigger = fault.on.as_ref().and_then(|cue| {
                let service = topology.service_named(&cue.service)?;
                Some(topology.process(service, order[0]))
            });
            let strike = Strike::aim(fault, topology, &Ranking { topology, order }, trigger);
            let places = strike.map(|it| it.places).unwrap_or_default();
            let own = places
                .iter()
                .filter(|it| topology.service(**it) == Some(number));
            let own: Vec<_> = own.map(|it| topology.host(*it)).collect();
            damage
                .hits
                .extend(own.iter().map(|host| (fault.kind(), *host)));
            if fault.at == Start::Recovery {
                let touched: FxHashSet<_> = places.iter().map(|it| topology.host(*it)).collect();
                probes_nobody |= touched.len() == hosts;
                damage
                    .broken
                    .extend(own.iter().filter(|_| disables(fault.effect)));
                damage.lasting.extend(own.first().map(|_| fault.kind()));
                if let Effect::Latency { delay } | Effect::SlowDisk { delay } = fault.effect
                    && !own.is_empty()
                {
                    damage.delays.push((fault.kind(), delay));
                }
            }
        }
        let order = damage.least_harmed_first(Kind::DiskWipe);
        for &kind in chaos {
            let most = match kind.is_destructive() {
                true => tolerance.expendable_hosts,
                false => hosts,
            };
            damage
                .hits
                .extend(order.iter().take(most).map(|host| (kind, *host)));
            if caplab_faults::LASTING_KINDS.contains(&kind) {
                damage
                    .broken
                    .extend(order.iter().take(tolerance.spare_hosts));
            }
        }
        if probes_nobody {
            damage.broken.clear();
            damage.lasting.clear();
            damage.delays.clear();
        }
        damage
    }

    /// How many hosts there are.
    pub fn hosts(&self) -> usize {
        self.hosts
    }

    /// On how many hosts it stays broken while the rest must make progress.
    pub fn broken(&self) -> usize {
        self.broken.len()
    }

    /// The workload's [`Tolerance::spare_hosts`].
    pub fn spare_hosts(&self) -> usize {
        self.spare_hosts
    }

    /// On how many hosts a fault of these `kinds` hits it, at any time.
    pub fn hit_by(&self, kinds: &[Kind]) -> usize {
        self.hosts_hit_by(kinds).len()
    }

    /// On how many hosts it stays broken, or is hit by a fault of these `kinds`.
    pub fn broken_or_hit_by(&self, kinds: &[Kind]) -> usize {
        self.hosts_hit_by(kinds).union(&self.broken).count()
    }

    /// Whether a listed fault of `kind` stays on it while the rest must make progress.
    pub fn lasts(&self, kind: Kind) -> bool {
        self.lasting.contains(&kind)
    }

    /// The delay of each fault of `kind` that keeps it slow while the rest must make progress.
    pub fn delays(&self, kind: Kind) -> impl Iterator<Item = Duration> {
        self.delays
            .iter()
            .filter(move |it| it.0 == kind)
            .map(|it| it.1)
    }

    fn hosts_hit_by(&self, kinds: &[Kind]) -> FxHashSet<usize> {
        let hits = self.hits.iter().filter(|(kind, _)| kinds.contains(kind));
        hits.map(|(_, host)| *host).collect()
    }

    /// Every host, beginning with those where one more fault of `kind` would add most harm.
    fn least_harmed_first(&self, kind: Kind) -> Vec<usize> {
        let harmful = Kind::ALL
            .iter()
            .filter(|it| it.is_destructive() || **it == kind);
        let hit = self.hosts_hit_by(&Vec::from_iter(harmful.copied()));
        let mut order = Vec::from_iter(1..=self.hosts);
        let harm =
            |it: &usize| 2 * usize::from(self.broken.contains(it)) + usize::from(hit.contains(it));
        order.sort_by_cached_key(harm);
        order
    }
}

fn is_by_role(fault: &Fault) -> bool {
    use caplab_faults::Target::{Ranked, RankedHost};
    let mut targets = fault.targets.iter();
    targets.any(|it| matches!(it, Ranked(..) | RankedHost(..)) || it.needs_cue())
}

/// Whether a host may be of no use to the others for as long as `effect` lasts.
fn disables(effect: Effect) -> bool {
    match effect {
        Effect::ClockSkew { drift, .. } => drift != 0.0,
        _ => !effect.kind().is_instant(),
    }
}

/// Roles as they would be if the first host of `order` led.
struct Ranking<'a> {
    topology: &'a Topology,
    order: Vec<usize>,
}

impl Lookup for Ranking<'_> {
    fn ranked(&self, service: usize, rank: Rank) -> Vec<Place> {
        let count = match rank {
            Rank::Leader | Rank::Follower => 1,
            Rank::Followers => self.order.len() - 1,
            _ => self.order.len(),
        };
        let hosts = self.order.iter().take(count);
        hosts
            .map(|it| self.topology.process(service, *it))
            .collect()
    }
}
