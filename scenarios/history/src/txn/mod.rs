//! Checks transactions for the anomalies that a consistency model forbids, as Elle does.
//!
//! A transaction is an operation `txn` whose value lists micro-operations `[f key value]`. Each
//! value is written once to its key, so a read names the transaction that it saw. That gives
//! Adya's three dependencies of a transaction U on a transaction T:
//!
//! | | |
//! |---|---|
//! | `ww` | U wrote a later version of a key than T did |
//! | `wr` | U read what T wrote |
//! | `rw` | U wrote a later version of a key than T read: an anti-dependency |
//!
//! In each case T must come before U. A model forbids cycles of certain shapes among them, and some
//! anomalies that need no cycle, such as a read of what a failed transaction wrote.
//!
//! ```
//! use caplab_history::{Completion, History, read_value, txn, txn::Consistency};
//!
//! // Each finds empty the list that the other appends to.
//! let mut history = History::new();
//! let tickets = [(0, "[[:r 1 nil] [:append 2 7]]"), (1, "[[:r 2 nil] [:append 1 8]]")]
//!     .map(|(client, steps)| history.invoke(0, client, "txn", (), read_value(steps).unwrap()));
//! for ticket in tickets {
//!     history.complete(ticket, 1_000_000, Completion::ok());
//! }
//! assert!(!txn::list_append(&history, &[Consistency::SnapshotIsolation]).is_violated());
//! let finding = txn::list_append(&history, &[Consistency::Serializable]);
//! assert_eq!(finding.witness().unwrap().anomalies, ["G2-item"]);
//! ```

mod analysis;
mod anomaly;
mod components;
mod consistency;
mod cycles;
mod explain;
mod graph;
mod lists;
pub(crate) mod micro;
pub(crate) mod picture;
mod polygraph;
mod reads;
mod registers;
mod table;
#[cfg(test)]
mod tests;

pub use self::consistency::Consistency;
pub use self::picture::{Arrow, Dependency, Relation};
use self::{analysis::Analysis, table::Table};
use crate::{Finding, History, Model};

/// A finding, and whether it is the last word.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// What was found.
    pub finding: Finding,
    /// Whether no anomaly was found, but the search for an order of writes ran out of steps. The
    /// model then held only in Elle's sense.
    pub is_order_open: bool,
}

impl From<Finding> for Verdict {
    fn from(finding: Finding) -> Self {
        Self {
            finding,
            is_order_open: false,
        }
    }
}

/// Judges transactions of `r` and `append` on lists by each of `models`, or by the default if
/// there is none. The finding is unknown if none succeeded, or one has the wrong shape.
pub fn list_append(history: &History, models: &[Consistency]) -> Finding {
    check(history, Model::ListAppend, models).finding
}

/// The same for transactions of `r` and `w` on registers.
pub fn rw_register(history: &History, models: &[Consistency]) -> Finding {
    check(history, Model::RwRegister, models).finding
}

pub(crate) fn check(history: &History, objects: Model, models: &[Consistency]) -> Verdict {
    let table = match Table::new(history, objects) {
        Ok(table) => table,
        Err(reason) => return Finding::Unknown(reason).into(),
    };
    let default = [Consistency::default()];
    let models = if models.is_empty() { &default } else { models };
    let mut is_order_open = false;
    let findings = models.iter().map(|&model| {
        let mut analysis = Analysis::new(&table, model);
        match table.has_lists {
            true => lists::analyse(&mut analysis),
            false => registers::analyse(&mut analysis),
        }
        let verdict = analysis.into_verdict();
        is_order_open |= verdict.is_order_open;
        verdict.finding
    });
    let finding = findings.fold(Finding::Held, |all, next| match (all, next) {
        (Finding::Violated(mut first), Finding::Violated(mut other)) => {
            other.anomalies.retain(|it| !first.anomalies.contains(it));
            first.anomalies.append(&mut other.anomalies);
            Finding::Violated(first)
        }
        (all, next) => all.and_then(|| next),
    });
    Verdict {
        is_order_open: is_order_open && finding == Finding::Held,
        finding,
    }
}
