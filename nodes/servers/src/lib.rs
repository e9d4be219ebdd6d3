//! What turns a node into a real server: its configuration file, its data directory, its process.
//!
//! Each system has a module that reads and writes its file, and serves what the file says. They share
//! `files` for the formats and `serve` for the process. `cluster` lays all of them out on loopback.
//!
//! `caplabd` is a thin command over this crate. Nothing here may depend on the simulator, which
//! overrides the clock in any binary that links it.

mod agent;
mod analytics;
mod broker;
mod coordinator;
mod kv;
mod stream;

mod cluster;
mod error;
mod files;
mod role;
mod serve;

pub use agent::AgentToml;
pub use analytics::AnalyticsToml;
pub use broker::ActiveMqXml;
pub use cluster::{Cluster, Launch};
pub use coordinator::ZooCfg;
pub use error::{Error, Remark};
pub use kv::{KvToml, read_replication};
pub use role::Role;
pub use stream::ServerProperties;
