//! The stream's safety argument, judged at each step that a broker reports.
//!
//! Every judge sees a report before their one [`World`] takes it in. None uses the brokers' logic.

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
use caplab_stream::{Flush, reports::Report};

use self::{
    answers::Answers, groups::Groups, holdings::Holdings, logs::Logs, moves::Moves,
    sequences::Sequences, world::World,
};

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
    macro_rules! panel {
        ($($judge:ident: $kind:ty),*) => {{
            let mut world = World::new(rules);
            $(let mut $judge = Some(<$kind>::default());)*
            let panel = Invariant::panel([$(<$kind>::NAME),*], move |event: &Event<'_>| {
                if !world.admits(event) {
                    return std::array::from_fn(|_| Ok(()));
                }
                let verdicts = [$(hear(&mut $judge, &world, event)),*];
                world.see(event);
                verdicts
            });
            let demands = panel.into_iter().zip([$(<$kind>::DEMAND),*]);
            demands.map(|(it, demand)| it.demands(demand)).collect()
        }};
    }
    panel!(
        logs: Logs,
        holdings: Holdings,
        moves: Moves,
        answers: Answers,
        sequences: Sequences,
        groups: Groups
    )
}

/// A judge that has found fault hears no more, since what it remembers may be half updated.
#[inline]
fn hear(judge: &mut Option<impl Judge>, world: &World, event: &Event<'_>) -> Verdict {
    let verdict = judge.as_mut().map_or(Ok(()), |it| it.see(world, event));
    verdict.map_err(|flaw| {
        *judge = None;
        format!("stream-{} {flaw}.", event.host)
    })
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
