//! The search for a smaller failure.
//!
//! Each step tries some smaller candidates and keeps the first that violates the same check.
//! Removing a fault shifts the schedule after it, so a candidate gets several seeds. The speeds and
//! sizes are written out by then: other seeds change the timing, but not what the failure needs.

use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    ops::ControlFlow,
    time::{Duration, Instant},
};

use caplab_faults::{Fault, Rank, Start, Target, shrink};
use caplab_history::Check;

use crate::{Run, Scenario, sweep::pool};

/// Two more are spent on the first and the last run.
const MOST_TRIALS: u64 = super::Shrinker::MOST_RUNS - 2;
/// What removing faults must leave for the later steps, unless the plan is still long.
const RESERVED_TRIALS: u64 = 250;
/// Trials run this many at once on any machine, so that the outcome never depends on its cores.
const BATCH: usize = 2;
/// With this many faults left, a plan reads well and is worth less of a search.
const FEW_FAULTS: usize = 3;

#[derive(Clone, PartialEq)]
struct Candidate {
    faults: Vec<Fault>,
    /// The dotted keys that are taken out of the file.
    made_usual: Vec<String>,
    hosts: usize,
    clients: usize,
    rate: f64,
    duration: Duration,
}

/// Hears how many runs are done, the smallest failing run, and whether that is a new one.
type Progress<'a> = &'a mut dyn FnMut(u64, &Run, bool);

pub(super) struct Search<'a> {
    /// That of the first run, with all its faults, speeds and sizes.
    original: Scenario,
    check: Check,
    best: Candidate,
    /// The failing run of `best`.
    pub(super) run: Run,
    pub(super) trials: u64,
    limit: u64,
    deadline: Option<Instant>,
    jobs: NonZeroUsize,
    pub(super) is_out_of_time: bool,
    /// Why a trial's program could not be run, which ends the search.
    pub(super) refusal: Option<String>,
    progress: Progress<'a>,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        first: Run,
        check: Check,
        deadline: Option<Instant>,
        jobs: NonZeroUsize,
        progress: Progress<'a>,
    ) -> Self {
        let original = first.scenario.clone();
        Self {
            best: Candidate {
                faults: original.faults.clone(),
                made_usual: Vec::new(),
                hosts: original.hosts,
                clients: original.clients,
                rate: original.operations as f64 / original.duration.as_secs_f64(),
                duration: original.duration,
            },
            original,
            check,
            run: first,
            trials: 0,
            limit: MOST_TRIALS - RESERVED_TRIALS,
            deadline,
            jobs,
            is_out_of_time: false,
            refusal: None,
            progress,
        }
    }

    pub(super) fn run(&mut self) {
        self.remove_faults();
        self.limit = MOST_TRIALS;
        self.remove_hosts(3);
        self.make_sizes_usual();
        self.remove_distances();
        self.reduce_the_rest();
    }

    /// Sets ever fewer of the unusual speeds and sizes back at a time.
    fn make_sizes_usual(&mut self) {
        let mut size = self.run.result().varied.len();
        while size > 0 {
            let varied = &self.run.result().varied;
            let candidates = varied.chunks(size).map(|chunk| {
                let mut candidate = self.best.clone();
                (candidate.made_usual).extend(chunk.iter().map(|it| it.key.clone()));
                candidate
            });
            // What is left is shown as a cause, so it gets more chances to prove needless.
            let seeds = if size == 1 { 6 } else { 3 };
            size = match self.try_each(candidates.collect(), seeds) {
                true => size.min(self.run.result().varied.len()),
                false if size == 1 => 0,
                false => size.div_ceil(2),
            };
        }
    }

    /// Tries the cluster without regions, or else with its regions next to each other.
    fn remove_distances(&mut self) {
        let [regions, latencies] = ["regions", "latency"].map(|it| self.original.network_keys(it));
        let removals = [[&regions[..], &latencies].concat(), latencies];
        let candidates = removals.into_iter().map(|keys| {
            let mut candidate = self.best.clone();
            candidate.made_usual.extend(keys);
            candidate
        });
        self.try_each(candidates.collect(), 3);
    }

    fn remove_faults(&mut self) {
        self.drop_idle_faults();
        self.name_targets_by_rank();
        self.delta_debug(1);
        self.remove_hosts(2);
        for seeds in [3, 8, 20, 40, 80] {
            if seeds > 8 && self.best.faults.len() <= FEW_FAULTS {
                return;
            }
            self.drop_idle_faults();
            self.name_targets_by_rank();
            self.delta_debug(seeds);
            self.remove_hosts(seeds.min(8));
        }
    }

    fn remove_hosts(&mut self, seeds: u64) {
        while self.original.has_drawn_hosts && self.try_each(fewer_hosts(&self.best), seeds) {}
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
            .recording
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
            let episodes = self.run.recording.record.episodes.iter();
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
        let topology = self.run.scenario.topology();
        let Some(service) = topology.services().last() else {
            return;
        };
        let ranked = |episode: &caplab_sim::Episode| {
            let mut fault = episode.fault.clone();
            let before = self
                .run
                .recording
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
            vec![
                self.run
                    .recording
                    .record
                    .episodes
                    .iter()
                    .map(ranked)
                    .collect(),
            ],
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
        candidates.retain(|it| *it != self.best && !self.is_out_of_time);
        let scenarios: Vec<_> = candidates
            .iter()
            .filter_map(|it| Some((it, self.scenario(it)?)))
            .collect();
        // Earlier rounds have tried the nearest seeds, so each round looks further afield.
        let (seed, skipped) = (self.run.recording.result.seed, self.trials);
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
            self.is_out_of_time |= self.deadline.is_some_and(|it| Instant::now() >= it);
            if self.is_out_of_time || self.refusal.is_some() {
                return false;
            }
            self.trials += batch.len() as u64;
            let mut found = None;
            let work = |number: u64| {
                let ((candidate, scenario), seed) = batch[number as usize];
                ((*candidate).clone(), scenario.run_briefly(seed))
            };
            pool::in_order(batch.len() as u64, self.jobs, work, |(candidate, run)| {
                if let Some(refusal) = &run.result().refusal {
                    self.refusal = Some(refusal.clone());
                    return ControlFlow::Break(());
                }
                if !run.recording.result.violated(self.check) {
                    return ControlFlow::Continue(());
                }
                found = Some((candidate, run));
                ControlFlow::Break(())
            });
            let is_found = found.map(|it| (self.best, self.run) = it).is_some();
            (self.progress)(self.trials + 1, &self.run, is_found);
            if is_found {
                return true;
            }
        }
        false
    }

    fn scenario(&self, candidate: &Candidate) -> Option<Scenario> {
        let settings = [
            ("hosts", candidate.hosts.to_string()),
            ("workload.clients", candidate.clients.to_string()),
            ("workload.rate", candidate.rate.to_string()),
            (
                "duration",
                humantime::format_duration(candidate.duration).to_string(),
            ),
        ];
        (self.original.without(&candidate.made_usual))
            .and_then(|it| it.set_all(settings))
            .and_then(|it| it.with_faults(&candidate.faults))
            .ok()
            .filter(|it| it.hosts == self.original.hosts || self.survives_with_fewer_hosts(it))
    }

    /// Otherwise the smaller cluster would fail by rights, and not for the first failure's cause.
    fn survives_with_fewer_hosts(&self, smaller: &Scenario) -> bool {
        let tolerance = smaller.system.workload.tolerance(smaller.hosts);
        let hosts_hit = |is_counted: fn(&Fault) -> bool| {
            let faults = smaller.faults.iter().filter(|it| is_counted(it));
            let hosts = faults.flat_map(|it| &it.targets).map(|it| match it {
                Target::Host(host) | Target::Process(_, host) => Some(*host),
                _ => None,
            });
            BTreeSet::from_iter(hosts).len()
        };
        hosts_hit(|it| it.kind().is_destructive()) <= tolerance.expendable_hosts
            && hosts_hit(|it| it.at == Start::Recovery) <= tolerance.spare_hosts
            && smaller.promises_as_much_as(&self.original)
    }
}

/// The candidate without two hosts, which keeps an odd cluster odd, or without one.
fn fewer_hosts(candidate: &Candidate) -> Vec<Candidate> {
    let without = |candidate: &Candidate, host| Candidate {
        faults: shrink::without_host(&candidate.faults, host),
        hosts: candidate.hosts - 1,
        ..candidate.clone()
    };
    let but_one = |it: &Candidate| {
        Vec::from_iter(
            (1..=it.hosts)
                .filter(|_| it.hosts > 1)
                .map(|host| without(it, host)),
        )
    };
    let mut candidates = but_one(candidate);
    let but_two = candidates.iter().flat_map(but_one).step_by(candidate.hosts);
    candidates.splice(..0, but_two.collect::<Vec<_>>());
    candidates.dedup();
    candidates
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
