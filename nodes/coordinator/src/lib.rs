//! A ZooKeeper-style coordinator and its client.
//!
//! [`run`] is one server of an ensemble. It orders writes with Zab, keeps them in a journal, applies
//! them to a tree in memory, and speaks ZooKeeper's [client protocol](wire). The protocol between
//! servers and the files are its own, so it cannot share an ensemble with Apache's server.

pub mod client;
mod config;
#[allow(missing_docs, reason = "only `report` exports its types")]
mod database;
mod identity;
mod instruments;
#[doc(hidden)]
pub mod report;
mod server;
mod storage;
mod summary;
pub mod wire;
#[allow(missing_docs, reason = "only `report` exports its types")]
mod zab;

pub use config::{Config, Member, ServerId};
pub use instruments::{BUGS, PROBES};
pub use server::{Error, run};
