//! Counts a stream's JSON events by window and by value, exactly, in the key-value service.
//!
//! Workers form a consumer group, and have no disk. Each turns a run of one partition's records
//! into counts, and adds them in one transaction that also moves the partition's position and
//! notes the events' identities. The transaction demands the position that the worker last wrote.
//! So a retry, a crash or a second worker on the partition can never count a record twice, and a
//! worker that takes a partition over fences its predecessor by writing the position anew.
//!
//! Dead letters are stored before that transaction, so they can be repeated but not lost.

mod batch;
mod catalog;
mod config;
mod counts;
mod event;
mod instruments;
mod json;
mod keys;
mod results;
mod time;
mod worker;

pub use config::Config;
pub use event::FIELDS;
pub use instruments::{BUGS, PROBES, Report};
pub use keys::Keys;
pub use worker::{run, run_until};

/// Why a worker stops.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting is impossible.
    #[error("`{0}` must be {1}")]
    Config(&'static str, &'static str),
    /// What the key-value service holds under this name cannot be added to.
    #[error("the results of `{name}` {cause}; another `name` counts the topic afresh")]
    Results {
        /// The analysis.
        name: String,
        /// What is the matter with them.
        cause: String,
    },
    /// The key-value service refuses for good, as it does in leaderless mode.
    #[error("the key-value service answered: {0}")]
    Kv(String),
    /// The system will not pass on a request to stop.
    #[error("cannot catch signals: {0}")]
    Signal(std::io::Error),
    /// The stream refuses a topic for good.
    #[error("cannot use the topic `{0}`: {1}")]
    Topic(String, caplab_kafka::client::Error),
}
