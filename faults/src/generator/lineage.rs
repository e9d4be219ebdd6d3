//! New plans from one that has proved interesting.

use std::time::Duration;

use rand::Rng;

use super::{Cluster, Weather, episode::millis};
use crate::{Fault, Start, Target};

/// A plan, and what its descendants must keep of it.
#[derive(Clone, Debug)]
pub struct Lineage {
    /// The seed of the first ancestor. It chose the hosts that may lose data or stay broken, and
    /// a plan that added others would go beyond what the system promises to survive.
    origin: u64,
    plan: Vec<Fault>,
}

/// Something that happened in the run of a plan.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    /// When, from the start of the load.
    pub time: Duration,
    /// In which service, unless it was a client's doing.
    pub service: Option<&'a str>,
    /// On which host.
    pub host: usize,
}

impl Lineage {
    /// The plan that [`generate`](crate::generate) gives for `seed`.
    pub fn new(seed: u64, cluster: &Cluster) -> Self {
        Self {
            origin: seed,
            plan: super::generate(seed, cluster),
        }
    }

    /// Its faults, in order of start.
    pub fn plan(&self) -> &[Fault] {
        &self.plan
    }

    /// The same plan up to `moment`, so that the same run gets there again. What follows is a
    /// storm on the heels of the moment, drawn from `seed`.
    #[must_use]
    pub fn continued(&self, seed: u64, cluster: &Cluster, moment: Moment<'_>) -> Self {
        let mut heir = self.clone();
        let [Some(first), Some(mut weather)] =
            [self.origin, seed].map(|it| Weather::draw(it, cluster))
        else {
            return heir;
        };
        weather.unlucky_hosts = first.unlucky_hosts;
        // One that only waits for its event must stay too: it has had a turn of the scheduler.
        heir.plan.retain(|it| it.at <= Start::At(moment.time));
        weather.storm_after(moment, &mut heir.plan);
        weather.conclude(&mut heir.plan);
        heir
    }
}

impl Weather<'_> {
    fn storm_after(&mut self, moment: Moment<'_>, plan: &mut Vec<Fault>) {
        let longest_gap = self.pick(&[millis(2), millis(50), millis(2_000)]);
        let gap = self.between(Duration::from_micros(20), longest_gap);
        let time = Duration::from_micros((moment.time + gap).as_micros() as u64);
        let service = moment.service.unwrap_or_else(|| self.service());
        let mut first = self.episode(service, time, false);
        if !first.kind().is_destructive() && self.random.random_bool(0.5) {
            let target = match first.kind().is_host_wide() || self.random.random() {
                true => Target::Host(moment.host),
                false => Target::Process(service.into(), moment.host),
            };
            first.targets = vec![target];
        }
        self.storm_from(first, service, plan);
    }
}
