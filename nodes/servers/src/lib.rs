//! What turns a node into a real server: its configuration file, its data directory, its process.
//!
//! `caplabd` is a thin command over this crate. Nothing here may depend on the simulator, which
//! overrides the clock in any binary that links it.

mod activemq_xml;
mod agent_toml;
mod analytics_toml;
mod cluster;
mod dialect;
mod error;
mod kv_toml;
mod launch;
mod serve;
mod server_properties;
mod settings;
mod source;
mod toml_file;
mod zoo_cfg;

pub use activemq_xml::ActiveMqXml;
pub use agent_toml::AgentToml;
pub use analytics_toml::AnalyticsToml;
pub use cluster::{Cluster, Port, Role};
pub use error::{Error, Remark};
pub use kv_toml::KvToml;
pub use launch::Launch;
pub use serve::serve;
pub use server_properties::ServerProperties;
use source::expand_home;
pub use source::{Loaded, Property, Source};
pub use zoo_cfg::ZooCfg;
