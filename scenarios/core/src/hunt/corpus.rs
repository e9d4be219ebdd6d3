//! The plans that a hunt keeps, and its choice of what to run next.

use std::{collections::hash_map::Entry, sync::Arc, time::Duration};

use caplab_faults::{Cluster, Lineage, Moment, Random, stream};
use caplab_sim::Visit;
use rand::{
    Rng,
    distr::{Distribution, weighted::WeightedIndex},
};
use rustc_hash::FxHashMap;

use crate::{Run, Scenario};

/// Seeds stay short enough to read out.
const SEEDS: u64 = 1_000_000_000;
/// Until this many runs are in, every state looks rare, and fresh seeds find more.
const FIRST_RUNS: u64 = 64;
/// The share of later runs that go on from a rare moment. The rest are fresh seeds.
const CONTINUED_SHARE: f64 = 0.25;
/// Later states are not kept, so that a long hunt takes bounded memory.
const MOST_STATES: usize = 100_000;
/// A moment this near the end of the load leaves no room to go on from it.
const LEAST_ROOM: Duration = Duration::from_secs(2);

/// All that decides one run.
struct Case {
    /// Drawn, with the file's own faults alone.
    scenario: Scenario,
    cluster: Cluster,
    lineage: Lineage,
}

/// What to run. Deriving the plan is left to the thread that runs it.
pub(super) struct Order {
    seed: u64,
    descent: Descent,
}

enum Descent {
    Fresh,
    Continued(Arc<Case>, Visit),
}

/// An order that has been carried out.
pub(super) struct Trial {
    pub(super) run: Run,
    /// `None` without chaos, where there is nothing to derive.
    case: Option<Arc<Case>>,
    /// Until this time the run only repeated its parent's.
    new_from: u64,
}

impl Trial {
    pub(super) fn run(Order { seed, descent }: &Order, scenario: &Scenario) -> Self {
        if !scenario.is_chaos() {
            let (run, case, new_from) = (scenario.drawn(*seed).explore(), None, 0);
            return Self {
                run,
                case,
                new_from,
            };
        }
        let (case, new_from) = match descent {
            Descent::Fresh => (Case::fresh(scenario, *seed), 0),
            Descent::Continued(parent, visit) => (parent.continued(*seed, visit), visit.time),
        };
        Self {
            run: case.scenario.with_drawn(case.lineage.plan()).explore(),
            case: Some(Arc::new(case)),
            new_from,
        }
    }
}

impl Case {
    fn fresh(scenario: &Scenario, seed: u64) -> Self {
        let shaped = scenario.with_shape_of(seed);
        let cluster = shaped.cluster();
        Self {
            scenario: shaped.with_sizes_of(seed),
            lineage: Lineage::new(seed, &cluster),
            cluster,
        }
    }

    fn continued(&self, seed: u64, visit: &Visit) -> Self {
        let topology = self.scenario.topology();
        let service = topology.service(visit.place);
        let moment = Moment {
            time: Duration::from_nanos(visit.time),
            service: service.map(|it| &*topology.services()[it]),
            host: topology.host(visit.place),
        };
        Self {
            scenario: self.scenario.clone(),
            cluster: self.cluster.clone(),
            lineage: self.lineage.continued(seed, &self.cluster, moment),
        }
    }
}

/// An abstract state, and the latest way to it.
struct Lead {
    case: Arc<Case>,
    visit: Visit,
    /// How many runs have reached it on their own.
    hits: u32,
    /// How many have been derived from it.
    picks: u32,
}

impl Lead {
    fn weight(&self) -> f64 {
        let familiarity = f64::from(self.hits + self.picks);
        1.0 / (familiarity * familiarity)
    }
}

pub(super) struct Corpus {
    random: Random,
    /// The position in `leads` of each state that has one.
    states: FxHashMap<u64, Option<usize>>,
    leads: Vec<Lead>,
    runs: u64,
}

impl Corpus {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: stream(seed, "hunt"),
            states: FxHashMap::default(),
            leads: Vec::new(),
            runs: 0,
        }
    }

    /// How many abstract states the runs have reached.
    pub(super) fn states(&self) -> usize {
        self.states.len()
    }

    pub(super) fn plan_round(&mut self, size: u64) -> Vec<Order> {
        let by_rarity = WeightedIndex::new(self.leads.iter().map(Lead::weight)).ok();
        let by_rarity = by_rarity.filter(|_| self.runs >= FIRST_RUNS);
        let mut order = || {
            let seed = self.random.random_range(0..SEEDS);
            let descent = match &by_rarity {
                Some(by_rarity) if self.random.random_bool(CONTINUED_SHARE) => {
                    let lead = &mut self.leads[by_rarity.sample(&mut self.random)];
                    lead.picks += 1;
                    Descent::Continued(lead.case.clone(), lead.visit)
                }
                _ => Descent::Fresh,
            };
            Order { seed, descent }
        };
        (0..size).map(|_| order()).collect()
    }

    pub(super) fn learn(&mut self, trial: &Trial) {
        self.runs += 1;
        let trace = &trial.run.recording.trace;
        let last_useful = trial.run.scenario.duration.saturating_sub(LEAST_ROOM);
        for &visit in trace.visits.iter().filter(|it| it.time > trial.new_from) {
            let is_full = self.states.len() >= MOST_STATES;
            let position = match self.states.entry(visit.state) {
                Entry::Vacant(_) if is_full => continue,
                entry => entry.or_default(),
            };
            let has_room = Duration::from_nanos(visit.time) < last_useful;
            let way = trial.case.as_ref().filter(|_| has_room);
            if let Some(lead) = position.map(|it| &mut self.leads[it]) {
                lead.hits += 1;
                if let Some(case) = way {
                    (lead.case, lead.visit) = (case.clone(), visit);
                }
            } else if let Some(case) = way.cloned() {
                *position = Some(self.leads.len());
                self.leads.push(Lead {
                    case,
                    visit,
                    hits: 1,
                    picks: 0,
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use caplab_env::rpc;

    use super::*;
    use crate::Test;

    #[test]
    fn a_continued_run_gets_to_its_moment_again_and_then_differs() {
        let test = Test::new("echo")
            .server(async |env, site| {
                rpc::serve(&env, &site.listen(7), async |it: u64| Ok(it)).await
            })
            .operation("echo", async |client, number| {
                rpc::call::<_, u64>(&client.env, &client.site.address(1, 7), &number).await
            });
        let scenario = test.scenario().unwrap();
        let run = |seed, descent| Trial::run(&Order { seed, descent }, &scenario);
        for seed in 0..20 {
            let parent = run(seed, Descent::Fresh);
            let visits = &parent.run.recording.trace.visits;
            let (before, _) = visits.split_at(visits.len() / 2 + 1);
            let moment = before[before.len() - 1];
            if Duration::from_nanos(moment.time) + LEAST_ROOM < scenario.duration {
                let child = run(seed + 100, Descent::Continued(parent.case.unwrap(), moment));
                assert!(
                    child.run.recording.trace.visits.starts_with(before),
                    "{seed}"
                );
                assert_ne!(child.run.result().digest, parent.run.result().digest);
            }
        }
    }
}
