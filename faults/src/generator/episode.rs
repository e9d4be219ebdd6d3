//! Draws one fault of a storm.

use std::time::Duration;

use rand::{
    Rng,
    seq::{IndexedRandom, SliceRandom},
};

use super::Weather;
use crate::{Cue, Effect, Fault, Happening, Kind, Offset, Rank, Start, Target};

const HOUR: Duration = Duration::from_secs(3_600);

pub(super) const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Weather<'_> {
    pub(super) fn episode(&mut self, service: &str, time: Duration, cued: bool) -> Fault {
        let kind = self.pick(&self.kinds.clone());
        let mut fault = Fault::new(kind, Start::At(time), Vec::new());
        if cued {
            self.wait_for_event(&mut fault, service);
        }
        fault.targets = if kind.is_destructive() {
            let expendable = self.unlucky_hosts[..self.cluster.expendable_hosts].to_vec();
            vec![Target::Host(self.pick(&expendable))]
        } else {
            self.targets(kind, service, fault.on.is_some())
        };
        if !kind.is_instant() {
            fault.length = Some(self.length());
        }
        match kind {
            Kind::Partition => self.shape_partition(&mut fault, service),
            _ => self.draw_parameters(&mut fault),
        }
        if kind == Kind::ClockSkew {
            // Nothing breaks at once, so a wrong clock often goes unnoticed until the end.
            fault.length = fault.length.filter(|_| self.random.random());
        }
        fault
    }

    pub(super) fn draw_parameters(&mut self, fault: &mut Fault) {
        match &mut fault.effect {
            Effect::Latency { delay } => *delay = self.between(millis(5), millis(3_000)),
            Effect::SlowDisk { delay } => *delay = self.between(millis(10), millis(3_000)),
            Effect::PacketLoss { share } => {
                *share = f64::from(self.random.random_range(2..=60)) / 100.0
            }
            Effect::ClockSkew { offset, drift } => {
                // Now and then a clock is set to the wrong day or year, past every grace period.
                let size = match self.random.random_bool(0.2) {
                    true => self.between(HOUR, 1_000 * 24 * HOUR),
                    false => self.between(millis(100), HOUR),
                };
                *offset = Offset::new(size, self.random.random());
                if self.random.random() {
                    *drift = f64::from(self.random.random_range(-30..=30)) / 100.0;
                }
            }
            Effect::DescriptorLimit { spare } => *spare = self.random.random_range(64..=128),
            Effect::Partition { .. }
            | Effect::ConnectionReset
            | Effect::Crash
            | Effect::Stop
            | Effect::Pause
            | Effect::PowerLoss
            | Effect::DiskFull
            | Effect::DiskError
            | Effect::DiskWipe
            | Effect::BitRot
            | Effect::FileTruncate
            | Effect::ForeignDisk => {}
        }
    }

    pub(super) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).expect("a choice").clone()
    }

    /// Those of `happenings` that `service` ever has.
    pub(super) fn that_come(&self, service: &str, happenings: &[Happening]) -> Vec<Happening> {
        let comes = |it: &Happening| {
            (it.is_of_files() || self.has_leader(service))
                && self.cluster.cues.contains(&Cue::new(service, *it))
        };
        happenings.iter().copied().filter(comes).collect()
    }

    fn has_leader(&self, service: &str) -> bool {
        self.cluster.led_services.iter().any(|it| it == service)
    }

    /// A blip that no timeout notices, an outage near the timeouts, or one well past them.
    pub(super) fn length(&mut self) -> Duration {
        match self.random.random_range(0..10) {
            0..2 => self.between(millis(1), millis(200)),
            2..6 => self.between(millis(200), millis(3_000)),
            _ => self.between(millis(3_000), millis(15_000)),
        }
    }

    /// Leaves `fault` as it is if `service` has no event to wait for.
    fn wait_for_event(&mut self, fault: &mut Fault, service: &str) {
        use Happening::{
            CatchingUp, Create, Elected, Electing, Following, Leading, Remove, Rename, Sync,
            Truncate,
        };
        let of_roles = [
            CatchingUp, CatchingUp, Following, Electing, Elected, Leading,
        ];
        let of_files = [Sync, Sync, Create, Rename, Rename, Rename, Truncate, Remove];
        let [of_roles, of_files] = [&of_roles[..], &of_files].map(|it| self.that_come(service, it));
        let happening = match (of_roles.is_empty(), of_files.is_empty()) {
            (true, true) => return,
            (false, no_files) if no_files || self.random.random_bool(0.6) => self.pick(&of_roles),
            _ => self.pick(&of_files),
        };
        fault.on = Some(Cue::new(service, happening));
        fault.skip = self.pick(&[0, 0, 0, 1, 1, 2, 3]);
        if self.random.random_bool(0.7) {
            fault.after = self.between(Duration::from_micros(100), millis(50));
        }
    }

    /// Under a light load, a fault at a random time would find nothing in flight.
    pub(super) fn maybe_meet_an_operation(&mut self, fault: &mut Fault) {
        if let Some((cue, after)) = self.operation_in_flight() {
            (fault.on, fault.after) = (Some(cue), after);
        }
    }

    /// The start of the next operation, and a time within which it is often still in flight.
    pub(super) fn operation_in_flight(&mut self) -> Option<(Cue, Duration)> {
        let mut cues = self.cluster.cues.iter();
        let cue = cues.find(|it| it.happening == Happening::Operation)?;
        let after = self.between(Duration::from_micros(100), millis(10));
        (self.random.random_bool(self.meeting_share)).then(|| (cue.clone(), after))
    }

    fn targets(&mut self, kind: Kind, service: &str, cued: bool) -> Vec<Target> {
        let whole_host = kind.is_host_wide() || self.random.random_bool(0.4);
        let hosts = match self.random.random_range(0..10) {
            0..5 if cued && whole_host => return vec![Target::TriggerHost],
            0..5 if cued => return vec![Target::Trigger],
            0..4 | 5 | 6 if self.has_leader(service) => {
                let rank = self.pick(&[Rank::Leader, Rank::Leader, Rank::Leader, Rank::Follower]);
                let ranked = if whole_host {
                    Target::RankedHost
                } else {
                    Target::Ranked
                };
                return vec![ranked(service.into(), rank)];
            }
            // The largest minority is the likeliest to have it.
            0..6 if kind == Kind::Partition && self.cluster.may_hide_a_leader => {
                (self.cluster.hosts / 2).max(1)
            }
            9 if kind != Kind::Partition && whole_host => return vec![Target::All],
            8 | 9 => self.random.random_range(1..=self.cluster.hosts),
            _ => 1,
        };
        let on_host = |host| match whole_host {
            true => Target::Host(host),
            false => Target::Process(service.into(), host),
        };
        let most = match kind {
            Kind::Partition => (self.cluster.hosts - 1).max(1),
            _ => self.cluster.hosts,
        };
        self.some_hosts(hosts.min(most))
            .into_iter()
            .map(on_host)
            .collect()
    }

    pub(super) fn shuffled_hosts(&mut self) -> Vec<usize> {
        let mut hosts: Vec<_> = (1..=self.cluster.hosts).collect();
        hosts.shuffle(&mut self.random);
        hosts
    }

    pub(super) fn some_hosts(&mut self, count: usize) -> Vec<usize> {
        let mut hosts = self.shuffled_hosts();
        hosts.truncate(count);
        hosts.sort_unstable();
        hosts
    }

    fn shape_partition(&mut self, fault: &mut Fault, service: &str) {
        match self.random.random_range(0..10) {
            0 => fault.effect = Effect::Partition { one_way: true },
            // The targets are heard, but hear nothing.
            1 => {
                fault.effect = Effect::Partition { one_way: true };
                fault.from = std::mem::replace(&mut fault.targets, vec![Target::All]);
            }
            // Partial: some third host still reaches both sides.
            2 => fault.from = self.some_hosts(1).into_iter().map(Target::Host).collect(),
            // Only the links to one service, so that the others see nothing wrong.
            3 | 4 => fault.from = vec![Target::Ranked(service.into(), Rank::All)],
            5 => {
                let any = self.pick(&self.cluster.services);
                fault.from = vec![Target::Ranked(any, Rank::All)];
            }
            _ => {}
        }
    }
}
