//! The `znode` workload: registers, a growing set and ephemeral members, all in the coordinator.
//!
//! | `f` | Request | Judged by |
//! |---|---|---|
//! | `write`, `cas` | A set of a register, unversioned or versioned | `linearizable` |
//! | `read` | A sync, then a get | `linearizable` |
//! | `local-read`, `watch` | A get, without or with a watch | `monotonic-reads`, `read-your-writes` |
//! | `add`, `list` | A create in one multi with a `cas`; the final listing | `no-loss`, `no-phantom` |
//! | `join`, `leave`, `find` | A create, delete or check of an ephemeral node | `no-loss` |
//! | `notified`, `new-session` | What the session was told | `no-loss`, of notifications |
//! | `leftovers` | The ephemeral nodes, once all their sessions have ended | `no-phantom` |

mod checks;
mod client;

use std::{rc::Rc, sync::Arc, time::Duration};

use caplab_history::{Check, Finding, Limits, Model, linearizable, register, set};

use self::client::ZnodeClient;
use super::session;
use crate::{
    Client, Evidence, ScenarioError, Seat, Service, Table, Timeout, Tolerance, Workload,
    services::coordinator::Coordinator,
};

const SEARCH_STEPS: u64 = 20_000_000;

#[derive(Clone)]
pub(crate) struct Znode {
    coordinator: Coordinator,
    session_timeout: Duration,
    registers: usize,
}

impl Znode {
    pub(crate) fn read(top: &Table) -> Result<Self, ScenarioError> {
        Ok(Self {
            coordinator: Coordinator::read(top)?,
            session_timeout: session::read_timeout(top)?,
            registers: top.table("workload")?.integer("keys", 4, 1..=1_000)?,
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

    fn checks(&self) -> Vec<Check> {
        vec![
            Check::NoLoss,
            Check::NoPhantom,
            Check::Linearizable,
            Check::MonotonicReads,
            Check::ReadYourWrites,
        ]
    }

    fn judge(&self, check: Check, evidence: &Evidence<'_>) -> Finding {
        let history = evidence.history;
        let local_reads = || checks::as_reads(history, &["local-read", "watch"]);
        let listings = || checks::as_reads(history, &["list"]);
        match check {
            Check::MonotonicReads => register::monotonic_reads(&local_reads()),
            Check::ReadYourWrites => register::read_your_writes(&local_reads()),
            Check::NoLoss => set::no_loss(&listings())
                .and_then(|| checks::members_stay(history))
                .and_then(|| checks::watches_fire(history)),
            Check::NoPhantom => {
                set::no_phantom(&listings()).and_then(|| checks::members_go(history))
            }
            _ => linearizable(history, Model::CasRegister, Limits::steps(SEARCH_STEPS)),
        }
    }
}
