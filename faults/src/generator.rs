//! Draws a plan from a seed.
//!
//! Each seed first draws its own weather: which kinds are on at all, how many storms there are,
//! and which service they favour. A mix that is the same for every seed would keep every run
//! shallow, since some faults hide the effects of others.
//!
//! A storm is a few faults that follow one another closely, often on the events of the recovery
//! that the one before set off. That is where replication protocols break.

mod alternation;
mod blackouts;
mod episode;
mod lineage;
mod succession;

use std::{mem, time::Duration};

use rand::{
    Rng,
    seq::{IndexedRandom, SliceRandom},
};

pub use self::lineage::{Lineage, Moment};
use crate::{Cue, Effect, Fault, Kind, Random, Rank, Start, Target, seeds::log_uniform, stream};

/// The kinds with which a plan keeps hosts broken through recovery, each as often as its weight.
pub const LASTING_KINDS: &[Kind] = &[
    Kind::Partition,
    Kind::Partition,
    Kind::Crash,
    Kind::Stop,
    Kind::Pause,
    Kind::PowerLoss,
    Kind::DiskFull,
    Kind::DiskError,
];

/// What a plan is drawn for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cluster {
    /// How many hosts there are.
    pub hosts: usize,
    /// The services that each host runs, the one that clients use last.
    pub services: Vec<String>,
    /// Those of them that elect a leader.
    pub led_services: Vec<String>,
    /// Whether some host may lead without saying so.
    pub may_hide_a_leader: bool,
    /// The events that a fault may wait for: those that these services ever have.
    pub cues: Vec<Cue>,
    /// How long the load lasts.
    pub duration: Duration,
    /// No storm begins before this. It lets some operation succeed, or a run would prove nothing.
    pub calm: Duration,
    /// The kinds of fault to draw from.
    pub kinds: Vec<Kind>,
    /// How many hosts may stay broken while the rest must make progress.
    pub spare_hosts: usize,
    /// How many hosts may lose synced data: fewer than the durable copies behind an
    /// acknowledgement. They are among the spare ones, as far as those go.
    pub expendable_hosts: usize,
    /// With this, there are no storms. Each kind starts and heals in turn, so long apart on average.
    pub interval: Option<Duration>,
}

impl Cluster {
    /// A cluster that elects leaders and needs a majority, under every kind of fault.
    pub fn new(hosts: usize, services: &[&str], duration: Duration) -> Self {
        let cues = Cue::all(services);
        let services: Vec<_> = services.iter().map(|it| (*it).to_owned()).collect();
        let minority = hosts.saturating_sub(1) / 2;
        Self {
            hosts,
            cues,
            led_services: services.clone(),
            services,
            duration,
            calm: duration / 20,
            kinds: Kind::ALL.to_vec(),
            spare_hosts: minority,
            expendable_hosts: minority,
            interval: None,
            may_hide_a_leader: false,
        }
    }

    fn possible_kinds(&self) -> Vec<Kind> {
        let is_possible = |kind: &Kind| !kind.is_destructive() || self.expendable_hosts > 0;
        self.kinds.iter().copied().filter(is_possible).collect()
    }
}

/// The plan of `seed`, in order of start.
pub fn generate(seed: u64, cluster: &Cluster) -> Vec<Fault> {
    let Some(mut weather) = Weather::draw(seed, cluster) else {
        return Vec::new();
    };
    let mut plan = Vec::new();
    if let Some(interval) = cluster.interval {
        for kind in cluster.possible_kinds() {
            weather.alternate(kind, interval, &mut plan);
        }
        plan.sort_by_key(|fault| fault.at);
        return plan;
    }
    weather.season(&mut plan);
    weather.conclude(&mut plan);
    plan
}

/// One seed's choices.
struct Weather<'a> {
    cluster: &'a Cluster,
    random: Random,
    /// The kinds that are on, each as many times as its weight.
    kinds: Vec<Kind>,
    /// The services, likewise.
    services: Vec<&'a str>,
    /// Every host, in the order in which they may be sacrificed.
    unlucky_hosts: Vec<usize>,
    /// The chance that a storm's later faults wait for an event.
    cued_share: f64,
    /// The chance that its first waits for an operation to be in flight.
    meeting_share: f64,
}

impl<'a> Weather<'a> {
    fn draw(seed: u64, cluster: &'a Cluster) -> Option<Self> {
        let mut random = stream(seed, "plan");
        let allowed = cluster.possible_kinds();
        let mut kinds = vec![*allowed.choose(&mut random)?];
        for kind in allowed {
            let (chance, heaviest) = match kind {
                Kind::Partition | Kind::Crash | Kind::PowerLoss => (0.65, 8),
                Kind::Stop | Kind::Pause | Kind::SlowDisk | Kind::ConnectionReset => (0.45, 4),
                _ => (0.35, 4),
            };
            if random.random_bool(chance) {
                kinds.extend(vec![kind; random.random_range(1..=heaviest)]);
            }
        }
        let mut services: Vec<_> = cluster.services.iter().map(String::as_str).collect();
        services.extend(vec![*services.last()?; random.random_range(0..=6)]);
        let mut unlucky_hosts: Vec<_> = (1..=cluster.hosts).collect();
        unlucky_hosts.shuffle(&mut random);
        Some(Self {
            cued_share: *[0.2, 0.5, 0.8].choose(&mut random)?,
            meeting_share: *[0.2, 0.8].choose(&mut random)?,
            cluster,
            random,
            kinds,
            services,
            unlucky_hosts,
        })
    }

    /// Storms, blackouts and failovers, from the end of the calm to the end of the load.
    fn season(&mut self, plan: &mut Vec<Fault>) {
        let start = self.cluster.calm;
        let length = self.cluster.duration.saturating_sub(start);
        let most_storms = (length.as_secs() / 5).clamp(1, 2_000);
        let most_runs = most_storms.div_ceil(3);
        if self.random.random_bool(0.4) {
            for _ in 0..self.random.random_range(1..=most_runs) {
                self.succession(start, plan);
            }
            // Other faults would mostly break the run of failovers up.
            if !plan.is_empty() && self.random.random_bool(0.5) {
                return;
            }
        }
        for _ in 0..self.random.random_range(1..=most_storms) {
            self.storm(start, plan);
        }
        if self.random.random_bool(0.5) {
            for _ in 0..self.random.random_range(1..=most_runs) {
                self.blackouts(start, plan);
            }
        }
    }

    /// Drops what would come after the load, and may keep hosts broken through recovery.
    fn conclude(&mut self, plan: &mut Vec<Fault>) {
        plan.retain(|fault| fault.at < Start::At(self.cluster.duration));
        if self.random.random_bool(0.5) {
            self.lasting_damage(plan);
        }
        plan.sort_by_key(|fault| fault.at);
    }

    /// One storm, at any time from `start` on.
    fn storm(&mut self, start: Duration, plan: &mut Vec<Fault>) {
        let (time, service) = (self.moment(start), self.service());
        let is_cued = self.random.random_bool(0.15);
        let mut first = self.episode(service, time, is_cued);
        if !is_cued {
            self.maybe_meet_an_operation(&mut first);
        }
        self.storm_from(first, service, plan);
    }

    fn storm_from(&mut self, mut fault: Fault, service: &str, plan: &mut Vec<Fault>) {
        for _ in 1..self.random.random_range(1..=6) {
            let (Start::At(mut time), length) = (fault.at, fault.length.unwrap_or_default()) else {
                break;
            };
            let gap = self.between(Duration::from_millis(1), Duration::from_secs(2));
            time += match self.random.random_range(0..5) {
                0 => Duration::ZERO,
                1 => gap,
                2 => length.saturating_sub(gap),
                3 => length,
                _ => length + gap,
            };
            let is_cued = self.random.random_bool(self.cued_share);
            plan.push(mem::replace(
                &mut fault,
                self.episode(service, time, is_cued),
            ));
        }
        plan.push(fault);
    }

    /// Keeps the spare hosts broken through recovery. Healing everything hides livelocks.
    fn lasting_damage(&mut self, plan: &mut Vec<Fault>) {
        let kinds: Vec<_> = LASTING_KINDS
            .iter()
            .filter(|it| self.cluster.kinds.contains(it))
            .collect();
        for host in self
            .unlucky_hosts
            .clone()
            .into_iter()
            .take(self.cluster.spare_hosts)
        {
            let Some(&&kind) = kinds.choose(&mut self.random) else {
                return;
            };
            let mut fault = Fault::new(kind, Start::Recovery, vec![Target::Host(host)]);
            if kind == Kind::Partition {
                match self.random.random_range(0..3) {
                    0 => {}
                    1 => fault.effect = Effect::Partition { one_way: true },
                    _ => {
                        let service = self.service();
                        fault.targets = vec![Target::Process(service.into(), host)];
                        fault.from = vec![Target::Ranked(service.into(), Rank::All)];
                    }
                }
            }
            plan.push(fault);
        }
    }

    /// Any time of the load from `start` on.
    fn moment(&mut self, start: Duration) -> Duration {
        let first = start.as_micros().div_ceil(1_000) as u64;
        let last = first.max(self.cluster.duration.as_millis() as u64);
        Duration::from_millis(self.random.random_range(first..=last))
    }

    fn service(&mut self) -> &'a str {
        self.services[self.random.random_range(0..self.services.len())]
    }

    fn between(&mut self, shortest: Duration, longest: Duration) -> Duration {
        log_uniform(&mut self.random, shortest, longest)
    }
}
