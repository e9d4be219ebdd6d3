//! Histories of client operations and the checkers that judge them.
//!
//! A [`History`] is a list of [`Event`]s in Jepsen's shape: each operation is invoked, and later
//! ends `ok`, `fail` (certainly no effect) or `info` (may take effect at any later time, or never).
//! A checker reads only the history and returns a [`Finding`]. Order is the order of the list;
//! times appear only in explanations and in measures of staleness.
//!
//! ```
//! use caplab_history::{Completion, History, queue};
//!
//! let mut history = History::new();
//! let send = history.invoke(0, 1, "enqueue", "orders", 7);
//! history.complete(send, 2_000_000, Completion::ok().node("broker-1"));
//! assert!(queue::no_loss(&history, true).is_violated());
//! ```

pub mod availability;
mod bounds;
mod check;
mod event;
mod finding;
mod harm;
mod history;
mod index;
mod initial;
mod linearizable;
mod list;
pub mod lock;
mod model;
pub mod queue;
mod read;
pub mod register;
pub mod replies;
#[cfg(test)]
mod script;
pub mod sessions;
pub mod set;
pub mod stream;
pub mod sums;
pub mod swaps;
mod text;
pub mod txn;
mod value;

pub use caplab_settings::UnknownName;
pub use check::Check;
pub use event::{Completion, Event, Kind, Label, Process};
pub use finding::{Assurance, Finding, Span, Witness};
pub use harm::{Harm, count, counted};
pub use history::{History, Operation, PairingError, Ticket};
pub use initial::apparent_initial;
pub use linearizable::{Limits, linearizable};
pub use list::List;
pub use model::Model;
pub use read::{ReadError, read, read_value};
pub use text::Text;
pub use value::Value;
