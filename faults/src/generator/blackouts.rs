//! Draws a run of blackouts: every host goes down, and a different minority comes back late each
//! time. So each recovery has to make do with another majority, which knows only what the one
//! before left on its disks, and is itself often cut short. Independent faults seldom line up so.

use std::time::Duration;

use rand::{
    Rng,
    seq::{IndexedRandom, SliceRandom},
};

use super::{Weather, episode::millis};
use crate::{Cue, Effect, Fault, Happening, Kind, Start, Target};

/// One blackout, and the time until the next.
struct Round {
    cue: Option<(Cue, u32, Duration)>,
    dark: Duration,
    lit: Duration,
}

impl Weather<'_> {
    /// Adds nothing unless this seed has crashes, stops or power losses.
    pub(super) fn blackouts(&mut self, start: Duration, plan: &mut Vec<Fault>) {
        let outages = self
            .kinds
            .iter()
            .filter(|it| matches!(it, Kind::Crash | Kind::Stop | Kind::PowerLoss));
        let Some(&kind) = outages
            .copied()
            .collect::<Vec<_>>()
            .choose(&mut self.random)
        else {
            return;
        };
        let service = self.service();
        let whole_host = kind.is_host_wide() || self.random.random_bool(0.4);
        let mut hosts: Vec<_> = (1..=self.cluster.hosts).collect();
        hosts.shuffle(&mut self.random);
        let late = self.cluster.spare_hosts.min(hosts.len());
        let count = self.random.random_range(2..=5);
        let rounds = self.rounds(service, count);

        let mut time = self.moment(start);
        let mut wait_from = time;
        for (number, round) in rounds.iter().enumerate() {
            let until_next = rounds
                .get(number + 1)
                .map_or(round.dark, |next| next.dark / 2);
            // Those that go first miss what the others still log.
            let head_start = self.between(millis(1), millis(500)).min(time - start);
            for (position, &host) in hosts.iter().enumerate() {
                let target = match whole_host {
                    true => Target::Host(host),
                    false => Target::Process(service.into(), host),
                };
                let is_late = position < late;
                let length = round.dark + (round.lit + until_next) * u32::from(is_late);
                let mut fault = Fault::new(kind, Start::At(time), vec![target]).lasting(length);
                if let Some((cue, skip, after)) = &round.cue {
                    (fault.at, fault.on) = (Start::At(wait_from), Some(cue.clone()));
                    (fault.skip, fault.after) = (*skip, *after);
                } else if is_late {
                    (fault.at, fault.length) =
                        (Start::At(time - head_start), Some(length + head_start));
                }
                let damage = self.damage_in(&fault, host).filter(|_| !is_late);
                plan.extend([fault].into_iter().chain(damage));
            }
            if (round.cue.as_ref()).is_some_and(|it| it.0.happening != Happening::Operation) {
                plan.extend(self.cold_disk(service, hosts[hosts.len() - 1], wait_from));
            }
            hosts.rotate_left(late);
            let next_cue = rounds.get(number + 1).and_then(|it| it.cue.as_ref());
            wait_from = time
                + match next_cue.map(|it| it.0.happening) {
                    Some(Happening::Operation) => round.dark + round.lit,
                    _ => round.dark * 3 / 4,
                };
            time += round.dark + round.lit;
        }
    }

    /// The host with the most to catch up on is sometimes slow to write it, which widens the gap
    /// between what it has been sent and what it would keep.
    fn cold_disk(&mut self, service: &str, host: usize, from: Duration) -> Option<Fault> {
        let is_elected = !self.that_come(service, &[Happening::Elected]).is_empty();
        let possible = self.cluster.kinds.contains(&Kind::SlowDisk) && is_elected;
        (possible && self.random.random_bool(0.5)).then(|| {
            let delay = self.between(millis(5), millis(40));
            let mut fault = Fault::new(
                Effect::SlowDisk { delay },
                Start::At(from),
                vec![Target::Host(host)],
            );
            fault.on = Some(Cue::new(service, Happening::Elected));
            fault.lasting(millis(600))
        })
    }

    /// Now and then a host comes back from `outage` without all of its synced data, just when the
    /// recovery may depend on it.
    fn damage_in(&mut self, outage: &Fault, host: usize) -> Option<Fault> {
        let expendable = &self.unlucky_hosts[..self.cluster.expendable_hosts];
        let mut kinds = self.kinds.clone();
        kinds.retain(|kind| kind.is_destructive() && expendable.contains(&host));
        let kind = *kinds.choose(&mut self.random)?;
        self.random.random_bool(0.4).then(|| {
            let mut damage = outage.clone();
            (damage.effect, damage.targets) = (kind.into(), vec![Target::Host(host)]);
            damage.length = damage.length.filter(|_| !kind.is_instant());
            if kind == Kind::ForeignDisk {
                // The wrong disk does harm only once the host runs on it.
                let running = self.between(millis(500), millis(8_000));
                damage.length = damage.length.map(|dark| dark + running);
            }
            damage
        })
    }

    fn rounds(&mut self, service: &str, count: usize) -> Vec<Round> {
        let mut rounds: Vec<Round> = Vec::new();
        for _ in 0..count {
            let mut cue = None;
            if let Some(previous) = rounds.last_mut().filter(|_| self.random.random_bool(0.5)) {
                // A guess at how long the event takes to come.
                previous.lit = self.between(millis(50), millis(500));
                cue = self.recovery_event(service);
            } else if self.random.random_bool(0.5) {
                cue = (self.operation_in_flight()).map(|(cue, after)| (cue, 0, after));
            }
            let (dark, lit) = (
                self.between(millis(400), millis(1_200)),
                self.between(millis(500), millis(4_000)),
            );
            rounds.push(Round { cue, dark, lit });
        }
        rounds
    }

    /// An event of a recovery, how many such to let pass, and how long after it to strike.
    fn recovery_event(&mut self, service: &str) -> Option<(Cue, u32, Duration)> {
        use Happening::{CatchingUp, Following, Leading, Rename};
        let all = [
            CatchingUp, CatchingUp, CatchingUp, Following, Leading, Rename,
        ];
        let happening = *self.that_come(service, &all).choose(&mut self.random)?;
        let skip = if happening == Rename {
            self.random.random_range(0..8)
        } else {
            0
        };
        let after = match happening {
            CatchingUp => self.between(Duration::from_micros(300), millis(40)),
            _ => self.between(Duration::from_micros(10), millis(3)),
        };
        Some((Cue::new(service, happening), skip, after))
    }
}
