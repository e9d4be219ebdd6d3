//! Applies a plan: starts each fault when it is due, and heals it.

use std::{
    cmp::Reverse, collections::BinaryHeap, future::poll_fn, rc::Rc, task::Poll, time::Duration,
};

use caplab_env::Env;
use caplab_faults::{Fault, Place, Start, Strike};

use crate::{Monitor, clock::nanos};

/// Where faults happen: the simulated world, or real processes. Overlapping faults are counted,
/// so a thing is well again only when the last of them heals.
pub trait Stage {
    /// Starts `fault` on what it hits.
    fn strike(&self, fault: &Fault, strike: &Strike);
    /// Ends it. Not called for a kind that is instant.
    fn heal(&self, fault: &Fault, strike: &Strike);
}

/// What became of one fault of the plan. Times are nanoseconds since the load began.
#[derive(Clone, Debug)]
pub struct Episode {
    /// Its position in the plan.
    pub number: usize,
    /// The fault as planned.
    pub fault: Fault,
    /// When it came due. `None` if its event never came, or the load ended first.
    pub start: Option<u64>,
    /// What it hit. `None` if it never came due, or its target did not exist then.
    pub strike: Option<Strike>,
    /// When it healed.
    pub end: Option<u64>,
}

impl Episode {
    /// What it hit, if it was in force at `time`.
    pub fn strike_at(&self, time: u64) -> Option<&Strike> {
        let in_force = self.start? <= time && self.end.is_none_or(|end| time < end);
        self.strike.as_ref().filter(|_| in_force)
    }
}

/// Of steps that are due together, heals come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Heal,
    Watch,
    Strike(Option<Place>),
}

/// The one task that drives all faults.
pub struct Nemesis {
    env: Env,
    monitor: Rc<Monitor>,
    stage: Rc<dyn Stage>,
    episodes: Vec<Episode>,
    on_change: Box<dyn Fn(&Episode)>,
}

impl Nemesis {
    /// Prepares `plan`. `on_change` hears of each episode as it starts and as it ends.
    pub fn new(
        env: &Env,
        monitor: Rc<Monitor>,
        stage: Rc<dyn Stage>,
        plan: Vec<Fault>,
        on_change: impl Fn(&Episode) + 'static,
    ) -> Self {
        let planned = |(number, fault)| Episode {
            number,
            fault,
            start: None,
            strike: None,
            end: None,
        };
        Self {
            env: env.clone(),
            monitor,
            stage,
            episodes: plan.into_iter().enumerate().map(planned).collect(),
            on_change: Box::new(on_change),
        }
    }

    /// Applies the timed faults until `duration` after the monitor's time 0, and then heals all.
    pub async fn run(&mut self, duration: Duration) {
        let mut agenda = BinaryHeap::new();
        for (number, Episode { fault, .. }) in self.episodes.iter().enumerate() {
            if let Start::At(time) = fault.at {
                let step = fault
                    .on
                    .as_ref()
                    .map_or(Step::Strike(None), |_| Step::Watch);
                agenda.push(Reverse((nanos(time), step, number)));
            }
        }
        let end = nanos(duration);
        let mut timer = self.env.timer();
        poll_fn(|context| {
            loop {
                let now = self.monitor.now();
                if now >= end {
                    return Poll::Ready(());
                }
                for (number, trigger) in self.monitor.take_fired(context) {
                    let due = now.saturating_add(nanos(self.episodes[number].fault.after));
                    agenda.push(Reverse((due, Step::Strike(Some(trigger)), number)));
                }
                match agenda.peek() {
                    Some(&Reverse((due, step, number))) if due <= now => {
                        agenda.pop();
                        if let Some(length) = self.take(step, number) {
                            let healed = due.saturating_add(nanos(length));
                            agenda.push(Reverse((healed, Step::Heal, number)));
                        }
                    }
                    next => {
                        let due = next.map_or(end, |Reverse((due, ..))| end.min(*due));
                        let deadline = self.env.now() + Duration::from_nanos(due - now);
                        std::task::ready!(timer.poll_until(context, deadline));
                    }
                }
            }
        })
        .await;
        self.monitor.stop_watching();
        self.heal_all();
    }

    /// Starts the faults that last through recovery.
    pub fn begin_recovery(&mut self) {
        for number in 0..self.episodes.len() {
            if self.episodes[number].fault.at == Start::Recovery {
                self.take(Step::Strike(None), number);
            }
        }
    }

    /// Heals every fault in force.
    pub fn heal_all(&mut self) {
        for number in 0..self.episodes.len() {
            self.take(Step::Heal, number);
        }
    }

    /// What has become of each fault.
    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }

    /// Takes one step, and gives the time after which a heal must follow it.
    fn take(&mut self, step: Step, number: usize) -> Option<Duration> {
        let (now, topology) = (self.monitor.now(), self.monitor.topology());
        let episode = &mut self.episodes[number];
        let fault = &episode.fault;
        match step {
            Step::Watch => {
                let cue = fault.on.as_ref()?;
                let service = topology.service_named(&cue.service)?;
                self.monitor
                    .watch(number, service, cue.happening, fault.skip);
                None
            }
            Step::Strike(trigger) => {
                episode.start = Some(now);
                episode.strike = Strike::aim(fault, topology, &*self.monitor, trigger);
                let strike = episode.strike.as_ref()?;
                tracing::info!(
                    "{} of {}",
                    fault.kind(),
                    topology.names(&strike.places).join(", ")
                );
                (self.monitor).report_fault(fault.kind(), &strike.places, true);
                self.stage.strike(fault, strike);
                (self.on_change)(episode);
                episode.end = fault.kind().is_instant().then_some(now);
                fault.length
            }
            Step::Heal => {
                let strike = episode.strike.as_ref().filter(|_| episode.end.is_none())?;
                tracing::info!(
                    "{} of {} heals",
                    fault.kind(),
                    topology.names(&strike.places).join(", ")
                );
                (self.monitor).report_fault(fault.kind(), &strike.places, false);
                self.stage.heal(fault, strike);
                episode.end = Some(now);
                (self.on_change)(episode);
                None
            }
        }
    }
}
