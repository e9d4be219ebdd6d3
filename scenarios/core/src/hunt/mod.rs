//! A guided search for a run that breaks a promise.
//!
//! A sweep treats every seed alike. A hunt keeps the plans that reached a rare [abstract
//! state](caplab_sim::Visit), and spends part of its runs on their descendants. It works in
//! rounds. Each is planned from the rounds before it alone, so the number of threads changes
//! nothing.

mod corpus;
mod result;

use std::{
    num::NonZeroUsize,
    ops::ControlFlow,
    time::{Duration, Instant},
};

use self::corpus::{Corpus, Trial};
pub use self::result::HuntResult;
use crate::{Scenario, sweep::pool};

/// Short rounds learn soonest, and long ones keep many cores busy.
const ROUND: std::ops::RangeInclusive<u64> = 8..=512;
const USUAL_BUDGET: Duration = Duration::from_secs(60);

/// A hunt that is ready to run.
///
/// ```no_run
/// # use caplab_core::{Hunt, Scenario};
/// # let scenario = Scenario::load("mine.toml")?;
/// let result = Hunt::new(&scenario).runs(2_000).run(|_| {});
/// if let Some(small) = result.shrinker().and_then(|it| it.run(|_| {})) {
///     panic!("{small}\n{}", small.file());
/// }
/// # Ok::<(), caplab_core::ScenarioError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Hunt {
    scenario: Scenario,
    seed: u64,
    runs: Option<u64>,
    budget: Option<Duration>,
    jobs: NonZeroUsize,
}

impl Scenario {
    /// Hunts for at most so many `runs`, on all cores.
    pub fn hunt(&self, runs: u64) -> HuntResult {
        Hunt::new(self).runs(runs).run(|_| {})
    }
}

impl Hunt {
    /// A hunt from the scenario's own seed, on all cores. Without a limit it takes a minute.
    /// Faults are drawn only if the scenario has `[chaos]`.
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            scenario: scenario.clone(),
            seed: scenario.seed,
            runs: None,
            budget: None,
            jobs: pool::all_cores(),
        }
    }

    /// Sets the seed that decides the whole hunt.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Gives up after so many runs.
    #[must_use]
    pub fn runs(self, runs: u64) -> Self {
        let runs = Some(runs);
        Self { runs, ..self }
    }

    /// Gives up after so much real time. How far it gets then depends on the machine.
    #[must_use]
    pub fn budget(self, budget: Duration) -> Self {
        let budget = Some(budget);
        Self { budget, ..self }
    }

    /// Sets how many runs go on at once. The result does not depend on it.
    #[must_use]
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// The real time after which it gives up, if there is such a limit.
    pub fn time_limit(&self) -> Option<Duration> {
        (self.budget).or(self.runs.is_none().then_some(USUAL_BUDGET))
    }

    /// Runs until a promise is broken or a limit is reached. `progress` sees the result so far
    /// after each run.
    pub fn run(&self, mut progress: impl FnMut(&HuntResult)) -> HuntResult {
        let deadline = (self.time_limit()).and_then(|it| Instant::now().checked_add(it));
        let mut corpus = Corpus::new(self.seed);
        let mut result = HuntResult::new(&self.scenario, self.seed);
        let (most, mut is_over) = (self.runs.unwrap_or(u64::MAX), false);
        while !is_over && result.runs < most {
            let size = (result.runs / 8).clamp(*ROUND.start(), *ROUND.end());
            let round = corpus.plan_round(size.min(most - result.runs));
            let work = |number: u64| Trial::run(&round[number as usize], &self.scenario);
            pool::in_order(round.len() as u64, self.jobs, work, |trial| {
                corpus.learn(&trial);
                result.add(&trial.run, corpus.states());
                progress(&result);
                is_over = result.is_over() || deadline.is_some_and(|it| Instant::now() >= it);
                match is_over {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            });
        }
        result
    }
}
