//! Draws a run of failovers: the leader is deposed, and then each successor soon after it has won.
//! The earlier ones come back meanwhile, with tails that nobody else has. So each election is among
//! logs of several epochs, which independent faults seldom bring about.

use std::time::Duration;

use rand::{Rng, seq::IndexedRandom};

use super::{Weather, episode::millis};
use crate::{Cue, Effect, Fault, Happening, Kind, Rank, Start, Target};

/// The kinds that can depose a leader, each as often as its weight.
const DEPOSING: &[Kind] = &[
    Kind::Partition,
    Kind::Partition,
    Kind::Crash,
    Kind::Crash,
    Kind::PowerLoss,
    Kind::Pause,
];

impl Weather<'_> {
    /// Adds nothing unless the service has a leader that the allowed kinds can depose.
    pub(super) fn succession(&mut self, start: Duration, plan: &mut Vec<Fault>) {
        let service = self.service();
        let mut kinds = DEPOSING.to_vec();
        kinds.retain(|it| self.cluster.kinds.contains(it));
        let wins = self.that_come(
            service,
            &[Happening::Elected, Happening::Leading, Happening::Leading],
        );
        let (Some(&win), false) = (wins.choose(&mut self.random), kinds.is_empty()) else {
            return;
        };
        // It takes a while, so it begins early.
        let time = self.moment(start).min(self.moment(start));
        // A guess at how long a failover takes. Too long a guess does less harm than too short a one.
        let shortest = self.pick(&[millis(700), millis(4_000), millis(4_000)]);
        let failover = self.between(shortest, millis(7_000));

        let mut first = self.deposition(&kinds, service, time, failover, false);
        self.maybe_meet_an_operation(&mut first);
        plan.push(first);
        for skip in 0..self.random.random_range(1..=3) {
            let mut next = self.deposition(&kinds, service, time, failover, true);
            (next.on, next.skip) = (Some(Cue::new(service, win)), skip);
            let longest = self.pick(&[millis(5), millis(1_000)]);
            next.after = self.between(Duration::from_micros(100), longest);
            plan.push(next);
        }
        // Slow links make candidates meet.
        if self.cluster.kinds.contains(&Kind::Latency) && self.random.random_bool(0.3) {
            let delay = self.between(millis(5), millis(300));
            let everyone = vec![Target::Ranked(service.into(), Rank::All)];
            let mut slow = Fault::new(Effect::Latency { delay }, Start::At(time), everyone.clone());
            slow.from = everyone;
            plan.push(slow.lasting(3 * failover));
        }
    }

    fn deposition(
        &mut self,
        kinds: &[Kind],
        service: &str,
        time: Duration,
        failover: Duration,
        is_cued: bool,
    ) -> Fault {
        // One that is cut off goes on writing, so the first is most often that.
        let is_cut_off = !is_cued && kinds.contains(&Kind::Partition) && self.random.random();
        let kind = if is_cut_off {
            Kind::Partition
        } else {
            self.pick(kinds)
        };
        let whole_host = kind.is_host_wide() || self.random.random_bool(0.2);
        let target = match (is_cued, whole_host) {
            (true, true) => Target::TriggerHost,
            (true, false) => Target::Trigger,
            (false, true) => Target::RankedHost(service.into(), Rank::Leader),
            (false, false) => Target::Ranked(service.into(), Rank::Leader),
        };
        let mut fault = Fault::new(kind, Start::At(time), vec![target]);
        if kind == Kind::Partition && !whole_host {
            // Clients still reach it, so it goes on taking writes.
            let services = self.cluster.services.iter();
            let spares_its_own = self.cluster.services.len() > 1 && self.random.random_bool(0.3);
            let cut_off = services.filter(|it| match spares_its_own {
                true => *it != service,
                false => *it == service || self.random.random(),
            });
            fault.from = cut_off
                .map(|it| Target::Ranked(it.clone(), Rank::All))
                .collect();
        }
        fault.lasting(self.between(failover, failover * 3 / 2))
    }
}
