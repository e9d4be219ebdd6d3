//! The sources of a broker's reactor.

use crate::cluster::Key;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// Those of clients and of other brokers, and the deadlines of waiting requests.
    Sockets,
    /// The node's deadline.
    Clock,
    Registry,
    Log(Key),
    /// The creations and deletions of logs.
    LogChanges,
    Stop,
}
