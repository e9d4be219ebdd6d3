//! The stream's safety argument, judged at each step that a broker reports.
//!
//! A judge sees each report before the [`World`] takes it in. None uses the brokers' logic.

mod answers;
mod calls;
mod groups;
mod holdings;
mod lineage;
mod logs;
mod moves;
mod retention;
mod sequences;
#[cfg(test)]
mod tests;
mod world;

use std::time::Duration;

use caplab_core::{Change, Invariant};
use caplab_history::Witness;
use caplab_stream::{Flush, reports::Report};

use self::world::World;

type Event<'a> = Change<'a, Report>;
/// `Err` has a sentence on what is wrong, whose subject is the broker that reported.
type Verdict = Result<(), String>;

/// The settings that the judges go by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) min_insync: usize,
    pub(super) unclean_election: bool,
    pub(super) eligible_leaders: bool,
    pub(super) flush: Flush,
    pub(super) replica_lag: Duration,
    pub(super) leader_rebalance: Duration,
}

trait Judge: Clone + Default + Send + Sync + 'static {
    const NAME: &'static str;
    const DEMAND: &'static str;

    fn see(&mut self, world: &World, event: &Event<'_>) -> Verdict;
}

pub(super) fn all(rules: Rules) -> Vec<Invariant> {
    vec![
        invariant::<logs::Logs>(rules),
        invariant::<holdings::Holdings>(rules),
        invariant::<moves::Moves>(rules),
        invariant::<answers::Answers>(rules),
        invariant::<sequences::Sequences>(rules),
        invariant::<groups::Groups>(rules),
    ]
}

fn invariant<J: Judge>(rules: Rules) -> Invariant {
    let (mut judge, mut world) = (J::default(), World::new(rules));
    let see = move |event: &Event<'_>| {
        if !world.admits(event) {
            return None;
        }
        let verdict = judge.see(&world, event);
        world.see(event);
        let time = event.time().as_nanos() as u64;
        (verdict.err()).map(|it| Witness::new(time, format!("stream-{} {it}.", event.host)))
    };
    Invariant::of_state(J::NAME, see).demands(J::DEMAND)
}

/// Ends a judge with this sentence unless the condition holds.
macro_rules! demand {
    ($holds:expr, $($sentence:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($sentence)+));
        }
    };
}
use demand;
