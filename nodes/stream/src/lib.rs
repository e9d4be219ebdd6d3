//! A Kafka-style partitioned log that Kafka's clients accept.
//!
//! A topic is split into partitions, and each partition is a log with a few replicas. One replica
//! leads, and the others fetch from it. A record is *committed* once every replica of the
//! *in-sync set* has stored it; the end of the committed records is the *high watermark*, and
//! consumers see nothing beyond. A follower that lags is dropped from the set, so unlike a quorum
//! the set changes, and each change goes through the coordinator.
//!
//! The coordinator holds the cluster's whole state in one node, which brokers watch and replace
//! by compare-and-set. One of them is the *controller*, which notices brokers that left and gives
//! their partitions to replicas that hold every committed record. Each leadership has an *epoch*
//! that is stamped on its batches, by which a follower finds where its log parts from the leader's.
//!
//! Consumer groups and their offsets are kept in a topic of their own, and served by its leaders.
//!
//! Only the module `server` does I/O. `replication` and `groups` explain the two protocols.
//!
//! Left out: transactions, compaction, moving replicas between brokers, quotas and authentication.
//! The protocol between brokers and the files are this crate's own, so it cannot share a cluster
//! with Apache's broker.

mod api;
mod cluster;
mod config;
mod error;
mod groups;
mod instruments;
mod log;
mod node;
mod offsets;
mod replication;
pub mod reports;
mod server;

use caplab_env::Env;
use futures::future::LocalBoxFuture;

pub use config::{
    Config, Flush, GroupSettings, Listener, MAX_PARTITIONS, MAX_REQUEST_BYTES, Sizes,
};
pub use error::Error;
pub use instruments::{BUGS, PROBES};

/// Runs one broker until it fails or the process is told to stop.
pub async fn run(env: Env, config: Config) -> Result<(), Error> {
    let stop = env.terminated()?;
    run_until(env, config, stop).await
}

/// Runs one broker until it fails or `stop` is ready. It then hands over its partitions and syncs
/// its logs.
pub fn run_until(
    env: Env,
    config: Config,
    stop: LocalBoxFuture<'_, ()>,
) -> LocalBoxFuture<'_, Result<(), Error>> {
    Box::pin(drive(env, config, stop))
}

async fn drive(env: Env, config: Config, stop: LocalBoxFuture<'_, ()>) -> Result<(), Error> {
    use futures::future::{Either, select};

    config.validate()?;
    let stop = std::pin::pin!(stop);
    match select(stop, Box::pin(server::start(env, config))).await {
        Either::Left(_) => Ok(()),
        Either::Right((broker, stop)) => broker?.run(stop).await,
    }
}
