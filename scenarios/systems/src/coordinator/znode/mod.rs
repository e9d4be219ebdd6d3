//! The `znode` workload: registers, a growing set and ephemeral members, all in the coordinator.
//!
//! | `f` | Request | Judged by |
//! |---|---|---|
//! | `write`, `cas` | A set of a register, unversioned or versioned | `linearizable` |
//! | `read` | A sync, then a get | `linearizable` |
//! | `local-read`, `watch` | A get, without or with a watch | `monotonic-reads`, `read-your-writes` |
//! | `add`, `list` | A create in one multi with a `cas`; the final listing | `no-loss`, `no-phantom` |
//! | `join`, `leave`, `find` | A create, delete or check of an ephemeral node | `ephemerals-stay` |
//! | `watch-node`, `look` | The stat of the set, or of a node that comes and goes | `watches-fire` |
//! | `notified`, `new-session` | What the session was told | `watches-fire` |
//! | `leftovers` | The ephemeral nodes, once all their sessions have ended | `ephemerals-go` |

mod checks;
mod client;
mod rambler;

use std::{rc::Rc, sync::Arc, time::Duration};

use caplab_core::{
    Client, Evidence, Invariant, ScenarioError, Seat, Service, Table, Timeout, Tolerance, Workload,
};
use caplab_faults::Kind;
use caplab_history::{
    Check, Finding, Limits, Model, linearizable, register, sessions::Bounds, set,
};

use self::client::ZnodeClient;
use super::session;
use crate::coordinator::service::Coordinator;

const SEARCH_STEPS: u64 = 20_000_000;

#[derive(Clone)]
pub(crate) struct Znode {
    coordinator: Coordinator,
    session_timeout: Duration,
    registers: usize,
    /// How many operations in a thousand end their session or its connection.
    churn: u64,
    /// How many random requests go along with each operation, on average.
    extra_requests: u64,
}

impl Znode {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        let table = top.table("workload")?;
        // Most are shorter than `sync_limit`, so one can end while a server that still follows
        // holds its requests.
        let session_timeouts = [1_000, 1_500, 1_500, 3_000].map(Duration::from_millis);
        Ok(Self {
            coordinator: Coordinator::read_varied(top)?,
            session_timeout: session::read_timeout(top, &session_timeouts)?,
            registers: table.integer("keys", 4, 1..=1_000)?,
            churn: table.vary("session_churn", 0, &[20, 60, 150])?,
            extra_requests: table.vary("extra_requests", 0, &[0, 1, 2])?,
        })
    }
}

impl Workload for Znode {
    fn services(&self) -> Vec<Arc<dyn Service>> {
        vec![Arc::new(self.coordinator.clone())]
    }

    fn clients(&self, seats: Vec<Seat>) -> Vec<Rc<dyn Client>> {
        seats
            .into_iter()
            .map(|seat| Rc::new(ZnodeClient::new(self, seat)) as _)
            .collect()
    }

    fn tolerance(&self, hosts: usize) -> Tolerance {
        Tolerance::guarded(hosts)
    }

    fn timeouts(&self) -> Vec<Timeout> {
        vec![session::timeout(self.session_timeout)]
    }

    /// The last sessions must expire, and a change of leader starts that wait anew.
    fn settling_time(&self) -> Duration {
        4 * (self.session_timeout + 3 * self.coordinator.tick_time)
    }

    fn invariants(&self, _: &[Kind]) -> Vec<Invariant> {
        let of_registers = |check| {
            move |it: &Evidence<'_>| {
                let reads = ["read", "local-read", "watch"];
                checks::with_reads(it.history, &reads, &["write", "cas"], check)
            }
        };
        let of_items = |check| {
            move |it: &Evidence<'_>| checks::with_reads(it.history, &["list"], &["add"], check)
        };
        vec![
            Invariant::of_history(Check::NoLoss, of_items(set::no_loss)),
            Invariant::of_history(Check::NoPhantom, of_items(set::no_phantom)),
            Invariant::of_history(Check::Linearizable, |it| {
                let bounds = Bounds::new(it.history, "new-session");
                let check = |it| linearizable(it, Model::CasRegister, Limits::steps(SEARCH_STEPS));
                let narrowed = bounds.narrowed();
                // The plain history comes first, since its witness shows what clients really saw.
                (check(it.history).and_then(|| bounds.none_resurfaces()))
                    .and_then(|| narrowed.as_ref().map_or(Finding::Held, check))
            }),
            Invariant::of_history(
                Check::MonotonicReads,
                of_registers(register::monotonic_reads),
            ),
            Invariant::of_history(
                Check::ReadYourWrites,
                of_registers(register::read_your_writes),
            ),
            Invariant::of_history("watches-fire", |it| checks::watches_fire(it.history))
                .demands("A session hears of a change that it watches for before it can read it"),
            Invariant::of_history("ephemerals-stay", |it| checks::members_stay(it.history))
                .demands("An ephemeral node stays for as long as its session is served"),
            Invariant::of_history("ephemerals-go", |it| checks::members_go(it.history))
                .demands("No ephemeral node outlives its session"),
        ]
    }
}
