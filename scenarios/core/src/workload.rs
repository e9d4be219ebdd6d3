//! What clients do to a cluster, and how their history is judged.

use std::{rc::Rc, sync::Arc, time::Duration};

use caplab_env::{Env, Instant, Probe};
use caplab_faults::Kind;
use caplab_history::{Check, Finding, History};
use caplab_sim::Mail;
use futures::future::LocalBoxFuture;

use crate::{Console, Invariant, Outcome, Recorder, Service, Site, Timeout};

/// A kind of load, with its settings and those of the services that it needs.
pub trait Workload: Send + Sync + 'static {
    /// What each host runs. The service that clients use comes last.
    fn services(&self) -> Vec<Arc<dyn Service>>;

    /// The clients of one run, one for each seat. They may share state.
    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>>;

    /// What must be true of a run with these kinds of fault, and which of it the settings promise.
    /// The runner adds the services' own checks, `recovers` and `no-panic`.
    fn invariants(&self, _faults: &[Kind]) -> Vec<Invariant> {
        Vec::new()
    }

    /// Further checks of its history, for a workload that has one [`judge`](Self::judge) for all.
    fn checks(&self) -> Vec<Check> {
        Vec::new()
    }

    /// Makes one of [`checks`](Self::checks).
    fn judge(&self, check: Check, _evidence: &Evidence<'_>) -> Finding {
        Finding::Unknown(format!("the workload lists {check}, and has no `judge`"))
    }

    /// Whether the settings promise `check` in a run with these kinds of fault. It can take back
    /// any promise but `no-panic`, even that of a check which the runner adds.
    fn promises(&self, _check: Check, _faults: &[Kind]) -> bool {
        true
    }

    /// What the settings promise to survive on so many hosts. Chaos stays within it.
    fn tolerance(&self, hosts: usize) -> Tolerance {
        Tolerance::majority(hosts)
    }

    /// The settings that make its clients wait. Each service gives its own.
    fn timeouts(&self) -> Vec<Timeout> {
        Vec::new()
    }

    /// How long [`Client::finish`] may wait on purpose, such as for replicas to agree.
    fn settling_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether clients write again once every fault has healed. If not, it is for
    /// [`Client::finish`] to show that they are served.
    #[doc(hidden)]
    fn is_probed(&self) -> bool {
        true
    }

    /// How much one operation sends, where that is enough to keep a network busy.
    fn operation_bytes(&self) -> usize {
        0
    }

    /// How many round trips and syncs one operation may take that no other shares.
    fn operation_steps(&self) -> u32 {
        1
    }

    /// The rare paths of its clients. Each service gives its own.
    fn probes(&self) -> Vec<&'static Probe> {
        Vec::new()
    }

    /// Further figures for the result, by field name. [`Evidence`] is all that they may use.
    fn measures(&self, _evidence: &Evidence<'_>) -> Vec<(&'static str, serde_json::Value)> {
        Vec::new()
    }
}

/// The faults that a system is built to survive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tolerance {
    /// The kinds that chaos draws from, unless the scenario names others.
    pub kinds: Vec<Kind>,
    /// How many hosts may stay broken while the rest must make progress.
    pub spare_hosts: usize,
    /// How many hosts may lose synced data.
    pub expendable_hosts: usize,
}

impl Tolerance {
    /// For a system that needs a majority and syncs on one before it acknowledges: every kind but
    /// the two that [`guarded`](Self::guarded) adds.
    pub fn majority(hosts: usize) -> Self {
        Self::guarded(hosts).without(&[Kind::FileTruncate, Kind::ForeignDisk])
    }

    /// Every kind, for such a system that also notices a cut file and another cluster's data.
    pub fn guarded(hosts: usize) -> Self {
        let minority = hosts.saturating_sub(1) / 2;
        Self {
            kinds: Kind::ALL.to_vec(),
            spare_hosts: minority,
            expendable_hosts: minority,
        }
    }

    /// The same, without `kinds`.
    #[must_use]
    pub fn without(mut self, kinds: &[Kind]) -> Self {
        self.kinds.retain(|kind| !kinds.contains(kind));
        self
    }
}

/// All that one client is given.
#[derive(Clone)]
#[non_exhaustive]
pub struct Seat {
    /// Its world. Tasks that it spawns, such as consumers, run until the run ends.
    pub env: Env,
    /// The host that it sits beside, and the addresses of all.
    pub site: Site,
    /// Its number, from 0.
    pub number: usize,
    /// Where it records what it does.
    pub recorder: Recorder,
    /// How long an operation of the load may take. A probe has its own [`Operation::deadline`].
    pub timeout: Duration,
    /// How long the load lasts.
    pub duration: Duration,
    #[doc(hidden)]
    pub console: Console,
}

/// One client. Load is open-loop, so several of its operations may be in flight at once.
pub trait Client {
    /// Gets ready, once the cluster serves and before time 0 and any fault.
    fn prepare(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Does one operation. The future is dropped just after the deadline, and then counts as
    /// unknown: a client that can tell that it had no effect should return first.
    fn operation(&self, operation: Operation) -> LocalBoxFuture<'_, Outcome>;

    /// Drains or reads the final state. All clients do so at once, after every fault has healed
    /// and every operation has ended. Retry until it is done; the runner sets the limit.
    fn finish(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// A request for one operation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// Unique in the run, rising for each client, and never 0. It makes a good value to write.
    pub number: u64,
    /// When it times out.
    pub deadline: Instant,
    /// Whether it tests recovery instead of being part of the load. It must then be a write, and
    /// be [`Outcome::Ok`] only if the system did its work.
    pub is_probe: bool,
}

/// What checks of the clients' view may read.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Evidence<'a> {
    /// Everything that clients saw.
    pub history: &'a History,
    /// Whether every client completed [`Client::finish`].
    pub finished: bool,
    /// When the load ended, in nanoseconds since it began.
    pub load_end: u64,
    /// The index of the first event recorded after clients were asked to finish.
    pub final_phase: usize,
    #[doc(hidden)]
    pub mail: Option<Mail>,
}

impl<'a> Evidence<'a> {
    /// A history alone, as if its clients had finished. For testing a judge.
    pub fn new(history: &'a History) -> Self {
        Self {
            history,
            finished: true,
            load_end: history.events().last().map_or(0, |it| it.time),
            final_phase: history.events().len(),
            mail: None,
        }
    }
}
