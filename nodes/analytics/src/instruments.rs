//! The workers' rare paths, their reports, and the bug that can be planted in them.

use std::rc::Rc;

use caplab_env::{Bug, Probe};
use caplab_kv::Transaction;

/// What a worker tells a simulation's invariants.
#[derive(Debug)]
#[expect(missing_docs, reason = "each variant speaks for its fields")]
pub enum Report {
    /// The process has started.
    Starts,
    /// The stream has acknowledged the dead letter of the record at `offset`.
    Buried { partition: i32, offset: i64 },
    /// It sends the key-value service a transaction.
    Submits {
        partition: i32,
        transaction: Rc<Transaction>,
    },
}

pub(crate) static TOOK_OVER: Probe = Probe::new("analytics.took-over", "took a partition over");
pub(crate) static FENCED: Probe = Probe::new("analytics.fenced", "was fenced off a partition");
pub(crate) static STALE_CLAIM: Probe = Probe::new(
    "analytics.stale-claim",
    "could not confirm that a partition was its own",
);
pub(crate) static IN_DOUBT: Probe = Probe::new(
    "analytics.in-doubt",
    "found that an unanswered transaction had applied",
);
pub(crate) static CONFLICT: Probe = Probe::new(
    "analytics.conflict",
    "met windows that another worker had changed",
);
pub(crate) static CUT_OFF: Probe = Probe::new(
    "analytics.cut-off",
    "stayed out of its group for want of storage",
);
pub(crate) static DUPLICATE: Probe = Probe::new("analytics.duplicate", "dropped a repeated event");
pub(crate) static EVICTED: Probe = Probe::new("analytics.evicted", "deleted an old window");

/// The workers' rare paths.
pub static PROBES: &[&Probe] = &[
    &TOOK_OVER,
    &FENCED,
    &STALE_CLAIM,
    &IN_DOUBT,
    &CONFLICT,
    &CUT_OFF,
    &DUPLICATE,
    &EVICTED,
];

pub(crate) static UNFENCED: Bug = Bug::new(
    "unfenced-worker",
    "generic",
    "pipeline-chaos",
    "A worker adds its counts without checking that the partition's position is still its own",
)
.caught_by("counts-are-fenced");

/// The bugs that can be planted in a worker.
pub static BUGS: &[&Bug] = &[&UNFENCED];
