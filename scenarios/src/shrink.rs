//! Cuts a failing run down to a scenario that a person can read.
//!
//! Each step tries some smaller candidates and keeps the first that violates the same check.
//! Removing a fault shifts the schedule after it, so a candidate gets several seeds. The swarm
//! seed is pinned meanwhile: other seeds then change the timing, but not the sizes that the
//! failure may depend on.

use std::{fmt, ops::ControlFlow, time::Duration};

use caplab_faults::{Fault, Rank, Start, Target, shrink};
use caplab_history::Check;
use serde::Serialize;

use crate::{FORMAT, Run, RunResult, Scenario, sweep::pool};

/// Two more are spent on the first and the last run.
const MOST_TRIALS: u64 = 998;
/// What removing faults must leave for the later steps, unless the plan is still long.
const RESERVED_TRIALS: u64 = 120;
/// Trials run this many at once on any machine, so that the outcome never depends on its cores.
const BATCH: usize = 2;
/// With this many faults left, a plan reads well and is worth less of a search.
const FEW_FAULTS: usize = 3;

/// A failure made small. Its `Display` is what `caplab shrink` prints.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Shrunk {
    /// The version of this format.
    pub format: u32,
    /// The check that the first run and the last both violate.
    pub check: Check,
    /// How many runs the search took.
    pub runs: u64,
    /// How many faults the first plan had.
    pub faults_before: usize,
    /// How many are left.
    pub faults_after: usize,
    /// The result of the small scenario.
    pub result: RunResult,
    #[serde(skip)]
    run: Run,
}

impl Shrunk {
    /// The text of a scenario file that replays the small failure.
    pub fn file(&self) -> &str {
        self.run.scenario.text()
    }

    /// The run of that file.
    pub fn run(&self) -> &Run {
        &self.run
    }
}

impl fmt::Display for Shrunk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            check,
            runs,
            faults_before,
            faults_after,
            ..
        } = self;
        let Scenario {
            clients,
            operations,
            duration,
            ..
        } = &self.run.scenario;
        writeln!(
            out,
            "Shrank the violation of {check} from {} to {faults_after}, in {}.",
            crate::text::counted(*faults_before as u64, "fault"),
            crate::text::counted(*runs, "run"),
        )?;
        let duration = humantime::format_duration(*duration);
        writeln!(
            out,
            "Clients: {clients}. Operations: {operations}, over {duration}."
        )?;
        out.write_str(&crate::text::account(&self.result))
    }
}

impl Scenario {
    /// Shrinks the run of `seed`: first its faults, then its clients, load and duration. `None`
    /// if that run violates nothing that is promised or demonstrated. `progress` hears how many
    /// runs are done, of at most 1,000, and how many faults are left.
    pub fn shrink(&self, seed: u64, mut progress: impl FnMut(u64, usize)) -> Option<Shrunk> {
        let first = self.run_briefly(seed);
        let matters = |check: &&Check| first.result.violated(**check);
        // Safety comes before `recovers` in this order, and makes the better lesson.
        let mut checks = [Check::NoPanic]
            .iter()
            .chain(&self.promises)
            .chain(&self.demonstrates);
        let check = *checks.find(matters)?;
        let plan = self.plan(seed);
        let mut search = Search {
            original: self,
            check,
            swarm: self.swarm.seed(seed),
            best: Candidate {
                faults: plan.clone(),
                clients: self.clients,
                rate: self.operations as f64 / self.duration.as_secs_f64(),
                duration: self.duration,
            },
            run: first,
            trials: 0,
            limit: MOST_TRIALS - RESERVED_TRIALS,
            progress: &mut progress,
        };
        search.remove_faults();
        search.limit = MOST_TRIALS;
        search.reduce_the_rest();

        let (scenario, last_seed) = (&search.run.scenario, search.run.result.seed);
        let description = format!(
            "A violation of {check}, shrunk from seed {seed} of {}",
            self.name
        );
        let promises = [check]
            .into_iter()
            .chain(self.promises.iter().copied())
            .map(Check::name);
        let small = scenario.set_all([
            ("description", toml::Value::from(description).to_string()),
            ("promises", promises.collect::<Vec<_>>().join(",")),
        ]);
        let text = small.ok()?.to_toml(last_seed, &search.best.faults, false);
        let run = self.reread(&text).ok()?.run(last_seed);
        Some(Shrunk {
            format: FORMAT,
            check,
            runs: search.trials + 2,
            faults_before: plan.len(),
            faults_after: search.best.faults.len(),
            result: run.result.clone(),
            run,
        })
    }
}

#[derive(Clone, PartialEq)]
struct Candidate {
    faults: Vec<Fault>,
    clients: usize,
    rate: f64,
    duration: Duration,
}

struct Search<'a> {
    original: &'a Scenario,
    check: Check,
    swarm: Option<u64>,
    best: Candidate,
    /// The failing run of `best`.
    run: Run,
    trials: u64,
    limit: u64,
    progress: &'a mut dyn FnMut(u64, usize),
}

impl Search<'_> {
    fn remove_faults(&mut self) {
        self.drop_idle_faults();
        self.name_targets_by_rank();
        self.delta_debug(1);
        for seeds in [3, 8, 20, 40, 80] {
            if seeds > 8 && self.best.faults.len() <= FEW_FAULTS {
                return;
            }
            self.drop_idle_faults();
            self.name_targets_by_rank();
            self.delta_debug(seeds);
        }
    }

    /// Removes ever shorter runs of faults.
    fn delta_debug(&mut self, seeds: u64) {
        let mut size = if seeds > 8 {
            1
        } else {
            self.best.faults.len().div_ceil(2)
        };
        while size > 0 {
            while self.try_plans(self.plans_without(size), seeds) {
                size = size.min(self.best.faults.len().div_ceil(2)).max(1);
            }
            size /= 2;
        }
    }

    fn plans_without(&self, size: usize) -> Vec<Vec<Fault>> {
        let faults = &self.best.faults;
        let mut plans = shrink::removals_of(faults, size);
        if size == 1 && faults.len() <= 4 * FEW_FAULTS {
            plans.extend(shrink::mergers(faults));
        }
        plans
    }

    /// Tries the plan without the faults that did nothing, or came after the violation.
    fn drop_idle_faults(&mut self) {
        let found = self
            .run
            .result
            .checks
            .iter()
            .find(|it| it.name == self.check);
        let witness = found.and_then(|it| it.witness.as_ref());
        let last_moment = |it: &caplab_history::Witness| {
            it.operations
                .iter()
                .filter_map(|it| it.end)
                .fold(it.time, u64::max)
        };
        let keeping = |until: u64| {
            let episodes = self.run.record.episodes.iter();
            let acted = episodes.filter(|it| it.strike.is_some() && it.start <= Some(until));
            acted.map(|it| it.fault.clone()).collect()
        };
        self.try_plans(
            vec![
                keeping(witness.map_or(u64::MAX, last_moment)),
                keeping(u64::MAX),
            ],
            1,
        );
    }

    /// A fault that hit the leader by its number misses it once an earlier failover is removed.
    fn name_targets_by_rank(&mut self) {
        let topology = self.original.topology();
        let Some(service) = topology.services().last() else {
            return;
        };
        let ranked = |episode: &caplab_sim::Episode| {
            let mut fault = episode.fault.clone();
            let before = self
                .run
                .trace
                .roles
                .iter()
                .filter(|it| Some(it.time) < episode.start || it.time == 0);
            let own =
                before.filter(|it| topology.service(it.place) == topology.service_named(service));
            let leader = own.clone().rfind(|it| it.role == caplab_env::Role::Leader);
            let leader =
                leader.filter(|it| own.clone().rfind(|last| last.place == it.place) == Some(it));
            let host = leader.map(|it| topology.host(it.place));
            if !fault.kind().is_destructive()
                && let [target] = &mut fault.targets[..]
                && fault.at != Start::Recovery
            {
                match target {
                    Target::Host(it) if Some(*it) == host => {
                        *target = Target::RankedHost(service.clone(), Rank::Leader)
                    }
                    Target::Process(name, it) if name == service && Some(*it) == host => {
                        *target = Target::Ranked(service.clone(), Rank::Leader);
                    }
                    _ => {}
                }
            }
            fault
        };
        self.try_plans(
            vec![self.run.record.episodes.iter().map(ranked).collect()],
            1,
        );
    }

    fn reduce_the_rest(&mut self) {
        let fewer_clients = |it: &Candidate| {
            let counts = [1, 2, it.clients / 2]
                .into_iter()
                .filter(|count| (1..it.clients).contains(count));
            counts
                .map(|clients| Candidate {
                    clients,
                    ..it.clone()
                })
                .collect()
        };
        let lower_rate = |it: &Candidate| {
            let rates = [10.0, 2.0].map(|factor| (it.rate / factor).ceil());
            let lower = rates.into_iter().filter(|rate| *rate < it.rate);
            lower.map(|rate| Candidate { rate, ..it.clone() }).collect()
        };
        for step in [
            &fewer_clients as &dyn Fn(&Candidate) -> Vec<Candidate>,
            &lower_rate,
            &shorter,
        ] {
            while self.try_each(step(&self.best), 3) {}
        }
        self.delta_debug(2);
        while self.try_plans(shrink::simplifications(&self.best.faults), 1) {}
    }

    fn try_plans(&mut self, plans: Vec<Vec<Fault>>, seeds: u64) -> bool {
        let candidates = plans.into_iter().map(|faults| Candidate {
            faults,
            ..self.best.clone()
        });
        self.try_each(candidates.collect(), seeds)
    }

    /// Takes the first candidate that fails, with the last failing seed or one of those after it.
    fn try_each(&mut self, mut candidates: Vec<Candidate>, seeds: u64) -> bool {
        candidates.retain(|it| *it != self.best);
        let scenarios: Vec<_> = candidates
            .iter()
            .filter_map(|it| Some((it, self.scenario(it)?)))
            .collect();
        // Earlier rounds have tried the nearest seeds, so each round looks further afield.
        let (seed, skipped) = (self.run.result.seed, self.trials);
        let seeds = (0..seeds).map(|it| {
            if it == 0 {
                seed
            } else {
                (seed + skipped + it) % Scenario::LARGEST_SEED
            }
        });
        let trials: Vec<_> = seeds
            .flat_map(|seed| scenarios.iter().map(move |it| (it, seed)))
            .collect();
        for batch in trials.chunks(BATCH) {
            let is_readable = self.best.faults.len() <= 2 * FEW_FAULTS;
            let limit = if is_readable { self.limit } else { MOST_TRIALS };
            if self.trials + batch.len() as u64 > limit {
                return false;
            }
            self.trials += batch.len() as u64;
            let mut found = None;
            let work = |number: u64| {
                let ((candidate, scenario), seed) = batch[number as usize];
                (*candidate, scenario.run_briefly(seed))
            };
            pool::in_order(
                batch.len() as u64,
                pool::all_cores(),
                work,
                |(candidate, run)| {
                    if !run.result.violated(self.check) {
                        return ControlFlow::Continue(());
                    }
                    found = Some((candidate.clone(), run));
                    ControlFlow::Break(())
                },
            );
            (self.progress)(self.trials, self.best.faults.len());
            if let Some(found) = found {
                (self.best, self.run) = found;
                return true;
            }
        }
        false
    }

    fn scenario(&self, candidate: &Candidate) -> Option<Scenario> {
        let settings = [
            ("workload.clients", candidate.clients.to_string()),
            ("workload.rate", candidate.rate.to_string()),
            (
                "duration",
                humantime::format_duration(candidate.duration).to_string(),
            ),
            (
                "swarm",
                self.swarm.map_or("false".to_owned(), |it| it.to_string()),
            ),
        ];
        self.original
            .set_all(settings)
            .and_then(|it| it.with_faults(&candidate.faults))
            .ok()
    }
}

/// The candidate without the calm before its first fault, or with an earlier end.
fn shorter(candidate: &Candidate) -> Vec<Candidate> {
    let starts = candidate.faults.iter().filter_map(|it| match it.at {
        Start::At(time) => Some(time.as_secs()),
        _ => None,
    });
    let (first, last) = (starts.clone().min().unwrap_or(0), starts.max().unwrap_or(0));
    let seconds = candidate.duration.as_secs();
    let ends = [last + 1, (last + 1).midpoint(seconds)]
        .into_iter()
        .filter(|end| end + 1 < seconds);
    let cut = ends.map(|end| Candidate {
        duration: Duration::from_secs(end),
        ..candidate.clone()
    });
    let shifts = [first.saturating_sub(1), first / 2]
        .into_iter()
        .filter(|it| (2..seconds).contains(it));
    let shifted = shifts.map(Duration::from_secs).map(|shift| {
        let mut earlier = candidate.clone();
        earlier.duration -= shift;
        for fault in &mut earlier.faults {
            if let Start::At(time) = &mut fault.at {
                *time -= shift;
            }
        }
        earlier
    });
    cut.chain(shifted).collect()
}
