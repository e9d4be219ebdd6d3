//! A check as a value: its name, whether it is promised, and its judge.

mod states;

use std::{
    any::Any,
    fmt::Debug,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use caplab_history::{Check, Finding, Witness};
use caplab_report::Record;
use caplab_sim::{Incident, Trace};

pub use self::states::Change;
pub(crate) use self::states::Watchers;
use self::states::{Watcher, Watching};
use crate::Evidence;

/// Something that must be true of every run, by name.
///
/// Sweeps, the shrinker, JUnit and reports treat it like any built-in check. A violation does not
/// end the run, and the first one is the witness. If the judge panics, the run is undecided.
///
/// ```
/// # use caplab_core::{Change, Invariant};
/// #[derive(Debug)]
/// struct Progress { decided: u64 }
///
/// // Each server calls `env.instruments().state(|| Progress { decided })` as it goes.
/// let never_falls = Invariant::of_state("decided-never-falls", |it: &Change<Progress>| {
///     it.before.is_none_or(|before| before.decided <= it.now.decided)
/// });
/// let some_read = Invariant::of_history("some-read-succeeds", |evidence| {
///     evidence.history.operations().any(|it| it.f() == "read" && it.is_ok())
/// });
/// ```
#[derive(Clone)]
pub struct Invariant {
    pub(crate) check: Check,
    pub(crate) demand: String,
    pub(crate) is_promised: bool,
    judge: Judge,
}

#[derive(Clone)]
enum Judge {
    History(Arc<dyn Fn(&Evidence<'_>) -> Finding + Send + Sync>),
    /// Makes the watcher of one run.
    State(Arc<dyn Fn() -> Box<dyn Watcher> + Send + Sync>),
    /// Reads what the runner itself has noticed.
    Runner(fn(&Record, &Trace) -> Option<Witness>),
}

/// What a judge may answer: whether it holds, `Err` with a sentence on what is wrong, a
/// [`Witness`] that names operations, or a whole [`Finding`].
pub trait Judgement {
    /// `violation` makes the witness of a sentence, which is `None` for a bare `false`.
    #[doc(hidden)]
    fn finding(self, violation: &dyn Fn(Option<String>) -> Witness) -> Finding;
}

impl Judgement for bool {
    fn finding(self, violation: &dyn Fn(Option<String>) -> Witness) -> Finding {
        (!self).then(|| violation(None)).into()
    }
}

impl<E: ToString> Judgement for Result<(), E> {
    fn finding(self, violation: &dyn Fn(Option<String>) -> Witness) -> Finding {
        self.err().map(|it| violation(Some(it.to_string()))).into()
    }
}

impl Judgement for Option<Witness> {
    fn finding(self, _: &dyn Fn(Option<String>) -> Witness) -> Finding {
        self.into()
    }
}

impl Judgement for Finding {
    fn finding(self, _: &dyn Fn(Option<String>) -> Witness) -> Finding {
        self
    }
}

impl Invariant {
    /// One that judges what clients saw, once the run is over.
    pub fn of_history<J: Judgement>(
        name: impl Into<Check>,
        judge: impl Fn(&Evidence<'_>) -> J + Send + Sync + 'static,
    ) -> Self {
        let judge = move |evidence: &Evidence<'_>| {
            let end = evidence.history.events().last().map_or(0, |it| it.time);
            let unexplained = || "It is false of the run's history.".to_owned();
            judge(evidence).finding(&|why| Witness::new(end, why.unwrap_or_else(unexplained)))
        };
        Self::new(name.into(), Judge::History(Arc::new(judge)))
    }

    /// One that judges each state of the type `S` that a process reports with
    /// [`Instruments::state`](caplab_env::Instruments::state), while the run goes on.
    ///
    /// Each run gets a fresh clone of `judge`, so it may remember what it has seen. If no process
    /// reports such a state, the run is undecided.
    pub fn of_state<S: Any + Debug, J: Judgement>(
        name: impl Into<Check>,
        judge: impl FnMut(&Change<'_, S>) -> J + Clone + Send + Sync + 'static,
    ) -> Self {
        let watcher = move || Box::new(Watching::new(judge.clone())) as Box<dyn Watcher>;
        Self::new(name.into(), Judge::State(Arc::new(watcher)))
    }

    /// Says in plain words what it demands, for reports.
    #[must_use]
    pub fn demands(self, demand: impl Into<String>) -> Self {
        let demand = demand.into();
        Self { demand, ..self }
    }

    /// Says whether a violation fails the run, as it does by default. One that is not promised is
    /// judged and reported all the same.
    #[must_use]
    pub fn promised(self, is_promised: bool) -> Self {
        Self {
            is_promised,
            ..self
        }
    }

    fn new(check: Check, judge: Judge) -> Self {
        Self {
            check,
            demand: check.description().to_owned(),
            is_promised: true,
            judge,
        }
    }

    /// `check`, if it is one that the runner makes itself.
    pub(crate) fn of_the_runner(check: Check) -> Option<Self> {
        fn witness(incident: &Option<Incident>) -> Option<Witness> {
            (incident.as_ref()).map(|it| Witness::new(it.time, &it.summary))
        }
        let judge: fn(&Record, &Trace) -> _ = match check {
            Check::NoPanic => |_, trace| witness(&trace.halt),
            Check::SingleLeader => |_, trace| witness(&trace.second_leader),
            Check::ReplicasAgree => {
                |record, trace| witness(&trace.disagreement).or(record.divergence.clone())
            }
            Check::Recovers => |record, _| record.stall.clone(),
            _ => return None,
        };
        Some(Self::new(check, Judge::Runner(judge)))
    }

    /// Whether it needs what servers tell only the simulator.
    pub(crate) fn needs_simulation(&self) -> bool {
        self.check == Check::ReplicasAgree || matches!(self.judge, Judge::State(_))
    }

    pub(crate) fn finding(
        &self,
        record: &Record,
        trace: &Trace,
        evidence: &Evidence<'_>,
    ) -> Finding {
        match &self.judge {
            Judge::History(judge) => unless_it_panics(|| judge(evidence)),
            Judge::Runner(judge) => judge(record, trace).into(),
            Judge::State(_) => {
                let found = record.state_findings.iter().find(|it| it.0 == self.check);
                let lost = || Finding::Unknown("the run ended early".to_owned());
                found.map_or_else(lost, |it| it.1.clone())
            }
        }
    }
}

/// A judge's own mistake says nothing of the system, so it is neither a pass nor a violation.
fn unless_it_panics(judge: impl FnOnce() -> Finding) -> Finding {
    catch_unwind(AssertUnwindSafe(judge)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(panic.downcast_ref::<&str>().copied());
        Finding::Unknown(format!(
            "its judge panicked: {}",
            message.unwrap_or("no message")
        ))
    })
}
