//! The built-in workloads.

pub(crate) mod events;
pub(crate) mod kv;
mod lines;
pub(crate) mod lock;
pub(crate) mod messaging;
pub(crate) mod pipeline;
mod session;
pub(crate) mod stream;
pub(crate) mod znode;

/// How long a request that is no part of the load may take, before it is given up or sent again.
const REQUEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
